import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.model.objects import NodeObject, StorageClass, Volume
from pulumi_spur_provider.plan.scheduling import hosting
from pulumi_spur_provider.plan.scheduling.hosting import Host
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.labels import ZONE
from pulumi_spur_provider.plan.workloads.pinning import plan_pinning
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning, PinningSpec
from pulumi_spur_provider.plan.workloads.pinning_surroundings import Surroundings
from support import plans
from support.plans import Outcome

HOSTS = {f"n-{zone}": Host(f"n-{zone}", {ZONE: zone, "kubernetes.io/hostname": f"n-{zone}"}) for zone in "abcd"}
LOCAL = StorageClass("local", waits_for_pod=True, default=True)
STORAGE = {"claim_name": "data-{shard}-{node}"}
REQUIRED = "required_during_scheduling_ignored_during_execution"


def pin(before=None, hosts=HOSTS, volumes=(), classes=(LOCAL,), **given):
    report = Report()
    spec = inputs.parse(PinningSpec, {"zones": ["a", "b", "c"], "shards": 3, "replicas_per_shard": 1} | given, report)
    plan = spec and Pinning(spec=spec)
    if plan:
        plan_pinning(plan, before, Surroundings(hosts, volumes, classes), report)
    return Outcome(plan, report)


def node_affinity(*terms):
    return {"node_affinity": {REQUIRED: {"node_selector_terms": [{"match_expressions": list(t)} for t in terms]}}}


def zone(operator, *values):
    return {"key": ZONE, "operator": operator, "values": list(values)}


def named(key):
    return {"key": key, "operator": "In", "values": ["n-a"]}


def test_the_formula():
    outcome = pin()
    assert outcome.accepted.pods == {"0-0": "a", "0-1": "b", "1-0": "b", "1-1": "c", "2-0": "c", "2-1": "a"}
    assert not outcome.warnings
    assert list(pin(zones="a,b,c,d", shards=2).accepted.pods.values()) == ["a", "b", "b", "c"]


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
def test_growth_moves_no_pod_and_zone_loss_is_what_it_says(zones, shards, replicas, more_shards, more_replicas):
    before = pin(zones=list("abcd"[:zones]), shards=shards, replicas_per_shard=replicas).accepted
    after = pin(
        before, zones=before.spec.zones, shards=shards + more_shards, replicas_per_shard=replicas + more_replicas
    )
    assert before.pods.items() <= after.accepted.pods.items()
    assert before.zone_loss == {
        lost: [s for s in range(shards) if all(before.zones[s, n] == lost for n in range(replicas + 1))]
        for lost in before.spec.zones
    }


@pytest.mark.parametrize(
    ("given", "input", "fact"),
    [
        ({"zones": []}, "zones", "1 to 32"),
        ({"zones": [f"z{n}" for n in range(33)]}, "zones", "1 to 32"),
        ({"zones": ["a", "a"]}, "zones", "more than once"),
        ({"zones": ["a", ""]}, "zones", "blank"),
        ({"zones": ["a", "-b"]}, "zones", "label value"),
        ({"zones": ["a", "z" * 64]}, "zones", "label value"),
        ({"shards": 0}, "shards", "range"),
        ({"shards": 1_000_000}, "shards", "range"),
        ({"affinity": {"node_affinity": {REQUIRED: "a"}}}, "affinity", "pod spec"),
        ({"storage": {"claim_name": "{pod}"}}, "storage.claim_name", "Kubernetes name"),
    ],
)
def test_invalid_inputs(given, input, fact):
    (error,) = pin(**given).report.errors
    assert (error.code, error.input) == ("invalid-input", input)
    assert fact in str(error)


BY_FIELD = {"node_affinity": {REQUIRED: {"node_selector_terms": [{"match_fields": [named("metadata.name")]}]}}}


def volume(pod, **where):
    return {"storage": STORAGE, "volumes": [Volume("v", f"default/data-{pod}", **where)]}


def apart(**term):
    return {"affinity": {"pod_anti_affinity": {REQUIRED: [term]}}}


