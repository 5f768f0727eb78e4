"""The controller's work on nodes: the pass that runs each tick, and the steps of a removal."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import grpc

from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.clock import Clock
from ..spur.settings import Settings
from ..spur.wire import IN_PROCESS, Call, Endpoint, Refusal, Remote, timed_out, unavailable
from .inventory import Inventory, Record

_AGENT_SECONDS = 5
_DRAIN_LIMIT_SECONDS = 3600


@dataclass(frozen=True)
class Intent:
    """What was last asked of the cluster, and how far it has got."""

    phase: str = "down"
    control_planes: tuple[str, ...] = ()
    members: frozenset[str] = frozenset()
    """Empty for the whole fleet."""
    reset: bool = False

    @property
    def running(self) -> bool:
        return self.phase in ("provisioning", "ready")

    @property
    def seed(self) -> str:
        return self.control_planes[0] if self.control_planes else ""


class Reconciler:
    """`lock` guards the intent and the inventory. It is never held while an agent is called."""

    def __init__(
        self, inventory: Inventory, settings: Settings, clock: Clock, local_agent: Callable[[str], Endpoint]
    ) -> None:
        self.intent = Intent()
        self.lock = threading.RLock()
        self._inventory, self._settings, self._clock, self._local_agent = inventory, settings, clock, local_agent
        self._provisioning_since: int | None = None
        # A pass between a removal's reset and the loss of the role would start the node again. Spur leaves that to
        # chance, but a fast clock makes the chance many times greater.
        self._turn = threading.RLock()

    def tick(self) -> None:
        with self._turn:
            with self.lock:
                intent = self.intent
                overdue = self._is_overdue()
                if intent.running and not self._assign_roles():
                    return
            if intent.phase == "down":
                self._tear_down(intent.reset)
            elif intent.running:
                ready = self._converge(intent)
                if ready:
                    self._leave_provisioning(intent, "ready")
                elif overdue:
                    self._mark_degraded()
                    self._leave_provisioning(intent, "degraded")

    def remove(self, name: str, drain_seconds: int, force: bool, call: Call) -> str | None:
        """Drain, reset and forget a worker. Returns what went wrong, if anything did."""
        request = pb.DrainK8sNodeRequest(node=name, timeout_secs=drain_seconds, force=force)
        problem = _step_failure("drained", lambda: self.ask_control_plane("DrainK8sNode", request, call))
        call.end_if_abandoned()
        with self._turn:
            if force or not problem:
                problem = _step_failure("stopped", lambda: self._reset_in_time(name)) or _step_failure(
                    "deleted", lambda: self.ask_control_plane("DeleteK8sNode", pb.DeleteK8sNodeRequest(node=name))
                )
            if record := self._inventory.records.get(name):
                record.k0s_error = problem or ""
                if not problem:
                    record.role = ""
        return problem

    def statuses(self, *, ask_agents: bool) -> list[pb.ClusterNodeStatus]:
        statuses = []
        for name, record in self._with_roles().items():
            status = pb.ClusterNodeStatus(node=name, role=record.role, reason=record.k0s_error)
            status.component_state, status.enabled = self._component(name) if ask_agents else ("unknown", True)
            if status.role:  # it may have lost it since the list was made
                statuses.append(status)
        return statuses

    def ask_control_plane(self, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        for name in self.intent.control_planes:
            if self._component(name)[0] != "unknown":
                return self._ask(name, method, request, call)
        raise unavailable("no control plane answers")

    def _is_overdue(self) -> bool:
        if self.intent.phase != "provisioning":
            self._provisioning_since = None
            return False
        if self._provisioning_since is None:
            self._provisioning_since = self._clock.now
        return self._clock.now - self._provisioning_since >= self._settings.provisioning_timeout

    def _assign_roles(self) -> bool:
        """Give each member a role. Return False if the pod network ran out: the pass then starts nothing."""
        records, control_planes = self._inventory.records, self.intent.control_planes
        members = [name for name in self.intent.members or records if name in records]
        waiting = sorted((name not in control_planes, name) for name in members if not records[name].role)
        room = self._settings.member_ceiling - (len(members) - len(waiting))
        for is_worker, name in waiting[: max(room, 0)]:
            records[name].role = "worker" if is_worker else "single" if len(members) == 1 else "controller"
        return not waiting or len(waiting) <= room

    def _converge(self, intent: Intent) -> bool:
        """Start the etcd seed or, once that is active, the rest. True if the cluster was found ready."""
        records = self._with_roles()
        active = set()
        for name in sorted(records, key=lambda name: (name != intent.seed, name)):
            if name != intent.seed and intent.seed not in active:
                break
            if self._component(name)[0] == "active":
                active.add(name)
                records[name].k0s_error = ""
            else:
                self._start(name, records[name].role, is_seed=name == intent.seed)
        if self._settings.first_generation:
            return bool(active) and len(active) == len(records)
        return len(active.intersection(intent.control_planes)) > len(intent.control_planes) // 2

    def _start(self, name: str, role: str, *, is_seed: bool) -> None:
        request = pb.StartComponentRequest(role=role)
        with contextlib.suppress(Refusal):  # the next pass tries again
            if not is_seed:
                answer = self.ask_control_plane("CreateK0sJoinToken", pb.JoinTokenRequest(role=role))
                request.join_token = answer.join_token
            self._ask(name, "StartClusterComponent", request)

    def _mark_degraded(self) -> None:
        for name, record in self._with_roles().items():
            if (state := self._component(name)[0]) != "active":
                record.k0s_error = (
                    f"still {state} when provisioning ended, after {self._settings.provisioning_timeout} s"
                )
                self._stop(name, reset=False)

    def _leave_provisioning(self, seen: Intent, phase: str) -> None:
        with self.lock:
            if self.intent.phase == "provisioning" and self.intent.control_planes == seen.control_planes:
                self.intent = replace(self.intent, phase=phase)

    def _tear_down(self, reset: bool) -> None:
        """Only what is seen running gets stopped, so a node that is silent or has failed is never wiped."""
        for name, record in self._with_roles().items():
            if self._component(name)[0] in ("active", "activating", "deactivating"):
                self._stop(name, reset)
            else:
                record.role = record.k0s_error = ""

    def _reset_in_time(self, name: str) -> Any:
        request = pb.StopComponentRequest(reset=True)
        try:
            return self._ask(name, "StopClusterComponent", request, Call(time_limit=_AGENT_SECONDS))
        except Refusal as refusal:
            if refusal.code == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise timed_out(f"stop_cluster_component {name} timed out") from None  # clients look for these words
            raise

    def _stop(self, name: str, reset: bool) -> None:
        with contextlib.suppress(Refusal):
            self._ask(name, "StopClusterComponent", pb.StopComponentRequest(reset=reset))

    def _with_roles(self) -> dict[str, Record]:
        with self.lock:
            return self._inventory.with_roles()

    def _component(self, name: str) -> tuple[str, bool]:
        try:
            status = self._ask(name, "GetClusterComponentStatus", pb.Empty())
        except Refusal:
            return "unknown", False
        return status.component_state, status.enabled

    def _ask(self, name: str, method: str, request: Any, call: Call = IN_PROCESS) -> Any:
        if address := self._inventory.record(name).agent_address:
            timeout = _DRAIN_LIMIT_SECONDS if method == "DrainK8sNode" else _AGENT_SECONDS
            return Remote(address, timeout=timeout)(method, request, call)
        return self._local_agent(name)(method, request, call)


def _step_failure(outcome: str, step: Callable[[], Any]) -> str | None:
    """Why a step of a removal failed. `outcome` is the flag by which the agent's response reports success."""
    try:
        response = step()
    except Refusal as refusal:
        return f"could not be {outcome}: {refusal}"
    return None if getattr(response, outcome) else f"could not be {outcome}: {response.message}"
