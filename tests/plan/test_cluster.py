from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.model.fleet import Abilities, ClusterStatus
from pulumi_spur_provider.plan.model.program import Declaration, Program
from support.plans import NODES, cluster, fleet, machines, running


@pytest.mark.parametrize(
    ("given", "members"),
    [
        ({"partition": "services"}, "svc[1-4]"),
        (
            {"nodes": "cpu1", "partition": "services", "selector": {"kind": "gpu", "zone": "a"}},
            "cpu1,gpu[01,04],svc[1-4]",
        ),
        (
            {"all_nodes": True, "requires": {"min_cpus": 32, "labels": "zone=b"}, "exclude": "cpu[5-99]"},
            "cpu2,gpu[02,05]",
        ),
        ({"all_nodes": True, "requires": {"gpu_type": "MI300X", "min_gpus": 8, "min_memory": "512Gi"}}, "gpu[01-06]"),
    ],
)
def test_selection(given, members):
    assert cluster(**given).names == members


REFUSALS = [
    ({}, {"missing-selection": ""}),
    ({"all_nodes": True, "partition": "gpu"}, {"conflicting-selection": ""}),
    ({"nodes": "gpu[1-2]"}, {"unknown-node": "gpu[1-2]"}),
    ({"nodes": "GPU01"}, {"unknown-node": "GPU01"}),
    ({"nodes": "cpu1", "partition": "service"}, {"partition-matches-nothing": ""}),
    ({"partition": "x"}, {"partition-matches-nothing": ""}),
    ({"selector": {"knid": "gpu"}}, {"selector-matches-nothing": ""}),
    ({"selector": {"kind": "gpus"}}, {"selector-matches-nothing": ""}),
    ({"partition": "gpu", "requires": {"gpu_type": "mi300"}}, {"requires-matches-nothing": ""}),
    ({"partition": "batch", "requires": {"min_cpus": 64}}, {"requires-matches-nothing": ""}),
    ({"partition": "services", "exclude": "svc[1-4]"}, {"too-few-nodes": ""}),
    ({"nodes": "svc[1-2]", "zone_label": "zones"}, {"unknown-label": ""}),
    ({"nodes": "svc[1-2]", "control_plane_replicas": 3}, {"too-few-nodes": ""}),
    ({"nodes": "svc[1-2]", "control_plane_nodes": "cpu1"}, {"control-plane-outside-scope": "cpu1"}),
    ({"nodes": "svc[1-4]", "control_plane_nodes": "svc1", "control_plane_replicas": 3}, {"conflicting-inputs": ""}),
    ({"nodes": "svc[1-2]", "limits": {"batch_floor": {"gpus": 1}}}, {"partition-matches-nothing": ""}),
    ({"nodes": "svc[1-2]", "limits": {"batch_floor": {"gpu": "120%"}}}, {"invalid-input": ""}),
    ({"nodes": "svc[1-2]", "limits": {"batch_floor": 3}}, {"invalid-input": ""}),
    ({"nodes": "svc[1-2]", "limits": {"stacks": {"prod": {"nodes": 1}}}}, {"invalid-input": ""}),
    ({"nodes": "svc[1-2]", "limits": {"stacks": {"acme/*/prod": {"nodes": 1}}}}, {"invalid-input": ""}),
    ({"nodes": "svc[1-2]", "limits": {"stacks": {"*": {"node": 1}}}}, {"unknown-input": ""}),
    ({"nodes": "svc[1-2]", "partition": "gpu", "limits": {"batch_floor": {"gpu": 3}}}, {"batch-floor": "gpu[01-06]"}),
]


@pytest.mark.parametrize(("given", "errors"), REFUSALS)
def test_refusals(given, errors):
    assert cluster(**given).errors == errors


@pytest.mark.parametrize(
    ("on", "nodes", "chosen"),
    [
        (fleet(), "cpu[1-12]", "cpu1 cpu2 cpu3"),
        (fleet(states={"cpu1": ("drain", ""), "cpu2": ("reserved", "r")}), "cpu[1-12]", "cpu3 cpu4 cpu5"),
        (fleet(busy="cpu1"), "cpu[1-12]", "cpu2 cpu3 cpu4"),
        (fleet(), "gpu[01-03],svc[1-3]", "svc1 svc2 svc3"),
        (fleet(), "gpu03,svc[1-2,4]", "svc1 svc2 gpu03"),
        (fleet(), "cpu[1,4,7,10]", "cpu1 cpu4 cpu7"),
    ],
)
def test_control_planes_are_healthy_apart_and_without_gpus(on, nodes, chosen):
    assert cluster(on, nodes=nodes, control_plane_replicas=3).accepted.control_plane == tuple(chosen.split())


def test_control_planes_stay_once_chosen():
    before = cluster(nodes="svc[2-4]").accepted
    today = running(fleet(states={"svc2": ("drain", "")}), before)
    assert cluster(today, before, nodes="svc[1-4]").accepted.control_plane == ("svc2",)


REBUILDS = {
    "More control planes": ("svc[1-3]", {"nodes": "svc[1-3]", "control_plane_replicas": 3}, False),
    "Another control plane": ("svc[1-3]", {"nodes": "svc[2-3]"}, False),
    "A second node": ("svc1", {"nodes": "svc[1-2]"}, False),
    "A node more on Spur v0.8.0": ("svc[1-3]", {"nodes": "svc[1-4]"}, True),
    "A node less on Spur v0.8.0": ("svc[1-3]", {"nodes": "svc[1-2]"}, True),
}


