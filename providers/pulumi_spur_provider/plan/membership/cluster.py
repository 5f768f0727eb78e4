"""The plan of a ScopedK0sCluster."""

from collections.abc import Mapping
from dataclasses import replace

from ..choice import scope
from ..choice.allocation import Allocation
from ..choice.offers import Offers
from ..choice.scope import Scope
from ..model.claims import ClusterClaim, Effects, Member
from ..model.fleet import ClusterStatus, Machine
from ..model.observation import Observation
from ..nodes import naming
from ..selection import selection
from ..specs.specs import ClusterSpec
from ..syntax.diagnostics import Report, hosts
from . import cluster_checks, control_plane, drafts, growth, revisions, starting, steps


def plan_cluster(
    spec: ClusterSpec, stored: ClusterClaim | None, observed: Observation, report: Report
) -> ClusterClaim | None:
    """Return the cluster's next claim. It must not be applied if the report has errors."""
    observed = replace(observed, node_names=spec.node_names)
    before = _claim_of_running_cluster(stored, observed)
    is_adopting = _is_adopting(spec, before, observed)
    ours = None  # the last claim, unless the cluster is only now being adopted
    if before and not is_adopting:
        spec = _with_running_etcd_seed(spec, before, observed)
        before = ours = revisions.with_recorded_nodes(before, spec, spec.zone_label, observed)
    machines = selection.inventory(observed.fleet, *((ours.releasing, ours.members) if ours else ()))
    cluster_checks.check_inputs(spec, ours, machines, observed, report)
    if not is_adopting:
        cluster_checks.check_is_ours(ours, observed, report)
    if report.errors:
        return None

    chosen = _choose_scope(spec, ours, machines, observed, report)
    claim = _with_control_plane(_claim(spec, ours, chosen, observed), observed, report)
    if report.errors:
        return None

    why_rebuild = control_plane.rebuild_reason(claim.control_plane, claim.members, claim.releasing, observed.fleet)
    next_incarnation = {"incarnation": (stored.incarnation if stored else 0) + 1}
    if is_adopting:
        claim = starting.adopt(claim, why_rebuild, observed, report).model_copy(update=next_incarnation)
    elif why_rebuild or not observed.fleet.cluster.running:
        claim = starting.start(claim, ours, why_rebuild, observed, report).model_copy(update=next_incarnation)
        observed = observed.of_a_new_cluster(replace(observed.fleet, cluster=ClusterStatus()))

    accepted = drafts.draft(with_roles(claim, observed), chosen.staying.dropped, before, (), observed)
    claim = drafts.finish(accepted, before, (), observed, report)
    if stored and before and stored.incarnation != before.incarnation:  # going back from a rebuild is a change, too
        claim = claim.model_copy(update={"revision": stored.revision + 1})
    naming.check_change(claim, before, observed, report)
    cluster_checks.check_claim(claim, observed, report)
    return claim


def with_roles(claim: ClusterClaim, observed: Observation) -> ClusterClaim:
    """Return the claim with each member's k0s role. A cluster that was started on one node has the role `single`."""
    status, seed = observed.fleet.cluster, claim.control_plane[0]
    if not status.running:
        is_single = len(claim.members) == 1
    elif seed in status.components:
        is_single = status.single
    else:  # it is rebooting, so Spur does not say
        is_single = claim.members[seed].role == "single" or (status.single and len(claim.founders) < 2)
    roles = dict.fromkeys(claim.control_plane, "single" if is_single else "controller")
    members = {name: member.but(role=roles.get(name, "worker")) for name, member in claim.members.items()}
    return claim.model_copy(update={"members": members})


def _claim_of_running_cluster(stored: ClusterClaim | None, observed: Observation) -> ClusterClaim | None:
    """Return the stored claim. If that is of a rebuild which has not begun, return the claim that it was to replace."""
    if stored and stored.rebuild and control_plane.awaits_rebuild(stored, observed.fleet):
        return stored.rebuild.previous.model_copy(update={"revision": stored.revision})
    return stored


def _is_adopting(spec: ClusterSpec, before: ClusterClaim | None, observed: Observation) -> bool:
    """Return whether this update switches `adopt` on, for a running cluster that is not ours already."""
    is_switched_on = spec.adopt and not (before and before.spec.adopt)
    return is_switched_on and observed.fleet.cluster.running and observed.record.cluster != observed.token


