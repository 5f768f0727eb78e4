"""The program that adopts a cluster that was made by hand, and its first updates on the real planner."""

import random
from dataclasses import replace

import pytest

from pulumi_spur._cli import generate_text
from pulumi_spur_provider.plan.adoption.proposal import Proposal
from pulumi_spur_provider.plan.model.constraints import Toleration, equal_to
from pulumi_spur_provider.plan.model.observation import Unreachable
from pulumi_spur_provider.plan.syntax.hostlist import expand
from pulumi_spur_provider.plan.syntax.labels import POOL, ZONE
from pulumi_spur_provider.plan.syntax.node_names import NodeNames
from support.hand_made import Generated, HandMadeSite, declared_by

ML = {"team": "ml"}
OWNS = {"program-owns-labels": ""}
LABELS_OF_PROGRAMS = (
    "feature.node.kubernetes.io/cpu-cpuid.AVX2",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.vram.192G",
    "metricsexporter.amd.com.gpu.0.state",
    "amd.com/nic.count",
    "katacontainers.io/kata-runtime",
    "sriovnetwork.openshift.io/device-plugin",
    "node.k0sproject.io/role",
    "nvidia.com/gpu.present",
    "topology.rbd.csi.ceph.com/rack",
)
TAINTS_OF_STATE = ("node.kubernetes.io/unschedulable:NoSchedule", "node.kubernetes.io/disk-pressure:NoSchedule")


def members_of(generated):
    return {name: given["nodes"] for name, given in generated.pools.items()}


def test_workers_that_share_labels_and_taints_become_a_pool():
    site = HandMadeSite().mark("w[1-3]", ML).mark("w[1-2]", {}, "gpu:NoSchedule").mark("w4", {"team": "web"})
    generated = site.mark("w[1,5]", dict.fromkeys(LABELS_OF_PROGRAMS, "x"), *TAINTS_OF_STATE).generate()
    assert generated.cluster == {"nodes": "svc1,w[5-6]", "control_plane_nodes": "svc1", "adopt": True}
    assert generated.pools == {
        "gpu": {"nodes": "w[1-2]", "labels": ML, "taints": ["gpu:NoSchedule"], "adopt": True},
        "ml": {"nodes": "w3", "labels": ML, "adopt": True},
        "web": {"nodes": "w4", "labels": {"team": "web"}, "adopt": True},
    }
    assert generated.notes == OWNS | {"labels-of-programs": "w[1,5]"}


@pytest.mark.parametrize(
    ("key", "notes"),
    [
        ("feature.node.kubernetes.io/amd-gpu", {"labels-of-programs": "w1"}),
        ("nvidia.com/mig.config", {"labels-of-programs": "w1"}),
        ("node.k0sproject.io/role", {}),
        ("node.kubernetes.io/instance-type", {}),
    ],
)
def test_labels_that_are_left_to_add_ons_are_noted(key, notes):
    generated = HandMadeSite().mark("w1", {key: "x"}).generate()
    assert (generated.pools, generated.notes) == ({}, notes)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([{"node-role.kubernetes.io/worker": ""}, {"ssd": "true"}, {"ssd": "false"}], ["worker", "ssd", "ssd-false"]),
        ([{"a": "ML"}, {"b": "ml"}, {"c": "platform"}], ["ml", "ml-2", "platform-2"]),
        ([{"a": "class"}, {"b": "cluster"}, {"c": "spur"}, {"8": "1.5"}], ["class", "cluster", "spur", "8-1-5"]),
        ([{"a": "x" * 63}, {"env": "prod", "b": "db"}, {"env": "prod"}], ["x" * 30, "db", "prod"]),
    ],
)
def test_pools_get_names_that_are_readable_unique_and_valid(labels, names):
    site = HandMadeSite()
    for number, own in enumerate(labels, 1):
        site.mark(f"w{number}", own)
    assert list(site.generate().pools) == names


def test_what_no_pool_can_set_stays_on_the_nodes_and_is_noted():
    site = HandMadeSite().mark("w[1-4]", ML | {ZONE: "a"}).mark("w1", {"host": "w1"}, f"{ZONE}=a:NoSchedule")
    for number in range(1, 7):
        site.mark(f"w{number}", {"serial": f"s{number}"})
    generated = site.generate()
    assert generated.pools == {"ml": {"nodes": "w[1-4]", "labels": ML, "adopt": True}}
    assert generated.notes == OWNS | {"label-of-one-node": "w[1-6]", "not-a-pool-input": "w[1-4]"}


@pytest.mark.parametrize(("members", "selection"), [("", {"all_nodes": True}), ("w1", {"nodes": "w1"})])
def test_where_spur_cannot_change_the_members_pools_only_label(members, selection):
    site = HandMadeSite(members, members or "svc1").mark("w1", ML)
    generated = site.generate()
    assert (selection.items() <= generated.cluster.items(), members_of(generated)) == (True, {"ml": "w1"})
    assert not site.up().claims["ml"].owned


def test_a_node_that_a_pool_would_refuse_to_label_is_left_out():
    site = HandMadeSite("").mark("w[1-2]", ML)
    site.drain("w2")
    generated = site.generate()
    assert (members_of(generated), generated.notes) == ({"ml": "w1"}, OWNS | {"node-unavailable": "w2"})


