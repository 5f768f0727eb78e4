"""The controller's records of nodes, partitions and batch jobs, and the calls that read and write them."""

from collections.abc import Callable
from dataclasses import dataclass

from pulumi_spur_provider.plan.syntax import hostlist
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.clock import Clock
from ..spur.fleet import FleetFile, Partition
from ..spur.settings import CLUSTER_NAME, Settings
from ..spur.wire import Call, denied, invalid, not_found, premature

PENDING, RUNNING, CANCELLED, NODE_FAIL = 0, 1, 5, 7

_HEARTBEAT_TIMEOUT_SECONDS = 90
_WORKING = (pb.IDLE, pb.MIXED, pb.ALLOCATED)


@dataclass
class Record:
    info: pb.NodeInfo
    agent_address: str | None = None
    """None for a node in this process."""
    heard_at: int | None = None
    held: bool = False
    role: str = ""
    k0s_error: str = ""


@dataclass
class _Job:
    info: pb.JobInfo
    cpus: int
    wanted_nodes: list[str]


def expand(text: str) -> list[str]:
    """As Spur reads a hostlist: spaces around a term are dropped, but only commas separate terms."""
    if any(len(term.split()) > 1 for term in text.split(",")):
        raise invalid("only commas separate the terms of a hostlist")
    try:
        return hostlist.expand(text)
    except hostlist.HostlistError as error:
        raise invalid(str(error)) from None


