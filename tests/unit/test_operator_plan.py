from datetime import UTC, datetime

import pytest

from agent_reach.table import Shard, Table
from agent_reach_operator.plan.catalog import Holders, build_catalog
from agent_reach_operator.plan.conditions import ACCEPTED, RESOLVED, Report, Status, news, problem
from agent_reach_operator.plan.declared import read_agent, read_capability
from agent_reach_operator.plan.health import READY, Probe, Sightings
from agent_reach_operator.plan.routes import plan_routes

URL = "http://127.0.0.1:9/run"
UP = Sightings("home", probes={Probe(URL, None, None): READY})
UNSEEN = Sightings("home")
BAD_SCHEMA = {"inputSchema": {"type": "objekt"}}


def raw(name, spec, year=2020, generation=1):
    created = f"{year}-01-01T00:00:00Z"
    metadata = {"name": name, "uid": name, "generation": generation, "creationTimestamp": created}
    return {"metadata": metadata, "spec": spec}


def agent(name, year=2020, generation=1, url=URL, **spec):
    return read_agent(raw(name, {"endpoint": {"url": url}, **spec}, year, generation))


def capability(name, year=2020, **spec):
    return read_capability(raw(name, spec, year))


def catalog(agents=(), capabilities=(), after=None):
    return build_catalog(agents, capabilities, after.holders if after else Holders(), "home")


def plan(built):
    return plan_routes(built, UP, {})


def contracts(built):
    shards = (Shard.model_validate_json(each.text) for each in built.shards.values())
    return {name: spec for shard in shards for name, spec in shard.contracts.items()}


def offers(built, name):
    return [offer.contract for offer in plan(built).table.agents[name].offers]


def test_an_agent_that_lists_nothing_offers_itself():
    built = catalog([agent("kb", description="知识库")])
    assert offers(built, "kb") == ["agent/kb"]
    assert (contracts(built)["agent/kb"].id, contracts(built)["agent/kb"].description) == (
        "kb",
        "知识库",
    )


def test_an_agent_that_lists_nothing_offers_the_capability_whose_id_is_its_name():
    built = catalog([agent("kb")], [capability("kb", id="other"), capability("search", id="kb")])
    assert offers(built, "kb") == ["search"]
    assert contracts(built).keys() == {"kb", "search"}


def test_an_invalid_namesake_is_not_replaced_by_a_contract_that_checks_nothing():
    built = catalog([agent("kb")], [capability("kb", **BAD_SCHEMA)])
    assert offers(built, "kb") == [] and contracts(built) == {}
    assert plan(built).agents["kb"].resolved.reason == "CapabilityNotAccepted"


def test_the_oldest_valid_claimant_gets_an_id():
    claimants = [
        capability("a", 2023, id="job"),
        capability("b", 2022, id="job"),
        capability("c", 2021, id="job", **BAD_SCHEMA),
    ]
    reports = plan(catalog([], claimants)).capabilities
    assert {name: (report.accepted.reason, report.id) for name, report in reports.items()} == {
        "a": ("DuplicateID", None),
        "b": ("Accepted", "job"),
        "c": ("InvalidSchema", None),
    }


def test_a_holder_keeps_its_id_from_an_older_claimant_until_it_lets_go():
    elder = capability("elder", 2020, id="job")
    built = catalog([], [capability("job", 2021)])
    for holder, routed in [
        (capability("job", 2021), {"job"}),
        (capability("job", 2021, **BAD_SCHEMA), set()),
        (capability("job", 2021), {"job"}),
        (capability("job", 2021, id="another"), {"job", "elder"}),
    ]:
        built = catalog([], [elder, holder], after=built)
        assert contracts(built).keys() == routed


def test_the_later_agent_with_a_service_account_loses_only_that_identity():
    first = agent("z", 2020, serviceAccount={"name": "sa"})
    later = agent("a", 2021, serviceAccount={"name": "sa", "namespace": "home"})
    planned = plan(catalog([later, first]))
    assert planned.table.agents["z"].service_account == "home/sa"
    assert planned.table.agents["a"].service_account is None and planned.table.agents["a"].ready
    assert planned.agents["a"].resolved.reason == "ServiceAccountInUse"


@pytest.mark.parametrize(
    "url",
    [
        "http://h:0/",
        "http://h:65536",
        "http://h:x",
        "http://:80",
        "http://a..b",
        "http://[::1",
        "http://h/a\nb",
        "http://h\u200b/",
    ],
)
def test_a_url_that_cannot_be_dialled_is_not_accepted(url):
    assert agent("a", url=url).spec.reason == "InvalidURL"


def test_a_schema_too_deep_for_a_gateway_to_read_is_not_accepted():
    value = []
    for _ in range(220):
        value = [value]
    assert capability("deep", inputSchema={"const": value}).spec.reason == "InvalidSchema"


def test_a_long_message_keeps_its_remedy():
    names = [{"name": f"{number:0253}"} for number in range(256)]
    message = plan(catalog([agent("a", capabilities=names)])).agents["a"].resolved.message
    assert len(message) <= 1024 and "correct spec.capabilities" in message


