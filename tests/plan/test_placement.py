from collections import Counter

import pytest

from pulumi_spur_provider.plan.model.objects import NodeObject
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.scheduling import hosting
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.labels import Requirement, Taint
from pulumi_spur_provider.plan.workloads.placement import plan_placement
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec, Target
from support import plans
from support.plans import HOME, Outcome

GENERAL = plans.pool(name="general", partition="batch", size=3, labels={"disk": "ssd"}).accepted
TRAINING = plans.pool(name="training", partition="gpu", size=2, taints="amd.com/gpu:NoSchedule").accepted
RUNNING = plans.running(plans.fleet(), HOME, GENERAL, TRAINING)
NO_ROOM = {"insufficient-capacity": "cpu[1-3]"}


def nodes(cpu=32_000, slots=110, **more):
    allocatable = {"cpu": cpu, "memory": 128 << 30, "pods": slots}
    return {name: NodeObject(allocatable=allocatable, **more) for name in GENERAL.members}


def daemon(cpu, node="", **more):
    return Pod("x", "agent", node, controller="DaemonSet", requests=(cpu, 0, 0), workload="DaemonSet x/agent", **more)


def place(services, before=None, pools=(GENERAL, TRAINING), on=RUNNING, live=None, pods=(), daemons=(), **given):
    report = Report()
    spec = inputs.parse(PlacementSpec, {"services": services} | given, report)
    hosts = {name: host for pool in pools for name, host in hosting.of_pool(pool, on, live or {}).items()}
    targets = {pool.spec.name: Target(node_type=pool.spec.type_name, taints=pool.taints) for pool in pools}
    plan = spec and Placement(spec=spec, name="services", pools=targets)
    plan = plan and plan_placement(plan, before, hosts, pods, report, daemons)
    return Outcome(plan, report)


def test_types_anti_affinity_and_utilization():
    plan = place(
        {
            "api": {"cpu": 4, "memory": "8Gi", "replicas": 3, "anti_affinity_group": "api"},
            "llm": {"node_type": "training", "cpu": "32", "memory": "200Gi", "gpus": 8},
        },
        reserve={"cpu": "16"},
    ).accepted
    assert plan.assignments == {"api-0": "cpu1", "api-1": "cpu2", "api-2": "cpu3", "llm-0": "gpu01"}
    assert plan.utilization["cpu1"] == {"cpu": 0.25, "memory": 0.062, "gpus": 0.0}
    assert plan.utilization["gpu01"]["gpus"] == 1


def test_it_packs_so_that_a_later_large_service_fits_and_nothing_moves():
    small = {"small": {"cpu": 8, "replicas": 6}}
    before = place(small).accepted
    after = place(small | {"large": {"cpu": 32}}, before).accepted
    assert before.assignments.items() <= after.assignments.items()


def test_a_newcomer_moves_a_service_only_if_nothing_else_fits_and_says_so():
    spread = {"a": {"cpu": 4, "replicas": 3, "anti_affinity_group": "a"}}
    before = place(spread).accepted
    outcome = place(spread | {"large": {"cpu": 32}}, before)
    assert len(before.assignments.items() - outcome.accepted.assignments.items()) == 1
    assert list(outcome.notes) == ["replicas-moved"]


def test_a_service_moves_when_its_node_loses_the_type_or_leaves_but_not_when_it_is_down():
    services = {"api": {"node_type": "general", "cpu": 1}}
    before = place(services).accepted
    assert before.assignments == {"api-0": "cpu1"}
    others = {name: member for name, member in GENERAL.members.items() if name != "cpu1"}
    for members in (others, others | {"cpu1": GENERAL.members["cpu1"].but(matches=False)}):
        assert place(services, before, [GENERAL.model_copy(update={"members": members})]).accepted.assignments == {
            "api-0": "cpu2"
        }

    down = plans.running(plans.fleet(missing="cpu1"), HOME, GENERAL, TRAINING)
    outcome = place(services | {"new": {"cpu": 1}}, before, on=down)
    assert outcome.accepted.assignments == {"api-0": "cpu1", "new-0": "cpu2"}
    assert outcome.warnings == {"planned-node-not-ready": "cpu1"}


def test_a_label_that_others_set_counts_and_is_not_gone_while_it_cannot_be_read():
    services = {"api": {"node_selector": "cpu-model=new"}}
    before = place(services, live={"cpu2": NodeObject({"cpu-model": "new"})}).accepted
    assert place(services, before).accepted.assignments == {"api-0": "cpu2"}
    assert place(services, before, live={"cpu2": NodeObject()}).errors == {"no-node-has-label": "cpu[1-3]"}


def test_other_peoples_pods_count_but_push_nothing_out_and_our_own_do_not():
    services = {"api": {"cpu": 20}}
    theirs, ours = (Pod("x", "y", "cpu1", requests=(20_000, 0, 0), placement=owner) for owner in (None, "services"))
    assert place(services, pods=[theirs]).accepted.assignments == {"api-0": "cpu2"}
    before = place(services, pods=[ours]).accepted
    assert before.assignments == {"api-0": "cpu1"}
    crowded = place(services, before, pods=[theirs])
    assert crowded.accepted == before
    assert crowded.warnings == {"node-overcommitted": "cpu1"}


