"""Calls to a gateway from the command line."""

import asyncio
from typing import Any, Self

import aiohttp

from agent_reach_cli.errors import CommandError

_TIMEOUT_S = 90
_TRIES = 5


class GatewayClient:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.strip().rstrip("/")
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_S)
        self._session = aiohttp.ClientSession(headers=self._headers, timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """Waits out 429 and 503 a few times, which create nothing. Raises CommandError."""
        for tries_left in reversed(range(_TRIES)):
            status, answer = await self._request(method, path, body)
            if status < 300:
                return answer
            if status not in (429, 503) or not tries_left:
                break
            await asyncio.sleep(1)
        if isinstance(answer, dict) and "code" in answer:
            raise CommandError(f"{answer['code']}: {answer.get('detail')}")
        raise CommandError(f"{self._url} answered {status}, and not as a gateway; check --gateway")

    async def _request(self, method: str, path: str, body: object) -> tuple[int, Any]:
        try:
            async with self._session.request(
                method, self._url + path, json=body, allow_redirects=False
            ) as response:
                return response.status, await response.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise CommandError(
                f"no gateway answered at {self._url} ({type(error).__name__}); start `reach dev`, "
                "or give --gateway http://HOST:PORT"
            ) from error
