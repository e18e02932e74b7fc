"""Replaces the secrets in a payload or result, and lists where they were."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_reach_gateway.admission.secret_formats import REDACTED, scrub

_SECRET_NAME = re.compile(r"(?i)(password|secret|api.?key|access.?token|authorization|密码|密钥)$")


@dataclass(frozen=True)
class Redacted:
    value: Any
    paths: tuple[str, ...]


def redact(value: Any, *, root: str, allow_paths: Sequence[str] = ()) -> Redacted:
    paths: list[str] = []

    def visit(node: Any, path: str, secret: bool) -> Any:
        if path in allow_paths or path.removeprefix(root) in allow_paths:
            return node
        if isinstance(node, dict):
            return {
                key: visit(item, f"{path}/{key}", bool(_SECRET_NAME.search(key)))
                for key, item in node.items()
            }
        if isinstance(node, list):
            return [visit(item, f"{path}/{index}", secret) for index, item in enumerate(node)]
        if isinstance(node, str) and node:
            clean = REDACTED if secret else scrub(node)
            if clean != node:
                paths.append(path)
            return clean
        return node

    clean = visit(value, root, False)
    return Redacted(clean if paths else value, tuple(paths[:100]))


def redact_text(text: str) -> str:
    return scrub(text)
