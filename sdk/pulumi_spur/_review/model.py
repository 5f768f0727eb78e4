"""A review. Markdown, JSON and the picture all show this one value."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pulumi_spur_provider.plan.model import changes
from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, CONTROL_PLANE, Cause, pool_holder
from pulumi_spur_provider.plan.model.fleet import Job
from pulumi_spur_provider.plan.model.fleet_summary import Capacity
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Severity, count

Effect = Literal["wipe", "wipe-later", "write-off", "stop", "join", "move"]
Action = Literal["create", "update", "retry", "rebuild", "delete", "forget", "unknown"]
PodChange = Literal["added", "removed", "moved", "restarted"]

EFFECTS: dict[Effect, str] = {  # the gravest first
    "wipe": "wiped",
    "wipe-later": "leaving, wiped by a later update",
    "write-off": "written off",
    "stop": "taken down without a wipe",
    "join": "taken from batch",
    "move": "reassigned without a wipe",
}
DESTRUCTIVE: tuple[Effect, ...] = ("wipe", "wipe-later", "write-off", "stop")
EVICTION_VERDICTS = {"pods-pending", "pods-rescheduled", "pods-come-back", "no-evictions", "evictions-unchecked"}
EVICTIONS = EVICTION_VERDICTS | {"pods-stranded", "bare-pods", "protected-pods", "scratch-data-lost", "slow-pods"}
WAITING_JOBS = {"jobs-blocked", "queue-unchecked"}
UPKEEP = {  # the findings on `autoscale` and `repair`
    *("autoscale-reach", "repair-reach", "next-round"),
    *("demand", "grew-for", "room-on-its-way", "left-to-another-pool", "pod-grows-nothing", "autoscale-held-back"),
    *("spare-nodes", "node-kept", "node-unhealthy", "repair-held-back", "repair-needs-a-person", "repair-queued"),
}
UPKEEP_REASONS = {  # the reasons of their steps, as a comment has them
    changes.DEMAND: "Pending pods need room",
    changes.SPARES_WANTED: "too few empty nodes for `spare`",
    changes.SPARE: "spare for longer than `hold`",
    changes.REPLACEMENT: "replaces an unhealthy or drained node",
    changes.UNHEALTHY: "unhealthy, and replaced",
    changes.DRAINED: "drained by an admin, and replaced",
}
ALARMING = {  # the findings that a comment leads with, and their titles there
    "retained-pool": "Will be refused",
    "removal-unconfirmed": "May be wiped",
    "takeover": "Takeover",
}
_UNSETTLED = {
    "node-joining": "joining",
    "node-leaving": "leaving",
    "removal-unconfirmed": "dropped, and may be wiped",
    "node-not-ready": "not Ready",
    "node-unhealthy": "unhealthy",
    "node-down": "down",
    "control-plane-down": "down",
}
_CONSEQUENCES = {  # the findings that are added to the headline
    "retained-pool": "a retained pool will refuse this",
    "pods-pending": "some pods find no room",
    "grace-over": "protected pods are deleted, as their grace is over",
    "jobs-blocked": "some waiting jobs no longer fit",
    **dict.fromkeys(("autoscale-reach", "repair-reach"), "a pool may take more nodes by itself"),
}


def holder_order(holder: str) -> int:
    """Return a sort key that puts pools after the cluster's own nodes, and before the batch fleet."""
    return {CONTROL_PLANE: -2, CLUSTER: -1, BATCH: 1}.get(holder, 0)


@dataclass(frozen=True, slots=True)
class Node:
    """One node, and what the update does to it."""

    name: str
    zone: str
    before: str  # who holds it, such as "batch" or "pool training"
    after: str
    effect: Effect | None  # None if nothing happens to it
    reason: str | None = None  # the planner's words, which may be any text
    cause: Cause | None = None


def holders_with_wipes(nodes: tuple[Node, ...]) -> set[str]:
    """Return the holders of the nodes that are wiped, now or later, or are taken down."""
    return {node.before for node in nodes if node.effect in DESTRUCTIVE}


@dataclass(frozen=True)
class Resource:
    """A cluster or pool that the update changes."""

    kind: str  # cluster or pool
    name: str
    action: Action

    @property
    def holders(self) -> tuple[str, ...]:
        """What `Node.before` and `Node.after` call this resource."""
        return (pool_holder(self.name),) if self.kind == "pool" else (CLUSTER, CONTROL_PLANE)


@dataclass(frozen=True)
class Partition:
    """What a Spur partition gains or loses for batch jobs."""

    name: str
    nodes: int  # gained for batch jobs, or lost if negative
    cpus: int
    gpus: int
    before: Capacity | None

    @property
    def after(self) -> Capacity | None:
        if (before := self.before) is None:
            return None
        return Capacity(nodes=before.nodes + self.nodes, cpus=before.cpus + self.cpus, gpus=before.gpus + self.gpus)


@dataclass(frozen=True)
class Balance:
    """How many nodes one holder has in one zone, before and after the update."""

    holder: str
    zone: str
    before: int
    after: int


