"""Secrets that can be told by their shape, wherever they stand in a text."""

import re

REDACTED = "[REDACTED]"

_KEYS = re.compile(r"reach_[0-9a-f]{16}_[\w-]{43}|sk-[\w-]{32,}|AKIA[A-Z2-7]{16}", re.ASCII)


def scrub(text: str) -> str:
    return _KEYS.sub(REDACTED, text)
