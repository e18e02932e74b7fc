"""Whether an agent is ready, from what has been seen of its Service, URL, Leases and Secret."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from yarl import URL

from agent_reach.durations import parse_duration
from agent_reach.resources.agent import AgentSpec, ServiceEndpoint
from agent_reach_operator.plan.catalog import AcceptedAgent
from agent_reach_operator.plan.conditions import RESOLVED, Verdict, pending, problem, worst
from agent_reach_operator.plan.services import Addresses, Backends, ServiceKey, locate

READY = Verdict("True", "Ready", "The agent takes deliveries.")
_NO_HEARTBEAT = problem(
    "NoHeartbeat",
    "No instance has sent a heartbeat within health.heartbeatTTL. Start one, and check that it "
    "reaches the gateway as this agent.",
)
_SUSPENDED = problem("Suspended", "spec.suspend is true, so its tasks wait. Unset it to resume.")


class Probe(NamedTuple):
    url: str
    path: str | None
    ca_bundle: str | None

    @property
    def target(self) -> URL:
        """Without the endpoint's own path and query, which may hold a credential."""
        return URL(f"{URL(self.url).origin()}{self.path or ''}")


class SecretUse(NamedTuple):
    agent: str
    secret: str
    key: str


class Listable(NamedTuple):
    """An agent whose list of what it offers can be read now."""

    name: str
    spec: AgentSpec
    url: str
    server_name: str | None


@dataclass(frozen=True)
class Sightings:
    """What is absent here has not been seen yet."""

    namespace: str
    services: Mapping[ServiceKey, Backends | Verdict] = field(default_factory=dict)
    probes: Mapping[Probe, Verdict] = field(default_factory=dict)
    secrets: Mapping[SecretUse, Verdict] = field(default_factory=dict)
    live: Set[str] | None = None
    """The agents that have a live instance."""


@dataclass(frozen=True)
class Health:
    resolved: Verdict
    ready: Verdict
    addresses: Addresses
    probe: Probe | None
    secret: SecretUse | None
    listable: Listable | None = None

    @property
    def known(self) -> bool:
        return "Unknown" not in (self.resolved.status, self.ready.status)


@dataclass(frozen=True)
class Needs:
    """The probes and Secrets that have to be kept under observation."""

    probes: Mapping[Probe, float]
    """With the seconds between two of them."""
    secrets: Set[SecretUse]


def service_of(spec: AgentSpec, namespace: str) -> ServiceKey | None:
    service = spec.address.service
    return ServiceKey(service.namespace or namespace, service.name) if service else None


def assess(agent: AcceptedAgent, seen: Sightings) -> Health:
    spec = agent.spec
    service = service_of(spec, seen.namespace)
    probe = secret = None
    addresses, resolved, alive = Addresses(()), RESOLVED, READY

    if service and spec.address.service:
        found = _look_up(spec.address.service, service, seen)
        if isinstance(found, Verdict):
            resolved = found
        else:
            addresses, alive = found, READY if found.urls else _no_endpoints(service)
    elif agent.route.heartbeat_ttl_s:
        name = agent.declared.name
        addresses = Addresses((spec.address.url or f"pull://{name}",))
        if seen.live is None:
            alive = pending("Reading the Leases.")
        elif name not in seen.live:
            alive = _NO_HEARTBEAT
    elif spec.address.url:
        addresses = Addresses((spec.address.url,), needs_probe=True)

    if spec.suspend:
        alive = _SUSPENDED
    elif addresses.needs_probe:
        probe = Probe(addresses.urls[0], spec.health.path, spec.address.ca_bundle)
        alive = seen.probes.get(probe, pending("Waiting for the first probe."))

    if spec.credentials:
        secret = SecretUse(agent.declared.name, spec.credentials.secret_name, spec.credentials.key)
        resolved = worst(resolved, seen.secrets.get(secret, pending("Reading the Secret.")))

    ready = alive if spec.suspend or resolved.holds else worst(resolved, alive)
    listable = None
    if agent.listed and ready.holds:
        listable = Listable(agent.declared.name, spec, addresses.urls[0], addresses.server_name)
        # A list that can no longer be read takes away nothing that it gave before.
        if agent.listed.status == "Unknown" or not agent.route.offers:
            ready = worst(ready, agent.listed)
    if agent.listed and (listable or agent.listed.status == "False"):
        resolved = worst(resolved, agent.listed)
    return Health(resolved, ready, addresses, probe, secret, listable)


def _look_up(wanted: ServiceEndpoint, key: ServiceKey, seen: Sightings) -> Addresses | Verdict:
    found = seen.services.get(key, pending(f"Reading the Services of {key.namespace}."))
    return found if isinstance(found, Verdict) else locate(wanted, key, found)


def _no_endpoints(key: ServiceKey) -> Verdict:
    return problem(
        "NoReadyEndpoints",
        f"The Service {key.namespace}/{key.name} has no ready endpoint on this port. "
        "Check its selector, and that its pods run and pass their readiness probes.",
    )


def needs_of(agents: Iterable[tuple[AgentSpec, Health]]) -> Needs:
    secrets = set()
    probes: dict[Probe, float] = {}
    for spec, health in agents:
        if health.secret:
            secrets.add(health.secret)
        if health.probe:
            interval = parse_duration(spec.health.interval).total_seconds()
            probes[health.probe] = min(interval, probes.get(health.probe, interval))
    return Needs(probes, secrets)
