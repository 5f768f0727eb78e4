"""Which members a pool gives up when it has more than its size."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import IntEnum, auto

from ..model.changes import Cause
from ..model.claims import Member
from ..model.observation import Observation
from ..nodes import node_objects, readiness, removal
from ..selection import sizing
from ..specs.specs import PoolSpec
from . import use
from .batch_cost import BatchCost


class _Turn(IntEnum):
    """The order in which members go. All of one turn go before any of the next."""

    PROMISED = auto()
    HAS_NOTICE = auto()
    NOT_ENROLLED = auto()
    NEVER_JOINED = auto()
    BROKEN = auto()
    WORKING = auto()  # for an automatic step, only those that are idle
    BUSY = auto()
    BLOCKED = auto()
    HAS_LATER_NOTICE = auto()


def members_to_drop(
    spec: PoolSpec,
    members: Mapping[str, Member],
    size: int,
    cause: Cause,
    observed: Observation,
    promised: Collection[str] = (),
    at: int | None = None,
) -> set[str]:
    """Return the members that go so that `size` are left.

    Nodes that are `promised` to another pool go first, then those that have notice, and then those that do not work.
    An automatic step then takes idle nodes before busy or blocked ones. An edit does not look at pods, so that its diff
    stays the same from review to merge. Within a turn, a pool with a schedule gives back its newest nodes first. After
    that the zone or rack decides, and then the name.

    A term takes last the nodes whose notice is for a later time than `at`, which is now unless it is given.
    """
    if size == 0:
        return set(members)
    notices = observed.record.notices_of(observed.token)
    turns = {name: _Turn.HAS_NOTICE if name in notices else _turn_by_health(name, observed) for name in members}
    if notices and cause == "automatic":
        moment = observed.now if at is None else at
        turns |= {name: _Turn.HAS_LATER_NOTICE for name in members if notices.get(name, 0) > moment}
    turns |= {name: _Turn.PROMISED for name in members if name in promised}
    if cause == "automatic" and observed.seen:
        reserved = BatchCost(spec, observed, older=size - 1).reserved  # batch needs these before the pool lets them go
        working = [name for name, turn in turns.items() if turn is _Turn.WORKING and name not in reserved]
        owned = [name for name in working if not members[name].borrowed]  # to take labels off evicts nothing
        turns |= {name: _turn_by_use(name, spec, observed) for name in owned}

    by_turn = defaultdict(set)
    for name, turn in turns.items():
        by_turn[turn].add(name)
    tiers: list[set[str]] = []
    for turn, names in sorted(by_turn.items()):
        if turn in (_Turn.HAS_NOTICE, _Turn.HAS_LATER_NOTICE):
            tiers += [{name for name in names if notices[name] == when} for when in sorted(set(notices.values()))]
        elif spec.schedule and turn >= _Turn.BROKEN:
            tiers += observed.record.newest_first(observed.token, names)
        else:
            tiers.append(names)

    # Only this pool's state knows the place of a node that Spur has forgotten, and other plans must choose alike.
    known = observed.fleet.nodes
    places = {name: place if name in known else None for name, place in sizing.places_of(spec, members).items()}
    return members.keys() - sizing.kept(places, tiers, size, packs=spec.packs)


def works(name: str, observed: Observation) -> bool:
    """Return whether this node is enrolled and has joined, and is neither down nor known to be not Ready."""
    return _turn_by_health(name, observed) is _Turn.WORKING


def _turn_by_health(name: str, observed: Observation) -> _Turn:
    if name not in observed.fleet.enrolled:
        return _Turn.NOT_ENROLLED
    if observed.seen and not observed.has_joined(name):
        return _Turn.NEVER_JOINED
    is_unready = observed.seen and readiness.condition(observed.node(name)) in ("kubelet silent", "not Ready")
    return _Turn.BROKEN if is_unready or observed.fleet.down(name) else _Turn.WORKING


def _turn_by_use(name: str, spec: PoolSpec, observed: Observation) -> _Turn:
    """Return the turn of a working node, by what runs there. One that still waits for batch jobs is of no use yet."""
    if node_objects.is_waiting(observed.node(name)):
        return _Turn.WORKING
    if use.blockers_of(name, spec, observed):
        return _Turn.BLOCKED
    return _Turn.BUSY if removal.pods_to_evict(name, observed, observed.workloads(spec.removal)) else _Turn.WORKING
