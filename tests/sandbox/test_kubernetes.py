"""The API server alone, and stepped kubelets on it."""

import time
from contextlib import closing

import pytest

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes.api import Api
from pulumi_spur_sandbox.kubernetes.kubelets import FRESH_SECONDS
from pulumi_spur_sandbox.kubernetes.objects import LEASES, NODES
from pulumi_spur_sandbox.kubernetes.volumes import STORAGE_CLASSES

PODS = "/api/v1/namespaces/default/pods"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@pytest.fixture
def api(api_server):
    return api_server.api


@pytest.fixture
def sandbox(start_cluster, api_server):
    return start_cluster(kubernetes=api_server)


def names(api, collection):
    return sorted(item["metadata"]["name"] for item in api.list(collection))


def identity(api):
    return api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]


def add_pod(api, name, node, owner=None):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "x", "uid": "1", "controller": True}] if owner else []
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "app"}]}
    api.create(PODS, {"metadata": {"name": name, "ownerReferences": owners}, "spec": spec})


def test_wipe(sandbox, api):
    before = identity(api)
    api.create("/api/v1/namespaces", {"metadata": {"name": "team"}})
    api.create(CONFIG_MAPS, {"metadata": {"name": "owners"}})
    api.request("DELETE", f"{STORAGE_CLASSES}/local-path")
    api.patch("/api/v1/namespaces/default", {"metadata": {"labels": {"edited": "yes"}}})

    sandbox.kubernetes.wipe()

    assert identity(api) != before
    assert (names(api, NODES), names(api, LEASES), names(api, STORAGE_CLASSES)) == ([], [], ["local-path"])
    assert api.get("/api/v1/namespaces/team") is None
    assert "edited" not in api.get("/api/v1/namespaces/default")["metadata"]["labels"]
    assert api.create(CONFIG_MAPS, {"metadata": {"name": "owners"}})


@pytest.mark.parametrize(("reset", "seed", "same"), [(True, "n1", False), (False, "n1", True), (False, "n4", False)])
def test_a_cluster_lives_as_long_as_its_control_planes_data(reset, seed, same, sandbox, api):
    before = identity(api)
    sandbox.operator.down(reset)
    sandbox.tick(2)
    assert (identity(api) == before) == (not reset)
    sandbox.operator.up([seed, "n2"], control_plane=seed)
    sandbox.tick(2)
    assert (identity(api) == before) == same
    assert names(api, NODES) == (["n2", "n3"] if same else ["n2"])


def test_a_worker_that_missed_the_teardown_stays_out_of_the_next_cluster(sandbox, api):
    sandbox.nodes["n3"].crash()
    sandbox.operator.down()
    sandbox.tick(2)
    sandbox.operator.up("n[1-2]")
    sandbox.tick(2)
    sandbox.nodes["n3"].boot()
    sandbox.tick()
    assert (sandbox.nodes["n3"].component_state, names(api, NODES)) == ("active", ["n2"])


def test_a_single_node_runs_a_kubelet_and_admits_no_other(start, api_server, api):
    sandbox = start(kubernetes=api_server)
    sandbox.operator.up("n1")
    sandbox.tick(2)
    sandbox.operator.add("n2")
    sandbox.tick(2)
    assert names(api, NODES) == ["n1"]


def test_a_kubelet_takes_over_the_node_of_its_name(sandbox, api):
    taints = [{"key": "amd.com/gpu", "effect": "NoSchedule"}]
    made = api.create(NODES, {"metadata": {"name": "gpu1", "labels": {"pool": "a"}}, "spec": {"taints": taints}})
    sandbox.add_node("GPU1", cpus=2, gpus=8, labels={"zone": "a"})
    sandbox.operator.add("GPU1")
    sandbox.tick()

    node = api.get(f"{NODES}/gpu1")
    labels = node["metadata"]["labels"]
    assert (node["metadata"]["uid"], node["spec"]["taints"]) == (made["metadata"]["uid"], taints)
    assert (labels["pool"], labels["kubernetes.io/hostname"], labels.get("zone")) == ("a", "gpu1", None)
    assert node["status"]["allocatable"] == {"cpu": "2", "memory": "8Gi", "amd.com/gpu": "8", "pods": "110"}
    assert node["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.")
    assert [(each["type"], each["status"]) for each in node["status"]["conditions"]] == [("Ready", "True")]
    assert sandbox.operator.remove("GPU1").accepted
    assert (names(api, NODES), names(api, LEASES)) == (["n2", "n3"], ["n2", "n3"])


def test_a_dead_kubelet_does_nothing(sandbox, api):
    def renewals():
        return {lease["metadata"]["name"]: lease["spec"]["renewTime"] for lease in api.list(LEASES)}

    sandbox.nodes["n3"].crash()
    before = renewals()
    for node in ("n2", "n3"):
        add_pod(api, f"on-{node}", node)
    time.sleep(FRESH_SECONDS)
    sandbox.tick()
    assert renewals()["n2"] > before["n2"]
    assert renewals()["n3"] == before["n3"]
    assert [pod["status"]["phase"] for pod in api.list(PODS)] == ["Running", "Pending"]

    for node in ("n2", "n3"):
        api.request("DELETE", f"{PODS}/on-{node}")
    sandbox.tick()
    assert names(api, PODS) == ["on-n3"]


def test_a_deleted_node_returns_only_with_a_restart(sandbox, api):
    api.request("DELETE", f"{NODES}/n2")
    sandbox.tick(2)
    assert names(api, NODES) == ["n3"]
    assert "not found" in sandbox.operator.remove("n2").message
    sandbox.nodes["n2"].boot()
    assert names(api, NODES) == ["n2", "n3"]


def test_a_pod_without_a_controller_needs_force(sandbox, api):
    add_pod(api, "bare", "n2")
    add_pod(api, "daemon", "n2", owner="DaemonSet")
    sandbox.tick()
    refused = sandbox.operator.remove("n2")
    assert (refused.accepted, refused.message) == (
        False,
        "n2 could not be drained: no controller would replace pod default/bare",
    )
    assert api.get(f"{NODES}/n2")["spec"]["unschedulable"]
    assert sandbox.operator.remove("n2", force=True).accepted
    assert names(api, PODS) == ["daemon"]


def test_the_drain_of_a_dead_node_times_out(sandbox, api):
    add_pod(api, "web", "n2", owner="ReplicaSet")
    sandbox.tick()
    sandbox.nodes["n2"].crash()
    assert "after 120 s it still has pod default/web" in sandbox.operator.remove("n2").message


def test_a_user_has_only_the_rights_that_rbac_grants(api_server):
    with closing(Api(api_server.kubeconfig_for("ada"))) as api, pytest.raises(KubernetesError, match='"ada"') as error:
        names(api, NODES)
    assert error.value.status == 403


def test_kubelets_outlast_the_api_server(sandbox, api):
    before = identity(api)
    sandbox.kubernetes.stop_api()
    with pytest.raises(KubernetesError, match="cannot reach"):
        identity(api)
    sandbox.operator.add("n4")
    sandbox.tick()
    assert not sandbox.operator.remove("n2").accepted
    sandbox.kubernetes.start_api()
    sandbox.tick()
    assert (identity(api), names(api, NODES)) == (before, ["n2", "n3", "n4"])
