"""What Kubernetes shows of a machine that is lost, and of a GPU that has failed."""

import pytest

from pulumi_spur_provider.errors import KubernetesError, SpurError
from pulumi_spur_provider.kubernetes.decode import lease
from pulumi_spur_provider.plan.nodes.node_objects import LEASE_SECONDS
from pulumi_spur_sandbox.kubernetes.lifecycle import UNREACHABLE
from pulumi_spur_sandbox.kubernetes.objects import LEASES, NODES

PODS = "/api/v1/namespaces/default/pods"
WELL = ("True", [])
SPARED = ("Unknown", ["NoSchedule"])
LOST = ("Unknown", ["NoExecute", "NoSchedule"])


@pytest.fixture
def api(api_server):
    return api_server.api


@pytest.fixture
def sandbox(start_cluster, api_server):
    return start_cluster({"nodes": {"n[1-8]": {"gpus": 8}}}, kubernetes=api_server)


def add_pod(api, name, node, *tolerations):
    spec = {"nodeName": node, "containers": [{"name": "c", "image": "app"}], "tolerations": tolerations}
    api.create(PODS, {"metadata": {"name": name}, "spec": spec})


def condition(node_or_pod, kind="Ready"):
    return next((each for each in node_or_pod["status"].get("conditions", ()) if each["type"] == kind), {})


def health(api, name):
    """The Ready condition's status, and the effects of the taint `unreachable`."""
    node = api.get(f"{NODES}/{name}")
    effects = [taint["effect"] for taint in node["spec"].get("taints", ()) if taint["key"] == UNREACHABLE]
    return condition(node)["status"], sorted(effects)


def pods(api):
    def state(pod):
        if "deletionTimestamp" in pod["metadata"]:
            return "Terminating"
        return "ready" if condition(pod).get("status") == "True" else "not ready"

    return {pod["metadata"]["name"]: state(pod) for pod in api.list(PODS)}


def gpus(api, name):
    """The capacity, the allocatable GPUs, and the labels of AMD's exporter."""
    node = api.get(f"{NODES}/{name}")
    labels = {key: value for key, value in node["metadata"]["labels"].items() if "amd.com" in key}
    return node["status"]["capacity"]["amd.com/gpu"], node["status"]["allocatable"]["amd.com/gpu"], labels


FAULTS = {
    "crash": (lambda node: node.crash(), lambda node: node.boot(), 2),
    "shut_down": (lambda node: node.shut_down(), lambda node: node.boot(), 2),
    "cut_off": (lambda node: node.cut_off(), lambda node: node.reconnect(), 0),
    "failing": (lambda node: setattr(node, "failing", True), lambda node: setattr(node, "failing", False), 2),
}


