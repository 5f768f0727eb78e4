"""What a preview says of selections, pinnings, placements and evictions, and what a review says of steps."""

from dataclasses import replace

from cli.test_review import review
from cli.test_review_reasons import preview_of
from plan.test_pinning import STORAGE, apart, named, node_affinity, pin, volume, zone
from plan.test_pinning_moves import ALONE, MOVE, edit
from plan.test_placement import GENERAL, RUNNING, TRAINING, nodes, place
from pulumi_spur_provider.plan.model import constraints
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen, StorageClass, Volume, Workloads
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.scheduling import evictions
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.labels import HOSTNAME, POOL, ZONE
from support import plans, wording


def shown(subject, outcomes):
    return {title: wording.shown(outcome.report, subject) for title, outcome in outcomes.items()}


def test_selections():
    outcomes = {
        "A misspelt node": plans.pool(nodes="gpu1"),
        "A misspelt partition": plans.pool(partition="gpus"),
        "A selector that matches nothing": plans.pool(selector={"zone": ["A", "x"]}),
        "One misspelt value of a selector": plans.pool(selector={"kind": "gpu", "zone": ["a", "B"]}),
        "A requirement that no node meets": plans.pool(partition="gpu", requires={"min_gpus": 16}),
        "A label to pack by that no node has": plans.pool(partition="gpu", size=2, pack_by="rack"),
    }
    wording.check("selections", shown('pool "p"', outcomes))


def test_pinnings():
    stored = pin(storage=STORAGE).accepted
    outcomes = {
        "A zone with no node": pin(zones="a,b,e"),
        "An edit of zones": pin(stored, zones="a,c,b", storage=STORAGE, volumes=[Volume("v", "default/data-1-0")]),
        "An affinity that rules out a zone": pin(affinity=node_affinity([zone("In", "a", "b")])),
        "An affinity that names nodes": pin(affinity=node_affinity([named(HOSTNAME)])),
        "An anti-affinity by zone": pin(**apart(topology_key=ZONE)),
        "Too few nodes to keep pods apart": pin(**apart(topology_key=HOSTNAME)),
        "A label that no node has yet": pin(node_selector={"disk": "ssd"}),
        "A volume in another zone": pin(**volume("0-1", zones=("a",))),
        "A StorageClass that binds at once": pin(storage=STORAGE, classes=[StorageClass("fast", False, True)]),
        "No replicas": pin(replicas_per_shard=0),
        "An override for no pod": edit({}, {"overrides": {"2-0": "a"}}),
        "A copy moves": edit({}, MOVE),
        "A copy moves while the other is down": edit({}, MOVE, down=["0-0"]),
        "Two copies move": edit({}, {"overrides": {"0-0": "e", "0-1": "d"}}),
        "The only copy moves": edit(ALONE, ALONE | {"overrides": {"0-0": "d"}}),
    }
    wording.check("pinnings", shown('pinning "cache"', outcomes))


def test_placements():
    api = {"api": {"cpu": 4, "replicas": 3, "anti_affinity_group": "api"}}
    before = place(api).accepted
    one_down = plans.running(plans.fleet(missing="cpu1"), plans.HOME, GENERAL, TRAINING)
    outcomes = {
        "Too many replicas for the pool": place({"api": {"cpu": 16, "replicas": 10}}),
        "A replica that is larger than any node": place({"api": {"memory": "200Gi"}}),
        "A misspelt node type": place({"llm": {"node_type": "trainig"}}),
        "A label that no Node has": place({name: {"node_selector": "rack=r1"} for name in ("api", "web")}),
        "Only tainted pools": place(api, pools=[TRAINING]),
        "Only cordoned nodes": place(api, live=nodes(cordoned=True)),
        "A planned node is down": place(api, before, on=one_down),
        "Other pods have taken the room": place(api, before, pods=[Pod("x", "y", "cpu1", requests=(30_000, 0, 0))]),
        "A replica moves": place(api | {"large": {"cpu": 32}}, before),
    }
    wording.check("placements", shown('placement "services"', outcomes))


def web(node, cpu=20, **facts):
    in_pool = (constraints.equal_to({POOL: "general"}),)
    pod = Pod("default", f"web-{node}", node, requests=(cpu * 1000, 0, 0), affinity=in_pool)
    return replace(pod, workload="Deployment default/web", **facts)


def without_cpu3(*pods, daemon_sets=(), unjoined=None):
    """Return what a preview says of these pods when the pool gives cpu3 back."""
    live = {name: NodeObject({POOL: "general"}, allocatable={"cpu": 32_000, "pods": 110}) for name in GENERAL.members}
    live["svc2"] = NodeObject(allocatable={"pods": 110})
    live.pop(unjoined, None)
    observed = Observation(RUNNING, "", Seen(nodes=live), lambda _: Workloads(pods), lambda: daemon_sets)
    pool = GENERAL.model_copy(update={"members": {name: GENERAL.members[name] for name in ("cpu1", "cpu2")}})
    report = Report()
    evictions.check([plans.HOME, pool], ["cpu3"], observed, report)
    return wording.shown(report, "")


def test_evictions():
    examples = {
        "An empty node": without_cpu3(web("cpu1")),
        "A pod that fits": without_cpu3(web("cpu1"), web("cpu3")),
        "A pod that does not fit": without_cpu3(web("cpu1"), web("cpu2"), web("cpu3")),
        "A pod with data on its node": without_cpu3(web("cpu3", host_paths=("/data",), scratch=("cache",))),
        "A snapshot without DaemonSets": without_cpu3(web("cpu3"), daemon_sets=None, unjoined="cpu2"),
    }
    wording.check("evictions", examples)


def test_review():
    preview = preview_of(
        ("g1", "wipe", "excluded", "edit"),
        ("g2", "defer", "scheduled", "automatic"),
        ("g3", "enrol", "drift", "automatic"),
    )
    wording.check("review", {"An edit, and two automatic steps": review(preview).stdout})
