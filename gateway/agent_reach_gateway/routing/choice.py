"""Which agent gets a task next, or whose queue it waits in."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol

from agent_reach_gateway.lifecycle.task import Destination, Task, Waiting
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing.registry import Candidate, Registry

_NAMED_AT_MOST = 5


class Conditions(Protocol):
    """What the table does not know."""

    def running(self, agent: str) -> int: ...

    def queued(self, agent: str) -> int: ...

    def queued_ahead_of(self, task: Task, agent: str) -> int: ...

    def is_sidelined(self, url: str) -> bool: ...


@dataclass(frozen=True)
class Send:
    to: Destination
    limited: bool
    """The agent has a concurrency limit, so only its dispatcher may send."""


def permitted(registry: Registry, task: Task) -> Sequence[Candidate]:
    """The agents that may have the task, ready or not. Raises if there are some and none may."""
    admission = task.admission
    assert admission.route is not None
    named = task.only_agent or admission.route.agent
    offers = registry.offers_of(admission.route.capability)
    offers = [offer for offer in offers if named in (None, offer.agent)]
    allowed = [offer for offer in offers if registry.allows(offer.route, admission.source)]
    if offers and not allowed:
        raise Refusal(
            "peer_not_allowed",
            f"{admission.source} is not in the allowedPeers of {_names(offers)}. "
            "Ask for it to be added.",
        )
    unvisited = [offer for offer in allowed if offer.agent not in admission.lineage.visited]
    if allowed and not unvisited:
        raise Refusal(
            "circular_dispatch_detected",
            f"{_names(allowed)} is on this chain already: "
            f"{' -> '.join(admission.lineage.visited)}. Answer the task; do not hand it back.",
        )
    return unvisited


def choose(
    offers: Sequence[Candidate], task: Task, conditions: Conditions, random: Random
) -> Send | Waiting:
    ready = [offer for offer in offers if offer.urls]
    if not ready:
        reasons = ", ".join(f"{o.agent} is {o.route.reason}" for o in offers[:_NAMED_AT_MOST])
        return Waiting(agent=_queue(offers, task, conditions), unready=reasons or "none offers it")
    # Staying with the agent that it was queued for keeps two dispatchers from trading it.
    queued_for = task.waiting and task.waiting.agent
    ready = [o for o in ready if o.agent == queued_for or _fresh_urls(o, task, conditions)] or ready
    free = [offer for offer in ready if _has_a_slot(offer, task, conditions)]
    if not free:
        return Waiting(agent=_queue(ready, task, conditions))
    offer = random.choice([offer for offer in free if offer.agent == queued_for] or free)
    to = Destination(
        agent=offer.agent,
        contract=offer.contract.key,
        protocol=offer.route.protocol,
        url=random.choice(_fresh_urls(offer, task, conditions) or offer.urls),
    )
    return Send(to, limited=offer.route.max_concurrency is not None)


def can_fail_over(offers: Sequence[Candidate], task: Task, conditions: Conditions) -> bool:
    return any(_fresh_urls(offer, task, conditions) for offer in offers)


def _fresh_urls(offer: Candidate, task: Task, conditions: Conditions) -> Sequence[str]:
    tried = {attempt.to.url for attempt in task.attempts}
    return [url for url in offer.urls if url not in tried and not conditions.is_sidelined(url)]


def _has_a_slot(offer: Candidate, task: Task, conditions: Conditions) -> bool:
    limit = offer.route.max_concurrency
    if limit is None:
        return True
    return conditions.running(offer.agent) + conditions.queued_ahead_of(task, offer.agent) < limit


def _queue(offers: Sequence[Candidate], task: Task, conditions: Conditions) -> str | None:
    """The queue that it is in, else the shortest that has room, else the shortest."""
    if task.waiting and any(offer.agent == task.waiting.agent for offer in offers):
        return task.waiting.agent

    def fullness(offer: Candidate) -> tuple[bool, int]:
        length, limit = conditions.queued(offer.agent), offer.route.max_queued
        return limit is not None and length >= limit, length

    return min(offers, key=fullness).agent if offers else None


def _names(offers: Sequence[Candidate]) -> str:
    return ", ".join(f"agent {offer.agent}" for offer in offers[:_NAMED_AT_MOST])
