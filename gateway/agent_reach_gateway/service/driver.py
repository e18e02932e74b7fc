"""Runs one task that this replica owns: look at it, take the one step that is due, and repeat."""

import asyncio
import random
import time
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from agent_reach.wire import Gather
from agent_reach_gateway.lifecycle import clock
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.gather import verdict
from agent_reach_gateway.lifecycle.machine import apply
from agent_reach_gateway.lifecycle.task import Attempt, Task
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.service.background import now
from agent_reach_gateway.service.broadcast import Branches
from agent_reach_gateway.service.deliveries import Deliveries
from agent_reach_gateway.service.dispatch import Dispatcher
from agent_reach_gateway.service.drafts import Drafts
from agent_reach_gateway.service.effects import Effects
from agent_reach_gateway.service.intake import Intake
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.membership import Membership
from agent_reach_gateway.service.open_tasks import OpenTasks, Watch
from agent_reach_gateway.service.pauses import Pauses
from agent_reach_gateway.service.permits import Permits
from agent_reach_gateway.store.interface import StoreRefused, StoreUnavailable

PUBLISH_AFTER = timedelta(milliseconds=250)
_SOON = timedelta(milliseconds=500)
AFTER_A_REFUSAL = timedelta(seconds=10)
# Timers run on the monotonic clock and deadlines on the wall clock, which can be set.
_LONGEST_SLEEP_S = 60.0

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """What every driver uses."""

    open_tasks: OpenTasks
    ledger: Ledger
    members: Membership
    dispatcher: Dispatcher
    permits: Permits
    deliveries: Deliveries
    drafts: Drafts
    effects: Effects
    intake: Intake
    pauses: Pauses


