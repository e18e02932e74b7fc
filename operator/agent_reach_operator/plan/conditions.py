"""What the operator says about an object, and how that is written in its status."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

TYPES = ("Accepted", "ResolvedRefs", "Ready")
_ADVICE = "WellDescribed"
_CAPABILITY_FIELDS = ("id", "agents", "readyAgents")
_MAX_MESSAGE = 1024


class Verdict(NamedTuple):
    """A condition, less its type and times. The message holds nothing that varies by itself."""

    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str

    @property
    def holds(self) -> bool:
        return self.status == "True"


def problem(reason: str, message: str) -> Verdict:
    if len(message) > _MAX_MESSAGE:
        # The cause comes first and the remedy last, so the middle is what can go.
        message = f"{message[: _MAX_MESSAGE - 300]} ... {message[-295:]}"
    return Verdict("False", reason, message)


def pending(message: str) -> Verdict:
    return Verdict("Unknown", "Pending", message)


ACCEPTED = Verdict("True", "Accepted", "The spec is valid.")
RESOLVED = Verdict("True", "ResolvedRefs", "Everything that the spec names can be used.")


def worst(*verdicts: Verdict) -> Verdict:
    """The first that is False, else the first that is Unknown, else the first."""
    return min(verdicts, key=lambda verdict: ("False", "Unknown", "True").index(verdict.status))


class Report(NamedTuple):
    """A whole status, in a form that is cheap to compare."""

    generation: int | None
    accepted: Verdict
    resolved: Verdict
    ready: Verdict
    id: str | None = None
    agents: int | None = None
    ready_agents: int | None = None
    advice: Verdict | None = None

    @property
    def verdicts(self) -> dict[str, Verdict]:
        verdicts = dict(zip(TYPES, (self.accepted, self.resolved, self.ready), strict=True))
        return verdicts | ({_ADVICE: self.advice} if self.advice else {})


def rejection(generation: int, why: Verdict) -> Report:
    """Ready repeats the cause, because that is the reason that `kubectl get` shows."""
    unchecked = Verdict("Unknown", "NotAccepted", "Not checked until the spec is accepted.")
    return Report(generation, why, unchecked, why)


class Status(NamedTuple):
    """A status as it is stored."""

    report: Report
    since: tuple[str | None, ...]
    """Each condition's lastTransitionTime."""

    @classmethod
    def read(cls, status: Mapping[str, Any]) -> "Status":
        by_type = {condition["type"]: condition for condition in status.get("conditions", ())}
        conditions = [by_type.get(kind, {}) for kind in (*TYPES, _ADVICE)]
        accepted, resolved, ready, advice = (
            Verdict(each.get("status", "Unknown"), each.get("reason", ""), each.get("message", ""))
            for each in conditions
        )
        extras = map(status.get, _CAPABILITY_FIELDS)
        report = Report(status.get("observedGeneration"), accepted, resolved, ready, *extras)
        report = report._replace(advice=advice if _ADVICE in by_type else None)
        return cls(report, tuple(each.get("lastTransitionTime") for each in conditions))

    def updated(self, report: Report, now: datetime) -> dict[str, Any]:
        """The status to store in place of this one."""
        stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        before = self.report.verdicts
        conditions = [
            {
                "type": kind,
                **verdict._asdict(),
                "lastTransitionTime": (verdict.status == before.get(kind, verdict).status and since)
                or stamp,
                "observedGeneration": report.generation,
            }
            for (kind, verdict), since in zip(report.verdicts.items(), self.since, strict=False)
        ]
        extras = zip(
            _CAPABILITY_FIELDS, (report.id, report.agents, report.ready_agents), strict=True
        )
        return {
            "observedGeneration": report.generation,
            "conditions": conditions,
            **{field: value for field, value in extras if value is not None},
        }


def news(before: Report, after: Report) -> Verdict | None:
    """The one change most worth an Event: the first new problem, else the last recovery."""
    changed = [
        new
        for old, new in ((before.verdicts[kind], after.verdicts[kind]) for kind in TYPES)
        if new.status != "Unknown" and (old.status, old.reason) != (new.status, new.reason)
    ]
    return next((new for new in changed if not new.holds), changed[-1]) if changed else None
