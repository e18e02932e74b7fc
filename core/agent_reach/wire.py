"""What callers and agents exchange with the gateway over HTTP."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

MAX_TIMEOUT_MS = 30 * 24 * 3600 * 1000
MAX_VALUE_BYTES = 256 * 2**10
"""Of a payload or a result, as compact JSON in UTF-8."""
MAX_BRANCHES = 64
MAX_QUERY_LENGTH = 4096
MAX_WINDOW_S = 3650 * 24 * 3600
# No control characters: these values end up in selectors, headers and terminals.
ONE_LINE = r"^[^\x00-\x1f\x7f]*$"


class WireModel(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    AWAITING_ASSIGNMENT = "awaiting_assignment"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"

    @property
    def final(self) -> bool:
        return self not in (State.PENDING, State.RUNNING, State.AWAITING_ASSIGNMENT)

    @property
    def phase(self) -> str:
        return self.title().replace("_", "")


Effect = Literal["none", "unknown", "applied"]
AttemptOutcome = Literal["answered", "not_delivered", "outcome_unknown"]
CallbackState = Literal["pending", "delivered", "delegated", "failed"]


def _spelt_out(value: object) -> object:
    """pydantic would take 60, or 20300101, for seconds since 1970."""
    text = str(value).strip()
    if re.fullmatch(r"[-+.\deE]*", text) and not re.fullmatch(r"\d+-\d+-\d+", text):
        raise ValueError("give a date and time with a time zone, such as 2030-01-31T09:00:00Z")
    return text if isinstance(value, str) else value


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


Moment = Annotated[AwareDatetime, BeforeValidator(_spelt_out)]
Name = Annotated[str, Field(min_length=1, max_length=320, pattern=ONE_LINE)]


class Gather(WireModel):
    """With router://broadcast/ID: when the task has its result."""

    model_config = ConfigDict(extra="forbid")

    mode: Literal["all", "first", "quorum", "vote"] = "all"
    """all, first and quorum count successes. vote needs more than half of all agents to agree."""
    quorum: int | None = Field(default=None, ge=1, le=MAX_BRANCHES)
    """With quorum: how many must succeed."""
    by: str | None = Field(default=None, max_length=256)
    """With vote: a JSON pointer to the value that must agree. The default is the whole result."""


class Envelope(WireModel):
    """A request for work."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    target: Name
    """Where it goes: agent://NAME, router://capability/ID[@vN], router://broadcast/ID or
    router://semantic."""
    capability: Name | None = None
    """With an agent:// target, which of its capabilities. Required when it has several."""
    query: str | None = Field(default=None, min_length=1, max_length=MAX_QUERY_LENGTH)
    """The request in words. router://semantic routes by it."""
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]] | None = Field(
        default=None, max_length=32
    )
    """Tags that the agent must all have."""
    on_unsure: Literal["hold", "best", "reject", "ask"] | None = None
    """With router://semantic, when no capability is a clear match: hold the task for a person
    (the default), take the best, reject it, or ask the candidates."""
    gather: Gather | None = None
    payload: Any = Field(default_factory=dict)
    """Any JSON value, of at most 256 KiB. The default is {}, or {"query": ...} for
    router://semantic."""
    source: Name | None = None
    """The caller. It is set from the credential when authentication is on."""
    idempotency_key: str | None = Field(
        default=None, min_length=1, max_length=256, pattern=ONE_LINE
    )
    """The same source and key give the same task, for the idempotency window."""
    idempotency_window_s: int | None = Field(default=None, ge=1, le=MAX_WINDOW_S)
    """Shortens the capability's idempotency window, in seconds."""
    timeout_ms: int | None = Field(default=None, ge=1, le=MAX_TIMEOUT_MS)
    """The budget of the whole task, in milliseconds. The default is the capability's timeout."""
    expires_at: Moment | None = None
    """The latest time by which the task must end, with a time zone."""
    priority: int = Field(default=0, ge=0, le=9)
    """A higher priority leaves a queue first."""
    reply_to: str | None = Field(default=None, min_length=1, max_length=2048, pattern=ONE_LINE)
    """An allowed URL, or agent://NAME, that gets the final receipt."""
    reply_capability: Name | None = None
    """Which capability of the replying agent gets the receipt. Required when it has several."""
    trace_id: str | None = Field(default=None, min_length=1, max_length=128, pattern=ONE_LINE)
    """The trace. Anything but a W3C trace id or a UUID is hashed to make a traceparent."""
    parent_id: Name | None = None
    """The task that delegated this one. Its trace, deadline and cancellation are inherited."""
    detached: bool = False
    """True to outlive the parent."""
    session_id: str | None = Field(default=None, min_length=1, max_length=256, pattern=ONE_LINE)
    """The conversation. Its tasks stay with one agent while that is ready."""

    _numbers = field_validator("idempotency_window_s", "timeout_ms", "priority", mode="before")(
        _no_truth_value
    )

    @property
    def by_meaning(self) -> bool:
        return self.target.lower().rstrip("/") == "router://semantic"


