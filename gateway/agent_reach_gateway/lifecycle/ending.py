"""The one way in which a task becomes final."""

from dataclasses import replace
from datetime import datetime

from agent_reach.wire import Failure, State
from agent_reach_gateway.lifecycle import clock
from agent_reach_gateway.lifecycle.task import Callback, Task

# The codes with which the platform gives up, as opposed to passing on somebody's decision.
_DEAD_LETTER_CODES = {"attempts_exhausted", "outcome_unknown", "result_too_large"}
_MAX_MESSAGE = 2000


def finish(task: Task, state: State, error: Failure | None, now: datetime) -> Task:
    attempts = tuple(
        replace(attempt, ended_at=now, outcome="outcome_unknown", reason="the task ended first")
        if attempt.outcome is None
        else attempt
        for attempt in task.attempts
    )
    # One notice for each address that may still be at work.
    still_working = {
        attempt.to.url: attempt.number
        for attempt in attempts
        if attempt.outcome == "outcome_unknown"
        and attempt.to.protocol == "Envelope"
        and attempt.to.agent != task.answered_by
    }
    if error:
        error = error.model_copy(update={"message": error.message[:_MAX_MESSAGE]})
    ended = replace(
        clock.started(task, now),
        state=state,
        error=error,
        finished_at=now,
        attempts=attempts,
        waiting=None,
        not_before=None,
        last_fault=None,
        notices=tuple(still_working.values()),
        callback=Callback() if task.admission.envelope.reply_to else None,
    )
    return replace(ended, dead_letter=was_given_up(ended))


def was_given_up(task: Task) -> bool:
    if task.admission.callback_of:
        return task.state in (State.FAILED, State.TIMEOUT)
    if task.state is State.TIMEOUT:
        return task.mode != "broadcast"  # Its branches are the dead letters.
    if task.state is State.FAILED and task.mode == "one" and task.effect == "unknown":
        return True
    return task.error is not None and task.error.code in _DEAD_LETTER_CODES
