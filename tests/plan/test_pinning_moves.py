"""Overrides, and the moves that they make. By the formula, the copies of shard 0 are in a, b and c."""

import pytest

from pulumi_spur_provider.plan.model import constraints
from pulumi_spur_provider.plan.model.objects import StorageClass, Volume
from pulumi_spur_provider.plan.model.pods import Pod
from pulumi_spur_provider.plan.scheduling.hosting import Host
from pulumi_spur_provider.plan.specs import inputs
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.labels import ZONE
from pulumi_spur_provider.plan.workloads.pinning import plan_pinning
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning, PinningSpec
from pulumi_spur_provider.plan.workloads.pinning_surroundings import Surroundings
from support.plans import Outcome

HOSTS = {f"n-{zone}": Host(f"n-{zone}", {ZONE: zone}) for zone in "abcde"}
STORE = {"zones": "a,b,c", "shards": 2, "replicas_per_shard": 1, "storage": {"claim_name": "data-{shard}-{node}"}}
MOVE = {"overrides": {"0-1": "d"}}
ALONE, THREE, BARE = {"replicas_per_shard": 0}, {"replicas_per_shard": 2}, {"storage": None}


def pod(name, zone, **facts):
    labels = dict(zip(("pulumi-spur/shard", "pulumi-spur/node"), name.split("-"), strict=True))
    facts = {"claims": (f"default/data-{name}",), "controller": "StatefulSet"} | facts
    pin = (constraints.equal_to({ZONE: zone}),)
    return Pod("default", name, f"n-{zone}", labels | {"pulumi-spur/store": "cache"}, affinity=pin, **facts)


def edit(old, new, down=(), pods_in=None, volumes_in=None, seen=None):
    """Pods and volumes are where the old plan has them, unless said otherwise."""
    before = None if old is None else Pinning(spec=PinningSpec(**STORE | old))
    zones = before.pods if before else {}
    pods = [pod(name, zone, ready=name not in down) for name, zone in (zones | (pods_in or {})).items() if zone]
    volumes = [
        Volume(f"pv-{name}", f"default/data-{name}", nodes=(f"n-{zone}",))
        for name, zone in (zones | (volumes_in or {})).items()
        if zone
    ]
    found = {"hosts": HOSTS, "volumes": volumes, "pods": pods, "stores": ["cache"]} | (seen or {})
    report = Report()
    spec = inputs.parse(PinningSpec, STORE | new, report)
    if plan := spec and Pinning(spec=spec):
        plan_pinning(plan, before, Surroundings(storage_classes=[StorageClass("l", True, True)], **found), report)
    return Outcome(plan, report)


def others(*pods):
    return {"seen": {"pods": [pod("0-1", "b"), *pods]}}


# The old inputs, the new ones, the cluster, and the codes: an error's has a "!".
MOVES = {
    "one copy": ({}, MOVE, {}, "claim-to-delete"),
    "one of each shard": ({}, {"overrides": {"0-1": "d", "1-1": "d"}}, {}, "claim-to-delete claim-to-delete"),
    "one that is down": ({}, MOVE, {"down": ["0-1"]}, "claim-to-delete"),
    "one of three, another down": (THREE, THREE | MOVE, {"down": ["0-2"]}, "claim-to-delete"),
    "an override is dropped": (MOVE, {}, {}, "claim-to-delete"),
    "to where it is": ({}, {"overrides": {"0-1": "b"}}, {"down": ["0-0"]}, ""),
    "a first plan": (None, {"overrides": {"0-0": "d", "0-1": "e"}}, {}, ""),
    "a new copy": (ALONE, MOVE, {}, ""),
    "done": (MOVE, MOVE, {}, ""),
    "stopped before the claim went": (MOVE, MOVE, {"volumes_in": {"0-1": "b"}, "down": ["0-1"]}, "claim-to-delete"),
    "called off": (MOVE, {}, {"volumes_in": {"0-1": "b"}, "down": ["0-0", "0-1"]}, ""),
    "no volume yet": ({}, MOVE, {"volumes_in": {"0-1": None}}, "copy-moves"),
    "a volume that follows": ({}, MOVE, {"seen": {"volumes": [Volume("nfs", "default/data-0-1")]}}, "copy-moves"),
    "no storage": (BARE, BARE | MOVE, {}, "copy-moves"),
    "the only copy": (ALONE, ALONE | {"overrides": {"0-0": "d"}}, {}, "!only-copy-moves"),
    "the only copy, unseen": (ALONE, ALONE | {"overrides": "0-0=d"}, {"seen": {"pods": None}}, "!only-copy-moves"),
    "its peer is only now added": (ALONE, {"overrides": {"0-0": "d"}}, {}, "!only-copy-moves"),
    "its peer is dropped": ({}, ALONE | {"overrides": {"0-0": "d"}}, {}, "!only-copy-moves"),
    "two at once": ({}, {"overrides": {"0-0": "e", "0-1": "d"}}, {}, "!copies-move-together"),
    "the last one's volume is behind": (
        MOVE,
        {"overrides": {"0-0": "e", "0-1": "d"}},
        {"volumes_in": {"0-1": "b"}, "down": ["0-1"]},
        "!copies-move-together",
    ),
    "the last one's pod is behind": (
        BARE | MOVE,
        BARE | {"overrides": {"0-0": "e", "0-1": "d"}},
        {"pods_in": {"0-1": "b"}},
        "!copies-move-together",
    ),
    "the last one is not Ready yet": (
        THREE | MOVE,
        THREE | {"overrides": {"0-1": "d", "0-2": "e"}},
        {"down": ["0-1"]},
        "!copies-move-together",
    ),
    "the other is down": ({}, MOVE, {"down": ["0-0"]}, "!no-ready-copy"),
    "the other is down, no storage": (BARE, BARE | MOVE, {"down": ["0-0"]}, "!no-ready-copy"),
    "the other is gone": ({}, MOVE, others(), "!no-ready-copy"),
    "the other is stopping": ({}, MOVE, others(pod("0-0", "a", terminating=True)), "!no-ready-copy"),
    "only its backup runs": ({}, MOVE, others(pod("0-0", "a", controller="Job")), "!no-ready-copy"),
    "only a shell runs": ({}, MOVE, others(pod("0-0", "a", controller=None)), "!no-ready-copy"),
    "in the update itself": ({}, MOVE, {"seen": {"previewing": False}}, "copy-moves"),
    "its node is relabelled": (MOVE, MOVE, {"volumes_in": {"0-1": "e"}}, "!volume-in-wrong-zone"),
    "a namesake elsewhere": ({}, MOVE, others(pod("0-0", "a", claims=("other/data-0-0",))), "!no-ready-copy"),
    "both are down midway": (MOVE, MOVE, {"volumes_in": {"0-1": "b"}, "down": ["0-0", "0-1"]}, "no-ready-copy"),
    "another shard is refused": ({}, {"overrides": {"0-1": "d", "1-1": "d"}}, {"down": ["1-0"]}, "!no-ready-copy"),
    "to an empty zone": ({}, {"overrides": {"0-1": "x"}}, {}, "!zone-has-no-node"),
    "pods are not seen": ({}, MOVE, {"seen": {"pods": None}}, "move-not-checked"),
    "nothing is seen": ({}, MOVE, {"seen": {"pods": None, "volumes": None}}, "volumes-not-checked move-not-checked"),
    "its pods are not known": (BARE, BARE | MOVE, {"seen": {"stores": []}}, "move-not-checked"),
    "a snapshot": ({}, MOVE, {"seen": {"from_snapshot": True}}, "move-not-checked"),
    "a snapshot refuses too": ({}, MOVE, {"seen": {"from_snapshot": True}, "down": ["0-0"]}, "!no-ready-copy"),
    "zones catch up": ({"overrides": {"0-1": "d", "1-0": "d"}}, {"zones": "a,d,c"}, {}, ""),
    "zones gain one that no pod gets": ({}, {"zones": "a,b,c,d"}, {}, ""),
    "zones gain an empty one": ({}, {"zones": "a,b,c,x"}, {}, "!zone-has-no-node"),
    "zones run ahead": (MOVE, {"zones": "a,d,c"}, {}, "!zones-changed"),
}


