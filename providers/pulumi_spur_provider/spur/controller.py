"""The calls that we make to Spur's controller, in the terms of `plan`."""

import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..config.settings import Settings
from ..errors import ControllerError, NoControlPlaneError, RemovalError, SpurError
from ..plan.model.fleet import Abilities, ClusterStatus, Component, Fleet, Job, Queue, Reservation
from ..plan.syntax import hostlist
from . import batch, inventory
from .connection import Connection

CALL_SECONDS = 60
STATUS_SECONDS = 600  # Spur asks each agent in turn, and waits 5 s for one that hangs
_LEAST_SECONDS = 10  # so that a call which starts as a timeout ends can still be answered
_RESET_SECONDS = 20  # Spur allows 5 s each to connect, to reset, to connect again and to delete the Node

_ON_A_NODE = (1, 2, 9)  # running, completing, suspended
_NOBODY = "pulumi-spur: no such user"
_NO_HOSTLIST = "[pulumi-spur: no such node"
_NO_ACCOUNTING = "associations"  # in the UNAVAILABLE that an admin then gets for a user's kubeconfig
_NO_CONTROL_PLANE = "control-plane agent"  # only these words tell that UNAVAILABLE from an election or a lost reply
_COULD_NOT_CONNECT = re.compile("no reachable control-plane agent|no control-plane node assigned")
_TIME_LEFT: ContextVar[Callable[[], float]] = ContextVar("time_left", default=lambda: math.inf)


@contextmanager
def within(time_left: Callable[[], float]) -> Iterator[None]:
    """Limit this thread's calls to a resource's `timeout`, so that a controller which hangs cannot outlast it."""
    token = _TIME_LEFT.set(time_left)
    try:
        yield
    finally:
        _TIME_LEFT.reset(token)


def _allowed(seconds: float, least: float = _LEAST_SECONDS) -> float:
    """Return how long a call may take: `seconds`, cut to the time that is left, but no less than `least`."""
    return min(seconds, max(_TIME_LEFT.get()(), least))


