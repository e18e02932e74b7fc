"""Keeps a driver going for each task that is ours, and adopts the tasks that are nobody's."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from agent_reach.kube.errors import KubeError
from agent_reach_gateway.lifecycle.events import Adopted
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.service.background import Background, now
from agent_reach_gateway.service.driver import AFTER_A_REFUSAL, Driver, Workshop
from agent_reach_gateway.service.ledger import TaskDeleted
from agent_reach_gateway.store.interface import StoreRefused, StoreUnavailable

_SWEEP_EVERY_S = 0.5
# Orphans are shared out by hash. If the chosen replica does not act by then, anyone may.
_ANYONE_ADOPTS_AFTER_S = 5.0
_MAX_ADOPTIONS = 32
_OVERDUE = timedelta(seconds=60)


class Runner:
    def __init__(self, shop: Workshop, background: Background) -> None:
        self._shop = shop
        self._background = background
        self._started = False
        self._drivers: dict[str, asyncio.Event] = {}
        self._adoptions = asyncio.Semaphore(_MAX_ADOPTIONS)
        self._orphaned_at: dict[str, float] = {}
        self._idle = asyncio.Event()
        self._idle.set()

    def task_changed(self, _: Task | None, task: Task | None) -> None:
        if task and not task.settled and self._started:
            self._consider(task)

    def room_at(self, agent: str) -> None:
        if self._started:
            for nonce in self._shop.dispatcher.may_move_up(agent):
                if wake := self._drivers.get(nonce):
                    wake.set()

    def wake(self, task_id: str) -> None:
        task = self._shop.open_tasks.get(task_id)
        if task and (wake := self._drivers.get(task.admission.nonce)):
            wake.set()

    def wake_all(self) -> None:
        for wake in self._drivers.values():
            wake.set()

    async def until_idle(self) -> None:
        await self._idle.wait()

    async def run(self) -> None:
        """Call once the table, the keys and the Leases are known."""
        self._started = True
        checked_at = now()
        while True:
            tasks = self._shop.open_tasks.all()
            self._note_orphans(tasks)
            for task in tasks:
                self._consider(task)
            if now() - checked_at > _OVERDUE:
                checked_at = now()
                self._background.spawn(self._recheck_overdue())
            del tasks
            await asyncio.sleep(_SWEEP_EVERY_S)

    def _note_orphans(self, tasks: Sequence[Task]) -> None:
        first_seen, is_listed = time.monotonic(), self._shop.members.is_listed
        nonces = (task.admission.nonce for task in tasks if not is_listed(task.owner))
        self._orphaned_at = {nonce: self._orphaned_at.get(nonce, first_seen) for nonce in nonces}

    def _consider(self, task: Task) -> None:
        nonce = task.admission.nonce
        if nonce in self._drivers:
            return
        if task.owner == self._shop.members.identity or self._should_adopt(task):
            wake = self._drivers[nonce] = asyncio.Event()
            self._idle.clear()
            self._background.spawn(self._drive(task, wake))

    def _should_adopt(self, task: Task) -> bool:
        members = self._shop.members
        if members.is_listed(task.owner) or not members.takes_work:
            return False
        since = self._orphaned_at.get(task.admission.nonce)
        if since and time.monotonic() - since > _ANYONE_ADOPTS_AFTER_S:
            return True
        return members.elect(task.id) == members.identity

    async def _drive(self, task: Task, wake: asyncio.Event) -> None:
        try:
            with self._shop.open_tasks.watching(task, wake) as watch:
                if task.owner != self._shop.members.identity:
                    await self._adopt(task)
                await Driver(self._shop, watch).run()
        finally:
            del self._drivers[task.admission.nonce]
            if not self._drivers:
                self._idle.set()

    async def _adopt(self, task: Task) -> None:
        members = self._shop.members
        # On a failure, the next sweep tries again.
        with suppress(KubeError, StoreUnavailable, TaskDeleted):
            try:
                async with self._adoptions:
                    gone = task.owner is None or await members.is_gone(task.owner)
                    if gone and members.takes_work:
                        await self._shop.ledger.commit(task, Adopted(task.owner, members.identity))
            except StoreRefused:
                await asyncio.sleep(AFTER_A_REFUSAL.total_seconds())

    async def _recheck_overdue(self) -> None:
        """A read that crossed a new list can leave us a copy that no event will ever remove."""
        open_tasks = self._shop.open_tasks
        with suppress(StoreUnavailable):
            for task in open_tasks.all():
                if not task.over and now() - task.deadline > _OVERDUE:
                    await open_tasks.fetch(task.id)
