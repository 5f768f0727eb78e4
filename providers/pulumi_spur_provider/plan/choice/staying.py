"""The first half of the chooser: which members stay, and why each of the others goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.changes import OF_TERMS, Cause, Reason
from ..model.claims import Claim, Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Owner
from ..model.terms import Term
from ..selection import selection
from ..specs.specs import MembershipSpec, PoolSpec
from . import shrinking
from .pool import Pool


class Drop(NamedTuple):
    """Why a member goes."""

    reason: Reason
    cause: Cause
    fault: str = ""  # what is wrong with it, if it goes as unhealthy


@dataclass(frozen=True)
class Staying:
    """The members of the last plan, divided into those that stay and those that go."""

    members: dict[str, Member] = field(default_factory=dict)
    dropped: dict[str, Drop] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)  # the dropped ones that somebody else has, to who that is


def members_that_stay(pool: Pool) -> Staying:
    """Return which members of the pool's last plan stay.

    A member goes if an edit no longer selects it, if somebody else has it, if it never joined and is no longer free,
    if an automatic reason names it, or if the pool is over its size.
    """
    before, availability = pool.before, pool.availability
    if before is None:
        return Staying()
    selected = still_selected(pool.spec, before, pool.machines, availability.zone_label, pool.observed.fleet.enrolled)
    dropped = dropped_by_selection(pool.spec, before, selected)
    lost = {name: rival for name in selected if (rival := availability.lost_to(name))}
    dropped |= _named_by_reasons(pool, selected)
    dropped |= _no_longer_free(pool, before, selected)
    dropped |= dict.fromkeys(lost, Drop("lost", "automatic"))

    members = {
        name: availability.member(name, each.machine, each.matches).but(state=each.state, cause=each.cause)
        for name, each in selected.items()
        if name not in dropped
    }
    dropped |= _over_its_size(pool, before, members)
    dropped |= _in_place_of_earlier_drops(pool, before, _promised(pool, members) - dropped.keys())
    return Staying({name: each for name, each in members.items() if name not in dropped}, dropped, lost)


def still_selected(
    spec: MembershipSpec,
    before: Claim,
    machines: Mapping[str, Machine],
    zone_label: str | None,
    enrolled: frozenset[str],
) -> dict[str, Member]:
    """Return the last plan's members that an edit of the selection does not drop, with today's machines and zones."""
    had = before.members | _no_longer_excluded(spec, before, enrolled)
    matching = selection.matches_among(spec, machines, had)
    return {
        name: member.but(machine=machines[name], zone=machines[name].zone(zone_label), matches=name in matching)
        for name, member in had.items()
        if not selection.drops(spec, before.spec, name, machines[name])
    }


def dropped_by_selection(spec: MembershipSpec, before: Claim, selected: Mapping[str, Member]) -> dict[str, Drop]:
    """Return the last plan's members that are not among the `selected`, each as excluded or reselected by an edit."""
    return {
        name: Drop("excluded" if name in spec.excluded else "reselected", "edit")
        for name in before.members
        if name not in selected
    }


def reason_for_size(spec: MembershipSpec, term: Term | None, before: Claim | None) -> Reason:
    """Return why a pool has its size: the reason of the term in force, a window that has closed, or else `size`."""
    if term:
        return term.reason
    window_was_open = before is not None and before.term is not None and before.term.reason == "scheduled"
    return "scheduled" if window_was_open and isinstance(spec, PoolSpec) and spec.schedule else "resized"


def _no_longer_excluded(spec: MembershipSpec, before: Claim, enrolled: frozenset[str]) -> dict[str, Member]:
    """Return the excluded nodes that are still enrolled and that no selection matches, as members.

    Taking one out of `exclude` must keep it, although it could not be chosen again. A pool with a size has replaced it.
    """
    if getattr(spec, "size", None) is not None:
        return {}
    return {
        name: member.but(state="member", dropped_in=None, taker=None)
        for name, member in before.releasing.items()
        if name in enrolled and name in before.spec.excluded and not member.matches
    }


