"""The function that every change to a task goes through."""

from datetime import datetime
from typing import assert_never

from agent_reach.wire import Failure, State
from agent_reach_gateway.lifecycle import attempts, callbacks, clock, questions
from agent_reach_gateway.lifecycle import events as on
from agent_reach_gateway.lifecycle.copying import replace
from agent_reach_gateway.lifecycle.ending import compensation_ended, finish
from agent_reach_gateway.lifecycle.task import Task

MAX_DESCENDANTS = 256
_MAX_READS = 64


def apply(task: Task, event: on.Event, now: datetime) -> Task:
    """Gives back the same object when the event changes nothing, so that nothing is written."""
    changed = _transition(_ended_if_barred(task, now), event, now)
    if changed == task:
        return task
    return replace(changed, revision=task.revision + 1, updated_at=now)


def _ended_if_barred(task: Task, now: datetime) -> Task:
    """A create can store no status, so these end with whatever event comes first."""
    if task.final or not (task.recreated or task.admission.refusal):
        return task
    message = (
        "This Task was created again from a copy without its status, so it may have run already. "
        "Find out whether it did, then replay with force, or discard."
    )
    error = task.admission.refusal or Failure(code="outcome_unknown", message=message)
    return finish(task, State.FAILED, error, now)


def _transition(task: Task, event: on.Event, now: datetime) -> Task:
    match event:
        case on.Admitted():
            return _admitted(task, event, now)
        case on.Refused(error):
            return task if task.over else finish(task, State.FAILED, error, now)
        case on.Assigned(route, policy, deadline):
            if task.state is not State.AWAITING_ASSIGNMENT:
                return task
            kept = task.admission.policy  # One that a person wrote is still never collected.
            policy = replace(policy, keep_success=kept.keep_success, keep_failure=kept.keep_failure)
            admission = replace(task.admission, route=route, policy=policy, deadline=deadline)
            return questions.begin(replace(task, admission=admission), now)
        case on.Decided():
            return questions.decided(task, event, now)
        case on.NotificationTried():
            return callbacks.notification_tried(task, event, now)
        case on.CompensationMade(child):
            if task.state is not State.COMPENSATING or task.compensation:
                return task
            return replace(task, compensation=child, children=(*task.children, child))
        case on.CompensationEnded(fault):
            return compensation_ended(task, fault, now)
        case on.FollowedUp():
            return replace(task, proposals=())
        case on.SessionWritten():
            return replace(task, owes_session=False)
        case on.ContextRead(read):
            return replace(task, reads=tuple(dict.fromkeys((*task.reads, read)))[:_MAX_READS])
        case on.ClockSet(running):
            if task.question:
                return task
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
        case on.Claimed():
            return attempts.claimed(task, event, now)
        case on.AttemptWithdrawn(permit):
            return attempts.withdrawn(task, permit, now)
        case on.Heard():
            return attempts.heard(task, event, now)
        case on.AttemptEnded():
            return attempts.ended(task, event, now)
        case on.AttemptAbandoned():
            return attempts.abandoned(task, event, now)
        case on.Expired():
            if task.over or task.admission.route is None or now < clock.expiry(task):
                return task
            return finish(task, State.TIMEOUT, clock.timeout_error(task, now), now)
        case on.Cancelled(reason):
            error = Failure(code="cancelled", message=reason)
            return task if task.over else finish(task, State.CANCELLED, error, now)
        case on.Adopted():
            return _adopted(task, event, now)
        case on.Released(by):
            return replace(task, owner=None) if task.owner == by and not task.settled else task
        case on.NoticesSent(sent):
            return replace(task, notices=tuple(n for n in task.notices if n not in sent))
        case on.CalledBack() | on.CallbackFailed():
            return callbacks.callback_tried(task, event, now)
        case on.CallbackReplayed():
            return callbacks.replayed(task)
        case on.Subscribed(subscription):
            return callbacks.subscribed(task, subscription)
        case on.Unsubscribed(id):
            return callbacks.unsubscribed(task, id)
        case on.PushTried():
            return callbacks.push_tried(task, event, now)
        case on.Delegated():
            return _delegated(task, event)
        case on.KeyPassed(previous, holder, until, holder_deadline):
            if task.key_holder not in (previous, holder):
                return task
            until = max(until, task.key_expires_at or until)
            return replace(
                task,
                key_holder=holder,
                key_expires_at=until,
                pinned_until=max(holder_deadline, task.pinned_until or holder_deadline),
            )
        case on.Replayed(task_id):
            return replace(task, replayed_as=task_id, dead_letter=False) if task.final else task
        case on.Discarded():
            return replace(task, dead_letter=False)
        case _:
            assert_never(event)


def _admitted(task: Task, event: on.Admitted, now: datetime) -> Task:
    if task.final or task.admission.route is not None:
        return task
    admitted = replace(
        task, admission=event.admission, payload=event.payload, key_expires_at=event.key_expires_at
    )
    return questions.begin(admitted, now)


def _gathered(task: Task, event: on.Gathered, now: datetime) -> Task:
    if task.final or task.question or task.mode != "broadcast":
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


def _delegated(task: Task, event: on.Delegated) -> Task:
    if event.pin_until:
        task = replace(
            task, pinned_until=max(event.pin_until, task.pinned_until or event.pin_until)
        )
    known = (*task.children, *task.descendants)
    if event.task_id in known or len(known) >= MAX_DESCENDANTS:
        return task
    if event.direct:
        return replace(task, children=(*task.children, event.task_id))
    return replace(task, descendants=(*task.descendants, event.task_id))
