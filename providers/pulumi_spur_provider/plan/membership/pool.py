"""The plan of a NodePool."""

from dataclasses import replace

from ..model.changes import pool_holder
from ..model.claims import Claim, ClusterClaim, Member, PoolClaim
from ..model.fleet import ClusterStatus, Machine
from ..model.observation import Observation
from ..model.terms import Term
from ..nodes import naming, node_objects
from ..ownership import allocation, entries, renames
from ..ownership.availability import Neighbours
from ..rules import moves
from ..scheduling import cheaper
from ..selection import selection
from ..specs.loans import NO_LIMITS
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, hosts, hosts_are, some
from . import control_plane, revisions, term_warnings, unattended
from .choice import Choice
from .cluster import HOW_TO_GET_ACCESS, STARTED_ALONE, warn_of_new_ca


def as_planned(cluster: ClusterClaim, observed: Observation) -> Observation:
    """The site once the cluster's claim is applied, if that starts a new one: nothing of the old one counts."""
    if observed.fleet.cluster.running and not control_plane.awaits_rebuild(cluster, observed.fleet):
        return observed
    status = ClusterStatus("provisioning", cluster.control_plane, frozenset(cluster.members))
    return observed.of_a_new_cluster(observed.fleet.with_cluster(status))


def lost_token(name: str, observed: Observation) -> str | None:
    """The token that this pool has on record, although Pulumi has no state of it.

    That is so when its claim is being replaced, and after a destroy that the cluster refused.
    """
    for declaration, token in entries.tokens_of(observed).items():
        holder, details = observed.record.holders[token], observed.record.details.holders.get(token)
        if (declaration.holder, declaration.resource) == (pool_holder(name), observed.resource):
            anchor = holder.home or (details.anchor if details else observed.anchor)
            return token if anchor == observed.anchor else None
    return None


def plan_pool(
    spec: PoolSpec, before: PoolClaim | None, neighbours: Neighbours, observed: Observation, report: Report
) -> PoolClaim | None:
    """The next claim. Whatever it is, it must not be applied if the report has errors."""

    def attempt(under: Term | None, most_added: int | None) -> unattended.Attempt:
        own = Report()
        return unattended.Attempt(_plan(spec, before, neighbours, observed, own, under, most_added), own)

    outcome = unattended.as_far_as_it_can(attempt, spec, before, observed)
    report.include(outcome.report)
    return outcome.claim


def _plan(
    spec: PoolSpec,
    before: PoolClaim | None,
    neighbours: Neighbours,
    observed: Observation,
    report: Report,
    term: Term | None,
    most_added: int | None,
) -> PoolClaim | None:
    cluster = neighbours.cluster
    is_timed = (
        before is not None and unattended.is_timed(spec, before, term) and spec.selection == before.spec.selection
    )
    _check_record(neighbours, observed, report)
    planned = as_planned(cluster, observed)
    if planned is not observed and observed.kubeconfig_is_given and not cluster.effects.outdates_kubeconfig:
        warn_of_new_ca(cluster, report)
    observed = replace(planned, node_names=cluster.node_names)
    before = _with_what_the_record_knows(spec, before, cluster, observed)
    machines = selection.inventory(
        observed.fleet, cluster.members, *((before.releasing, before.members) if before else ())
    )
    if not observed.has_access:
        summary = "needs Kubernetes access, to label its Nodes and to record that it owns them."
        report.error(summary, HOW_TO_GET_ACCESS, code="no-kubernetes-access", input="kubeconfig")
    if any(earlier.spec.name == spec.name for earlier in neighbours.earlier):
        summary = "another pool in this program has the same name."
        report.error(summary, "Give one of them name=.", code="duplicate-name", input="name")
    problems = len(report.errors)
    selection.check(spec, before.spec if before else None, machines, report)
    term_warnings.check_inputs(spec, report)
    if len(report.errors) > problems:
        return None

    choice = Choice(spec, before, neighbours, machines, observed, report)
    chosen = choice.members(term.size if term else spec.size, most_added)
    members = {name: _with_state(name, member, spec, observed) for name, member in chosen.items()}
    had = before.members if before else {}
    cause = "automatic" if is_timed or (before and before.spec == spec) else "edit"
    members = {name: each.but(cause=had[name].cause if name in had else cause) for name, each in members.items()}
    selection.check_members(members, report, in_pool=True)
    releasing = revisions.releasing(spec, members, before, observed, term)
    if observed.seen is None:  # nothing shows that these are still ours
        releasing = {name: member for name, member in releasing.items() if name not in cluster.members}

    declared = next((each for each in observed.program.of_kind("pool") if each.name == spec.name), None)
    claim = PoolClaim(
        spec=spec,
        resource=observed.resource,
        stack=observed.stack,
        anchor=observed.anchor,
        retained=observed.retained,
        deleted_with=observed.deleted_with,
        late=bool(declared and declared.late),
        incarnation=cluster.incarnation if neighbours.home is not None else 1,
        home=neighbours.home or "",
        home_is_recorded=neighbours.home is not None and cluster.kubernetes,
        adoptions=(before.adoptions if before else 0) + choice.availability.adopting,
        sweeps=not neighbours.earlier and (neighbours.home is None or not cluster.kubernetes),
        members=members,
        releasing=releasing,
        takes=choice.availability.takes(members),
        node_names=cluster.node_names,
        limits=cluster.limits if neighbours.home is not None and not cluster.kubernetes else NO_LIMITS,
        term=term,
    )
    earlier = choice.earlier
    claim = revisions.with_effects(claim, before, earlier, observed, report)
    term_warnings.check(claim, before, observed, report)
    if before and observed.seen:
        cheaper.suggest(claim, before, earlier, observed, report)
    if before is None and observed.seen:
        after = allocation.allocate(observed, [*earlier, claim], choice.predecessors)
        renames.check(claim, after.deleted, after.takers, observed, report)
    naming.check_distinct(claim, [name for each in earlier for name in each.members], observed, report)
    if claim.speaks_for_cluster:
        naming.check_change(claim, before, observed, report)
    _check_can_enrol(claim, cluster, observed, report)
    _check_neighbours(claim, neighbours, observed, report)
    _check_consequences(claim, before, observed, report)
    return claim


