"""What a protocol's reader is given, and what it gives back."""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from agent_reach.resources.agent import AgentSpec

MAX_SKILLS = 256
MAX_LIST_BYTES = 4 * 2**20


@dataclass(frozen=True, kw_only=True)
class Source:
    """The poller bounds the time. A reader bounds what it reads, and follows no redirect."""

    spec: AgentSpec
    url: str
    """An address of the agent's endpoint."""
    session: aiohttp.ClientSession
    tls: ssl.SSLContext | bool
    server_name: str | None
    credential: Mapping[str, str] = field(repr=False)
    """As headers."""


@dataclass(frozen=True, kw_only=True)
class Skill:
    """One thing that an agent says it can do. Texts are cut to fit later."""

    name: str
    description: str | None = None
    examples: Sequence[str] = ()
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None


class Unreadable(Exception):
    """Its text completes "The list could not be read: ...", and is the same for the same fault.

    A reader may also let aiohttp's errors pass.
    """
