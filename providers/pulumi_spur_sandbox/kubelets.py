"""The kubelets of the simulated nodes. They keep Nodes and Leases, and report pods as running; no container runs."""

import contextlib
import ipaddress
import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes.api import CONFLICT, NOT_FOUND, Json, path

from . import volumes
from .fleet import Machine
from .kubernetes import LocalKubernetes

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"

# On the wall clock, as that is what readers of a Lease compare it with.
_RENEW_SECONDS = 10
_REPORT_SECONDS = 60
_POD_NETWORK = ipaddress.ip_network("10.42.0.0/16")


def pod_path(pod: Json) -> str:
    return path(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod["metadata"]["name"])


@contextlib.contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except KubernetesError as error:
        if error.status not in statuses:
            raise


@dataclass
class _Kubelet:
    machine: Machine
    registered: bool = False
    node_uid: str = ""
    reported_at: float = 0


class Kubelets:
    """Every live kubelet. They share each list request, so a large cluster costs little more than a small one."""

    def __init__(self, kubernetes: LocalKubernetes) -> None:
        self._kubernetes = kubernetes
        self._api = kubernetes.api
        self._live: dict[str, _Kubelet] = {}
        self._lock = threading.RLock()
        self._renewed_at = 0.0
        self._seen_revision = 0
        self._pod_numbers = itertools.count()
        self._version = ""

    def start(self, name: str, machine: Machine) -> None:
        with self._lock, self._retried_later():
            kubelet = self._live[name.lower()] = _Kubelet(machine)
            self._register(name.lower(), kubelet)

    def stop(self, name: str) -> None:
        with self._lock:
            self._live.pop(name.lower(), None)

    def stop_all(self) -> None:
        with self._lock:
            self._live.clear()

    def sync(self, *, renew: bool = False) -> None:
        """Do whatever is due. With `renew`, Leases are due."""
        with self._lock:
            if not self._live:
                return
            if renew or time.monotonic() - self._renewed_at > _RENEW_SECONDS:
                self._renewed_at = time.monotonic()
                with self._retried_later():
                    self._keep_nodes()
            if (revision := self._kubernetes.revision()) != self._seen_revision:
                self._seen_revision = revision
                with self._retried_later():
                    self._keep_pods()
                    if self._kubernetes.workloads:
                        volumes.provision(self._api, self._live)

    @contextlib.contextmanager
    def _retried_later(self) -> Iterator[None]:
        """A kubelet outlasts an API server that is down, and a write that someone else got in before."""
        try:
            yield
        except KubernetesError as error:
            self._seen_revision = 0
            if not error.status:
                self._renewed_at = 0

    def _register(self, name: str, kubelet: _Kubelet) -> None:
        labels = {volumes.HOSTNAME_LABEL: name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        body = {"metadata": {"name": name, "labels": labels}}
        try:
            node = self._api.create(NODES, body)
        except KubernetesError as error:
            if error.status != CONFLICT:
                raise
            node = self._api.patch(path(NODES, name), body)
        kubelet.registered = True
        self._renew(node, kubelet)

    def _keep_nodes(self) -> None:
        nodes = {node["metadata"]["name"]: node for node in self._api.list(NODES)}
        for name, kubelet in self._live.items():
            with self._retried_later():
                if not kubelet.registered:
                    self._register(name, kubelet)
                elif name in nodes:  # one that was deleted stays so until its kubelet restarts
                    self._renew(nodes[name], kubelet)

    def _renew(self, node: Json, kubelet: _Kubelet) -> None:
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        if uid != kubelet.node_uid or time.monotonic() - kubelet.reported_at > _REPORT_SECONDS:
            self._version = self._version or self._api.request("GET", "/version")["gitVersion"]
            self._api.patch(f"{path(NODES, name)}/status", {"status": _node_status(kubelet.machine, self._version)})
            kubelet.node_uid, kubelet.reported_at = uid, time.monotonic()
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
        lease = {
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": _now()},
        }
        with tolerating(NOT_FOUND):
            self._api.patch(path(LEASES, name), lease)
            return
        self._api.create(LEASES, lease)

    def _keep_pods(self) -> None:
        for pod in self._api.list(PODS):
            if pod["spec"].get("nodeName") not in self._live:
                continue
            same_pod = {"uid": pod["metadata"]["uid"]}
            with self._retried_later():
                if pod["metadata"].get("deletionGracePeriodSeconds"):
                    self._api.request("DELETE", pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": same_pod})
                elif pod["status"]["phase"] == "Pending":
                    address = str(_POD_NETWORK[1 + next(self._pod_numbers) % (_POD_NETWORK.num_addresses - 2)])
                    self._api.patch(f"{pod_path(pod)}/status", {"metadata": same_pod, "status": _running(pod, address)})


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _node_status(machine: Machine, version: str) -> Json:
    capacity = {"cpu": str(machine.cpus), "memory": f"{machine.memory_mb}Mi", "pods": "110"}
    if machine.gpus:
        capacity["amd.com/gpu"] = str(machine.gpus)
    return {
        "capacity": capacity,
        "allocatable": capacity,
        "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": "amd64"},
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": _now()}],
    }


def _running(pod: Json, address: str) -> Json:
    now = _now()
    started = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "podIP": address,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": now}
            for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **started}
            for container in pod["spec"]["containers"]
        ],
    }
