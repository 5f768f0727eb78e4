"""Requests for Nodes, pods and Leases, which the simulated kubelets and controllers share."""

import contextlib
from collections.abc import Iterator

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes.api import Api, Json, path

from .kubelet import timestamp

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def pod_path(pod: Json) -> str:
    return path(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod["metadata"]["name"])


def set_pod_condition(api: Api, pod: Json, kind: str, status: str, **fields: str) -> Json:
    """Set one condition of a pod, and return the pod. It is a conflict if the pod has changed since it was read."""
    others = [each for each in pod["status"].get("conditions", ()) if each["type"] != kind]
    condition = {"type": kind, "status": status, "lastTransitionTime": timestamp(), **fields}
    unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
    return api.patch(f"{pod_path(pod)}/status", {"metadata": unchanged, "status": {"conditions": [*others, condition]}})


@contextlib.contextmanager
def ignoring_status(*statuses: int) -> Iterator[None]:
    try:
        yield
    except KubernetesError as error:
        if error.status not in statuses:
            raise
