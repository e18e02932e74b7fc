"""What is left to do once a task is final: telling agents to stop, and the callback."""

import asyncio
import random
from dataclasses import dataclass, replace
from datetime import timedelta

from agent_reach.wire import Envelope
from agent_reach_gateway.admission import idempotency
from agent_reach_gateway.admission.keyring import Keyring
from agent_reach_gateway.admission.parsing import Submission
from agent_reach_gateway.lifecycle.events import CallbackFailed, CalledBack
from agent_reach_gateway.lifecycle.receipt import receipt_json
from agent_reach_gateway.lifecycle.task import Callback, Task
from agent_reach_gateway.outbound.webhooks import Undelivered, Webhooks
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.service.admitter import goes_to_an_agent
from agent_reach_gateway.service.deliveries import Deliveries
from agent_reach_gateway.service.intake import Intake
from agent_reach_gateway.service.request import Request

_NOTICE_PAUSES_S = (0, 0.5, 1.5)
_LONGEST_WAIT = timedelta(minutes=5)
_MAX_ERROR = 500


@dataclass(kw_only=True)
class Effects:
    deliveries: Deliveries
    intake: Intake
    webhooks: Webhooks
    keyring: Keyring
    callback_attempts: int

    async def send_notices(self, task: Task) -> None:
        """Best effort: an agent also learns of the end from the answer to its next receipt."""
        await asyncio.gather(*(self._notify(task, number) for number in task.notices))

    async def call_back(self, task: Task, callback: Callback) -> CalledBack | CallbackFailed:
        reply_to = task.admission.envelope.reply_to or ""
        if goes_to_an_agent(reply_to):
            try:
                return CalledBack((await self._hand_to_agent(task, reply_to)).id)
            except Refusal as refusal:
                failure = Undelivered(refusal.message, for_good=not refusal.passing)
        elif undelivered := await self.webhooks.post(
            reply_to,
            receipt_json(task),
            message_id=f"msg_{task.admission.nonce}",
            secrets=self.keyring.signing.webhook_secrets(task.admission.source),
        ):
            failure = undelivered
        else:
            return CalledBack()
        attempt, error = callback.attempts + 1, failure.reason[:_MAX_ERROR]
        if failure.for_good or attempt >= self.callback_attempts:
            return CallbackFailed(attempt, error, None)
        wait = failure.retry_after or timedelta(
            seconds=2**callback.attempts * random.uniform(1, 1.2)
        )
        return CallbackFailed(attempt, error, min(wait, _LONGEST_WAIT))

    async def _notify(self, task: Task, number: int) -> None:
        for pause in _NOTICE_PAUSES_S:
            await asyncio.sleep(pause)
            if await self.deliveries.tell_to_stop(task, task.attempts[number - 1]):
                return

    async def _hand_to_agent(self, task: Task, target: str) -> Task:
        """A task of its own, whose name makes a second try find the first."""
        task_id = idempotency.derived_name(task.stored.uid, "callback")
        if made := await self.intake.open_tasks.fetch(task_id):
            return made
        admission = task.admission
        envelope = Envelope(
            target=target,
            capability=admission.envelope.reply_capability,
            payload=None,
            priority=admission.envelope.priority,
            trace_id=admission.trace_id,
        )
        submission = Submission(envelope, receipt_json(task))
        request = Request(submission=submission, source=admission.source, derived=True)
        reply = await self.intake.admitter.admit(request, task_id)
        marked = replace(
            reply.admission,
            callback_of=task.id,
            delivered_key=idempotency.delivered_key(admission.source, task_id),
        )
        return await self.intake.store(replace(reply, admission=marked), reserved=True)
