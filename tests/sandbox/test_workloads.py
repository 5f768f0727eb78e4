"""Kubelets on a running clock, under the real scheduler and controller manager."""

import pytest

CORE = "/api/v1/namespaces/default"
APPS = "/apis/apps/v1/namespaces/default"
AUTOSCALERS = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SELECTOR = {"matchLabels": {"app": "web"}}
TEMPLATE = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": "web"}]}}


@pytest.fixture
def sandbox(start_cluster, control_plane):
    return start_cluster(kubernetes=control_plane, speed=120)


@pytest.fixture
def run(sandbox, eventually):
    """Runs a workload of one pod, and returns the pod's node."""
    api = sandbox.kubernetes.api

    def run(kind, **spec):
        spec |= {"replicas": 1, "selector": SELECTOR, "template": TEMPLATE}
        api.create(f"{APPS}/{kind}", {"metadata": {"name": "web"}, "spec": spec})
        eventually(lambda: api.get(f"{APPS}/{kind}/web")["status"].get("availableReplicas"))
        (pod,) = api.list(f"{CORE}/pods")
        return pod["spec"]["nodeName"]

    return run


def test_a_budget_blocks_a_drain_until_it_is_gone(sandbox, run, eventually):
    api = sandbox.kubernetes.api
    node = run("deployments")
    api.create(BUDGETS, {"metadata": {"name": "web"}, "spec": {"minAvailable": 1, "selector": SELECTOR}})
    eventually(lambda: api.get(f"{BUDGETS}/web")["status"]["currentHealthy"])

    assert "after 120 s it still has pod default/web-" in sandbox.operator.remove(node).message
    assert (node in sandbox.operator.members(), sandbox.nodes[node].wipes) == (True, 0)

    api.request("DELETE", f"{BUDGETS}/web")
    assert sandbox.operator.remove(node).accepted
    (pod,) = eventually(lambda: list(api.list(f"{CORE}/pods", fieldSelector="status.phase=Running")))
    assert {node, pod["spec"]["nodeName"]} == {"n2", "n3"}


def test_a_stateful_set_gets_a_local_volume_and_can_be_deleted(sandbox, run, eventually):
    api = sandbox.kubernetes.api
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    node = run("statefulsets", serviceName="web", volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}])

    (volume,) = api.list("/api/v1/persistentvolumes")
    assert volume["spec"]["claimRef"]["name"] == "data-web-0"
    assert volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] == [
        {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    ]

    api.request("DELETE", f"{APPS}/statefulsets/web", {"propagationPolicy": "Foreground"})
    api.request("DELETE", f"{CORE}/persistentvolumeclaims/data-web-0")
    eventually(lambda: not api.get(f"{APPS}/statefulsets/web") and not list(api.list("/api/v1/persistentvolumes")))


def test_a_crash_moves_a_deployments_pod_and_no_other(start_cluster, control_plane, eventually):
    sandbox, api = start_cluster(kubernetes=control_plane), control_plane.api

    def pods_on(node):
        """By the kind of its owner, whether each pod is ready, or None if it is being deleted."""
        found = {}
        for pod in api.list(f"{CORE}/pods", fieldSelector=f"spec.nodeName={node}"):
            ready = any(
                (each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ())
            )
            found[pod["metadata"]["ownerReferences"][0]["kind"]] = (
                None if "deletionTimestamp" in pod["metadata"] else ready
            )
        return found

    def tick_until(on_n2, on_n3):
        eventually(lambda: sandbox.tick() or (pods_on("n2"), pods_on("n3")) == (on_n2, on_n3))

    api.patch("/api/v1/nodes/n3", {"spec": {"unschedulable": True}})
    for kind in ("deployments", "statefulsets", "daemonsets"):
        labels = {"app": kind}
        spec = {"selector": {"matchLabels": labels}, "template": TEMPLATE | {"metadata": {"labels": labels}}}
        api.create(f"{APPS}/{kind}", {"metadata": {"name": kind}, "spec": spec})
    tick_until({"ReplicaSet": True, "StatefulSet": True, "DaemonSet": True}, {"DaemonSet": True})
    api.patch("/api/v1/nodes/n3", {"spec": {"unschedulable": False}})

    sandbox.nodes["n2"].crash()
    tick_until({"ReplicaSet": None, "StatefulSet": None, "DaemonSet": False}, {"ReplicaSet": True, "DaemonSet": True})

    api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
    sandbox.nodes["n2"].boot()
    tick_until({"DaemonSet": True}, {"ReplicaSet": True, "StatefulSet": True, "DaemonSet": True})


def test_a_pod_with_no_room_is_unschedulable_until_a_node_joins(sandbox, eventually):
    api = sandbox.kubernetes.api
    container = {"name": "main", "image": "web", "resources": {"limits": {"amd.com/gpu": "8"}}}
    api.create(f"{CORE}/pods", {"metadata": {"name": "web"}, "spec": {"containers": [container]}})
    (condition,) = eventually(lambda: api.get(f"{CORE}/pods/web")["status"].get("conditions"))
    assert (condition["type"], condition["status"], condition["reason"]) == ("PodScheduled", "False", "Unschedulable")

    sandbox.add_node("gpu1", gpus=8)
    sandbox.operator.add("gpu1")
    # A scheduler that missed the new Node would try again only after five minutes.
    eventually(lambda: api.get(f"{CORE}/pods/web")["status"]["phase"] == "Running", seconds=30)
    assert api.get(f"{CORE}/pods/web")["spec"]["nodeName"] == "gpu1"


def test_an_autoscaler_with_no_metrics_keeps_to_its_bounds(sandbox, run, eventually):
    api = sandbox.kubernetes.api
    run("deployments")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 4}
    api.create(AUTOSCALERS, {"metadata": {"name": "web"}, "spec": spec})
    eventually(lambda: api.get(f"{APPS}/deployments/web")["spec"]["replicas"] == 3)

    api.patch(f"{AUTOSCALERS}/web", {"spec": {"minReplicas": 1, "maxReplicas": 2}})
    eventually(lambda: api.get(f"{APPS}/deployments/web")["spec"]["replicas"] == 2)