class Failure(WireModel):
    code: str
    """Stable; the list may grow."""
    message: str
    """The cause and the remedy."""
    upstream_status: int | None = None
    """The agent's own HTTP status."""
    upstream_body: str | None = None
    """The start of the agent's own error text."""


class Usage(WireModel):
    """Model tokens, as the agent reports them."""

    input_tokens: int = Field(default=0, ge=0, le=10**12)
    output_tokens: int = Field(default=0, ge=0, le=10**12)


class AttemptReceipt(WireModel):
    attempt: int
    agent: str
    started_at: datetime
    ended_at: datetime | None
    outcome: AttemptOutcome | None
    """Null while the attempt is open."""
    reason: str | None
    """Why it was not delivered, or why its outcome is unknown."""


class CallbackReceipt(WireModel):
    state: CallbackState
    """`delegated` means that the task in `task_id` carries the receipt to an agent."""
    attempts: int
    task_id: str | None
    error: str | None


class LateResult(WireModel):
    """An answer that came after the task had ended."""

    attempt: int
    state: State
    result: Any
    error: Failure | None
    received_at: datetime


class Candidate(WireModel):
    capability: str
    agent: str | None
    score: float
    """From 0 to 1: how well the meaning matches, or else the agent's share by weight."""


class Exclusion(WireModel):
    agent: str
    capability: str
    reason: str


class RouteDecision(WireModel):
    """Where an envelope would go just now, and why."""

    decision: Literal["routed", "unsure", "no_match"]
    capability: str | None
    """Null unless it is routed."""
    agent: str | None
    """Null also for a broadcast, and while no agent is ready."""
    reason: str
    candidates: list[Candidate]
    """Best first."""
    excluded: list[Exclusion]
    """At most 100."""


class Receipt(WireModel):
    """Where a task stands. Once `final` is true, its state, result and error never change."""

    task_id: str
    trace_id: str
    state: State
    final: bool
    source: str
    session_id: str | None
    capability: str | None
    capability_version: int | None
    """The version under which `agent` was tried."""
    candidates: list[Candidate]
    """With router://semantic: the best three."""
    agent: str | None
    """The agent that answered, else the one that was tried last or is waited for."""
    result: Any
    error: Failure | None
    effect: Effect
    """Whether an agent acted."""
    attempts: list[AttemptReceipt]
    dead_letter: bool
    """True where the platform gave up and a person should look."""
    redactions: list[str]
    """JSON pointers to what was redacted, under /payload or /result."""
    usage: Usage | None
    parent_id: str | None
    children: list[str]
    late_result: LateResult | None
    callback: CallbackReceipt | None
    replay_of: str | None
    replayed_as: str | None
    created_at: datetime
    updated_at: datetime
    deadline: datetime
    finished_at: datetime | None
    retained_until: datetime | None
    """Null while the task is open, and for a Task that a person wrote."""
    envelope: Envelope | None = None
    """Only with `include=envelope`."""


class AgentError(WireModel):
    code: str | int | None = None
    """`resource_busy` says that nothing was done, and that any agent may be tried."""
    message: str | None = None


class Answer(WireModel):
    """What an Envelope agent reports, in its response or to the `receipt_url`."""

    state: Literal["running", "succeeded", "failed"]
    """`running` is a sign of life, which restarts the capability's attemptTimeout."""
    result: Any = None
    error: AgentError | str | None = None
    effect: Effect = "none"
    """With `failed`: whether the agent acted before it failed."""
    usage: Usage | None = None
    """Dropped if it cannot be read: that is no reason to lose an answer."""

    @field_validator("effect", mode="before")
    @classmethod
    def _null_is_none(cls, effect: object) -> object:
        return "none" if effect is None else effect

    @field_validator("usage", mode="wrap")
    @classmethod
    def _readable(cls, usage: object, read: ValidatorFunctionWrapHandler) -> object:
        if isinstance(usage, dict):
            usage = {name: count for name, count in usage.items() if count is not None}
        try:
            return read(usage)
        except ValidationError:
            return None


class Problem(WireModel):
    """A refusal, as RFC 9457 problem details."""

    title: str
    status: int
    code: str
    """Stable; the list may grow."""
    detail: str
    """The cause and the remedy."""
    field: str | None = None
    """The field, parameter or header at fault."""
    path: str | None = None
    """A JSON pointer to the fault within the payload."""
    suggestion: str | None = None
    """The nearest known name."""
    task_id: str | None = None
    trace_id: str | None = None