@pytest.mark.parametrize(("lose", "bring_back", "grace_ticks"), FAULTS.values(), ids=FAULTS)
def test_a_lost_node_loses_its_pods_and_recovers(lose, bring_back, grace_ticks, sandbox, api):
    own_taints = [{"key": "pool", "effect": "NoSchedule"}]
    api.patch(f"{NODES}/n2", {"spec": {"taints": own_taints}})
    add_pod(api, "web", "n2")
    add_pod(api, "daemon", "n2", {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute"})
    add_pod(api, "elsewhere", "n3")
    sandbox.tick()

    lose(sandbox.nodes["n2"])
    for _ in range(grace_ticks):
        assert (health(api, "n2"), set(pods(api).values())) == (WELL, {"ready"})
        sandbox.tick()
    assert (health(api, "n2"), health(api, "n3")) == (LOST, WELL)
    assert lease(api.get(f"{LEASES}/n2"), sandbox.operator.time()) > LEASE_SECONDS
    sandbox.tick(9)
    assert pods(api) == {"web": "not ready", "daemon": "not ready", "elsewhere": "ready"}
    for ticks in (1, 3):
        sandbox.tick(ticks)
        assert pods(api) == {"web": "Terminating", "daemon": "not ready", "elsewhere": "ready"}
    assert condition(api.get(f"{PODS}/web"), "DisruptionTarget")["reason"] == "DeletionByTaintManager"

    bring_back(sandbox.nodes["n2"])
    sandbox.tick()
    assert (health(api, "n2"), api.get(f"{NODES}/n2")["spec"]["taints"]) == (WELL, own_taints)
    assert pods(api) == {"daemon": "ready", "elsewhere": "ready"}


@pytest.mark.parametrize("ticks", [1, 11])
def test_a_node_that_is_back_in_time_keeps_its_pods_and_starts_anew(ticks, sandbox, api):
    add_pod(api, "web", "n2")
    for _ in range(2):
        sandbox.tick()
        sandbox.nodes["n2"].crash()
        sandbox.tick(ticks)
        sandbox.nodes["n2"].boot()
        assert health(api, "n2") == WELL
    sandbox.tick(2)
    assert (health(api, "n2"), pods(api)) == (WELL, {"web": "ready"})


def test_a_node_stays_lost_until_its_kubelet_has_started(sandbox, api):
    sandbox.nodes["n2"].kubelet_delay = "2m"
    sandbox.nodes["n2"].boot()
    sandbox.tick(3)
    assert health(api, "n2") == LOST
    sandbox.tick()
    assert health(api, "n2") == WELL


def test_each_pod_stays_as_long_as_it_tolerates(sandbox, api):
    no_execute = {"operator": "Exists", "effect": "NoExecute"}
    add_pod(api, "hasty", "n2", no_execute | {"key": UNREACHABLE, "tolerationSeconds": 0})
    add_pod(api, "a-minute", "n2", no_execute | {"tolerationSeconds": 60})
    add_pod(api, "anything", "n2", {"operator": "Exists"})
    add_pod(api, "other-key", "n2", no_execute | {"key": "pool"})
    add_pod(api, "other-effect", "n2", {"operator": "Exists", "effect": "NoSchedule"})
    sandbox.nodes["n2"].cut_off()
    for ticks, staying in [(1, 4), (1, 3), (7, 3), (1, 1)]:
        sandbox.tick(ticks)
        left = {name for name, state in pods(api).items() if state != "Terminating"}
        assert left == set(["anything", "other-key", "other-effect", "a-minute"][:staying])


@pytest.mark.parametrize(
    ("zone_b", "lost", "expected"),
    [
        ("", "234", LOST),
        ("", "2345", SPARED),
        ("", "2345678", SPARED),
        ("2345", "234", SPARED),
        ("2345", "2345", LOST),
        ("2345", "2345678", SPARED),
    ],
    ids=["three of seven", "four of seven", "all", "most of a zone", "a whole zone", "every zone"],
)
def test_an_outage_evicts_nothing(zone_b, lost, expected, sandbox, api):
    sandbox.operator.add("n[4-8]")
    add_pod(api, "web", "n2", {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0})
    sandbox.tick()
    for number in zone_b:
        api.patch(f"{NODES}/n{number}", {"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}})
    for number in lost:
        sandbox.nodes[f"n{number}"].crash()
    sandbox.tick(2)
    assert [health(api, f"n{number}") for number in lost] == [expected] * len(lost)
    assert pods(api) == {"web": "Terminating" if expected == LOST else "not ready"}


def test_a_new_node_of_the_same_name_is_left_alone(sandbox, api):
    sandbox.nodes["n2"].crash()
    api.request("DELETE", f"{NODES}/n2")
    api.create(NODES, {"metadata": {"name": "n2"}})
    sandbox.tick(2)
    assert (api.get(f"{NODES}/n2")["spec"], condition(api.get(f"{NODES}/n2"))) == ({}, {})


def test_taints_that_could_not_be_removed_go_later(sandbox, api, monkeypatch):
    def conflict_over_taints(target, body, patch=api.patch):
        if "taints" in body.get("spec", ()):
            raise KubernetesError("the object has been modified", 409)
        return patch(target, body)

    sandbox.nodes["n2"].cut_off()
    with monkeypatch.context() as patched:
        patched.setattr(api, "patch", conflict_over_taints)
        sandbox.nodes["n2"].reconnect()
    assert health(api, "n2") == ("True", ["NoExecute", "NoSchedule"])
    sandbox.tick()
    assert health(api, "n2") == WELL


@pytest.mark.parametrize(
    ("by_label", "failed"),
    [
        (False, ("8", "6", {})),
        (True, ("8", "8", {f"metricsexporter.amd.com.gpu.{index}.state": "unhealthy" for index in (0, 7)})),
    ],
)
def test_a_gpu_stays_failed_until_it_is_mended(by_label, failed, sandbox, api):
    node = sandbox.nodes["n2"]
    for index in (0, 7, 7):
        node.fail_gpu(index, by_label=by_label)
    assert (gpus(api, "n2"), gpus(api, "n3"), health(api, "n2")) == (failed, ("8", "8", {}), WELL)

    assert sandbox.operator.remove("n2").accepted
    node.boot()
    sandbox.operator.add("n2")
    sandbox.tick()
    assert (node.wipes, gpus(api, "n2")) == (1, failed)

    node.mend_gpus()
    assert gpus(api, "n2") == ("8", "8", {})


def test_a_lost_node_reports_its_gpu_once_it_is_back(sandbox, api):
    sandbox.nodes["n2"].crash()
    sandbox.nodes["n2"].fail_gpu()
    assert gpus(api, "n2") == ("8", "8", {})
    sandbox.nodes["n2"].boot()
    assert gpus(api, "n2") == ("8", "7", {})


@pytest.mark.parametrize("index", [-1, 2, "0", True])
def test_only_a_gpu_that_is_there_can_fail(index, start):
    nodes = start({"nodes": {"cpu": {}, "gpu": {"gpus": 2}}}).nodes
    with pytest.raises(SpurError, match=r"gpu has no GPU .* from 0 to 1"):
        nodes["gpu"].fail_gpu(index)
    for act in (nodes["cpu"].fail_gpu, nodes["cpu"].mend_gpus):
        with pytest.raises(SpurError, match="cpu has no GPUs"):
            act()
