"""The inputs of a cluster and of a pool."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from ..syntax import labels as kubernetes
from ..syntax.diagnostics import hosts, quote
from ..syntax.node_names import SAME_NAMES
from ..syntax.values import InputError, hostlists
from . import amounts
from .inputs import (
    Bytes,
    Count,
    Flag,
    Labels,
    LabelValue,
    Names,
    NamesInOrder,
    Naming,
    Pairs,
    Seconds,
    Selector,
    Spec,
    Taints,
    Word,
    Words,
    one_of,
)
from .loans import NO_LIMITS, Instant, Limits, Purpose, Schedule, Takers, TimeZone
from .upkeep import AutoscaleInput, RepairInput, Wait

CONTROL_PLANE_SIZES = (1, 3, 5)
SET_ON_EVERY_NODE = (kubernetes.ZONE, kubernetes.HOSTNAME, kubernetes.ARCH, "kubernetes.io/os")


def _not_empty(value: Any) -> Any:
    if not value:
        raise ValueError("is empty, and an empty selection never means the whole fleet. Fill it in, or leave it out")
    return value


def _only_names(value: Any) -> Any:
    """Refuse an `exclude` that has characters which no hostlist has.

    An excluded node need not be in the fleet, so nothing else would show that the text was misread.
    """
    for written in hostlists(value):
        if slip := re.search(r"""[;'"*?|=(){}<>]|\w\s+\[""", written):
            problem = f"{quote(written)} has {quote(slip[0])}, which no hostlist has"
            raise InputError(problem, 'Write a hostlist, such as "gpu[01-03],cpu07".')
    return value


def _at_least_one(value: Any) -> int | str:
    """Return `max_parallel` in its clean form, and refuse 0."""
    if (amount := amounts.count_or_percentage(value)) in (0, "0%"):
        raise ValueError(f"{quote(value)} would let no node drain. Give 1 or more, or a percentage above 0%")
    return amount


def _quorum_size(size: int) -> int:
    """Refuse a number of control planes that Spur cannot run."""
    if size not in CONTROL_PLANE_SIZES:
        raise ValueError(f"etcd needs a majority, so Spur runs 1, 3 or 5 control planes, not {size}")
    return size


def _quorum(names: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse a list of control planes whose length Spur cannot run."""
    _quorum_size(len(names))
    return names


def _not_reserved(given: Any) -> Any:
    """Refuse labels or taints whose keys pulumi-spur sets itself."""
    for key in given if isinstance(given, dict) else [taint.key for taint in given]:
        if key.startswith(kubernetes.PREFIX) or key in (kubernetes.ZONE, kubernetes.HOSTNAME):
            raise ValueError(f"{quote(key)} is set for you, from the pool and the fleet. Leave it out")
    return given


def _can_be_copied(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse keys of Spur labels that cannot be copied to a Node."""
    for key in keys:
        if kubernetes.checked_key(key).startswith(kubernetes.PREFIX) or key in SET_ON_EVERY_NODE:
            raise ValueError(f"{quote(key)} is set for you, and cannot be copied from Spur. Leave it out")
    return keys


def _pair_in_words(key: str, values: Sequence[str]) -> str:
    return f"{key}={values[0]}" if len(values) == 1 else f"{key} in ({','.join(values)})"


class Requires(Spec):
    """What a node must have, besides matching the selection."""

    labels: Pairs = {}
    features: Words = ()
    gpu_type: Word | None = None
    min_gpus: Count = 0
    min_cpus: Count = 0
    min_memory: Bytes = 0


class Removal(Spec):
    """The policy by which a cluster or pool gives nodes back: its limits and its waivers."""

    drain_timeout: Seconds = 120
    max_nodes: Annotated[amounts.Amount, PlainValidator(amounts.count_or_percentage)] | None = None
    max_parallel: Annotated[amounts.Amount, PlainValidator(_at_least_one)] = 1
    allow_volume_loss: Flag = False
    ignore_jobs: Flag = False
    ignore_disruption_budgets: Flag = False
    notice: Wait | None = None
    grace: Wait | None = None

    @property
    def tells_pods(self) -> bool:
        """Whether pods get an Event about a term that takes their node."""
        return self.notice is not None or self.grace is not None

    def as_abandoned(self) -> dict[str, Any]:
        """Return the policy as the owner record stores it for a deleted pool's nodes, which no term takes."""
        return self.model_dump(mode="json", exclude={"notice", "grace"})

    def most_of(self, members: int) -> float:
        """Return how many nodes may go in one update, out of this many members."""
        return math.inf if self.max_nodes is None else amounts.at_most(self.max_nodes, members)

    def parallel_of(self, members: int) -> int:
        """Return how many nodes may drain at once, out of this many members."""
        return amounts.at_most(self.max_parallel, members)


class Selection(Spec):
    """The inputs that say which nodes match."""

    nodes: Annotated[Names, AfterValidator(_not_empty)] | None = None
    partition: Word | None = None
    selector: Annotated[Selector, AfterValidator(_not_empty)] | None = None
    requires: Requires = Requires.model_construct()
    exclude: Annotated[Names, BeforeValidator(_only_names)] = frozenset()

    @property
    def everything(self) -> bool:
        """Whether every node of the fleet is selected. Only a cluster can ask for that."""
        return False

    @property
    def selected_values(self) -> dict[str, list[str]]:
        """The selector, with a list for every key."""
        return {key: [value] if isinstance(value, str) else value for key, value in (self.selector or {}).items()}

    @property
    def selector_in_words(self) -> str:
        """The selector as text, such as `class=gpu,rack in (r1,r2)`."""
        return ",".join(_pair_in_words(key, values) for key, values in self.selected_values.items())

    @property
    def in_words(self) -> str:
        """The selection as text, without `requires` and `exclude`. The owner record stores and compares this."""
        terms = {
            "all nodes": self.everything,
            hosts(self.nodes or ()): self.nodes,
            f"partition {self.partition}": self.partition,
            self.selector_in_words: self.selector,
        }
        return " or ".join(term for term, given in terms.items() if given)

    @property
    def excluded(self) -> frozenset[str]:
        """The nodes that it never selects."""
        return self.exclude

    @property
    def selection(self) -> tuple[object, ...]:
        """All the inputs that say which nodes match, for comparing two specs."""
        return self.everything, self.nodes, self.partition, self.selector, self.requires.__dict__, self.excluded


class MembershipSpec(Selection):
    """The inputs that a cluster and a pool share."""

    follow_fleet: Flag = False
    removal: Removal = Removal.model_construct()
    timeout: Seconds = 900
    adopt: Flag = False
    write_off: Annotated[Names, BeforeValidator(_only_names)] = frozenset()

    @property
    def excluded(self) -> frozenset[str]:
        """The nodes that it never selects: those in `exclude`, and those in `write_off`."""
        return self.exclude | self.write_off if self.write_off else self.exclude


class ClusterSpec(MembershipSpec):
    """The inputs of a ScopedK0sCluster."""

    all_nodes: Flag = False
    control_plane_replicas: Annotated[Count, AfterValidator(_quorum_size)] | None = None
    control_plane_nodes: Annotated[NamesInOrder, AfterValidator(_quorum)] | None = None
    zone_label: Word | None = None
    node_names: Naming = SAME_NAMES
    manage_kubernetes: Flag = True
    allow_rebuild: Names = frozenset()
    reset_on_delete: Flag = True
    limits: Limits = NO_LIMITS

    @property
    def everything(self) -> bool:
        """Whether every node of the fleet is selected."""
        return self.all_nodes


class PoolSpec(MembershipSpec):
    """The inputs of a NodePool."""

    name: LabelValue
    size: Count | None = None
    pack_by: Word | None = None
    node_type: LabelValue | None = None
    labels: Annotated[Labels, AfterValidator(_not_reserved)] = {}
    copy_labels: Annotated[Words, AfterValidator(_can_be_copied)] = ()
    taints: Annotated[Taints, AfterValidator(_not_reserved)] = ()
    busy_nodes: Annotated[Literal["refuse", "wait", "share"], one_of("refuse", "wait", "share")] = "refuse"
    reason: Purpose | None = None
    until: Instant | None = None
    schedule: Schedule = ()
    timezone: TimeZone = "UTC"
    allow_takeover: Takers = True
    autoscale: AutoscaleInput = None
    repair: RepairInput = None

    @property
    def has_terms(self) -> bool:
        """Whether time changes its size, through `until` or `schedule`."""
        return bool(self.until or self.schedule)

    @property
    def adds_by_itself(self) -> bool:
        """Whether `schedule`, `autoscale` or `repair` may add nodes with no edit."""
        return bool(self.schedule or self.autoscale or self.repair)

    @property
    def sizing(self) -> tuple[object, ...]:
        """All the inputs that decide its size, for comparing two specs."""
        return self.size, self.until, self.schedule, self.timezone

    @property
    def packs(self) -> bool:
        """Whether it keeps its nodes together, under few values of the label `pack_by`."""
        return self.pack_by is not None

    @property
    def copied_labels(self) -> tuple[str, ...]:
        """The keys of the Spur labels that its Nodes get: `copy_labels`, and `pack_by` if a Node can have that."""
        with suppress(ValueError):
            if self.pack_by and self.pack_by not in self.copy_labels:
                return _can_be_copied((self.pack_by,)) + self.copy_labels
        return self.copy_labels

    @property
    def type_name(self) -> str:
        """The value of its Nodes' label `pulumi-spur/node-type`."""
        return self.node_type or self.name
