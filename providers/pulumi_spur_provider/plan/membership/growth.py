"""What can keep a cluster or pool from adding nodes. An edit is refused for it, and an automatic step waits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from ..choice.allocation import Allocation
from ..model.changes import SPARE
from ..model.claims import Claim, ClusterClaim, PoolClaim
from ..model.observation import Observation
from ..nodes import naming
from ..ownership import limits, record_size
from ..rules import moves
from ..specs.loans import Limits
from ..syntax.diagnostics import Diagnostic, Report, hosts, quote
from . import control_plane

C = TypeVar("C", bound=Claim)

POD_NETWORK_MEMBERS = 256
WIDER_POD_NETWORK = (
    'It takes a pod_cidr wider than /16 and cni = "calico" in spur.conf, from the cluster\'s start: '
    "with the default CNI, k0s keeps a /16 of its own."
)
STARTED_ALONE = (
    "Its other nodes were missing when Spur gave out roles, and Spur lets no node join it now. "
    "Destroy it, and run `up` again."
)


def check(claim: Claim, before: Claim | None, earlier: Sequence[Claim], observed: Observation, report: Report) -> None:
    """Report what keeps the claim from taking its new members. `earlier` are the program's claims before it."""
    moves.check(claim, before, observed, report)
    if in_force := _limits_on(claim, earlier, observed):
        report.errors += limits.exceeded(claim, earlier, in_force, observed)
    report.errors += record_size.exceeded(claim, observed)
    _check_spur_allows(claim, observed, report)
    _check_record_was_read(claim, before, observed, report)
    naming.check_distinct(claim, [name for each in earlier for name in each.members], observed, report)
    if isinstance(claim, PoolClaim) and isinstance(cluster := earlier[0], ClusterClaim):
        _check_pool_can_enrol(claim, cluster, observed, report)
        moves.check_new_taints(claim, before if isinstance(before, PoolClaim) else None, observed, report)


def with_allowance(claim: C, earlier: Sequence[Claim], observed: Observation) -> C:
    """Return the claim with the nodes whose place it may take although a limit is reached.

    Only an edit counts on what later resources are foreseen to give back. An automatic step can wait to see that.
    Nothing counts on a spare node, as a pod that lands on it keeps it.
    """
    if not (in_force := _limits_on(claim, earlier, observed)):
        return claim
    planned: list[Claim] = [*earlier, claim]
    returning = frozenset[str]().union(*(each.effects.due - each.dropped_for(SPARE) for each in planned))
    if any(observed.record.owners.get(name) != observed.token for name in claim.added_by("edit") & claim.owned):
        returning |= _foreseen_to_return(planned, observed)
    return claim.with_effects(allowance=limits.allowance(returning, planned, in_force, observed))


def as_warnings(blockers: Iterable[Diagnostic], state: str) -> list[Diagnostic]:
    """Return a warning for each thing that holds automatic growth back. `state` is a sentence on where it stands."""
    warnings = {}
    for blocker in blockers:
        if blocker.code in limits.IN_WORDS:
            summary = f"is held back by {limits.IN_WORDS[blocker.code]}."
            warnings[blocker.code] = Diagnostic("warning", blocker.code, summary, state, blocker.nodes)
        else:
            summary = f"postpones an automatic change: {blocker.summary}"
            warnings[summary] = replace(blocker, severity="warning", code="term-postponed", summary=summary)
    return list(warnings.values())


def _limits_on(claim: Claim, earlier: Sequence[Claim], observed: Observation) -> Limits | None:
    """Return the cluster's limits if this claim takes nodes that it does not own yet, and else None."""
    if not limits.grows(claim, observed):
        return None
    cluster = earlier[0] if earlier else claim
    return cluster.limits if cluster.speaks_for_cluster else observed.record.limits


def _foreseen_to_return(planned: Sequence[Claim], observed: Observation) -> set[str]:
    """Return the nodes that this update drops, in any resource, and that are expected to go back to batch."""
    allocation, record = Allocation(observed, planned), observed.record
    leaving = {name for claim in planned for name, member in claim.releasing.items() if member.state == "leaving"}
    stuck = {name for name in leaving if not observed.fleet.down(name)}  # one that is down must be replaceable
    owned = {name for name, giver in allocation.offers.givers.items() if record.owners.get(name) == giver}
    return owned.difference(record.dropped, allocation.takers, allocation.offers.tied, stuck)


def _check_spur_allows(claim: Claim, observed: Observation, report: Report) -> None:
    """Report a first control plane that is down, a full pod network, and a caller who is no admin."""
    fleet, enrol = observed.fleet, claim.effects.enrol
    if not enrol:
        return
    control_plane.check_can_enrol(enrol, fleet.cluster, report)
    if (total := len(fleet.enrolled | claim.owned)) > POD_NETWORK_MEMBERS:
        report.warn(
            f"the cluster would have {total} members, and Spur's default pod_cidr has room for {POD_NETWORK_MEMBERS}. "
            "Past that it starts nothing and gives no reason.",
            WIDER_POD_NETWORK,
            code="pod-network-full",
        )
    if fleet.abilities.refused_caller is not None:
        summary = f"Spur refuses {quote(fleet.abilities.refused_caller)}, who is no cluster admin."
        report.error(summary, fleet.abilities.how_to_be_admin, code="not-an-admin")


def _check_pool_can_enrol(claim: PoolClaim, cluster: ClusterClaim, observed: Observation, report: Report) -> None:
    """Report a cluster to which Spur can add no node: it has one node, has the whole fleet, or is degraded."""
    fleet, enrol = observed.fleet, claim.effects.enrol
    if enrol and any(member.role == "single" for member in cluster.members.values()):
        advice = "Give the cluster two or more." if len(cluster.members) == 1 else STARTED_ALONE
        report.error(f"cannot add {hosts(enrol)} to a cluster of one node.", advice, code="single-node", nodes=enrol)
    elif enrol and not fleet.abilities.changes_members:
        report.error(
            f"cannot add {hosts(enrol)}: this controller cannot add nodes to a running cluster.",
            "Put them in the cluster's own scope, where a pool only labels them, or upgrade Spur.",
            code="members-are-fixed",
            nodes=enrol,
        )
    if fleet.cluster.whole_fleet and claim.owned:
        summary = f"cannot own {hosts(claim.owned)}: Spur allows no change to a cluster that has the whole fleet."
        report.error(summary, code="members-are-fixed", nodes=claim.owned)
    if enrol and fleet.cluster.phase == "degraded":
        summary = "cannot change members while the cluster is degraded."
        report.error(summary, "Its owner must rebuild it.", code="cluster-degraded")


def _check_record_was_read(claim: Claim, before: Claim | None, observed: Observation, report: Report) -> None:
    """Refuse new members while the owner record of a working cluster cannot be read. Another stack may have them."""
    has_new_members = bool(claim.effects.enrol or claim.members.keys() - (before.members if before else {}))
    if observed.unreachable and has_new_members and observed.fleet.cluster.phase == "ready":
        summary = f"cannot change members without reading the owner record: {observed.unreachable}"
        report.error(summary, code="kubernetes-unreachable")
