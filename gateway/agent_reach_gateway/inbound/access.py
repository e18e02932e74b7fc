"""Who may use a route. The same declaration enforces the rule and states it in OpenAPI."""

from typing import Annotated, Any

from fastapi import Depends, Request

from agent_reach.keys import Role
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.service.gateway import Gateway

RULE = "x-reach-access"
ROLES: tuple[Role, ...] = ("caller", "agent", "approver", "admin")


def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def public() -> dict[str, Any]:
    return {"openapi_extra": {RULE: ["public"], "security": []}}


def by_receipt_token(**extra: Any) -> dict[str, Any]:
    return {"openapi_extra": {RULE: ["receipt_token"], **extra}}


def for_roles(*roles: Role, **extra: Any) -> dict[str, Any]:
    """Arguments for a route that needs one of the roles."""

    async def check(request: Request) -> None:
        gateway = gateway_of(request)
        gateway.require_started()
        caller = request.state.caller = await gateway.identify(bearer(request))
        request.state.source = caller.source
        if not any(map(caller.has, roles)):
            raise Refusal(
                "forbidden",
                f"{caller.source} lacks the role {' or '.join(roles)}. Ask an admin for a "
                "RoleBinding or an API key that gives it.",
            )

    holders = [held for held in ROLES if any(map(Caller("", frozenset({held})).has, roles))]
    return {"dependencies": [Depends(check)], "openapi_extra": {RULE: holders, **extra}}


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]
