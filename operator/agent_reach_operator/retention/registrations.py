"""Collects what agents have registered and then abandoned."""

import asyncio
import time
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import timedelta

import structlog

from agent_reach.kube.client import MANAGER, Kube
from agent_reach.kube.errors import Conflict
from agent_reach.kube.kinds import AGENT, CAPABILITY, Kind
from agent_reach.registration import is_left_to
from agent_reach_operator.loops import for_each, repeat
from agent_reach_operator.plan.catalog import Catalog

# A registration writes its Capabilities before the Agent that offers them.
_UNOFFERED_FOR_S = 30.0

log = structlog.get_logger()


def unused(catalog: Catalog, live: Set[str]) -> set[tuple[Kind, str]]:
    agents = [
        *(each.declared for each in catalog.agents),
        *(each for each, _ in catalog.rejected_agents),
    ]
    offered = {offer.name for agent in catalog.agents for offer in agent.spec.capabilities}
    offered |= {offer.contract for agent in catalog.agents for offer in agent.route.offers}
    return {(AGENT, each.name) for each in agents if each.registered and each.name not in live} | {
        (CAPABILITY, each.name)
        for each, _ in catalog.capabilities
        if each.registered and each.name not in offered
    }


class Registrations:
    def __init__(
        self, kube: Kube, keep: timedelta, find_unused: Callable[[], Set[tuple[Kind, str]]]
    ) -> None:
        self._kube = kube
        self._keep_s = {
            AGENT: keep.total_seconds(),
            CAPABILITY: min(keep.total_seconds(), _UNOFFERED_FOR_S),
        }
        self._find_unused = find_unused
        self._due_at: dict[tuple[Kind, str], float] = {}

    async def run(self) -> None:
        await repeat("registrations", self._collect, asyncio.Event(), every=1)

    async def _collect(self) -> None:
        now = time.monotonic()
        self._due_at = {
            each: self._due_at.get(each, now + self._keep_s[each[0]])
            for each in self._find_unused()
        }
        await for_each([each for each, at in self._due_at.items() if at <= now], self._delete)

    async def _delete(self, which: tuple[Kind, str]) -> None:
        found = await self._kube.get(*which)
        if found and is_left_to(MANAGER, found):
            with suppress(Conflict):
                await self._kube.delete(*which, version=found["metadata"]["resourceVersion"])
                log.info("registration_collected", kind=which[0].name, name=which[1])
        del self._due_at[which]
