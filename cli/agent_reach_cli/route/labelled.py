"""A team's labelled requests, from JSON Lines or CSV as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent_reach.resources.capability import folded
from agent_reach_cli.errors import CommandError

MAX_BYTES = 16 * 2**20
_QUERY = ("query", "request", "text", "utterance", "请求", "问题")
_EXPECT = ("expect", "expected", "capability", "label", "intent", "能力", "标签")
_HEADER_WITHIN = 20
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Labelled:
    line: int
    query: str
    expect: str | None
    """None where no capability should take it."""


def read_labelled(path: Path, encoding: str) -> list[Labelled]:
    if path.stat().st_size > MAX_BYTES:
        raise CommandError(f"{path} is over {MAX_BYTES // 2**20} MiB; evaluate a sample of it")
    try:
        text = path.read_text(encoding=encoding).lstrip("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise CommandError(
            f"{path} cannot be read as {encoding} ({error}); save it as UTF-8, or name its "
            "encoding, as in --encoding gb18030 or --encoding utf-16"
        ) from error
    if "\0" in text:
        raise CommandError(
            f"{path} is not {encoding} text; export it as CSV, or try --encoding utf-16-le"
        )
    rows = _json_lines(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(text)
    requests = [_labelled(line, fields) for line, fields in rows]
    if not requests:
        raise CommandError(f"{path} holds no requests; add a row for each")
    return requests


def _json_lines(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    """One object after another, however they are laid out over lines or wrapped in an array."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,\[\]\ufeff]*")
    position, line = 0, 1
    while (gap := between.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            fields, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise CommandError(f"line {line} is not JSON ({error}); mend or remove it") from error
        if not isinstance(fields, dict):
            raise CommandError(f'line {line} must be an object: {{"query": ..., "expect": ...}}')
        yield line, {folded(name): value for name, value in fields.items()}
        line += text.count("\n", gap.end(), position)


def _csv_rows(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    read = 0
    try:
        for cells in reader:
            line, read = start + read + 1, reader.line_num
            if not "".join(cells).strip() or [folded(cell) for cell in cells] == header:
                continue
            if "".join(cells[len(header) :]).strip():
                raise CommandError(
                    f"line {line} has more cells than the header; put quotes around any text that "
                    f"holds {delimiter!r}"
                )
            yield line, dict(zip(header, cells, strict=False))
        # An open quote swallows the rest of the file without complaint, but for strict mode.
        list(
            csv.reader(
                _without_padding(lines[start:], delimiter),
                delimiter=delimiter,
                skipinitialspace=True,
                strict=True,
            )
        )
    except csv.Error as error:
        raise CommandError(
            f"the CSV is broken ({error}); look for a quote that is not closed"
        ) from error


def _without_padding(lines: list[str], delimiter: str) -> Iterator[str]:
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    return (padding.sub('"', line) for line in lines)


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """How many lines there are up to and with the header, its delimiter, and its names."""
    for number, line in enumerate(lines[:_HEADER_WITHIN], start=1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            names = [folded(cell) for cell in cells]
            if set(names) & set(_QUERY) and set(names) & set(_EXPECT):
                if any(names.count(name) > 1 for name in (*_QUERY, *_EXPECT)):
                    raise CommandError(f"line {number} names a column twice; rename one of them")
                return number, delimiter, names
    if any(line.lstrip().startswith("{") for line in lines[:_HEADER_WITHIN]):
        raise CommandError("line 1 is not JSON; remove what stands before the first request")
    raise CommandError("found no header; start with the line: query,expect")


def _labelled(line: int, fields: Mapping[str, object]) -> Labelled:
    query, expect = (_column(line, fields, names) for names in (_QUERY, _EXPECT))
    if query is None:
        raise CommandError(f"line {line} has an empty query; fill it in, or remove the line")
    return Labelled(line, query, expect)


def _column(line: int, fields: Mapping[str, object], names: tuple[str, ...]) -> str | None:
    name = next((name for name in names if name in fields), None)
    if name is None:
        raise CommandError(
            f"line {line} has no {names[0]}; give each request a query and an expect, which is "
            "empty or null where no capability should take it"
        )
    value = fields[name]
    if isinstance(value, list | dict | bool):
        raise CommandError(f"line {line}: {name} must be text")
    return None if value is None else str(value).strip() or None
