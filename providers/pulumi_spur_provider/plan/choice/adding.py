"""The second half of the chooser: which nodes a pool adds to the members that stay."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ..model.claims import Member, PoolClaim
from ..model.fleet import Machine
from ..ownership import renames
from ..rules import moves
from ..selection import selection, sizing
from . import shrinking
from .availability import Refusal
from .offers import Offers
from .pool import Pool
from .staying import Staying


@dataclass(frozen=True)
class Added:
    """The nodes that a pool adds, and those that it passes over."""

    names: list[str] = field(default_factory=list)
    by_edit: int = 0  # how many nodes an edit asks for. The first so many of `names` are the edit's, the rest automatic
    is_edit: bool = False  # an edit asks for all that the pool can get
    givers: dict[str, str] = field(default_factory=dict)  # those that move here, to the token that has them
    free: list[str] = field(default_factory=list)  # all the matches that it could enrol or label
    refusals: dict[str, Refusal] = field(default_factory=dict)  # the matches that it cannot have


def nodes_to_add(pool: Pool, staying: Staying, offers: Callable[[], Offers], most: int | None = None) -> Added:
    """Return the nodes that bring the pool to its size, or its new matches if it has none.

    `offers` is called only if a node of another cluster or pool is needed. `most` holds the pool back.
    """
    keeps_up_to_its_max = _keeps_up_to_its_max(pool)
    if pool.size is not None and len(staying.members) >= pool.size and not keeps_up_to_its_max:
        return Added()
    candidates = _Candidates(pool, staying, offers)
    if pool.size is None:
        names = _new_matches(pool, candidates)[:most]
        starts_to_follow = pool.before is not None and not pool.before.spec.follow_fleet
        by_edit = len(names) if candidates.is_edit or starts_to_follow else 0
    else:
        lacking = pool.size - len(staying.members)
        if keeps_up_to_its_max and pool.spec.autoscale:
            lacking = max(lacking, min(len(candidates.at_hand), pool.spec.autoscale.max - len(staying.members)))
        names = _best(pool, staying, candidates, lacking if most is None else min(most, lacking), most is not None)
        by_edit = lacking if candidates.is_edit else min(_dropped_by_edit(staying), lacking)
        if pool.due.size is not None:  # under `autoscale`, an edit needs no node from batch beyond the least size
            to_the_least = (pool.due.least_of(pool.spec) or 0) - len(staying.members)
            by_edit = min(by_edit, max(to_the_least, len(candidates.at_hand)))
    enrolled = pool.observed.fleet.enrolled
    givers = {name: candidates.offered[name] for name in names if name in enrolled and name in candidates.offered}
    refusals = {name: refusal for name, refusal in candidates.refusals.items() if name not in givers}
    return Added(names, by_edit, candidates.is_edit, givers, candidates.free, refusals)


def _keeps_up_to_its_max(pool: Pool) -> bool:
    """Return whether an autoscaled pool takes all the enrolled nodes that it may, and not only its least size.

    It does when an edit adopts nodes, or may undo an earlier drop. A rename, or a later `until`, would else wipe them.
    """
    if pool.due.size is None:
        return False
    is_edited = pool.before is not None and pool.before.spec != pool.spec
    return pool.availability.adopting or (is_edited and bool(pool.before and pool.before.releasing))


def _dropped_by_edit(staying: Staying) -> int:
    return sum(drop.cause == "edit" for drop in staying.dropped.values())


def _edit_asks_for_more(pool: Pool, staying: Staying) -> bool:
    """Return whether an edit is the cause of all that the pool adds, and not only of replacements.

    With a size, that is when the edit raises it, or sets it with no schedule. With none, it is when the edit changes
    what the pool selects, or lifts a reason for giving nodes back.
    """
    before, size_before = pool.before, pool.size_without_the_edit
    if before is None or pool.availability.adopting:
        return True
    if pool.size is not None:
        is_fixed_by_the_edit = not pool.spec.schedule and pool.spec.sizing != before.spec.sizing
        return size_before is None or pool.size > size_before or is_fixed_by_the_edit
    had_a_size = size_before is not None and (before.spec.size is not None or not staying.members)
    lifts_a_reason = bool(pool.due_without_the_edit.nodes.keys() - pool.due.nodes.keys())
    return had_a_size or lifts_a_reason or pool.spec.selection != before.spec.selection or _dropped_by_edit(staying) > 0


class _Candidates:
    """The nodes that match a pool's selection and are not its members."""

    def __init__(self, pool: Pool, staying: Staying, offers: Callable[[], Offers]) -> None:
        self._pool, self.offers = pool, offers
        self.is_edit = _edit_asks_for_more(pool, staying)
        self._is_automatic = not (self.is_edit or _dropped_by_edit(staying))
        matches = [name for name in selection.matches(pool.spec, pool.machines) if name not in staying.members]
        self.refusals = pool.availability.refusals(matches)
        if due := pool.due.nodes:
            self.refusals |= {name: Refusal("due back", due[name]) for name in due.keys() & matches}
        self.free = [name for name in matches if name not in self.refusals]

    @cached_property
    def offered(self) -> dict[str, str]:
        """The nodes that other resources drop and that this pool may take, each to the token that has it."""
        pool, offers = self._pool, self.offers()
        taken = {name for earlier in pool.neighbours.earlier for name in earlier.members}
        names = {name for name, giver in offers.givers.items() if giver != pool.observed.token}
        names -= taken | offers.tied
        if self._is_automatic:
            names = self._safe_with_nobody_there(names & self.refusals.keys())
        return {name: offers.givers[name] for name in sorted(names)}

    @property
    def movable(self) -> list[str]:
        """The matches that the pool can have only because another resource drops them."""
        return [name for name in self.refusals if name in self.offered]

    @cached_property
    def at_hand(self) -> set[str]:
        """The enrolled matches that are the pool's already, or that it adopts."""
        availability = self._pool.availability
        enrolled = self._pool.observed.fleet.enrolled.intersection(self.free)
        ours = {name for name in enrolled if availability.is_ours_or_adopted(name) or not availability.can_enrol}
        return ours | self.inherited

    @cached_property
    def inherited(self) -> set[str]:
        """The nodes that a new pool with `adopt` takes over from the deleted pool that it resembles."""
        pool = self._pool
        if pool.before is not None or not pool.spec.adopt:
            return set()
        return renames.taken_over(pool.spec, self.offers().deleted, pool.observed) & self.offered.keys()

    def _safe_with_nobody_there(self, names: set[str]) -> set[str]:
        """Return the offered nodes that an automatic step may take. It takes none whose move is blocked.

        A pool with a size also takes no node that is out of service. Under limits it leaves alone what an edit drops,
        because that edit may need the node's place for its replacement.
        """
        pool, offers, fleet = self._pool, self.offers(), self._pool.observed.fleet
        if pool.size is not None:
            names = {name for name in names if not fleet.down(name) and name in fleet.nodes}
            names = {name for name in names if fleet.nodes[name].is_healthy}
            if pool.observed.record.details.limits:
                names &= offers.automatic.union(pool.spec.nodes or ())
        taker = PoolClaim.model_construct(
            spec=pool.spec,
            resource="",
            stack="",
            members={name: Member(machine=pool.machines.get(name, Machine())) for name in names},
            takes={name: offers.givers[name] for name in names},
        )
        return names - moves.blocked_nodes(taker, pool.observed)


