"""Between Python's types and JSON's values, with no number rounded on the way."""

import math
from datetime import timedelta
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from agent_reach.durations import parse_duration

Duration = float | str | timedelta
"""Seconds, or text such as `5m`."""

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def seconds(duration: Duration) -> float:
    span = parse_duration(duration) if isinstance(duration, str) else duration
    return span.total_seconds() if isinstance(span, timedelta) else span


def to_json(value: Any, adapter: TypeAdapter[Any] = _ANY) -> Any:
    """What pydantic would write, but for a Decimal, which stays a number."""
    return _exact(
        adapter.dump_python(value, by_alias=True),
        adapter.dump_python(value, by_alias=True, mode="json"),
    )


def _exact(held: Any, written: Any) -> Any:
    if isinstance(held, float | Decimal):
        finite = held.is_finite() if isinstance(held, Decimal) else math.isfinite(held)
        if not finite:
            raise ValueError(f"JSON has no number {held}; send null or text in its place")
        return held if written == str(held) and isinstance(held, Decimal) else written
    if isinstance(held, dict) and isinstance(written, dict) and len(held) == len(written):
        pairs = zip(held.values(), written.items(), strict=True)
        return {name: _exact(inner, text) for inner, (name, text) in pairs}
    if isinstance(held, list | tuple) and isinstance(written, list) and len(held) == len(written):
        return [_exact(*pair) for pair in zip(held, written, strict=True)]
    return written


def from_json(value: Any, adapter: TypeAdapter[Any]) -> Any:
    # A strict model would refuse the text that stands for a date in JSON.
    return adapter.validate_python(value, strict=False)


class _DecimalsAsNumbers(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        return described if "anyOf" in described else {"anyOf": [{"type": "number"}, described]}


def schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> dict[str, Any] | None:
    return adapter.json_schema(mode=mode, schema_generator=_DecimalsAsNumbers) or None


def faults(error: ValueError) -> str:
    """Without the values, which may be private."""
    if not isinstance(error, ValidationError):
        return str(error)
    found = (("/".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:3])
    return "; ".join(f"{where}: {what}" if where else what for where, what in found)
