"""What a preview says of the pods on the nodes that it drops, moves or taints."""

import json
import signal

import pytest
from click.testing import CliRunner

from plan.test_evictions import FITS, PENDING, lacking, said, verdicts
from pulumi_spur._cli import main
from support import kube
from support.engine import wiped
from support.stack import Stack, refused

FLEET = {"nodes": {"s[1-2]": {}, "w[1-4]": {"labels": {"class": "w"}}}}
IN_POOL = {"nodeSelector": {"pulumi-spur/pool": "p"}}
WEB = {"app": "web"}


@pytest.fixture
def stack(plain):
    stack = Stack(plain(FLEET), {"nodes": "s[1-2]"}, {"p": {"selector": {"class": "w"}, "size": 2}})
    stack.up(preview=False)
    return stack


def run(stack, *nodes, app="web", cpu="6", **spec):
    """A Deployment with a pod on each."""
    for number, node in enumerate(nodes):
        name, owner = f"{app}-{number}", {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-5d9c"}
        kube.pod(stack.sandbox, name, node, {"app": app, "pod-template-hash": "5d9c"}, cpu, **IN_POOL | spec)
        edit(stack, name, ownerReferences=[owner | {"uid": app, "controller": True}])


def edit(stack, pod, **metadata):
    stack.sandbox.kubernetes.api.patch(f"{kube.PODS}/{pod}", {"metadata": metadata})


def daemon_set(stack, cpu):
    container = {"name": "agent", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    body = {"metadata": {"name": "agent"}, "spec": spec}
    stack.sandbox.kubernetes.api.create("/apis/apps/v1/namespaces/default/daemonsets", body)


def test_a_pod_that_will_not_fit_is_named_with_its_deployment_and_what_is_short(stack):
    assert verdicts(said(stack, size=1)) == {"no-evictions"}
    run(stack, "w1", "w2")
    found = said(stack)
    assert verdicts(found) == {PENDING}
    assert not lacking(found[PENDING], "Deployment default/web", "1 of its 2", "on w2", "w1, is 4 CPU")


def test_with_nothing_to_evict_no_pod_is_read_or_spoken_of(stack, monkeypatch):
    monkeypatch.setattr("pulumi_spur_provider.kubernetes.reader.Reader.pods", property(lambda _: pytest.fail("read")))
    assert not verdicts(said(stack, size=3))


def test_a_replacement_counts_less_its_daemon_sets_and_the_pods_that_wait_already(stack):
    run(stack, "w1", "w2")
    assert verdicts(said(stack, exclude="w2")) == {FITS}
    daemon_set(stack, "1")
    assert verdicts(said(stack)) == {FITS}
    stack.sandbox.kubernetes.api.create(
        kube.PODS,
        {
            "metadata": {"name": "waiting"},
            "spec": IN_POOL | {"containers": [{"name": "c", "image": "c", "resources": {"requests": {"cpu": "3"}}}]},
        },
    )
    assert "w3, is 2 CPU" in said(stack)[PENDING]


def test_a_new_taint_evicts_or_strands(stack):
    run(stack, "w1", "w2")
    run(stack, "w1", app="tolerant", cpu="0", tolerations=[{"key": "gpu", "operator": "Exists"}])
    found = said(stack, taints="gpu:NoExecute")
    assert not lacking(found[PENDING], "on w[1-2]", "2 will", "gpu:NoExecute")
    assert "tolerant" not in str(found)
    found = said(stack, taints="gpu:NoSchedule")
    assert verdicts(found) == {"pods-stranded"}
    assert not lacking(found["pods-stranded"], "default/web", "on w[1-2]", "2 pods")


def test_what_is_lost_with_the_pods_is_named(stack):
    run(stack, "w2", cpu="0", volumes=[{"name": "cache", "emptyDir": {}}])
    run(stack, "w2", app="train", cpu="0", schedulerName="volcano", terminationGracePeriodSeconds=600)
    run(stack, "w2", app="debug", cpu="0")
    edit(stack, "web-0", annotations={"karpenter.sh/do-not-disrupt": "true"})
    edit(stack, "debug-0", ownerReferences=None)
    found = said(stack, size=1, removal={"ignore_disruption_budgets": True})
    assert not lacking(found["scratch-data-lost"], "default/web", "cache")
    assert not lacking(found["protected-pods"], "default/web", "w2", "karpenter.sh/do-not-disrupt")
    assert not lacking(found["bare-pods"], "default/debug-0", "w2")
    assert not lacking(found["evictions-unchecked"], "default/train", "volcano")
    assert not lacking(found["slow-pods"], "train", "600 s", "120 s", '"drain_timeout": 630')


def test_a_toleration_that_runs_out_is_none(stack):
    run(stack, "w1", tolerations=[{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}])
    assert verdicts(said(stack, taints="gpu:NoExecute")) == {PENDING}


def test_a_node_under_pressure_takes_no_pod(stack):
    run(stack, "w2")
    taints = [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]
    stack.sandbox.kubernetes.api.patch(f"{kube.NODES}/w1", {"spec": {"taints": taints}})
    assert "node.kubernetes.io/disk-pressure" in said(stack, size=1)[PENDING]


def test_a_new_node_is_taken_to_be_like_the_others_and_that_is_said(stack):
    nic = "feature.node.kubernetes.io/rdma.available"
    for name in ("w1", "w2"):
        kube.label(stack.sandbox, name, **{nic: "true"})
    run(stack, "w1", "w2", nodeSelector={nic: "true"})
    run(stack, "w2", app="arm", cpu="0", nodeSelector={"kubernetes.io/arch": "arm64"})
    found = said(stack, exclude="w[1-2]")
    assert f"label {nic}" in found["evictions-unchecked"]
    assert "kubernetes.io/arch In (arm64)" in found[PENDING]


def test_a_new_pool_has_disk_enough(stack):
    scratch = [{"name": "c", "image": "c", "resources": {"requests": {"ephemeral-storage": "50Mi"}}}]
    run(stack, "w2", containers=scratch, nodeSelector=None)
    stack.pools["q"] = {"nodes": "w4"}
    assert verdicts(said(stack, size=1)) == {FITS}


@pytest.mark.parametrize(
    ("requests", "more"), [({"cpu": "6"}, {"schedulingGates": [{"name": "quota"}]}), ({"memory": "100E"}, {})]
)
def test_a_pod_that_waits_for_something_else_takes_no_room(stack, requests, more):
    run(stack, "w2")
    spec = IN_POOL | more | {"containers": [{"name": "c", "image": "c", "resources": {"requests": requests}}]}
    stack.sandbox.kubernetes.api.create(kube.PODS, {"metadata": {"name": "waiting"}, "spec": spec})
    assert verdicts(said(stack, size=1)) == {FITS}


def test_a_refusal_names_a_node_that_could_go(stack):
    kube.volume(stack.sandbox, "data", "w2")
    with refused("local-volume", "w2"):
        said(stack, size=1)
    assert stack.last.warnings["cheaper-nodes"] == "w1"


@pytest.mark.parametrize("has_the_facts", [True, False])
def test_from_a_snapshot(stack, tmp_path, monkeypatch, has_the_facts):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the command sets handlers, and this process is pytest's
    run(stack, "w1", "w2")
    taken = json.loads(CliRunner().invoke(main, ["snapshot"], env=stack.sandbox.environment).stdout)
    for node in () if has_the_facts else taken["k8s"]["objects"]["nodes"].values():
        del node["allocatable"]
    (tmp_path / "snapshot.json").write_text(json.dumps(taken))
    stack.sandbox.environment["SPUR_SNAPSHOT"] = str(tmp_path / "snapshot.json")
    assert verdicts(said(stack, size=1)) == {PENDING if has_the_facts else "evictions-unchecked"}


def test_a_pod_under_two_budgets_is_refused_naming_both(stack):
    run(stack, "w2")
    for name in ("one", "two"):
        kube.budget(stack.sandbox, name, WEB, allowed=5)
    with refused("overlapping-budgets", "w2") as caught:
        said(stack, size=1)
    assert not lacking(str(caught.value), "default/one", "default/two", "web-0")


@pytest.mark.parametrize("state", ["Pending", "terminating"])
def test_a_pod_that_no_budget_is_asked_about_is_exempt(stack, state):
    run(stack, "w2")
    for name in ("one", "two"):
        kube.budget(stack.sandbox, name, WEB, allowed=0)
    api = stack.sandbox.kubernetes.api
    if state == "Pending":
        api.patch(f"{kube.PODS}/web-0/status", {"status": {"phase": "Pending"}})
    else:
        api.request("DELETE", f"{kube.PODS}/web-0")
    stack.pools["p"]["size"] = 1
    stack.up()
    assert wiped(stack.sandbox) == {"w2"}
