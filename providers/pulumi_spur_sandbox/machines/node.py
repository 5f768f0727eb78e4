"""A simulated machine, and the failures that a test can give it."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import grpc

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.spur import rpc
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.processes import LOOPBACK
from ..kubernetes.disk import Disk
from ..spur.fleet import Delay, Machine, validated
from ..spur.wire import Endpoint, Refusal, Server
from .agent import Agent
from .k0s import DrainHold, K0s

_GPU_MEMORY_MB = 192 * 1024


class SimulatedNode:
    """With a `port`, its agent serves gRPC there. Without, only a controller in this process can call it."""

    def __init__(
        self,
        name: str,
        machine: Machine,
        k0s: K0s,
        controller: Endpoint,
        on_wipe: Callable[[str], None],
        port: int | None,
    ) -> None:
        self.name = name
        self.machine = machine
        self.agent = Agent(name, machine, k0s, on_wipe)
        self._k0s = k0s
        self._controller = controller
        self._server = Server(rpc.AGENT, self.agent, port) if port else None
        self._registered = False
        self._power = threading.RLock()  # so that no heartbeat registers a node again while it shuts down

    @property
    def wipes(self) -> int:
        """How many resets of it have finished."""
        return self.agent.wipes

    @property
    def partly_reset(self) -> bool:
        """Whether a reset has begun and not finished."""
        return self.agent.partly_reset

    @property
    def reset_seconds(self) -> int:
        """How long it takes to stop and reset k0s. A removal allows 5 s a call."""
        return self.agent.reset_seconds

    @reset_seconds.setter
    def reset_seconds(self, seconds: int | str) -> None:
        self.agent.reset_seconds = self._machine_with(reset_seconds=seconds).reset_seconds

    @property
    def kubelet_delay(self) -> Delay:
        """Simulated seconds from each start of its component until the kubelet registers, or "never"."""
        return self.agent.kubelet.delay

    @kubelet_delay.setter
    def kubelet_delay(self, delay: int | str) -> None:
        self.agent.kubelet.delay = self._machine_with(kubelet_delay=delay).kubelet_delay

    @property
    def ready(self) -> bool:
        """While this is False its kubelet renews the Lease, and reports that the Node is not Ready."""
        return self.agent.kubelet.ready

    @ready.setter
    def ready(self, ready: bool) -> None:
        self.agent.kubelet.ready = ready
        self._k0s.report(self.agent.kubelet)

    @property
    def clock_behind(self) -> int:
        """The seconds by which its own clock is slow, which shows in the times that its kubelet writes."""
        return self.agent.kubelet.clock_behind

    @clock_behind.setter
    def clock_behind(self, seconds: int) -> None:
        self.agent.kubelet.clock_behind = seconds

    @property
    def disk(self) -> Disk:
        """The directories of its volumes, which outlast a reset."""
        return self.agent.kubelet.disk

    @property
    def has_helper_image(self) -> bool:
        """While this is False, a pod that is to close directories there stays Pending."""
        return self.agent.kubelet.has_helper_image

    @has_helper_image.setter
    def has_helper_image(self, has_it: bool) -> None:
        self.agent.kubelet.has_helper_image = has_it

    @property
    def component_state(self) -> str:
        """Of its k0s component: `active`, `inactive` or `failed`."""
        return self.agent.state

    @property
    def failing(self) -> bool:
        """While this is set its component fails: at once if it is running, and at every start."""
        return self.agent.failing

    @failing.setter
    def failing(self, failing: bool) -> None:
        self.agent.set_failing(failing)

    @property
    def undrainable(self) -> bool:
        """While this is set, a drain without `force` fails."""
        return self.name in self._k0s.undrainable

    @undrainable.setter
    def undrainable(self, undrainable: bool) -> None:
        (self._k0s.undrainable.add if undrainable else self._k0s.undrainable.discard)(self.name)

    @contextlib.contextmanager
    def hold_drain(self) -> Iterator[threading.Event]:
        """Inside the block, a drain of this node stalls after the cordon. The event is set when one has got there."""
        hold = self._k0s.drain_holds[self.name] = DrainHold()
        try:
            yield hold.reached
        finally:
            del self._k0s.drain_holds[self.name]
            hold.released.set()

    def boot(self, labels: Mapping[str, str] | None = None) -> None:
        """Start, or restart: register, with other labels if given, and resume the component if it was enabled."""
        with self._power:
            if labels is not None:
                self.machine = self._machine_with(labels=labels)
            self.agent.power_off()
            self.agent.power_on()
            if self._server:
                self._server.start()
            self._registered = False
            self.heartbeat()

    def shut_down(self) -> None:
        """Stop cleanly, telling the controller."""
        with self._power:
            if self.agent.powered:
                with contextlib.suppress(Refusal):
                    self._controller(
                        "DeregisterAgent", pb.DeregisterAgentRequest(hostname=self.name, reason="shutdown")
                    )
            self.crash()

    def crash(self) -> None:
        """Stop without telling the controller. Kubernetes notices after its grace period."""
        with self._power:
            self.agent.power_off()
            if self._server:
                self._server.stop()

    def cut_off(self) -> None:
        """Keep its kubelet from the API server until `reconnect`, also over a reboot.

        Spur notices nothing. Kubernetes does what it does after a crash, but with no grace period.
        """
        self._k0s.cut_off(self.agent.kubelet)

    def reconnect(self) -> None:
        self.agent.kubelet.cut_off = False
        self._k0s.report(self.agent.kubelet)

    def fail_gpu(self, index: int = 0, *, by_label: bool = False) -> None:
        """Fail a GPU until `mend_gpus`, also over a reboot or a wipe. Spur notices nothing.

        Its Node has one allocatable GPU less. With `by_label`, it has the label of AMD's exporter instead.
        """
        self.require_gpu(index)
        self.agent.kubelet.fail_gpu(index, by_label=by_label)
        self._k0s.report(self.agent.kubelet)

    def mend_gpus(self) -> None:
        """Make all its GPUs healthy again."""
        self.require_gpu()
        self.agent.kubelet.mend_gpus()
        self._k0s.report(self.agent.kubelet)

    def require_gpu(self, index: int = 0) -> None:
        """Raise `SpurError` unless it has a GPU of this index."""
        gpus = self.machine.gpus
        if not gpus:
            raise SpurError(f"{self.name} has no GPUs. Choose another node, or give it `gpus` in the fleet file.")
        if type(index) is not int or not 0 <= index < gpus:
            raise SpurError(f"{self.name} has no GPU {index!r}. Give an index from 0 to {gpus - 1}.")

    def heartbeat(self) -> None:
        with self._power:
            if not self.agent.powered:
                return
            try:
                if not self._registered:
                    self._controller("RegisterAgent", self._registration())
                    self._registered = True
                self._controller("Heartbeat", pb.HeartbeatRequest(hostname=self.name))
            except Refusal as refusal:
                if refusal.code == grpc.StatusCode.NOT_FOUND:
                    self._registered = False
                elif refusal.code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    raise

    def _machine_with(self, **changes: Any) -> Machine:
        return validated(Machine, dict(self.machine) | changes, f"node {self.name}")

    def _registration(self) -> pb.RegisterAgentRequest:
        machine = self.machine
        gpus = [pb.Gpu(device_id=n, gpu_type=machine.gpu_type, memory_mb=_GPU_MEMORY_MB) for n in range(machine.gpus)]
        return pb.RegisterAgentRequest(
            hostname=self.name,
            resources=pb.ResourceSet(cpus=machine.cpus, memory_mb=machine.memory_mb, gpus=gpus),
            labels=machine.labels,
            address=LOOPBACK,
            port=self._server.port if self._server else 0,
        )
