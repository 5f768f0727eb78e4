"""Machines whose host name is not Spur's name for them."""

import json

import pytest

from pulumi_spur_provider.kubernetes import record
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack, refused

TEMPLATE = "{name}.site.example"
FLEET = {"nodes": {"s[1-2],w[1-3]": {"hostname": TEMPLATE, "labels": {"zone": "a"}}}}
ONE_DIFFERS = {"nodes": {"s[1-2],w[1,3]": {}, "w2": {"hostname": "host-17"}}}
SCOPE = {"nodes": "s[1-2]"}
NAMED = SCOPE | {"node_names": TEMPLATE}


def removals(site):
    return [(request.nodes, request.force) for method, request in site.calls if method == "ClusterRemoveNodes"]


def test_the_real_node_is_labelled_guarded_drained_and_deleted(stepped):
    site = stepped(FLEET)
    stack = Stack(site, NAMED, {"p": {"nodes": "w[1-2]", "taints": "gpu:NoSchedule"}})
    stack.up(preview=False)
    node = "w2.site.example"
    assert (kube.labels(site, node)["pulumi-spur/pool"], kube.taints(site, node)) == ("p", {"gpu"})
    assert kube.labels(site, "s2.site.example")["topology.kubernetes.io/zone"] == "a"
    assert not stack.preview().changed

    kube.pod(site, "web-1", node, {"app": "web"})
    kube.budget(site, "web", {"app": "web"})
    kube.volume(site, "data", node)
    stack.pools["p"]["nodes"] = "w1"
    with pytest.raises(PlanRefused) as refusal:
        stack.preview()
    assert refusal.value.errors == {"local-volume": "w2", "disruption-budget": "w2"}

    kube.delete_volume(site, "data")
    kube.budget(site, "web", {"app": "web"}, allowed=1)
    pods_at_the_wipe = []
    site.on_wipe = lambda name: pods_at_the_wipe.extend(site.kubernetes.api.list(kube.PODS))
    stack.up()
    assert (pods_at_the_wipe, removals(site)) == ([], [("w2", True)])
    assert kube.node_names(site) == {"s2.site.example", "w1.site.example"}


@pytest.mark.parametrize(
    ("fleet", "setting"),
    [(FLEET, f'"{TEMPLATE}"'), (ONE_DIFFERS, '{"w2": "host-17"}')],
    ids=["a template", "a map"],
)
def test_without_the_setting_the_update_names_it_and_with_it_the_ghost_goes(plain, fleet, setting):
    site = plain(fleet)
    stack = Stack(site, dict(SCOPE), {"p": {"nodes": "w[1-2]", "timeout": 90}})
    with pytest.raises(ApplyFailed) as failure:
        stack.up()
    assert f"Set node_names={setting} on the cluster" in str(failure.value)
    assert f"Set node_names={setting} on the cluster" in stack.preview().text
    stack.cluster["node_names"] = json.loads(setting)
    stack.up()
    assert len(kube.node_names(site)) == 3
    assert all(kube.is_ready(site, name) for name in kube.node_names(site))
    assert not stack.preview().changed


def test_with_two_strange_host_names_the_advice_does_not_guess_which_is_whose(plain):
    site = plain({"nodes": {"s[1-2]": {}, "w1": {"hostname": "zebra"}, "w2": {"hostname": "aardvark"}}})
    with pytest.raises(ApplyFailed) as failure:
        Stack(site, SCOPE, {"p": {"nodes": "w[1-2]", "timeout": 90}}).up()
    assert "the live Node aardvark, zebra" in str(failure.value)
    assert 'Set node_names={"w1": "its host name"}' in str(failure.value)


def test_a_dead_node_of_ours_is_kept_while_it_may_be_a_members(plain):
    site = plain({"nodes": {"s[1-2]": {}, "w1": {"kubelet_delay": "never"}}})
    stack = Stack(site, SCOPE, {"p": {"nodes": "w1", "timeout": 60}})
    with pytest.raises(ApplyFailed):
        stack.up()
    kube.leftover_node(site, "host-17", {"pulumi-spur/pool": "p"}, lease_age=600)
    assert "delete the orphaned Node" not in stack.preview().text
    site.nodes["w1"].kubelet_delay = 0
    site.nodes["w1"].boot()
    stack.up()
    stack.up()
    assert kube.node_names(site) == {"s2", "w1"}


