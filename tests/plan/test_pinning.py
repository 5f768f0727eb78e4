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
    assert outcome.warning == ""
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
    ("given", "message"),
    [
        ({"zones": []}, "takes 1 to 32"),
        ({"zones": [f"z{n}" for n in range(33)]}, "takes 1 to 32"),
        ({"zones": ["a", "a"]}, 'lists "a" more than once'),
        ({"zones": ["a", ""]}, "is blank"),
        ({"zones": ["a", "-b"]}, "is not a Kubernetes label value"),
        ({"zones": ["a", "z" * 64]}, "is not a Kubernetes label value"),
        ({"shards": 0}, "out of range"),
        ({"shards": 1_000_000}, "out of range"),
        ({"shards": 5000, "replicas_per_shard": 5000}, "the limit is 10,000"),
        ({"zone_spread": "Preferred"}, "zone_spread is Preferred"),
        ({"zone_spread": {"shard": {"mode": "Disabled"}, "pods": {"mode": "Required"}}}, "zone_spread is Required"),
        ({"node_selector": {ZONE: "a"}}, "even if its value agrees"),
        ({"affinity": node_affinity([zone("In", "a", "b")])}, "rules out zone c of pods 1-1, 2-0"),
        ({"affinity": node_affinity([zone("NotIn", "a")])}, "rules out zone a"),
        ({"affinity": {"pod_anti_affinity": {REQUIRED: [{"topology_key": ZONE}]}}}, "pinning puts 2 in zone a"),
        ({"affinity": node_affinity([named("kubernetes.io/hostname")])}, "none of them is in zone b"),
        (
            {
                "affinity": {
                    "node_affinity": {REQUIRED: {"node_selector_terms": [{"match_fields": [named("metadata.name")]}]}}
                }
            },
            "none of them is in zone b",
        ),
        ({"affinity": {"node_affinity": {REQUIRED: "a"}}}, "not laid out as in a pod spec"),
        (
            {"topology_spread_constraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]},
            "one zone to choose",
        ),
        ({"zones": ["a", "b", "e"]}, 'zone "e" has no node in the cluster'),
        ({"storage": {"claim_name": "data-{shard}"}}, "gives several pods one claim"),
        ({"storage": {"claim_name": "{pod}"}}, "does not give a Kubernetes name"),
        (
            {"storage": STORAGE, "volumes": [Volume("v", "default/data-0-1", zones=("a",))]},
            "pod 0-1 is pinned to zone b",
        ),
        ({"storage": STORAGE, "volumes": [Volume("v", "default/data-0-0", nodes=("n-c",))]}, "bound to volume v in c"),
        ({"storage": STORAGE, "classes": [StorageClass("fast", False, True)]}, '"fast" has Immediate binding'),
    ],
)
def test_errors(given, message):
    assert message in pin(**given).error


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"zone_spread": "Disabled", "affinity": node_affinity([zone("In", "a")], [zone("In", "b", "c")])}, ""),
        ({"topology_spread_constraints": [{"topology_key": "kubernetes.io/hostname"}]}, ""),
        ({"affinity": {"pod_anti_affinity": {REQUIRED: [{"topology_key": ZONE, "match_label_keys": ["shard"]}]}}}, ""),
        ({"storage": STORAGE, "volumes": [Volume("v", "default/data-0-1", zones=("b",))]}, ""),
        ({"storage": STORAGE, "volumes": [Volume("v", "other/data-0-1", zones=("a",))]}, ""),
        ({"replicas_per_shard": 0}, "losing zone a loses every copy of shard 0"),
        ({"affinity": {"pod_anti_affinity": {REQUIRED: [{"topology_key": ZONE, "namespaces": ["x"]}]}}}, "puts 2 in"),
        ({"shards": 4}, "some primaries share a zone"),
        ({"storage": STORAGE, "volumes": None}, "volumes could not be checked"),
        ({"node_selector": {"disk": "ssd"}}, "no node in zone a, b or c has the labels yet"),
    ],
)
def test_what_is_allowed(given, warning):
    outcome = pin(**given)
    assert not outcome.error
    assert warning in outcome.warning if warning else not outcome.warning


def test_an_edit_of_zones_lists_the_moves_and_the_stranded_volumes_but_off_and_on_is_allowed():
    before = pin(storage=STORAGE).accepted
    error = pin(before, zones=["a", "c", "b"], storage=STORAGE, volumes=[Volume("v", "default/data-1-0")]).error
    assert "would move: 0-1 (b to c), 1-0 (b to c), 1-1 (c to b), 2-0 (c to b)." in error
    assert "would be stranded: default/data-1-0 (in b)." in error
    assert "zones cannot change" in pin(before, zones=["a", "b", "c", "d"]).error
    off = pin(before, zones=None).accepted
    assert off.pods == {}
    assert pin(off, zones=["c", "b"]).accepted.pods["0-0"] == "c"


@pytest.mark.parametrize(
    ("given", "code", "parts"),
    [
        ({"zones": ["a", "x", "y"]}, "zone-has-no-node", ['zones "x", "y" have no node']),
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
    assert f"did not check the required {rule}" in pin(**given).note


def test_a_preference_is_not_named():
    preferred = [{"topology_key": "rack", "when_unsatisfiable": "ScheduleAnyway"}]
    assert pin(topology_spread_constraints=preferred).note == ""


def test_pods_that_must_be_apart_need_as_many_nodes_in_their_zone():
    term = {"topology_key": "kubernetes.io/hostname"}
    assert "zone a has 1 value for 2 pods" in pin(affinity={"pod_anti_affinity": {REQUIRED: [term]}}).warning
    assert pin(affinity={"pod_anti_affinity": {REQUIRED: [term | {"match_label_keys": ["shard"]}]}}).warning == ""


def test_a_zone_that_this_same_update_empties():
    pool = plans.pool(partition="gpu", size=3).accepted
    today = plans.running(plans.fleet(), plans.HOME, pool)
    shrunk = plans.pool(today, pool, partition="gpu", size=2).accepted
    live = {name: NodeObject({ZONE: member.zone, "pulumi-spur/pool": "p"}) for name, member in pool.members.items()}
    before = pin(hosts=hosting.of_pool(pool, today, live)).accepted
    for hosts in (hosting.of_pool(shrunk, today, live), hosting.of_cluster(plans.HOME, [shrunk], today, live)):
        assert 'zone "c" has no node' in pin(before, hosts).error
