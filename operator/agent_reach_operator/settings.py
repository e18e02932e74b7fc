"""The operator's settings."""

from pydantic import Field

from agent_reach.settings import ServerSettings


class OperatorSettings(ServerSettings):
    port: int = Field(default=8081, ge=1, le=65535)
    """The port of /healthz, /readyz and /metrics."""
    store_max_failed_tasks: int = Field(default=1000, ge=0)
    """How many unsuccessful Tasks and dead letters are kept."""
