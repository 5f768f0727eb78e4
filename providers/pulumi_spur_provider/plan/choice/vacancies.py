"""The nodes of batch that pools could take now, within the limits. A reason asks this before it counts on a node."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from ..model.claims import ClusterClaim
from ..nodes import node_objects
from ..ownership import limits
from ..selection import selection, sizing
from ..specs.specs import ClusterSpec
from .availability import Availability, Neighbours, explain
from .facts import PoolFacts

_NO_NEIGHBOURS = Neighbours(
    ClusterClaim.model_construct(spec=ClusterSpec.model_construct(), resource="", stack=""), None
)


class Vacancies:
    """Batch's free nodes, as pools of any stack take them one at a time. The chooser has the last word."""

    def __init__(self, pool: PoolFacts) -> None:
        """Begin with what the pools before this one in its update have left."""
        self._observed, self._stack = pool.observed, pool.stack
        self._taken_earlier = {name for names in pool.taken_earlier.values() for name in names}
        self._taken: dict[str, list[str]] = defaultdict(list)  # by the pool's token
        self._free: dict[str, list[str]] = {}  # by the pool's token, before any was taken
        self._availabilities: dict[str, Availability] = {}  # by the pool's token

    def taken_by(self, pool: PoolFacts) -> list[str]:
        """Return the nodes that this pool has taken."""
        return self._taken[pool.token]

    def open_to(self, pool: PoolFacts, returning: Collection[str] = ()) -> list[str]:
        """Return the nodes that this pool could take next. Its `returning` nodes make room under its stack's limit."""
        return [name for name in self.free_for(pool) if not self._room.limit_on(name, pool.stack, returning)]

    def free_for(self, pool: PoolFacts) -> list[str]:
        """Return the nodes that this pool could take next if there were no limits."""
        if pool.token not in self._free:
            in_batch = self._matches_in_batch(pool)
            refused = self._availability(pool).refusals(in_batch)
            # A pool that waits for one node's batch jobs would else take another busy node after each `timeout`.
            is_waiting = any(node_objects.is_waiting(self._observed.node(name)) for name in pool.members)
            busy = set(filter(self._observed.fleet.busy, in_batch)) if is_waiting else set()
            self._free[pool.token] = [name for name in in_batch if name not in refused and name not in busy]
        taken = {name for names in self._taken.values() for name in names}
        return [name for name in self._free[pool.token] if name not in taken]

    def best(self, pool: PoolFacts, names: Iterable[str], beside: Iterable[str]) -> str | None:
        """Return the one of these nodes that the chooser would add `beside` those members, if there is any."""
        present = self.places(pool, [*beside, *self.taken_by(pool)])
        cost = self._availability(pool).cost
        added = sizing.added(present, [self.places(pool, names)], len(present) + 1, cost, packs=pool.spec.packs)
        return added[0] if added else None

    def take(self, pool: PoolFacts, name: str, returning: Collection[str] = ()) -> None:
        """Count the node as this pool's, in place of those that are `returning`."""
        self._taken[pool.token].append(name)
        self._room.take(name, pool.stack, returning)

    def why_none(
        self, pool: PoolFacts, wanted: Iterable[str], returning: Collection[str] = ()
    ) -> tuple[str | None, str]:
        """Return why the pool can take none of the `wanted` free nodes: the code of a limit or None, and a clause."""
        codes = (self._room.limit_on(name, pool.stack, returning) for name in wanted)
        if code := min(filter(None, codes), default=None):
            return code, f"the pool is held back by {limits.IN_WORDS[code]}"
        refusals = self._availability(pool).refusals(self._matches_in_batch(pool))
        return None, "batch has no free node that matches" + (f": {explain(refusals)}" if refusals else "")

    def places(self, pool: PoolFacts, names: Iterable[str]) -> sizing.Places:
        """Return each node's rack if the pool packs, and else its zone. It is None for one that Spur has forgotten."""
        machines, zone_label = self._observed.fleet.machines, self._observed.record.zone_label
        return {
            name: sizing.place(pool.spec, machines[name], zone_label) if name in machines else None for name in names
        }

    @cached_property
    def _room(self) -> limits.Room:
        room = limits.Room(self._observed)
        for name in self._taken_earlier & self._observed.fleet.machines.keys():
            room.take(name, self._stack)
        return room

    def _matches_in_batch(self, pool: PoolFacts) -> list[str]:
        fleet = self._observed.fleet
        lent = limits.lent_nodes(self._observed).union(pool.members, self._taken_earlier)
        return [name for name in selection.matches(pool.spec, fleet.machines) if name not in lent]

    def _availability(self, pool: PoolFacts) -> Availability:
        """Return which nodes the pool can have. For a node of batch, that depends on no claim."""
        if pool.token not in self._availabilities:
            self._availabilities[pool.token] = Availability(pool.spec, None, _NO_NEIGHBOURS, self._observed)
        return self._availabilities[pool.token]
