"""Sends attempts, and stores what comes of them."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import aiohttp
import structlog

from agent_reach.resources.agent import Protocol
from agent_reach.schemas import InvalidSchema
from agent_reach.wire import State
from agent_reach_gateway.admission import receipt_tokens, values
from agent_reach_gateway.admission.keyring import Keyring
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.task import Attempt, Task
from agent_reach_gateway.outbound.credentials import CredentialSource, CredentialUnusable
from agent_reach_gateway.outbound.delivery import (
    Acknowledged,
    Adapter,
    Address,
    Alive,
    Answered,
    Delivery,
    Oversized,
    Reply,
)
from agent_reach_gateway.outbound.envelope import EnvelopeAdapter
from agent_reach_gateway.outbound.http import HttpAdapter
from agent_reach_gateway.routing.feed import RouteFeed
from agent_reach_gateway.routing.registry import Contract, Offering
from agent_reach_gateway.service.background import Background, now, off_loop_if_large
from agent_reach_gateway.service.dispatch import Dispatcher
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.load import Load
from agent_reach_gateway.service.open_tasks import OpenTasks, Watch
from agent_reach_gateway.store.interface import StoreUnavailable, TaskTooLarge

MAX_IN_FLIGHT = 4096
# How long a connection stays open for a late result.
_LISTEN_AFTER_END_S = 60.0
# An acknowledgement is stored only if no answer follows this soon, which saves a write.
_QUICK_ANSWER = timedelta(milliseconds=200)
_KEEP_TRYING_S = 3600

log = structlog.get_logger()


@dataclass
class Flight:
    sent_at: datetime
    job: asyncio.Task[None] = field(init=False)
    timer: asyncio.TimerHandle | None = None
    storing: bool = False
    """We know how it ended, and nothing else should be decided until that is stored."""


@dataclass(kw_only=True)
class Deliveries:
    session: aiohttp.ClientSession
    credentials: CredentialSource
    keyring: Keyring
    routes: RouteFeed
    open_tasks: OpenTasks
    ledger: Ledger
    dispatcher: Dispatcher
    load: Load
    background: Background
    public_url: str

    def __post_init__(self) -> None:
        self._envelope = EnvelopeAdapter(self.session)
        self._adapters: dict[Protocol, Adapter] = {
            "Envelope": self._envelope,
            "HTTP": HttpAdapter(self.session),
        }
        self._flights: dict[str, Flight] = {}

    @property
    def has_room(self) -> bool:
        return len(self._flights) < MAX_IN_FLIGHT

    def flight(self, attempt: Attempt) -> Flight | None:
        return self._flights.get(attempt.permit)

    def launch(self, task: Task, attempt: Attempt, *, send: bool, wake: asyncio.Event) -> None:
        """The caller has used up the permit. Without `send`, the attempt is taken back."""
        flight = self._flights[attempt.permit] = Flight(sent_at=now(), storing=not send)
        flight.job = self.background.spawn(self._fly(task, attempt, flight))

        def landed(_: object) -> None:
            del self._flights[attempt.permit]
            if flight.timer:
                flight.timer.cancel()
            wake.set()

        flight.job.add_done_callback(landed)

    def wind_down(self, task: Task) -> None:
        """The task has ended. Connections stay open a while longer, for a late result."""
        for attempt in task.attempts:
            if (flight := self.flight(attempt)) and not flight.storing:
                # Hanging up is the only way to tell an HTTP agent to stop.
                hang_up = task.state is State.CANCELLED and attempt.to.protocol == "HTTP"
                delay = 0 if hang_up else _LISTEN_AFTER_END_S
                asyncio.get_running_loop().call_later(delay, self._hang_up, attempt.permit)

    async def tell_to_stop(self, task: Task, attempt: Attempt) -> bool:
        with suppress(CredentialUnusable):
            return await self._envelope.cancel(
                task, await self._address(attempt.to.agent, attempt.to.url)
            )
        return False

    async def ask(self, offer: Offering, query: str) -> bool:
        with suppress(CredentialUnusable):
            address = await self._address(offer.agent, random.choice(offer.urls))
            return await self._envelope.ask(address, offer.contract.id, query)
        return False

    async def conclude(self, task: Task, attempt: Attempt, reply: Reply) -> Task:
        """Store a reply, whether it came on our connection or as a receipt."""
        event = await self._as_event(task, attempt, reply)
        return await self._commit(task, event)

    def _hang_up(self, permit: str) -> None:
        if (flight := self._flights.get(permit)) and not flight.storing:
            flight.job.cancel()

    def _hang_up_when_overdue(self, permit: str, watch: Watch) -> None:
        """For a task that another replica has adopted, and that no driver here winds down."""
        task = watch.task
        end = task.finished_at or task.deadline_at(now())
        left_s = (end - now()).total_seconds() + _LISTEN_AFTER_END_S
        if left_s <= 0 or watch.deleted:
            self._hang_up(permit)
        elif flight := self._flights.get(permit):
            later = asyncio.get_running_loop().call_later
            flight.timer = later(left_s, self._hang_up_when_overdue, permit, watch)

    async def _fly(self, task: Task, attempt: Attempt, flight: Flight) -> None:
        with self.open_tasks.watching(task) as watch:
            if flight.storing:
                await self._commit_eventually(watch, on.AttemptWithdrawn(attempt.permit))
                return
            self._hang_up_when_overdue(attempt.permit, watch)
            reply = await self._send(task, attempt)
            flight.storing = True
            self._note_health(attempt, reply)
            if isinstance(reply, Acknowledged):
                patience = (flight.sent_at + _QUICK_ANSWER - now()).total_seconds()
                await watch.until(lambda task: task.open_attempt != attempt, patience)
            await self._commit_eventually(watch, await self._as_event(watch.task, attempt, reply))

    async def _send(self, task: Task, attempt: Attempt) -> Reply:
        try:
            address = await self._address(attempt.to.agent, attempt.to.url)
        except CredentialUnusable as error:
            return on.NotDelivered(str(error))
        budget_s = (task.deadline_at(now()) - now()).total_seconds()
        if budget_s <= 0:
            return on.NotDelivered("the deadline passed before it was sent")
        delivery = Delivery(
            task=task,
            attempt=attempt.number,
            address=address,
            budget_s=budget_s,
            receipt_url=f"{self.public_url}/v1/tasks/{task.id}/receipts",
            receipt_token=lambda: receipt_tokens.issue(self.keyring.signing, task, attempt.number),
        )
        return await self._adapters[attempt.to.protocol].deliver(delivery)

    async def _address(self, agent: str, url: str) -> Address:
        registry = self.routes.registry
        route = registry.agents.get(agent)
        credential = {}
        if route and route.credentials:
            credential = await self.credentials.headers(agent, route.credentials)
        return Address(
            url=url,
            ca_bundle=registry.details(agent).ca_bundle,
            server_name=route.server_name if route else None,
            credential=credential,
        )

    def _note_health(self, attempt: Attempt, reply: Reply) -> None:
        sidelines, url = self.load.sidelines, attempt.to.url
        match reply:
            case on.NotDelivered(retry_after=wait):
                sidelines.failed(url, time.monotonic(), wait.total_seconds() if wait else None)
            case on.OutcomeUnknown():
                sidelines.failed(url, time.monotonic())
            case _:
                sidelines.answered(url)

    async def _as_event(self, task: Task, attempt: Attempt, reply: Reply) -> on.Event:
        if isinstance(reply, Acknowledged | Alive):
            return on.Heard(attempt.number, acknowledged=isinstance(reply, Acknowledged))
        credentials = await self._credentials_of(attempt)
        match reply:
            case Oversized():
                outcome: on.Outcome = values.result_too_large()
            case Answered(answer, size, status):
                contract = self.routes.registry.contracts.get(attempt.to.contract)
                outcome = await off_loop_if_large(
                    size,
                    lambda: values.vet_answer(answer, _result_rules(contract, credentials), status),
                    or_schema=contract and contract.spec.output_schema,
                )
            case _:
                outcome = reply
        elsewhere = isinstance(outcome, on.NotDelivered) and self.dispatcher.can_fail_over(task)
        outcome = values.scrub(outcome, credentials)
        return on.AttemptEnded(attempt.number, outcome, random.random(), elsewhere)

    async def _credentials_of(self, attempt: Attempt) -> tuple[str, ...]:
        route = self.routes.registry.agents.get(attempt.to.agent)
        if route and route.credentials:
            with suppress(CredentialUnusable):
                headers = await self.credentials.headers(attempt.to.agent, route.credentials)
                secrets = (value.rsplit(" ", 1)[-1] for value in headers.values())
                # A shorter one would match text that is not it.
                return tuple(secret for secret in secrets if len(secret) >= 8)
        return ()

    async def _commit(self, task: Task, event: on.Event) -> Task:
        try:
            return await self.ledger.commit(task, event)
        except TaskTooLarge:
            if not isinstance(event, on.AttemptEnded):
                raise
            too_large = on.AttemptEnded(event.attempt, values.result_too_large())
            return await self.ledger.commit(task, too_large)

    async def _commit_eventually(self, watch: Watch, event: on.Event) -> None:
        give_up_at = time.monotonic() + _KEEP_TRYING_S
        while time.monotonic() < give_up_at:
            try:
                await self._commit(watch.task, event)
                return
            except TaskDeleted:
                return
            except StoreUnavailable:
                await asyncio.sleep(random.uniform(0.2, 1))
        log.error("outcome_lost", task_id=watch.task.id, trace_id=watch.task.admission.trace_id)


def _result_rules(contract: Contract | None, credentials: tuple[str, ...]) -> values.Rules:
    """If the Capability has gone meanwhile, the result is still redacted and kept."""
    if contract:
        with suppress(InvalidSchema):
            return values.Rules(contract.output_schema, contract.spec.sensitive_data, credentials)
    return values.Rules(credentials=credentials)
