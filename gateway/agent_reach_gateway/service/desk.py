"""What callers and agents do with a task that exists. Others' tasks do not exist for them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from agent_reach.wire import Answer, State
from agent_reach_gateway.admission import idempotency, receipt_tokens
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.keyring import Keyring
from agent_reach_gateway.admission.limits import Allowance, Turns
from agent_reach_gateway.admission.parsing import Submission
from agent_reach_gateway.admission.receipt_tokens import ReceiptClaim
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.attempts import bound_agent
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.outbound.delivery import Alive, Answered, Oversized, Reply
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing import targets
from agent_reach_gateway.service.deliveries import Deliveries
from agent_reach_gateway.service.intake import Intake
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.open_tasks import OpenTasks
from agent_reach_gateway.service.request import Request
from agent_reach_gateway.store.interface import Position, Query, TaskStore, position

_READS_AT_ONCE = 16
_MAX_PAGE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Page:
    tasks: list[Task]
    next: Position | None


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

    async def wait(self, source: str, task: Task, seconds: float) -> Task:
        """Until it is final, the time is up, or this replica stops."""
        if task.final or seconds <= 0:
            return task
        with self.waits.hold(source), self.open_tasks.watching(task) as watch:
            await watch.until(lambda task: task.final or self.closing, seconds)
        if watch.deleted and not watch.task.final:
            raise _not_found(task.id)
        return watch.task

    def close(self) -> None:
        self.closing = True
        self.open_tasks.wake_watchers()

    async def search(self, caller: Caller, query: Query, limit: int) -> Page:
        """Newest first."""
        assigned_to_caller = caller.agent is not None and query.agent == caller.agent
        if not caller.has("admin") and not assigned_to_caller:
            if query.source not in (None, caller.source):
                return Page([], None)
            query = replace(query, source=caller.source)
        async with self.listings.take(caller.source):
            return await self._read_page(caller, query, await self.open_tasks.find(query), limit)

    async def cancel(self, caller: Caller, task_id: str) -> Task:
        task = await self._owned(caller, task_id, "cancel")
        return await self._commit(task, on.Cancelled(f"Cancelled by {caller.source}."))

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
                was_redacted=shortlisted and bool(held.redactions),
            )
            new = (await admitter.admit(request, task.id)).admission
            task = await self._commit(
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

    async def discard(self, caller: Caller, task_id: str) -> Task:
        return await self._commit(await self._final(caller, task_id, "discard"), on.Discarded())

    async def replay_callback(self, caller: Caller, task_id: str) -> Task:
        task = await self._final(caller, task_id, "replay")
        if task.callback is None:
            message = "The task has no reply_to. Replay it without callback_only."
            raise Refusal("state_conflict", message, task_id=task.id)
        return await self._commit(task, on.CallbackReplayed())

    async def replay(self, caller: Caller, task_id: str, *, force: bool) -> Task:
        """Gives the new task. Its name comes from the old one's, so there is only ever one."""
        task = await self._final(caller, task_id, "replay")
        new_id = idempotency.derived_name(task.stored.uid, "replay")
        again = await self.open_tasks.fetch(new_id)
        if again is None:
            _check_replay(task, force)
            again = await self.intake.store(await self._admit_again(task, new_id))
        await self._commit(task, on.Replayed(new_id))
        return again

    async def check_receipt_token(self, token: str | None, task_id: str) -> ReceiptClaim:
        return await receipt_tokens.verify(self.keyring, token, task_id)

    async def report(self, claim: ReceiptClaim, answer: Answer, size: int) -> Task:
        reply = Alive() if answer.state == "running" else Answered(answer, size)
        return await self._conclude(claim, reply)

    async def report_too_large(self, claim: ReceiptClaim) -> Task:
        """A refusal would leave the task running, and the agent repeating itself."""
        return await self._conclude(claim, Oversized())

    async def _conclude(self, claim: ReceiptClaim, reply: Reply) -> Task:
        async with self.turns.take(claim.uid):
            task = await self.open_tasks.fetch(claim.task_id)
            attempt = task.attempt(claim.attempt) if task else None
            if task is None or attempt is None or task.stored.uid != claim.uid:
                raise _not_found(claim.task_id)
            with _deletion_as_not_found(task):
                return await self.deliveries.conclude(task, attempt, reply)

    async def _owned(self, caller: Caller, task_id: str, action: str) -> Task:
        task = await self.get(caller, task_id)
        if not caller.owns(task):
            message = f"Only the task's caller or an admin may {action} it. Answer it instead."
            raise Refusal("forbidden", message, task_id=task.id)
        return task

    async def _final(self, caller: Caller, task_id: str, action: str) -> Task:
        task = await self.get(caller, task_id)
        if not task.final:
            message = f"The task is still {task.state}. To {action} it, wait or cancel it first."
            raise Refusal("state_conflict", message, task_id=task.id)
        return task

    async def _admit_again(self, task: Task, new_id: str) -> Task:
        old = task.admission
        # The limits that it took from the clock and from its parent are spent.
        fresh = {"expires_at": None, "parent_id": None, "trace_id": old.trace_id}
        submission = Submission(old.envelope.model_copy(update=fresh), task.payload)
        request = Request(
            submission=submission,
            source=old.source,
            route=None if task.mode == "held" else old.route,
            derived=True,
            was_redacted=bool(old.redactions),
        )
        again = await self.intake.admitter.admit(request, new_id)
        admission = replace(
            again.admission,
            delivered_key=old.delivered_key,
            redactions=old.redactions or again.admission.redactions,
            replay_of=task.id,
            callback_of=old.callback_of,
        )
        bound = bound_agent(task)
        only_agent = bound if bound in self.intake.admitter.routes.registry.agents else None
        return replace(again, admission=admission, only_agent=only_agent)

    async def _commit(self, task: Task, event: on.Event) -> Task:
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


def _check_replay(task: Task, force: bool) -> None:
    if task.replayed_as:
        message = f"It was replayed as {task.replayed_as} already. Submit a new task."
        raise Refusal("state_conflict", message, task_id=task.id)
    if task.admission.route is None:
        message = "It never passed admission. Mend its manifest, and apply it under a new name."
        raise Refusal("state_conflict", message, task_id=task.id)
    if task.effect != "none" and not force:
        lost_callback = task.callback is not None and task.callback.state == "failed"
        raise Refusal(
            "force_required",
            f"Its effect is {task.effect}, so a replay may do the work twice. Check with the "
            'agent, then send {"force": true}.'
            + (' To repeat just the callback, send {"callback_only": true}.' * lost_callback),
            field="force",
            task_id=task.id,
        )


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
