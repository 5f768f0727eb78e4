"""The CoreDNS Deployment and disruption budget that k0s keeps in every cluster."""

import math

from pulumi_spur_provider.kubernetes.api import CONFLICT, NOT_FOUND, Api, Json, path

from .kubelets import OS_LABEL
from .objects import NODES, ignoring_status
from .volumes import HOSTNAME_LABEL

_DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
_BUDGETS = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets"
_NAME = "coredns"
_LABELS = {"k8s-app": "kube-dns"}
_METADATA = {"name": _NAME, "labels": _LABELS}
_SELECTOR = {"matchLabels": _LABELS}
_NODES_PER_REPLICA = 10


def replicas_for(nodes: int) -> int:
    return 1 + math.ceil(nodes / _NODES_PER_REPLICA) if nodes > 1 else 1


def reconcile(api: Api) -> None:
    """Like k0s, this writes only when the count changes, so a budget that an admin deleted stays away until then."""
    replicas = replicas_for(len(list(api.list(NODES, labelSelector=f"{OS_LABEL}=linux"))))
    deployment = api.get(path(_DEPLOYMENTS, _NAME))
    if deployment and deployment["spec"]["replicas"] == replicas:
        return
    with ignoring_status(CONFLICT, NOT_FOUND):  # the budget first, so that the next pass retries a failure
        if replicas > 1:
            api.create(_BUDGETS, {"metadata": _METADATA, "spec": {"minAvailable": "50%", "selector": _SELECTOR}})
        else:
            api.request("DELETE", path(_BUDGETS, _NAME))
    if deployment:
        api.patch(path(_DEPLOYMENTS, _NAME), {"spec": {"replicas": replicas}})
    else:
        api.create(_DEPLOYMENTS, _deployment(replicas))


def _deployment(replicas: int) -> Json:
    """Return CoreDNS's Deployment.

    Unlike k0s', it keeps its anti-affinity at one replica, so no rollout races with a test.
    """
    one_to_a_node = [{"topologyKey": HOSTNAME_LABEL, "labelSelector": _SELECTOR}]
    pod = {
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {OS_LABEL: "linux"},
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": one_to_a_node}},
        "containers": [{"name": _NAME, "image": _NAME, "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}}}],
    }
    template = {"metadata": {"labels": _LABELS}, "spec": pod}
    return {"metadata": _METADATA, "spec": {"replicas": replicas, "selector": _SELECTOR, "template": template}}
