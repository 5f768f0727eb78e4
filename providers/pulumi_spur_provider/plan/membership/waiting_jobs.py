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
        return cls(list(accumulate(sorted((node.machine.gpu_count for node in nodes), reverse=True), initial=0)))

    @property
    def nodes(self) -> int:
        return len(self.gpus) - 1

    def holds(self, job: WaitingJob) -> bool:
        # A job with GPUs has some on each of its nodes.
        return job.nodes <= self.nodes and (not job.gpus or self.gpus[job.nodes - 1] < self.gpus[job.nodes] >= job.gpus)


def check(planned: Sequence[Claim], deletions: Sequence[NodeChange], observed: Observation, report: Report) -> None:
    """`planned` are the program's claims so far. The last one answers for all, as a later pool may give nodes back."""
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
    """A pool of a new cluster sees the site as that will leave it, with no k0s anywhere yet."""
    cluster = planned[0]
    is_new = cluster.effects.start and (len(planned) == 1 or not observed.fleet.cluster.components)
    return observed.fleet.nodes.keys() - (cluster.effects.wipe if is_new else observed.fleet.enrolled)


def _batch_after(
    planned: Sequence[Claim], deletions: Sequence[NodeChange], now: set[str], observed: Observation
) -> set[str]:
    """A claim that does not change comes from the state, with the changes of its last update. Those count no more."""
    owners = observed.record.owners
    wiped = nodes_of(deletions, "wipe").union(*(claim.effects.wipe for claim in planned))
    returned = {name for name in wiped if name not in owners or observed.is_of_this_stack(owners[name])}
    kept = {name for claim in planned for name in claim.owned if name not in now or name in claim.effects.enrol}
    return (now | returned) - kept


def _check_seen(queue: Queue | None, report: Report) -> None:
    if queue is None:
        summary = "waiting jobs were not checked, as the queue could not be read."
        fix = "If this is planned from a snapshot, take a new one."
    elif queue.may_be_partial:
        summary, fix = "other users' waiting jobs may not have been checked: Spur showed this token none of theirs.", ""
    else:
        return
    report.notes.append(Diagnostic("note", "queue-unchecked", summary, fix, subject=_SUBJECT))


def _among(names: Collection[str], partitions: tuple[str, ...], observed: Observation) -> list[Node]:
    wanted, nodes = set(partitions), (observed.fleet.nodes[name] for name in names if name in observed.fleet.nodes)
    return [node for node in nodes if not wanted or not wanted.isdisjoint(node.machine.partitions)]


def _blocked(jobs: list[WaitingJob], before: list[Node], after: list[Node]) -> list[WaitingJob]:
    """Those that must now wait for a repair, and those that a repair will no longer help."""
    whole = _Room.of(before), _Room.of(after)
    healthy = tuple(_Room.of([node for node in nodes if node.is_healthy]) for nodes in (before, after))
    return [job for job in jobs if any(was.holds(job) and not now.holds(job) for was, now in (whole, healthy))]


def _warning(jobs: list[WaitingJob], before: list[Node], after: list[Node]) -> Diagnostic:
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
