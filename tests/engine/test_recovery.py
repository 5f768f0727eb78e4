"""Outages, kills and drift: promises 9, 10 and 11."""

import re

import grpc
import pytest

from pulumi_spur_sandbox.sandbox import Refusal
from support import kube
from support.engine import changes, said, wiped
from support.stack import Stack

CLUSTER = 'cluster = spur.ScopedK0sCluster("platform", nodes="svc[1-2]")\n'


def pool(size):
    return CLUSTER + f'pool = spur.NodePool("training", cluster=cluster, partition="gpu", size={size})'


def test_unreachable_is_not_deleted_and_a_broken_cluster_can_be_destroyed(running, engine):
    site = running()
    stack = engine(site).program(pool(2))
    stack.up()
    urns = stack.urns()
    site.stop_controller()
    for command in ("refresh", "destroy"):
        assert f"cannot reach Spur's controller at {site.address} (from SPUR_CONTROLLER_ADDR)" in stack.fails(command)
        assert stack.urns() == urns

    site.start_controller()
    site.kubernetes.stop_api()
    site.nodes["gpu02"].crash()
    assert said(stack.settled(), "kubernetes-unreachable")
    named = re.search(r"owner record cannot be read.*?SPUR_ALLOW_WIPE='(.*?)'", stack.fails("destroy"), re.DOTALL)[1]
    lost = {urn.rpartition("::")[2] for urn in urns - stack.urns()}
    assert (wiped(site), lost) == (set(), {"training-membership"}), "it goes first, and the claim has the nodes"
    stack.environment["SPUR_ALLOW_WIPE"] = named
    assert "not wiped, as k0s was not running or the node was down: gpu02" in stack.destroy()
    assert site.operator.roles() == {}


def test_a_destroy_reads_the_record_while_spur_gets_no_kubeconfig(running, engine):
    site = running()
    stack = engine(site).program(CLUSTER)
    stack.up()
    Stack(site, {"nodes": "svc[1-2]", "adopt": True}, name="heir").up(preview=False)

    def intercept(method, request, proceed):
        if method == "ClusterKubeconfig" and request.admin:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "no control-plane agent gives a kubeconfig")
        return proceed()

    site.intercept = intercept
    assert "and stays up" in stack.destroy()
    assert not wiped(site)


def test_a_first_update_that_ends_degraded_can_be_destroyed(running, engine):
    site = running(provisioning_timeout=90)
    site.nodes["svc1"].failing = True
    stack = engine(site).program(pool(1))
    assert "the cluster is degraded" in stack.fails("up")
    assert "not wiped" in stack.destroy()
    assert (site.operator.status().phase, site.operator.roles()) == ("down", {})


@pytest.mark.spurctld
def test_an_update_can_be_killed_at_each_stage(running, engine, eventually):
    site = running(speed=30)
    stack = engine(site).program(pool(2))

    def killed_when(condition):
        process = stack.start_up()
        eventually(condition, 300)
        stack.kill(process)

    killed_when(lambda: site.operator.status().phase == "provisioning")
    killed_when(lambda: "gpu01" in site.operator.members())
    stack.up()
    assert {name for name, node in site.nodes.items() if node.component_state == "active"} == site.operator.members()

    with site.nodes["gpu02"].hold_drain() as reached:
        stack.program(pool(1))
        killed_when(reached.is_set)
        site.tick()
    assert "gpu02" not in site.operator.members(), "Spur has abandoned the removal"
    assert "gpu02" in site.operator.roles()

    stack.program(pool(2)).up()
    assert site.operator.members() == {"svc1", "svc2", "gpu01", "gpu02"}
    assert not kube.node(site, "gpu02")["spec"].get("unschedulable")
    assert wiped(site) == set()
    stack.settled()

    stack.program(pool(3))
    killed_when(lambda: "gpu03" in site.operator.members())
    stack.program(CLUSTER).up()
    assert site.operator.roles().keys() == {"svc1", "svc2"}
    assert not [node for node in site.kubernetes.api.list(kube.NODES) if node["metadata"]["name"].startswith("gpu")]


def test_destroy_after_a_first_update_was_killed_gives_every_node_back(running, engine, eventually):
    site = running(speed=20)
    stack = engine(site).program(pool(2))
    process = stack.start_up()
    eventually(site.operator.roles)
    stack.kill(process)
    stack.destroy()
    assert (site.operator.status().phase, site.operator.roles()) == ("down", {})


def test_drift_is_named_and_repaired_but_a_cluster_that_somebody_replaced_is_left_alone(running, engine, eventually):
    site = running()
    stack = engine(site).program(pool(2))
    stack.up()
    site.operator.remove("gpu02")
    kube.label(site, "gpu01", **{"pulumi-spur/node-type": "other", "theirs": "kept"})
    kube.leftover_node(site, "gpu09", {"pulumi-spur/pool": "gone"}, lease_age=600)
    preview = stack.preview("--save-plan", "plan.json")
    assert "enrol gpu02" in said(preview, "drift")
    assert "pulumi-spur/node-type on gpu01" in said(preview, "drift")
    assert "Node gpu09" in said(preview, "drift")
    stack.up("--plan", "plan.json")
    assert {"pulumi-spur/node-type": "training", "theirs": "kept"}.items() <= kube.labels(site, "gpu01").items()
    assert kube.node(site, "gpu09") is None
    assert "gpu02" in site.operator.members()

    site.operator.down()
    eventually(lambda: not site.operator.roles())
    assert "start the cluster" in said(stack.preview("--save-plan", "plan.json"), "drift")
    stack.up("--plan", "plan.json")
    assert site.operator.members() == {"svc1", "svc2", "gpu01", "gpu02"}
    stack.settled()

    site.operator.down()
    eventually(lambda: not site.operator.roles())
    site.operator.up("svc[1-2]")
    eventually(lambda: site.operator.status().phase == "ready")
    site.calls.clear()
    assert "kube-system" in said(stack.fails("preview"), "cluster-mismatch")
    assert "is not the one in this stack's state" in stack.fails("destroy")
    assert changes(site) == []


def test_three_pools_converge_in_the_one_tick_that_one_takes(running, engine, eventually):
    site = running(speed=None)
    stack = engine(site).program(CLUSTER)
    process = stack.start_up()
    eventually(site.operator.members)
    site.tick(2)
    assert process.follow(str) == 0

    stack.program(CLUSTER, "for n in '123':\n    spur.NodePool(f'p{n}', cluster=cluster, nodes=f'gpu0{n}')")
    process = stack.start_up()
    eventually(lambda: len(site.operator.members()) == 5)
    site.tick()
    assert process.follow(str) == 0
