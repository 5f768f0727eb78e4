"""The plan of a NodePool."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from ..choice import chooser, notice, recorded
from ..choice.allocation import Allocation
from ..choice.availability import Neighbours
from ..choice.chooser import Choice
from ..choice.pool import Pool
from ..choice.staying import members_that_stay
from ..model.changes import REPLACEMENT, pool_holder
from ..model.claims import Claim, ClusterClaim, Member, PoolClaim
from ..model.fleet import ClusterStatus, Machine
from ..model.observation import Observation
from ..nodes import naming, node_objects
from ..ownership import entries, renames
from ..scheduling import cheaper
from ..specs.loans import NO_LIMITS
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, count, hosts
from . import (
    choice_warnings,
    control_plane,
    drafts,
    growth,
    notice_warnings,
    pool_checks,
    revisions,
    steps,
    term_warnings,
    upkeep_warnings,
)
from .drafts import Draft
from .kubeconfig_advice import warn_of_new_ca


def plan_pool(
    spec: PoolSpec, before: PoolClaim | None, neighbours: Neighbours, observed: Observation, report: Report
) -> PoolClaim | None:
    """Return the pool's next claim. It must not be applied if the report has errors."""
    cluster = neighbours.cluster
    pool_checks.check_record(neighbours, observed, report)
    planned = as_planned(cluster, observed)
    if planned is not observed and observed.kubeconfig_is_given and not cluster.effects.outdates_kubeconfig:
        warn_of_new_ca(cluster, report)
    observed = replace(planned, node_names=cluster.node_names)
    before = _last_claim(spec, before, cluster, observed)
    pool = Pool(spec, before, neighbours, observed)
    if not pool_checks.check_inputs(pool, report):
        return None

    earlier = _earlier_claims(pool)
    replaced = renames.predecessors(spec, observed) if before is None else []
    pool, accepted = _draft_with_whole_repairs(pool, Allocation(observed, earlier, replaced), report)
    claim = drafts.finish(accepted, before, earlier, observed, report)

    term_warnings.check(claim, pool, report)
    notice_warnings.check(claim, before, observed, report)
    upkeep_warnings.check(claim, pool, report)
    if observed.seen and before:
        cheaper.suggest(claim, before, earlier, observed, report)
    elif observed.seen:
        after = Allocation(observed, [*earlier, claim], replaced)
        renames.check(claim, after.deleted, after.takers if after.deleted else (), observed, report)
    if claim.speaks_for_cluster:
        naming.check_change(claim, before, observed, report)
    pool_checks.check_claim(claim, pool, report)
    return claim


def as_planned(cluster: ClusterClaim, observed: Observation) -> Observation:
    """Return what will be observed once the cluster's claim is applied. A new cluster has nothing of the old one."""
    if observed.fleet.cluster.running and not control_plane.awaits_rebuild(cluster, observed.fleet):
        return observed
    status = ClusterStatus("provisioning", cluster.control_plane, frozenset(cluster.members))
    return observed.of_a_new_cluster(observed.fleet.with_cluster(status))


def lost_token(name: str, observed: Observation) -> str | None:
    """Return the token that this pool has on record, although Pulumi has no state of it.

    That is so when its claim is being replaced, and after a destroy that the cluster refused.
    """
    for declared, token in entries.tokens_of(observed).items():
        if (declared.holder, declared.resource) == (pool_holder(name), observed.resource):
            holder, details = observed.record.holders[token], observed.record.details.holders.get(token)
            anchor = holder.home or (details.anchor if details else observed.anchor)
            return token if anchor == observed.anchor else None
    return None


def _last_claim(
    spec: PoolSpec, stored: PoolClaim | None, cluster: ClusterClaim, observed: Observation
) -> PoolClaim | None:
    """Return the stored claim, with what the owner record has for this pool and the state lacks."""
    if stored is None and (holder := observed.record.holders.get(observed.token)):
        applied = observed.record.spec_of(observed.token)
        labelled = {name: Member(machine=Machine(), borrowed=True) for name in holder.labelled}
        last_spec = applied if isinstance(applied, PoolSpec) else spec
        stored = PoolClaim(spec=last_spec, resource="", stack="", members=labelled)
    if stored is None:
        return None
    whole = revisions.with_recorded_nodes(stored, spec, cluster.spec.zone_label, observed)
    return recorded.with_drops_undone(whole, observed)


def _earlier_claims(pool: Pool) -> list[Claim]:
    return [pool.neighbours.cluster, *pool.neighbours.earlier]


def _draft_with_whole_repairs(pool: Pool, allocation: Allocation, report: Report) -> tuple[Pool, Draft[PoolClaim]]:
    """Return the pool and its draft. If a replacement is held back, the draft keeps the node that it was to replace."""
    found = Report()
    accepted = _choose_and_draft(pool, allocation, found)
    is_short = len(accepted.claim.members) < (pool.size or 0)
    if not (is_short and REPLACEMENT in pool.due.adding.values()):
        report.include(found)
        return pool, accepted
    pool = replace(pool, is_held_back=True)
    accepted = _choose_and_draft(pool, allocation, report)
    said = {each.code for each in report.warnings}
    report.warnings += [each for each in found.warnings if each.code not in said]
    return pool, accepted


