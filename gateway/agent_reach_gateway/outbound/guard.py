"""Connections to addresses that callers name, which must pass the egress policy."""

import asyncio
import socket
from contextlib import suppress

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.resolver import ThreadedResolver

from agent_reach_gateway.outbound.egress import EgressDenied, EgressPolicy
from agent_reach_gateway.outbound.transport import open_session

_RESOLVE_TIMEOUT_S = 2.0


class _GuardedResolver(ThreadedResolver):
    """The addresses that are checked are the ones that get dialled, so DNS cannot swap them."""

    def __init__(self, policy: EgressPolicy) -> None:
        super().__init__()
        self._policy = policy

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        allowed, denial = [], None
        for found in await super().resolve(host, port, family):
            try:
                self._policy.check(host, found["host"])
                allowed.append(found)
            except EgressDenied as error:
                denial = error
        if denial and not allowed:
            raise denial
        return allowed


class Guard:
    def __init__(self, policy: EgressPolicy) -> None:
        self._policy = policy
        self._resolver = _GuardedResolver(policy)
        self._session = open_session(self._resolver)

    async def close(self) -> None:
        await self._session.close()

    async def check(self, url: str) -> None:
        """Raises EgressDenied, so that a caller hears at once. Each connection is checked again."""
        # It may well resolve by the time that it is called.
        with suppress(OSError, UnicodeError):
            await self.addresses(url)

    async def addresses(self, url: str) -> list[str]:
        """The allowed ones, for a client that is not ours. Raises as resolving a name may, too."""
        host = self._policy.host_of(url)
        async with asyncio.timeout(_RESOLVE_TIMEOUT_S):
            return [found["host"] for found in await self._resolver.resolve(host)]

    def session_for(self, url: str) -> aiohttp.ClientSession:
        """Raises EgressDenied, as a request through the session may."""
        self._policy.host_of(url)  # An IP address does not pass through the resolver.
        return self._session