def _named_by_reasons(pool: Pool, members: Mapping[str, Member]) -> dict[str, Drop]:
    """Return the members that an automatic reason names. If only an edit made it name one, that edit is the cause."""
    faults = {name: each.fault for name, each in pool.due.unhealthy.items()}
    return {
        name: Drop(reason, "automatic" if name in pool.due_without_the_edit.nodes else "edit", faults.get(name, ""))
        for name, reason in pool.due.nodes.items()
        if name in members
    }


def _no_longer_free(pool: Pool, before: PoolClaim, members: Mapping[str, Member]) -> dict[str, Drop]:
    """Return the members that are not in the cluster, and that the pool could not take now.

    Such a node has nothing to lose. One that has been enrolled before may only be rebooting, so it goes only for a job.
    One that never was passes the cause of its unfinished step on to its replacement.
    """
    enrolled = pool.observed.fleet.enrolled
    outside = [name for name, member in members.items() if name not in enrolled and not member.borrowed]
    dropped = {}
    for name, refusal in pool.availability.refusals(outside).items():
        if _was_never_enrolled(name, pool, before):
            dropped[name] = Drop("unavailable", members[name].cause)
        elif refusal.busy:
            dropped[name] = Drop("unavailable", "automatic")
    return dropped


def _was_never_enrolled(name: str, pool: Pool, before: PoolClaim) -> bool:
    """Return whether the node was planned but never enrolled. A pool records a node just before it enrols it."""
    if pool.observed.seen:
        return pool.observed.owner(name) is not Owner.OURS
    return before.incarnation == pool.neighbours.cluster.incarnation and name in before.effects.newcomers


def _over_its_size(pool: Pool, before: PoolClaim, members: Mapping[str, Member]) -> dict[str, Drop]:
    """Return the members that go because the pool has too many.

    As many are automatic as the last plan's terms would have dropped by now. The rest are an edit's.
    """
    if pool.size is None or len(members) <= pool.size:
        return {}
    is_over_its_max = pool.due.size is not None
    reason = "resized" if is_over_its_max else reason_for_size(pool.spec, pool.due.term, before)
    automatic = 0
    if reason != "resized" and pool.size_without_the_edit is not None:
        automatic = max(len(before.members) - pool.size_without_the_edit, 0)
    cause: Cause = "automatic" if len(members) - pool.size <= automatic else "edit"
    going = shrinking.members_to_drop(pool.spec, members, pool.size, cause, pool.observed)
    promised = _promised(pool, members)
    if not promised <= going:  # an earlier pool could not see all that this choice goes by
        going = shrinking.members_to_drop(pool.spec, members, pool.size, cause, pool.observed, promised)
    is_resized = pool.due.term is None and pool.spec.size != before.spec.size  # also just after a window has closed
    by_term, by_edit = Drop(reason, "automatic"), Drop("resized" if is_resized else reason, "edit")
    notices = pool.observed.record.notices_of(pool.observed.token)
    in_order = sorted(going, key=lambda name: (name not in notices, name))
    return {name: by_term if turn < automatic else by_edit for turn, name in enumerate(in_order)}


def _promised(pool: Pool, members: Mapping[str, Member]) -> set[str]:
    """Return the members that earlier pools of this update take, as they foresaw that this pool drops them."""
    token = pool.observed.token
    taken = (name for earlier in pool.neighbours.earlier for name, giver in earlier.takes.items() if giver == token)
    return members.keys() & taken


def _in_place_of_earlier_drops(pool: Pool, before: PoolClaim, promised: set[str]) -> dict[str, Drop]:
    """Return the `promised` members that go in place of nodes which the last plan dropped for the pool's size.

    If that plan never reached the owner record, an earlier pool foresaw the shrink anew, perhaps with other nodes. The
    pool then takes its own dropped nodes back.
    """
    earlier_drops = [
        Drop(member.dropped_for, member.cause)
        for name, member in sorted(before.releasing.items())
        if member.dropped_for in ("resized", *OF_TERMS) and name not in pool.observed.record.dropped
    ]
    return dict(zip(sorted(promised), earlier_drops, strict=False))
