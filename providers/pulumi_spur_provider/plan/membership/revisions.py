"""What clusters and pools plan alike: who stays, who is released, and whether anything changes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from ..model import changes
from ..model.changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, OF_TERMS, Reason, Step
from ..model.claims import Claim, ClusterClaim, Member
from ..model.fleet import Machine
from ..model.observation import Observation
from ..model.terms import Term
from ..nodes import coredns, node_objects, readiness
from ..ownership import limits
from ..rules import moves, preview
from ..scheduling import evictions
from ..selection import selection
from ..specs.specs import MembershipSpec, PoolSpec
from ..syntax.diagnostics import Report, hosts, hosts_are, quote
from . import control_plane, deletions, drift, fates, reservations, waiting_jobs

POD_NETWORK_MEMBERS = 256
WIDER_POD_NETWORK = (
    'It takes a pod_cidr wider than /16 and cni = "calico" in spur.conf, from the cluster\'s start: '
    "with the default CNI, k0s keeps a /16 of its own."
)
# These may move on with no update, as they ask for no work.
_BOOKKEEPING = {
    *("revision", "members", "releasing", "takes", "takes_from", "effects", "rebuild", "founders", "sweeps"),
    *("anchor", "retained", "deleted_with", "late", "has_pools", "had_access"),
}

C = TypeVar("C", bound=Claim)


def with_recorded_nodes(before: C, spec: MembershipSpec, zone_label: str | None, observed: Observation) -> C:
    """The last claim, with the nodes that the record gives it and that an imported or replaced state has forgotten."""
    holder, details = observed.record.holders.get(observed.token), observed.record.details.holders.get(observed.token)
    known = before.members.keys() | before.releasing.keys() | observed.record.abandoned
    if holder is None or not (forgotten := (holder.nodes & observed.fleet.enrolled) - known):
        return before
    members, releasing, size = dict(before.members), dict(before.releasing), observed.size_of(spec)
    for name in sorted(forgotten):
        machine = observed.fleet.machines.get(name, Machine())
        member = Member(machine=machine, zone=machine.zone(zone_label))
        # Where the state has members of its own, those come before any that only the record remembers.
        surplus = size is not None and bool(before.members) and len(members) >= size
        if surplus or (details and name in details.releasing):
            releasing[name] = member.but(dropped_in=before.revision + 1, dropped_for="resized", by_edit=True)
        else:
            members[name] = member
    # Its revision rises, as the stored outputs lack them.
    return before.model_copy(update={"members": members, "releasing": releasing, "revision": before.revision + 1})


def kept(
    spec: MembershipSpec,
    before: Claim | None,
    machines: Mapping[str, Machine],
    zone_label: str | None,
    enrolled: frozenset[str],
) -> dict[str, Member]:
    """The members that this edit of the program does not drop, as they are today."""
    if before is None:
        return {}
    had = dict(before.members)
    if getattr(spec, "size", None) is None:  # an exclusion is undone also for a node that no longer matches
        spared = before.releasing.keys() & enrolled & before.spec.exclude
        had |= {
            name: member.but(state="member", dropped_in=None, taker=None, by_edit=False)
            for name, member in before.releasing.items()
            if name in spared and not member.matches
        }
    today = {name: machines[name] for name in had}
    matching = selection.matches_among(spec, machines, had)
    return {
        name: had[name].but(machine=machine, zone=machine.zone(zone_label), matches=name in matching)
        for name, machine in today.items()
        if not selection.drops(spec, before.spec, name, machine)
    }


def releasing(
    spec: MembershipSpec,
    members: Mapping[str, Member],
    before: Claim | None,
    observed: Observation,
    term: Term | None = None,
) -> dict[str, Member]:
    """The nodes that we have dropped, and still own."""
    if before is None:
        return {}
    dropped = {
        name: before.members[name].but(
            dropped_in=before.revision + 1,
            dropped_for=_why_dropped(name, spec, term, before),
            cause="automatic" if spec == before.spec else "edit",
        )
        for name in before.owned - members.keys()
    }
    as_cluster = isinstance(before, ClusterClaim)
    return {
        name: member
        for name, member in (before.releasing | dropped).items()
        if name not in members and name in observed.fleet.enrolled and observed.may_be_ours(name, as_cluster=as_cluster)
    }


def _why_dropped(name: str, spec: MembershipSpec, term: Term | None, before: Claim) -> Reason:
    if name in spec.exclude:
        return "excluded"
    if selection.drops(spec, before.spec, name, before.members[name].machine):
        return "reselected"
    return _why_sized(spec, term, before)


def _why_sized(spec: MembershipSpec, term: Term | None, before: Claim | None) -> Reason:
    if term:
        return term.reason
    was_open = before is not None and before.term is not None and before.term.reason == "scheduled"
    return "scheduled" if was_open and isinstance(spec, PoolSpec) and spec.schedule else "resized"


def _dropped_by_the_edit(claim: Claim, before: Claim, observed: Observation) -> list[str]:
    """Less as many as the terms that were accepted before would have dropped by now."""
    dropped = claim.releasing.keys() & before.members.keys()
    by_terms = sorted(name for name in dropped if claim.releasing[name].dropped_for in OF_TERMS)
    size = observed.size_of(before.spec) if by_terms else None
    due = 0 if size is None else max(len(before.members) - size, 0)
    return [*dropped.difference(by_terms), *by_terms[due:]]


def with_effects(claim: C, before: C | None, earlier: Sequence[Claim], observed: Observation, report: Report) -> C:
    """The claim with its changes and its revision, checked. `earlier` are the program's claims before it."""
    fleet = observed.fleet
    dropped, blockers = fates.decide(claim, before, earlier, observed, report)
    claim = claim.model_copy(update={"releasing": dropped})
    steps = [*_arrivals(claim, before, observed), *_departures(claim, before, observed, report)]
    causes = {name: member.cause for name, member in (claim.releasing | claim.members).items()}
    own = changes.grouped(
        step._replace(cause=causes.get(step.node, "edit"), blockers=blockers.get(step.node, ())) for step in steps
    )
    claim = claim.with_effects(changes=claim.effects.changes + own)
    repairs = claim.effects.repairs + drift.found(claim, before, observed, unedited=not _differs(claim, before))
    is_last = observed.program.ends_with(claim.in_words)
    deleted = deletions.check([*earlier, claim], observed, report) if is_last else ()
    jobs = fleet.jobs_on(claim.effects.enrol | claim.effects.wipe | changes.nodes_of(deleted, "wipe"))
    claim = claim.with_effects(repairs=repairs, deletions=deleted, jobs=tuple(jobs))

    if before is not None:
        by_edit = _dropped_by_the_edit(claim, before, observed)
        preview.check_limit(by_edit, len(before.members), claim.spec.removal, report)
        if claim.spec != before.spec:
            claim = claim.with_drops_marked(by_edit, by_edit=True)
    moves.check(claim, before, observed, report)
    claim = _within_limits(claim, before, earlier, observed, report)
    if is_last:
        of_deleted_pools = changes.nodes_of(deleted, "wipe", "defer")
        node_objects.warn_of_held_nodes(observed, report)
        coredns.check_room([*earlier, claim], of_deleted_pools, observed, report)
        evictions.check([*earlier, claim], of_deleted_pools, observed, report)
    reservations.check(claim, observed, report)
    waiting_jobs.check([*earlier, claim], deleted, observed, report)
    _check_health(claim, observed, report)
    _check_spur_allows(claim, observed, report)
    return with_revision(claim, before, also_if=drift.has_news_for_record(claim, before, observed))


