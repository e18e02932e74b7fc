"""What a caller gets back."""

from dataclasses import dataclass
from typing import Literal

from agent_reach import wire


class Receipt(wire.Receipt):
    """Where a task stands. Once `final` is true, its state, result and error never change."""

    # A newer gateway may have states that this release does not know.
    state: str  # type: ignore[assignment]


@dataclass(frozen=True)
class Event:
    """A change of the receipt, a piece of the agent's output, or its word on how far it is."""

    kind: Literal["receipt", "output", "progress"]
    receipt: Receipt
    """The latest."""
    text: str = ""
    attempt: int | None = None
    """Of the text. A new attempt starts its output again."""
