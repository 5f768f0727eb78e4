"""Labels and taints that were set by hand on a pool's Nodes, and that its new nodes will lack."""

import re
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
        ({}, (DEDICATED,), {"tolerations": (Toleration(),)}, {}, {"pods-come-back"}),
        ({}, (Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),), TOLERATES, {}, set()),
    ],
)
def test_only_what_a_pod_needs_and_no_program_sets_is_named(labels, taints, pod, inputs, warned):
    assert swapped(labels, taints, pod, **inputs).preview().warnings.keys() == warned


def one_of_two_swapped(labels, taints, other_labels, other_taints):
    """Return a site that swaps w1 for w3 and keeps w2. The pod on w1 needs all of that Node's labels and taints."""
    site = EditedSite(alike("w[1-3]"), {"p": {"nodes": "w[1-2]"}})
    mark(site, "w1", labels, *taints)
    mark(site, "w2", other_labels, *other_taints)
    site.add_pod("web-0", "w1", workload="Deployment default/web", **selecting(labels), **TOLERATES)
    site.pools["p"] = {"nodes": "w[2-3]"}
    return site


@pytest.mark.parametrize(
    ("other", "offered"), [(TEAM, "labels"), ({"team": "web"}, "copy_labels"), ({}, "copy_labels")]
)
def test_labels_is_offered_only_for_a_value_that_all_members_share(other, offered):
    warnings = one_of_two_swapped(TEAM, (), other, ()).preview().report.warnings
    assert [re.findall(r"(\w*labels)=", each.fix) for each in warnings if each.code == LOST] == [[offered]]


@pytest.mark.parametrize(
    ("inputs", "warned"),
    [({"nodes": "w2"}, False), ({"size": 0}, False), ({"nodes": "w[2-3]"}, True), ({"nodes": "w[2,4]"}, True)],
    ids=["a shrink", "no node left", "a node from batch", "a node from another pool"],
)
def test_only_a_pool_that_gains_a_node_is_warned(inputs, warned):
    site = EditedSite(alike("w[1-5]"), {"p": {"nodes": "w[1-2]"}, "q": {"nodes": "w[4-5]"}})
    mark(site, "w1", TEAM)
    site.add_pod("web-0", "w1", workload="Deployment default/web", **selecting(TEAM))
    site.pools["p"] |= inputs
    site.pools["q"] = {"nodes": "w5" if inputs.get("nodes") == "w[2,4]" else "w[4-5]"}
    run = site.preview()
    assert (run.errors, LOST in run.warnings) == ({}, warned)


@pytest.mark.parametrize(("labels", "inputs"), [({"example.com/nic": "fast"}, {}), (TEAM, TEAM), (MODEL, {})])
def test_autoscale_grows_for_a_label_that_its_members_share(labels, inputs):
    site = Site(p={"size": 1, "autoscale": {"max": 4}, "labels": inputs})
    mark(site, "gpu01", labels)
    site.scale(2, **selecting(labels))
    assert site.round().added == "gpu02"


def test_autoscale_stops_growing_once_a_new_node_lacks_the_label():
    site = Site(p={"size": 1, "autoscale": {"max": 4}})
    mark(site, "gpu01", TEAM)
    site.scale(2, **selecting(TEAM))
    assert site.round().added == "gpu02"
    site.wait("5m")
    assert site.round().added == ""