def test_an_agent_not_yet_seen_keeps_its_last_health_and_status_unless_it_was_edited():
    before = plan(catalog([agent("a")]))
    resumed = plan_routes(catalog([agent("a")]), UNSEEN, before.last_known)
    assert resumed.document == before.document and resumed.agents == {}

    edited = plan_routes(catalog([agent("a", generation=2)]), UNSEEN, before.last_known)
    assert not edited.table.agents["a"].ready and edited.agents["a"].ready.reason == "Pending"


def test_a_suspended_agent_is_not_probed_and_its_capability_says_none_is_ready():
    planned = plan(catalog([agent("a", suspend=True)], [capability("job", id="a")]))
    assert planned.needs.probes == {}
    report = planned.capabilities["job"]
    assert (report.ready.reason, report.agents, report.ready_agents) == ("NoReadyAgents", 1, 0)


def test_the_table_reads_back_whole_and_leaves_defaults_out():
    agents = [agent("b", displayName='风控 "\n', allowedPeers=[], maxQueued=0), agent("a")]
    planned = plan(catalog(agents))
    assert Table.model_validate_json(planned.document.text) == planned.table
    assert planned.table.agents["b"].allowed_peers == ()
    assert b"protocol" not in planned.document.text and b"null" not in planned.document.text
    assert plan(catalog(agents[::-1])).document == planned.document


def test_one_edit_rewrites_one_shard_and_order_changes_none():
    def many(edited=None):
        return [capability(f"c{n}", description="ab"[n == edited] * 4000) for n in range(400)]

    before = catalog([], many())
    assert len(before.shards) > 4 and len(contracts(before)) == 400
    assert catalog([], many()[::-1]).shards == before.shards
    assert len(catalog([], many(edited=7)).shards.keys() - before.shards.keys()) == 1


def test_the_largest_capabilities_leave_every_shard_well_under_1_mib():
    schema = {"description": "x" * 262_000}
    built = catalog(
        [], [capability(f"c{n}", inputSchema=schema, outputSchema=schema) for n in range(8)]
    )
    assert len(contracts(built)) == 8
    assert max(len(shard.text) for shard in built.shards.values()) < 600_000


def test_a_condition_keeps_its_transition_time_until_its_status_changes():
    def years(stored):
        return [each["lastTransitionTime"][:4] for each in stored["conditions"]]

    stored = {}
    for year, ready, expected in [
        (2021, READY, ["2021", "2021", "2021"]),
        (2022, problem("Suspended", ""), ["2021", "2021", "2022"]),
        (2023, problem("ProbeFailed", ""), ["2021", "2021", "2022"]),
    ]:
        report = Report(year, ACCEPTED, RESOLVED, ready)
        stored = Status.read(stored).updated(report, datetime(year, 1, 1, tzinfo=UTC))
        assert years(stored) == expected and Status.read(stored).report == report


def test_only_a_change_of_status_or_reason_is_news():
    failed = Report(1, ACCEPTED, RESOLVED, problem("ProbeFailed", "503"))
    assert news(failed, failed._replace(generation=2, ready=problem("ProbeFailed", "500"))) is None
    assert news(failed, failed._replace(ready=READY)) == READY
    assert news(Status.read({}).report, failed) == failed.ready


def resolved_reasons(built):
    return {name: report.resolved.reason for name, report in plan(built).capabilities.items()}


def test_versions_of_one_id_are_both_accepted_and_a_repeated_version_is_not():
    versions = [capability(name, id="kb", version=n) for name, n in [("a", 1), ("b", 2), ("c", 2)]]
    built = catalog([agent("kb")], versions)
    reports = plan(built).capabilities
    assert [reports[name].id for name in "abc"] == ["kb", "kb@v2", None]
    assert reports["c"].accepted.reason == "DuplicateID"
    assert offers(built, "kb") == ["a", "b"]


def test_an_alias_stays_with_its_holder_when_an_older_capability_is_edited_to_claim_it():
    holder = capability("risk", year=2021, aliases=["Risk Review"])
    before = catalog([], [capability("audit"), holder])
    built = catalog([], [capability("audit", aliases=["ｒｉｓｋ  review"]), holder], after=before)
    assert resolved_reasons(built) == {"audit": "AliasInUse", "risk": "ResolvedRefs"}
    published = Table.model_validate_json(plan(built).document.text)
    assert published.contested_aliases == {"risk review": "risk"}


def test_an_alias_cannot_take_anothers_id_and_versions_share_theirs():
    shared = [capability(f"v{n}", id="pay", version=n, aliases=["付款"]) for n in (1, 2)]
    built = catalog([], [*shared, capability("bill", year=2019, aliases=["PAY"])])
    assert resolved_reasons(built) == {
        "v1": "ResolvedRefs",
        "v2": "ResolvedRefs",
        "bill": "AliasInUse",
    }


def test_a_capability_with_fewer_than_two_examples_gets_advice_that_reads_back():
    built = catalog(
        [], [capability("a", examples=["x", " X "]), capability("b", examples=["x", "y"])]
    )
    reports = plan(built).capabilities
    assert (reports["a"].advice.reason, reports["b"].advice.reason) == (
        "FewExamples",
        "HasExamples",
    )
    stored = Status.read({}).updated(reports["a"], datetime.now(UTC))
    assert Status.read(stored).report == reports["a"]
