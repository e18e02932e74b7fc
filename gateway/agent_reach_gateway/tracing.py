"""W3C trace context and baggage, as they enter and leave the gateway."""

import hashlib
import re
import secrets

BAGGAGE_KEY = "agentreach.parent"

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_OUR_BAGGAGE = re.compile(rf"(?:^|,)\s*{re.escape(BAGGAGE_KEY)}\s*=\s*([-a-z0-9.]{{1,253}})")


def new_trace_id() -> str:
    return secrets.token_hex(16)


def trace_id_in(traceparent: str) -> str | None:
    """The standard says to pass over a header that is malformed."""
    parts = _TRACEPARENT.match(traceparent.strip().lower())
    return parts[1] if parts else None


def parent_in(baggage: str) -> str | None:
    entry = _OUR_BAGGAGE.search(baggage)
    return entry[1] if entry else None


def outgoing_headers(trace_id: str, task_id: str) -> dict[str, str]:
    plain = trace_id.lower().replace("-", "")
    if not re.fullmatch("(?!0{32})[0-9a-f]{32}", plain):
        plain = hashlib.sha256(trace_id.encode()).hexdigest()[:32]
    return {
        "traceparent": f"00-{plain}-{secrets.token_hex(8)}-01",
        "baggage": f"{BAGGAGE_KEY}={task_id}",
    }
