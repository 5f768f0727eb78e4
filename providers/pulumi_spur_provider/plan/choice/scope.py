"""Which nodes a cluster has in its own scope. It has no size, so it takes every match that no pool has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..model.changes import Cause
from ..model.claims import ClusterClaim, Member
from ..model.fleet import Machine
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import ClusterSpec
from .offers import Offers
from .staying import Drop, Staying, dropped_by_selection, still_selected

PERHAPS_IN_A_POOL = "the cluster already, perhaps for a pool, which cannot be seen from here"


@dataclass(frozen=True)
class Scope:
    """A cluster's own members after an update, and the matches that it does not take."""

    members: dict[str, Member]
    takes: dict[str, str]  # the members that it takes from a pool, each to that pool's token
    staying: Staying
    held_by_others: dict[str, str]  # the matches that it cannot have, each to who has it
    passed_over: frozenset[str]  # the free matches that it would take after an edit, or with follow_fleet
    taken_unseen: frozenset[str]  # the enrolled nodes that it names and takes, with no record to say whose they are


def members_that_stay(
    spec: ClusterSpec, before: ClusterClaim | None, machines: Mapping[str, Machine], observed: Observation
) -> Staying:
    """Return which members of the last plan stay: those that an edit does not drop, and that no pool has taken."""
    if before is None:
        return Staying()
    selected = still_selected(spec, before, machines, spec.zone_label, observed.fleet.enrolled)
    in_pools, unfinished = owned_by_pools(observed), _unfinished_takes(before, observed)
    lost = {name: in_pools[name] for name in selected if name in in_pools and name not in unfinished}
    dropped = dropped_by_selection(spec, before, selected) | dict.fromkeys(lost, Drop("lost", "automatic"))
    return Staying({name: each for name, each in selected.items() if name not in lost}, dropped, lost)


def choose(
    spec: ClusterSpec,
    before: ClusterClaim | None,
    machines: Mapping[str, Machine],
    observed: Observation,
    offers: Callable[[], Offers],
) -> Scope:
    """Return the cluster's scope: the members that stay, and new matches after an edit or under `follow_fleet`."""
    fleet, status = observed.fleet, observed.fleet.cluster
    staying = members_that_stay(spec, before, machines, observed)
    matches = [name for name in selection.matches(spec, machines) if name not in staying.members]
    is_reselected = before is None or spec.selection != before.spec.selection
    starts_to_follow = before is not None and spec.follow_fleet and not before.spec.follow_fleet
    cause: Cause = "edit" if is_reselected or starts_to_follow else "automatic"
    grows = is_reselected or (bool(matches) and _can_follow(spec, observed))

    others, takes = owned_by_pools(observed), _unfinished_takes(before, observed)
    if before and grows and (wanted := others.keys() & matches):
        takes |= _offered_by_pools(wanted, offers(), of_deleted_pools=is_reselected)
    unseen, taken_unseen = _enrolled_unseen(spec, before, observed)
    others |= dict.fromkeys(unseen - taken_unseen, PERHAPS_IN_A_POOL)
    held_by_others = {name: others[name] for name in matches if name in others and name not in takes}

    new = [name for name in matches if name not in held_by_others and (status.running or name in fleet.nodes)]
    added = new if grows or status.whole_fleet else []
    members = staying.members | {name: _new_member(name, machines[name], cause, spec, observed) for name in added}
    return Scope(
        {name: each.but(state="member") if status.active(name) else each for name, each in members.items()},
        {name: token for name, token in takes.items() if name in members},
        staying,
        held_by_others,
        frozenset(new).difference(added, fleet.enrolled),
        taken_unseen,
    )


def owned_by_pools(observed: Observation) -> dict[str, str]:
    """Return each node that a pool of any stack owns, to that pool in words."""
    pools = [holder for holder in observed.record.holders.values() if holder.kind == "pool"]
    return {name: words for holder, words in zip(pools, map(str, pools), strict=True) for name in holder.nodes}


def _can_follow(spec: ClusterSpec, observed: Observation) -> bool:
    """Return whether `follow_fleet` may add nodes. It must never be what rebuilds a cluster."""
    fleet = observed.fleet
    return spec.follow_fleet and not fleet.cluster.single and fleet.abilities.changes_members


def _unfinished_takes(before: ClusterClaim | None, observed: Observation) -> dict[str, str]:
    """Return the nodes that the last plan took from a pool which still has them on record, each to its token."""
    takes = before.takes if before else {}
    return {name: token for name, token in takes.items() if observed.record.owners.get(name) == token}


def _offered_by_pools(wanted: set[str], offers: Offers, *, of_deleted_pools: bool) -> dict[str, str]:
    """Return the wanted nodes that their pools drop, each to its token. A deleted pool's count only if asked for."""
    names = (wanted & offers.givers.keys()) - offers.tied
    return {name: offers.givers[name] for name in names if of_deleted_pools or not offers.is_of_a_deleted_pool(name)}


def _enrolled_unseen(
    spec: ClusterSpec, before: ClusterClaim | None, observed: Observation
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the enrolled nodes that nothing explains while there is no record to read, and those that it takes.

    Only a cluster with no pools and no Kubernetes access takes any, and only those that an edit names.
    """
    if before is None or observed.seen:
        return frozenset(), frozenset()
    unseen = observed.fleet.enrolled.difference(before.members, before.releasing)
    if observed.has_access or observed.program.of_kind("pool"):
        return unseen, frozenset()
    return unseen, unseen & selection.newly_named(spec, before.spec)


def _new_member(name: str, machine: Machine, cause: Cause, spec: ClusterSpec, observed: Observation) -> Member:
    is_away = observed.fleet.down(name) and name not in observed.fleet.enrolled
    return Member(
        machine=machine, zone=machine.zone(spec.zone_label), state="joining" if is_away else "member", cause=cause
    )
