"""A new cluster has a new CA, and a destroy that cannot read Kubernetes wipes only what it may."""

from unittest import mock

import pytest

from pulumi_spur_provider.errors import KubernetesError
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack

FLEET = {"nodes": {"s[1-3]": {}, "w[1-2]": {}}}
NEW_CA = FLEET | {"k0s": {"ca_per_cluster": True}}


@pytest.fixture(params=["a first start", "a restart", "a rebuild"])
def stopped(request, stepped, tmp_path):
    """A stack that has just started a cluster, with the kubeconfig of the last one in a file."""
    site, file = stepped(NEW_CA, allow_admin_kubeconfig=False), tmp_path / "kubeconfig"
    stack = Stack(site, {"nodes": "s[1-2]"})
    stack.up(preview=False)
    file.write_text(site.kubeconfig)
    stack.cluster["kubeconfig"], stack.pools = str(file), {"p": {"nodes": "w1"}}
    stack.up()
    if request.param == "a first start":
        stack.destroy()
    elif request.param == "a restart":
        site.operator.down()
        site.tick(2)
    else:
        stack.cluster |= {"control_plane_nodes": "s2", "allow_rebuild": "s1"}
    assert stack.preview().text.count("a new cluster has a new CA") == 1
    with pytest.raises(ApplyFailed, match="Each new cluster has a new CA"):
        stack.up()
    assert site.operator.members() == {"s1", "s2"}
    return site, stack, file


def test_one_more_update_finishes(stopped):
    site, stack, file = stopped
    file.write_text(site.kubeconfig)
    stack.up()
    assert kube.owners(site) == {"s1": ("platform", "main"), "s2": ("platform", "main"), "w1": ("platform", "p")}
    assert not stack.preview().changed


def test_it_is_destroyed_with_a_fresh_kubeconfig(stopped):
    site, stack, file = stopped
    file.write_text(site.kubeconfig)
    stack.destroy()
    assert site.operator.roles() == {}


def test_it_is_destroyed_if_all_its_members_are_named(stopped):
    site, stack, _ = stopped
    for named in ("", "s1"):
        site.environment["SPUR_ALLOW_WIPE"] = named
        with pytest.raises(ApplyFailed, match=r"the owner record cannot be read.*new CA.*WIPE='s\[1-2\]'"):
            stack.destroy()
    site.environment["SPUR_ALLOW_WIPE"] = "s[1-"
    with pytest.raises(ApplyFailed, match=r"SPUR_ALLOW_WIPE: .*unmatched"):
        stack.destroy()
    site.environment["SPUR_ALLOW_WIPE"] = "s[1-2]"
    stack.destroy()
    assert site.operator.roles() == {}


def test_a_pools_own_kubeconfig_is_warned_of_too(stepped):
    site = stepped(NEW_CA, allow_admin_kubeconfig=False)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w1", "kubeconfig": site.kubeconfig}})
    assert 'pool "p": a new cluster has a new CA' in stack.preview().text
    with pytest.raises(ApplyFailed, match="Each new cluster has a new CA"):
        stack.up()
    stack.pools["p"]["kubeconfig"] = site.kubeconfig
    stack.up()
    assert kube.is_ready(site, "w1")


def test_a_kubeconfig_that_names_a_dead_address_is_not_waited_for_to_the_end(stepped, outage):
    site = stepped(FLEET)
    outage.begin()
    run = Stack(site, {"nodes": "s[1-2]", "kubeconfig": site.kubeconfig}).up()
    assert "is started, and waits for a kubeconfig that works: cannot reach Kubernetes" in run.text
    assert run.session.clock.now() < 300


def test_a_runner_that_reaches_only_spur_is_told_so(stepped, outage):
    site = stepped(FLEET)
    outage.begin()
    with pytest.raises(ApplyFailed, match=r"cannot reach Kubernetes at https://127.*needs a route.*etcd has failed"):
        Stack(site, {"nodes": "s[1-2]", "timeout": 150}).up()


def test_an_unreachable_cluster_with_members_that_are_not_ours_takes_permission(stepped, outage):
    site = stepped(FLEET)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"nodes": "w1"}})
    stack.up(preview=False)
    Stack(site, None, {"theirs": {"nodes": "w2"}}, name="team").up()
    outage.begin()
    with pytest.raises(ApplyFailed, match=r"the owner record cannot be read.*SPUR_ALLOW_WIPE='s\[1-2\],w\[1-2\]'"):
        stack.destroy()
    assert wiped(site) == set()
    site.environment["SPUR_ALLOW_WIPE"] = "s[1-2],w[1-2]"
    stack.destroy()
    assert wiped(site) == {"s1", "s2", "w1", "w2"}


def test_a_start_that_is_not_on_record_is_not_forgotten_while_kubernetes_cannot_be_read(stepped):
    site = stepped({"nodes": {"s[1-2],w1": {}}})
    stack = Stack(site, {"nodes": "s[1-2]", "timeout": 150})
    outage = mock.patch("pulumi_spur_provider.converge.task.Api", side_effect=KubernetesError("no route"))
    with outage, pytest.raises(ApplyFailed, match="no route"):
        stack.up()
    Stack(site, None, {"theirs": {"nodes": "w1"}}, name="team").up()
    with outage, pytest.raises(ApplyFailed, match="the owner record cannot be read"):
        stack.destroy()
    stack.up()
    assert kube.owners(site)["s1"] == ("platform", "main")
