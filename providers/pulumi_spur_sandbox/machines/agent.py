"""What the controller can ask of a node: the SlurmAgent service, and the k0s component behind it."""

import threading
import time
from collections.abc import Callable
from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..spur.fleet import Machine
from ..spur.wire import IN_PROCESS, Call, timed_out, unavailable
from .k0s import K0s


class Agent:
    def __init__(self, name: str, machine: Machine, k0s: K0s, on_wipe: Callable[[str], None]) -> None:
        self.powered = False
        self.failing = False
        self.state = "inactive"
        self.wipes = 0
        self.reset_seconds = machine.reset_seconds
        self.partly_reset = False
        self.kubelet = k0s.install(name, machine)
        self._name, self._k0s, self._on_wipe = name, k0s, on_wipe
        self._reset_progress = 0
        self._role = ""
        self._enabled = False
        self._join_token: str | None = None
        self._lock = threading.RLock()

    def __call__(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        if not self.powered:
            raise unavailable(f"the agent on {self._name} does not answer")
        return getattr(self, method)(request, call)

    def power_on(self) -> None:
        with self._lock:
            self.powered = True
            if self._enabled:
                self._start()

    def power_off(self) -> None:
        with self._lock:
            self.powered = False
            self._lose_component("inactive")

    def set_failing(self, failing: bool) -> None:
        with self._lock:
            self.failing = failing
            if failing and self.state == "active":
                self._lose_component("failed")

    def StartClusterComponent(self, request: pb.StartComponentRequest, call: Call) -> pb.StartComponentResponse:
        with self._lock:
            self._role = request.role
            self._join_token = request.join_token or None
            self._start()
            return pb.StartComponentResponse(started=self.state == "active", component_state=self.state)

    def StopClusterComponent(self, request: pb.StopComponentRequest, call: Call) -> pb.StopComponentResponse:
        if request.reset and not self.partly_reset:
            self._on_wipe(self._name)
        with self._lock:
            self._enabled = False
            self._k0s.stop(self.kubelet)
            self.state = "inactive"
            if request.reset:
                self._reset(call)
        return pb.StopComponentResponse(stopped=True)

    def GetClusterComponentStatus(self, request: pb.Empty, call: Call) -> pb.ComponentStatusResponse:
        with self._lock:
            return pb.ComponentStatusResponse(role=self._role, component_state=self.state, enabled=self._enabled)

    def CreateK0sJoinToken(self, request: pb.JoinTokenRequest, call: Call) -> pb.JoinTokenResponse:
        return pb.JoinTokenResponse(join_token="admits nobody" if self._role == "single" else self._k0s.join_token)

    def DrainK8sNode(self, request: pb.DrainK8sNodeRequest, call: Call) -> pb.DrainK8sNodeResponse:
        try:
            self._k0s.drain(request.node, request.timeout_secs, request.force, call)
        except SpurError as error:
            return pb.DrainK8sNodeResponse(message=str(error))
        return pb.DrainK8sNodeResponse(drained=True)

    def DeleteK8sNode(self, request: pb.DeleteK8sNodeRequest, call: Call) -> pb.DeleteK8sNodeResponse:
        try:
            self._k0s.delete_node(request.node)
        except SpurError as error:
            return pb.DeleteK8sNodeResponse(message=str(error))
        return pb.DeleteK8sNodeResponse(deleted=True)

    def GetKubeconfig(self, request: pb.GetKubeconfigRequest, call: Call) -> pb.KubeconfigResponse:
        if request.user:
            raise unavailable("a simulated node has a kubeconfig for the admin only")
        return pb.KubeconfigResponse(kubeconfig=self._k0s.admin_kubeconfig())

    def LaunchJob(self, request: pb.Empty, call: Call) -> pb.LaunchJobResponse:
        """Nothing runs, so a job lasts until it is cancelled."""
        return pb.LaunchJobResponse(success=True)

    def _start(self) -> None:
        if self.failing:
            self.state = "failed"
        elif self.powered and self.state != "active":
            self._k0s.start(self._name, self.kubelet, self._role, self._join_token)
            self.state, self._enabled = "active", True

    def _reset(self, call: Call) -> None:
        """Work for as long as the caller waits. The next call goes on from there."""
        self.partly_reset = True
        if not call.own:  # a real controller, which times the call on the wall clock
            while self._reset_progress < self.reset_seconds:
                time.sleep(1)
                self._reset_progress += 1
                call.end_if_abandoned()
        elif call.time_limit and self.reset_seconds - self._reset_progress > call.time_limit:
            self._reset_progress += call.time_limit
            raise timed_out(f"the reset of {self._name} is not finished")
        self._k0s.reset(self._name)
        self.partly_reset, self._reset_progress = False, 0
        self.wipes += 1

    def _lose_component(self, state: str) -> None:
        self._k0s.lose(self.kubelet)
        self.state = state
