"""What releases have stored must open whole. Add samples for a new format; never edit these."""

import base64
import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from agent_reach import keys, table, usage
from agent_reach.resources.context import Header
from agent_reach_gateway.admission import idempotency
from agent_reach_gateway.admission.parsing import parse_submission
from agent_reach_gateway.lifecycle.history import History
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.store.record import UnreadableRecord, read_record
from agent_reach_gateway.store.resource import from_resource


def samples(name):
    return json.loads((Path(__file__).parent / "stored" / name).read_text(encoding="utf-8"))


TASKS, DOCUMENTS = samples("task-1.json"), samples("documents-1.json") | samples("contexts-1.json")
MODELS = (
    table.Table,
    table.Shard,
    usage.UsageReport,
    keys.ApiKey,
    keys.SigningKeys,
    Header,
    History,
)


def within(now, then):
    """Today's value, without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: within(now[name], then[name]) for name in then.keys() & now.keys()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


@pytest.mark.parametrize("name", TASKS)
def test_a_stored_task_means_what_it_meant_defaults_included(name):
    read = TypeAdapter(Task).dump_python(from_resource(TASKS[name]["resource"]), mode="json")

    assert within(read, TASKS[name]["meaning"]) == TASKS[name]["meaning"]


def test_a_record_from_a_later_release_is_not_guessed_at():
    record = json.loads(TASKS["rt-most"]["resource"]["status"]["record"])

    with pytest.raises(UnreadableRecord):
        read_record(json.dumps(record | {"format": 999}))


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_document_reads_back_whole(model):
    stored, adapter = DOCUMENTS[model.__name__], TypeAdapter(model)

    assert (
        within(adapter.dump_python(adapter.validate_python(stored), mode="json"), stored) == stored
    )


def test_stored_keys_give_the_same_secrets():
    def stored(kind):
        content = base64.b64encode(json.dumps(DOCUMENTS[kind.__name__]).encode())
        return keys.from_secret(kind, {"data": {"key.json": content}})

    assert stored(keys.ApiKey).accepts(f"reach_{'0' * 16}_{'A' * 43}")
    assert stored(keys.SigningKeys).webhook_secrets("key:shop")[0].removeprefix("whsec_") == (
        "VZPLCgSZ8km7De5tOR7KtJsyH/XKNQ2yCluIn0wi184="
    )


def test_names_keys_and_fingerprints_are_derived_as_before():
    submission = parse_submission('{"target":"agent://a","payload":{"b":1.0,"a":"退款"}}'.encode())

    assert idempotency.keyed_name("key:shop", "退款-1") == "rt-c59fe0807ade82ee7841fe617ff36742"
    assert idempotency.delivered_key("key:shop", "退款-1") == "cc42e41596ae07093a624049826986d6"
    assert idempotency.derived_name("u", "replay") == "rt-17b063e5dd412b9eb9235a0ea75f42ac"
    assert idempotency.fingerprint(submission, "p") == "48cb1982582a2ab3f1d664f87f713c1d"