class Inventory:
    """Not safe between threads: the controller holds its lock around every call."""

    def __init__(
        self, fleet: FleetFile, settings: Settings, clock: Clock, features_of: Callable[[str], tuple[str, ...]]
    ) -> None:
        self.records: dict[str, Record] = {}
        self._fleet, self._settings, self._clock, self._features_of = fleet, settings, clock, features_of
        self._jobs: dict[int, _Job] = {}

    def record(self, name: str) -> Record:
        if name not in self.records:
            raise not_found(f'no node "{name}" is registered')
        return self.records[name]

    def with_roles(self) -> dict[str, Record]:
        return {name: record for name, record in self.records.items() if record.role}

    def tick(self) -> None:
        for record in self.records.values():
            if record.heard_at is None:
                continue
            if self._clock.now - record.heard_at > _HEARTBEAT_TIMEOUT_SECONDS:
                if record.info.state not in (pb.DOWN, pb.DRAIN):
                    self._mark_down(record, "Not responding")
            elif record.info.state == pb.DOWN and not record.held:
                self._set_state(record, pb.IDLE, "")
        self._schedule()

    def reset_heartbeats(self) -> None:
        """Restart every node's heartbeat timeout, so that an outage of the controller marks none down."""
        for record in self.records.values():
            if record.info.state != pb.DOWN:
                record.heard_at = self._clock.now

    # Reads

    def Ping(self, request: pb.Empty, call: Call) -> pb.PingResponse:
        now = pb.Time(seconds=self._clock.date())
        if self._settings.generation == "september":
            return pb.PingResponse(hostname="stand-in", server_time=now, version="0.9.0", cluster_name=CLUSTER_NAME)
        return pb.PingResponse(hostname="stand-in", server_time=now, version="0.8.0")

    def GetNodes(self, request: pb.GetNodesRequest, call: Call) -> pb.GetNodesResponse:
        nodes = [record.info for record in self.records.values()]
        if request.nodelist.strip():
            names = set(expand(request.nodelist))
            nodes = [node for node in nodes if node.name in names]
        if request.partition:
            nodes = [node for node in nodes if request.partition in node.partitions]
        if request.states:
            nodes = [node for node in nodes if node.state in request.states]
        return pb.GetNodesResponse(nodes=nodes)

    def GetPartitions(self, request: pb.GetPartitionsRequest, call: Call) -> pb.GetPartitionsResponse:
        return pb.GetPartitionsResponse(
            partitions=[
                pb.PartitionInfo(name=name, state="up", nodes=partition.nodes)
                for name, partition in self._fleet.partitions.items()
                if request.name in ("", name)
            ]
        )

    def GetJobs(self, request: pb.GetJobsRequest, call: Call) -> pb.GetJobsResponse:
        jobs = [job.info for job in self._jobs.values()]
        if call.identity:  # even an admin's token shows its own user's jobs only
            jobs = [job for job in jobs if job.user == call.identity.user]
        if request.states:
            jobs = [job for job in jobs if job.state in request.states]
        if nodes := set(request.nodes):
            jobs = [job for job in jobs if job.nodelist in nodes]
        return pb.GetJobsResponse(jobs=jobs)

    # Agents

    def RegisterAgent(self, request: pb.RegisterAgentRequest, call: Call) -> pb.Acceptance:
        name = request.hostname
        if name not in self.records:
            info = pb.NodeInfo(name=name, alloc_resources=pb.Allocation(), features=self._features_of(name))
            self.records[name] = Record(info, heard_at=self._clock.now)
        elif dict(self.records[name].info.labels) != dict(request.labels):
            _require_privilege(call, "registering with other labels")
        record = self.records[name]
        host = f"[{request.address}]" if ":" in request.address else request.address
        record.agent_address = f"{host}:{request.port}" if request.port else None
        record.info.total_resources.CopyFrom(request.resources)
        self._set_labels(record, dict(request.labels))
        return pb.Acceptance(accepted=True)

    def Heartbeat(self, request: pb.HeartbeatRequest, call: Call) -> pb.Empty:
        self.record(request.hostname).heard_at = self._clock.now
        return pb.Empty()

    def DeregisterAgent(self, request: pb.DeregisterAgentRequest, call: Call) -> pb.Empty:
        if record := self.records.get(request.hostname):
            self._mark_down(record, request.reason)
            record.heard_at = None
            if self._settings.generation != "september":
                del self.records[request.hostname]
        return pb.Empty()

    # Operators

    def UpdateNode(self, request: pb.UpdateNodeRequest, call: Call) -> pb.Empty:
        _require_privilege(call, "updating a node")
        record = self.record(request.name)
        if request.HasField("state"):
            record.held = request.state not in (*_WORKING, pb.UNKNOWN)
            self._set_state(record, request.state, request.reason)
        labels = dict(record.info.labels) | dict(request.labels)
        self._set_labels(record, {key: value for key, value in labels.items() if key not in request.remove_labels})
        return pb.Empty()

    def DrainNode(self, request: pb.DrainNodeRequest, call: Call) -> pb.DrainNodeResponse:
        record = self.record(request.name)
        record.held = True
        self._set_state(record, pb.DRAIN, request.reason)
        running = len(self.jobs_on(request.name))
        return pb.DrainNodeResponse(actual_state="draining" if running else "drained", running_jobs=running)

    def DeregisterNode(self, request: pb.DeregisterNodeRequest, call: Call) -> pb.DeregisterNodeResponse:
        record = self.record(request.name)
        running = len(self.jobs_on(request.name))
        if running and not request.force:
            raise premature(f"{request.name} is running batch jobs")
        self._mark_down(record, request.reason)
        del self.records[request.name]
        return pb.DeregisterNodeResponse(evicted_jobs_count=running)

    def CreatePartition(self, request: pb.CreatePartitionRequest, call: Call) -> pb.Empty:
        _require_privilege(call, "creating a partition")
        if request.name in self._fleet.partitions or not (expand(request.nodes) or request.selector):
            raise invalid("a partition needs an unused name, and nodes or a selector")
        added = {request.name: Partition(nodes=request.nodes, selector=dict(request.selector))}
        self._fleet = self._fleet.model_copy(update={"partitions": self._fleet.partitions | added})
        for record in self.records.values():
            self._set_labels(record, dict(record.info.labels))
        return pb.Empty()

    # Jobs. Each takes CPUs on one node, until it is cancelled or the node is lost.

    def SubmitJob(self, request: pb.SubmitJobRequest, call: Call) -> pb.SubmitJobResponse:
        spec = request.spec
        user = call.identity.user if call.identity else spec.user
        if user == "root":
            raise denied("jobs may not run as root")
        info = pb.JobInfo(job_id=len(self._jobs) + 1, name=spec.name, user=user, partition=spec.partition)
        cpus = max(spec.num_tasks, 1) * max(spec.cpus_per_task, 1)
        job = self._jobs[info.job_id] = _Job(info, cpus, expand(spec.nodelist))
        self._try_to_start(job)
        return pb.SubmitJobResponse(job_id=info.job_id)

    def CancelJob(self, request: pb.CancelJobRequest, call: Call) -> pb.Empty:
        job = self._jobs.get(request.job_id)
        if not job or job.info.state not in (PENDING, RUNNING):
            raise not_found(f"no job {request.job_id} is pending or running")
        if (call.identity.user if call.identity else request.user) not in ("root", job.info.user):
            raise denied(f"job {request.job_id} is another user's")
        self._end(job, CANCELLED)
        return pb.Empty()

    def jobs_on(self, name: str) -> list[_Job]:
        return [job for job in self._jobs.values() if job.info.state == RUNNING and job.info.nodelist == name]

    def _schedule(self) -> None:
        for job in self._jobs.values():
            if job.info.state == PENDING:
                self._try_to_start(job)

    def _try_to_start(self, job: _Job) -> None:
        for name in job.wanted_nodes or self.records:
            record = self.records.get(name)
            if not record or record.role or record.info.state not in _WORKING or record.info.active_reservation:
                continue
            if record.info.alloc_resources.cpus + job.cpus <= record.info.total_resources.cpus:
                job.info.state, job.info.nodelist = RUNNING, name
                self._allocate(record, job.cpus)
                return

    def _end(self, job: _Job, state: int) -> None:
        if job.info.state == RUNNING:
            self._allocate(self.records[job.info.nodelist], -job.cpus)
        job.info.state = state

    def _allocate(self, record: Record, cpus: int) -> None:
        record.info.alloc_resources.cpus += cpus
        self._set_state(record, record.info.state, record.info.state_reason)

    def _mark_down(self, record: Record, reason: str) -> None:
        for job in self.jobs_on(record.info.name):
            self._end(job, NODE_FAIL)
        self._set_state(record, pb.DOWN, record.info.state_reason if record.held else reason)

    def _set_state(self, record: Record, state: pb.NodeState, reason: str) -> None:
        """Among the states that differ only in how busy the node is, its allocation decides."""
        used = record.info.alloc_resources.cpus
        if state in _WORKING:
            state = pb.IDLE if not used else pb.MIXED if used < record.info.total_resources.cpus else pb.ALLOCATED
        elif state in (pb.DRAIN, pb.DRAINING):
            state = pb.DRAINING if used else pb.DRAIN
        record.info.state, record.info.state_reason = state, reason

    def _set_labels(self, record: Record, labels: dict[str, str]) -> None:
        record.info.labels.clear()
        record.info.labels.update(labels)
        record.info.partitions[:] = self._fleet.partitions_of(record.info.name, labels)


def _require_privilege(call: Call, action: str) -> None:
    """Spur trusts a caller that it could not identify."""
    if call.identity and not (call.identity.admin or call.identity.user == "root"):
        raise denied(f"{action} is for admins")
