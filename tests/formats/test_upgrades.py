"""Upgrades on the raw data, and what is read from an owner record that another release wrote."""

import json
from pathlib import Path

import pytest

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import record
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.specs.specs import Removal
from pulumi_spur_provider.plan.syntax.hostlist import fold
from pulumi_spur_provider.run.snapshot import Snapshot
from support.record import FakeRecordApi

SAMPLES = Path(__file__).parent
CLAIMS = json.loads((SAMPLES / "2-release-0.2/claims.json").read_text())


def opened(data):
    return stored.load(PoolClaim if "name" in data["spec"] else ClusterClaim, json.dumps(data), "the sample")


def causes(claim):
    """The causes of its steps, and the members and the dropped nodes that are marked as automatic."""
    dropped = [name for name, member in claim.releasing.items() if member.cause == "automatic"]
    return {change.cause for change in claim.effects.changes}, fold(claim.added_by("automatic")), fold(dropped)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "a window opens": ({"automatic"}, "w[2-3]", ""),
        "an edit grows the window": ({"edit"}, "", ""),
        "the window closes": ({"automatic"}, "", "w[2-4]"),
        "an edit shrinks the pool": ({"edit"}, "", ""),
        "a rebuild": ({"edit"}, "", ""),
    }.items(),
)
def test_a_claim_of_format_2_gets_its_causes(name, expected):
    claim = opened(CLAIMS[name])
    assert (claim.format, causes(claim)) == (3, expected)
    assert opened(json.loads(claim.dump())) == claim


@pytest.mark.parametrize(
    ("dropped", "cause"),
    [
        *(({"dropped_for": reason}, "edit") for reason in ("resized", "excluded", "reselected", "rebuilt")),
        *(({"dropped_for": reason}, "automatic") for reason in ("expired", "scheduled", "drift", "pool deleted")),
        ({"dropped_in": None}, "automatic"),
    ],
    ids=str,
)
def test_a_dropped_node_gets_its_cause_from_its_reason(dropped, cause):
    data = CLAIMS["an edit shrinks the pool"]
    assert opened(data | {"releasing": {"w1": data["releasing"]["w1"] | dropped}}).releasing["w1"].cause == cause


def test_enrolling_a_member_again_is_automatic_outside_a_rebuild():
    changes = opened(CLAIMS["a rebuild"] | {"rebuild": None}).effects.changes
    assert {change.cause for change in changes if change.action == "enrol"} == {"automatic"}


@pytest.mark.parametrize("earlier_format", [1, 2])
def test_the_claim_from_before_a_rebuild_is_upgraded_too(earlier_format):
    data = CLAIMS["a rebuild"]
    abandoned = data["members"]["s1"] | {"state": "leaving", "dropped_in": None}
    previous = data["rebuild"]["previous"] | {"format": earlier_format, "releasing": {"w9": abandoned}}
    upgraded = opened(data | {"rebuild": data["rebuild"] | {"previous": previous}}).rebuild.previous
    assert (upgraded.format, upgraded.releasing["w9"].cause) == (3, "automatic")


def test_a_claim_in_todays_format_keeps_its_causes():
    data = json.loads(opened(CLAIMS["the window closes"]).dump())
    data["releasing"]["w2"]["cause"] = "edit"
    assert causes(opened(data))[2] == "w[3-4]"


def config_map(sample="2-release-0.2"):
    return FakeRecordApi(json.loads((SAMPLES / sample / "objects.json").read_text())["ConfigMap"])


@pytest.mark.parametrize("sample", ["1", "2-release-0.2"])
def test_nodes_that_the_first_release_left_behind_are_abandoned_and_nothing_is_waived(sample):
    api = config_map(sample)
    with api.editing(record.KEY) as owners:
        owners["leaving"] = "cpu[08-09]"
    before = record.read(api)
    record.update(api, lambda found: found.edited(zone_label="rack"))
    for found in (before, record.read(api)):
        assert found.abandoned == {"cpu08", "cpu09"}
        assert found.policy_of_abandoned("cpu08") == Removal()
        assert found.policy_of_abandoned("cpu09").allow_volume_loss is (sample != "1")  # 0.2 had recorded that one
    written = [api.document(key) for key in (record.KEY, record.DETAILS_KEY)]
    assert [each["format"] for each in written] == [1, 1]
    assert not written[0].get("leaving")


