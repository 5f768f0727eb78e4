"""The kubelets of the simulated nodes. They keep Nodes and Leases, and report pods as running; no container runs."""

import contextlib
import ipaddress
import itertools
import threading
import time
from collections.abc import Iterator

from pulumi_spur_provider.errors import KubernetesError
from pulumi_spur_provider.kubernetes.api import CONFLICT, NOT_FOUND, Json, path

from ..host.clock import Clock
from . import disk, volumes
from .attachments import Attacher
from .control_plane import LocalKubernetes
from .kubelet import Kubelet, timestamp
from .lifecycle import GRACE_SECONDS, NodeLifecycle
from .objects import LEASES, NODES, PODS, ignoring_status, pod_path, set_pod_condition

OS_LABEL = "kubernetes.io/os"

# On the wall clock, as that is what readers of a Lease compare it with.
_RENEW_SECONDS = 10
FRESH_SECONDS = 2  # a Lease this young is left alone, however many stepped ticks pass
_REPORT_SECONDS = 60

_DEVICE_PLUGIN_IMAGE = "k8s-device-plugin"
_POD_NETWORK = ipaddress.ip_network("10.42.0.0/16")


class Kubelets:
    """Every live kubelet. They share each list request, so a large cluster costs little more than a small one."""

    def __init__(self, kubernetes: LocalKubernetes, clock: Clock, device_plugin: bool) -> None:
        """With `device_plugin`, GPUs are advertised although no pod runs one."""
        self._kubernetes = kubernetes
        self._api = kubernetes.api
        self._clock = clock
        self._device_plugin = device_plugin
        self._live: set[Kubelet] = set()
        self._lock = threading.RLock()
        self._renewed_at = 0.0
        self._seen_revision = 0
        self._pod_numbers = itertools.count()
        self._version = ""
        self._stops_at: dict[str, float] = {}  # for each pod that is stopping, by its UID
        self._provisioner = volumes.Provisioner(self._api, clock)
        self._attacher = Attacher(self._api, clock)
        self._lifecycle = NodeLifecycle(self._api, clock)

    def start(self, kubelet: Kubelet) -> None:
        with self._lock:
            kubelet.restart(self._clock.now, self._device_plugin)
            self._live.add(kubelet)
            self.report(kubelet)

    def stop(self, kubelet: Kubelet) -> None:
        with self._lock:
            self._live.discard(kubelet)

    def lose(self, kubelet: Kubelet) -> None:
        """Stop a kubelet by a fault, which Kubernetes notices after its grace period."""
        with self._lock:
            self.stop(kubelet)
            self._lifecycle.lose(kubelet, GRACE_SECONDS)

    def cut_off(self, kubelet: Kubelet) -> None:
        """Have Kubernetes notice at once that a kubelet no longer reaches it."""
        with self._lock:
            self._lifecycle.lose(kubelet, grace=0)
            self.sync_silent_nodes()

    def sync_silent_nodes(self) -> None:
        """Mark the Nodes whose kubelets are silent, and evict their pods, as far as that is due."""
        with self._lock, self._ignoring_transient_errors():
            self._lifecycle.sync()

    def stop_all(self) -> None:
        with self._lock:
            self._live.clear()
            self._lifecycle.forget_all()
            self._provisioner.erased_at.clear()
            self._attacher.detached_at.clear()

    def end_delays(self) -> None:
        """Register the kubelets that have waited long enough."""
        with self._lock:
            for kubelet in self._live:
                if kubelet.starting and kubelet.delay_is_over(self._clock.now):
                    kubelet.starting = False
                    self.report(kubelet)

    def report(self, kubelet: Kubelet) -> None:
        """Show a change in a kubelet's state on its Node now, and not only at the next renewal."""
        with self._lock, self._ignoring_transient_errors():
            kubelet.reported_at = None
            if kubelet in self._live and kubelet.connected:
                self._sync_node(kubelet, self._api.get(path(NODES, kubelet.node_name)) if kubelet.registered else None)

    def sync(self, *, renew: bool = False) -> None:
        """Do whatever is due. With `renew`, Leases are due."""
        with self._lock:
            if not self._live:
                return
            if renew or time.monotonic() - self._renewed_at > _RENEW_SECONDS:
                self._renewed_at = time.monotonic()
                with self._ignoring_transient_errors():
                    self._sync_nodes()
            timers = (self._stops_at, self._provisioner.erased_at, self._attacher.detached_at)
            is_due = any(at <= self._clock.seconds() for timer in timers for at in timer.values())
            if (revision := self._kubernetes.revision()) != self._seen_revision or is_due:
                self._seen_revision = revision
                with self._ignoring_transient_errors():
                    self._sync_pods()
                    if self._kubernetes.workloads:
                        self._provisioner.sync(self._connected())

    @contextlib.contextmanager
    def _ignoring_transient_errors(self) -> Iterator[None]:
        """Ignore an API server outage or a write conflict, as a kubelet does: the next sync tries again."""
        try:
            yield
        except KubernetesError as error:
            self._seen_revision = 0
            if not error.status:
                self._renewed_at = 0

    def _connected(self) -> dict[str, Kubelet]:
        return {kubelet.node_name: kubelet for kubelet in self._live if kubelet.connected}

    def _register(self, kubelet: Kubelet) -> None:
        """Make the kubelet's Node and Lease, or take over those that are there."""
        name = kubelet.node_name
        labels = {volumes.HOSTNAME_LABEL: name, OS_LABEL: "linux", "kubernetes.io/arch": "amd64"}
        with ignoring_status(CONFLICT):
            self._api.create(NODES, {"metadata": {"name": name, "labels": labels}})
        self._write_status(kubelet, labels)
        kubelet.registered = True
        try:
            self._api.create(LEASES, _lease(kubelet))
            kubelet.renewed_at = time.monotonic()
        except KubernetesError as error:
            if error.status != CONFLICT:
                raise
            self._renew_lease(kubelet)
        self._lifecycle.hear(kubelet)

    def _sync_nodes(self) -> None:
        nodes = {node["metadata"]["name"]: node for node in self._api.list(NODES)}
        for kubelet in self._live:
            with self._ignoring_transient_errors():
                self._sync_node(kubelet, nodes.get(kubelet.node_name))

    def _sync_node(self, kubelet: Kubelet, node: Json | None) -> None:
        if not kubelet.connected:
            return
        if not kubelet.registered:
            self._register(kubelet)
        elif node:  # one that was deleted stays so until its kubelet restarts
            self._renew(node, kubelet)

    def _renew(self, node: Json, kubelet: Kubelet) -> None:
        due = kubelet.reported_at is None or time.monotonic() - kubelet.reported_at > _REPORT_SECONDS
        if due or node["metadata"]["uid"] != kubelet.node_uid:
            self._write_status(kubelet, {})
        if time.monotonic() - kubelet.renewed_at >= FRESH_SECONDS or kubelet.clock_behind:
            self._renew_lease(kubelet)
        self._lifecycle.hear(kubelet)

    def _write_status(self, kubelet: Kubelet, labels: Json) -> None:
        """Write the Node's status, with these labels too. Its Lease is then due."""
        self._version = self._version or self._api.request("GET", "/version")["gitVersion"]
        report = {
            "metadata": {"labels": {**labels, **kubelet.gpu_labels}},
            "status": kubelet.node_status(self._version),
        }
        node = self._api.patch(f"{path(NODES, kubelet.node_name)}/status", report)
        kubelet.node_uid, kubelet.reported_at, kubelet.renewed_at = node["metadata"]["uid"], time.monotonic(), 0

    def _renew_lease(self, kubelet: Kubelet) -> None:
        kubelet.renewed_at = time.monotonic()
        with ignoring_status(NOT_FOUND):
            self._api.patch(path(LEASES, kubelet.node_name), _lease(kubelet))
            return
        self._api.create(LEASES, _lease(kubelet))

    def _sync_pods(self) -> None:
        connected = self._connected()
        with_plugin = set()
        pods = [pod for pod in self._api.list(PODS) if pod["spec"].get("nodeName") in connected]
        self._note_stopping(pods, connected)
        for pod in pods:
            with self._ignoring_transient_errors():
                if self._sync_pod(pod, connected[pod["spec"]["nodeName"]]) and _is_device_plugin(pod):
                    with_plugin.add(pod["spec"]["nodeName"])
        self._attacher.sync(pods, connected)
        for name, kubelet in connected.items():
            if kubelet.has_device_plugin != (self._device_plugin or name in with_plugin):
                kubelet.has_device_plugin = not kubelet.has_device_plugin
                self.report(kubelet)

    def _note_stopping(self, pods: list[Json], kubelets: dict[str, Kubelet]) -> None:
        """Record when each deleted pod stops: after its machine's time to stop, or at the end of its grace period."""
        earlier, self._stops_at = self._stops_at, {}
        for pod in pods:
            if grace := pod["metadata"].get("deletionGracePeriodSeconds"):
                uid, seconds = pod["metadata"]["uid"], kubelets[pod["spec"]["nodeName"]].machine.pod_stop_seconds
                self._stops_at[uid] = earlier.get(uid, self._clock.seconds() + min(seconds, grace))

    def _sync_pod(self, pod: Json, kubelet: Kubelet) -> bool:
        """Start a pod, make it ready again, or finish its deletion. Return whether it runs afterwards."""
        same_pod = {"uid": pod["metadata"]["uid"]}
        if (stops_at := self._stops_at.get(pod["metadata"]["uid"])) is not None:
            if stops_at <= self._clock.seconds():
                self._api.request("DELETE", pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": same_pod})
            return False
        if pod["status"]["phase"] == "Pending":
            address = str(_POD_NETWORK[1 + next(self._pod_numbers) % (_POD_NETWORK.num_addresses - 2)])
            status = _run_closing_pod(pod, address, kubelet) if disk.closes(pod) else _running(pod, address)
            self._api.patch(f"{pod_path(pod)}/status", {"metadata": same_pod, "status": status})
        elif pod["metadata"]["uid"] in kubelet.unready_pods:
            set_pod_condition(self._api, pod, "Ready", "True")
            kubelet.unready_pods.remove(pod["metadata"]["uid"])
        return pod["status"]["phase"] in ("Pending", "Running")


def _lease(kubelet: Kubelet) -> Json:
    name = kubelet.node_name
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": kubelet.node_uid}
    return {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": timestamp(kubelet.clock_behind)},
    }


def _is_device_plugin(pod: Json) -> bool:
    return any(_DEVICE_PLUGIN_IMAGE in container["image"] for container in pod["spec"]["containers"])


def _run_closing_pod(pod: Json, address: str, kubelet: Kubelet) -> Json:
    """Do what its init container would, and return its status."""
    if not kubelet.has_helper_image:
        first = pod["spec"]["initContainers"][0]
        waiting = {"ready": False, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        return {"initContainerStatuses": [{"name": first["name"], "image": first["image"], **waiting}]}
    kubelet.disk.close_for(pod)
    status = {"phase": "Succeeded"} if pod["spec"]["restartPolicy"] == "Never" else _running(pod, address)
    return status | {"initContainerStatuses": None}


def _running(pod: Json, address: str) -> Json:
    now = timestamp()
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
