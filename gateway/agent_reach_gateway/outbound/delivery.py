"""What an adapter is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from agent_reach.wire import Answer
from agent_reach_gateway.lifecycle.events import Failed, NotDelivered, OutcomeUnknown
from agent_reach_gateway.lifecycle.task import Task

ReadOn = Callable[[], Awaitable[int]]
"""Waits for the memory to read a large response, and gives how many bytes it may have."""


@dataclass(frozen=True, kw_only=True)
class Address:
    url: str
    ca_bundle: str | None = None
    server_name: str | None = None
    credential: Mapping[str, str] = field(default_factory=dict, repr=False)
    """As headers."""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    task: Task
    attempt: int
    address: Address
    budget_s: float
    gateway_url: str
    receipt_token: Callable[[], str]
    """Signed on demand, as not every protocol has a use for it."""
    read_on: ReadOn | None = None


@dataclass(frozen=True)
class Answered:
    """Not yet validated or redacted."""

    answer: Answer
    size: int
    status: int | None = None


@dataclass(frozen=True)
class Acknowledged:
    """The answer will come as a receipt."""


@dataclass(frozen=True)
class Alive:
    """It is at work. That does not say by which way its answer will come."""


@dataclass(frozen=True)
class Oversized:
    """The agent succeeded, with more than we read."""


Reply = Answered | Acknowledged | Alive | Oversized | Failed | NotDelivered | OutcomeUnknown


class Adapter(Protocol):
    async def deliver(self, delivery: Delivery) -> Reply: ...