class Driver:
    """A step gives the time at which to look again, or None to wait for a change."""

    def __init__(self, shop: Workshop, watch: Watch) -> None:
        self._shop = shop
        self._watch = watch
        self._parent: Watch | None = None
        self._branches: Branches | None = None
        self._cleanup = ExitStack()
        self._started = time.monotonic()
        self._publish_at = now() + PUBLISH_AFTER

    async def run(self) -> None:
        watch, shop = self._watch, self._shop
        with self._cleanup:
            while not watch.deleted and not watch.task.settled:
                if watch.task.owner != shop.members.identity:
                    break
                watch.wake.clear()
                due = await self._guarded_step(watch.task)
                wait_s = (due - now()).total_seconds() if due else _LONGEST_SLEEP_S
                await watch.sleep(min(max(wait_s, 0.001), _LONGEST_SLEEP_S))
        task = watch.task
        if watch.deleted and not task.final:
            log.info("task_deleted", task_id=task.id, trace_id=task.admission.trace_id)
            task = apply(task, on.Cancelled("The Task was deleted."), now())
        self._use_permit(task, send=False)
        if task.final:
            shop.deliveries.wind_down(task)
        if watch.deleted:
            await shop.effects.send_notices(task)

    async def _guarded_step(self, task: Task) -> datetime | None:
        try:
            return await self._step(task)
        except StoreRefused:
            return now() + AFTER_A_REFUSAL
        except (StoreUnavailable, TaskDeleted):
            return now() + _SOON * random.uniform(1, 2)
        except Exception:
            log.exception("step_failed", task_id=task.id, trace_id=task.admission.trace_id)
            await asyncio.sleep(5)
            return now()

    async def _step(self, task: Task) -> datetime | None:
        shop = self._shop
        sendable = not task.final and shop.members.holds_lease
        self._use_permit(task, send=sendable and now() < clock.last_moment_to_send(task))
        flights = [flight for flight in map(shop.deliveries.flight, task.attempts) if flight]
        if any(flight.storing for flight in flights):
            return None
        if shop.members.draining and (task.final or not flights):
            return await self._commit(on.Released(shop.members.identity))
        if task.final:
            return await self._carry_out_effects(task)
        if task.recreated:
            return await self._commit(on.Published())  # Any event ends it.
        if task.stored.draft is not None:
            decided = await shop.drafts.admit(task, known_for_s=time.monotonic() - self._started)
            return None if decided else now() + _SOON
        if now() >= clock.expiry(task):
            if task.mode == "broadcast":
                return await self._gather(task, overdue=True)
            return await self._commit(on.Expired())
        if reason := await self._why_orphaned(task):
            return await self._commit(on.Cancelled(reason))
        if (held_up := shop.pauses.below(task.id)) != (task.paused_at is not None):
            return await self._commit(on.ClockSet(running=not held_up))
        due = await self._advance(task)
        if not self._watch.task.stored.published:
            if now() >= self._publish_at:
                return await self._commit(on.Published())
            due = min(due or self._publish_at, self._publish_at)
        return min(due or clock.expiry(task), clock.expiry(task))

    async def _advance(self, task: Task) -> datetime | None:
        if task.mode == "held":
            return None
        if task.mode == "broadcast":
            return await self._gather(task, overdue=False)
        attempt = task.open_attempt
        return await (self._await_answer(task, attempt) if attempt else self._dispatch(task))

    async def _gather(self, task: Task, *, overdue: bool) -> datetime | None:
        self._branches = self._branches or Branches(
            self._shop.intake, self._cleanup, self._watch.wake
        )
        branches = await self._branches.survey(task)
        all_made = all(each.task or each.fault for each in branches)
        rules = task.admission.envelope.gather or Gather()
        if gathered := verdict(rules, branches, overdue=overdue):
            return await self._commit(gathered)
        if all_made and not task.branched:
            return await self._commit(on.Branched())
        return None if all_made else now() + _SOON

    def _use_permit(self, task: Task, *, send: bool) -> None:
        for attempt in task.attempts:
            if self._shop.permits.use(attempt.permit):
                send_it = send and attempt is task.open_attempt
                self._shop.deliveries.launch(task, attempt, send=send_it, wake=self._watch.wake)

    async def _await_answer(self, task: Task, attempt: Attempt) -> datetime | None:
        flight = self._shop.deliveries.flight(attempt)
        silence_ends = clock.silence_ends(task, attempt, flight.sent_at if flight else None)
        if flight is None and not attempt.acknowledged:
            reason = "the gateway lost track of it"
        elif silence_ends and now() >= silence_ends:
            reason = "it was silent for longer than attemptTimeout"
            self._shop.deliveries.load.sidelines.failed(attempt.to.url, time.monotonic())
        else:
            return silence_ends
        return await self._commit(
            on.AttemptAbandoned(attempt.number, attempt.heard_at, reason, random.random())
        )

    async def _dispatch(self, task: Task) -> datetime | None:
        shop = self._shop
        if task.not_before and now() < task.not_before:
            return task.not_before
        if not shop.members.takes_work or now() >= clock.last_moment_to_send(task):
            return None
        try:
            move = shop.dispatcher.next_move(task, may_send=shop.deliveries.has_room)
        except Refusal as refusal:
            return await self._commit(on.Refused(refusal.as_failure()))
        if move is None:
            return now() + _SOON
        if isinstance(move, on.Queued) and move.waiting == task.waiting:
            if move.owner == task.owner:
                return None
            # Replicas that disagree on who dispatches would otherwise trade it at full speed.
            if now() < task.updated_at + _SOON:
                return task.updated_at + _SOON
        await shop.dispatcher.make(task, move, lambda _: shop.ledger.commit(task, move))
        return now() + _SOON

    async def _why_orphaned(self, task: Task) -> str | None:
        """A child follows its parent, so a cancellation needs no list of whom to tell."""
        parent_id = task.admission.lineage.parent_id
        if parent_id is None or task.admission.envelope.detached:
            return None
        open_tasks = self._shop.open_tasks
        if self._parent is None:
            parent = open_tasks.get(parent_id) or await open_tasks.fetch(parent_id)
            if parent:
                watching = open_tasks.watching(parent, self._watch.wake)
                self._parent = self._cleanup.enter_context(watching)
        if self._parent is None or self._parent.deleted:
            return f"Its parent {parent_id} was deleted."
        if self._parent.task.final:
            return (
                f"Its parent {parent_id} ended as {self._parent.task.state}. "
                "A task with detached set outlives its parent."
            )
        return None

    async def _carry_out_effects(self, task: Task) -> datetime | None:
        shop = self._shop
        shop.deliveries.wind_down(task)
        if not shop.members.holds_lease:
            return None
        if task.notices:
            await shop.effects.send_notices(task)
            return await self._commit(on.NoticesSent(task.notices))
        assert task.callback is not None
        if task.callback.not_before and now() < task.callback.not_before:
            return task.callback.not_before
        return await self._commit(await shop.effects.call_back(task, task.callback))

    async def _commit(self, event: on.Event) -> datetime:
        """A change wakes the driver at once. The time is for an event that changed nothing."""
        await self._shop.ledger.commit(self._watch.task, event)
        return now() + _SOON
