"""The gateway's Prometheus metrics. No label comes from a caller."""

from prometheus_client import Counter, Gauge, Histogram

TASKS = Counter("reach_tasks", "Tasks that this replica ended.", ["capability", "state"])
TASK_SECONDS = Histogram(
    "reach_task_duration_seconds",
    "From acceptance to the final state.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
)
ATTEMPTS = Counter("reach_attempts", "Attempts that this replica closed.", ["agent", "outcome"])
REFUSALS = Counter("reach_refusals", "Requests that were refused.", ["code"])
UNSETTLED = Gauge("reach_unsettled_tasks", "Unsettled tasks, on all replicas.")
