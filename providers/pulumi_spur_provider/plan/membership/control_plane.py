"""Choosing control planes, what it means when one is down, and when a cluster must be rebuilt."""

from collections.abc import Collection, Mapping

from ..model.claims import ClusterClaim, Member
from ..model.fleet import ClusterStatus, Fleet
from ..selection import spread
from ..specs.specs import ClusterSpec
from ..syntax.diagnostics import Report, count, hosts, hosts_are


def choose(
    spec: ClusterSpec, present: tuple[str, ...], members: Mapping[str, Member], fleet: Fleet, report: Report
) -> tuple[str, ...]:
    """Return the control planes, with the etcd seed first. Those that are `present` stay if they can."""
    if named := spec.control_plane_nodes:
        _check_named(named, spec, members, report)
        return present if set(present) == set(named) else named
    wanted = spec.control_plane_replicas or len(present) or 1
    chosen = [name for name in present if name in members][:wanted]
    while len(chosen) < wanted and (best := _best_next(chosen, members, fleet)):
        chosen.append(best)
    if len(chosen) < wanted:
        unfit = members.keys() - set(chosen)
        why = f" ({hosts_are(unfit)} down, held or reserved)" if unfit else ""
        report.error(
            f"needs {count(wanted, 'control plane')}, and its scope has {count(len(chosen), 'healthy node')}{why}.",
            "Select more nodes, or lower control_plane_replicas.",
            code="too-few-nodes",
            nodes=unfit,
            input="control_plane_replicas",
        )
    return tuple(chosen)


def _check_named(named: tuple[str, ...], spec: ClusterSpec, members: Mapping[str, Member], report: Report) -> None:
    """Refuse `control_plane_nodes` that contradict `control_plane_replicas`, or are outside the cluster's scope."""
    if spec.control_plane_replicas not in (None, len(named)):
        report.error(
            f"control_plane_nodes names {count(len(named), 'node')}, and control_plane_replicas is "
            f"{spec.control_plane_replicas}.",
            "Leave one of them out.",
            code="conflicting-inputs",
            input="control_plane_replicas",
        )
    if outside := set(named) - members.keys():
        report.error(
            f"control_plane_nodes: {hosts_are(outside)} not in the cluster's scope ({hosts(members)}).",
            "Add them to the selection, or name others.",
            code="control-plane-outside-scope",
            nodes=outside,
            input="control_plane_nodes",
        )


def _best_next(chosen: Collection[str], members: Mapping[str, Member], fleet: Fleet) -> str | None:
    """Return the healthy member that makes the best next control plane, or None if there is none.

    A zone of its own counts most. Then comes having no GPUs, which a control plane would waste, and then being idle.
    """
    zones = {members[name].zone for name in chosen}
    costs = {
        name: (member.zone in zones, member.machine.gpu_count > 0, fleet.busy(name))
        for name, member in members.items()
        if name not in chosen and name in fleet.nodes and not fleet.nodes[name].unfit and not fleet.down(name)
    }
    return next(iter(spread.grow((), [(name, None) for name in costs], 1, costs.__getitem__)), None)


def check_quorum(status: ClusterStatus, report: Report) -> None:
    """Warn of control planes that are down, and say how many more the cluster can lose."""
    down = [name for name in status.control_plane if not status.active(name)]
    if status.phase != "ready" or not down:
        return
    to_spare = len(status.control_plane) - len(down) - (len(status.control_plane) // 2 + 1)
    if to_spare < 0:
        risk = "The cluster has no quorum, and its API is down until that is mended."
    else:
        risk = f"Losing {'one' if to_spare == 0 else 'two'} more stops the cluster."
    if status.control_plane[0] in down and len(status.control_plane) > 1:
        risk += (
            f" {status.control_plane[0]} is the first: Spur starts no node without it, and with the default CNI "
            "workers and kubeconfigs know no other."
        )
    report.warn(f"control plane {hosts_are(down)} down. {risk}", code="control-plane-down", nodes=down)


def check_can_enrol(names: Collection[str], status: ClusterStatus, report: Report) -> None:
    """Refuse to enrol these nodes while the first control plane is down."""
    if names and status.phase == "ready" and not status.active(first := status.control_plane[0]):
        report.error(
            f"cannot add {hosts(names)} while the first control plane, {first}, is down: Spur starts no node "
            "without it.",
            "Bring it back first.",
            code="control-plane-down",
            nodes=[first],
        )


def rebuild_reason(
    control_plane: Collection[str], members: Collection[str], drops: Collection[str], fleet: Fleet
) -> str | None:
    """Return why Spur cannot change the running cluster into this one, or None if it can."""
    status = fleet.cluster
    if not status.running:
        return None
    adds = {name for name in members if name in fleet.nodes} - fleet.enrolled
    removes = fleet.enrolled.intersection(drops)
    if status.phase == "degraded":
        return "the cluster is degraded (its control planes reached no quorum), and only a teardown ends that"
    if set(control_plane) != set(status.control_plane):
        return f"Spur cannot change the control planes from {hosts(status.control_plane)} to {hosts(control_plane)}"
    if status.whole_fleet and removes:
        return f"Spur cannot remove {hosts(removes)} from a cluster that was started on the whole fleet"
    if status.single and adds:
        return f"{hosts(adds)} cannot join a cluster that was started on one node"
    if (adds or removes) and not fleet.abilities.changes_members:
        return f"this controller cannot add or remove members ({hosts(adds | removes)})"
    return None


def awaits_rebuild(claim: ClusterClaim, fleet: Fleet) -> bool:
    """Return whether the cluster that this claim is to replace is still running.

    The new one may have the same control planes, so the running one is the old one only if it still needs the rebuild.
    """
    return (
        claim.rebuild is not None
        and set(fleet.cluster.control_plane) == set(claim.rebuild.previous.control_plane)
        and rebuild_reason(claim.control_plane, claim.members, claim.rebuild.drops, fleet) is not None
    )