def _with_running_etcd_seed(spec: ClusterSpec, before: ClusterClaim, observed: Observation) -> ClusterSpec:
    """Return the spec with `control_plane_nodes` in their last order. Their order only chose the etcd seed."""
    named, named_before = spec.control_plane_nodes, before.spec.control_plane_nodes
    if observed.fleet.cluster.running and set(named or ()) == set(named_before or ()):
        return spec.model_copy(update={"control_plane_nodes": named_before})
    return spec


def _choose_scope(
    spec: ClusterSpec, ours: ClusterClaim | None, machines: Mapping[str, Machine], observed: Observation, report: Report
) -> Scope:
    """Choose the cluster's own members. If anything blocks those that `follow_fleet` adds, they all wait."""

    def offers() -> Offers:
        assert ours is not None, "a new cluster takes no node from a pool"
        staying = scope.members_that_stay(spec, ours, machines, observed)
        return Allocation(observed, [ours.model_copy(update={"spec": spec, "members": staying.members})]).offers

    chosen = scope.choose(spec, ours, machines, observed, offers)
    cluster_checks.check_scope(spec, ours, chosen, report)
    added = chosen.members.keys() - chosen.staying.members.keys()
    followed = {name for name in added if chosen.members[name].cause == "automatic"}
    if not followed or observed.fleet.cluster.whole_fleet:
        return chosen
    whole = drafts.draft(_claim(spec, ours, chosen, observed), chosen.staying.dropped, ours, (), observed)
    if not whole.of_growth.errors:
        return chosen
    state = f"follow_fleet will take {hosts(followed)} when it can."
    report.warnings += growth.as_warnings(whole.of_growth.errors, state)
    members = {name: member for name, member in chosen.members.items() if name not in followed}
    return replace(chosen, members=members, takes={name: t for name, t in chosen.takes.items() if name in members})


def _claim(spec: ClusterSpec, ours: ClusterClaim | None, chosen: Scope, observed: Observation) -> ClusterClaim:
    """Return the claim for this scope, as yet with the last control planes and no steps."""
    last = ours or ClusterClaim(spec=spec, resource="", stack="", incarnation=0)
    dropped = steps.releasing(chosen.members, chosen.staying.dropped, ours, observed)
    return last.model_copy(
        update={
            "spec": spec,
            "resource": observed.resource,
            "stack": observed.stack,
            "members": chosen.members,
            "releasing": _abandoned_nodes(chosen.members, observed) | dropped,
            "takes": chosen.takes,
            "anchor": observed.token,
            "has_pools": last.has_pools or bool(observed.program.of_kind("pool")),
            "had_access": last.kubernetes or last.had_access,
            "late": any(each.late for each in observed.program.of_kind("cluster")),
            "takes_from": None if observed.record.cluster == observed.token else last.takes_from,
            "rebuild": None,
            "rebuild_spent": last.rebuild_spent and last.spec.allow_rebuild == spec.allow_rebuild,
            "effects": Effects(),
            "kubernetes": observed.has_access,
            "node_names": spec.node_names,
            "limits": spec.limits,
        }
    )


def _with_control_plane(claim: ClusterClaim, observed: Observation, report: Report) -> ClusterClaim:
    """Return the claim with its control planes. Those that it has stay, if they can."""
    if not claim.members:
        summary = f"has no nodes: all that match {claim.spec.in_words} are excluded or in a pool."
        report.error(summary, code="too-few-nodes")
        return claim
    present = observed.fleet.cluster.control_plane or claim.control_plane
    chosen = control_plane.choose(claim.spec, present, claim.members, observed.fleet, report)
    return claim.model_copy(update={"control_plane": chosen})


def _abandoned_nodes(members: Mapping[str, Member], observed: Observation) -> dict[str, Member]:
    """Return the nodes that deleted pools could not remove, as dropped members of the cluster.

    One that is written off is left to itself until it comes back.
    """
    record, machines = observed.record, observed.fleet.machines
    return {
        name: Member(machine=machines.get(name, Machine()), dropped_for="pool deleted", cause="automatic")
        for name in record.abandoned & observed.fleet.enrolled
        if name not in members and record.owners.get(name) in (None, observed.token)
        if record.owners.get(name) or not observed.is_written_off(name)
    }
