"""The plan of `ScopedK0sCluster.get`: the running cluster, for a stack that does not own it."""

from ..model.claims import ClusterClaim, Member
from ..model.fleet import Machine
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import ClusterSpec
from ..syntax.diagnostics import Report
from ..syntax.node_names import SAME_NAMES
from . import control_plane, revisions
from .cluster import with_roles


def plan_reference(
    spec: ClusterSpec, before: ClusterClaim | None, observed: Observation, report: Report
) -> ClusterClaim | None:
    status = observed.fleet.cluster
    if not status.running:
        report.error(
            "no cluster is running on this controller.", "Bring up the stack that owns it first.", code="no-cluster"
        )
        return None
    if observed.unreachable:
        report.warn(f"the owner record was not read: {observed.unreachable}", code="kubernetes-unreachable")
    control_plane.check_quorum(status, report)
    same = before is not None and before.control_plane == status.control_plane
    known = before.members if before and same else {}
    zone_label = spec.zone_label or (
        before.spec.zone_label if before and not observed.seen else observed.record.zone_label
    )
    recorded = observed.seen.node_names if observed.seen else None
    node_names = recorded or (before.node_names if before and same else SAME_NAMES)
    machines = selection.inventory(observed.fleet, known)
    members = {}
    for name in _scope(frozenset(known), observed).union(status.control_plane):
        machine = machines.get(name, Machine())
        members[name] = known.get(name, Member(machine=machine)).but(machine=machine, zone=machine.zone(zone_label))
    claim = ClusterClaim(
        spec=spec.model_copy(update={"zone_label": zone_label, "node_names": node_names}),
        node_names=node_names,
        resource=observed.resource,
        stack=observed.stack,
        incarnation=(before.incarnation if before else 0) + (not same),
        members=members,
        control_plane=status.control_plane,
        origin="referenced",
        kubernetes=observed.has_access,
    )
    return revisions.with_revision(with_roles(claim, observed), before)


def _scope(known: frozenset[str], observed: Observation) -> frozenset[str]:
    """The cluster's own nodes, without its pools'. What this stack's update does must not change the answer."""
    record, enrolled = observed.record, observed.fleet.enrolled
    if owner := record.holders.get(record.cluster or ""):
        return owner.nodes
    if observed.fleet.cluster.whole_fleet:
        return enrolled | known
    if observed.seen is None and known:
        return known if observed.unreachable else known & enrolled
    adopted = {name for name in known & record.owners.keys() if observed.is_of_this_stack(record.owners[name])}
    return enrolled - (record.owners.keys() - adopted)
