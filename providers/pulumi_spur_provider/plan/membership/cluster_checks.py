"""The checks on a cluster's inputs, on its choice of members, and on its finished claim."""

from collections import defaultdict
from collections.abc import Mapping

from ..choice.scope import Scope
from ..model.claims import ClusterClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..ownership import identity, limits
from ..selection import selection
from ..specs.loans import NO_LIMITS
from ..specs.specs import ClusterSpec
from ..syntax import labels
from ..syntax.diagnostics import Report, hint, hosts, hosts_are, quote
from . import control_plane, write_offs
from .growth import STARTED_ALONE
from .kubeconfig_advice import HOW_TO_GET_ACCESS


def check_inputs(
    spec: ClusterSpec, ours: ClusterClaim | None, machines: Mapping[str, Machine], observed: Observation, report: Report
) -> None:
    """Refuse a bad `write_off` or `removal`, and a new selection, `zone_label` or floor that matches nothing."""
    if spec.removal.tells_pods:
        summary = "removal.notice and removal.grace count from a pool's until or schedule, and a cluster has neither."
        report.error(summary, "Set them on the pool.", code="only-for-pools", input="removal")
    write_offs.check(spec, ours, observed, report)
    selection.check(spec, ours.spec if ours else None, machines, report)
    if spec.zone_label and spec.zone_label != (ours.spec.zone_label if ours else None):
        keys = {key for machine in machines.values() for key in machine.labels}
        if spec.zone_label not in keys:
            summary, fix = f"zone_label: no node has {quote(spec.zone_label)}.", hint(spec.zone_label, keys, "labels")
            report.error(summary, fix, code="unknown-label", input="zone_label")
    limits.check_partitions(spec.limits, ours.limits if ours else NO_LIMITS, observed, report)


def check_is_ours(ours: ClusterClaim | None, observed: Observation, report: Report) -> None:
    """Refuse a running cluster that is not the one of our last claim."""
    if not observed.fleet.cluster.running:
        return
    if ours is None:
        owner = observed.record.holders.get(observed.record.cluster or "")
        whose = f", and belongs to {owner}" if owner else ""
        report.error(
            f"a cluster that this resource did not start is running on {hosts(observed.fleet.enrolled)}{whose}.",
            "Set adopt=True to take it over, or use ScopedK0sCluster.get() to add pools to it. If you renamed the "
            "resource, give it an alias.",
            code="cluster-mismatch",
        )
    elif why := identity.mismatch_with_claim(ours, observed):
        report.error(why, code="cluster-mismatch")


def check_scope(spec: ClusterSpec, ours: ClusterClaim | None, chosen: Scope, report: Report) -> None:
    """Report the members that the cluster has lost, and the matches that it does not take."""
    if lost := chosen.staying.lost:
        summary = f"{hosts_are(lost)} now in a pool, and no longer in the cluster's own scope."
        report.warn(summary, code="node-lost", nodes=lost)
    if taken := chosen.taken_unseen:
        summary = f"takes over {hosts(taken)}, and cannot see whether another stack's pool has enrolled it."
        report.warn(summary, code="takeover", nodes=taken)
    by_holder = defaultdict(list)
    for name in selection.newly_named(spec, ours.spec if ours else None) & chosen.held_by_others.keys():
        by_holder[chosen.held_by_others[name]].append(name)
    for holder, names in sorted(by_holder.items()):
        summary = f"{hosts_are(names)} in {holder}."
        report.error(summary, "Drop it there, to move it.", code="node-unavailable", nodes=names)
    if waiting := chosen.passed_over:
        fix = "Edit the selection, or set follow_fleet=True, to take them."
        report.note(f"its selection now also matches {hosts(waiting)}.", fix, code="new-matches", nodes=waiting)
    selection.check_members(chosen.members, report, in_pool=False)


def check_claim(claim: ClusterClaim, observed: Observation, report: Report) -> None:
    """Report what follows from a planned cluster, for its new members, for other stacks, and without Kubernetes."""
    control_plane.check_quorum(observed.fleet.cluster, report)
    _check_new_members(claim, observed, report)
    if len(claim.members) > 1 and claim.members[claim.control_plane[0]].role == "single":
        report.warn("runs as a cluster of one node.", STARTED_ALONE, code="single-node")
    for holder in observed.record.foreign_pools(observed.token, observed.stack):
        if used := holder.labelled & claim.releasing.keys():
            summary = f"cannot drop {hosts(used)}, which {holder} uses."
            report.error(summary, "Exclude it there first.", code="node-in-use", nodes=used)
    if not observed.has_access:
        _warn_of_no_access(claim, report)
    is_refused_for_it = any(error.code == "kubernetes-unreachable" for error in report.errors)
    if observed.unreachable and not is_refused_for_it:
        summary = f"Node objects and the owner record were not checked: {observed.unreachable}"
        report.warn(summary, code="kubernetes-unreachable")


def _check_new_members(claim: ClusterClaim, observed: Observation, report: Report) -> None:
    """Report the nodes to enrol that run batch jobs, or whose names no Kubernetes Node can have."""
    enrol, fleet = claim.effects.enrol, observed.fleet
    if busy := [name for name in enrol if fleet.busy(name)]:
        summary = f"takes {hosts(busy)}, which will go on running {fleet.describe_jobs(busy)}."
        report.warn(summary, code="shared-with-jobs", nodes=busy)
    workers = [name for name in enrol if claim.members[name].role != "controller"]
    if invalid := [name for name in workers if not labels.is_dns_name(observed.node_names.of(name))]:
        say = report.error if observed.has_access else report.warn
        summary = f"{hosts(invalid)} cannot be the name of a Kubernetes Node."
        say(summary, "Give its host name in node_names, or exclude it.", code="invalid-node-name", nodes=invalid)


def _warn_of_no_access(claim: ClusterClaim, report: Report) -> None:
    """Say what a cluster with no Kubernetes access cannot do."""
    if claim.spec.manage_kubernetes:
        summary = "manages membership only, as it has no Kubernetes access."
        report.warn(summary, HOW_TO_GET_ACCESS, code="no-kubernetes-access", input="kubeconfig")
    elif claim.effects.enrol:
        fix = "For pools and checked removals, leave out manage_kubernetes=False."
        report.note("manages membership only.", fix, code="no-kubernetes-access", input="manage_kubernetes")
    if claim.limits and not claim.has_pools:
        summary = "other stacks cannot see its limits, because recording them needs Kubernetes access."
        report.warn(summary, HOW_TO_GET_ACCESS, code="limits-not-recorded", input="limits")