@dataclass(frozen=True)
class Pod:
    """A pinned pod's zone, or the node of a service's replica. None where it does not exist, or is not pinned."""

    resource: str
    name: str
    before: str | None
    after: str | None
    change: PodChange
    planned_only: bool = False  # its pods do not ask for the planned node


@dataclass(frozen=True)
class Finding:
    """An error, a warning or a note. Only ours have a code."""

    severity: Severity
    code: str | None
    text: str


@dataclass(frozen=True)
class Reach:
    """The most that an input lets a pool hold: with `autoscale` in all, and with `repair` beyond its size."""

    pool: str
    input: Literal["autoscale", "repair"]
    nodes: int | None  # within the fleet and the limits, if the preview shows them. None is any number
    gpus: int | None  # None if it does not show them
    nodes_by_inputs: int | None  # whatever the fleet and the limits are
    limited_by: str | None  # "fleet" or the code of a limit, if that allows fewer nodes than the inputs do


@dataclass(frozen=True)
class Review:
    """All that a reviewer is told about one preview."""

    resources: tuple[Resource, ...]
    nodes: tuple[Node, ...]  # changed or not, in natural order
    whole_fleet: bool  # else `nodes` has only those of the changed resources
    partitions: tuple[Partition, ...]
    jobs: tuple[Job, ...]
    zones: tuple[Balance, ...]
    pods: tuple[Pod, ...]
    findings: tuple[Finding, ...]
    operations: dict[str, int]  # Pulumi's count of changed resources, of any provider
    loans: tuple[PoolSpec, ...] = ()  # the changed pools that have a reason or terms
    busy: frozenset[str] = frozenset()  # those of `nodes` that run batch jobs
    racks: dict[str, dict[str, tuple[Node, ...]]] = field(default_factory=dict)  # by each label that a pool packs by
    reaches: tuple[Reach, ...] = ()  # of the pools that this update lets take more by themselves

    @cached_property
    def changes(self) -> dict[Effect, list[Node]]:
        """The nodes that change, by effect, with the gravest effect first."""
        by_effect = defaultdict(list)
        for node in self.nodes:
            by_effect[node.effect].append(node)
        return {effect: by_effect[effect] for effect in EFFECTS if effect in by_effect}

    def texts(self, severity: Severity) -> list[str]:
        return [finding.text for finding in self.findings if finding.severity == severity]

    @property
    def errors(self) -> list[str]:
        return self.texts("error")

    @property
    def warnings(self) -> list[str]:
        return self.texts("warning")

    def count_resources(self, action: Action, kind: str | None = None) -> int:
        """Return how many resources have this action. `kind` narrows that to clusters or to pools."""
        return sum(resource.action == action and kind in (None, resource.kind) for resource in self.resources)

    @property
    def complete(self) -> bool:
        """Whether the preview succeeded, and every cluster and pool has a plan that can be read."""
        return not self.errors and not self.count_resources("unknown")

    @property
    def conditions(self) -> dict[str, bool]:
        """Whether each condition of `--fail-on` holds. One that the review cannot rule out counts as holding."""
        destroys = self.count_resources("delete", "cluster") or any(effect in self.changes for effect in DESTRUCTIVE)
        return {
            "wipe": bool(destroys or self.codes & {"removal-unconfirmed", "removal-presumed"}) or not self.complete,
            "rebuild": bool(self.count_resources("rebuild")) or not self.complete,
            "pending": bool(self.codes & {"pods-pending", "evictions-unchecked"}) or not self.complete,
            "takeover": bool(self.codes & {"takeover", "takeover-unchecked"}) or not self.complete,
            "warning": bool(self.warnings) or not self.complete,
        }

    @cached_property
    def codes(self) -> set[str | None]:
        return {finding.code for finding in self.findings}

    @property
    def verdict(self) -> str:
        """The headline. It quotes no name or message, so it is safe to show without escaping."""
        if self.errors:
            return "The preview failed"
        parts = self._main_events() or self._without_changes()
        parts += dict.fromkeys(words for code, words in _CONSEQUENCES.items() if code in self.codes)
        line = "; ".join(parts)
        return line[0].upper() + line[1:]

    def _main_events(self) -> list[str]:
        """Return a phrase for each thing that happens to the cluster, the pools and the nodes."""
        deleted_pools = self.count_resources("delete", "pool")
        events = {
            "the review is incomplete": not self.complete,
            "the cluster is deleted": self.count_resources("delete", "cluster"),
            "the cluster is rebuilt": self.count_resources("rebuild"),
            "a takeover from another stack": "takeover" in self.codes,
            f"{count(deleted_pools, 'pool')} deleted": deleted_pools,
        }
        parts = [event for event, happens in events.items() if happens]
        return parts + [f"{count(len(nodes), 'node')} {EFFECTS[effect]}" for effect, nodes in self.changes.items()]

    def _without_changes(self) -> list[str]:
        """Return the phrases for an update that moves no node. They name any nodes' unsettled state."""
        unsettled = dict.fromkeys(words for code, words in _UNSETTLED.items() if code in self.codes)
        headline = "no node changes hands" if self.operations or unsettled else "no changes"
        return [headline, *(f"some are {words}" for words in unsettled)]
