"""Clusters with no Kubernetes access, hand-made ones, wrong kubeconfigs, and rebuilds that are cut short."""

import grpc
import pytest

from pulumi_spur_provider.converge.task import Task
from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_sandbox.sandbox import Refusal, Sandbox
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack, refused

SCOPE = {"nodes": "svc[1-3]"}


@pytest.fixture
def blind(stepped):
    """A default install, where only the pool has a kubeconfig."""
    site = stepped(allow_admin_kubeconfig=False)
    stack = Stack(site, dict(SCOPE), {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    return site, stack


def visitor(site, **inputs):
    team = Stack(site, None, {"theirs": inputs | {"kubeconfig": site.kubeconfig}}, name="team")
    team.up(preview=False)
    return team


def cut_short_at(site, refused_method):
    def intercept(method, request, proceed):
        if method == refused_method:
            raise Refusal(grpc.StatusCode.INTERNAL, "cut short")
        return proceed()

    site.intercept = intercept


def test_a_node_that_moves_from_a_deleted_pool_to_the_scope_is_not_wiped(blind):
    site, stack = blind
    stack.cluster = {"nodes": "svc[1-3],gpu01"}
    with pytest.raises(PlanRefused, match="perhaps for a pool"):
        stack.preview()
    stack.pools = {}
    stack.up()
    assert (wiped(site), "gpu01" in site.operator.members()) == (set(), True)


def test_the_scope_leaves_enrolled_matches_alone_and_its_pools_look_out_for_visitors(blind):
    site, stack = blind
    team = visitor(site, nodes="gpu02,svc3", adopt=True)
    assert team.claim("theirs").owned == {"gpu02"}
    stack.cluster = SCOPE | {"selector": "class=gpu", "exclude": "gpu[03-09]"}
    stack.up()
    assert stack.members("main").keys() == {"svc1", "svc2", "svc3"}
    stack.cluster = SCOPE | {"control_plane_nodes": "svc2", "allow_rebuild": "svc1"}
    for doom, refusal in ((stack.preview, PlanRefused), (stack.destroy, ApplyFailed)):
        with pytest.raises(refusal, match='holds pool "theirs" of stack team'):
            doom()
    assert wiped(site) == set()


@pytest.mark.parametrize("then", ["destroy", "undo", "drop the pool"])
def test_a_rebuild_that_is_cut_short(blind, then):
    site, stack = blind
    stack.cluster = SCOPE | {"control_plane_nodes": "svc2", "allow_rebuild": "svc1"}
    cut_short_at(site, "ClusterDown")
    with pytest.raises(ApplyFailed, match="cut short"):
        stack.up()
    site.intercept = None
    if then == "destroy":
        stack.destroy()
        assert site.operator.roles() == {}
        return
    stack.cluster, stack.pools = (SCOPE, stack.pools) if then == "undo" else (stack.cluster, {})
    if then != "undo":  # with the pool, the only kubeconfig has gone
        with refused("kubernetes-unreachable"):
            stack.preview()
        site.environment["SPUR_ALLOW_WIPE"] = ",".join(site.operator.members())
    stack.up()
    assert bool(wiped(site)) == (then != "undo")
    assert not stack.preview().changed


def test_a_rebuild_waits_for_the_api_server_and_its_permission_is_spent(stepped, outage):
    site = stepped(generation="v0.8.0")
    stack = Stack(site, SCOPE)
    stack.up(preview=False)
    stack.cluster = {"nodes": "svc[1-4]", "allow_rebuild": "svc1"}
    outage.begin()
    with refused("kubernetes-unreachable"):
        stack.preview()
    outage.end()
    stack.up()
    stack.cluster["nodes"] = "svc[1-2]"
    with refused("needs-rebuild") as refusal:
        stack.preview()
    assert "spent" in str(refusal.value)


def test_the_kubeconfig_of_another_site_changes_nothing_there(stepped, control_plane):
    site = stepped()
    with Sandbox({"nodes": {"far[1-2]": {}}}, speed=None, kubernetes=control_plane) as far:
        stack = Stack(site, SCOPE, {"p": {"nodes": "gpu01", "kubeconfig": far.kubeconfig}})
        with pytest.raises(ApplyFailed, match="Check where it points"):
            stack.up()
        stack.pools = {}
        stack.destroy()
        Stack(far, {"nodes": "far[1-2]"}, name="far").up()
        owners = kube.owners(far)
        with pytest.raises(ApplyFailed, match="another site's cluster, which runs on far2"):
            Stack(site, SCOPE | {"kubeconfig": far.kubeconfig}).up()
        assert kube.owners(far) == owners


def test_a_stack_whose_cluster_was_adopted_leaves_it_free_to_go(stepped):
    site = stepped()
    old = Stack(site, SCOPE, {"p": {"nodes": "gpu01"}})
    old.up(preview=False)
    new = Stack(site, SCOPE | {"adopt": True}, name="new")
    new.up(preview=False)
    assert "gpu01 of this stack's pools will stay" in old.destroy().text
    assert (wiped(site), set(kube.owners(site).values())) == (set(), {("new", "main")})


def test_a_pool_on_a_hand_made_cluster_settles_and_outlasts_a_control_planes_reboot(stepped):
    site = stepped(generation="v0.9")
    site.operator.up("svc[1-3]")
    site.tick(2)
    team = Stack(site, None, {"owned": {"nodes": "svc3", "adopt": True}, "labelled": {"nodes": "svc2"}}, name="team")
    team.up(preview=False)
    assert (team.claim("owned").owned, team.claim("labelled").owned) == ({"svc3"}, frozenset())
    assert not team.preview().changed
    site.nodes["svc1"].shut_down()
    assert not team.preview().changed
    del team.pools["labelled"]
    assert "has no node to give back" in team.up().text


def test_get_on_a_whole_fleet_cluster_while_nodes_reboot(stepped):
    site = stepped({"nodes": {"n[1-5]": {}}}, generation="v0.9")
    site.operator.up("", "n[1-3]")
    site.tick(3)
    site.nodes["n2"].shut_down()
    team = Stack(site, None, {"p": {"nodes": "n4"}}, name="team")
    team.up(preview=False)
    site.nodes["n5"].shut_down()
    assert not team.preview().changed


def test_a_borrowed_worker_that_an_admin_removed_is_its_owners_to_repair(stepped):
    site = stepped()
    Stack(site, SCOPE).up()
    team = visitor(site, nodes="svc3")
    site.operator.remove("svc3")
    team.up()
    assert "svc3" not in site.operator.members()


@pytest.mark.parametrize("enrolled", [True, False])
def test_a_visitor_that_joins_while_the_cluster_starts_stays_on_record(stepped, monkeypatch, enrolled):
    site = stepped()
    team = Stack(site, None, {"theirs": {"nodes": "gpu01"}}, name="team")

    def edit_record(task, edit, real=Task.edit_record):
        monkeypatch.setattr(Task, "edit_record", real)
        team.up()
        if not enrolled:  # as between its write to the record and its AddNodes
            site.operator.remove("gpu01")
        real(task, edit)

    monkeypatch.setattr(Task, "edit_record", edit_record)
    platform = Stack(site, dict(SCOPE))
    platform.up(preview=False)
    assert kube.owners(site)["gpu01"] == ("team", "theirs")
    with pytest.raises(ApplyFailed, match="cannot be taken down while it holds"):
        platform.destroy()


@pytest.mark.parametrize("served", [True, False], ids=["the cluster has access", "only its pool has"])
def test_a_lost_reply_is_not_taken_for_a_dead_api_server(stepped, monkeypatch, served):
    site = stepped(allow_admin_kubeconfig=served)
    stack = Stack(site, dict(SCOPE), {} if served else {"p": {"nodes": "gpu01", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    visitor(site, nodes="gpu02")

    def lose_one(task, *_, real=Task.connect):
        monkeypatch.setattr(Task, "connect", real)
        raise KubernetesError("the reply was lost")

    monkeypatch.setattr(Task, "connect", lose_one)
    with pytest.raises(ApplyFailed, match="cannot be taken down while it holds"):
        stack.destroy()
    assert wiped(site) == set()


def test_a_first_update_that_was_cut_short_converges_although_a_visitor_has_joined(stepped, monkeypatch):
    site = stepped()
    platform = Stack(site, dict(SCOPE))

    def fail(task, edit):
        raise KubernetesError("the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Task, "edit_record", fail)
        with pytest.raises(ApplyFailed):
            platform.up()
    visitor(site, nodes="gpu01")
    platform.up()
    assert (kube.owners(site)["svc1"], kube.owners(site)["gpu01"]) == (("platform", "main"), ("team", "theirs"))