@pytest.mark.parametrize("sample", ["1", "2"])
def test_so_are_those_in_a_snapshot(sample):
    data = json.loads((SAMPLES / sample / "snapshot.json").read_text())
    data["k8s"]["objects"]["record"]["leaving"] = "cpu08"
    taken = stored.load(Snapshot, json.dumps(data), "the sample")
    assert taken.k8s.objects.record.abandoned == {"cpu08"}
    assert (taken.fleet.reservations, taken.fleet.free_at) == (None, None)


def test_details_whose_entry_the_first_release_deleted_are_dropped():
    api = config_map()
    token = record.read(api).pools["gpu01"]
    with api.editing(record.KEY) as owners:
        del owners["holders"][token]
    found = record.read(api)
    assert (found.spec_of(token), found.dropped) == (None, {"cpu09"})
    assert token not in {holder for holder, _ in found.since}


@pytest.mark.parametrize("unknown", [{"patience": "1h"}, {"ignore_jobs": "yes"}, {"max_parallel": "2/rack"}], ids=str)
def test_an_unknown_setting_waives_nothing_and_leaves_the_rest_of_an_abandoned_nodes_policy(unknown):
    api = config_map()
    with api.editing(record.DETAILS_KEY) as details:
        details["abandoned"]["cpu09"] |= unknown
    record.update(api, lambda found: found.edited(zone_label="rack"))
    found = record.read(api)
    assert found.policy_of_abandoned("cpu09") == Removal(drain_timeout=300, allow_volume_loss=True)
    assert found.unknown_in_policy_of("cpu09") == list(unknown)
    assert found.details.abandoned["cpu09"].items() >= unknown.items()


@pytest.mark.parametrize(
    "unknown",
    [
        {"priority": 1},
        {"removal": {"patience": "1h"}},
        {"removal": {"ignore_jobs": 1}},
        {"removal": {"max_nodes": "3/day"}},
        {"busy_nodes": "preempt"},
        {"until": "+3d"},
        {"timezone": "Mars/Olympus"},
        {"schedule": [{"start": "@sunrise", "duration": "1h", "size": 1}]},
        {"schedule": [{"start": "0 0 * * *", "duration": "1w", "size": 1}]},
        {"exclude": {"rack": "r1"}},
        {"taints": [{"key": "a"}]},
    ],
    ids=str,
)
def test_unknown_inputs_of_another_stack_are_carried_along_and_not_guessed_at(unknown):
    api = config_map()
    token = record.read(api).pools["gpu01"]
    with api.editing(record.DETAILS_KEY) as details:
        details["holders"][token]["inputs"] |= unknown
    record.update(api, lambda found: found.edited(zone_label="rack"))
    found = record.read(api)
    assert [key for key in found.holders if found.spec_of(key) is None] == [token]
    assert found.details.holders[token].inputs.items() >= unknown.items()


@pytest.mark.parametrize(
    "unknown", [{"power": 1}, {"stacks": {"*": {"cpus": 1}}}, {"batch_floor": {"gpu": "half"}}], ids=str
)
def test_an_unknown_limit_is_never_passed_over(unknown):
    api = config_map()
    with api.editing(record.DETAILS_KEY) as details:
        details["limits"] |= unknown
    with pytest.raises(stored.NewerFormatError):
        _ = record.read(api).limits


def test_inputs_are_read_once_for_each_record():
    found = record.read(config_map())
    token = found.pools["gpu01"]
    assert found.spec_of(token) is found.spec_of(token)
    details = found.details.holders[token].model_copy(update={"inputs": {"name": "other"}})
    assert found.with_details(holders={token: details}).spec_of(token).name == "other"


@pytest.mark.parametrize("key", [record.KEY, record.DETAILS_KEY])
@pytest.mark.parametrize(
    ("change", "error"), [({"format": 2}, stored.NewerFormatError), ({"holders": {"a": []}}, SpurError)], ids=str
)
def test_a_newer_or_damaged_part_is_refused_by_name(key, change, error):
    api = config_map()
    with api.editing(key) as data:
        data |= change
    with pytest.raises(error, match=key):
        record.read(api)
