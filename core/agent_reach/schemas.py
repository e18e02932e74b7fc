"""JSON Schemas from Capabilities: checked once, then applied to payloads and results."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from agent_reach import jsontext

MAX_SCHEMA_BYTES = 256 * 1024
MAX_MESSAGE_LENGTH = 300

_DRAFTS: dict[str, type[jsonschema_rs.Validator]] = {
    "json-schema.org/draft-07/schema": jsonschema_rs.Draft7Validator,
    "json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909Validator,
    "json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012Validator,
}


class InvalidSchema(ValueError):
    pass


@dataclass(frozen=True)
class Violation:
    path: str
    message: str


class Schema:
    def __init__(self, validator: jsonschema_rs.Validator) -> None:
        self._validator = validator

    def violation(self, value: Any) -> Violation | None:
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            return Violation(_pointer(error.instance_path), error.message[:MAX_MESSAGE_LENGTH])
        return None


def compile_schema(schema: dict[str, Any]) -> Schema:
    if len(jsontext.encode(schema)) > MAX_SCHEMA_BYTES:
        raise InvalidSchema("the schema is over 256 KiB; shorten it")
    named = str(schema.get("$schema", "json-schema.org/draft/2020-12/schema"))
    draft = _DRAFTS.get(re.sub(r"^https?://|#$", "", named.strip()))
    if draft is None:
        raise InvalidSchema("/$schema: use draft 7, 2019-09 or 2020-12")
    bare = {key: value for key, value in schema.items() if key != "$schema"}
    try:
        return Schema(draft(bare, offline=True, mask="the value"))
    except jsonschema_rs.ValidationError as error:
        raise InvalidSchema(f"{_pointer(error.instance_path)}: {error.message}") from error


def _pointer(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)
