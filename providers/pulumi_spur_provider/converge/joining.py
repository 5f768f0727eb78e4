"""Enrolling nodes, and waiting until they are Ready."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from ..errors import ControllerError, NotReadyError, SpurError
from ..plan.membership.revisions import POD_NETWORK_MEMBERS, WIDER_POD_NETWORK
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
    misnamed: bool = False

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(name for group in self.names.values() for name in group)

    def __len__(self) -> int:
        return sum(map(len, self.names.values()))

    def __str__(self) -> str:
        return ", ".join(f"{hosts(group)} ({state})" for state, group in sorted(self.names.items()))


def absent(claim: Claim, fleet: Fleet) -> set[str]:
    """Ours, and not on Spur's list. Spur takes no name that is missing from its inventory."""
    return {name for name in claim.owned if name in fleet.nodes and not fleet.cluster.lists(name)}


def unhealthy(fleet: Fleet) -> set[str]:
    """Nodes that were already down or held. If they turn out not to answer, that fails no update."""
    return {name for name, node in fleet.nodes.items() if node.unfit or fleet.down(name)}


def enrol(task: Task[Claim], fleet: Fleet) -> set[str]:
    """Carry out the plan's steps that enrol a node, as far as they are still to do."""
    adding = absent(task.claim, fleet) & task.claim.effects.enrol
    if adding:
        task.stop_if_cancelled()
        task.progress(f"enrolling {hosts(adding)}")
        task.controller.add(adding)
    return adding


def wait_for_quorum(task: Task[Claim], control_plane: Collection[str]) -> None:
    for status in task.polls():
        pending = _in_spur(control_plane, status)
        _refuse_if_failed(status, pending)
        if status.phase == "ready":
            return
        task.progress(f"waiting for {pending or 'Spur to report a quorum'}")
    raise SpurError(_timed_out(task, "no quorum of control planes", pending))


def wait_until_ready(task: Task[Claim], names: Collection[str], unhealthy_at_start: Collection[str]) -> set[str]:
    """Without Kubernetes access, `active` is all that can be seen. Returns the unhealthy ones that do not answer."""
    if not names:
        return set()
    pending = _Pending()
    try:
        for status in task.polls():
            silent = {name for name in names if name in unhealthy_at_start and status.unreachable(name)}
            pending = _in_spur([name for name in names if name not in silent], status)
            _refuse_if_failed(status, pending)
            _add_from_kubernetes(pending, task, [name for name in names if status.active(name)], status)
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
        last_seen = f"When it last did: {pending}." if pending else f"Nothing is known of {hosts(names)}."
        raise SpurError(
            f"the controller does not answer, and the {task.claim.spec.timeout} s are over. {last_seen}\n{error}"
        ) from None
    raise NotReadyError(_timed_out(task, "not Ready", pending), pending.nodes)


def _in_spur(names: Collection[str], status: ClusterStatus) -> _Pending:
    pending = _Pending()
    for name in names:
        if (component := status.components.get(name)) is None:
            pending.names["no role yet"].append(name)
        elif not status.active(name):
            state = "agent unreachable" if status.unreachable(name) else component.state
            pending.names[state + (f": {quote(component.reason)}" if component.reason else "")].append(name)
    if not pending:
        return pending
    if len(status.members) > POD_NETWORK_MEMBERS:
        pending.advice.append(f"By default Spur starts nothing past {POD_NETWORK_MEMBERS} members. {WIDER_POD_NETWORK}")
    elif status.phase == "ready" and not status.active(status.control_plane[0]):
        pending.advice.append(f"Spur starts no node while the first control plane, {status.control_plane[0]}, is down.")
    else:
        pending.advice.append("Look at the logs of spurd and k0s there.")
        if "inactive" in pending.names:
            pending.advice.append(_NOT_STARTED)
    return pending


def _add_from_kubernetes(pending: _Pending, task: Task[Claim], active: list[str], status: ClusterStatus) -> None:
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
        if condition == "never registered":  # once each has a lookalike, waiting would teach nothing more
            pending.misnamed = len(naming.lookalikes(names, observed)) == len(pending) == len(names)


def _refuse_if_failed(status: ClusterStatus, pending: _Pending) -> None:
    if status.phase in ("down", "degraded"):
        cause = "was taken down" if status.phase == "down" else "is degraded: its control planes reached no quorum"
        raise SpurError(f"the cluster {cause}. Not active: {pending or _in_spur(status.control_plane, status)}.")


def _timed_out(task: Task[Claim], what: str, pending: _Pending) -> str:
    advice = " ".join([*filter(None, pending.advice), "Then run the update again, or exclude them."])
    return f"{what} after {task.claim.spec.timeout} s: {pending or 'Spur reports none'}. {advice}"
