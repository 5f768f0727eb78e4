"""Choosing control planes, and telling when a cluster must be rebuilt."""

from collections.abc import Collection, Mapping

from ..model.claims import ClusterClaim, Member
from ..model.fleet import Fleet
from ..selection import spread
from ..specs.specs import ClusterSpec
from ..syntax.diagnostics import Report, count, hosts, hosts_are


def choose(
    spec: ClusterSpec, present: tuple[str, ...], members: Mapping[str, Member], fleet: Fleet, report: Report
) -> tuple[str, ...]:
    """The control planes, with the etcd seed first. Those that are `present` stay if they can."""
    if named := spec.control_plane_nodes:
        if spec.control_plane_replicas not in (None, len(named)):
            report.error(
                f"control_plane_nodes names {count(len(named), 'node')}, and control_plane_replicas is "
                f"{spec.control_plane_replicas}. Leave one of them out."
            )
        if outside := set(named) - members.keys():
            report.error(
                f"control_plane_nodes: {hosts_are(outside)} not in the cluster's scope ({hosts(members)}). "
                "Add them to the selection, or name others."
            )
        return present if set(present) == set(named) else named

    wanted = spec.control_plane_replicas or len(present) or 1
    staying = [name for name in present if name in members][:wanted]
    fit = {
        name: member
        for name, member in members.items()
        if name not in staying and name in fleet.nodes and not fleet.nodes[name].unfit and not fleet.down(name)
    }
    # A control plane runs no pods, so its GPUs would be wasted. Only a zone of its own outweighs that.
    chosen = list(staying)
    while len(chosen) < wanted and fit:
        taken = {members[name].zone for name in chosen}
        costs = {n: (m.zone in taken, m.machine.gpu_count > 0, fleet.busy(n)) for n, m in fit.items()}
        chosen += spread.grow((), [(name, None) for name in fit], 1, costs.__getitem__)
        del fit[chosen[-1]]
    if len(chosen) < wanted:
        unfit = members.keys() - set(chosen)
        report.error(
            f"needs {count(wanted, 'control plane')}, and its scope has {count(len(chosen), 'healthy node')}"
            f"{f' ({hosts_are(unfit)} down, held or reserved)' if unfit else ''}. "
            "Select more nodes, or lower control_plane_replicas."
        )
    return tuple(chosen)


def rebuild_reason(
    control_plane: Collection[str], members: Collection[str], drops: Collection[str], fleet: Fleet
) -> str | None:
    """Why the running cluster cannot be changed into this one."""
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
        return f"Spur removes no node ({hosts(removes)}) from a cluster that was started on the whole fleet"
    if status.single and adds:
        return f"no node ({hosts(adds)}) can join a cluster that was started on one node"
    if not fleet.abilities.changes_members and (adds or removes):
        return f"this controller (Spur v0.8.0) cannot add or remove members ({hosts(adds | removes)})"
    return None


def awaits_rebuild(claim: ClusterClaim, fleet: Fleet) -> bool:
    """Whether the cluster that this claim is to replace is still running."""
    return (
        claim.rebuild is not None
        and set(fleet.cluster.control_plane) == set(claim.rebuild.previous.control_plane)
        and rebuild_reason(claim.control_plane, claim.members, claim.rebuild.drops, fleet) is not None
    )
