"""Whether the store has room for one more task."""

from dataclasses import dataclass

from agent_reach import usage
from agent_reach.usage import Holding
from agent_reach_gateway.refusal import Refusal

_RETRY_AFTER_S = 5


@dataclass(frozen=True)
class Budget:
    max_tasks: int
    max_bytes: int
    caller_share: float

    def share(self, held: Holding) -> float:
        return max(held.tasks / self.max_tasks, held.bytes / self.max_bytes)

    def check(self, total: Holding, own: Holding, source: str) -> None:
        """The holdings include the new task."""
        remedies = (
            "Tasks are kept while they are open or within their idempotency window: shorten "
            "idempotency.window or idempotency_window_s, delete old hand-written Tasks or "
            "documents, check that the operator is running, or raise"
        )
        if self.share(total) > usage.REFUSE_FROM:
            raise Refusal(
                "store_full",
                f"The store is full: {self._describe(total)}. {remedies} --store-max-tasks and "
                "--store-max-bytes.",
                retry_after=_RETRY_AFTER_S,
            )
        if self.share(own) > self.caller_share:
            raise Refusal(
                "store_full",
                f"{source} has used its {self.caller_share:.0%} share of the store: "
                f"{self._describe(own)}. {remedies} --caller-share.",
                retry_after=_RETRY_AFTER_S,
            )

    def _describe(self, held: Holding) -> str:
        return (
            f"{held.tasks} of {self.max_tasks} Tasks and Contexts, "
            f"{held.bytes / 2**20:.1f} of {self.max_bytes / 2**20:.0f} MiB"
        )
