"""Holds Redis to its budget, and collects the settled tasks in it.

The number in the budget bounds what each gateway keeps in memory: open tasks, and contexts.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog

from agent_reach import usage
from agent_reach.resources.context import Header
from agent_reach.usage import Holding
from agent_reach_gateway import metrics
from agent_reach_gateway.admission.budget import Budget
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.service.background import now
from agent_reach_gateway.service.capacity import TYPICAL_OVERHEAD, Tally
from agent_reach_gateway.store.interface import StoreUnavailable
from agent_reach_gateway.store.redis.tasks import RedisTasks

_COLLECT_EVERY_S = 0.25

log = structlog.get_logger()


class RedisRoom:
    def __init__(self, store: RedisTasks, budget: Budget) -> None:
        self._store = store
        self._budget = budget
        self._in_memory = Tally()
        self._bytes = 0
        self._bytes_of = Counter[str]()

    async def run(self) -> None:
        while True:
            with suppress(StoreUnavailable):
                while await self._collect():
                    pass
            await asyncio.sleep(_COLLECT_EVERY_S)

    @asynccontextmanager
    async def room_for(
        self, source: str, size: int, *, reserved: bool = False
    ) -> AsyncIterator[None]:
        size, held = size + TYPICAL_OVERHEAD, self._in_memory
        its = held.of(source)
        total = Holding(tasks=held.tasks + 1, bytes=self._bytes + held.bytes + size)
        own = Holding(tasks=its.tasks + 1, bytes=self._bytes_of[source] + its.bytes + size)
        self._budget.check(total, own, source, reserved=reserved)
        held.add(source, 1, size)
        try:
            yield
        finally:
            held.add(source, -1, -size)
        # Until the next collection tells us better.
        self._bytes += size
        self._bytes_of[source] += size

    def task_changed(self, old: Task | None, new: Task | None) -> None:
        if old:
            self._in_memory.add(old.admission.source, -1, 0)
        if new and not new.settled:
            self._in_memory.add(new.admission.source, 1, 0)

    def context_changed(self, old: Header | None, new: Header | None) -> None:
        for header, sign in ((old, -1), (new, 1)):
            if header:
                self._in_memory.add(header.owner, sign, 0)

    async def _collect(self) -> bool:
        mark = int(self._budget.max_bytes * usage.COLLECT_FROM)
        done = await self._store.collect(now(), mark)
        self._bytes, self._bytes_of = done.bytes, Counter(done.bytes_of)
        held = Holding(tasks=self._in_memory.tasks, bytes=done.bytes)
        metrics.REDIS_USED.set(self._budget.share(held))
        metrics.REDIS_DEAD_LETTERS.set(done.dead_letters)
        for task_id in done.dropped_dead_letters:
            metrics.REDIS_DEAD_LETTERS_DROPPED.inc()
            remedy = "replay or discard dead letters sooner, or raise --redis-max-bytes"
            log.warning("dead_letter_dropped", task_id=task_id, cause="budget", remedy=remedy)
        return done.there_is_more
