"""The credentials that the gateway shows to agents."""

import asyncio
import base64
import re

from cachetools import LRUCache, TTLCache

from agent_reach.kube import kinds
from agent_reach.kube.client import Kube, Object
from agent_reach.kube.errors import KubeError, Unavailable
from agent_reach.resources.agent import OPT_IN_ANNOTATION, Credentials, secret_opts_in

CACHE_S = 5


class CredentialUnusable(Exception):
    pass


class CredentialSource:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._reads: TTLCache[str, asyncio.Task[Object | None]] = TTLCache(
            maxsize=1024, ttl=CACHE_S
        )
        self._last_known = LRUCache[str, Object | None](maxsize=1024)

    async def headers(self, agent: str, credentials: Credentials) -> dict[str, str]:
        name = credentials.secret_name
        if (read := self._reads.get(name)) is None:
            read = self._reads[name] = asyncio.create_task(self._read(name))
        secret = await asyncio.shield(read)
        if secret is None:
            raise CredentialUnusable(f"Secret {name} does not exist")
        # The operator checks this too, but the table is not what guards a Secret.
        if not secret_opts_in(secret, agent):
            raise CredentialUnusable(f"Secret {name} does not name it in {OPT_IN_ANNOTATION}")
        # A file that was made into a Secret usually ends in a newline, and may start with a BOM.
        raw = base64.b64decode(secret.get("data", {}).get(credentials.key, ""))
        value = raw.decode("utf-8-sig", errors="replace").strip()
        if not re.fullmatch("[ -~]+", value):
            raise CredentialUnusable(f"Secret {name} has no line of ASCII at {credentials.key}")
        usual_prefix = "Bearer " if credentials.header.lower() == "authorization" else ""
        prefix = usual_prefix if credentials.prefix is None else credentials.prefix
        return {credentials.header: prefix + value}

    async def _read(self, name: str) -> Object | None:
        try:
            self._last_known[name] = await self._kube.get(kinds.SECRET, name)
        except KubeError as error:
            if not isinstance(error, Unavailable) or name not in self._last_known:
                raise CredentialUnusable(f"Secret {name} cannot be read: {error}") from error
        return self._last_known[name]
