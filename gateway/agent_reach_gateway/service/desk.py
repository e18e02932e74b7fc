"""What callers and agents do with a task that exists. Others' tasks do not exist for them."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

from agent_reach.wire import Answer, State
from agent_reach_gateway.admission import receipt_tokens
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.keyring import Keyring
from agent_reach_gateway.admission.limits import Allowance, Turns
from agent_reach_gateway.admission.parsing import Submission
from agent_reach_gateway.admission.receipt_tokens import ReceiptClaim
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.outbound.delivery import Alive, Answered, Oversized, Reply
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing import targets
from agent_reach_gateway.service.background import now
from agent_reach_gateway.service.deliveries import Deliveries
from agent_reach_gateway.service.intake import Intake
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.open_tasks import OpenTasks
from agent_reach_gateway.service.request import Request
from agent_reach_gateway.store.interface import Position, Query, TaskStore, position

_WAITING_FOR_A_PERSON = (State.AWAITING_APPROVAL, State.INPUT_REQUIRED)
_READS_AT_ONCE = 16
_MAX_PAGE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Page:
    tasks: list[Task]
    next: Position | None


def _is_final(task: Task) -> bool:
    return task.final


def _has_handed_on(task: Task) -> bool:
    return task.final and not task.proposals


@dataclass(kw_only=True)
class Desk:
    store: TaskStore
    open_tasks: OpenTasks
    ledger: Ledger
    intake: Intake
    deliveries: Deliveries
    keyring: Keyring
    turns: Turns
    listings: Turns
    waits: Allowance
    closing: bool = False

    async def get(self, caller: Caller, task_id: str) -> Task:
        async with self.turns.take(caller.source):
            task = await self.open_tasks.fetch(task_id)
        if task is None or not caller.sees(task):
            raise _not_found(task_id)
        return task

    async def wait(
        self,
        caller: Caller,
        task: Task,
        seconds: float,
        reached: Callable[[Task], bool] = _is_final,
    ) -> Task:
        """Or until the time is up, or this replica stops."""
        if reached(task) or seconds <= 0:
            return task
        holder = task.admission.source if caller.trusted else caller.source
        with self.waits.hold(holder), self.open_tasks.watching(task) as watch:
            await watch.until(lambda task: reached(task) or self.closing, seconds)
        if watch.deleted and not watch.task.final:
            raise _not_found(task.id)
        return watch.task

    async def follow(self, caller: Caller, task: Task, seconds: float) -> Task:
        """Through its follow-ups, to the first that is still open when the time is up. Else to
        the first that did not succeed, or to the last."""
        give_up_at, ends, ahead = time.monotonic() + seconds, [], [task]
        while ahead:
            task = await self.wait(
                caller, ahead.pop(), give_up_at - time.monotonic(), _has_handed_on
            )
            if not _has_handed_on(task):
                return task
            found = await asyncio.gather(*map(self.open_tasks.fetch, reversed(task.follow_ups)))
            ahead += (later := [each for each in found if each and caller.sees(each)])
            ends += [] if later else [task]
        return next((each for each in ends if each.state is not State.SUCCEEDED), ends[-1])

    def close(self) -> None:
        self.closing = True
        self.open_tasks.wake_watchers()

    async def search(self, caller: Caller, query: Query, limit: int) -> Page:
        """Newest first."""
        assigned_to_caller = caller.agent is not None and query.agent == caller.agent
        asks_for_the_inbox = caller.has("approver") and query.state in _WAITING_FOR_A_PERSON
        if not (caller.has("admin") or assigned_to_caller or asks_for_the_inbox):
            if query.source not in (None, caller.source):
                return Page([], None)
            query = replace(query, source=caller.source)
        async with self.listings.take(caller.source):
            return await self._read_page(caller, query, await self.open_tasks.find(query), limit)

    async def cancel(self, caller: Caller, task_id: str) -> Task:
        task = await self._owned(caller, task_id, "cancel")
        return await self.commit(task, on.Cancelled(f"Cancelled by {caller.source}."))

    async def assign(
        self, caller: Caller, task_id: str, capability: str | None, agent: str | None
    ) -> Task:
        """The task passes admission again, as its own caller's, for where it is now to go."""
        task = await self._owned(caller, task_id, "assign")
        admitter, held = self.intake.admitter, task.admission
        if agent:
            route = targets.to_agent(admitter.routes.registry, agent, capability, "agent")
        else:
            route = targets.to_capability(admitter.routes.registry, capability or "", "capability")
        if task.state is State.AWAITING_ASSIGNMENT and held.route:
            shortlisted = any(each.capability == route.capability for each in held.route.candidates)
            parent_id = held.lineage.parent_id
            request = Request(
                submission=Submission(held.envelope, task.payload),
                source=held.source,
                nonce=held.nonce,
                parent=await self.open_tasks.fetch(parent_id) if parent_id else None,
                lineage=held.lineage,
                route=replace(route, candidates=held.route.candidates),
                derived=True,
                session=held.session,
                # A payload that was made from the query has met no schema yet.
                was_redacted=shortlisted
                and bool(set(held.redactions) - {"/query", "/payload/query"}),
            )
            new = (await admitter.admit(request, task.id)).admission
            task = await self.commit(
                task, on.Assigned(new.route or route, new.policy, new.deadline)
            )
        given = task.admission.route
        if not (given and held.envelope.by_meaning) or (given.capability, given.agent) != (
            route.capability,
            route.agent,
        ):
            message = f"The task is {task.state}, and not awaiting assignment. Submit a new one."
            raise Refusal("state_conflict", message, task_id=task.id)
        return task

    async def check_receipt_token(self, token: str | None, task_id: str | None) -> ReceiptClaim:
        claim = await receipt_tokens.verify(self.keyring, token, task_id)
        if now() >= claim.expires_at:
            task = await self.open_tasks.fetch(claim.task_id)
            moved = task.deadline_at(now()) - task.admission.deadline if task else timedelta(0)
            if now() >= claim.expires_at + moved:
                raise receipt_tokens.refusal()
        return claim

    async def report(self, claim: ReceiptClaim, answer: Answer, size: int) -> Task:
        reply = Alive() if answer.state == "running" else Answered(answer, size)
        return await self._conclude(claim, reply)

    async def report_too_large(self, claim: ReceiptClaim) -> Task:
        """A refusal would leave the task running, and the agent repeating itself."""
        return await self._conclude(claim, Oversized())

    async def _conclude(self, claim: ReceiptClaim, reply: Reply) -> Task:
        async with self.turns.take(claim.holder):
            task = await self.open_tasks.fetch(claim.task_id)
            attempt = task.attempt(claim.attempt) if task else None
            if task is None or attempt is None or task.stored.uid != claim.uid:
                raise _not_found(claim.task_id)
            if not task.is_held_by(attempt.to.agent):
                raise _not_found(claim.task_id)
            with _deletion_as_not_found(task):
                return await self.deliveries.conclude(task, attempt, reply)

    async def _owned(self, caller: Caller, task_id: str, action: str) -> Task:
        task = await self.get(caller, task_id)
        if not caller.owns(task):
            message = f"Only the task's caller or an admin may {action} it. Answer it instead."
            raise Refusal("forbidden", message, task_id=task.id)
        return task

    async def commit(self, task: Task, event: on.Event) -> Task:
        with _deletion_as_not_found(task):
            return await self.ledger.commit(task, event)

    async def _read_page(
        self, caller: Caller, query: Query, places: list[Position], limit: int
    ) -> Page:
        tasks: list[Task] = []
        read = size = 0
        # Reads are bounded too, as what was found may have changed or be another caller's.
        while read < min(len(places), 2 * limit) and len(tasks) < limit and size < _MAX_PAGE_BYTES:
            batch = places[read : read + min(_READS_AT_ONCE, limit - len(tasks))]
            read += len(batch)
            found = await asyncio.gather(*(self.store.get(task_id) for _, task_id in batch))
            for place, task in zip(batch, found, strict=True):
                if task and position(task) == place and query.matches(task) and caller.sees(task):
                    tasks.append(task)
                    size += task.stored.size
        return Page(tasks, places[read - 1] if read < len(places) else None)


def _not_found(task_id: str) -> Refusal:
    return Refusal(
        "task_not_found",
        f"You have no task {task_id[:253]}. It may have been deleted, or be past its "
        "retained_until. GET /v1/tasks lists yours.",
    )


@contextmanager
def _deletion_as_not_found(task: Task) -> Iterator[None]:
    try:
        yield
    except TaskDeleted:
        raise _not_found(task.id) from None
