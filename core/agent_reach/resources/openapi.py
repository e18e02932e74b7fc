"""Turns pydantic's JSON Schema into the structural schema that a CRD takes."""

from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]

_KEPT = {
    *("type", "format", "enum", "pattern", "required"),
    *("minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum"),
}
_ANY_JSON = "x-kubernetes-preserve-unknown-fields"


def structural_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    return _convert(schema, schema.pop("$defs", {}))


def _convert(node: Schema, definitions: dict[str, Schema]) -> Schema:
    converted: Schema = {}
    for keyword, value in _inline(node, definitions).items():
        match keyword:
            case "description":
                converted[keyword] = " ".join(value.split())
            case "default":
                # An empty object lets the API server fill in each field's own default.
                if value is not None:
                    converted[keyword] = {} if isinstance(value, dict) else value
            case "const":
                converted["enum"] = [value]
            case "properties":
                converted[keyword] = {
                    name: _convert(child, definitions) for name, child in value.items()
                }
            case "items":
                converted[keyword] = _convert(value, definitions)
            case "additionalProperties" if value is True:
                converted[_ANY_JSON] = True
            case "additionalProperties" if value is False:
                pass  # The API server refuses or prunes unknown fields by itself.
            case "title":
                pass
            case _ if keyword in _KEPT or keyword.startswith("x-kubernetes-"):
                converted[keyword] = value
            case _:
                # Dropping it would leave the CRD laxer than the model.
                raise ValueError(f"the JSON Schema keyword {keyword!r} has no CRD translation")
    if "type" not in converted:
        converted |= {_ANY_JSON: True, "nullable": True}
    return converted


def _inline(node: Schema, definitions: dict[str, Schema]) -> Schema:
    """Resolve `$ref` and `X | None`: in a resource, an optional field is absent and never null."""
    rest = dict(node)
    if reference := rest.pop("$ref", None):
        return _inline(definitions[reference.rsplit("/", 1)[1]], definitions) | rest
    if choices := rest.pop("anyOf", None):
        (only,) = (choice for choice in choices if choice.get("type") != "null")
        return _inline(only, definitions) | rest
    return rest