def _within_limits(claim: C, before: C | None, earlier: Sequence[Claim], observed: Observation, report: Report) -> C:
    cluster = earlier[0] if earlier else claim
    if not limits.grows(claim, observed):
        return claim
    if not (in_force := cluster.limits if cluster.speaks_for_cluster else observed.record.limits):
        return claim
    is_asked_for = before is None or claim.spec.selection != before.spec.selection or _sizing(claim) != _sizing(before)
    claim = claim.with_effects(
        allowance=limits.allowance([*earlier, claim], in_force, observed, is_asked_for=is_asked_for)
    )
    report.errors += limits.exceeded(claim, earlier, in_force, observed)
    return claim


def _sizing(claim: Claim) -> object:
    return claim.spec.sizing if isinstance(claim.spec, PoolSpec) else None


def with_revision(claim: C, before: C | None, *, also_if: bool = False) -> C:
    """The claim with its revision, which rises if there is anything to apply."""
    changed = also_if or claim.effects.has_work or _differs(claim, before)
    return claim.model_copy(update={"revision": (before.revision if before else 0) + changed})


def summary(claim: Claim) -> str:
    """One line for a preview without --diff: `+ gpu07, - gpu02 (to be wiped)`."""
    ours, parts = (claim.in_words, CONTROL_PLANE), dict[str, set[str]]()
    for change in claim.effects.changes:
        if change.action in ("wipe", "defer"):
            form = "- {} (to be wiped)" if change.action == "wipe" else "- {} (leaving)"
        elif change.target in ours:
            form = f"+ {{}} (from {change.source})" if change.action == "hand over" else "+ {}"
        else:
            form = f"- {{}} (to {change.target}, not wiped)"
        if change.reason != "unfinished":
            parts.setdefault(form, set()).update(change.nodes)
    return ", ".join(form.format(hosts(names)) for form, names in sorted(parts.items()))


