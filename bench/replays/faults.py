"""A year of faults on a pool of 400, with `repair` and without."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pulumi_spur_provider.plan.model.fleet import Node
from pulumi_spur_provider.plan.syntax.labels import GPU_RESOURCE
from tests.support.plans import machines

from ..timing import Row
from .replay import DAY, GPUS, HOUR, POOL, ROUND_SECONDS, Replay, read_trace


class Fault(NamedTuple):
    node: str
    start: int
    end: int
    is_of_a_gpu: bool  # any other takes the machine down


class FailingFleet(Replay):
    """A replay in which each fault hits its machine, in the pool or in batch. The pool has a pod for each node.

    An admin resumes a node when its last fault ends.
    """

    def __init__(self, nodes: dict[str, Node], faults: Iterable[Fault], **pool: Any) -> None:
        self._open: dict[str, list[Fault]] = {}  # by node, for those that have any
        super().__init__(nodes, **pool)
        self.faults = list(faults)
        self.faults_of_members = 0
        self.replaced: list[tuple[int, str]] = []
        self.scale(pool["size"], gpus=GPUS)
        for fault in self.faults:
            self.at(fault.start, partial(self._begin, fault))
            self.at(fault.end, partial(self._end, fault))

    def served(self) -> int:
        return sum(bool(pod.node) and pod.node not in self._open for pod in self.pods.values())

    def reconcile(self):
        when, members = self.elapsed, self.claims[POOL].members
        run = super().reconcile()
        self.replaced += [(when, name) for name in members if name not in self.claims[POOL].members]
        return run

    def replaced_for_less_than(self, seconds: int) -> list[tuple[int, str]]:
        """Return the replacements of nodes that had not been at fault, without a break, for so long."""
        by_node = defaultdict(list)
        for fault in sorted(self.faults, key=lambda fault: fault.end, reverse=True):
            by_node[fault.node].append(fault)

        def at_fault_since(when: int, name: str) -> int:
            for fault in by_node[name]:
                if fault.start < when <= fault.end:
                    when = fault.start
            return when

        return [(when, name) for when, name in self.replaced if when - at_fault_since(when, name) < seconds]

    def _begin(self, fault: Fault) -> None:
        self.faults_of_members += fault.node in self.claims[POOL].members
        self._open.setdefault(fault.node, []).append(fault)
        self._show_faults(fault.node)

    def _end(self, fault: Fault) -> None:
        self._open[fault.node].remove(fault)
        if not self._open[fault.node]:
            del self._open[fault.node]
            self.resume(fault.node)
        self._show_faults(fault.node)

    def _show_faults(self, name: str) -> None:
        if any(not fault.is_of_a_gpu for fault in self._open.get(name, ())):
            self.crash(name)
        elif name in self.ready_at:  # it is still joining
            self.down.discard(name)
        else:
            self.boot(name)

    def _as_joined(self, name: str) -> dict[str, Any]:
        if name in self.down:
            return {}
        fields = super()._as_joined(name)
        if name in self._open:
            fields |= {"gpus": GPUS - 1, "allocatable": fields["allocatable"] | {GPU_RESOURCE: GPUS - 1}}
        return fields


def read_faults() -> list[Fault]:
    return [
        Fault(row["node"], _seconds(row["start_hours"]), _seconds(row["end_hours"]), row["class"] == "GPU")
        for row in read_trace("node-faults.csv")
    ]


def _seconds(hours: str) -> int:
    return round(float(hours) * HOUR)


def repair() -> Iterator[Row]:
    faults, fleet = read_faults(), machines("n[001-460]", "gpu", 128, gpus=GPUS)
    end = 349 * DAY
    ours, bare = FailingFleet(fleet, faults, size=400, repair=True), FailingFleet(fleet, faults, size=400)
    assert ours.members() == bare.members() == "n[001-400]", "the trace's nodes"
    assert max(fault.end for fault in faults) <= end
    ours.play(end, may_skip=True)
    bare.pass_time_until(end)
    yield (
        f"{len(faults)} faults in 349 days on a pool of 400: lost node-hours",
        f"{ours.unserved_hours:,.0f}",
        f"no repair: {bare.unserved_hours:,.0f}",
        f"{ours.unserved_hours / bare.unserved_hours:.2%}",
    )
    early = ours.replaced_for_less_than(ours.claims[POOL].spec.repair.after)
    yield (
        "The same: replacements",
        f"{len(ours.replaced)}, for the {ours.faults_of_members} faults that hit a member",
        "",
        f"{len(early)} for a fault shorter than `after`",
    )
    yield "The same: rounds that were planned", f"{ours.rounds:,} of {end // ROUND_SECONDS:,}", "", ""
