"""The steps of `kubectl drain --ignore-daemonsets --delete-emptydir-data`.

kubectl itself would wait on the wall clock, and takes longer to start than a whole simulated drain.
"""

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes.api import NOT_FOUND, Api, Json, path

from .objects import NODES, PODS, ignoring_status, pod_path

_TOO_MANY_REQUESTS = 429  # the answer to an eviction that a disruption budget forbids


class Drain:
    """Creating one cordons the node, which stays so, and lists the pods to evict. Every failure is a `SpurError`."""

    def __init__(self, api: Api, node: str, force: bool) -> None:
        self._api, self._node, self._force = api, node, force
        api.patch(path(NODES, node), {"spec": {"unschedulable": True}})
        pods = [pod for pod in self._pods() if _controller(pod) not in ("DaemonSet", "Node")]
        unmanaged = [pod for pod in pods if not _controller(pod) and pod["status"]["phase"] in ("Pending", "Running")]
        if unmanaged and not force:
            raise SpurError(f"no controller would replace {names(unmanaged)}")
        self._doomed = {pod["metadata"]["uid"] for pod in pods}

    def remaining(self) -> list[Json]:
        return [pod for pod in self._pods() if pod["metadata"]["uid"] in self._doomed] if self._doomed else []

    def evict(self) -> None:
        """Ask each remaining pod to go. Only `force` gets past a disruption budget."""
        for pod in self.remaining():
            with ignoring_status(NOT_FOUND, _TOO_MANY_REQUESTS):
                if self._force:
                    self._api.request("DELETE", pod_path(pod))
                else:
                    metadata = {key: pod["metadata"][key] for key in ("namespace", "name")}
                    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
                    self._api.create(f"{pod_path(pod)}/eviction", eviction)

    def _pods(self) -> list[Json]:
        return list(self._api.list(PODS, fieldSelector=f"spec.nodeName={self._node}"))


def names(pods: list[Json]) -> str:
    return ", ".join(f"pod {pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in pods)


def _controller(pod: Json) -> str | None:
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)