@pytest.mark.parametrize(("first", "edit", "v080"), REBUILDS.values(), ids=REBUILDS)
def test_a_rebuild_needs_the_present_control_planes_named(first, edit, v080):
    before = cluster(nodes=first).accepted
    today = running(fleet(v080=v080), before)
    for allowed in ({}, {"allow_rebuild": "svc2"}):
        assert cluster(today, before, **edit, **allowed).errors == {"needs-rebuild": ""}
    rebuilt = cluster(today, before, **edit, allow_rebuild="svc1").accepted
    assert (rebuilt.effects.wipe, rebuilt.incarnation) == (before.owned, 2)

    undone = cluster(today, rebuilt, nodes=first).accepted
    assert (undone.rebuild, undone.effects.wipe, undone.incarnation) == (None, frozenset(), 1)
    assert undone.revision > rebuilt.revision
    done = cluster(running(fleet(v080=v080), rebuilt), rebuilt, **edit, allow_rebuild="svc1").accepted
    assert (done.rebuild, done.revision) == (None, rebuilt.revision)


def test_membership_is_frozen_unless_it_follows_the_fleet_and_following_never_rebuilds():
    grown = NODES | machines("svc5", "services", 8)
    frozen = cluster(partition="services").accepted
    outcome = cluster(running(fleet(nodes=grown), frozen), frozen, partition="services")
    assert (outcome.names, outcome.claim.revision) == ("svc[1-4]", frozen.revision)
    assert outcome.notes == {"new-matches": "svc5"}
    following = {"partition": "services", "follow_fleet": True, "allow_rebuild": "svc1"}
    assert cluster(running(fleet(nodes=grown), frozen), frozen, **following).names == "svc[1-5]"
    assert cluster(running(fleet(nodes=grown, v080=True), frozen), frozen, **following).names == "svc[1-4]"


def test_a_missing_control_plane_changes_nothing_also_in_a_cluster_of_one():
    for nodes in ("svc1", "svc[1-2]"):
        before = cluster(nodes=nodes).accepted
        assert cluster(running(fleet(missing="svc1"), before), before, nodes=nodes).accepted.revision == before.revision


def test_adoption_takes_the_cluster_as_it_is():
    today = running(fleet(), cluster(nodes="cpu[1-5]", control_plane_nodes="cpu3,cpu1,cpu2").accepted)
    assert cluster(today, nodes="cpu[1-5]").errors == {"cluster-mismatch": ""}
    adopted = cluster(today, nodes="cpu[1-4]", adopt=True)
    assert adopted.accepted.control_plane == ("cpu3", "cpu1", "cpu2")
    assert not adopted.claim.effects.wipe
    assert adopted.notes == {"members-left-alone": "cpu5"}
    assert not cluster(today, adopted.claim, nodes="cpu[1-4]").accepted.effects.wipe
    assert cluster(today, nodes="cpu[1-5]", control_plane_replicas=1, adopt=True).errors == {"cannot-adopt": ""}
    assert cluster(today, nodes="cpu[2-5]", adopt=True).errors == {"cannot-adopt": "cpu1"}


@pytest.mark.parametrize(
    ("pool", "unknown", "left_alone"),
    [
        ({"nodes": "cpu[4-5]", "adopt": True}, (), None),
        ({"nodes": "cpu4", "adopt": True}, (), "cpu5"),
        ({"partition": "batch", "size": 2}, (), "cpu[4-5]"),
        ({"adopt": True}, ("nodes",), "cpu[4-5]"),
    ],
)
def test_members_that_a_pool_adopts_in_the_same_update_are_not_called_left_alone(pool, unknown, left_alone):
    today = running(fleet(), cluster(nodes="cpu[1-5]").accepted)
    given = {"nodes": "cpu[1-3]", "adopt": True}
    of_pool = Declaration("pool", "p", {"name": "p"} | pool, frozenset(unknown), name="p")
    adopted = cluster(today, program=Program((Declaration("cluster", "main", given), of_pool), complete=True), **given)
    assert adopted.notes.get("members-left-alone") == left_alone
    assert ("unless a pool" in adopted.note) == bool(unknown)


def test_a_whole_fleet_cluster_is_adopted_with_all_nodes_and_never_changed():
    today = replace(fleet(), cluster=ClusterStatus("ready", ("cpu1",)))
    assert cluster(today, partition="batch", adopt=True).errors == {"cannot-adopt": ""}
    adopted = cluster(today, all_nodes=True, adopt=True).accepted
    assert (adopted.owned, adopted.effects.enrol) == (NODES.keys(), frozenset())
    assert cluster(today, adopted, all_nodes=True, adopt=True, exclude="gpu01").errors == {"needs-rebuild": ""}


def test_warnings_and_a_caller_who_is_no_admin():
    assert cluster(fleet(busy="svc2"), partition="services").warnings == {"shared-with-jobs": "svc2"}
    assert cluster(fleet(nodes=machines("n[1-257]", "all", 8)), all_nodes=True).warnings == {"pod-network-full": ""}
    refused = replace(fleet(), abilities=Abilities(refused_caller="guest"))
    assert cluster(refused, partition="services").errors == {"not-an-admin": ""}


def test_the_order_of_running_control_planes_is_no_change():
    before = cluster(nodes="svc[1-4]", control_plane_nodes="svc[1-3]").accepted
    after = cluster(running(fleet(), before), before, nodes="svc[1-4]", control_plane_nodes="svc3,svc2,svc1").accepted
    assert after.revision == before.revision