def _choose_and_draft(pool: Pool, allocation: Allocation, report: Report) -> Draft[PoolClaim]:
    """Choose the pool's members, and return the draft with as many of its automatic additions as nothing blocks."""
    staying = members_that_stay(pool)

    def choose(most_added: int | None) -> Choice:
        return chooser.choose(pool, staying, lambda: allocation.offers, most_added)

    def draft(choice: Choice) -> Draft[PoolClaim]:
        claim, earlier = _claim(pool, choice), _earlier_claims(pool)
        return drafts.draft(claim, staying.dropped, pool.before, earlier, pool.observed, pool.due.adding)

    wish = choose(None)
    choice_warnings.check(pool, wish, lambda: allocation.takers, report)
    whole = draft(wish)
    wished = len(wish.members) - len(chooser.without_unrecorded_additions(pool, staying).members)
    if not whole.of_growth.errors or wished <= wish.added.by_edit:
        return whole
    return _held_back(whole, range(wish.added.by_edit, wished + 1), lambda most: draft(choose(most)), report)


def _held_back(
    whole: Draft[PoolClaim], additions: range, draft: Callable[[int], Draft[PoolClaim]], report: Report
) -> Draft[PoolClaim]:
    """Return the draft with the most `additions` that nothing blocks, and warn of what blocks the rest.

    The range starts at the number that an edit asks for. If even that is blocked, the `whole` draft is returned, with
    its errors.
    """
    fitting = bisect_left(additions, True, key=lambda most: bool(draft(most).of_growth.errors))
    if fitting == 0:
        return whole
    most = additions[fitting - 1]
    part = draft(most)
    if most == additions[-1]:
        summary = f"takes over {hosts(part.claim.takes)}, as it cannot take other nodes from batch now."
        report.note(summary, code="takes-over-instead", nodes=part.claim.takes)
        return part
    blockers = draft(most + 1).of_growth.errors
    has, wants = len(part.claim.members), count(len(whole.claim.members), "node")
    report.warnings += growth.as_warnings(blockers, f"It has {has:,} of {wants}, and takes more when it can.")
    return part


def _claim(pool: Pool, choice: Choice) -> PoolClaim:
    """Return the claim for this choice, as yet with no steps."""
    spec, before, observed = pool.spec, pool.before, pool.observed
    cluster, home = pool.neighbours.cluster, pool.neighbours.home
    owns_cluster = home is not None
    releasing = steps.releasing(choice.members, choice.staying.dropped, before, observed)
    if observed.seen is None:  # with no record, nothing shows that a node of the cluster's scope is still ours
        releasing = {name: member for name, member in releasing.items() if name not in cluster.members}
    return PoolClaim(
        spec=spec,
        resource=observed.resource,
        stack=observed.stack,
        anchor=observed.anchor,
        retained=observed.retained,
        deleted_with=observed.deleted_with,
        late=observed.program.declares_late(spec.name),
        incarnation=cluster.incarnation if owns_cluster else 1,
        home=home or "",
        home_is_recorded=owns_cluster and cluster.kubernetes,
        adoptions=(before.adoptions if before else 0) + pool.availability.adopting,
        sweeps=not pool.neighbours.earlier and not (owns_cluster and cluster.kubernetes),
        members={name: _with_state(name, member, spec, observed) for name, member in choice.members.items()},
        releasing=releasing,
        takes=choice.takes,
        node_names=cluster.node_names,
        limits=cluster.limits if owns_cluster and not cluster.kubernetes else NO_LIMITS,
        term=pool.due.term,
        timers=tuple(sorted(pool.due.timers)),
        grew_for=_grew_for(pool, choice),
        due_back=notice.when_all_are_due(pool, choice.members),
        notices=notice.members_with_notice(pool, choice.members),
    )


def _grew_for(pool: Pool, choice: Choice) -> str:
    """Return the pods for which `autoscale` last added nodes, or "" if the pool has no more than its least size."""
    if pool.due.size is None or len(choice.members) <= (pool.due.least_of(pool.spec) or 0):
        return ""
    if choice.added.names and pool.due.grew_for:
        return pool.due.grew_for
    details = pool.observed.record.details.holders.get(pool.observed.token)
    return details.grew_for if details else ""


def _with_state(name: str, member: Member, spec: PoolSpec, observed: Observation) -> Member:
    """Return the member as `joining` if it must stay tainted until its batch jobs end, and else as a full member."""
    fleet, was_joining = observed.fleet, member.state == "joining"
    is_entering = name not in fleet.enrolled or was_joining or node_objects.is_waiting(observed.node(name))
    may_run_jobs = fleet.busy(name) or (was_joining and fleet.down(name))  # nothing is known of a node that is down
    waits = spec.busy_nodes != "share" and not member.borrowed and is_entering and may_run_jobs
    return member.but(state="joining" if waits else "member")
