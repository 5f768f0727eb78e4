"""Enrolling nodes, and waiting until they are active."""

from collections import defaultdict
from collections.abc import Collection

from ..errors import SpurError
from ..plan.membership.revisions import POD_NETWORK_MEMBERS
from ..plan.model.claims import Claim, Receipt
from ..plan.model.fleet import ClusterStatus, Fleet
from ..plan.syntax.diagnostics import hosts, quote
from .task import Task


def absent(claim: Claim, fleet: Fleet) -> set[str]:
    """Ours, and not on Spur's list. Spur takes no name that is missing from its inventory."""
    return {name for name in claim.owned if name in fleet.nodes and not fleet.cluster.lists(name)}


def doubtful(fleet: Fleet) -> set[str]:
    """Nodes that were already down or held. If they turn out not to answer, that fails no update."""
    return {name for name, node in fleet.nodes.items() if node.unfit or fleet.down(name)}


def enrol(task: Task[Claim], fleet: Fleet, receipt: Receipt | None, adopted: Collection[str]) -> set[str]:
    """Returns the nodes to wait for: also those that an update which failed had enrolled."""
    claim = task.claim
    adding = absent(claim, fleet)
    if adding:
        task.progress(f"enrolling {hosts(adding)}")
        task.controller.add(adding)
    seen_active = receipt.members if receipt and receipt.incarnation == claim.incarnation else frozenset()
    return adding | ((claim.owned & fleet.nodes.keys()) - seen_active - set(adopted))


def wait_until_active(
    task: Task[Claim], names: Collection[str], excused: Collection[str] = (), *, for_quorum: bool = False
) -> None:
    if not names and not for_quorum:
        return
    for status in task.polls():
        silent = [name for name in names if name in excused and status.unreachable(name)]
        pending = [name for name in names if not status.active(name) and name not in silent]
        if status.phase in ("down", "degraded"):
            cause = "was taken down" if status.phase == "down" else "is degraded: its control planes reached no quorum"
            raise SpurError(f"the cluster {cause}. Not active: {_states(pending or status.control_plane, status)}.")
        if status.phase == "ready" if for_quorum else not pending:
            if silent:
                task.warn(f"not waiting for {hosts(silent)} to join, as the controller cannot reach it.")
            return
        waiting = _states(pending, status) or "Spur to report a quorum"
        task.progress(f"{len(names) - len(pending)} of {len(names)} active; waiting for {waiting}")
    ceiling = len(status.members) > POD_NETWORK_MEMBERS
    raise SpurError(
        f"not active after {task.claim.spec.timeout} s: {waiting}. "
        + (f"Spur starts nothing once its pod_cidr is full, at {POD_NETWORK_MEMBERS} members by default. " * ceiling)
        + "Look at k0s on those nodes. Then run the update again, or exclude them."
    )


def _states(names: Collection[str], status: ClusterStatus) -> str:
    by_state = defaultdict(list)
    for name in names:
        if (component := status.components.get(name)) is None:
            by_state["no role yet"].append(name)
        else:
            state = "agent unreachable" if component.state == "unknown" else component.state
            by_state[state + (f": {quote(component.reason)}" if component.reason else "")].append(name)
    return ", ".join(f"{hosts(group)} ({state})" for state, group in sorted(by_state.items()))
