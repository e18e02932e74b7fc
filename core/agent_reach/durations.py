"""Durations as people write them: `90s`, `1m30s`, `1.5 hours`, `PT90S`."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import Annotated

from pydantic import BeforeValidator

_SECONDS_PER_UNIT = {
    "ms|msecs?|milliseconds?": 0.001,
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86400,
    "w|weeks?": 604800,
}
_NUMBER = "[0-9]+(?:[.][0-9]+)?"
_UNIT = "|".join(_SECONDS_PER_UNIT)
_ISO_TIME = f"t(?:{_NUMBER}[hms])+"
_ISO = f"p(?:(?:[0-9]+[wd])+(?:{_ISO_TIME})?|{_ISO_TIME})"

# The API server checks this same pattern, so it keeps to what both RE2 and Python read.
PATTERN = f"(?i)^ *(?:(?:{_NUMBER} *(?:{_UNIT}) *)+|{_ISO} *)$"
ADVICE = "must be a duration with a unit, such as 300ms, 90s, 1m30s, 2h or 7d"
LONGEST = timedelta(days=3650)


@lru_cache(maxsize=256)
def parse_duration(text: str) -> timedelta:
    """Raise ValueError for anything else, a bare number included: its unit would be a guess."""
    if not re.fullmatch(PATTERN, text, re.ASCII):
        raise ValueError(f"{text!r} {ADVICE}")
    # The ISO form has the same units, apart from the T that follows its days.
    parts = re.findall(f"({_NUMBER}) *([wd](?=t)|[a-z]+)", text.lower())
    seconds = sum(float(number) * _seconds_in(unit) for number, unit in parts)
    if seconds > LONGEST.total_seconds():
        raise ValueError(f"{text!r} is longer than the limit of {LONGEST.days} days")
    return timedelta(seconds=seconds)


def _seconds_in(unit: str) -> float:
    return next(size for names, size in _SECONDS_PER_UNIT.items() if re.fullmatch(names, unit))


def _from_text(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(_from_text)]