class Controller:
    """A client of Spur's controller."""

    def __init__(
        self,
        settings: Settings,
        sleep: Callable[[float], None] = time.sleep,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._connection = Connection(settings, sleep, warn)
        self._kubeconfig: str | None = None
        self._fetching_kubeconfig = threading.Lock()

    def close(self) -> None:
        self._connection.close()

    def fleet(self, only: Collection[str] | None = None, abilities: Abilities | None = None) -> Fleet:
        """Read the whole fleet, or `only` some nodes and no reservations. The cluster's status is always whole."""
        status = self.status()
        if only is not None and not only:
            return Fleet({}, (), status, abilities or Abilities(), reservations=None)
        infos = self._read("GetNodes", nodelist=hostlist.fold(only or ())).nodes
        running = self._read("GetJobs", states=_ON_A_NODE, nodes=sorted(only or ())).jobs
        nodes, jobs, checked = inventory.without_health_checks(inventory.nodes(infos), running)
        return Fleet(
            nodes=nodes,
            jobs=tuple(sorted(map(inventory.job, jobs), key=lambda job: job.id)),
            cluster=status,
            abilities=abilities or Abilities(),
            reservations=self._reservations() if only is None else None,
            free_at=batch.free_at(jobs, nodes),
            in_health_check=checked,
        )

    def queue(self, running: Iterable[Job]) -> Queue | None:
        """Read the waiting jobs. Return None if Spur does not give them, as when they are too many for one answer.

        Only warnings use them, so a plan can go on without.
        """
        try:
            waiting = self._read("GetJobs", states=[batch.PENDING]).jobs
        except ControllerError:
            return None
        jobs = (info for info in waiting if not inventory.checked_node(info))
        return batch.queue(jobs, self._connection.credential.holder, (job.user for job in running))

    def _reservations(self) -> tuple[Reservation, ...] | None:
        try:
            return batch.reservations(self._read("ListReservations").reservations)
        except ControllerError as error:
            if error.is_unimplemented or error.is_denied:
                return None
            raise

    def status(self) -> ClusterStatus:
        """Read the cluster's phase, its members and the state of k0s on each."""
        answer = self._connection.call("ClusterStatus", seconds=_allowed(STATUS_SECONDS), repeatable=True)
        return ClusterStatus(
            phase=answer.phase,
            control_plane=tuple(answer.control_plane_nodes or filter(None, [answer.control_plane_node])),
            members=frozenset(answer.member_nodes),
            components={node.node: Component(node.role, node.component_state, node.reason) for node in answer.nodes},
        )

    def ping(self) -> None:
        """Raise `ControllerError` unless a controller answers."""
        self._read("Ping")

    def time(self) -> int:
        """Return the controller's time in Unix seconds.

        `until` and `schedule` go by it, so that a machine with a wrong clock cannot end a loan early.
        """
        if not (seconds := self._read("Ping").server_time.seconds):
            raise SpurError("the controller does not tell its time, which terms go by")
        return int(seconds)

    def admin_kubeconfig(self) -> str:
        """Return an admin's kubeconfig. It is fetched once, as each fetch makes credentials that cannot be revoked."""
        with self._fetching_kubeconfig:
            self._kubeconfig = self._kubeconfig or self._new_kubeconfig()
            return self._kubeconfig

    def forget_kubeconfig(self, failed: str | None = None) -> None:
        """Make the next `admin_kubeconfig` fetch a new one, which may be for another control plane or cluster.

        With `failed`, do nothing if another thread has already replaced that kubeconfig.
        """
        with self._fetching_kubeconfig:
            if failed in (None, self._kubeconfig):
                self._kubeconfig = None

    def can_change_members(self) -> bool:
        """Return whether this release of Spur can add nodes to a running cluster, and remove them."""
        return self._connection.has_method("ClusterAddNodes", seconds=_allowed(CALL_SECONDS))

    def refused_caller(self) -> str | None:
        """Return our user name if Spur does not take us for an admin, and else None.

        We ask for the kubeconfig of a user who does not exist. Only an admin gets past that call's permission check.
        """
        is_refused = self._is_denied("ClusterKubeconfig", user=_NOBODY)
        credential = self._connection.credential
        if is_refused:
            return credential.holder or credential.caller
        # Some releases go by the token there, and by `caller` when they add and remove nodes.
        differs = credential.holder not in (None, credential.caller)
        return credential.caller if differs and self._is_denied("ClusterAddNodes", nodes=_NO_HOSTLIST) else None

    @property
    def how_to_be_admin(self) -> str:
        return self._connection.credential.how_to_be_admin

    def up(self, scope: Collection[str], control_plane: tuple[str, ...]) -> None:
        """Start the cluster on the nodes of `scope`."""
        self.forget_kubeconfig()
        self._change("ClusterUp", nodes=_never_empty(scope), control_plane_nodes=control_plane)

    def add(self, names: Collection[str]) -> None:
        """Enrol these nodes in the running cluster."""
        self._change("ClusterAddNodes", nodes=_never_empty(names), repeatable=True)

    def remove(self, name: str, drain_seconds: int, *, force: bool) -> None:
        """Have Spur drain and wipe one node. Raise `RemovalError` if it fails part of the way."""
        # The deadline outlasts the drain and the reset: hanging up would abandon the removal.
        seconds = drain_seconds + _allowed(STATUS_SECONDS, least=_RESET_SECONDS)
        fields: dict[str, Any] = {"drain_timeout_secs": drain_seconds} | ({"force": True} if force else {})
        answer = self._as_admin("ClusterRemoveNodes", seconds=seconds, repeatable=False, nodes=name, **fields)
        if not answer.accepted:  # with status OK
            raise _removal_error(answer, name, force=force)

    def drain(self, name: str, reason: str) -> None:
        """Keep new batch jobs off a node until an admin resumes it. This is Spur's drain, and evicts no pod.

        It replaces any earlier reason, and a node that is down then shows as drained. Running jobs go on.
        """
        self._as_admin("DrainNode", seconds=_allowed(CALL_SECONDS), repeatable=True, name=name, reason=reason)

    def down(self, *, reset: bool) -> None:
        """Take the cluster down. With `reset`, wipe its nodes too."""
        self.forget_kubeconfig()
        self._change("ClusterDown", reset=reset)

    def _read(self, method: str, **fields: Any) -> Any:
        return self._connection.call(method, seconds=_allowed(CALL_SECONDS), repeatable=True, **fields)

    def _new_kubeconfig(self) -> str:
        # Not repeated: UNAVAILABLE here is about a control plane, and it is up to the caller to wait for one.
        try:
            seconds = _allowed(CALL_SECONDS)
            return str(
                self._connection.call("ClusterKubeconfig", seconds=seconds, repeatable=False, admin=True).kubeconfig
            )
        except ControllerError as error:
            if error.is_outage and _NO_CONTROL_PLANE in str(error):
                raise NoControlPlaneError from None
            raise

    def _as_admin(self, method: str, **arguments: Any) -> Any:
        """Make a call that needs an admin. If it is denied, add how to become one to the error."""
        try:
            return self._connection.call(method, **arguments)
        except ControllerError as error:
            if error.is_denied:
                raise ControllerError(f"{error}. {self.how_to_be_admin}", "PERMISSION_DENIED") from None
            raise

    def _change(self, method: str, repeatable: bool = False, **fields: Any) -> None:
        """Make a call that changes the cluster, and raise if Spur does not accept it."""
        answer = self._as_admin(method, seconds=_allowed(CALL_SECONDS), repeatable=repeatable, **fields)
        if not answer.accepted:  # with status OK
            raise ControllerError(f"Spur did not complete {method}: {answer.message}", "NOT_ACCEPTED")

    def _is_denied(self, method: str, **fields: Any) -> bool:
        """Return whether Spur denies us this call. The request must name nothing real, so that it changes nothing."""
        failure = self._failure(method, **fields)
        if failure and failure.is_outage and _NO_ACCOUNTING not in str(failure):
            self.status()  # a lost reply or an election says nothing of us, so ask again once a leader answers
            failure = self._failure(method, **fields)
        return failure is not None and failure.is_denied

    def _failure(self, method: str, **fields: Any) -> ControllerError | None:
        """Return the error that Spur answers to this call, if any. Raise if it times out or cannot be sent."""
        try:
            self._connection.call(method, seconds=_allowed(CALL_SECONDS), repeatable=False, **fields)
        except ControllerError as error:
            if error.is_timeout or not error.was_sent:
                raise
            return error
        return None


def _removal_error(answer: Any, name: str, *, force: bool) -> RemovalError:
    """Return the error for a RemoveNodes that failed. Only Spur's words tell at which step that was.

    Spur connects to a control plane before the drain, and again after the reset, and both fail in the same words.
    The reason that it notes for the node tells them apart. With `force` it goes on to the reset in any case.
    """
    message = f"Spur did not complete ClusterRemoveNodes: {answer.message}"
    if _COULD_NOT_CONNECT.search(answer.message):
        reason = next((node.reason for node in answer.nodes if node.node == name), "")
        was_before_the_drain = not force and reason.startswith("drain failed")
        return RemovalError(message, in_drain=False, may_have_reset=not was_before_the_drain)
    step = re.search("drain|stop|delete", re.sub(rf"\b{re.escape(name)}\b", "", answer.message))
    in_drain = step is not None and step[0] == "drain"
    return RemovalError(message, in_drain=in_drain, may_have_reset=not in_drain and "timed out" in answer.message)


def _never_empty(names: Collection[str]) -> str:
    if not names:
        raise SpurError("refusing to send Spur an empty scope, which it would take for the whole fleet")
    return hostlist.fold(names)
