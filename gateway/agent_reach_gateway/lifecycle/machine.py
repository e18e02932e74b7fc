"""The function that every change to a task goes through."""

from dataclasses import replace
from datetime import datetime
from typing import assert_never

from agent_reach.wire import Failure, State
from agent_reach_gateway.lifecycle import attempts, clock
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.ending import finish, was_given_up
from agent_reach_gateway.lifecycle.task import Callback, Task

MAX_DESCENDANTS = 256


def apply(task: Task, event: on.Event, now: datetime) -> Task:
    """Gives back the same object when the event changes nothing, so that nothing is written."""
    changed = _transition(_distrusted(task, now), event, now)
    if changed == task:
        return task
    return replace(changed, revision=task.revision + 1, updated_at=now)


def begin(task: Task) -> Task:
    """A task as it stands once it has been admitted."""
    route = task.admission.route
    if route and route.mode == "broadcast":
        branches = tuple(branch.task_id for branch in route.branches)
        return replace(task, state=State.RUNNING, children=branches)
    return replace(task, state=State.AWAITING_ASSIGNMENT) if task.mode == "held" else task


def _distrusted(task: Task, now: datetime) -> Task:
    if task.final or not task.recreated:
        return task
    message = (
        "This Task was created again from a copy without its status, so it may have run already. "
        "Find out whether it did, then replay with force, or discard."
    )
    return finish(task, State.FAILED, Failure(code="outcome_unknown", message=message), now)


def _transition(task: Task, event: on.Event, now: datetime) -> Task:
    match event:
        case on.Admitted():
            return _admitted(task, event)
        case on.Refused(error):
            return task if task.final else finish(task, State.FAILED, error, now)
        case on.Assigned(route, policy, deadline):
            if task.state is not State.AWAITING_ASSIGNMENT:
                return task
            kept = task.admission.policy  # One that a person wrote is still never collected.
            policy = replace(policy, keep_success=kept.keep_success, keep_failure=kept.keep_failure)
            admission = replace(task.admission, route=route, policy=policy, deadline=deadline)
            return replace(task, admission=admission, state=State.PENDING)
        case on.ClockSet(running):
            return clock.started(task, now) if running else clock.stopped(task, now)
        case on.Branched():
            return replace(task, branched=True)
        case on.Gathered():
            return _gathered(task, event, now)
        case on.Published():
            return replace(task, stored=replace(task.stored, published=True))
        case on.Queued(by, waiting, owner):
            mine = task.owner == by and attempts.may_open(task, now)
            return replace(task, waiting=waiting, owner=owner, not_before=None) if mine else task
        case on.AttemptOpened():
            return attempts.opened(task, event, now)
        case on.AttemptWithdrawn(permit):
            return attempts.withdrawn(task, permit, now)
        case on.Heard():
            return attempts.heard(task, event, now)
        case on.AttemptEnded():
            return attempts.ended(task, event, now)
        case on.AttemptAbandoned():
            return attempts.abandoned(task, event, now)
        case on.Expired():
            if task.final or task.admission.route is None or now < clock.expiry(task):
                return task
            return finish(task, State.TIMEOUT, clock.timeout_error(task, now), now)
        case on.Cancelled(reason):
            error = Failure(code="cancelled", message=reason)
            return task if task.final else finish(task, State.CANCELLED, error, now)
        case on.Adopted():
            return _adopted(task, event, now)
        case on.Released(by):
            return replace(task, owner=None) if task.owner == by and not task.settled else task
        case on.NoticesSent(sent):
            return replace(task, notices=tuple(n for n in task.notices if n not in sent))
        case on.CalledBack() | on.CallbackFailed():
            return _callback_tried(task, event, now)
        case on.CallbackReplayed():
            if task.callback is None or task.callback.state != "failed":
                return task
            dead_letter = task.dead_letter and was_given_up(task)
            return replace(task, callback=Callback(), dead_letter=dead_letter, owner=None)
        case on.Delegated():
            return _delegated(task, event)
        case on.KeyPassed(previous, holder, until, holder_deadline):
            if task.key_holder not in (previous, holder):
                return task
            until = max(until, task.key_expires_at or until)
            return replace(
                task, key_holder=holder, key_expires_at=until, pinned_until=holder_deadline
            )
        case on.Replayed(task_id):
            return replace(task, replayed_as=task_id, dead_letter=False) if task.final else task
        case on.Discarded():
            return replace(task, dead_letter=False)
        case _:
            assert_never(event)


def _admitted(task: Task, event: on.Admitted) -> Task:
    if task.final or task.admission.route is not None:
        return task
    admitted = replace(
        task, admission=event.admission, payload=event.payload, key_expires_at=event.key_expires_at
    )
    return begin(admitted)


def _gathered(task: Task, event: on.Gathered, now: datetime) -> Task:
    if task.final or task.mode != "broadcast":
        return task
    task = replace(task, result=event.result, gathered_effect=event.effect, usage=event.usage)
    return finish(task, event.state, event.error, now)


def _adopted(task: Task, event: on.Adopted, now: datetime) -> Task:
    if task.owner != event.previous or task.settled:
        return task
    task = replace(task, owner=event.by)
    if (attempt := task.open_attempt) is None or attempt.acknowledged:
        return task
    lost = on.OutcomeUnknown("the gateway that was sending it went away")
    return attempts.ended(task, on.AttemptEnded(attempt.number, lost), now)


def _callback_tried(task: Task, event: on.CalledBack | on.CallbackFailed, now: datetime) -> Task:
    callback = task.callback
    if callback is None or callback.state != "pending":
        return task
    tries = callback.attempts + 1
    if isinstance(event, on.CalledBack):
        done = Callback(
            state="delegated" if event.task_id else "delivered",
            attempts=tries,
            task_id=event.task_id,
        )
        return replace(task, callback=done)
    if event.attempt != tries:
        return task
    if event.retry_in is None:
        failed = Callback(state="failed", attempts=tries, error=event.error)
        return replace(task, callback=failed, dead_letter=True)
    again = Callback(attempts=tries, error=event.error, not_before=now + event.retry_in)
    return replace(task, callback=again)


def _delegated(task: Task, event: on.Delegated) -> Task:
    known = (*task.children, *task.descendants)
    if event.task_id in known or len(known) >= MAX_DESCENDANTS:
        return task
    if event.direct:
        return replace(task, children=(*task.children, event.task_id))
    return replace(task, descendants=(*task.descendants, event.task_id))
