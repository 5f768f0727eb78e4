"""Many running pods on a cluster that has no controllers."""

from concurrent.futures import ThreadPoolExecutor

from pulumi_spur_provider.kubernetes.api import Api, Json
from pulumi_spur_provider.kubernetes.reader import LEASES
from pulumi_spur_sandbox.kubernetes.kubelet import timestamp

_PODS = "/api/v1/namespaces/default/pods"
_REPLICAS = 50


def keep_ready(api: Api) -> None:
    """Keep each Lease fresh for an hour, so that no kubelet has to run beside what is measured.

    A Lease is dated by its managed fields if it has any, and a list of one empty entry deletes those.
    """
    fresh = {"metadata": {"managedFields": [{}]}, "spec": {"renewTime": timestamp(-3600)}}
    for lease in list(api.list(LEASES)):
        api.patch(f"{LEASES}/{lease['metadata']['name']}", fresh)


def run(api: Api, nodes: list[str], pods: int) -> None:
    """Those of Deployments of 50 replicas. One in five keeps its replicas apart, and one in five has a budget."""

    def start(number: int) -> None:
        name = api.create(_PODS, _pod(number // _REPLICAS, nodes[number % len(nodes)]))["metadata"]["name"]
        conditions = [{"type": kind, "status": "True"} for kind in ("Initialized", "ContainersReady", "Ready")]
        container = {"name": "main", "ready": True, "image": "app:1", "imageID": "", "restartCount": 0}
        status = {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}
        api.patch(f"{_PODS}/{name}/status", {"status": status})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(start, range(pods)))
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    for app in range(1, pods // _REPLICAS, 5):
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": f"app{app}"}}}
        api.create(budgets, {"metadata": {"name": f"app{app}"}, "spec": spec})
        status = {"disruptionsAllowed": 1, "currentHealthy": 50, "desiredHealthy": 49, "expectedPods": 50}
        api.patch(f"{budgets}/app{app}/status", {"status": status})


def _pod(app: int, node: str) -> Json:
    labels, owner = {"app": f"app{app}"}, f"app{app}-5d9c"
    apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}]
    requests = {"cpu": f"{500 + app % 7 * 500}m", "memory": f"{1 + app % 11}Gi"}
    return {
        "metadata": {
            "generateName": f"{owner}-",
            "labels": labels | {"pod-template-hash": "5d9c"},
            "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}
            ],
        },
        "spec": {
            "nodeName": node,
            "nodeSelector": {"pulumi-spur/pool": "p"},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart * (app % 5 == 0)}},
            "containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}],
        },
    }
