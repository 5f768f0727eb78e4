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
    """Return a claim that describes the running cluster and changes nothing. None if no cluster is running."""
    status = observed.fleet.cluster
    if not status.running:
        report.error(
            "no cluster is running on this controller.", "Bring up the stack that owns it first.", code="no-cluster"
        )
        return None
    if observed.unreachable:
        report.warn(f"the owner record was not read: {observed.unreachable}", code="kubernetes-unreachable")
    control_plane.check_quorum(status, report)
    of_same_cluster = before if before and before.control_plane == status.control_plane else None
    spec = _with_owners_settings(spec, before, of_same_cluster, observed)
    claim = ClusterClaim(
        spec=spec,
        node_names=spec.node_names,
        resource=observed.resource,
        stack=observed.stack,
        incarnation=(before.incarnation if before else 0) + (of_same_cluster is None),
        members=_members(of_same_cluster.members if of_same_cluster else {}, spec.zone_label, observed),
        control_plane=status.control_plane,
        origin="referenced",
        kubernetes=observed.has_access,
    )
    return revisions.with_revision(with_roles(claim, observed), before)


def _with_owners_settings(
    spec: ClusterSpec, before: ClusterClaim | None, of_same_cluster: ClusterClaim | None, observed: Observation
) -> ClusterSpec:
    """Return the spec with the cluster's `zone_label` and `node_names`: from the record, or else from the last plan."""
    zone_label = before.spec.zone_label if before and not observed.seen else observed.record.zone_label
    recorded_names = observed.seen.node_names if observed.seen else None
    node_names = recorded_names or (of_same_cluster.node_names if of_same_cluster else SAME_NAMES)
    return spec.model_copy(update={"zone_label": spec.zone_label or zone_label, "node_names": node_names})


def _members(known: dict[str, Member], zone_label: str | None, observed: Observation) -> dict[str, Member]:
    """Return the cluster's own members as they are today. `known` are those of the last plan."""
    machines, members = selection.inventory(observed.fleet, known), {}
    for name in _scope(frozenset(known), observed).union(observed.fleet.cluster.control_plane):
        machine = machines.get(name, Machine())
        members[name] = known.get(name, Member(machine=machine)).but(machine=machine, zone=machine.zone(zone_label))
    return members


def _scope(known: frozenset[str], observed: Observation) -> frozenset[str]:
    """Return the cluster's own nodes, without its pools'.

    What this stack's update does must not change the answer, so the `known` nodes that its pools adopt still count.
    """
    record, enrolled = observed.record, observed.fleet.enrolled
    if owner := record.holders.get(record.cluster or ""):
        return owner.nodes
    if observed.fleet.cluster.whole_fleet:
        return enrolled | known
    if observed.seen is None and known:
        return known if observed.unreachable else known & enrolled
    adopted = {name for name in known & record.owners.keys() if observed.is_of_this_stack(record.owners[name])}
    return enrolled - (record.owners.keys() - adopted)
