"""The controller's records of nodes, partitions and batch jobs, and the calls that read and write them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from pulumi_spur_provider.plan.syntax import hostlist, times
from pulumi_spur_provider.spur import spur_pb2 as pb

from ..host.clock import Clock
from ..spur.fleet import FleetFile, Partition
from ..spur.settings import CLUSTER_NAME, Settings
from ..spur.wire import Call, denied, invalid, not_found, premature
from .reservations import Reservations

PENDING, RUNNING, CANCELLED, TIMEOUT, NODE_FAIL = 0, 1, 5, 6, 7

_HEARTBEAT_TIMEOUT_SECONDS = 90
_SILENCE_SECONDS = 30  # after which a node is not responding, though not yet down
_ASSUMED_LIMIT = times.HOUR  # for which a job with no limit must stay clear of reservations, as in Spur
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
    reserved_for_good: str = ""
    allocated_gpus: int = 0


@dataclass
class _Job:
    info: pb.JobInfo
    cpus: int  # on each node, as are its GPUs
    gpus: int
    wanted_nodes: list[str]
    nodes: list[str] = field(default_factory=list)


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
        self._waiting: dict[int, _Job] = {}  # those that are pending, and not on hold
        self._started_on: dict[str, list[int]] = {}  # each node's jobs, also those that have ended
        self._reservations = Reservations(clock)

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
        self.follow_date()

    def follow_date(self) -> None:
        """End the jobs that have reached their limits, open and close reservations, and start the jobs that fit."""
        for job in self._jobs.values():
            limit = job.info.time_limit.seconds
            if job.info.state == RUNNING and limit and job.info.start_time.seconds + limit <= self._clock.date():
                self._end(job, TIMEOUT)
        self.show_reservations()
        for job in list(self._waiting.values()):
            self._try_to_start(job)

    def show_reservations(self) -> None:
        active = self._reservations.within(1)
        for name, record in self.records.items():
            record.info.active_reservation = record.reserved_for_good or active.get(name, "")

    def reset_heartbeats(self) -> None:
        """Restart every node's heartbeat timeout, so that an outage of the controller marks none down."""
        for record in self.records.values():
            if record.info.state != pb.DOWN:
                record.heard_at = self._clock.now

    # Reads

    def Ping(self, request: pb.Empty, call: Call) -> pb.PingResponse:
        return pb.PingResponse(
            hostname="stand-in",
            server_time=pb.Time(seconds=self._clock.date()),
            version=self._settings.version,
            cluster_name=CLUSTER_NAME if self._settings.keeps_stopped_agents else "",
        )

    def GetNodes(self, request: pb.GetNodesRequest, call: Call) -> pb.GetNodesResponse:
        names = dict.fromkeys(expand(request.nodelist)) if request.nodelist.strip() else self.records
        nodes = [self.records[name].info for name in names if name in self.records]
        if request.partition:
            nodes = [node for node in nodes if request.partition in node.partitions]
        if request.states:
            nodes = [node for node in nodes if node.state in request.states]
        response = pb.GetNodesResponse(nodes=nodes)
        if self._settings.flags_nodes:
            self._flag(response.nodes, hides_reservations=not (call.identity is None or call.identity.admin))
        return response

    def GetPartitions(self, request: pb.GetPartitionsRequest, call: Call) -> pb.GetPartitionsResponse:
        return pb.GetPartitionsResponse(
            partitions=[
                pb.PartitionInfo(name=name, state="up", nodes=partition.nodes)
                for name, partition in self._fleet.partitions.items()
                if request.name in ("", name)
            ]
        )

    def GetJobs(self, request: pb.GetJobsRequest, call: Call) -> pb.GetJobsResponse:
        on_nodes = {number for name in request.nodes for number in self._started_on.get(name, ())}
        jobs = [self._jobs[number].info for number in (sorted(on_nodes) if request.nodes else self._jobs)]
        if call.identity and not (call.identity.admin and self._settings.has_admin_roles):
            jobs = [job for job in jobs if job.user == call.identity.user]
        if request.states:
            jobs = [job for job in jobs if job.state in request.states]
        return pb.GetJobsResponse(jobs=jobs)

    def ListReservations(self, request: pb.ListReservationsRequest, call: Call) -> pb.ListReservationsResponse:
        return pb.ListReservationsResponse(reservations=self._reservations.listed(request.name))

    def _flag(self, nodes: Iterable[pb.NodeInfo], *, hides_reservations: bool) -> None:
        held_for = self._held_for_waiting_jobs()
        for node in nodes:
            heard_at = self.records[node.name].heard_at
            node.not_responding = heard_at is None or self._clock.now - heard_at > _SILENCE_SECONDS
            node.in_reservation = bool(node.active_reservation)
            node.active_reservation = "" if hides_reservations else node.active_reservation
            node.planned_job_id = held_for.get(node.name, 0)

    def _held_for_waiting_jobs(self) -> dict[str, int]:
        """Return the idle nodes of each job that could start once others have ended."""
        held: dict[str, int] = {}
        for job in self._waiting.values():
            able = [name for name in job.wanted_nodes or self.records if self._suits(name, job, once_idle=True)]
            idle = [name for name in able if self.records[name].info.state == pb.IDLE and name not in held]
            if len(able) >= job.info.num_nodes:
                held |= dict.fromkeys(idle[: job.info.num_nodes], job.info.job_id)
        return held

    # Agents

    def RegisterAgent(self, request: pb.RegisterAgentRequest, call: Call) -> pb.Acceptance:
        name = request.hostname
        if name not in self.records:
            info = pb.NodeInfo(name=name, alloc_resources=pb.Allocation(), features=self._features_of(name))
            self.records[name] = Record(info, heard_at=self._clock.now)
        elif dict(self.records[name].info.labels) != dict(request.labels):
            self._require_privilege(call, "registering with other labels")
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
            if not self._settings.keeps_stopped_agents:
                del self.records[request.hostname]
        return pb.Empty()

    # Operators

    def UpdateNode(self, request: pb.UpdateNodeRequest, call: Call) -> pb.Empty:
        self._require_privilege(call, "updating a node")
        record = self.record(request.name)
        if request.HasField("state"):
            record.held = request.state not in (*_WORKING, pb.UNKNOWN)
            self._set_state(record, request.state, request.reason)
        labels = dict(record.info.labels) | dict(request.labels)
        self._set_labels(record, {key: value for key, value in labels.items() if key not in request.remove_labels})
        return pb.Empty()

    def DrainNode(self, request: pb.DrainNodeRequest, call: Call) -> pb.DrainNodeResponse:
        if self._settings.has_admin_roles:  # earlier releases let anybody drain
            self._require_privilege(call, "draining a node")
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
        self._require_privilege(call, "creating a partition")
        if request.name in self._fleet.partitions or not (expand(request.nodes) or request.selector):
            raise invalid("a partition needs an unused name, and nodes or a selector")
        added = {request.name: Partition(nodes=request.nodes, selector=dict(request.selector))}
        self._fleet = self._fleet.model_copy(update={"partitions": self._fleet.partitions | added})
        for record in self.records.values():
            self._set_labels(record, dict(record.info.labels))
        return pb.Empty()

    def CreateReservation(self, request: pb.CreateReservationRequest, call: Call) -> pb.Empty:
        self._require_privilege(call, "creating a reservation")
        self._reservations.create(request, self.records)
        self.show_reservations()
        return pb.Empty()

    # Jobs. Each takes CPUs and GPUs until it reaches its time limit, is cancelled or loses a node.

    def SubmitJob(self, request: pb.SubmitJobRequest, call: Call) -> pb.SubmitJobResponse:
        spec = request.spec
        user = call.identity.user if call.identity else spec.user
        if user == "root":
            raise denied("jobs may not run as root")
        info = pb.JobInfo(job_id=len(self._jobs) + 1, name=spec.name, user=user, partition=spec.partition)
        info.num_nodes, info.req_gpus = max(spec.num_nodes, 1), spec.gpus.count
        if spec.time_limit.seconds:
            info.time_limit.CopyFrom(spec.time_limit)
        cpus = math.ceil(max(spec.num_tasks, 1) / info.num_nodes) * max(spec.cpus_per_task, 1)
        gpus = math.ceil(info.req_gpus / info.num_nodes)
        job = self._jobs[info.job_id] = _Job(info, cpus, gpus, expand(spec.nodelist))
        if not spec.hold:
            self._waiting[info.job_id] = job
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
        return [job for number in self._started_on.get(name, ()) if (job := self._jobs[number]).info.state == RUNNING]

    def _try_to_start(self, job: _Job) -> None:
        """On the first nodes that have room. A job that must wait holds nothing back from later ones."""
        info = job.info
        reserved = self._reservations.within(info.time_limit.seconds or _ASSUMED_LIMIT)
        able = (name for name in job.wanted_nodes or self.records if name not in reserved and self._suits(name, job))
        if len(nodes := list(islice(able, info.num_nodes))) == info.num_nodes:
            job.nodes = nodes
            del self._waiting[info.job_id]
            for name in nodes:
                self._started_on.setdefault(name, []).append(info.job_id)
            info.state, info.nodelist = RUNNING, hostlist.fold(job.nodes)
            info.start_time.seconds, info.resources.cpus = self._clock.date(), job.cpus * info.num_nodes
            self._allocate(job, 1)

    def _suits(self, name: str, job: _Job, *, once_idle: bool = False) -> bool:
        record, partitions = self.records.get(name), set(filter(None, job.info.partition.split(",")))
        if not record or record.role or record.info.state not in _WORKING or record.reserved_for_good:
            return False
        total = record.info.total_resources
        cpus, gpus = (0, 0) if once_idle else (record.info.alloc_resources.cpus, record.allocated_gpus)
        return (
            bool(job.wanted_nodes or not partitions or partitions.intersection(record.info.partitions))
            and cpus + job.cpus <= total.cpus
            and gpus + job.gpus <= len(total.gpus)
        )

    def _end(self, job: _Job, state: int) -> None:
        if job.info.state == RUNNING:
            self._allocate(job, -1)
        job.info.state = state
        self._waiting.pop(job.info.job_id, None)

    def _allocate(self, job: _Job, sign: int) -> None:
        for name in job.nodes:
            record = self.records[name]
            record.info.alloc_resources.cpus += sign * job.cpus
            record.allocated_gpus += sign * job.gpus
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

    def _require_privilege(self, call: Call, action: str) -> None:
        """Spur trusts a caller that it could not identify."""
        who = call.identity
        if who and not (who.admin or (who.user == "root" and not self._settings.has_admin_roles)):
            raise denied(f"{action} is for admins")
