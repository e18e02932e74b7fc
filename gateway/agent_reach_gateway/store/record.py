"""The stored form of a task's bookkeeping: versioned JSON text."""

from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from agent_reach_gateway.lifecycle.task import Task


class UnreadableRecord(Exception):
    pass


@dataclass(frozen=True)
class _Record:
    format: Literal[1]
    task: Task


_ADAPTER = TypeAdapter(_Record)
_STORED_APART = {
    "task": {
        "admission": {"envelope": {"payload"}},
        **dict.fromkeys(("payload", "result", "late_result", "stored"), True),
    }
}


def write_record(task: Task) -> str:
    """Defaults are left out to keep Tasks small, so a default may never change."""
    text = _ADAPTER.dump_json(_Record(1, task), exclude=_STORED_APART, exclude_defaults=True)  # type: ignore[arg-type]
    return text.decode()


def read_record(text: str | bytes) -> Task:
    try:
        return _ADAPTER.validate_json(text).task
    except ValidationError as error:
        raise UnreadableRecord("its record is damaged, or from a later release") from error
