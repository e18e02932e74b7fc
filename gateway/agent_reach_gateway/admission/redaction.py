"""Replaces the secrets in a payload, a result or an error text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import count
from typing import Any

from agent_reach_gateway.admission.secret_formats import REDACTED, is_resident_id, scrub
from agent_reach_gateway.admission.secret_names import Name, describes, is_secret, kind_of

MAX_PATHS = 100
MAX_PATH_LENGTH = 256

_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_SCHEMA_KEYWORDS = {"$ref", "anyOf", "oneOf", "allOf", "enum", "minLength", "maxLength", "pattern"}
_TOKENIZER_KEYS = {"logprob", "token_id", "token_str", "lemma", "pos", "start_offset", "entity"}
_USER_KEYS = {"user", "username", "login"}
_PARTS_OF_A_CREDENTIAL = {"key", "access", "refresh"}
_LABEL_KEYS = {
    "value": ("name", "key"),
    "Value": ("Name", "Key"),
    "ParameterValue": ("ParameterKey",),
}

_NAME_IN_TEXT = re.compile(
    r"""(?<![\w-])(?!(?<=\\)u[0-9a-f]{4})
    (?P<name>(?i:(?:api|access|secret|private)\ )?(?:[\w-]++|\\u[0-9a-f]{4})++)
    (?P<quote>\\*+["'])?[ \t]*+(?P<sign>=>?|[:：])[ \t]*+(?(quote)\s*+)""",
    re.VERBOSE,
)
_VALUE_IN_TEXT = re.compile(
    r"""b?"(?P<double>(?:[^"\\]|\\.)*+)
      | b?'(?P<single>(?:[^'\\]|\\.)*+)
      | (?P<escape>\\++)"(?P<escaped>(?:[^\\]|(?!(?P=escape)")\\++.)*+)
      | \[\s*+(?P<list>\\*+["'](?:\[REDACTED\]|[^\]])*+)
      | (?:(?i:bearer|basic|token)\ )?+(?P<bare>(?![{\[=])[^\s"'\\,;&)}，。；]++)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_PROSE = re.compile(r"[A-Za-z][a-z]*+ [a-z]|[\u4e00-\u9fff]")

# In Python 3.11, reading a member from its enum is slow enough to show on this path.
_ORDINARY, _SECRET, _BARE_TOKEN, _PWD = Name.ORDINARY, Name.SECRET, Name.BARE_TOKEN, Name.PWD

_Allowed = dict[str | None, "_Allowed"]
"""Allow paths as a tree of their steps. The key None marks where one ends."""
_Trail = tuple["_Trail", str | int] | None
"""A path as a linked list, last step first, which costs next to nothing until it is needed."""


@dataclass(frozen=True)
class Redacted:
    value: Any
    paths: tuple[str, ...]


def redact(
    value: Any, *, root: str, allow_paths: Sequence[str] = (), known: Sequence[str] = ()
) -> Redacted:
    """Copies only what changes. A path that is too long is listed as its nearest ancestor.

    `known` are secrets to look for whatever their shape, and under allowed paths too.
    """
    tree = _tree(allow_paths)
    allowed = [each for each in (tree, tree.get(root.removeprefix("/"))) if each]
    walk = _Walk(root, known)
    clean = walk.visit(value, _ORDINARY, None, allowed)
    return Redacted(clean, tuple(walk.paths))


def redact_text(text: str, known: Sequence[str] = ()) -> str:
    """Stricter than for a string in a payload: `name=value` and `"name": "value"` count too."""
    text = _scrub_with(known, text)
    pieces: list[str] = []
    copied = position = 0
    while name := _NAME_IN_TEXT.search(text, position):
        position = name.end()
        kind = kind_of(_ESCAPE.sub(lambda code: chr(int(code[1], 16)), name["name"]))
        if kind is _ORDINARY or not (value := _VALUE_IN_TEXT.match(text, position)):
            continue
        form = str(value.lastgroup)
        start, position = value.span(form)
        if form == "bare" and kind is Name.COOKIE and "=" in value[form]:
            position = _end_of_line(text, position)
        # As in "invalid token: signature has expired".
        prose = form == "bare" and "=" not in name["sign"] and _PROSE.match(text, start)
        if not prose and is_secret(kind, value[form]):
            pieces += [text[copied:start], REDACTED]
            copied = position
    return "".join([*pieces, text[copied:]])


def _scrub_with(known: Sequence[str], text: str) -> str:
    """Gives the same object if there is nothing to replace."""
    return scrub(_without(known, text))


def _without(known: Sequence[str], text: str) -> str:
    for secret in known:
        if secret in text:
            text = text.replace(secret, REDACTED)
    return text


def _end_of_line(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end


class _Walk:
    def __init__(self, root: str, known: Sequence[str]) -> None:
        self.paths: dict[str, None] = {}
        self._root = root
        self._known = known
        self._scrub = partial(_scrub_with, known) if known else scrub
        self._copies = count(2)

    def visit(self, value: Any, kind: Name, trail: _Trail, allowed: list[_Allowed]) -> Any:
        """`allowed` holds what is left of the allow paths that have matched so far."""
        exempt = allowed and _is_allowed(allowed)
        if exempt and not self._known:
            return value
        if isinstance(value, str) and exempt:
            clean = _without(self._known, value)
        elif isinstance(value, str):
            named = kind is not _ORDINARY and is_secret(kind, value)
            clean = REDACTED if named else self._scrub(value)
        elif isinstance(value, dict):
            return self._visit_object(value, kind, trail, allowed)
        elif isinstance(value, list):
            items = [
                self.visit(item, kind, (trail, index), allowed and _below(allowed, str(index)))
                for index, item in enumerate(value)
            ]
            return items if any(a is not b for a, b in zip(items, value, strict=True)) else value
        else:
            clean = REDACTED if not exempt and _is_secret_number(kind, value) else value
        if clean is not value:
            self._note(trail)
        return clean

    def _visit_object(
        self, members: dict[str, Any], outer: Name, trail: _Trail, allowed: list[_Allowed]
    ) -> dict[str, Any]:
        all_secret = outer is _SECRET and not _is_schema(members)
        clean = {}
        changed = False
        for key, value in members.items():
            below = allowed and _below(allowed, key)
            name = _without(self._known, key) if below and _is_allowed(below) else self._scrub(key)
            if name is not key:
                while name in members or name in clean:
                    name = f"{REDACTED} ({next(self._copies)})"
                self._note((trail, name))
            kind = kind_of(name)
            if kind is _BARE_TOKEN and members.keys() & _TOKENIZER_KEYS:
                kind = _ORDINARY
            elif all_secret and kind is _ORDINARY and not describes(name):
                # Numbers beside a secret are settings, such as a length or a file mode.
                kind = Name.TOKEN if _is_number(value) and key != "value" else _SECRET
            elif key in _LABEL_KEYS:
                kind = _kind_of_pair(members, key, outer)
            elif kind is _SECRET and _is_count(name, value):
                kind = _ORDINARY
            elif key == "pass" and isinstance(value, str) and members.keys() & _USER_KEYS:
                kind = _SECRET
            elif outer is not _ORDINARY and kind is _ORDINARY:
                kind = _kind_within(members, name, outer)
            clean[name] = item = self.visit(value, kind, (trail, name), below)
            changed = changed or item is not value or name is not key
        return clean if changed else members

    def _note(self, trail: _Trail) -> None:
        if len(self.paths) == MAX_PATHS:
            return
        steps = []
        while trail:
            trail, step = trail
            steps.append(str(step)[:MAX_PATH_LENGTH].replace("~", "~0").replace("/", "~1"))
        path = "/".join([self._root, *reversed(steps)])
        if len(path) > MAX_PATH_LENGTH:
            path = path[: MAX_PATH_LENGTH + 1].rpartition("/")[0]
        self.paths[path] = None


def _tree(pointers: Sequence[str]) -> _Allowed:
    tree: _Allowed = {}
    for pointer in pointers:
        branch = tree
        for step in pointer.split("/")[1:]:
            branch = branch.setdefault(step.replace("~1", "/").replace("~0", "~"), {})
        branch[None] = {}
    return tree


def _is_allowed(allowed: list[_Allowed]) -> bool:
    return any(None in branch for branch in allowed)


def _below(allowed: list[_Allowed], step: str) -> list[_Allowed]:
    if _is_allowed(allowed):
        return allowed
    return [branch[each] for branch in allowed for each in {step, "*"} if each in branch]


def _kind_of_pair(members: dict[str, Any], key: str, outer: Name) -> Name:
    """Variables and headers often come as {"name": "DB_PASSWORD", "value": ...}."""
    if outer is Name.COOKIE and "name" in members:
        return Name.TOKEN
    label = next((members[each] for each in _LABEL_KEYS[key] if each in members), None)
    return kind_of(label) if outer is _ORDINARY and isinstance(label, str) else outer


def _kind_within(members: dict[str, Any], name: str, outer: Name) -> Name:
    """Of an ordinary name within a token, credentials or a jar of cookies."""
    in_a_jar = outer is Name.COOKIE and "name" not in members and not describes(name)
    return Name.CREDENTIAL if in_a_jar or name in _PARTS_OF_A_CREDENTIAL else _ORDINARY


def _is_count(name: str, value: object) -> bool:
    """As in {"leaked_secrets": 3}."""
    return type(value) is int and name.lower().endswith(("secrets", "passwords", "keys"))


def _is_schema(members: dict[str, Any]) -> bool:
    types = members.get("type")
    first = types[0] if isinstance(types, list) and types else types
    return first in _JSON_TYPES or bool(members.keys() & _SCHEMA_KEYWORDS)


def _is_number(value: object) -> bool:
    return type(value) in (int, float, Decimal)


def _is_secret_number(kind: Name, value: object) -> bool:
    if kind is _SECRET or kind is _PWD:
        return _is_number(value)
    return type(value) is int and 10**17 <= value < 10**18 and is_resident_id(str(value))