@pytest.mark.parametrize(
    ("given", "code", "facts"),
    [
        ({"shards": 5000, "replicas_per_shard": 5000}, "too-many-pods", ["10,000"]),
        ({"zone_spread": "Preferred"}, "zone-spread-conflict", ["Preferred"]),
        (
            {"zone_spread": {"shard": {"mode": "Disabled"}, "pods": {"mode": "Required"}}},
            "zone-spread-conflict",
            ["Required"],
        ),
        ({"node_selector": {ZONE: "a"}}, "node-selector-sets-zone", []),
        ({"affinity": node_affinity([zone("In", "a", "b")])}, "affinity-excludes-zone", ["zone c", "1-1, 2-0"]),
        ({"affinity": node_affinity([zone("NotIn", "a")])}, "affinity-excludes-zone", ["zone a"]),
        (apart(topology_key=ZONE), "zone-anti-affinity-conflict", ["2 in zone a"]),
        ({"affinity": node_affinity([named("kubernetes.io/hostname")])}, "affinity-excludes-zone", ["zone b"]),
        ({"affinity": BY_FIELD}, "affinity-excludes-zone", ["zone b"]),
        (
            {"topology_spread_constraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]},
            "zone-spread-conflict",
            [],
        ),
        ({"zones": ["a", "b", "e"]}, "zone-has-no-node", ['"e"']),
        ({"storage": {"claim_name": "data-{shard}"}}, "volume-claim-shared", []),
        (volume("0-1", zones=("a",)), "volume-in-wrong-zone", ["pod 0-1", "zone b"]),
        (volume("0-0", nodes=("n-c",)), "volume-in-wrong-zone", ["v in zone c"]),
        ({"storage": STORAGE, "classes": [StorageClass("fast", False, True)]}, "immediate-volume-binding", ['"fast"']),
    ],
)
def test_errors(given, code, facts):
    (error,) = pin(**given).report.errors
    assert error.code == code
    assert [fact for fact in facts if fact not in error.summary] == []


@pytest.mark.parametrize(
    ("given", "warnings"),
    [
        ({"zone_spread": "Disabled", "affinity": node_affinity([zone("In", "a")], [zone("In", "b", "c")])}, {}),
        ({"topology_spread_constraints": [{"topology_key": "kubernetes.io/hostname"}]}, {}),
        (apart(topology_key=ZONE, match_label_keys=["shard"]), {}),
        (volume("0-1", zones=("b",)), {}),
        ({"storage": STORAGE, "volumes": [Volume("v", "other/data-0-1", zones=("a",))]}, {}),
        ({"replicas_per_shard": 0}, {"shard-in-one-zone": ""}),
        (apart(topology_key=ZONE, namespaces=["x"]), {"zone-anti-affinity-conflict": ""}),
        ({"shards": 4}, {"primaries-share-zone": ""}),
        ({"storage": STORAGE, "volumes": None}, {"volumes-not-checked": ""}),
        ({"node_selector": {"disk": "ssd"}}, {"zone-lacks-labels": "n-a,n-b,n-c"}),
    ],
)
def test_what_is_allowed(given, warnings):
    outcome = pin(**given)
    assert (outcome.errors, outcome.warnings) == ({}, warnings)


def test_an_edit_of_zones_lists_the_moves_and_the_stranded_volumes_but_off_and_on_is_allowed():
    before = pin(storage=STORAGE).accepted
    swapped = pin(before, zones=["a", "c", "b"], storage=STORAGE, volumes=[Volume("v", "default/data-1-0")])
    assert list(swapped.errors) == list(pin(before, zones=["a", "b", "c", "d"]).errors) == ["zones-changed"]
    assert ": 0-1 (b to c), 1-0 (b to c), 1-1 (c to b), 2-0 (c to b)." in swapped.error
    assert ": default/data-1-0 (in b)." in swapped.error
    off = pin(before, zones=None).accepted
    assert off.pods == {}
    assert pin(off, zones=["c", "b"]).accepted.pods["0-0"] == "c"


@pytest.mark.parametrize(
    ("given", "code", "parts"),
    [
        ({"zones": ["a", "x", "y"]}, "zone-has-no-node", ['"x", "y"']),
        ({"replicas_per_shard": 0}, "shard-in-one-zone", ["zone a", "zone b", "zone c"]),
        ({"affinity": node_affinity([named("kubernetes.io/hostname")])}, "affinity-excludes-zone", ["zone b or c"]),
        (
            {"storage": STORAGE, "volumes": [Volume("v", f"default/data-{n}-0", zones=("d",)) for n in range(3)]},
            "volume-in-wrong-zone",
            ["data-0-0", "data-1-0", "data-2-0"],
        ),
    ],
)
def test_like_problems_share_one_diagnostic(given, code, parts):
    report = pin(**given).report
    (diagnostic,) = report.errors + report.warnings
    assert diagnostic.code == code
    assert all(part in diagnostic.summary for part in parts)


@pytest.mark.parametrize(
    ("given", "rule"),
    [
        ({"affinity": {"pod_anti_affinity": {REQUIRED: [{"topology_key": "rack"}]}}}, "pod anti-affinity by rack"),
        ({"affinity": {"pod_affinity": {REQUIRED: [{"topology_key": "rack"}]}}}, "pod affinity by rack"),
        ({"topology_spread_constraints": [{"topology_key": "rack"}]}, "spread over rack"),
    ],
)
def test_a_required_constraint_that_is_not_checked_is_named(given, rule):
    (note,) = pin(**given).report.notes
    assert note.code == "constraints-not-checked"
    assert rule in note.summary


def test_a_preference_is_not_named():
    preferred = [{"topology_key": "rack", "when_unsatisfiable": "ScheduleAnyway"}]
    assert not pin(topology_spread_constraints=preferred).notes


def test_pods_that_must_be_apart_need_as_many_nodes_in_their_zone():
    key = "kubernetes.io/hostname"
    assert list(pin(**apart(topology_key=key)).warnings) == ["too-few-nodes-apart"]
    assert not pin(**apart(topology_key=key, match_label_keys=["shard"])).warnings


def test_a_zone_that_this_same_update_empties():
    pool = plans.pool(partition="gpu", size=3).accepted
    today = plans.running(plans.fleet(), plans.HOME, pool)
    shrunk = plans.pool(today, pool, partition="gpu", size=2).accepted
    live = {name: NodeObject({ZONE: member.zone, "pulumi-spur/pool": "p"}) for name, member in pool.members.items()}
    before = pin(hosts=hosting.of_pool(pool, today, live)).accepted
    for hosts in (hosting.of_pool(shrunk, today, live), hosting.of_cluster(plans.HOME, [shrunk], today, live)):
        (error,) = pin(before, hosts).report.errors
        assert error.code == "zone-has-no-node"
        assert '"c"' in error.summary
