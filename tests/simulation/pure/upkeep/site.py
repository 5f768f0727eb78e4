"""A site that two stacks share, whose machines can fail, and whose updates can be interrupted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from types import SimpleNamespace

from pulumi_spur_provider.converge import keeping_from_batch
from pulumi_spur_provider.converge import pool as applying
from pulumi_spur_provider.plan.model import constraints
from pulumi_spur_provider.plan.model.objects import Volume
from pulumi_spur_provider.plan.model.program import Declaration
from pulumi_spur_provider.plan.nodes import node_objects
from pulumi_spur_provider.plan.syntax.labels import GPU_RESOURCE, POOL, ZONE
from support.rounds import CLUSTER, Run, Site

from .programs import PLATFORM, TEAM, WORKERS, Limits, Pool, Workload, declaration

REFERENCE = "reference"
_REFERENCE = Declaration("reference", REFERENCE)

# The moments of an update at which something else can happen.
PLAN_IS_STORED, RECORD_IS_WRITTEN, BEFORE_WIPES = "the plan is stored", "a record is written", "the wipes are next"


class KilledError(Exception):
    """The update ends here."""


@dataclass
class Host:
    """What is really so of one machine. A fault outlasts a wipe."""

    gpus: int
    has_power: bool = True
    is_rebooting: bool = False  # it was shut down cleanly, so Spur has forgotten it
    kubelet_works: bool = True
    has_failed_gpu: bool = False
    has_job: bool = False
    drain: str = ""  # the reason
    seconds_to_join: int = 0
    seconds_to_advertise: int = 0
    enrolled_at: int = 0
    joined_at: int | None = None  # in this loan

    @property
    def is_up(self) -> bool:
        return self.has_power and not self.is_rebooting


@dataclass
class Stack:
    pools: dict[str, Pool] = field(default_factory=dict)
    claims: dict = field(default_factory=dict)
    applied: dict[str, int] = field(default_factory=dict)  # the revision that each membership has finished


class SharedSite(Site):
    """`watcher` is told what updates do. The real converge writes a pool's record, and drains nodes in Spur."""

    def __init__(self, nodes: dict, limits: Limits, random: Random) -> None:
        self.random, self.machines = random, {name: node.machine for name, node in nodes.items()}
        self.hosts = {name: Host(machine.gpu_count) for name, machine in self.machines.items()}
        self.stacks = {PLATFORM: Stack(), TEAM: Stack()}
        self._idle = nodes
        self._cluster = Declaration(
            "cluster", CLUSTER, {"nodes": "svc[1-2]", "control_plane_nodes": "svc1", "limits": limits.given}
        )
        self._meanwhile: Callable[[str], None] = lambda _moment: None
        self.watcher = None
        super().__init__(nodes)

    def up(self) -> Run:
        """Start the cluster. Every later update goes through `run`."""
        run = super().up()
        self.stacks[PLATFORM].claims = self.claims
        return run

    def declarations(self) -> list[Declaration]:
        first = self._cluster if self.stack == PLATFORM else _REFERENCE
        return [first, *map(declaration, self.stacks[self.stack].pools.values())]

    def deploy(self, workload: Workload, replicas: int) -> None:
        wanted = {key: value for key, value in ((POOL, workload.pool), (ZONE, workload.zone)) if value}
        affinity = (constraints.equal_to(wanted),) if wanted else ()
        self.scale(replicas, workload.name, workload.gpus, affinity=affinity)

    def add_volume(self, name: str) -> None:
        """Add a local volume with no directory, so that no pod has to close it before a wipe."""
        self.volumes.append(Volume(f"pv-{name}", f"default/data-{name}", nodes=(name,)))

    def wait(self, duration: int) -> None:
        """Let so many seconds pass, and bring Spur, the Nodes and the pods in line with the hosts."""
        self.now += duration
        if "svc2" in self.ready_at:
            del self.ready_at["svc2"]
            self.change("svc2", **self._as_joined("svc2"))
        self.down = {name for name, host in self.hosts.items() if not (host.has_power or host.is_rebooting)}
        for name, host in self.hosts.items():
            self._show_in_spur(name, host)
            if name in self.enrolled:
                self._show_in_kubernetes(name, host)
        self.schedule()

    def _show_in_spur(self, name: str, host: Host) -> None:
        if host.is_rebooting:
            host.drain = ""
            self.nodes.pop(name, None)
        elif host.drain:
            self.nodes[name] = replace(
                self._idle[name], state="draining" if host.has_job else "drain", reason=host.drain
            )
        else:
            self.nodes[name] = replace(self._idle[name], state="allocated") if host.has_job else self._idle[name]

    def _show_in_kubernetes(self, name: str, host: Host) -> None:
        works, node = host.is_up and host.kubelet_works, self.objects[name]
        if host.joined_at is None and works and self.now >= host.enrolled_at + host.seconds_to_join:
            host.joined_at = self.now
        if host.joined_at is None:
            return
        if not works:
            self.objects[name] = replace(node, ready=False, reporting=False, kubelet="dead")
            self._unbind(name)
            return
        found = host.gpus if self.now >= host.joined_at + host.seconds_to_advertise else 0
        gpus = max(found - host.has_failed_gpu, 0)
        if (node.ready, node.gpus) != (True, gpus):
            fields = self._as_joined(name) | {"gpus": gpus, "gpu_capacity": found}
            self.objects[name] = replace(node, **fields | {"allocatable": fields["allocatable"] | {GPU_RESOURCE: gpus}})

    def _nodes_in_turn(self) -> list:
        """The scheduler has no favourite."""
        return self.random.sample(sorted(self.objects.items()), len(self.objects))

    def run(self, stack: str, *, is_unattended: bool, meanwhile: Callable[[str], None] = lambda _moment: None) -> Run:
        """Run one update of this stack. `meanwhile` is called at each of its moments, and may kill it."""
        state = self._turn_to(stack)
        run = self.plan(is_unattended=is_unattended)
        unapplied = [token for token, claim in run.claims.items() if claim.revision != state.applied.get(token)]
        run.is_update = bool(unapplied)
        self.watcher.planned(stack, run, is_round=is_unattended)
        if run.report.errors:
            return run

        def reach(moment: str) -> None:
            meanwhile(moment)
            self._turn_to(stack)
            self.wait(0)

        if run.is_update:
            self.claims = state.claims = run.claims
            reach(PLAN_IS_STORED)
        for token, claim in run.claims.items():
            if token in state.pools:
                self._apply_pool(token, claim, reach) if token in unapplied else self.watcher.recorded(token, None)
            state.applied[token] = claim.revision
        if run.is_update:
            reach(BEFORE_WIPES)
            self._give_back(run)
        return run

    def _turn_to(self, stack: str) -> Stack:
        self.stack, self.anchor = stack, CLUSTER if stack == PLATFORM else REFERENCE
        self.claims = self.stacks[stack].claims
        return self.stacks[stack]

    def _apply_pool(self, token: str, claim, reach: Callable[[str], None]) -> None:
        task, observed = self._task(claim), self.observe(token=token)
        applying._put_on_record(task, observed)
        self.watcher.recorded(token, task.claim)
        reach(RECORD_IS_WRITTEN)
        keeping_from_batch.drain_replaced_nodes(task, observed)
        adding = sorted(claim.effects.enrol & task.claim.members.keys() & self.nodes.keys() - self.enrolled)
        for name in adding:
            self.hosts[name].enrolled_at, self.hosts[name].joined_at = self.now, None
        self._enrol(token, task.claim, adding)
        for edit in node_objects.orphans(self.observe(token=token)):
            del self.objects[edit.name]
        self.wait(0)

    def _give_back(self, run: Run) -> None:
        for token, claim in run.claims.items():
            for name in sorted(claim.effects.due):
                if not self._remove(token, name):
                    self.watcher.spared(token, name)
                self.wait(0)

    def _wipe(self, token: str, name: str) -> None:
        keeping_from_batch.drain_if_still_unhealthy(self._task(self.claims[token]), name, self.observe(token=token))
        self.watcher.wipes(token, name)
        self.volumes = [volume for volume in self.volumes if name not in volume.nodes]
        super()._wipe(token, name)

    def _task(self, claim) -> SimpleNamespace:
        """Return as much of a `Task` as converge needs to write the record and to drain a node."""

        def edit_record(edit) -> None:
            self.record = edit(self.record)

        def drain(name: str, reason: str) -> None:
            self.hosts[name].drain = reason
            self._show_in_spur(name, self.hosts[name])

        controller = SimpleNamespace(fleet=lambda: self.observe().fleet, drain=drain)
        return SimpleNamespace(
            claim=claim,
            controller=controller,
            edit_record=edit_record,
            warn=lambda _: None,
            stop_if_cancelled=lambda: None,
        )

    @property
    def lent(self) -> list[str]:
        return [name for name in WORKERS if name in self.enrolled]
