"""Enrolling nodes, and waiting until they are Ready."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from ..errors import ControllerError, NotReadyError, SpurError
from ..plan.membership.growth import POD_NETWORK_MEMBERS, WIDER_POD_NETWORK
from ..plan.model.claims import Claim
from ..plan.model.fleet import ClusterStatus, Fleet
from ..plan.model.observation import Observation
from ..plan.nodes import naming, readiness
from ..plan.syntax.diagnostics import hosts, quote
from .task import Task, is_outage

_NOT_STARTED = "Each node needs enabled = true under [cluster] in spur.conf, and k0s staged or a route to GitHub."


@dataclass
class _Pending:
    """The nodes that are not Ready yet, by their state in words, and what to do if it stays so."""

    names: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    advice: list[str] = field(default_factory=list)
    misnamed: bool = False  # each has registered under another host name, so waiting cannot help

    @property
    def nodes(self) -> frozenset[str]:
        """The names of all these nodes."""
        return frozenset(name for group in self.names.values() for name in group)

    def __len__(self) -> int:
        return sum(map(len, self.names.values()))

    def __str__(self) -> str:
        return ", ".join(f"{hosts(group)} ({state})" for state, group in sorted(self.names.items()))


def absent(claim: Claim, fleet: Fleet) -> set[str]:
    """Return the claim's own nodes that the cluster does not list. Spur cannot add one that its inventory lacks."""
    return {name for name in claim.owned if name in fleet.nodes and not fleet.cluster.lists(name)}


def unhealthy(fleet: Fleet) -> set[str]:
    """Return the nodes that are down or held. If one was so as the update began, its silence fails no update."""
    return {name for name, node in fleet.nodes.items() if node.unfit or fleet.down(name)}


def enrol(task: Task[Claim], fleet: Fleet) -> set[str]:
    """Have Spur add the nodes that the plan enrols and that the cluster does not list yet. Return them."""
    adding = absent(task.claim, fleet) & task.claim.effects.enrol
    if adding:
        task.stop_if_cancelled()
        task.progress(f"enrolling {hosts(adding)}")
        task.controller.add(adding)
    return adding


def wait_for_quorum(task: Task[Claim], control_plane: Collection[str]) -> None:
    """Wait until Spur calls a new cluster ready. Raise if it fails, or at the deadline."""
    for status in task.poll_status():
        pending = _pending_in_spur(control_plane, status)
        _refuse_if_failed(status, pending)
        if status.phase == "ready":
            return
        task.progress(f"waiting for {pending or 'Spur to report a quorum'}")
    raise SpurError(_describe_timeout(task, "no quorum of control planes", pending))


def wait_until_ready(task: Task[Claim], names: Collection[str], unhealthy_at_start: Collection[str]) -> set[str]:
    """Wait until these nodes are Ready in Kubernetes or, without access, active in Spur. Raise at the deadline.

    A node that was unhealthy at the start, and that Spur cannot reach, is not waited for. Return those nodes.
    """
    if not names:
        return set()
    pending = _Pending()
    try:
        for status in task.poll_status():
            silent = {name for name in names if name in unhealthy_at_start and status.unreachable(name)}
            pending = _pending_in_spur([name for name in names if name not in silent], status)
            _refuse_if_failed(status, pending)
            _add_from_kubernetes(pending, task, list(filter(status.active, names)), status)
            if not pending:
                if silent:
                    task.warn(f"not waiting for {hosts(silent)} to join, as the controller cannot reach it.")
                return silent
            if pending.misnamed:
                raise NotReadyError(f"cannot become Ready: {pending}. {' '.join(pending.advice)}", pending.nodes)
            task.progress(f"{len(names) - len(pending)} of {len(names)} Ready; waiting for {pending}")
    except ControllerError as error:
        if not is_outage(error):
            raise
        raise SpurError(f"{_describe_outage(task, names, pending)}\n{error}") from None
    raise NotReadyError(_describe_timeout(task, "not Ready", pending), pending.nodes)


def _describe_outage(task: Task[Claim], names: Collection[str], pending: _Pending) -> str:
    """Return the message for a controller that has not answered by the deadline, with what it last said."""
    last_seen = f"When it last did: {pending}." if pending else f"Nothing is known of {hosts(names)}."
    return f"the controller does not answer, and the {task.claim.spec.timeout} s are over. {last_seen}"


def _pending_in_spur(names: Collection[str], status: ClusterStatus) -> _Pending:
    """Return those of these nodes that Spur does not call active, with advice."""
    pending = _Pending()
    for name in names:
        if (component := status.components.get(name)) is None:
            pending.names["no role yet"].append(name)
        elif not status.active(name):
            state = "agent unreachable" if status.unreachable(name) else component.state
            pending.names[state + (f": {quote(component.reason)}" if component.reason else "")].append(name)
    if pending:
        pending.advice += _advise_on_spur(pending, status)
    return pending


def _advise_on_spur(pending: _Pending, status: ClusterStatus) -> list[str]:
    """Return the likely reason why Spur has not started these nodes, or else where to look."""
    if len(status.members) > POD_NETWORK_MEMBERS:
        return [f"By default Spur starts nothing past {POD_NETWORK_MEMBERS} members. {WIDER_POD_NETWORK}"]
    if status.phase == "ready" and not status.active(status.control_plane[0]):
        return [f"Spur starts no node while the first control plane, {status.control_plane[0]}, is down."]
    advice = ["Look at the logs of spurd and k0s there."]
    if "inactive" in pending.names:
        advice.append(_NOT_STARTED)
    return advice


def _add_from_kubernetes(pending: _Pending, task: Task[Claim], active: list[str], status: ClusterStatus) -> None:
    """Add to `pending` the workers that are `active` in Spur and whose Node is not Ready."""
    workers = [name for name in active if task.claim.members[name].role != "controller"]
    if not (task.api and workers):
        return
    try:
        observed: Observation = task.observe(Fleet({}, cluster=status))
    except SpurError as error:
        if not is_outage(error):
            raise
        pending.names["the Kubernetes API does not answer"] += workers
        pending.advice.append(f"We {error}.")
        return
    for condition, names in readiness.not_ready(workers, observed).items():
        pending.names[readiness.describe(condition, names, observed)] += names
        pending.advice.append(readiness.advise(condition, names, observed))
        if condition == "never registered":
            pending.misnamed = len(naming.lookalikes(names, observed)) == len(pending) == len(names)


def _refuse_if_failed(status: ClusterStatus, pending: _Pending) -> None:
    """Raise if the cluster is down or degraded, as no node will then become Ready."""
    if status.phase in ("down", "degraded"):
        cause = "was taken down" if status.phase == "down" else "is degraded: its control planes reached no quorum"
        raise SpurError(
            f"the cluster {cause}. Not active: {pending or _pending_in_spur(status.control_plane, status)}."
        )


def _describe_timeout(task: Task[Claim], what: str, pending: _Pending) -> str:
    advice = " ".join([*filter(None, pending.advice), "Then run the update again, or exclude them."])
    return f"{what} after {task.claim.spec.timeout} s: {pending or 'Spur reports none'}. {advice}"
