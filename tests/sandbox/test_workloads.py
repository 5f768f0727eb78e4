"""Kubelets on a running clock, under the real scheduler and controller manager."""

import pytest

CORE = "/api/v1/namespaces/default"
APPS = "/apis/apps/v1/namespaces/default"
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
