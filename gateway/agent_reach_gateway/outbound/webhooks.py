"""Signed webhooks. A URL that a caller names must pass the egress policy."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.resolver import ThreadedResolver
from standardwebhooks import Webhook

from agent_reach_gateway.outbound.delivery import Address
from agent_reach_gateway.outbound.egress import EgressDenied, EgressPolicy
from agent_reach_gateway.outbound.transport import Response, exchange, open_session

_TIMEOUT_S = 10.0
_RESOLVE_TIMEOUT_S = 2.0


@dataclass(frozen=True)
class Undelivered:
    reason: str
    for_good: bool = False
    retry_after: timedelta | None = None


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


class Webhooks:
    def __init__(self, policy: EgressPolicy, unguarded: aiohttp.ClientSession) -> None:
        self._policy = policy
        self._unguarded = unguarded
        self._resolver = _GuardedResolver(policy)
        self._session = open_session(self._resolver)

    async def close(self) -> None:
        await self._session.close()

    async def check(self, url: str) -> None:
        """Raises EgressDenied, so that a caller hears at once. `post` checks again."""
        host = self._policy.host_of(url)
        try:
            async with asyncio.timeout(_RESOLVE_TIMEOUT_S):
                await self._resolver.resolve(host)
        except (OSError, UnicodeError):
            return  # It may well resolve by the time of the callback.

    async def post(
        self,
        url: str,
        body: str,
        *,
        message_id: str,
        secrets: Sequence[str],
        declared: bool = False,
    ) -> Undelivered | None:
        """`declared` is for a URL from a resource, which is trusted as an agent's endpoint is."""
        now = datetime.now(UTC)
        signatures = (Webhook(secret).sign(message_id, now, body) for secret in secrets)
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }
        try:
            if not declared:
                self._policy.host_of(url)  # An IP address does not pass through the resolver.
            response = await exchange(
                self._unguarded if declared else self._session,
                "POST",
                Address(url=url),
                body=body.encode(),
                headers=headers,
                timeout_s=_TIMEOUT_S,
            )
        except EgressDenied as error:
            return Undelivered(str(error), for_good=True)
        if not isinstance(response, Response):
            return Undelivered(response.reason)
        if response.ok:
            return None
        gone = response.status == 410
        return Undelivered(f"it answered {response.status}", gone, response.retry_after)