def _best(pool: Pool, staying: Staying, candidates: _Candidates, number: int, is_held_back: bool) -> list[str]:
    """Return up to `number` nodes, the best first.

    First come enrolled nodes that would be wiped if the pool passed them over, then the free nodes that a reason has
    picked, then the other free ones, and last those that another resource drops. A pool that is held back prefers the
    last kind, as a move takes nothing more from batch.
    """
    availability = pool.availability
    first = candidates.at_hand
    free = [name for name in candidates.free if name not in first]
    from_batch = [[name for name in free if name in pool.due.adding], free] if pool.due.adding else [free]
    tiers: list[Collection[str]] = [first, *from_batch]
    if is_held_back:
        tiers = [first, *_working_first(candidates.movable, pool), *from_batch]
    elif len(candidates.free) < number:
        tiers += _working_first(candidates.movable, pool)

    def places(names: Iterable[str]) -> sizing.Places:
        return {name: sizing.place(pool.spec, pool.machines[name], availability.zone_label) for name in names}

    present = sizing.places_of(pool.spec, staying.members)
    return sizing.added(present, map(places, tiers), len(present) + number, availability.cost, packs=pool.spec.packs)


def _working_first(names: list[str], pool: Pool) -> list[list[str]]:
    """Return these enrolled nodes in two tiers: those that work, and those that do not."""
    works = {name: shrinking.works(name, pool.observed) for name in names}
    return [[name for name in names if works[name]], [name for name in names if not works[name]]]


def _new_matches(pool: Pool, candidates: _Candidates) -> list[str]:
    """Return what a pool with no size adds: all its matches after an edit, and else only what `follow_fleet` takes."""
    if candidates.is_edit:
        return [*candidates.free, *sorted(candidates.inherited.union(candidates.movable))]
    if not pool.spec.follow_fleet:
        return []
    # That a pool is absent from the program is never, alone, a reason to take its nodes.
    moving = [name for name in candidates.movable if not candidates.offers().is_of_a_deleted_pool(name)]
    availability = pool.availability
    return moving + [name for name in candidates.free if availability.can_enrol or availability.borrows(name)]
