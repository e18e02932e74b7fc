"""JSON from the API server, which stores objects nested 10,000 deep.

One such object must not break the list or the watch that it arrives in.
"""

import re
from typing import Any

import msgspec

# Far past every limit of ours, so that what is left is still refused for its depth.
_KEPT_DEPTH = 150
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])', re.DOTALL)


def decode(text: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except RecursionError:
        return msgspec.json.decode(_without_depths(text), type=dict[str, Any])


def _without_depths(text: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1]:
            depth += 1
            if depth == _KEPT_DEPTH:
                kept.append(text[start : token.start()])
        elif token[2]:
            if depth == _KEPT_DEPTH:
                start = token.end()
            depth -= 1
    return b"{}".join([*kept, text[start:]])
