"""One machine's kubelet: its state, and what it says of its Node. `Kubelets` makes the requests."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from pulumi_spur_provider.kubernetes.api import Json

from ..spur.fleet import Delay, Machine
from .disk import Disk

_GPU = "amd.com/gpu"
_GPU_STATE = "metricsexporter.amd.com.gpu.{}.state"


@dataclass(eq=False)
class Kubelet:
    node_name: str
    machine: Machine
    delay: Delay
    ready: bool = True
    cut_off: bool = False
    clock_behind: int = 0
    has_helper_image: bool = True
    disk: Disk = field(default_factory=Disk)
    failed_gpus: frozenset[int] = frozenset()
    """Those that the device plugin reports as unhealthy."""
    gpu_labels: Mapping[str, str | None] = field(default_factory=dict)
    """What AMD's exporter puts on its Node, as a merge patch."""
    unready_pods: set[str] = field(default_factory=set)
    """The UIDs of the pods that Kubernetes marked as not ready while it was silent."""

    # Of its current run
    started_at: int = 0
    """On the simulated clock."""
    starting: bool = False
    """It has started, and waits for its delay to pass before it registers."""
    registered: bool = False
    has_device_plugin: bool = False
    node_uid: str = ""
    reported_at: float | None = None
    """On the monotonic clock. None when its Node's status is out of date."""
    renewed_at: float = 0
    """When it last renewed its Lease, on the monotonic clock."""

    @property
    def connected(self) -> bool:
        return not (self.starting or self.cut_off)

    def restart(self, now: int, has_device_plugin: bool) -> None:
        self.started_at, self.starting, self.has_device_plugin = now, self.delay != 0, has_device_plugin
        self.registered, self.reported_at = False, None

    def delay_is_over(self, now: int) -> bool:
        return self.delay != "never" and now - self.started_at >= self.delay

    def fail_gpu(self, index: int, *, by_label: bool) -> None:
        if by_label:
            self.gpu_labels = {**self.gpu_labels, _GPU_STATE.format(index): "unhealthy"}
        else:
            self.failed_gpus |= {index}

    def mend_gpus(self) -> None:
        self.failed_gpus, self.gpu_labels = frozenset(), dict.fromkeys(self.gpu_labels)

    def node_status(self, version: str) -> Json:
        """As a merge patch, in which None takes a key away."""
        machine = self.machine
        capacity: Json = {"cpu": str(machine.cpus), "memory": f"{machine.memory_mb}Mi", "pods": "110"}
        allocatable = dict(capacity)
        if machine.gpus:
            capacity[_GPU] = str(machine.gpus) if self.has_device_plugin else None
            allocatable[_GPU] = str(machine.gpus - len(self.failed_gpus)) if self.has_device_plugin else None
        condition = {
            "type": "Ready",
            "status": "True",
            "reason": "KubeletReady",
            "lastHeartbeatTime": timestamp(self.clock_behind),
        }
        if not self.ready:
            message = "the container network is not ready: no CNI plugin is initialized"
            condition |= {"status": "False", "reason": "KubeletNotReady", "message": message}
        return {
            "capacity": capacity,
            "allocatable": allocatable,
            "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": "amd64"},
            "conditions": [condition],
        }


def timestamp(seconds_ago: int = 0) -> str:
    return (datetime.now(timezone.utc) - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