def test_a_zone_that_an_update_would_overwrite_is_refused_unless_a_spur_label_has_it():
    site = HandMadeSite().mark("w1", {ZONE: "east"})
    site.relabel("w1", zone="a")
    assert site.generate().errors == {"zones-differ": "w1"}
    site.relabel("w1", hall="east")
    assert site.generate().cluster["zone_label"] == "hall"


def test_nodes_are_matched_by_their_host_and_never_by_a_guess():
    assert HandMadeSite(host_name="{}.lan").generate().cluster["node_names"] == "{name}.lan"
    site = HandMadeSite("svc1,w1", host_name="host-17").mark("w1", ML)
    assert site.generate().errors == {"unknown-node-names": "w1"}
    generated = Generated(site.observe(node_names=NodeNames(differing={"w1": "host-17"})))
    assert (generated.cluster["node_names"], members_of(generated)) == ({"w1": "host-17"}, {"ml": "w1"})


def test_the_nodes_of_another_stacks_pool_are_left_to_it():
    site = HandMadeSite().mark("w[1-3]", ML)
    site.switch_stacks()
    site.pools = {"theirs": {"name": "ml", "nodes": "w1", "adopt": True}}
    site.up()
    site.record = site.record.edited(cluster=None)
    site.switch_stacks()
    generated = site.generate()
    assert (members_of(generated), generated.notes) == ({"ml-2": "w[2-3]"}, OWNS | {"node-has-owner": "w1"})
    assert site.up().warnings == {}
    assert site.record.owners["w1"] == "theirs"


def test_a_cluster_that_cannot_be_adopted_as_it_is_is_refused():
    site = HandMadeSite()
    assert Generated(replace(site.observe(), kubernetes=Unreachable("no"))).errors == {"kubernetes-unreachable": ""}
    assert HandMadeSite().mark("w1", {POOL: "old"}).generate().errors == {"cannot-adopt": "w1"}
    for site.phase, code in (("down", "no-cluster"), ("degraded", "cannot-adopt"), ("provisioning", "cannot-adopt")):
        assert site.generate().errors == {code: ""}
    site.phase = "ready"
    site.generate()
    site.up()
    assert site.generate().errors == {"cluster-has-owner": ""}


@pytest.mark.parametrize(
    "text", ['"); boom("', "'''\nboom()\n", "\\", "a\\\"b'", "\u2028\x00\x1b", "\U0001f600", "\udc80"]
)
def test_no_text_becomes_code(text):
    given = {"nodes": text, "labels": {text: text * 30}, "taints": [text * 30]}
    program = generate_text.render(Proposal({"nodes": text}, {text: given}, False), text)
    assert program.isascii()
    assert declared_by(program) == ({"nodes": text, "kubeconfig": text}, {text: given})


def hand_made(seed):
    """Return a cluster with labels, taints, faults, and on each Node a pod that needs all its labels."""
    chance = random.Random(seed)
    shapes = [("svc1,w[1-6]", "svc1"), ("svc[1-3],w[1-8]", "svc2,svc1,svc3"), ("", "svc1"), ("w1", "w1")]
    site = HandMadeSite(*chance.choice(shapes), host_name=chance.choice(("{}", "{}", "{}.lan")))
    by_hand = [ML, {"team": "web"}, {"node-role.kubernetes.io/worker": ""}, {"example.com/class": "7"}, {ZONE: "a"}]
    taints = ["gpu:NoSchedule", "team=ml:NoExecute", "slow:PreferNoSchedule", *TAINTS_OF_STATE]
    has_serials = chance.random() < 0.3
    for name in site.workers:
        for labels in chance.sample([*by_hand, {chance.choice(LABELS_OF_PROGRAMS): "x"}], chance.randint(0, 2)):
            site.mark(name, labels)
        site.mark(name, {"serial": f"s-{name}"} if has_serials else {}, *chance.sample(taints, chance.randint(0, 2)))
        host, fault = site.host_names[name], chance.choice(("down", "gone", "no Node", "drained", "busy", *[None] * 12))
        needs = {"affinity": (equal_to(site.objects[host].labels),), "controller": chance.choice((None, "ReplicaSet"))}
        site.add_pod(name, host, tolerations=chance.choice(((), (Toleration(),))), **needs)
        if fault and name not in site.control_plane:
            break_down(site, name, fault)
    return site


def break_down(site, name, fault):
    host = site.host_names[name]
    if fault in ("down", "gone"):
        site.change(host, ready=False, reporting=False, kubelet="dead")
    if fault == "down":
        site.down.add(name)
    elif fault == "gone" and not site.is_whole_fleet:
        del site.nodes[name]
    elif fault == "no Node":
        del site.objects[host], site.pods[name]
    elif fault == "drained":
        site.drain(name)
    elif fault == "busy":
        site.run_jobs(name)


@pytest.mark.parametrize("seed", range(40))
def test_the_first_update_disturbs_nothing_and_the_next_has_no_changes(seed):
    site = hand_made(seed)
    nodes, members, pods = dict(site.objects), set(site.enrolled), dict(site.pods)
    generated = site.generate()
    assert generated.errors == {}
    run = site.up()
    assert (run.added, run.wiped, site.enrolled, site.pods) == ("", "", members, pods)
    assert not [code for code in run.warnings | run.notes if "pods" in code or "evict" in code]
    for host, node in nodes.items():
        assert node.labels.items() <= site.objects[host].labels.items()
        assert node.taints == site.objects[host].taints
    for name, given in generated.pools.items():
        assert site.claims[name].members.keys() == set(expand(given["nodes"]))
    assert site.record.owners.keys() == members
    assert site.is_settled
