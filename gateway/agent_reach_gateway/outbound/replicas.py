"""Calls to other replicas, for what is passed on and never stored."""

import hashlib
from contextlib import suppress
from pathlib import Path

import aiohttp
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding


class Replicas:
    def __init__(self, session: aiohttp.ClientSession, certificate: Path | None) -> None:
        self._session = session
        self._tls: aiohttp.Fingerprint | bool = True
        if certificate:
            # It names their Service and not their addresses, but it is the one that we have too.
            own = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
            self._tls = aiohttp.Fingerprint(hashlib.sha256(own.public_bytes(Encoding.DER)).digest())

    async def post(self, url: str, token: str, body: bytes, timeout_s: float) -> bytes | None:
        """None if it failed, in whatever way."""
        with suppress(aiohttp.ClientError, TimeoutError, OSError):
            async with self._session.post(
                url,
                data=body,
                headers={"Authorization": f"Bearer {token}"},
                ssl=self._tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_s, connect=1),
            ) as response:
                return await response.read() if response.ok else None
        return None
