"""Packs contracts and agent details into ConfigMaps that are named after their content."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from agent_reach import jsontext, table
from agent_reach.resources.capability import CapabilitySpec

# A shard is within this or holds one entry. At two schemas of MAX_SCHEMA_BYTES, the largest entry
# is little over half of a ConfigMap's 1 MiB.
_SPLIT_ABOVE_BYTES = 384 * 1024


@dataclass(frozen=True, slots=True)
class Entry:
    section: Literal["contracts", "agents"]
    position: int
    """A hash of the key alone, so that an edit leaves the entry in its bucket."""
    text: bytes
    """`"key": value`, ready to be joined."""


@dataclass(frozen=True, slots=True)
class Document:
    """The content of one of our ConfigMaps."""

    key: str
    text: bytes
    digest: str

    @classmethod
    def of(cls, key: str, text: bytes) -> "Document":
        return cls(key, text, hashlib.sha256(key.encode() + text).hexdigest())


def contract_entry(key: str, spec: CapabilitySpec) -> Entry:
    """Raises ValueError if it is nested so deeply that gateways could not read its shard."""
    entry = _entry("contracts", key, spec)
    table.Shard.model_validate_json(_render([entry]).text)
    return entry


def details_entry(agent: str, details: table.AgentDetails) -> Entry:
    """Raises ValueError, as `contract_entry` does."""
    entry = _entry("agents", agent, details)
    if details.openai or details.openai_by_contract:
        table.Shard.model_validate_json(_render([entry]).text)
    return entry


def _entry(section: Literal["contracts", "agents"], key: str, value: BaseModel) -> Entry:
    position = int.from_bytes(hashlib.sha256(f"{section}/{key}".encode()).digest())
    text = value.model_dump_json(exclude_defaults=True).encode()
    return Entry(section, position, jsontext.encode(key) + b": " + text)


def pack(entries: Iterable[Entry]) -> dict[str, Document]:
    """The shards by name. They depend on the entries alone, so a restart arrives at the same."""
    ordered = sorted(entries, key=lambda entry: entry.position)
    documents = map(_render, _buckets(ordered, bit=0))
    return {f"reach-contracts-{document.digest[:20]}": document for document in documents}


def _buckets(entries: list[Entry], bit: int) -> Iterator[list[Entry]]:
    """Halves a bucket that is too heavy by the next bit of the hash, leaving the others alone."""
    if len(entries) > 1 and sum(len(entry.text) for entry in entries) > _SPLIT_ABOVE_BYTES:
        for side in (0, 1):
            half = [entry for entry in entries if (entry.position >> bit) & 1 == side]
            yield from _buckets(half, bit + 1)
    elif entries:
        yield entries


def _render(entries: list[Entry]) -> Document:
    contracts, agents = (
        b",\n".join(entry.text for entry in entries if entry.section == section)
        for section in ("contracts", "agents")
    )
    text = b'{"format": 1, "contracts": {\n%s\n}, "agents": {\n%s\n}}\n' % (contracts, agents)
    return Document.of(table.SHARD_DATA_KEY, text)
