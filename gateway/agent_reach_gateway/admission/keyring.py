"""The installation's API keys and signing keys, kept current by a watch."""

import asyncio
import time
from contextlib import suppress

import structlog

from agent_reach import keys
from agent_reach.keys import ApiKey, SigningKeys
from agent_reach.kube import kinds
from agent_reach.kube.client import Kube, Object
from agent_reach.kube.errors import Conflict, KubeError
from agent_reach.kube.follow import snapshots
from agent_reach_gateway.refusal import Refusal

_RETRY_S = 1.0

log = structlog.get_logger()


class Keyring:
    def __init__(self, kube: Kube) -> None:
        self.loaded = asyncio.Event()
        self._kube = kube
        self._api_keys: dict[str, ApiKey] = {}
        self._signing: SigningKeys | None = None
        self._reread_at = 0.0

    @property
    def signing(self) -> SigningKeys:
        self._require_loaded()
        assert self._signing is not None
        return self._signing

    def api_key(self, key_id: str) -> ApiKey | None:
        self._require_loaded()
        return self._api_keys.get(key_id)

    async def signing_with(self, key_id: str) -> SigningKeys:
        """Just after a rotation, another replica may sign with a key that we have yet to see."""
        if key_id not in self.signing.keys and time.monotonic() > self._reread_at + _RETRY_S:
            self._reread_at = time.monotonic()
            with suppress(KubeError):
                self._take_signing(await self._kube.get(kinds.SECRET, keys.SIGNING_SECRET))
        return self.signing

    async def run(self) -> None:
        async for secrets in snapshots(self._kube, kinds.SECRET, labels=keys.LABEL):
            signing = secrets.pop(keys.SIGNING_SECRET, None)
            self._api_keys = {key.id: key for key in map(_api_key, secrets.values()) if key}
            self._take_signing(signing or await self._make_signing_secret())

    def _take_signing(self, secret: Object | None) -> None:
        if secret is None:
            return
        try:
            self._signing = keys.from_secret(SigningKeys, secret)
        except ValueError as error:
            log.error("signing_keys_unreadable", error=str(error), remedy="delete the Secret")
        else:
            self.loaded.set()

    async def _make_signing_secret(self) -> Object | None:
        """The gateway makes it, so that a Helm chart needs no random values."""
        while True:
            try:
                with suppress(Conflict):
                    fresh = keys.to_secret(SigningKeys.generate())
                    return await self._kube.create(kinds.SECRET, fresh)
                return await self._kube.get(kinds.SECRET, keys.SIGNING_SECRET)
            except KubeError as error:
                log.warning("signing_keys_unavailable", error=str(error))
            await asyncio.sleep(_RETRY_S)

    def _require_loaded(self) -> None:
        if not self.loaded.is_set():
            raise Refusal("not_ready", "The gateway has yet to read its keys. Try again.")


def _api_key(secret: Object) -> ApiKey | None:
    try:
        return keys.from_secret(ApiKey, secret)
    except ValueError as error:
        log.error("api_key_unreadable", error=str(error))
        return None
