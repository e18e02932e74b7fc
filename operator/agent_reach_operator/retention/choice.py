"""Which settled Tasks to delete, and what the rest take up. Pure."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal

from agent_reach import usage

Cause = Literal["expired", "failure_cap", "budget"]

_NOTHING = usage.Holding()


class Worth(IntEnum):
    """The lowest goes first."""

    SUCCESS = 0
    FAILURE = 1
    DEAD_LETTER = 2


@dataclass(frozen=True)
class Budget:
    tasks: int
    bytes: int
    failed_tasks: int


@dataclass(frozen=True, slots=True)
class Settled:
    """Times are in seconds since the epoch."""

    name: str
    version: str
    source: str | None
    size: int
    worth: Worth
    finished_at: float
    retained_until: float | None
    """None if it is not ours to delete."""
    key_expires_at: float | None

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> "Settled":
        meta, status = raw["metadata"], raw["status"]
        worth = Worth.SUCCESS if status["phase"] == "Succeeded" else Worth.FAILURE
        try:
            finished_at = _time(status.get("finishedAt", meta["creationTimestamp"]))
            retained_until = _time(status.get("retainedUntil"))
            key_expires_at = _time(status.get("keyExpiresAt"))
        except ValueError:  # The API server allows a few times that Python does not.
            finished_at = retained_until = key_expires_at = None
        return cls(
            name=meta["name"],
            version=meta["resourceVersion"],
            source=status.get("source"),
            size=max(status.get("sizeBytes", 0), 0),
            worth=Worth.DEAD_LETTER if status.get("deadLetter") else worth,
            finished_at=finished_at or 0,
            # Deleting it again would not hurry somebody's finalizer.
            retained_until=None if "deletionTimestamp" in meta else retained_until,
            key_expires_at=key_expires_at,
        )


def _time(text: str | None) -> float | None:
    return None if text is None else datetime.fromisoformat(text.upper()).timestamp()


def choose(
    settled: Collection[Settled],
    stored: int,
    budget: Budget,
    now: float,
    contexts: usage.Holding = _NOTHING,
) -> dict[Settled, Cause]:
    """What to delete, in order. `stored` counts every Task, settled or not."""
    chosen: dict[Settled, Cause] = {}
    spare: list[Settled] = []
    for task in settled:
        if task.retained_until is None or (task.key_expires_at or 0) > now:
            continue
        if task.retained_until <= now:
            chosen[task] = "expired"
        else:
            spare.append(task)

    # Tasks that people wrote are outside the cap, or they could push every dead letter out.
    failed = sum(
        task.worth != Worth.SUCCESS and task.retained_until is not None and task not in chosen
        for task in settled
    )
    if failed > budget.failed_tasks:
        failures = (task for task in spare if task.worth != Worth.SUCCESS)
        ordered = sorted(failures, key=lambda task: (task.worth, task.finished_at, task.name))
        chosen |= dict.fromkeys(ordered[: failed - budget.failed_tasks], "failure_cap")

    size = sum(task.size for task in settled) - sum(task.size for task in chosen)
    excess_tasks = _excess(max(stored, len(settled)) - len(chosen) + contexts.tasks, budget.tasks)
    excess_bytes = _excess(size + contexts.bytes, budget.bytes)
    if excess_tasks or excess_bytes:
        for task in sorted((task for task in spare if task not in chosen), key=_early_order):
            if excess_tasks <= 0 and excess_bytes <= 0:
                break
            chosen[task] = "budget"
            excess_tasks -= 1
            excess_bytes -= task.size
    return chosen


def _excess(used: int, limit: int) -> float:
    return used - usage.COLLECT_DOWN_TO * limit if used > usage.COLLECT_FROM * limit else 0


def _early_order(task: Settled) -> tuple[Worth, bool, float, str]:
    return task.worth, task.key_expires_at is not None, task.finished_at, task.name


def summarise(settled: Collection[Settled], budget: Budget) -> usage.UsageReport:
    tasks, size = Counter[str](), Counter[str]()
    for task in settled:
        if task.source:
            tasks[task.source] += 1
            size[task.source] += task.size

    def share(source: str) -> tuple[float, str]:
        return max(tasks[source] / budget.tasks, size[source] / budget.bytes), source

    return usage.UsageReport(
        total=usage.Holding(tasks=len(settled), bytes=sum(task.size for task in settled)),
        sources={
            source: usage.Holding(tasks=tasks[source], bytes=size[source])
            for source in heapq.nlargest(usage.MAX_SOURCES, tasks, key=share)
        },
    )
