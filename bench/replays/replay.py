"""A site on which a trace plays, while `reconcile` runs a round every 5 minutes."""

import csv
import heapq
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pulumi_spur_provider.plan.model.fleet import Node
from pulumi_spur_provider.plan.syntax.hostlist import expand
from tests.support.rounds import Run, Site

ROUND_SECONDS, JOIN_SECONDS = 300, 180
HOUR, DAY = 3600, 86_400
GPUS = 8  # of each node, and of each pod
POOL = "p"

_TRACES = Path(__file__).parents[1] / "traces"


def read_trace(name: str) -> list[dict[str, str]]:
    with (_TRACES / name).open(newline="") as file:
        return list(csv.DictReader(file))


class Span(NamedTuple):
    """A time in which nothing changed. It is in seconds from the trace's start, as all times here are."""

    start: int
    end: int
    demand: int  # pods
    served: int  # those of them that are on a node which works
    held: int  # the nodes that batch cannot use, as they are joining, members, or dropped and not yet wiped


class Replay(Site):
    """One pool, under pods that each need a whole node. The nodes of its `size` are Ready when the trace starts."""

    def __init__(self, nodes: dict[str, Node], **pool: Any) -> None:
        super().__init__(nodes, **{POOL: pool})
        self.spans: list[Span] = []
        self.wipes: list[tuple[int, str]] = []
        self.rounds = 0
        self.join_seconds, self.before_wipes = JOIN_SECONDS, self._wait_for_new_nodes
        self._start = self.now
        self._events: list[tuple[int, int, Callable[[], None]]] = []  # a heap
        self._order = itertools.count()
        self._is_at_rest = False

    @property
    def elapsed(self) -> int:
        return self.now - self._start

    def at(self, when: int, event: Callable[[], None]) -> None:
        """Have something happen. A round at the same second sees it."""
        heapq.heappush(self._events, (when, next(self._order), event))

    def play(self, end: int, *, first_round: int = 0, may_skip: bool = False) -> None:
        """Play the trace with its rounds. With `may_skip`, a round that cannot change anything is left out."""
        for when in range(first_round, end, ROUND_SECONDS):
            self.pass_time_until(when)
            if may_skip and self._is_at_rest and not self._has_a_timer_due():
                continue
            self._is_at_rest = True  # an event while the update waits for its nodes takes this back
            if self.reconcile().is_update:
                self._is_at_rest = False
        self.pass_time_until(end)

    def reconcile(self) -> Run:
        """Run one round."""
        run = self.round()
        assert not run.errors, run.report.errors
        self.rounds += 1
        self.wipes += [(self.elapsed, name) for name in (expand(run.wiped) if run.wiped else ())]
        return run

    def pass_time_until(self, end: int) -> None:
        """Play the events and the joins up to that second, with no round."""
        while True:
            joins = (when - self._start for when in self.ready_at.values())
            following = min([*joins, *(event[0] for event in self._events[:1])], default=end + 1)
            self._stay_until(min(following, end))
            if following > end:
                return
            while self._events and self._events[0][0] == following:
                heapq.heappop(self._events)[2]()
            self.wait(0)
            self._is_at_rest = False

    def served(self) -> int:
        """Return how many pods are on a node that works."""
        return sum(bool(pod.node) for pod in self.pods.values())

    def _stay_until(self, end: int) -> None:
        if end > self.elapsed:
            held = len(self.enrolled) - len(self.claims["cluster"].members)
            self.spans.append(Span(self.elapsed, end, len(self.pods), self.served(), held))
            self.now = self._start + end

    def _wait_for_new_nodes(self) -> None:
        if self.ready_at:
            self.pass_time_until(max(self.ready_at.values()) - self._start)

    def _has_a_timer_due(self) -> bool:
        spec = self.claims[POOL].spec
        assert spec.repair, "only the timers of repair are known here"
        assert not spec.autoscale, "only the timers of repair are known here"
        return any(since + spec.repair.after <= self.now for since in self.record.timers_of(POOL).values())

    @property
    def mean_nodes(self) -> float:
        return self._node_hours(lambda span: span.held) / (self.spans[-1].end / HOUR)

    @property
    def unserved_hours(self) -> float:
        return self._node_hours(lambda span: span.demand - span.served)

    @property
    def unserved_share(self) -> float:
        return self.unserved_hours / self._node_hours(lambda span: span.demand)

    @property
    def wipes_a_day(self) -> float:
        return len(self.wipes) / (self.spans[-1].end / DAY)

    def _node_hours(self, nodes: Callable[[Span], int]) -> float:
        return sum(nodes(span) * (span.end - span.start) for span in self.spans) / HOUR