@pytest.mark.parametrize(
    ("service", "more", "errors", "facts"),
    [
        ({"node_type": "trainig"}, {}, {"unknown-node-type": ""}, ['"trainig"', '"training"?']),
        ({"node_selector": "disk=hdd"}, {}, {"no-node-has-label": "cpu[1-3]"}, ["disk=hdd"]),
        ({}, {"pools": [TRAINING]}, {"all-pools-tainted": ""}, []),
        ({}, {"live": nodes(cordoned=True)}, {"no-ready-node": "cpu[1-3]"}, ["cordoned"]),
        ({"memory": "200Gi"}, {}, NO_ROOM, ["200Gi", "128Gi", "72Gi", "would not help"]),
        ({"gpus": 1}, {}, NO_ROOM, ["1 GPU short"]),
        ({"cpu": 16, "replicas": 10}, {}, NO_ROOM, ["160 CPU", "64 CPU", "two more nodes in pool general"]),
        ({"cpu": 20, "replicas": 4}, {}, NO_ROOM, ["s-3", "8 CPU", "one more node in pool general"]),
        ({"cpu": 31}, {"reserve": {"cpu": 2}}, NO_ROOM, [" 1 CPU"]),
        ({"cpu": "10m", "replicas": 335}, {}, NO_ROOM, ["335 pod slots", " 5 pod slots", "one more node"]),
        (
            {},
            {"live": nodes(taints=(Taint("theirs", "NoSchedule"),))},
            {"no-ready-node": "cpu[1-3]"},
            ["theirs:NoSchedule"],
        ),
        ({"replicas": 1_000_000}, {}, {"too-many-replicas": ""}, ["50,000"]),
        ({"memroy": "1Gi"}, {}, {"unknown-input": ""}, ['"services.s.memroy"', '"memory"?']),
        ({"cpu": "500M"}, {}, {"invalid-input": ""}, ['"500m"']),
    ],
)
def test_a_failure_says_what_is_short_and_what_would_fix_it(service, more, errors, facts):
    outcome = place({"s": service}, **more)
    assert outcome.errors == errors
    assert [fact for fact in facts if fact not in outcome.error] == []


def test_services_with_the_same_problem_share_one_diagnostic():
    (error,) = place({name: {"node_selector": "disk=hdd"} for name in "ab"}).report.errors
    assert (error.code, error.input, error.nodes) == ("no-node-has-label", "services", {"cpu1", "cpu2", "cpu3"})
    assert '"a", "b"' in error.summary


def test_the_architecture_passes_until_a_kubelet_has_said_it():
    service = {"a": {"node_selector": {"kubernetes.io/arch": "amd64"}}}
    assert place(service).accepted.assignments == {"a-0": "cpu1"}
    arm = {name: NodeObject({"kubernetes.io/arch": "arm64"}) for name in GENERAL.members}
    assert place(service, live=arm).errors == {"no-node-has-label": "cpu[1-3]"}


def test_a_diff_shows_the_pools_types_and_taints():
    assert place({}).accepted.node_types == {"general": "general", "training": "training, amd.com/gpu:NoSchedule"}


@pytest.mark.parametrize(("live", "most"), [({}, 110), (nodes(slots=50), 50)])
def test_a_node_holds_110_pods_or_what_its_node_says(live, most):
    plan = place({"tiny": {"cpu": "10m", "replicas": 115}}, live=live).accepted
    assert len(plan.assignments) == 115
    assert max(Counter(plan.assignments.values()).values()) == most


@pytest.mark.parametrize(
    ("site", "largest"),
    [
        ({"live": nodes(31_000)}, 31),
        ({"live": {"cpu1": nodes(31_000)["cpu1"]}}, 31),  # the others are like it
        ({"daemons": [daemon(2000)]}, 30),
        ({"daemons": [daemon(2000, affinity=((Requirement("disk", "In", ("hdd",)),),))]}, 32),
        ({"daemons": [daemon(2000)], "pods": [daemon(2000, name) for name in GENERAL.members]}, 30),
        ({"live": nodes(31_000), "daemons": [daemon(2000)], "reserve": {"cpu": 2}}, 29),
        ({"live": nodes(31_000), "pods": [daemon(2000, name) for name in GENERAL.members], "reserve": {"cpu": 4}}, 28),
    ],
)
def test_the_larger_of_the_reserve_and_what_kubernetes_takes_is_taken_off(site, largest):
    assert place({"a": {"cpu": largest}}, **site).accepted.assignments
    assert place({"a": {"cpu": largest + 1}}, **site).errors == NO_ROOM


@pytest.mark.parametrize("site", [{"live": nodes(31_000)}, {"live": nodes(slots=1)}, {"daemons": [daemon(2000)]}])
def test_new_knowledge_only_warns_of_replicas_that_are_planned_already(site):
    services = {"a": {"cpu": 16, "replicas": 6}}
    before = place(services).accepted
    outcome = place(services, before, **site)
    assert outcome.accepted == before
    assert [each.code for each in outcome.report.warnings] == ["node-overcommitted"]


def test_daemon_sets_that_cannot_be_listed_are_said_not_to_be_counted():
    assert place({}, pools=[GENERAL], daemons=None).notes == {"daemon-sets-unchecked": "cpu[1-3]"}
    assert not place({}, pools=[GENERAL], live=nodes(), daemons=None).notes
