"""The waiting jobs that an update leaves too little for. The queue moves, so none of this is stored."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..model.changes import NodeChange, nodes_of
from ..model.claims import Claim
from ..model.fleet import Node, Queue, WaitingJob
from ..model.observation import Observation
from ..syntax.diagnostics import Diagnostic, Report, count, either, quote, some

_SUBJECT = "batch"
_MOST_DESCRIBED, _MOST_NUMBERED = 10, 200


@dataclass(frozen=True)
class _Room:
    """What some nodes could hold, with nothing else running."""

    gpus: list[int]  # the most that 0, 1, 2, ... of them have together

    @classmethod
    def of(cls, nodes: Collection[Node]) -> "_Room":
        """Return the room that these nodes have."""
        return cls(list(accumulate(sorted((node.machine.gpu_count for node in nodes), reverse=True), initial=0)))

    @property
    def nodes(self) -> int:
        return len(self.gpus) - 1

    def holds(self, job: WaitingJob) -> bool:
        """Return whether there are enough nodes and GPUs for this job. A job with GPUs needs some on each node."""
        if job.nodes > self.nodes:
            return False
        if not job.gpus:
            return True
        each_node_has_gpus = self.gpus[job.nodes - 1] < self.gpus[job.nodes]
        return each_node_has_gpus and self.gpus[job.nodes] >= job.gpus


def check(planned: Sequence[Claim], deletions: Sequence[NodeChange], observed: Observation, report: Report) -> None:
    """Warn of waiting jobs that fit into batch before this update, and not after it.

    `planned` are the program's claims so far. The last one answers for all, as a later pool may give nodes back.
    """
    if observed.program.ends_with(planned[-1].in_words):
        before = _batch_now(planned, observed)
    elif not observed.program.complete:  # none is known to be the last, so each answers for itself
        before = _batch_after(planned[:-1], (), _batch_now(planned, observed), observed)
    else:
        return
    after = _batch_after(planned, deletions, _batch_now(planned, observed), observed)
    if before <= after:
        return
    queue = observed.queue()
    _check_seen(queue, report)
    by_partitions = defaultdict(list)
    for job in queue.jobs if queue else ():
        by_partitions[job.partitions].append(job)
    for partitions, jobs in sorted(by_partitions.items()):
        had, has = _among(before, partitions, observed), _among(after, partitions, observed)
        if blocked := _blocked(jobs, had, has):
            report.warnings.append(_warning(blocked, had, has))


def _batch_now(planned: Sequence[Claim], observed: Observation) -> set[str]:
    """Return the nodes that are in batch before the update.

    A plan for a new cluster sees no k0s anywhere, so there the old members are those that the cluster's claim wipes.
    """
    cluster = planned[0]
    is_new = cluster.effects.start and (len(planned) == 1 or not observed.fleet.cluster.components)
    return observed.fleet.nodes.keys() - (cluster.effects.wipe if is_new else observed.fleet.enrolled)


def _batch_after(
    planned: Sequence[Claim], deletions: Sequence[NodeChange], now: set[str], observed: Observation
) -> set[str]:
    """Return the nodes that are in batch once these claims are applied. `now` are those in batch before.

    A claim that does not change comes from the state, with the steps of its last update. Those count no more.
    """
    owners = observed.record.owners
    wiped = nodes_of(deletions, "wipe").union(*(claim.effects.wipe for claim in planned))
    returned = {name for name in wiped if name not in owners or observed.is_of_this_stack(owners[name])}
    kept = {name for claim in planned for name in claim.owned if name not in now or name in claim.effects.enrol}
    return (now | returned) - kept


def _check_seen(queue: Queue | None, report: Report) -> None:
    """Say so if the queue could not be read, or may show only this caller's jobs."""
    if queue is None:
        summary = "waiting jobs were not checked, as the queue could not be read."
        fix = "If this is planned from a snapshot, take a new one. Otherwise nothing is needed."
    elif queue.may_be_partial:
        summary = "other users' waiting jobs may not have been checked: Spur showed this token none of theirs."
        fix = "Nothing is needed. This is normal if they have no jobs, or if Spur shows each user only their own."
    else:
        return
    report.notes.append(Diagnostic("note", "queue-unchecked", summary, fix, subject=_SUBJECT))


def _among(names: Collection[str], partitions: tuple[str, ...], observed: Observation) -> list[Node]:
    """Return those of these nodes that are in one of the partitions. With no partition, any node counts."""
    wanted, nodes = set(partitions), (observed.fleet.nodes[name] for name in names if name in observed.fleet.nodes)
    return [node for node in nodes if not wanted or not wanted.isdisjoint(node.machine.partitions)]


def _blocked(jobs: list[WaitingJob], before: list[Node], after: list[Node]) -> list[WaitingJob]:
    """Return the jobs that fit the nodes `before` and not those `after`, counting all nodes or only healthy ones."""
    whole = _Room.of(before), _Room.of(after)
    healthy = tuple(_Room.of([node for node in nodes if node.is_healthy]) for nodes in (before, after))
    return [job for job in jobs if any(was.holds(job) and not now.holds(job) for was, now in (whole, healthy))]


def _warning(jobs: list[WaitingJob], before: list[Node], after: list[Node]) -> Diagnostic:
    """Return the warning for jobs of the same partitions, with how much room those lose."""
    was, now, partitions = _Room.of(before), _Room.of(after), jobs[0].partitions
    where = f"partition {either([quote(name) for name in partitions])}" if partitions else "the fleet"
    left = f"{now.nodes:,} of its {count(was.nodes, 'node')}"
    if unhealthy := sum(not node.is_healthy for node in after):
        left += f" ({unhealthy:,} not healthy)"
    if was.gpus[-1]:
        left += f" and {now.gpus[-1]:,} of its {count(was.gpus[-1], 'GPU')}"
    named = "; ".join(map(_in_words, jobs[:_MOST_DESCRIBED]))
    if rest := jobs[_MOST_DESCRIBED:]:
        named += f"; and {some((str(job.id) for job in rest), _MOST_NUMBERED)}"
    summary = (
        f"this update leaves {where} {left}, too few for {count(len(jobs), 'waiting job')} that fit before: {named}."
    )
    return Diagnostic("warning", "jobs-blocked", summary, "Lend fewer, or tell their owners.", subject=_SUBJECT)


def _in_words(job: WaitingJob) -> str:
    gpus = f" and {count(job.gpus, 'GPU')}" if job.gpus else ""
    return f"job {job.id} ({quote(job.name)} of {quote(job.user)}) needs {count(job.nodes, 'node')}{gpus}"
