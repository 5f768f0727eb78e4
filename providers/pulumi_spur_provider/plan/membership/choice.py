"""Which nodes a pool has after an update."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from ..model.claims import Claim, Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation, Owner
from ..ownership import allocation, renames
from ..ownership.availability import Availability, Neighbours, Refusal, advice, explain
from ..selection import selection, sizing, spur_labels
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Report, count, hosts
from . import revisions


class Choice:
    """Who the members are: those that stay, then those that it grows by."""

    def __init__(
        self,
        spec: PoolSpec,
        before: PoolClaim | None,
        neighbours: Neighbours,
        machines: Mapping[str, Machine],
        observed: Observation,
        report: Report,
    ) -> None:
        self.availability = Availability(spec, before, neighbours, observed)
        self.earlier: list[Claim] = [neighbours.cluster, *neighbours.earlier]
        self._spec, self._before, self._machines, self._observed, self._report = (
            spec,
            before,
            machines,
            observed,
            report,
        )
        self._cluster, self._home = neighbours.cluster, neighbours.home
        self._lost_a_planned_node = False

    def members(self, size: int | None, most_added: int | None = None) -> dict[str, Member]:
        """`size` is what its terms make it now. `most_added` holds back growth that nobody has just asked for."""
        members = self._members(size, most_added)
        spur_labels.check_members(self._spec, self._before.spec if self._before else None, members, self._report)
        return members

    def _members(self, size: int | None, most_added: int | None) -> dict[str, Member]:
        members = self._staying()
        if size is not None and most_added is not None:
            held = (members.keys() & self._observed.fleet.enrolled) | (
                members.keys() & self._observed.record.owners.keys()
            )
            size = min(size, len(held) + most_added)
        if size is not None and len(members) >= size:
            places = sizing.places_of(self._spec, members)
            staying = allocation.shrunk(self._spec, self._observed.token, places, size, self._observed)
            return {name: members[name] for name in staying}
        rest = [name for name in selection.matches(self._spec, self._machines) if name not in members]
        refusals = self.availability.refusals(rest)
        free = [name for name in rest if name not in refusals]
        if size is None:
            added = self._all_matches(members, free, refusals)[:most_added]
        else:
            added = self._up_to(size, members, free, refusals, is_held_back=most_added is not None)
        if moving := [name for name in added if name in self._observed.fleet.enrolled and name in self._offered]:
            self.availability.agreed |= {name: self._offered[name] for name in moving}
        matching = {*rest}
        return members | {
            n: self.availability.member(n, self._machines.get(n, Machine()), n in matching) for n in added
        }

    @cached_property
    def _allocation(self) -> allocation.Allocation:
        return allocation.allocate(self._observed, self.earlier, self.predecessors)

    @cached_property
    def predecessors(self) -> list[str]:
        """For a new pool, the absent ones that it may replace although they may only be declared later."""
        if self._before is not None:
            return []
        observed, spec = self._observed, self._spec
        is_late = any(each.late and each.name == spec.name for each in observed.program.declarations)
        return [
            token
            for token in allocation.absent_pools(observed)
            if renames.is_twin(spec, token, observed) or (is_late and renames.inheritance(spec, [token], observed))
        ]

    @cached_property
    def _offered(self) -> dict[str, str]:
        """What the program's other resources drop, less what an earlier plan takes."""
        closed = {name for each in self.earlier[1:] for name in each.members}
        observed, dropped = self._observed, self._allocation.dropped
        names = (
            self._allocation.open_to(self._spec, observed.record.spec_of(observed.token), observed)
            if dropped
            else set()
        )
        return {name: dropped[name] for name in sorted(names - closed) if dropped[name] != observed.token}

    @cached_property
    def _inherited(self) -> set[str]:
        if self._before is not None or not self._spec.adopt:
            return set()
        return renames.inheritance(self._spec, self._allocation.deleted, self._observed) & self._offered.keys()

    def _staying(self) -> dict[str, Member]:
        observed, availability, members = self._observed, self.availability, {}
        kept = revisions.kept(
            self._spec, self._before, self._machines, availability.zone_label, observed.fleet.enrolled
        )
        for name in kept.keys() & self._cluster.releasing.keys():
            if self._cluster.kubernetes:  # it was only labelled, and the scope lets it go
                availability.agreed[name] = self._home or ""
        # A node that was planned and is not enrolled has nothing to lose, so it must qualify anew.
        outside = availability.refusals(
            name for name in kept.keys() - observed.fleet.enrolled if not kept[name].borrowed
        )
        for name, member in kept.items():
            if rival := availability.lost_to(name):
                self._report.warn(f"{name} is {rival}, and no longer in this pool.", code="node-lost", nodes=[name])
            elif name in outside and (outside[name].busy or self._was_only_planned(name)):
                self._lost_a_planned_node = True
            else:
                members[name] = availability.member(name, member.machine, member.matches).but(state=member.state)
        return members

    def _was_only_planned(self, name: str) -> bool:
        """A pool records a node just before it enrols it."""
        if self._observed.seen:
            return self._observed.owner(name) is not Owner.OURS
        before = self._before
        return (
            before is not None and before.incarnation == self._cluster.incarnation and name in before.effects.newcomers
        )

    def _up_to(
        self,
        size: int,
        members: Mapping[str, Member],
        free: list[str],
        refusals: dict[str, Refusal],
        *,
        is_held_back: bool,
    ) -> list[str]:
        """The nodes that passing over would wipe come first, and those that another resource drops come last.

        Unless a limit holds the pool back, as a move takes nothing more from batch.
        """
        availability = self.availability
        enrolled = self._observed.fleet.enrolled.intersection(free)
        first = {name for name in enrolled if availability.is_ours_or_adopted(name) or not availability.can_enrol}
        tiers: list[Collection[str]] = [first | self._inherited, [name for name in free if name not in first]]
        if is_held_back or len(members) + len(free) < size:
            tiers.insert(1 if is_held_back else 2, (refusals.keys() & self._offered.keys()) - self._inherited)
        present = sizing.places_of(self._spec, members)
        chosen = sizing.added(present, map(self._places, tiers), size, availability.cost, packs=self._spec.packs)
        if (qualifying := len(members) + len(chosen)) < size:
            total = len(members) + len(free) + len(refusals)
            refusals = {name: refusal for name, refusal in refusals.items() if name not in chosen}
            why = f" Of {total} matching {self._spec.in_words}: {explain(refusals)}." if refusals else ""
            summary = f"wants {count(size, 'node')}, {qualifying} qualify.{why}"
            if self._may_fall_short(qualifying, size):
                fix = "Its schedule asks for that, so it takes those, and a later update takes more if it can."
                self._report.warn(summary, fix, code="too-few-nodes", nodes=refusals, input="schedule")
            else:
                fix = f"Lower size, or {advice(refusals)}."
                self._report.error(summary, fix, code="too-few-nodes", nodes=refusals, input="size")
        return chosen

    def _may_fall_short(self, qualifying: int, size: int) -> bool:
        """Of the size of a window that is open, or of one that has closed on a `size` that was accepted before."""
        spec, before = self._spec, self._before
        if (
            before
            and spec.selection != before.spec.selection
            and qualifying < min(size, len(before.members.keys() - spec.exclude))
        ):
            return False  # an edit of the selection would lose members that nothing replaces
        return bool(spec.schedule and (self._observed.term_of(spec) or (before and before.spec.size == spec.size)))

    def _all_matches(self, members: Collection[str], free: list[str], refusals: dict[str, Refusal]) -> list[str]:
        spec, before, report, availability = self._spec, self._before, self._report, self.availability
        edited = (
            before is None or allocation.is_edited(spec, before.spec, members, self._observed) or availability.adopting
        )
        if not (edited or self._lost_a_planned_node):
            return self._following(free, refusals)
        moving = (refusals.keys() & self._offered.keys()) | self._inherited if refusals or spec.adopt else set()
        refusals = {name: refusal for name, refusal in refusals.items() if name not in moving}
        named = (
            (spec.nodes or frozenset())
            if self._lost_a_planned_node
            else selection.newly_named(spec, before.spec if before else None)
        )
        fatal = {
            name: refusal
            for name, refusal in refusals.items()
            if name in named or refusal.busy or self._would_be_wiped_if_left_out(name)
        }
        if fatal or not (members or free or moving):
            why = explain(fatal or refusals) or "all of them are excluded"
            summary = f"cannot take what matches {spec.in_words}: {why}."
            report.error(summary, f"Exclude those, or {advice(refusals)}.", code="node-unavailable", nodes=fatal)
        elif refusals:
            summary = f"leaves out some of what matches {spec.in_words}: {explain(refusals)}."
            report.warn(summary, code="matches-left-out", nodes=refusals)
        return [*free, *moving]

    def _would_be_wiped_if_left_out(self, name: str) -> bool:
        """We had dropped it, and only a stored plan that this update leaves out still has it."""
        observed, before = self._observed, self._before
        is_ours = (
            bool(before and name in before.releasing) and name in observed.fleet.enrolled and observed.may_be_ours(name)
        )
        return is_ours and name not in self._allocation.takers

    def _following(self, free: list[str], refusals: dict[str, Refusal]) -> list[str]:
        if not self._spec.follow_fleet:
            if free:
                fix = "Edit the selection, or set follow_fleet=True, to take them."
                self._report.note(f"{hosts(free)} also match now.", fix, code="new-matches", nodes=free)
            return []
        if busy := [name for name, refusal in refusals.items() if refusal.busy]:
            summary = f"{hosts(busy)} also match now, and will be taken by an update that finds them idle."
            self._report.note(summary, code="new-matches", nodes=busy)
        # That a pool is absent from the program is never, alone, a reason to take its nodes.
        moving = [n for n in refusals if n in self._offered and self._offered[n] not in self._allocation.deleted]
        return moving + [name for name in free if self.availability.can_enrol or self.availability.borrows(name)]

    def _places(self, names: Iterable[str]) -> sizing.Places:
        return {name: sizing.place(self._spec, self._machines[name], self.availability.zone_label) for name in names}
