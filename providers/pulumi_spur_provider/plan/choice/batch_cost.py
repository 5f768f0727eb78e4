"""What it costs batch to lend each node."""

import math
from functools import cached_property
from typing import NamedTuple

from ..model import terms
from ..model.fleet import Reservation
from ..model.observation import Observation
from ..specs.specs import MembershipSpec, PoolSpec
from ..syntax import times
from ..syntax.diagnostics import quote


class Cost(NamedTuple):
    """What batch loses with one node. Costs compare field by field, and the least is the best."""

    is_busy: bool
    is_from_batch: bool
    is_reserved: bool
    free_at: float  # when its jobs will have ended, if the pool waits for that


_NOTHING = Cost(False, False, False, 0)
_OF_AN_IDLE_NODE = Cost(False, True, False, 0)


class BatchCost:
    """The cost of each node for one loan, which depends on how long that lasts.

    `older` is how many nodes the pool has before these. A window's end takes newer nodes first.
    """

    def __init__(self, spec: MembershipSpec, observed: Observation, older: int = 0) -> None:
        self._spec, self._observed, self._older = spec, observed, older
        self._waits = isinstance(spec, PoolSpec) and spec.busy_nodes == "wait"

    @cached_property
    def loan_end(self) -> float:
        """The Unix time by which a node that is lent now is due back, or infinity."""
        spec, end = self._spec, None
        if isinstance(spec, PoolSpec) and spec.has_terms:
            end = terms.loan_end(spec, self._observed.now, self._older)
        return math.inf if end is None else end

    @cached_property
    def reserved(self) -> dict[str, Reservation]:
        """Each node's first reservation within a loan that begins now."""
        found: dict[str, Reservation] = {}
        for each in reversed(self._observed.fleet.reservations or ()):
            if self._observed.now < each.end and each.start < self.loan_end:
                found |= dict.fromkeys(each.nodes, each)
        return found

    @cached_property
    def passed_over(self) -> dict[str, Reservation]:
        """The reserved nodes that a pool does not take. It takes those that it names, or that are enrolled already."""
        spared = self._observed.fleet.enrolled.union(self._spec.nodes or ())
        return {name: each for name, each in self.reserved.items() if name not in spared}

    def of(self, name: str, *, borrowed: bool = False) -> Cost:
        """Return the cost of lending this node. One that is `borrowed` from the cluster's scope costs nothing."""
        fleet = self._observed.fleet
        if borrowed:
            return _NOTHING
        is_busy, is_reserved = name in fleet.busy_nodes, name in self.reserved
        if not (is_busy or is_reserved):
            return _OF_AN_IDLE_NODE
        free_at = (fleet.free_at or {}).get(name, math.inf) if is_busy and self._waits else 0
        return Cost(is_busy, True, is_reserved, free_at)

    def in_words(self, reservation: Reservation) -> str:
        """Return a reservation in words that complete "it is ..."."""
        start, end = self.when(reservation.start), self.when(reservation.end)
        return f"reserved for {quote(reservation.name)} from {start} to {end}"

    def when(self, moment: int) -> str:
        """Return a Unix time in words, in the pool's time zone."""
        return times.in_words(moment, self._spec.timezone if isinstance(self._spec, PoolSpec) else "UTC")
