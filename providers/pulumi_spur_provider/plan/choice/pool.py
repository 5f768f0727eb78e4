"""All that the chooser knows of a pool."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..model.claims import PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..ownership import limits
from ..selection import selection
from ..specs.specs import PoolSpec
from . import reasons, use
from .availability import Availability, Neighbours
from .facts import Due, PoolFacts


@dataclass(frozen=True)
class Pool:
    """A pool whose members are to be chosen.

    In the pool's own plan, `before` comes from Pulumi's state. When another plan foresees the pool, `before` comes from
    the owner record. Nothing else differs.
    """

    spec: PoolSpec
    before: PoolClaim | None
    neighbours: Neighbours
    observed: Observation
    is_held_back: bool = False  # a first draft of this plan could not add all its nodes

    @cached_property
    def machines(self) -> Mapping[str, Machine]:
        """The fleet's machines, with those that the last plans remember and Spur has forgotten."""
        remembered = (self.before.releasing, self.before.members) if self.before else ()
        return selection.inventory(self.observed.fleet, self.neighbours.cluster.members, *remembered)

    @cached_property
    def availability(self) -> Availability:
        """Which nodes it can have."""
        return Availability(self.spec, self.before, self.neighbours, self.observed)

    @cached_property
    def due(self) -> Due:
        """What the automatic reasons ask of it. While it is postponed, that is only what they asked last time."""
        if self.before and self.is_postponed:
            last = replace(self.facts_under(self.spec), so_far=Due(self.before.term))
            return Due(self.before.term, use.size_as_it_is(last) if use.is_autoscaled(last) else None)
        return self.due_under(self.spec)

    @cached_property
    def due_without_the_edit(self) -> Due:
        """What the automatic reasons would ask under the last plan's inputs. A step that this explains is automatic."""
        if self.before is None or self.before.spec == self.spec:
            return self.due
        return self.due_under(self.before.spec)

    @property
    def is_postponed(self) -> bool:
        """Whether automatic changes must wait, because the owner record cannot be read."""
        return bool(self.observed.unreachable and self.before and self.before.spec == self.spec)

    @property
    def size(self) -> int | None:
        """The size that it is to have now. None is every match."""
        return self.due.size_of(self.spec)

    @property
    def size_without_the_edit(self) -> int | None:
        """The size that the last plan's inputs give it now. None is every match."""
        return self.due_without_the_edit.size_of(self.before.spec) if self.before else 0

    @cached_property
    def _taken_earlier(self) -> dict[str, list[str]]:
        lent = limits.lent_nodes(self.observed)
        return {each.spec.name: sorted(each.owned - lent) for each in self.neighbours.earlier}

    def due_under(self, spec: PoolSpec) -> Due:
        """Return what the automatic reasons ask of this pool's nodes, under these inputs."""
        return reasons.due(self.facts_under(spec))

    def facts_under(self, spec: PoolSpec) -> PoolFacts:
        """Return what the automatic reasons go by, under these inputs. A node that somebody else has is left out."""
        observed, token = self.observed, self.observed.token
        had, releasing = (self.before.members, self.before.releasing) if self.before else ({}, {})
        givers = self.before.takes if self.before else {}  # of a move that an update did not finish
        members = [name for name in had if observed.record.pools.get(name, token) in (token, givers.get(name))]
        still_here = [name for name in releasing if name in observed.fleet.enrolled and observed.may_be_ours(name)]
        dropped = {name: releasing[name].dropped_for for name in still_here}
        taken = self._taken_earlier if spec.autoscale or spec.repair else {}
        return PoolFacts(
            spec,
            token,
            members,
            dropped,
            observed,
            lambda: observed.now,
            taken_earlier=taken,
            is_held_back=self.is_held_back,
        )
