"""Judges the follow-ups that an agent proposes, before they are stored with its answer."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from agent_reach import jsontext
from agent_reach.resources.capability import SensitiveData
from agent_reach.wire import Envelope, NextRoute
from agent_reach_gateway.admission import delegation, idempotency, values
from agent_reach_gateway.admission.parsing import Submission
from agent_reach_gateway.admission.redaction import redact
from agent_reach_gateway.lifecycle.machine import MAX_DESCENDANTS
from agent_reach_gateway.lifecycle.task import Proposal, Task
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing import targets
from agent_reach_gateway.routing.registry import Contract, Registry
from agent_reach_gateway.service.background import off_loop_if_large
from agent_reach_gateway.service.planner import Planner
from agent_reach_gateway.service.request import Request
from agent_reach_gateway.store.interface import StoreUnavailable

# They wait in the record of a Task that may hold a full payload and a full result as well.
_MAX_BYTES = 96 * 2**10
_PAUSES_S = (0.5, 2, None)


@dataclass(kw_only=True)
class Proposals:
    planner: Planner

    async def vet(
        self,
        task: Task,
        agent: str,
        contract: Contract | None,
        proposed: Sequence[NextRoute],
        credentials: tuple[str, ...],
    ) -> tuple[Proposal, ...]:
        """One that is refused does not take back the success that came with it."""
        if len(proposed) > 1 and await self._is_at_a_limit(task):
            proposed = proposed[:1]  # Or a loop that branches fills the store with refusals.
        proposals, room = [], _MAX_BYTES
        for index, route in enumerate(proposed):
            task_id = idempotency.derived_name(task.stored.uid, "follow-up", index)
            proposal = Proposal(task_id=task_id, capability=route.capability, payload="null")
            for pause in _PAUSES_S:
                try:
                    proposal = await self._vetted(
                        task, agent, contract, route, proposal, room, credentials
                    )
                except Refusal as refusal:
                    if refusal.passing and pause:
                        await asyncio.sleep(pause)
                        continue
                    proposal = replace(proposal, refusal=refusal.as_failure())
                break
            room -= len(proposal.payload.encode())
            proposals.append(proposal)
        return tuple(proposals)

    async def _is_at_a_limit(self, task: Task) -> bool:
        lineage = task.admission.lineage
        if lineage.hop_count >= delegation.MAX_HOPS:
            return True
        with suppress(StoreUnavailable):
            if lineage.root_id and (root := await self.planner.open_tasks.fetch(lineage.root_id)):
                return len(root.children) + len(root.descendants) >= MAX_DESCENDANTS
        return False

    async def _vetted(
        self,
        task: Task,
        agent: str,
        contract: Contract | None,
        proposed: NextRoute,
        bare: Proposal,
        room: int,
        credentials: tuple[str, ...],
    ) -> Proposal:
        registry = self.planner.routes.registry
        _check_allowed(registry, contract, proposed.capability.strip())
        route = targets.to_capability(registry, proposed.capability.strip())
        if (payload := values.within_limits(proposed.payload, room)) is None:
            raise Refusal(
                "payload_too_large",
                f"The payloads of one answer's follow-ups are at most {_MAX_BYTES // 2**10} KiB. "
                "Store the material as a document, or leave it in the session.",
            )
        request = Request(
            submission=Submission(Envelope(target="-"), payload),
            source=f"agent:{agent}",
            lineage=delegation.follow(task, agent),
            route=route,
        )
        plan = await self.planner.plan(request)
        assert plan.contract is not None
        sensitive = plan.contract.spec.sensitive_data
        clean = await off_loop_if_large(
            len(payload), lambda: _redacted(payload, sensitive, credentials)
        )
        return replace(
            bare,
            capability=plan.contract.id,
            payload=clean.text,
            versions=plan.route.versions,
            redactions=clean.redactions[:10],
            context_pointer=proposed.context_pointer,
            attachments=tuple(proposed.attachments or ()),
        )


def _redacted(payload: str, sensitive: SensitiveData, credentials: tuple[str, ...]) -> values.Clean:
    """What we show to one agent must not reach the next, whatever that one may be sent."""
    value = jsontext.loads(payload)
    echoed = redact(value, root="/payload", allow_paths=["/payload"], known=credentials)
    text = jsontext.dumps(echoed.value) if echoed.paths else payload
    clean = values.redacted(text, "/payload", sensitive)
    return replace(clean, redactions=tuple(dict.fromkeys((*echoed.paths, *clean.redactions))))


def _check_allowed(registry: Registry, contract: Contract | None, name: str) -> None:
    """An entry without @vN allows every version."""
    allowed = contract.spec.next_routes if contract else []
    wanted = targets.to_capability(registry, name) if allowed else None
    for entry in allowed:
        with suppress(Refusal):
            if targets.to_capability(registry, entry.strip()) in (
                wanted,
                wanted and replace(wanted, versions=()),
            ):
                return
    owner = contract.versioned_id if contract else "the Capability, which is gone"
    message = f"{name} is not in the nextRoutes of {owner}. Add it there, or stop proposing it."
    raise Refusal("route_not_allowed", message)
