"""What it costs batch to lend each node. A pool's plan and the allocation that foresees it both go by this."""

import math
from functools import cached_property

from ..model import terms
from ..model.fleet import Reservation
from ..model.observation import Observation
from ..specs.specs import MembershipSpec, PoolSpec
from ..syntax import times
from ..syntax.diagnostics import quote


class BatchCost:
    def __init__(self, spec: MembershipSpec, observed: Observation, older: int = 0) -> None:
        """For nodes that come after so many `older` ones, which a window's end leaves in the pool."""
        self._spec, self._observed, self._older = spec, observed, older
        self._waits = isinstance(spec, PoolSpec) and spec.busy_nodes == "wait"

    @cached_property
    def loan_end(self) -> float:
        spec, end = self._spec, None
        if isinstance(spec, PoolSpec) and spec.has_terms:
            end = terms.loan_end(spec, self._observed.now, self._older)
        return math.inf if end is None else end

    @cached_property
    def reserved(self) -> dict[str, Reservation]:
        """Each node's first reservation within a loan that began now."""
        found: dict[str, Reservation] = {}
        for each in reversed(self._observed.fleet.reservations or ()):
            if self._observed.now < each.end and each.start < self.loan_end:
                found |= dict.fromkeys(each.nodes, each)
        return found

    @cached_property
    def passed_over(self) -> dict[str, Reservation]:
        """To name a node is to take it all the same, and to label a worker of the cluster takes nothing from batch."""
        spared = self._observed.fleet.enrolled.union(self._spec.nodes or ())
        return {name: each for name, each in self.reserved.items() if name not in spared}

    def of(self, name: str, *, borrowed: bool = False) -> tuple[bool, bool, bool, float]:
        """Whether it is busy, comes from batch and is reserved, and when it is free. The least is the best."""
        fleet = self._observed.fleet
        if borrowed:
            return False, False, False, 0
        busy = name in fleet.troubled and fleet.busy(name)
        free_at = (fleet.free_at or {}).get(name, math.inf) if busy and self._waits else 0
        return busy, True, name in self.reserved, free_at

    def in_words(self, reservation: Reservation) -> str:
        start, end = self.when(reservation.start), self.when(reservation.end)
        return f"reserved for {quote(reservation.name)} from {start} to {end}"

    def when(self, moment: int) -> str:
        return times.in_words(moment, self._spec.timezone if isinstance(self._spec, PoolSpec) else "UTC")
