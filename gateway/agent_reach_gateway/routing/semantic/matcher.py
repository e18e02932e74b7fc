"""Ranks capabilities by how well they match a request in words."""

import asyncio
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Profile:
    id: str
    description: str | None
    aliases: tuple[str, ...]
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Match:
    id: str
    score: float


@dataclass(frozen=True)
class Ranking:
    matches: Sequence[Match]
    verdict: Literal["routed", "unsure", "no_match"]
    confidence: float
    cut: float


@dataclass(frozen=True)
class SemanticOptions:
    model: str = "Xenova/all-MiniLM-L6-v2"
    embeddings_url: str | None = None
    embeddings_key: str | None = field(default=None, repr=False)
    threshold: float | None = None
    margin: float | None = None
    load_weight: float = 0


class MatcherBusy(Exception):
    """Too many queries are waiting."""


def _grams(text: str) -> set[str]:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return {text[i : i + n] for n in (2, 3) for i in range(len(text) - n + 1)}


class Matcher:
    scorer = "character n-grams"

    def __init__(self, options: SemanticOptions) -> None:
        self._profiles: Sequence[Profile] = ()

    def update(self, profiles: Sequence[Profile]) -> None:
        self._profiles = profiles

    async def run(self) -> None:
        await asyncio.Event().wait()

    async def rank(
        self, query: str, eligible_ids: Collection[str], idleness: Mapping[str, float] | None
    ) -> Ranking:
        return await asyncio.to_thread(self._rank, query, frozenset(eligible_ids))

    def _rank(self, query: str, eligible: frozenset[str]) -> Ranking:
        asked = _grams(query)

        def score(p: Profile) -> float:
            texts = map(_grams, (p.description or p.id, *p.aliases, *p.examples))
            return max(len(asked & each) / (len(asked | each) or 1) for each in texts)

        matches = [Match(p.id, score(p)) for p in self._profiles if p.id in eligible]
        best = sorted(matches, key=lambda match: -match.score)[:10]
        if not best:
            return Ranking((), "no_match", 0, 0.3)
        return Ranking(best, "routed" if best[0].score >= 0.3 else "unsure", best[0].score, 0.3)
