"""What a target names. It never guesses: a near miss is refused, with the name that was near."""

import re
from urllib.parse import unquote

from agent_reach_gateway.lifecycle.task import Route
from agent_reach_gateway.refusal import Refusal, nearest
from agent_reach_gateway.routing.registry import Contract, Registry

_TARGET = re.compile(r"(?i:(agent://|router://capability/))\s*([^/]+)/?")
_LISTED_AT_MOST = 10


def resolve(
    registry: Registry, target: str, capability: str | None, *, field: str = "target"
) -> tuple[Route, Contract]:
    parts = _TARGET.fullmatch(target)
    if parts is None:
        raise Refusal(
            "request_invalid",
            f"{field} must be agent://NAME or router://capability/ID.",
            field=field,
            suggestion=_whole_target(registry, target),
        )
    name = unquote(parts[2]).strip()
    if parts[1].lower() == "agent://":
        contract = _offered_by(registry, name, capability, field)
        return Route(capability=contract.id, agent=name), contract
    contract = find_capability(registry, name, field)
    if capability not in (None, contract.id):
        raise Refusal(
            "request_invalid",
            "capability contradicts the target. It belongs with agent:// targets; leave it out.",
            field="capability",
        )
    return Route(capability=contract.id), contract


def find_capability(registry: Registry, name: str, field: str | None = None) -> Contract:
    if contract := registry.capabilities.get(name):
        return contract
    raise Refusal(
        "capability_not_found",
        f"No capability has the id {name}. GET /v1/capabilities lists them, and "
        "`kubectl get rcap` shows any that was not accepted.",
        field=field,
        suggestion=nearest(name, registry.capabilities),
    )


def require_agent(registry: Registry, name: str, field: str | None = None) -> None:
    if name not in registry.agents:
        raise Refusal(
            "agent_not_found",
            f"No agent is named {name}. GET /v1/agents lists them, and "
            "`kubectl get ragent` shows any that was not accepted.",
            field=field,
            suggestion=nearest(name, registry.agents),
        )


def _offered_by(registry: Registry, agent: str, capability: str | None, field: str) -> Contract:
    require_agent(registry, agent, field)
    offered = {offer.contract.id: offer.contract for offer in registry.offers_by(agent)}
    if capability in offered:
        return offered[capability]
    if capability is None and len(offered) == 1:
        return next(iter(offered.values()))
    chooser = "reply_capability" if field == "reply_to" else "capability"
    listed = ", ".join(sorted(offered)[:_LISTED_AT_MOST])
    if capability is None and offered:
        raise Refusal(
            "request_invalid",
            f"Agent {agent} has several capabilities. Set {chooser} to one of them: {listed}.",
            field=chooser,
        )
    raise Refusal(
        "capability_not_found",
        f"Agent {agent} does not offer {capability}. It offers {listed}."
        if offered
        else f"Agent {agent} offers nothing. See `kubectl describe ragent {agent}`.",
        field=chooser,
        suggestion=nearest(capability or "", offered),
    )


def _whole_target(registry: Registry, text: str) -> str | None:
    name = text.rsplit("/", 1)[-1]
    if name in registry.capabilities:
        return f"router://capability/{name}"
    return f"agent://{name}" if name in registry.agents else None
