"""An admin at Spur's command line. It makes only Spur's calls, so it works on a real controller too."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax import hostlist, times
from pulumi_spur_provider.plan.syntax.diagnostics import hint, quote
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..spur.auth import NOBODY_UID, Signer
from ..spur.fleet import Job, QueuedJob, Reservation, validated
from ..spur.wire import Endpoint
from ..standin.inventory import RUNNING

Nodes = str | Iterable[str]
"""A hostlist, or several."""

_ADMIN = "root"
_SCRIPT = "#!/bin/sh\n"
_JOB_STATES = (
    *("pending", "running", "completing", "completed", "failed", "cancelled", "timeout", "node_fail", "preempted"),
    *("suspended", "deadline", "out_of_memory", "requeued"),
)


@dataclass(frozen=True)
class JobStatus:
    state: str
    """`timeout` once it has run for all of its time limit. One that was cut short is `node_fail` or `cancelled`."""
    nodes: frozenset[str]
    """Where it runs or ran."""


class Operator:
    """A call that the controller refuses raises `Refusal`."""

    def __init__(
        self,
        connect: Callable[[str | None], Endpoint],
        token: str | None,
        signer: Signer | None,
        scheduling_seconds: float,
    ) -> None:
        """`connect` takes a token, such as the admin's `token`. `signer` is for a controller that requires them.

        A job has `scheduling_seconds` to start.
        """
        self._connect, self._call = connect, connect(token)
        self._signer, self._scheduling_seconds = signer, scheduling_seconds
        self._users: set[str] = set()

    def status(self) -> pb.ClusterStatusResponse:
        status: pb.ClusterStatusResponse = self._call("ClusterStatus", pb.Empty())
        return status

    def members(self) -> set[str]:
        return set(self.status().member_nodes)

    def roles(self) -> dict[str, str]:
        return {node.node: node.role for node in self.status().nodes}

    def inventory(self, nodes: Nodes = "") -> dict[str, pb.NodeInfo]:
        """Return the controller's records of these nodes, or of all."""
        return {node.name: node for node in self._call("GetNodes", pb.GetNodesRequest(nodelist=_text(nodes))).nodes}

    def up(self, nodes: Nodes, control_plane: Nodes | None = None) -> pb.ClusterChangeResponse:
        """With no nodes, the cluster takes the whole fleet."""
        chosen = expand(control_plane or "")
        return self._change("ClusterUp", pb.ClusterUpRequest(nodes=_text(nodes), control_plane_nodes=chosen))

    def add(self, nodes: Nodes) -> pb.ClusterChangeResponse:
        return self._change("ClusterAddNodes", pb.ClusterAddNodesRequest(nodes=_text(nodes)))

    def remove(self, nodes: Nodes, force: bool = False) -> pb.ClusterChangeResponse:
        """Remove nodes from the cluster. A removal that fails midway does not raise: see `accepted`."""
        return self._change("ClusterRemoveNodes", pb.ClusterRemoveNodesRequest(nodes=_text(nodes), force=force))

    def down(self, reset: bool = True) -> None:
        self._call("ClusterDown", pb.ClusterDownRequest(reset=reset, caller=_ADMIN))

    def drain(self, node: str, reason: str) -> None:
        """Hold a node back from batch jobs. This is Spur's drain, not Kubernetes'."""
        self._call("DrainNode", pb.DrainNodeRequest(name=node, reason=reason))

    def resume(self, node: str) -> None:
        self._call("UpdateNode", pb.UpdateNodeRequest(name=node, state=pb.IDLE))

    def relabel(self, node: str, labels: Mapping[str, str | None]) -> None:
        """Set these labels, removing those given as None, until the node's agent next registers."""
        kept = {key: value for key, value in labels.items() if value is not None}
        self._call(
            "UpdateNode", pb.UpdateNodeRequest(name=node, labels=kept, remove_labels=labels.keys() - kept.keys())
        )

    def submit(
        self,
        node: str,
        name: str = "train",
        user: str = "nobody",
        cpus: int = 1,
        script: str = _SCRIPT,
        *,
        time_limit: int | str | None = None,
    ) -> int:
        """Start a batch job on a node, and return its id once it runs."""
        given = {"node": node, "name": name, "user": user, "cpus": cpus, "time_limit": time_limit}
        return self._start(validated(Job, given, "the job"), self.inventory(node), script)

    def submit_all(self, jobs: Collection[Job]) -> None:
        inventory = self.inventory() if jobs else {}
        for job in jobs:
            self._start(job, inventory, _SCRIPT)

    def _start(self, job: Job, inventory: Mapping[str, pb.NodeInfo], script: str) -> int:
        node, name = job.node, job.name
        if not (record := inventory.get(node)):
            raise SpurError(f'job "{name}" cannot run on {node}: no such node is registered')
        spec = pb.JobSpec(partition=next(iter(record.partitions), ""), nodelist=node, num_nodes=1, script=script)
        job_id = self._submit(job, spec)
        running = pb.GetJobsRequest(states=[RUNNING], nodes=[node])
        deadline = time.monotonic() + self._scheduling_seconds
        while all(info.job_id != job_id for info in self._as(job.user)("GetJobs", running).jobs):
            if time.monotonic() >= deadline:
                self.cancel(job_id)
                raise SpurError(
                    f'job "{name}" cannot run on {node}: it is full, down, held, reserved or in the cluster'
                )
            time.sleep(0.1)
        return job_id

    def enqueue(
        self,
        partition: str,
        *,
        nodes: int = 1,
        gpus: int = 0,
        cpus: int = 1,
        time_limit: int | str | None = None,
        name: str = "train",
        user: str = "nobody",
        hold: bool = False,
    ) -> int:
        """Queue a batch job, and return its id at once. It starts when the partition has room, unless it is on `hold`.

        `gpus` is its total, and `cpus` is for each node.
        """
        sizes = {"nodes": nodes, "gpus": gpus, "cpus": cpus, "time_limit": time_limit}
        job = validated(QueuedJob, {"partition": partition, "name": name, "user": user} | sizes, "the job")
        known = [each.name for each in self._call("GetPartitions", pb.GetPartitionsRequest()).partitions]
        if job.partition not in known:
            raise SpurError(f"there is no partition {quote(partition)}. {hint(job.partition, known, 'partitions')}")
        wanted = pb.GpuRequest(count=job.gpus) if job.gpus else None
        spec = pb.JobSpec(partition=job.partition, num_nodes=job.nodes, gpus=wanted, script=_SCRIPT, hold=hold)
        return self._submit(job, spec)

    def cancel(self, job_id: int) -> None:
        self._call("CancelJob", pb.CancelJobRequest(job_id=job_id, user=_ADMIN))

    def jobs(self) -> dict[int, JobStatus]:
        """By id, those that have ended too."""
        callers = map(self._as, sorted(self._users) if self._signer else [""])
        return {
            job.job_id: JobStatus(_JOB_STATES[job.state], frozenset(expand(job.nodelist)))
            for call in callers
            for job in call("GetJobs", pb.GetJobsRequest(states=range(len(_JOB_STATES)))).jobs
        }

    def reserve(self, nodes: Nodes, *, duration: int | str, start: int | str = 0, name: str = "maintenance") -> None:
        """Hold nodes from batch jobs for a time. `start` is an instant with a UTC offset, or a duration from now."""
        given = {"nodes": _text(nodes), "name": name, "start": str(start), "duration": duration}
        wanted = validated(Reservation, given, "the reservation")
        request = pb.CreateReservationRequest(
            name=name,
            start_time=times.in_iso(wanted.starts_at(self.time())),
            duration_minutes=wanted.duration // times.MINUTE,
            nodes=expand(nodes),
            users=[_ADMIN],
            flags=["ignore_jobs", "overlap"],
        )
        self._call("CreateReservation", request)

    def time(self) -> int:
        """Return the controller's time, in Unix seconds."""
        return int(self._call("Ping", pb.Empty()).server_time.seconds)

    def _submit(self, job: Job | QueuedJob, spec: pb.JobSpec) -> int:
        spec.MergeFrom(pb.JobSpec(name=job.name, user=job.user, uid=NOBODY_UID, gid=NOBODY_UID, work_dir="/tmp"))
        spec.num_tasks, spec.cpus_per_task = spec.num_nodes, job.cpus
        if job.time_limit:
            spec.time_limit.seconds = job.time_limit
        self._users.add(job.user)
        return int(self._as(job.user)("SubmitJob", pb.SubmitJobRequest(spec=spec)).job_id)

    def _as(self, user: str) -> Endpoint:
        """With a token, a real controller looks the user up on this machine. So go without where that is allowed."""
        return self._connect(self._signer.issue(user) if self._signer else None)

    def _change(self, method: str, request: Any) -> pb.ClusterChangeResponse:
        request.caller = _ADMIN
        response: pb.ClusterChangeResponse = self._call(method, request)
        return response


def expand(nodes: Nodes) -> list[str]:
    try:
        return hostlist.expand(nodes)
    except hostlist.HostlistError as error:
        raise SpurError(str(error)) from None


def _text(nodes: Nodes) -> str:
    return hostlist.fold(expand(nodes))
