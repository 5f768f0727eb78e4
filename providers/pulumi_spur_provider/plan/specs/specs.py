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
from ..syntax.values import hostlists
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

CONTROL_PLANE_SIZES = (1, 3, 5)
SET_ON_EVERY_NODE = (kubernetes.ZONE, kubernetes.HOSTNAME, kubernetes.ARCH, "kubernetes.io/os")


def _not_empty(value: Any) -> Any:
    if not value:
        raise ValueError("is empty, and an empty selection never means the whole fleet. Fill it in, or leave it out")
    return value


def _only_names(value: Any) -> Any:
    """An exclusion need not be in the fleet, so nothing else would show that it was misread."""
    for written in hostlists(value):
        if slip := re.search(r"""[;'"*?|=(){}<>]|\w\s+\[""", written):
            raise ValueError(f'{quote(written)} has {quote(slip[0])}. Write a hostlist, such as "gpu[01-03],cpu07"')
    return value


def _at_least_one(value: Any) -> int | str:
    if (amount := amounts.count_or_percentage(value)) in (0, "0%"):
        raise ValueError(f"{quote(value)} would let no node drain. Give 1 or more, or a percentage above 0%")
    return amount


def _quorum_size(size: int) -> int:
    if size not in CONTROL_PLANE_SIZES:
        raise ValueError(f"etcd needs a majority, so Spur runs 1, 3 or 5 control planes, not {size}")
    return size


def _quorum(names: tuple[str, ...]) -> tuple[str, ...]:
    _quorum_size(len(names))
    return names


def _not_reserved(given: Any) -> Any:
    for key in given if isinstance(given, dict) else [taint.key for taint in given]:
        if key.startswith(kubernetes.PREFIX) or key in (kubernetes.ZONE, kubernetes.HOSTNAME):
            raise ValueError(f"{quote(key)} is set for you, from the pool and the fleet. Leave it out")
    return given


def _can_be_copied(keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if kubernetes.checked_key(key).startswith(kubernetes.PREFIX) or key in SET_ON_EVERY_NODE:
            raise ValueError(f"{quote(key)} is set for you, and cannot be copied from Spur. Leave it out")
    return keys


def _pair_in_words(key: str, values: Sequence[str]) -> str:
    return f"{key}={values[0]}" if len(values) == 1 else f"{key} in ({','.join(values)})"


class Requires(Spec):
    labels: Pairs = {}
    features: Words = ()
    gpu_type: Word | None = None
    min_gpus: Count = 0
    min_cpus: Count = 0
    min_memory: Bytes = 0


class Removal(Spec):
    drain_timeout: Seconds = 120
    max_nodes: Annotated[amounts.Amount, PlainValidator(amounts.count_or_percentage)] | None = None
    max_parallel: Annotated[amounts.Amount, PlainValidator(_at_least_one)] = 1
    allow_volume_loss: Flag = False
    ignore_jobs: Flag = False
    ignore_disruption_budgets: Flag = False

    def most_of(self, members: int) -> float:
        """How many of so many may go in one update."""
        return math.inf if self.max_nodes is None else amounts.at_most(self.max_nodes, members)

    def parallel_of(self, members: int) -> int:
        """How many of so many may drain at once."""
        return amounts.at_most(self.max_parallel, members)


class Selection(Spec):
    nodes: Annotated[Names, AfterValidator(_not_empty)] | None = None
    partition: Word | None = None
    selector: Annotated[Selector, AfterValidator(_not_empty)] | None = None
    requires: Requires = Requires.model_construct()
    exclude: Annotated[Names, BeforeValidator(_only_names)] = frozenset()

    @property
    def everything(self) -> bool:
        return False

    @property
    def selected_values(self) -> dict[str, list[str]]:
        """The selector, with a list for every key."""
        return {key: [value] if isinstance(value, str) else value for key, value in (self.selector or {}).items()}

    @property
    def selector_in_words(self) -> str:
        return ",".join(_pair_in_words(key, values) for key, values in self.selected_values.items())

    @property
    def in_words(self) -> str:
        terms = {
            "all nodes": self.everything,
            hosts(self.nodes or ()): self.nodes,
            f"partition {self.partition}": self.partition,
            self.selector_in_words: self.selector,
        }
        return " or ".join(term for term, given in terms.items() if given)

    @property
    def selection(self) -> tuple[object, ...]:
        return self.everything, self.nodes, self.partition, self.selector, self.requires.__dict__, self.exclude


class MembershipSpec(Selection):
    follow_fleet: Flag = False
    removal: Removal = Removal.model_construct()
    timeout: Seconds = 900
    adopt: Flag = False


class ClusterSpec(MembershipSpec):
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
        return self.all_nodes


class PoolSpec(MembershipSpec):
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

    @property
    def has_terms(self) -> bool:
        return bool(self.until or self.schedule)

    @property
    def sizing(self) -> tuple[object, ...]:
        return self.size, self.until, self.schedule, self.timezone

    @property
    def packs(self) -> bool:
        return self.pack_by is not None

    @property
    def copied_labels(self) -> tuple[str, ...]:
        """The keys of `copy_labels`, and that of `pack_by` if a Node can have it."""
        with suppress(ValueError):
            if self.pack_by and self.pack_by not in self.copy_labels:
                return _can_be_copied((self.pack_by,)) + self.copy_labels
        return self.copy_labels

    @property
    def type_name(self) -> str:
        return self.node_type or self.name
