"""Labels and taints that were set by hand on a pool's Nodes, and that its new nodes will lack."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.model.constraints import Peers, Spread, Toleration, equal_to
from pulumi_spur_provider.plan.syntax.labels import ZONE, Requirement, Taint
from support.edits import EditedSite, alike
from support.rounds import Site

LOST, PENDING, FITS = "set-by-hand", "pods-pending", "pods-rescheduled"
MODEL = {"amd.com/gpu.product-name": "MI300X"}
TEAM, DEDICATED = {"team": "ml"}, Taint("dedicated", "NoSchedule", "ml")


def selecting(labels):
    return {"affinity": (equal_to(labels),)}


def mark(site, name, labels, *taints):
    node = site.objects[name]
    site.objects[name] = replace(node, labels=node.labels | labels, taints=node.taints + taints)


def swapped(labels, taints, pod, /, **inputs):
    """Return a site whose program swaps w1, which has these labels and taints and one pod, for w2."""
    site = EditedSite(alike("w[1-2]"), {"p": {"nodes": "w1"}})
    mark(site, "w1", labels, *taints)
    site.add_pod("web-0", "w1", workload="Deployment default/web", **pod)
    site.pools["p"] = {"nodes": "w2"} | inputs
    return site


def test_a_swap_that_leaves_a_pod_pending_says_so():
    site = swapped(TEAM, (), selecting(TEAM))
    warnings = site.up().warnings
    assert [pod.name for pod in site.pending] == ["web-0"]
    assert warnings == {LOST: "w1", PENDING: ""}


def test_with_the_label_in_the_inputs_the_pod_runs_on_the_new_node():
    site = swapped(TEAM, (), selecting(TEAM), labels=TEAM)
    run = site.up()
    assert (run.warnings, FITS in run.notes, site.pods["web-0"].node) == ({}, True, "w2")


TOLERATES = {"tolerations": (Toleration("dedicated"),)}
EITHER = {"affinity": (equal_to(TEAM), equal_to({"kubernetes.io/os": "linux"}))}


@pytest.mark.parametrize(
    ("labels", "taints", "pod", "inputs", "warned"),
    [
        (TEAM, (), {}, {}, set()),
        (TEAM, (), EITHER, {}, set()),
        (TEAM, (), {"affinity": ((Requirement("team", "NotIn", ("web",)),),)}, {}, set()),
        (TEAM, (), {"affinity": ((Requirement("team", "Exists"),),)}, {}, {LOST, PENDING}),
        (TEAM, (), {"spread": (Spread(Peers("team", ())),)}, {}, {LOST, PENDING}),
        (TEAM, (), selecting(TEAM) | {"controller": "DaemonSet"}, {}, {LOST}),
        ({ZONE: "a"}, (), selecting({ZONE: "a"}), {}, {LOST, PENDING}),
        (MODEL, (), selecting(MODEL), {}, {"evictions-unchecked"}),
        ({}, (DEDICATED,), TOLERATES, {}, {LOST}),
        ({}, (DEDICATED,), TOLERATES, {"taints": str(DEDICATED)}, set()),
        ({}, (DEDICATED,), {"tolerations": (Toleration(),)}, {}, set()),
        ({}, (Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),), TOLERATES, {}, set()),
    ],
)
def test_only_what_a_pod_needs_and_no_program_sets_is_named(labels, taints, pod, inputs, warned):
    assert swapped(labels, taints, pod, **inputs).preview().warnings.keys() == warned


@pytest.mark.parametrize(("labels", "inputs", "added"), [(TEAM, {}, ""), (TEAM, TEAM, "gpu02"), (MODEL, {}, "gpu02")])
def test_autoscale_grows_only_for_a_label_that_a_new_node_gets(labels, inputs, added):
    site = Site(p={"size": 1, "autoscale": {"max": 4}, "labels": inputs})
    mark(site, "gpu01", labels)
    site.scale(2, **selecting(labels))
    assert site.round().added == added
