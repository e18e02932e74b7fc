"""Vectors from an OpenAI-compatible embeddings endpoint."""

import asyncio
from collections.abc import Sequence

import aiohttp
import msgspec
import numpy as np
from yarl import URL

from agent_reach_gateway.routing.semantic.embedder import EmbeddingFailed, TextRefused
from agent_reach_gateway.routing.semantic.ngrams import Floats
from agent_reach_gateway.routing.semantic.threads import Lane

QUERY_TIMEOUT_S = 3.0
_BATCH_TIMEOUT_S = 30.0
_MAX_BYTES_PER_TEXT = 2**18  # 8,192 dimensions, printed one to a line.
_ABOUT_THE_TEXT = (400, 413, 422)


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Answer(msgspec.Struct):
    data: list[_Item]


class EndpointEmbedder:
    batch_size = 32  # The most that some self-hosted servers take by default.

    def __init__(self, url: str, model: str, key: str | None) -> None:
        self._url = url
        self._model = model
        self._headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._session: aiohttp.ClientSession | None = None
        self._dimensions: int | None = None
        self._decoding = Lane("embed-decode")

    async def open(self) -> None:
        await self.embed_query("hello")

    async def embed_query(self, text: str) -> Floats:
        return (await self._embed([text], QUERY_TIMEOUT_S))[0]

    async def embed_batch(self, texts: Sequence[str]) -> Sequence[Floats]:
        return await self._embed(texts, _BATCH_TIMEOUT_S)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _embed(self, texts: Sequence[str], timeout_s: float) -> Sequence[Floats]:
        try:
            async with asyncio.timeout(timeout_s):
                body = await self._post(texts)
        except TimeoutError as error:
            raise EmbeddingFailed(f"no answer within {timeout_s:g} s") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The error's text may hold the URL, and a URL may hold a secret.
            raise EmbeddingFailed(f"the request failed ({type(error).__name__})") from error
        vectors = await self._decoding.run(lambda: _unit_vectors(body, len(texts)))
        self._dimensions = self._dimensions or len(vectors[0])
        if len(vectors[0]) != self._dimensions:
            raise EmbeddingFailed(
                f"its vectors went from {self._dimensions} to {len(vectors[0])} dimensions; "
                f"restart the gateway if its model has changed"
            )
        return vectors

    async def _post(self, texts: Sequence[str]) -> bytes:
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        url = URL(self._url)
        if url.path.rstrip("/").endswith("/v1"):  # Providers publish the base URL.
            url = (url / "embeddings").with_query(url.query)
        request = {"model": self._model, "input": list(texts)}
        limit = _MAX_BYTES_PER_TEXT * len(texts)
        async with self._session.post(
            url, json=request, headers=self._headers, allow_redirects=False
        ) as response:
            if response.status != 200:
                failure = TextRefused if response.status in _ABOUT_THE_TEXT else EmbeddingFailed
                raise failure(f"it answered {response.status}")
            try:
                await response.content.readexactly(limit + 1)
            except asyncio.IncompleteReadError as ended:
                return ended.partial
        raise EmbeddingFailed(f"its answer is longer than {limit} bytes")


def _unit_vectors(body: bytes, count: int) -> list[Floats]:
    try:
        items = sorted(msgspec.json.decode(body, type=_Answer).data, key=lambda item: item.index)
        matrix = np.array([item.embedding for item in items])
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise EmbeddingFailed("its answer is not a list of embeddings of one size") from error
    if len(matrix) != count:
        raise EmbeddingFailed(f"it gave {len(matrix)} embeddings for {count} text(s)")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not matrix.size or not np.isfinite(lengths).all():
        raise EmbeddingFailed("it gave an embedding that is empty or not finite")
    # A zero vector stays one, which leaves its text to the n-grams.
    return list((matrix / np.where(lengths > 0, lengths, 1)).astype(np.float32))