@pytest.mark.parametrize(("old", "new", "cluster", "codes"), MOVES.values(), ids=MOVES)
def test_moves(old, new, cluster, codes):
    outcome = edit(old, new, **cluster)
    warnings = [each.code for each in outcome.report.warnings if each.code != "shard-in-one-zone"]
    assert ([f"!{each.code}" for each in outcome.report.errors] or warnings) == codes.split()
    assert ("kubectl delete" in outcome.error + outcome.warning) == ("claim-to-delete" in codes)


def test_the_advice_names_the_claim():
    assert "`kubectl delete pvc -n default data-0-1 --wait=false`" in edit({}, MOVE).warning


def test_a_refused_edit_of_zones_gives_a_first_step_that_is_accepted():
    assert '{"0-1": "d", "1-1": "e"}' in edit({}, {"zones": "c,d,e"}).error
    assert not edit({}, {"overrides": {"0-1": "d", "1-1": "e"}}).error


def test_every_check_goes_by_overrides():
    outcome = edit(None, {"overrides": {"0-0": "d", "0-1": "d", "1-0": "d"}})
    assert outcome.accepted.pods == {"0-0": "d", "0-1": "d", "1-0": "d", "1-1": "c"}
    assert outcome.accepted.zone_loss == {"a": [], "b": [], "c": [], "d": [0]}
    assert [each.code for each in outcome.report.warnings] == ["shard-in-one-zone", "primaries-share-zone"]
    assert not edit(None, {"zones": "a", "shards": 1} | MOVE).warnings
    term = {"match_expressions": [{"key": ZONE, "operator": "NotIn", "values": ["d"]}]}
    affinity = {"node_affinity": {constraints.REQUIRED: {"node_selector_terms": [term]}}}
    assert list(edit(None, MOVE | {"affinity": affinity}).errors) == ["affinity-excludes-zone"]


@pytest.mark.parametrize(
    ("given", "code", "fact"),
    [
        ({"overrides": {"2-0": "a"}}, "unknown-pod", "2-0"),
        ({"overrides": {"cache-0-1": "a"}}, "invalid-input", '"cache-0-1"'),
        ({"overrides": {"0-1": "-d"}}, "invalid-input", "label value"),
        ({"overrides": {"0-1": " "}}, "invalid-input", "blank"),
        ({"overrides": {"0-1": None}}, "invalid-input", "no value"),
        ({"overrides": {"0-1": "D"}}, "zone-has-no-node", '"d"?'),
        ({"overrides": {"0-1": "d", "0-01": "e"}}, "invalid-input", "two zones"),
        ({"overrides": ["d"]}, "invalid-input", "key=value"),
        (MOVE | {"zones": None}, "overrides-without-zones", "zones=None"),
    ],
)
def test_bad_overrides(given, code, fact):
    (error,) = edit({}, given).report.errors
    assert (error.code, error.input) == (code, "overrides")
    assert fact in str(error)
