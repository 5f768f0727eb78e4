"""The calls that we make to Spur's controller, in the terms of `plan`."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..config.settings import Settings, subject
from ..errors import ControllerError, RemovalError, SpurError
from ..plan.model.fleet import Abilities, ClusterStatus, Component, Fleet, Job, Machine, Node, Queue, Reservation
from ..plan.syntax import hostlist
from . import batch, spur_pb2
from .connection import Connection

CALL_SECONDS = 60
STATUS_SECONDS = 600  # Spur asks each agent in turn, and waits 5 s for one that hangs
_LEAST_SECONDS = 10  # so that a call which starts as a timeout ends can still be answered
_RESET_SECONDS = 20  # Spur allows 5 s each to connect, to reset, to connect again and to delete the Node

_ON_A_NODE = (1, 2, 9)  # running, completing, suspended
_NODE_STATES = {number: name.lower() for name, number in spur_pb2.NodeState.items()}
_NOBODY = "pulumi-spur: no such user"
_TIME_LEFT: ContextVar[Callable[[], float]] = ContextVar("time_left", default=lambda: math.inf)


@contextmanager
def within(time_left: Callable[[], float]) -> Iterator[None]:
    """Hold this thread's calls to a resource's `timeout`, so that a controller which hangs cannot outlast it."""
    token = _TIME_LEFT.set(time_left)
    try:
        yield
    finally:
        _TIME_LEFT.reset(token)


def _allowed(seconds: float, least: float = _LEAST_SECONDS) -> float:
    return min(seconds, max(_TIME_LEFT.get()(), least))


class Controller:
    def __init__(self, settings: Settings, sleep: Callable[[float], None] = time.sleep) -> None:
        self.settings = settings
        self._connection = Connection(settings, sleep)

    def close(self) -> None:
        self._connection.close()

    def fleet(self, only: Collection[str] | None = None, abilities: Abilities | None = None) -> Fleet:
        """The whole fleet, or `only` some nodes of it and no reservations. The cluster's status is whole either way."""
        status = self.status()
        if only is not None and not only:
            return Fleet({}, (), status, abilities or Abilities(), reservations=None)
        nodes = _nodes(self._read("GetNodes", nodelist=hostlist.fold(only or ())).nodes)
        jobs = self._read("GetJobs", states=_ON_A_NODE, nodes=sorted(only or ())).jobs
        return Fleet(
            nodes=nodes,
            jobs=tuple(sorted(map(_job, jobs), key=lambda job: job.id)),
            cluster=status,
            abilities=abilities or Abilities(),
            reservations=self._reservations() if only is None else None,
            free_at=batch.free_at(jobs, nodes),
        )

    def queue(self, running: Iterable[Job]) -> Queue | None:
        """None if Spur will not give it, as when it is too long for one answer. No plan rests on it."""
        try:
            waiting = self._read("GetJobs", states=[batch.PENDING]).jobs
        except ControllerError:
            return None
        token = self.settings.token
        return batch.queue(waiting, (subject(token) or "") if token else None, (job.user for job in running))

    def _reservations(self) -> tuple[Reservation, ...] | None:
        try:
            return batch.reservations(self._read("ListReservations").reservations)
        except ControllerError as error:
            if error.code in ("UNIMPLEMENTED", "PERMISSION_DENIED"):
                return None
            raise

    def status(self) -> ClusterStatus:
        answer = self._connection.call("ClusterStatus", seconds=_allowed(STATUS_SECONDS), repeatable=True)
        return ClusterStatus(
            phase=answer.phase,
            control_plane=tuple(answer.control_plane_nodes or filter(None, [answer.control_plane_node])),
            members=frozenset(answer.member_nodes),
            components={node.node: Component(node.role, node.component_state, node.reason) for node in answer.nodes},
        )

    def ping(self) -> None:
        self._read("Ping")

    def time(self) -> int:
        """Terms go by the controller's clock, so that no machine whose own is wrong can end a loan early."""
        if not (seconds := self._read("Ping").server_time.seconds):
            raise SpurError("the controller does not tell its time, which terms go by")
        return int(seconds)

    def admin_kubeconfig(self) -> str:
        # Not repeated: UNAVAILABLE here is about a control plane, and it is up to the caller to wait for one.
        try:
            return str(self._change("ClusterKubeconfig", admin=True).kubeconfig)
        except ControllerError as error:
            if error.code != "UNAVAILABLE":
                raise
        self.ping()
        raise ControllerError("no control plane answers the controller's request for a kubeconfig", "UNAVAILABLE")

    def probe(self) -> tuple[bool, str | None]:
        """Whether a running cluster's members can change, and the caller's name if it is no admin. Changes nothing."""
        caller = self.settings.caller
        code = self._refusal("ClusterAddNodes", caller=caller)  # an empty selection, which Spur never acts on
        changes_members = code != "UNIMPLEMENTED"
        # Up and Down go by the token, whatever `caller` says. So does this call, which only an admin gets past.
        holder = subject(self.settings.token) or caller
        if code != "PERMISSION_DENIED" and (not changes_members or holder != caller):
            code, caller = self._refusal("ClusterKubeconfig", caller=caller, user=_NOBODY, repeatable=False), holder
        return changes_members, caller if code == "PERMISSION_DENIED" else None

    def up(self, scope: Collection[str], control_plane: tuple[str, ...]) -> None:
        self._accepted("ClusterUp", nodes=_never_empty(scope), control_plane_nodes=control_plane)

    def add(self, names: Collection[str]) -> None:
        self._accepted("ClusterAddNodes", nodes=_never_empty(names), repeatable=True)

    def remove(self, name: str, drain_seconds: int, *, force: bool) -> None:
        # The deadline outlasts the drain and the reset: hanging up would abandon the removal.
        seconds = drain_seconds + _allowed(STATUS_SECONDS, least=_RESET_SECONDS)
        fields: dict[str, Any] = {"drain_timeout_secs": drain_seconds} | ({"force": True} if force else {})
        answer = self._connection.call(
            "ClusterRemoveNodes", seconds=seconds, repeatable=False, caller=self.settings.caller, nodes=name, **fields
        )
        if not answer.accepted:  # with status OK, and only its words tell which step failed
            step = re.search("drain|stop|delete", re.sub(rf"\b{re.escape(name)}\b", "", answer.message))
            raise RemovalError(
                f"Spur did not complete ClusterRemoveNodes: {answer.message}",
                in_drain=step is not None and step[0] == "drain",
                timed_out="timed out" in answer.message,
            )

    def down(self, *, reset: bool) -> None:
        self._accepted("ClusterDown", reset=reset)

    def _read(self, method: str, **fields: Any) -> Any:
        return self._connection.call(method, seconds=_allowed(CALL_SECONDS), repeatable=True, **fields)

    def _change(self, method: str, repeatable: bool = False, **fields: Any) -> Any:
        return self._connection.call(
            method, seconds=_allowed(CALL_SECONDS), repeatable=repeatable, caller=self.settings.caller, **fields
        )

    def _accepted(self, method: str, **fields: Any) -> None:
        answer = self._change(method, **fields)
        if not answer.accepted:  # with status OK
            raise ControllerError(f"Spur did not complete {method}: {answer.message}", "NOT_ACCEPTED")

    def _refusal(self, method: str, repeatable: bool = True, **fields: Any) -> str | None:
        try:
            self._connection.call(method, seconds=_allowed(CALL_SECONDS), repeatable=repeatable, **fields)
        except ControllerError as error:
            if error.code == "UNAUTHENTICATED" or (repeatable and error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")):
                raise
            return error.code
        return None


def _never_empty(names: Collection[str]) -> str:
    if not names:
        raise SpurError("refusing to send Spur an empty scope, which it would take for the whole fleet")
    return hostlist.fold(names)


def _nodes(infos: Iterable[spur_pb2.NodeInfo]) -> dict[str, Node]:
    """Most nodes are like many others but for their name. Each kind is decoded once, which is far quicker."""
    nodes: dict[str, Node] = {}
    kinds: dict[bytes, Node] = {}
    for info in infos:
        name, info.name = info.name, ""
        info.DiscardUnknownFields()  # such as its load and its boot time
        kind = info.SerializeToString(deterministic=True)
        nodes[name] = kinds.get(kind) or kinds.setdefault(kind, _node(info))
    return nodes


def _node(info: spur_pb2.NodeInfo) -> Node:
    total = info.total_resources
    gpus: dict[str, int] = {}
    for gpu in total.gpus:
        kind = gpu.gpu_type or "GPU"
        gpus[kind] = gpus.get(kind, 0) + 1
    machine = Machine(
        tuple(sorted(info.partitions)),
        dict(info.labels),
        tuple(sorted(info.features)),
        total.cpus,
        total.memory_mb,
        gpus,
    )
    reservation = info.active_reservation or ("maintenance" if info.reservation_maint else "")
    state = _NODE_STATES.get(info.state, "unknown")
    return Node(machine, state, info.state_reason, reservation, info.alloc_resources.cpus)


def _job(info: spur_pb2.JobInfo) -> Job:
    return Job(info.job_id, info.name, info.user, frozenset(hostlist.expand(info.nodelist)))
