"""What a delegated task takes from its parent, and the limits on a chain."""

from agent_reach_gateway.lifecycle.machine import MAX_DESCENDANTS
from agent_reach_gateway.lifecycle.task import Lineage, Task
from agent_reach_gateway.refusal import Refusal

MAX_HOPS = 5


def descend(parent: Task, *, holder: str | None, detached: bool) -> Lineage:
    """`holder` is the agent that delegates."""
    above = parent.admission.lineage
    visited = (*above.visited, holder) if holder else above.visited
    if parent.final and not detached:
        raise Refusal(
            "parent_ended",
            f"Parent {parent.id} is {parent.state}, so this task would be cancelled at once. "
            "Stop working on it, or set detached to true.",
            field="parent_id",
        )
    if above.hop_count >= MAX_HOPS:
        raise Refusal(
            "circular_dispatch_detected",
            f"A task may be delegated {MAX_HOPS} times, and this one has been: "
            f"{' -> '.join(visited)}. Shorten the chain.",
            field="parent_id",
        )
    return Lineage(
        parent_id=parent.id,
        root_id=above.root_id or parent.id,
        hop_count=above.hop_count + 1,
        visited=visited,
    )


def too_many_descendants(ancestor: Task) -> Refusal:
    return Refusal(
        "circular_dispatch_detected",
        f"Task {ancestor.id} has led to {MAX_DESCENDANTS} others, which is the limit. "
        "Look for a loop, or delegate in larger pieces.",
        field="parent_id",
    )
