"""The admission that every way in passes: HTTP, kubectl, a replay and a callback."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from agent_reach.durations import parse_duration
from agent_reach.resources.capability import CapabilitySpec
from agent_reach.schemas import InvalidSchema
from agent_reach.wire import Envelope
from agent_reach_gateway import tracing
from agent_reach_gateway.admission import delegation, idempotency, values
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.parsing import Submission
from agent_reach_gateway.lifecycle.events import Delegated
from agent_reach_gateway.lifecycle.task import Admission, Lineage, Policy, Task
from agent_reach_gateway.outbound.egress import EgressDenied
from agent_reach_gateway.outbound.webhooks import Webhooks
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing import choice, targets
from agent_reach_gateway.routing.feed import RouteFeed
from agent_reach_gateway.routing.registry import Contract
from agent_reach_gateway.service.background import now, off_loop_if_large
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.open_tasks import OpenTasks


@dataclass(frozen=True, kw_only=True)
class Request:
    submission: Submission
    source: str
    parent: Task | None = None
    holder: str | None = None
    """The agent that holds the parent."""
    derived: bool = False
    """The gateway makes it from another task, so it needs no idempotency key of its own."""
    was_redacted: bool = False
    """It passed its schema before redaction, and might not pass it after."""


def goes_to_an_agent(reply_to: str) -> bool:
    return reply_to.lower().startswith("agent://")


@dataclass(kw_only=True)
class Admitter:
    routes: RouteFeed
    open_tasks: OpenTasks
    ledger: Ledger
    webhooks: Webhooks
    keep_successes: timedelta
    keep_failures: timedelta

    async def request_from(
        self, caller: Caller, source: str, submission: Submission, implied_parent: str | None = None
    ) -> Request:
        """Baggage travels through services that know nothing of us, and between installations,
        so a parent that it implies is passed over where a named one would be refused."""
        named = submission.envelope.parent_id
        parent_id = named or implied_parent
        parent = await self.open_tasks.fetch(parent_id) if parent_id else None
        if parent and (caller.trusted or caller.holds(parent)):
            holder = caller.agent or parent.agent
            return Request(submission=submission, source=source, parent=parent, holder=holder)
        if named and caller.trusted:
            message = f"No task has the id {named}. Give the task_id that the agent received."
            raise Refusal("task_not_found", message, field="parent_id")
        if named:
            raise Refusal(
                "parent_not_held",
                f"{source} holds no task {named}. Only the agent that a task was delivered to may "
                "name it as a parent, with that agent's own credential.",
                field="parent_id",
            )
        return Request(submission=submission, source=source)

    async def admit(self, request: Request, task_id: str) -> Task:
        """The task as it would be stored. Raises a Refusal, and writes nothing."""
        envelope, parent = request.submission.envelope, request.parent
        registry = self.routes.registry
        route, contract = targets.resolve(registry, envelope.target, envelope.capability)
        window = (
            None if request.derived else idempotency.window(envelope, contract.spec.idempotency)
        )
        lineage = Lineage()
        if parent:
            lineage = delegation.descend(parent, holder=request.holder, detached=envelope.detached)
        accepted_at, nonce = now(), secrets.token_hex(16)
        key = envelope.idempotency_key
        admission = Admission(
            envelope=envelope,
            nonce=nonce,
            source=request.source,
            trace_id=parent.admission.trace_id
            if parent
            else envelope.trace_id or tracing.new_trace_id(),
            delivered_key=idempotency.delivered_key(request.source, key) if key else nonce,
            accepted_at=accepted_at,
            deadline=_deadline(envelope, contract.spec, parent, accepted_at),
            route=route,
            policy=self._policy(contract.spec),
            lineage=lineage,
        )
        task = Task(id=task_id, admission=admission, updated_at=accepted_at)
        choice.permitted(registry, task)
        await self._check_reply_to(task)
        clean = await off_loop_if_large(
            len(request.submission.payload),
            lambda: _vet_payload(request, contract),
            or_schema=contract.spec.input_schema,
        )
        return replace(
            task,
            admission=replace(admission, redactions=clean.redactions),
            payload=clean.text,
            key_expires_at=accepted_at + window if window else None,
        )

    async def enrol(self, task: Task, parent: Task | None) -> None:
        """List a child on its parent and its root, before it exists, so that the limit is exact."""
        if parent is None:
            return
        root_id = task.admission.lineage.root_id
        if root_id and root_id != parent.id and (root := await self.open_tasks.fetch(root_id)):
            await self._list_on(root, Delegated(task.id, direct=False))
        await self._list_on(parent, Delegated(task.id, direct=True))

    async def _list_on(self, ancestor: Task, event: Delegated) -> None:
        try:
            ancestor = await self.ledger.commit(ancestor, event)
        except TaskDeleted:
            return  # Unless it is detached, the child will see this and cancel itself.
        if event.task_id not in (*ancestor.children, *ancestor.descendants):
            raise delegation.too_many_descendants(ancestor)

    async def _check_reply_to(self, task: Task) -> None:
        envelope = task.admission.envelope
        if envelope.reply_to and goes_to_an_agent(envelope.reply_to):
            registry = self.routes.registry
            route, _ = targets.resolve(
                registry, envelope.reply_to, envelope.reply_capability, field="reply_to"
            )
            reply = replace(task.admission, route=route, lineage=Lineage())
            choice.permitted(registry, replace(task, admission=reply))
        elif envelope.reply_capability:
            message = "reply_capability needs a reply_to of the form agent://NAME."
            raise Refusal("request_invalid", message, field="reply_capability")
        elif envelope.reply_to:
            try:
                await self.webhooks.check(envelope.reply_to)
            except EgressDenied as error:
                raise Refusal("egress_denied", f"reply_to: {error}", field="reply_to") from error

    def _policy(self, spec: CapabilitySpec) -> Policy:
        return Policy(
            max_attempts=spec.retry.max_attempts,
            base_delay=parse_duration(spec.retry.base_delay),
            jitter=parse_duration(spec.retry.jitter),
            on_unknown_outcome=spec.retry.on_unknown_outcome,
            attempt_timeout=parse_duration(spec.attempt_timeout) if spec.attempt_timeout else None,
            keep_success=self.keep_successes,
            keep_failure=self.keep_failures,
        )


def _deadline(
    envelope: Envelope, spec: CapabilitySpec, parent: Task | None, start: datetime
) -> datetime:
    asked = envelope.timeout_ms
    limits = [start + (timedelta(milliseconds=asked) if asked else parse_duration(spec.timeout))]
    if envelope.expires_at:
        limits.append(envelope.expires_at)
    if parent and not envelope.detached:
        limits.append(parent.admission.deadline)
    return max(min(limits), start).astimezone(start.tzinfo)


def _vet_payload(request: Request, contract: Contract) -> values.Clean:
    try:
        schema = None if request.was_redacted else contract.input_schema
    except InvalidSchema as error:
        raise Refusal(
            "not_ready",
            f"This gateway cannot apply the schema of {contract.id}, which the operator accepted: "
            f"{error}. Run the same release of both.",
        ) from error
    rules = values.Rules(schema, contract.spec.sensitive_data)
    return values.vet_payload(request.submission.payload, rules)
