"""An envelope as an agent gets it, and what the calls of its handler inherit from it."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from agent_reach import jsontext
from agent_reach.sdk.connection import Connection
from agent_reach.wire import WireModel

# What makes two calls the same call. A timeout, say, may differ from one run to the next.
_IDENTITY = ("target", "capability", "query", "payload", "context_pointer", "attachments")


class Resume(WireModel):
    """What a person said."""

    decision: str
    by: str
    comment: str | None = None
    input: Any = None


class Delivery(WireModel):
    task_id: str
    created_at: str = ""
    capability: str
    capability_version: int | None = None
    payload: Any = Field(default_factory=dict)
    source: str | None = None
    query: str | None = None
    idempotency_key: str
    attempt: int
    turn: int = 1
    resume: Resume | None = None
    timeout_ms: int
    attempt_timeout_ms: int | None = None
    trace_id: str
    traceparent: str = ""
    session_id: str | None = None
    context_pointer: str | None = None
    attachments: list[str] | None = None
    receipt_token: str = Field(repr=False)
    received_at: float = Field(default_factory=time.monotonic)

    @property
    def time_left(self) -> float:
        return max(self.received_at + self.timeout_ms / 1000 - time.monotonic(), 0)


def digest(*parts: object) -> str:
    """Agents' records and derived keys depend on it."""
    return hashlib.sha256(jsontext.encode(parts, sort_keys=True)).hexdigest()[:32]


@dataclass
class Scope:
    """One run of a handler."""

    agent: str
    connection: Connection
    delivery: Delivery
    _calls: Counter[str] = field(default_factory=Counter)

    def key_for(self, envelope: Mapping[str, Any]) -> str:
        """The same in every run, so that a handler that is run again finds its earlier calls.

        Only like calls are counted, so the order of concurrent ones does not matter.
        """
        call = digest(*map(envelope.get, _IDENTITY))
        self._calls[call] += 1
        own = self.delivery
        return digest(self.agent, own.capability, own.idempotency_key, call, self._calls[call])


current: ContextVar[Scope | None] = ContextVar("agent_reach.scope", default=None)