def _with_what_the_record_knows(
    spec: PoolSpec, before: PoolClaim | None, cluster: ClusterClaim, observed: Observation
) -> PoolClaim | None:
    if before is None and (holder := observed.record.holders.get(observed.token)):
        old = observed.record.spec_of(observed.token)
        labelled = {name: Member(machine=Machine(), borrowed=True) for name in holder.labelled}
        before = PoolClaim(spec=old if isinstance(old, PoolSpec) else spec, resource="", stack="", members=labelled)
    return before and revisions.with_recorded_nodes(before, spec, cluster.spec.zone_label, observed)


def _with_state(name: str, member: Member, spec: PoolSpec, observed: Observation) -> Member:
    fleet = observed.fleet
    entering = name not in fleet.enrolled or member.state == "joining" or node_objects.is_waiting(observed.node(name))
    # While it is down nothing is known of its jobs, so it goes on waiting.
    busy = fleet.busy(name) or (member.state == "joining" and fleet.down(name))
    waits = spec.busy_nodes != "share" and not member.borrowed and entering and busy
    return member.but(state="joining" if waits else "member")


def _check_record(neighbours: Neighbours, observed: Observation, report: Report) -> None:
    """What the cluster's own plan cannot see, if only its pools have Kubernetes access."""
    record, cluster = observed.record, neighbours.cluster
    if not neighbours.home:
        return
    if record.cluster not in (None, neighbours.home, cluster.takes_from) and cluster.origin == "started":
        owner = record.holders.get(record.cluster or "", "another stack")
        summary = f"its kubeconfig leads to {owner}, and not to this stack's cluster."
        report.error(summary, "Check where it points.", code="cluster-mismatch", input="kubeconfig")
    foreign = record.foreign_pools(neighbours.home, observed.stack)
    if foreign and control_plane.awaits_rebuild(cluster, observed.fleet):
        summary = f"its cluster cannot be rebuilt while that holds {some(map(str, foreign))}."
        report.error(summary, "Remove those first.", code="foreign-pools")


def _check_can_enrol(claim: PoolClaim, cluster: ClusterClaim, observed: Observation, report: Report) -> None:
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
    if fleet.cluster.whole_fleet and (outside := claim.owned):
        summary = f"cannot own {hosts(outside)}: Spur allows no change to a cluster that has the whole fleet."
        report.error(summary, code="members-are-fixed", nodes=outside)
    if fleet.cluster.phase == "degraded" and enrol:
        summary = "cannot change members while the cluster is degraded."
        report.error(summary, "Its owner must rebuild it.", code="cluster-degraded")


def _check_neighbours(claim: PoolClaim, neighbours: Neighbours, observed: Observation, report: Report) -> None:
    cluster = neighbours.cluster
    if taken := (claim.members.keys() & cluster.releasing.keys() & observed.fleet.enrolled) - claim.owned:
        summary = f"uses {hosts(taken)}, which the cluster drops from its scope."
        report.error(summary, "Exclude it here too, or keep it there.", code="node-in-use", nodes=taken)
    rivals: list[Claim] = [*neighbours.earlier] if cluster.origin == "referenced" else [cluster, *neighbours.earlier]
    for rival in rivals:
        if both := (claim.owned if rival is cluster else claim.members.keys()) & rival.members.keys():
            summary = f"keeps {hosts(both)}, which {rival.subject} takes too."
            report.error(summary, "Exclude it from one of them.", code="two-owners", nodes=both)
    for token, holder in observed.record.holders.items():
        if holder.in_words == claim.in_words and token != observed.token and not observed.is_of_this_stack(token):
            summary = f"{holder} has the same name, so pods that ask for one may land in the other."
            report.warn(summary, code="duplicate-name", input="name")


def _check_consequences(claim: PoolClaim, before: PoolClaim | None, observed: Observation, report: Report) -> None:
    fleet, spec = observed.fleet, claim.spec
    if spec.busy_nodes == "share" and (busy := [name for name in claim.effects.enrol if fleet.busy(name)]):
        report.warn(
            f"pods will share {hosts(busy)} with {fleet.describe_jobs(busy)}.", code="shared-with-jobs", nodes=busy
        )
    if waiting := [name for name, member in claim.members.items() if member.state == "joining"]:
        jobs = fleet.describe_jobs(waiting)
        summary = f"{hosts_are(waiting)} joining, and tainted until an update finds no job there. Now: {jobs}."
        report.warn(summary, code="node-joining", nodes=waiting)
    moves.check_new_taints(claim, before, observed, report)
    if observed.unreachable:
        if claim.effects.due:
            return  # the rulebook has refused that
        if (before is None or claim.revision != before.revision) and fleet.cluster.phase == "ready":
            report.error(f"cannot be changed without Kubernetes: {observed.unreachable}", code="kubernetes-unreachable")
        else:
            summary = f"Node objects and the owner record were not checked: {observed.unreachable}"
            report.warn(summary, code="kubernetes-unreachable")
