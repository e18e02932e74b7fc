"""An Agent's `a2a` settings."""

from typing import Literal

from pydantic import Field

from agent_reach.resources.base import ResourceModel

Binding = Literal["JSONRPC", "HTTP+JSON", "GRPC"]


class A2ASettings(ResourceModel):
    """Settings for protocol: A2A."""

    card_path: str | None = Field(None, pattern=r"^/[^\s#]*$", max_length=1024)
    """The path of the agent card on the endpoint's host, with any query. Unset, it is looked for
    at /.well-known/agent-card.json, below the endpoint and then at its origin."""
    binding: Binding | None = None
    """Which of the card's bindings to use. The default is the first that the gateway may call."""