def _differs(claim: Claim, before: Claim | None) -> bool:
    return before is None or _fields_that_count(claim) != _fields_that_count(before)


def _fields_that_count(claim: Claim) -> tuple[object, ...]:
    return claim.shown_states, claim.model_dump(mode="json", exclude=_BOOKKEEPING)


def _arrivals(claim: Claim, before: Claim | None, observed: Observation) -> Iterator[Step]:
    fleet, record, had = observed.fleet, observed.record, before.members if before else {}
    edit: Reason = "reselected" if claim.size is None else _why_sized(claim.spec, claim.term, before)
    for name, member in claim.members.items():
        target = claim.holder_of(name)
        if name in claim.takes:
            giver = record.holders.get(claim.takes[name])
            yield Step(name, "hand over", edit, giver.in_words if giver else NOBODY, target)
        elif member.borrowed:
            if name not in had:
                yield Step(name, "relabel", edit, CLUSTER, target)
        elif name in fleet.nodes and not fleet.cluster.lists(name):
            yield Step(name, "enrol", "drift" if name in had else edit, BATCH, target)
        elif name not in had and observed.seen and name in fleet.enrolled and name not in record.owners:
            yield Step(name, "hand over", edit, NOBODY, target)


def _departures(claim: Claim, before: Claim | None, observed: Observation, report: Report) -> Iterator[Step]:
    unsure = []
    for name, member in claim.releasing.items():
        if member.state == "leaving":
            yield Step(name, "defer", member.dropped_for, claim.in_words, BATCH)
        elif member.taker:
            yield Step(name, "hand over", member.dropped_for, claim.in_words, member.taker)
        elif fates.is_unconfirmed(name, before, observed):
            unsure.append(name)
            yield Step(name, "wipe", "unfinished", claim.in_words, BATCH)
        else:
            yield Step(name, "wipe", member.dropped_for, claim.in_words, BATCH)
    if before is not None:
        for name in before.members.keys() - before.owned - claim.members.keys():
            yield Step(name, "relabel", _why_dropped(name, claim.spec, claim.term, before), claim.in_words, CLUSTER)
    if unsure:
        report.warn(
            f"{hosts_are(unsure)} dropped and still enrolled. If a removal did not finish, this update finishes it. "
            "If an admin has enrolled the node again, it is left alone.",
            code="removal-unconfirmed",
            nodes=unsure,
        )


def _check_health(claim: Claim, observed: Observation, report: Report) -> None:
    fleet = observed.fleet
    workers = [name for name, member in claim.members.items() if member.role != "controller"]
    readiness.check_workers(workers, observed, report)
    readiness.check_resets([*claim.members, *claim.releasing], observed, report)
    readiness.check_gpus(claim, observed, report)
    if down := [name for name in workers if fleet.down(name) and name not in fleet.cluster.control_plane]:
        fix = "To replace it, exclude it."
        report.warn(f"{hosts_are(down)} down, and stays a member.", fix, code="node-down", nodes=down)


def _check_spur_allows(claim: Claim, observed: Observation, report: Report) -> None:
    fleet, enrol = observed.fleet, claim.effects.enrol
    control_plane.check_can_enrol(enrol, fleet.cluster, report)
    if enrol and (total := len(fleet.enrolled | claim.owned)) > POD_NETWORK_MEMBERS:
        report.warn(
            f"the cluster would have {total} members, and Spur's default pod_cidr has room for {POD_NETWORK_MEMBERS}. "
            "Past that it starts nothing and gives no reason.",
            WIDER_POD_NETWORK,
            code="pod-network-full",
        )
    if enrol and fleet.abilities.refused_caller is not None:
        report.error(
            f"Spur refuses {quote(fleet.abilities.refused_caller)}, who is no cluster admin.",
            fleet.abilities.how_to_be_admin,
            code="not-an-admin",
        )
