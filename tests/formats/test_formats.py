"""What each release stored must open whole. Never edit a sample: add a directory for a new format.

Each directory has a program, the stack's state once that was applied, and a snapshot of the site with the owner record
and the Nodes' annotations in it. gpu02 was down when it was excluded, and so is leaving.

Release 0.2 (commit 7320c37) wrote `2-release-0.2` against the sandbox. There cpu09 was down when its pool was deleted,
and so is abandoned, and `claims.json` has five claims of another program. Secrets and source positions are left out.

Release 0.3 wrote `3-release-0.3` in the same way. There a GPU of gpu03 failed, and then one round of `reconcile`
started the timers of `autoscale` and `repair`. `objects.json` also has a month of the history.
"""

import base64
import json
import pickle
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.kubernetes import decode, history, record
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim, Receipt
from pulumi_spur_provider.plan.syntax.hostlist import fold
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning
from pulumi_spur_provider.plan.workloads.placement_spec import Placement
from pulumi_spur_provider.run import snapshot
from support.record import FakeRecordApi

each_format = pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)
BEFORE_REMOVALS = ("1", "2", "2-loans", "2-release-0.2")  # their stacks have no `Removal` resources
RETIRED = (
    "declined",  # it held a node back until a later pool had been planned, which every wipe waits for
    "is_timed",  # each step has its cause
    "leaving",  # the owner record has these as abandoned nodes
)
PLANS = {"Cluster": ClusterClaim, "Pool": PoolClaim, "ZonePinning": Pinning, "Placement": Placement}


def holds(whole, part):
    """Later formats may add fields."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items() if key not in ("format", *RETIRED))
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@each_format
def test_the_state_and_the_snapshot_give_a_preview_that_changes_no_member(sample, engine, tmp_path):
    stack = engine(None).program((sample / "program.txt").read_text())
    state = json.loads((sample / "state.json").read_text())
    state["deployment"]["secrets_providers"] = stack.exported().get("secrets_providers")
    fresh = json.loads((sample / "snapshot.json").read_text()) | {"taken_at": datetime.now(timezone.utc).isoformat()}
    for name, content in (("state.json", state), ("snapshot.json", fresh)):
        (tmp_path / name).write_text(json.dumps(content))
    stack.run("stack", "import", "--file", str(tmp_path / "state.json"))
    stack.environment["SPUR_SNAPSHOT"] = str(tmp_path / "snapshot.json")
    preview = json.loads(stack.preview("--json"))
    steps = [step for step in preview["steps"] if step["op"] != "same"]
    expected = Counter({("create", "Removal"): 3} if sample.name in BEFORE_REMOVALS else {})
    if sample.name == "1":  # its entries in the owner record get their details
        expected.update(
            ("update", f"{kind}{part}") for kind in ("Cluster", "Pool", "Pool") for part in ("Claim", "Membership")
        )
    assert Counter((step["op"], step["newState"]["type"].rpartition(":")[2]) for step in steps) == expected
    for step in steps:
        assert step["op"] == "create" or step["newState"]["inputs"].get("members") == step["oldState"]["inputs"].get(
            "members"
        )
    assert any("gpu02 is leaving" in each["message"] for each in preview["diagnostics"])


@each_format
def test_nothing_is_lost_and_every_stored_provider_is_still_there(sample):
    resources = json.loads((sample / "state.json").read_text())["deployment"]["resources"]
    ours = {r["urn"]: (r["type"].rpartition(":")[2], r["outputs"]) for r in resources if "dynamic/spur:" in r["type"]}
    assert len(ours) == (9 if sample.name in BEFORE_REMOVALS else 12)
    for kind, outputs in ours.values():
        assert pickle.loads(base64.b64decode(outputs["__provider"])).delete
        plan = next((plan for prefix, plan in PLANS.items() if kind.startswith(prefix)), None)
        for key, document in ((keys.PLAN, plan), (keys.RECEIPT, Receipt)):
            if outputs.get(key):
                assert holds(json.loads(stored.load(document, outputs[key], key).dump()), json.loads(outputs[key]))
    taken = sample / "snapshot.json"
    assert holds(json.loads(snapshot.read(str(taken)).text()), json.loads(taken.read_text()))


def test_a_pinning_of_the_second_format_keeps_its_overrides():
    text = (Path(__file__).parent / "pinning-2.json").read_text()
    pinning = stored.load(Pinning, text, "the sample")
    assert holds(json.loads(pinning.dump()), json.loads(text))
    assert pinning.pods == {"0-0": "a", "0-1": "d"}


@each_format
def test_the_owner_record_and_a_node_as_kubernetes_holds_them(sample):
    objects = json.loads((sample / "objects.json").read_text())
    api = FakeRecordApi(objects["ConfigMap"])
    owners = record.read(api)
    assert {owners.holders[owners.pools[name]].name for name in ("svc4", "cpu02")} == {"general"}
    assert owners.owners["svc4"] == owners.cluster
    assert decode.marks(objects["Node"]).taints == ("amd.com/gpu:NoSchedule",)
    assert objects["Node"]["metadata"]["labels"]["pulumi-spur/claim"] == owners.owners["gpu01"]
    if sample.name != "1":
        assert owners.spec_of(owners.owners["gpu01"]).removal.max_nodes == "50%"
        assert record.read_with_node_names(api)[1].of("gpu01") == objects["Node"]["metadata"]["name"] == "host-17"


def test_the_record_keeps_terms_limits_and_since_when():
    objects = json.loads((Path(__file__).parent / "2-loans/objects.json").read_text())
    owners = record.read(FakeRecordApi(objects["ConfigMap"]))
    token = owners.pools["gpu01"]
    spec = owners.spec_of(token)
    assert (spec.reason, spec.until, spec.schedule[0].duration) == ("a sample", "2999-01-01T00:00:00+01:00", 86400)
    assert (owners.limits.batch_floor, owners.limits.quota_of("any").nodes) == ({"gpu": "50%"}, 8)
    assert owners.since[token, "gpu01"] < owners.since[token, "gpu03"]
    assert not owners.details.holders[owners.pools["cpu02"]].allows_takeover_by("any")


def test_the_record_keeps_autoscale_repair_their_timers_and_the_history():
    objects = json.loads((Path(__file__).parent / "3-release-0.3/objects.json").read_text())
    by_path = {
        f"{record.COLLECTION}/{each['metadata']['name']}": each for each in (objects["ConfigMap"], objects["month"])
    }
    found = history.read(SimpleNamespace(get=by_path.get))
    assert [(each.action, fold(each.nodes), each.taker.pool) for each in found.entries] == [
        ("lend", "svc[1,4]", None),
        ("lend", "cpu02", "general"),
        ("move", "svc4", "general"),
        ("lend", "gpu[01-02]", "training"),
        ("lend", "gpu03", "training"),
    ]
    assert found.complete_since == 0
    owners = record.read(FakeRecordApi(objects["ConfigMap"]))
    token = owners.pools["gpu01"]
    spec = owners.spec_of(token)
    assert (spec.autoscale.max, spec.autoscale.hold, spec.autoscale.spare) == (3, 4 * 3600, 0)
    assert (spec.repair.after, spec.repair.max_unhealthy, spec.repair.replace_drained) == (3600, 2, True)
    assert owners.timers_of(token) == {"spare 2": 1798780699, "unhealthy gpu03": 1798780699}
    assert owners.details.holders[token].why_releasing == {"edit": {"excluded": {"gpu02"}}}
    assert (owners.limits.batch_floor, owners.limits.quota_of("any").nodes) == ({"gpu": 1}, 8)
