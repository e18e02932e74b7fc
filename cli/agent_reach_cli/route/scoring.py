"""How well the decisions of a gateway agree with a team's labels."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent_reach.resources.capability import folded
from agent_reach.wire import RouteDecision
from agent_reach_cli.errors import CommandError
from agent_reach_cli.route.labelled import Labelled

_OUT_OF_SCOPE = {"null", "none", "n/a", "na", "-", "无"}


@dataclass(frozen=True)
class Share:
    count: int
    of: int

    def __str__(self) -> str:
        return f"{self.count / self.of:.1%} ({self.count} of {self.of})" if self.of else "-"


@dataclass(frozen=True)
class Confusion:
    expected: str | None
    got: str
    count: int
    example: str


@dataclass(frozen=True)
class Score:
    top_1: Share
    """In-scope requests whose best candidate is the expected one, routed or not."""
    routed: Share
    right: Share
    """Of all that were routed, out-of-scope ones included."""
    held: Share
    confusions: list[Confusion]


def with_known_labels(
    requests: Sequence[Labelled], capabilities: Sequence[Mapping[str, Any]]
) -> list[Labelled]:
    """A label that names no capability would pass for a routing mistake, so it is an error."""
    ids = {each["id"] for each in capabilities}
    meant: dict[str, set[str]] = {}
    for each in capabilities:
        for name in (each["id"], *each["aliases"]):
            meant.setdefault(folded(name), set()).add(each["id"])

    def known(request: Labelled) -> str | None:
        label = request.expect
        if label is None or label in ids:
            return label
        matches = meant.get(folded(label), set())
        if len(matches) == 1:
            return next(iter(matches))
        if not matches and folded(label) in _OUT_OF_SCOPE:
            return None
        near = sorted(matches) or difflib.get_close_matches(label, ids, n=1)
        advice = f"did you mean {' or '.join(near)}?" if near else "leave it empty if none should."
        raise CommandError(
            f"line {request.line}: {label!r} is not the id of a capability; {advice}"
        )

    return [replace(request, expect=known(request)) for request in requests]


def score(results: Sequence[tuple[Labelled, RouteDecision]]) -> Score:
    in_scope = [(request, made) for request, made in results if request.expect]
    out_of_scope = [made for request, made in results if not request.expect]
    routed = [(request, made) for request, made in results if made.decision == "routed"]
    mistakes = [
        (request, best)
        for request, made in results
        if (best := _best(made)) not in (None, request.expect) and best
        if request.expect or made.decision == "routed"
    ]
    examples = {(request.expect, best): request.query for request, best in reversed(mistakes)}
    counts = Counter((request.expect, best) for request, best in mistakes)
    return Score(
        top_1=Share(
            sum(_best(made) == request.expect for request, made in in_scope), len(in_scope)
        ),
        routed=Share(sum(made.decision == "routed" for _, made in in_scope), len(in_scope)),
        right=Share(
            sum(made.capability == request.expect for request, made in routed), len(routed)
        ),
        held=Share(sum(made.decision != "routed" for made in out_of_scope), len(out_of_scope)),
        confusions=[
            Confusion(*pair, count, examples[pair]) for pair, count in counts.most_common()
        ],
    )


def _best(made: RouteDecision) -> str | None:
    return made.candidates[0].capability if made.candidates else None
