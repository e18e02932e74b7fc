"""Self-registration: an agent's own account of itself becomes an Agent and Capabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_reach import jsontext, registration
from agent_reach.kube import errors
from agent_reach.kube.client import MANAGER, Kube, Object
from agent_reach.kube.kinds import AGENT, CAPABILITY, Kind
from agent_reach.resources.agent import AgentSpec, OfferedCapability
from agent_reach.resources.base import ResourceModel
from agent_reach.resources.capability import CapabilitySpec
from agent_reach.schemas import InvalidSchema, compile_schema
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.limits import Turns
from agent_reach_gateway.outbound.egress import EgressDenied
from agent_reach_gateway.outbound.guard import Guard
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing.feed import RouteFeed
from agent_reach_gateway.service.background import off_loop
from agent_reach_gateway.service.instances import Instances
from agent_reach_gateway.store.gate import Gate
from agent_reach_gateway.store.interface import StoreUnavailable

_MAX_REGISTERED = 1000
_MAX_CONFLICTS = 5


@dataclass(kw_only=True)
class Registrar:
    kube: Kube
    gate: Gate
    guard: Guard
    routes: RouteFeed
    instances: Instances
    _turns: Turns = field(default_factory=lambda: Turns(per_caller=2, patience_s=10))

    async def register(
        self,
        caller: Caller,
        name: str,
        instance: str,
        spec: AgentSpec,
        capabilities: Sequence[CapabilitySpec],
    ) -> int:
        """Gives the time to live of a heartbeat, in seconds."""
        caller.require_to_be(name)
        async with self._turns.take(name):
            found = await self._get(AGENT, name)
            if found and not registration.is_left_to(MANAGER, found):
                raise _declared(name)
            await self._check(caller, name, spec, capabilities)
            names = {await self._capability(each): None for each in capabilities}
            offers = [OfferedCapability(name=each) for each in names]
            if not await self._write(AGENT, name, spec.model_copy(update={"capabilities": offers})):
                raise _declared(name)
            await self.instances.renew(name, instance, spec.health.heartbeat_ttl_s)
        return spec.health.heartbeat_ttl_s

    async def remove(self, caller: Caller, name: str) -> None:
        caller.require_to_be(name)
        if (found := await self._get(AGENT, name)) is None:
            raise _not_found(name)
        if not registration.is_left_to(MANAGER, found):
            raise _declared(name)
        async with self.gate.request():
            await self.kube.delete(AGENT, name)
        await self.instances.end(name, None)

    async def heartbeat(self, caller: Caller, name: str, instance: str, *, leaving: bool) -> int:
        caller.require_to_be(name)
        async with self._turns.take(f"{name} {instance}"):
            ttl_s = await self._ttl_s(name)
            await (
                self.instances.end(name, instance)
                if leaving
                else self.instances.renew(name, instance, ttl_s)
            )
        return ttl_s

    async def _ttl_s(self, name: str) -> int:
        if route := self.routes.registry.agents.get(name):
            ttl_s = route.heartbeat_ttl_s
        elif found := await self._get(AGENT, name):  # The operator has yet to publish it.
            spec = AgentSpec.model_validate(found["spec"])
            beats = spec.protocol == "Pull" or registration.is_registered(found)
            ttl_s = spec.health.heartbeat_ttl_s if beats else None
        else:
            raise _not_found(name)
        if ttl_s is None:
            message = (
                f"Agent {name} is declared with an endpoint, which the operator watches. "
                "It needs no heartbeat, and has nothing to claim."
            )
            raise Refusal("agent_declared", message)
        return ttl_s

    async def _check(
        self, caller: Caller, name: str, spec: AgentSpec, capabilities: Sequence[CapabilitySpec]
    ) -> None:
        if not caller.trusted and (
            barred := [each.id or "" for each in capabilities if each.id not in caller.may_offer]
        ):
            raise Refusal(
                "forbidden",
                f"This credential may not offer {barred[0]}. Ask for a key from "
                f"`reach key create NAME --agent {name} --capability {barred[0]}`.",
                field="capabilities",
            )
        agents = self.routes.registry.agents
        if (
            name not in agents
            and sum(each.registered for each in agents.values()) >= _MAX_REGISTERED
        ):
            message = (
                f"{_MAX_REGISTERED} agents are registered, which is the limit. Declare this one."
            )
            raise Refusal("store_full", message, retry_after=60)
        if spec.address.url:
            try:
                await self.guard.check(spec.address.url)
            except EgressDenied as error:
                raise Refusal("egress_denied", f"url: {error}", field="url") from error
        await off_loop(lambda: _check_schemas(capabilities))

    async def _capability(self, spec: CapabilitySpec) -> str:
        """The name of its object. Nothing that a person declared is changed, or gone round."""
        versions = self.routes.registry.capabilities.get(spec.id or "", ())
        declared = {
            each.version: each.key
            for each in versions
            if not each.key.startswith((registration.CAPABILITY_PREFIX, "agent/"))
        }
        if spec.version in declared:
            return declared[spec.version]
        if declared:
            message = (
                f"{spec.id} is declared, and has no version {spec.version}. Declare that one too."
            )
            raise Refusal("forbidden", message, field="capabilities")
        name = registration.capability_name(spec.id or "", spec.version)
        await self._write(CAPABILITY, name, spec)
        return name

    async def _write(self, kind: Kind, name: str, spec: ResourceModel) -> bool:
        """False if the object is a person's."""
        wanted = spec.model_dump(exclude_defaults=True)
        for _ in range(_MAX_CONFLICTS):
            found = await self._get(kind, name)
            if found and not registration.is_left_to(MANAGER, found):
                return False
            if found and type(spec).model_validate(found["spec"]) == spec:
                return True
            fresh = {"name": name, "labels": {registration.REGISTERED_LABEL: "true"}}
            body = {
                "metadata": found["metadata"] if found else fresh,
                "spec": jsontext.verbatim(jsontext.dumps(wanted)),
            }
            async with self.gate.request():
                try:
                    await (self.kube.replace if found else self.kube.create)(kind, body)
                    return True
                except (errors.Conflict, errors.NotFound):
                    continue
                except errors.Invalid as error:
                    raise Refusal(
                        "request_invalid", f"The API server refused it: {error}"
                    ) from error
        raise StoreUnavailable(f"{kind.name} {name} changes too often to be written")

    async def _get(self, kind: Kind, name: str) -> Object | None:
        async with self.gate.request():
            return await self.kube.get(kind, name)


def _check_schemas(capabilities: Sequence[CapabilitySpec]) -> None:
    for index, each in enumerate(capabilities):
        for name in ("input_schema", "output_schema"):
            try:
                compile_schema(getattr(each, name) or {})
            except InvalidSchema as error:
                where = f"capabilities.{index}.{name}"
                raise Refusal(
                    "request_invalid", f"Correct {where}: {error}", field=where
                ) from error


def _declared(name: str) -> Refusal:
    message = (
        f"Agent {name} was declared or edited by a person, so only they change it. "
        "Use kubectl, or another name."
    )
    return Refusal("agent_declared", message)


def _not_found(name: str) -> Refusal:
    return Refusal("agent_not_found", f"No agent is named {name}. Declare it, or register it.")