def test_ghosts_that_the_first_release_made_are_repaired(plain, monkeypatch):
    site = plain(FLEET)
    stack = Stack(site, dict(SCOPE), {"p": {"nodes": "w1"}})
    with monkeypatch.context() as patch:  # it did not wait, and made an unmarked Node for a worker of the scope
        patch.setattr("pulumi_spur_provider.converge.joining._add_from_kubernetes", lambda *_: None)
        stack.up()
    kube.leftover_node(site, "s2", {"topology.kubernetes.io/zone": "a"}, lease_age=None)
    assert kube.node_names(site) == {"s2", "w1", "s2.site.example", "w1.site.example"}
    stack.cluster = NAMED
    stack.up()
    assert kube.node_names(site) == {"s2.site.example", "w1.site.example"}
    assert (kube.labels(site, "w1.site.example")["pulumi-spur/pool"], wiped(site)) == ("p", set())


@pytest.mark.parametrize("kubelet", ["live", "dead"])
@pytest.mark.parametrize("pools", [{"p": {"nodes": "w1"}}, {}], ids=["dropped", "its pool deleted"])
def test_a_member_that_seems_never_to_have_joined_waits_while_a_node_is_unexplained(plain, kubelet, pools):
    site = plain(ONE_DIFFERS)
    stack = Stack(site, dict(SCOPE), {"p": {"nodes": "w[1-2]", "timeout": 60}})
    with pytest.raises(ApplyFailed):
        stack.up()
    if kubelet == "dead":
        site.nodes["w2"].cut_off()
    stack.pools = pools
    for _ in range(2):
        assert "w2 is leaving: it seems never to have joined" in stack.up().text
    assert site.nodes["w2"].wipes == 0
    stack.cluster["node_names"] = {"w2": "host-17"}
    stack.up()
    assert (site.nodes["w2"].wipes, kube.node(site, "host-17"), kube.node(site, "w2")) == (1, None, None)


def test_other_stacks_learn_the_names_from_the_record_and_owners_json_stays_as_it_was(plain):
    site = plain(FLEET)
    Stack(site, NAMED).up()
    team = Stack(site, None, {"theirs": {"nodes": "w1"}}, name="team")
    team.up(preview=False)
    assert kube.labels(site, "w1.site.example")["pulumi-spur/pool"] == "theirs"
    data = site.kubernetes.api.get(f"/api/v1/namespaces/kube-system/configmaps/{record.NAME}")["data"]
    assert json.loads(data["node-names.json"]) == {"format": 1, "node_names": TEMPLATE}
    assert json.loads(data["owners.json"]).keys() == {"format", "cluster", "zone_label", "holders"}
    team.destroy()
    assert kube.node_names(site) == {"s2.site.example"}


def test_where_only_a_pool_has_access_it_records_the_names(plain):
    site = plain(FLEET, allow_admin_kubeconfig=False)
    stack = Stack(site, dict(NAMED), {"p": {"nodes": "w1", "kubeconfig": site.kubeconfig}})
    stack.up(preview=False)
    assert record.read_with_node_names(site.kubernetes.api)[1].of("w3") == "w3.site.example"
    stack.cluster["nodes"] = "s1"
    with refused("cannot-drain", "s2"):
        stack.preview()


@pytest.mark.parametrize(
    ("node_names", "code", "nodes", "fact"),
    [
        (None, "node-renamed", "s2,w1", "s2 from s2.site.example to s2"),
        ("{name}.other.example", "node-renamed", "s2,w1", f'"{TEMPLATE}"'),
        ({"s2": "s2.site.example", "w1": "s2.site.example"}, "shared-node", "s2,w1", "Node s2.site.example"),
    ],
)
def test_a_setting_that_would_lose_track_of_a_live_node_is_refused(plain, node_names, code, nodes, fact):
    stack = Stack(plain(FLEET), NAMED, {"p": {"nodes": "w1"}})
    stack.up(preview=False)
    stack.cluster = SCOPE | {"node_names": node_names}
    with refused(code, nodes) as refusal:
        stack.preview()
    assert fact in str(refusal.value)


def test_a_name_with_capitals_is_another_name_to_spur(plain):
    site = plain({"nodes": {"s[1-2]": {}, "GPU01": {"hostname": "GPU01"}}})
    stack = Stack(site, SCOPE, {"p": {"nodes": "GPU01"}})
    stack.up(preview=False)
    stack.pools["p"]["size"] = 0
    stack.up()
    assert (removals(site), kube.node_names(site)) == ([("GPU01", True)], {"s2"})


def test_spur_is_not_sent_to_drain_another_machines_node(plain):
    site = plain({"nodes": {"s[1-2]": {}, "w1": {"hostname": "w2"}, "w2": {"hostname": "w3"}}})
    stack = Stack(site, SCOPE | {"node_names": {"w1": "w2", "w2": "w3"}}, {"p": {"nodes": "w[1-2]"}})
    stack.up(preview=False)
    stack.pools["p"] = {"nodes": "w1"}
    with refused("namesake-node", "w2"):
        stack.preview()
