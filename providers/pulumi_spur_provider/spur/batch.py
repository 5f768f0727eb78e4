"""The controller's answers about the batch side: reservations, the queue, and when running jobs must end."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from ..errors import SpurError
from ..plan.model.fleet import Node, Queue, Reservation, WaitingJob
from ..plan.syntax import hostlist, times
from ..plan.syntax.diagnostics import quote
from . import spur_pb2

PENDING, SUSPENDED = 0, 9
_LAST_MOMENT = times.moment("8999-01-01T00:00:00+00:00")


def reservations(infos: Iterable[spur_pb2.ReservationInfo]) -> tuple[Reservation, ...]:
    """Return Spur's reservations, the earliest first."""
    found = []
    for info in infos:
        try:
            start, end = _moment(info.start_time), _moment(info.end_time)
            found.append(Reservation(info.name, start, end, frozenset(hostlist.expand(info.nodes))))
        except ValueError as error:
            raise SpurError(f"Spur's reservation {quote(info.name)} cannot be read: {error}") from None
    return tuple(sorted(found, key=lambda each: (each.start, each.name)))


def free_at(infos: Iterable[spur_pb2.JobInfo], nodes: Mapping[str, Node]) -> dict[str, int]:
    """Return when each busy node's jobs must have ended, in Unix seconds. Leave out nodes where that is unknown.

    It counts from each job's start, and not from its run time, so that a preview and its update rank nodes alike.
    """
    ends: dict[str, float] = {}
    cpus = Counter[str]()
    for info in infos:
        start, limit, names = info.start_time.seconds, info.time_limit.seconds, hostlist.expand(info.nodelist)
        end = start + limit if start and limit > 0 and info.state != SUSPENDED else math.inf
        for name in names:
            ends[name] = max(ends.get(name, 0), end)
            cpus[name] += math.ceil(info.resources.cpus / len(names))
    # CPUs that these jobs do not account for are those of a job that is hidden.
    return {
        name: int(end)
        for name, end in ends.items()
        if end < _LAST_MOMENT and name in nodes and cpus[name] >= nodes[name].allocated_cpus
    }


def queue(infos: Iterable[spur_pb2.JobInfo], token_holder: str | None, also_seen: Iterable[str]) -> Queue:
    """Return the waiting jobs, and whether Spur may be hiding those of other users.

    `also_seen` are the users of the running jobs. One visible job of another user shows that Spur hides none.
    """
    jobs = tuple(sorted(map(_waiting, infos), key=lambda job: job.id))
    others = {*also_seen, *(job.user for job in jobs)} - {token_holder}
    return Queue(jobs, may_be_partial=token_holder is not None and not others)


def _waiting(info: spur_pb2.JobInfo) -> WaitingJob:
    partitions = tuple(sorted({name.strip() for name in info.partition.split(",")} - {""}))
    return WaitingJob(info.job_id, info.name, info.user, partitions, max(info.num_nodes, 1), info.req_gpus)


def _moment(written: str) -> int:
    """Return a reservation's start or end in Unix seconds, limited to the years 2000 to 8999.

    Spur accepts any year, and one that is out of our range must not fail every preview.
    """
    if written.startswith(("-", "0", "1")):
        return 0
    return _LAST_MOMENT if written.startswith(("9", "+")) else times.moment(times.instant(written))
