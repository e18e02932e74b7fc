"""Whether the store has room for one more task."""

from dataclasses import dataclass

from agent_reach import usage
from agent_reach.usage import Holding
from agent_reach_gateway.refusal import Refusal

_RETRY_AFTER_S = 5
_KEPT = (
    "Tasks are kept while they are open or within their idempotency window: shorten "
    "idempotency.window or idempotency_window_s"
)
_REMEDIES = (
    f"{_KEPT}, delete old hand-written Tasks or documents, check that the operator is running, "
    "or raise --store-max-tasks and --store-max-bytes"
)
REDIS_REMEDIES = (
    f"Only open tasks count toward the number. {_KEPT}, delete documents, "
    "or raise --store-max-tasks and --redis-max-bytes"
)


@dataclass(frozen=True)
class Budget:
    max_tasks: int
    max_bytes: int
    caller_share: float
    remedies: str = _REMEDIES

    def share(self, held: Holding) -> float:
        return max(held.tasks / self.max_tasks, held.bytes / self.max_bytes)

    def check(self, total: Holding, own: Holding, source: str, *, reserved: bool = False) -> None:
        """The holdings include the new task. `reserved` is for the effects of accepted work."""
        if reserved:
            if self.share(total) > 1:
                raise Refusal("store_full", "The store is full, the reserved room included.")
        elif self.share(total) > usage.REFUSE_FROM:
            raise Refusal(
                "store_full",
                f"The store is full: {self._describe(total)}. {self.remedies}.",
                retry_after=_RETRY_AFTER_S,
            )
        elif self.share(own) > self.caller_share:
            raise Refusal(
                "store_full",
                f"{source} has used its {self.caller_share:.0%} share of the store: "
                f"{self._describe(own)}. {self.remedies}, or --caller-share.",
                retry_after=_RETRY_AFTER_S,
            )

    def _describe(self, held: Holding) -> str:
        return (
            f"{held.tasks} of {self.max_tasks} Tasks and Contexts, "
            f"{held.bytes / 2**20:.1f} of {self.max_bytes / 2**20:.0f} MiB"
        )
