"""What a pool costs the batch jobs of its fleet, under a simple model of a scheduler. It is not Spur's."""

import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pulumi_spur_provider.plan.model.fleet import Node
from pulumi_spur_provider.plan.model.observation import Observation

from ..timing import Row
from . import serving
from .replay import GPUS, Replay, read_trace


class Job(NamedTuple):
    submitted: int
    seconds: int
    gpus: int


class Queue:
    """Starts each job as soon as it fits, the oldest first. A job that does not fit holds up no other.

    A job of up to 8 GPUs goes on the fullest node that has room, and a larger one takes whole nodes.
    """

    def __init__(self, site: Replay, nodes: Iterable[str]) -> None:
        self.free = dict.fromkeys(nodes, GPUS)
        self.waits: list[int] = []  # the seconds from submission to start, of each job that has started
        self._site = site
        self._waiting: dict[int, deque[Job]] = defaultdict(deque)  # by their GPUs

    def submit(self, job: Job) -> None:
        self._waiting[job.gpus].append(job)
        self.start_what_fits()

    def start_what_fits(self) -> None:
        while fitting := [jobs[0] for gpus, jobs in self._waiting.items() if jobs and self._nodes_for(gpus)]:
            job = self._waiting[min(fitting, key=lambda job: job.submitted).gpus].popleft()
            nodes = self._nodes_for(job.gpus)
            for name in nodes:
                self.free[name] -= min(job.gpus, GPUS)
            self.waits.append(self._site.elapsed - job.submitted)
            self._site.at(self._site.elapsed + job.seconds, partial(self._finish, job, nodes))

    def _finish(self, job: Job, nodes: list[str]) -> None:
        for name in nodes:
            self.free[name] += min(job.gpus, GPUS)
        self.start_what_fits()

    def _nodes_for(self, gpus: int) -> list[str]:
        """Return the nodes of batch on which a job of this size would start now, or none."""
        on_each, needed = min(gpus, GPUS), -(-gpus // GPUS)
        roomy = [name for name, free in self.free.items() if free >= on_each and name not in self._site.enrolled]
        return sorted(roomy, key=self.free.__getitem__)[:needed] if len(roomy) >= needed else []


class BusyFleet(Replay):
    """A replay in which the planner sees which nodes run jobs, and jobs start on the nodes that it gives back."""

    def __init__(self, nodes: dict[str, Node], jobs: Iterable[Job], **pool: Any) -> None:
        self.queue = Queue(self, nodes)
        super().__init__(nodes, **pool)
        self._jobs = list(jobs)
        for job in self._jobs:
            self.at(job.submitted, partial(self.queue.submit, job))

    def observe(self, **fields: Any) -> Observation:
        for name, free in self.queue.free.items():
            node = self.nodes[name]
            cpus = node.machine.cpus * (GPUS - free) // GPUS
            if cpus != node.allocated_cpus:
                state = {0: "allocated", GPUS: "idle"}.get(free, "mixed")
                self.nodes[name] = replace(node, state=state, allocated_cpus=cpus)
        return super().observe(**fields)

    def reconcile(self):
        run = super().reconcile()
        self.queue.start_what_fits()
        return run

    def finish_the_queue(self) -> list[int]:
        """Go on with the pool as it is until every job has started, and return the seconds that each has waited."""
        spans = list(self.spans)  # the pool's figures end with its trace
        while self._events:
            self.pass_time_until(self._events[0][0])
        self.spans = spans
        assert len(self.queue.waits) == len(self._jobs)
        return self.queue.waits


def waiting() -> Iterator[Row]:
    jobs = [Job(*map(int, row.values())) for row in read_trace("batch-jobs.csv")]

    def play(**pool: Any) -> tuple[float, str]:
        site = BusyFleet(serving.FLEET, jobs, **pool)
        serving.serve(site)
        minutes = [seconds / 60 for seconds in site.finish_the_queue()]
        mean, long = statistics.mean(minutes), statistics.quantiles(minutes, n=20)[-1]
        return mean, f"jobs wait {mean:.0f} min, and {long:.0f} at the 95th percentile; {serving.in_words(site)}"

    fixed_mean, fixed = play(**serving.FIXED)
    for work, more in (
        (f"Serving beside {len(jobs):,} batch jobs, on 96 nodes", {}),
        ('The same, with `busy_nodes="wait"`', {"busy_nodes": "wait"}),
        ("The same, with a `size` of 8", {"size": 8}),
    ):
        mean, ours = play(**serving.AUTOSCALED | more)
        yield work, ours, f"a fixed pool of 16: {fixed}", f"{mean / fixed_mean:.0%} of the wait"
