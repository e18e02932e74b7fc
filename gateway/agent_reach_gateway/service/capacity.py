"""Keeps track of how full the store is, and holds new tasks to the budget."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import islice
from typing import Protocol

from agent_reach import usage
from agent_reach.resources.context import Header
from agent_reach.usage import Holding, UsageReport
from agent_reach_gateway.admission.budget import Budget
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.store.interface import StoreUnavailable
from agent_reach_gateway.store.kubernetes import KubernetesStore

_RECOUNT_WHEN_FULL_S = 0.5
_RECOUNT_S = 10.0
_PATIENCE_S = 10.0
_MOST_MISSED_BY_A_REPORT = 1000
TYPICAL_OVERHEAD = 4096


class Room(Protocol):
    async def run(self) -> None: ...

    def room_for(
        self, source: str, size: int, *, reserved: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Held around the create. `reserved` is for the effects of work that was accepted."""

    def task_changed(self, old: Task | None, new: Task | None) -> None: ...

    def context_changed(self, old: Header | None, new: Header | None) -> None: ...


@asynccontextmanager
async def _in_turn(lock: asyncio.Lock) -> AsyncIterator[None]:
    """With a store that hangs, each in the line would otherwise wait out all who are ahead."""
    try:
        async with asyncio.timeout(_PATIENCE_S):
            await lock.acquire()
    except TimeoutError:
        raise StoreUnavailable("it is too slow for the requests that are waiting") from None
    try:
        yield
    finally:
        lock.release()


class Tally:
    def __init__(self) -> None:
        self.tasks = 0
        self.bytes = 0
        self._tasks_of = Counter[str]()
        self._bytes_of = Counter[str]()

    def add(self, source: str, tasks: int, size: int) -> None:
        self.tasks += tasks
        self.bytes += size
        self._tasks_of[source] += tasks
        self._bytes_of[source] += size
        if not self._tasks_of[source]:
            del self._tasks_of[source], self._bytes_of[source]

    def of(self, source: str) -> Holding:
        return Holding(tasks=self._tasks_of[source], bytes=self._bytes_of[source])


class Capacity:
    """The API server counts the Tasks. Their bytes and sources are pieced together
    from the unsettled ones, the operator's report, and those that we saw settle since."""

    def __init__(self, store: KubernetesStore, budget: Budget) -> None:
        self._store = store
        self._budget = budget
        self._report = UsageReport()
        self._open = Tally()
        self._settled_since_report = Tally()
        self._last_settled = deque[tuple[str, int]](maxlen=_MOST_MISSED_BY_A_REPORT)
        self._contexts = Tally()
        self._being_created = 0
        self._arrivals = 0
        self._count_less_arrivals = 0
        self._counted_at = -_RECOUNT_S
        self._counting = asyncio.Lock()
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        async for report in self._store.usage():
            self._report = report
            self._settled_since_report = Tally()
            # It misses those that settled while it was on its way.
            missed = max(self._count() - self._open.tasks - report.total.tasks, 0)
            for source, size in islice(reversed(self._last_settled), missed):
                self._settled_since_report.add(source, 1, size)

    @asynccontextmanager
    async def room_for(
        self, source: str, size: int, *, reserved: bool = False
    ) -> AsyncIterator[None]:
        size += TYPICAL_OVERHEAD
        await self._recount()
        async with AsyncExitStack() as held:
            self._check(source, size, reserved)
            if self._is_filling():
                await held.enter_async_context(_in_turn(self._one_at_a_time))
                self._check(source, size, reserved)
            self._being_created += 1
            self._open.add(source, 1, size)
            try:
                yield
            finally:
                self._being_created -= 1
                self._open.add(source, -1, -size)

    def context_changed(self, old: Header | None, new: Header | None) -> None:
        for header, sign in ((old, -1), (new, 1)):
            if header:
                self._contexts.add(header.owner, sign, sign * header.weight)

    async def check_stored(self, source: str) -> None:
        """For a Task that a person wrote, which is counted already."""
        await self._recount()
        self._budget.check(*self._held(source), source)

    def _check(self, source: str, size: int, reserved: bool) -> None:
        total, own = (
            Holding(tasks=held.tasks + 1, bytes=held.bytes + size) for held in self._held(source)
        )
        self._budget.check(total, own, source, reserved=reserved)

    def _is_filling(self) -> bool:
        return self._budget.share(self._held("")[0]) >= usage.PACE_FROM

    def _count(self) -> int:
        return self._count_less_arrivals + self._arrivals + self._being_created

    def _held(self, source: str) -> tuple[Holding, Holding]:
        """By everyone, and by the source."""
        report, recent = self._report, self._settled_since_report
        count = self._count()
        settled = max(count - self._open.tasks, 0)
        # Fewer than reported means deletions. More are taken to be like those we saw settle.
        reported = min(1, settled / max(report.total.tasks, 1))
        unreported = max(settled - report.total.tasks, 0) / max(recent.tasks, 1)

        def piece_together(open_: Holding, told: Holding, seen: Holding) -> Holding:
            return Holding(
                tasks=round(open_.tasks + told.tasks * reported + seen.tasks * unreported),
                bytes=round(open_.bytes + told.bytes * reported + seen.bytes * unreported),
            )

        size = self._open.bytes + report.total.bytes * reported + recent.bytes * unreported
        told = report.sources.get(source, Holding())
        own = piece_together(self._open.of(source), told, recent.of(source))
        contexts, own_contexts = self._contexts, self._contexts.of(source)
        return (
            Holding(tasks=count + contexts.tasks, bytes=round(size) + contexts.bytes),
            Holding(tasks=own.tasks + own_contexts.tasks, bytes=own.bytes + own_contexts.bytes),
        )

    async def _recount(self) -> None:
        """Between counts we see every arrival and no deletion, so the figure errs upward."""
        if self._count_is_fresh():
            return
        async with _in_turn(self._counting):
            if not self._count_is_fresh():
                arrivals = self._arrivals
                self._count_less_arrivals = await self._store.count() - arrivals
                self._counted_at = time.monotonic()

    def _count_is_fresh(self) -> bool:
        age = time.monotonic() - self._counted_at
        return age < _RECOUNT_WHEN_FULL_S or (age < _RECOUNT_S and not self._is_filling())

    def task_changed(self, old: Task | None, new: Task | None) -> None:
        if old:
            self._open.add(old.admission.source, -1, -old.stored.size)
        else:
            self._arrivals += 1
        if new and not new.settled:
            self._open.add(new.admission.source, 1, new.stored.size)
        elif last := new or old:
            self._settled_since_report.add(last.admission.source, 1, last.stored.size)
            self._last_settled.append((last.admission.source, last.stored.size))
