"""The shapes of nested inputs and outputs. They are plain dicts at run time, and let a type checker see into them."""

import os
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from pulumi import Input

__all__ = [
    "Autoscale",
    "Limits",
    "Member",
    "Quota",
    "Removal",
    "Repair",
    "Requires",
    "Reserve",
    "Service",
    "Storage",
    "Taint",
    "Window",
]

_Number: TypeAlias = Input[int] | Input[str]
_Duration: TypeAlias = _Number | Input[timedelta]
_Zones: TypeAlias = Input[str] | Input[Sequence[_Number]]
_Quantity: TypeAlias = Input[float] | Input[int] | Input[str]
_Flag: TypeAlias = Input[bool] | Input[str]
_Names: TypeAlias = Input[str] | Input[Collection[Input[str]]]
_Pairs: TypeAlias = Input[str] | Input[Mapping[str, _Number | Input[bool]]]
_Selector: TypeAlias = Input[str] | Input[Mapping[str, _Number | Input[bool] | Input[Collection[_Number]]]]
_Kubeconfig: TypeAlias = Input[str] | os.PathLike[str]
_Manifest: TypeAlias = Any  # a piece of a pod spec: a dict with either kind of key, or pulumi-kubernetes' Args


class Requires(TypedDict, total=False):
    """Narrows a selection. A node must meet all that is given."""

    labels: _Pairs
    """Spur labels."""
    features: Input[str] | Input[Collection[Input[str]]]
    """Spur features."""
    gpu_type: Input[str]
    """Such as `mi300x`."""
    min_gpus: _Number
    """Of `gpu_type`, if that is given."""
    min_cpus: _Number
    """As Spur counts them."""
    min_memory: _Quantity
    """A Kubernetes quantity, such as `512Gi`."""


class Removal(TypedDict, total=False):
    """How nodes are drained, and what may stand in the way of wiping one."""

    drain_timeout: _Duration
    """Seconds for each node's pods to leave, or such as `10m`. The default is 120."""
    max_nodes: _Number
    """A count, or a percentage such as `25%`. Removing more in one update is refused. The default is no limit."""
    max_parallel: _Number
    """How many nodes drain at once, as far as disruption budgets allow: a count, or a percentage. The default is 1."""
    allow_volume_loss: _Flag
    """Remove a node although pods lose a local volume's data. That data is not erased."""
    ignore_jobs: _Flag
    """Remove a node although it runs batch jobs."""
    ignore_disruption_budgets: _Flag
    """Delete pods instead of evicting them."""
    notice: _Duration
    """For a pool, such as `30m`. So long before a term takes a node, it is cordoned and its pods get an Event."""
    grace: _Duration
    """For a pool, such as `2h`. So long after a term has made a node due, its pods are deleted. Unset, it waits."""


class Window(TypedDict):
    """A recurring time in which a pool has another size. Where windows overlap, the largest counts."""

    start: Input[str]
    """A cron line of five fields, such as `0 8 * * mon-fri`, in the pool's `timezone`."""
    duration: _Duration
    """Such as `10h`. When the clocks change, it never ends early, by the wall or by the time that passes."""
    size: _Number
    """In place of the pool's."""


class _AutoscaleMax(TypedDict):
    max: _Number


class Autoscale(_AutoscaleMax, total=False):
    """How a pool follows its pods. `max`, the most members that it grows to, must be given."""

    hold: _Duration
    """How long nodes must have been spare before they go back to batch. The default is `2h`."""
    spare: _Number
    """How many empty nodes to keep ready. The default is 0."""


class Repair(TypedDict, total=False):
    """When a pool replaces a member."""

    after: _Duration
    """How long a node must have been unhealthy. The default is `30m`."""
    max_unhealthy: _Number
    """A count, or a share of the pool's nodes. While more are unhealthy, none is replaced. The default is `20%`."""
    replace_drained: _Flag
    """Also move off a node that an admin has drained in Spur, `removal.max_parallel` at a time."""


class Quota(TypedDict, total=False):
    """The most that one stack's pools may borrow together."""

    nodes: _Number
    """The default is no limit."""
    gpus: _Number
    """As Spur counts them. The default is no limit."""


class Limits(TypedDict, total=False):
    """What a cluster allows all stacks. Only growth is refused."""

    batch_floor: Input[Mapping[str, _Number]]
    """By partition, how many of its healthy nodes stay in batch: a count, or a percentage such as `40%`."""
    stacks: Input[Mapping[str, Input[Quota]]]
    """By `org/project/stack`. The entry `*` is for each stack that has none of its own."""


class _TaintKey(TypedDict):
    key: Input[str]
    effect: Input[str]


class Taint(_TaintKey, total=False):
    """A taint as a map of `key`, `effect` and an optional `value`. Text such as `key=value:NoSchedule` does too."""

    value: _Number | Input[bool]


_Taints: TypeAlias = Input[str] | Input[Sequence[Input[str] | Input[Taint]]] | Input[Mapping[str, Input[str]]]


class Member(TypedDict):
    """A node of a cluster or pool."""

    role: Literal["controller", "worker", "single"]
    """A `controller` runs no pods. `single` is the one node of a cluster of one."""
    zone: str | None
    """From its Spur labels."""
    state: Literal["member", "joining", "leaving"]
    """`joining` waits for batch jobs to end or for the node to come up. `leaving` is dropped, and must wait."""


class Storage(TypedDict, total=False):
    """Where a pinned store keeps its data, so that its volumes can be checked."""

    namespace: Input[str]
    """The default is `default`."""
    claim_name: Input[str]
    """Each pod's PersistentVolumeClaim, with `{shard}` and `{node}` for its numbers."""
    storage_class: Input[str]
    """The default is the cluster's default class."""


class Reserve(TypedDict, total=False):
    """What a Placement leaves free on each node, for the system and for DaemonSets."""

    cpu: _Quantity
    """Such as `2` or `500m`."""
    memory: _Quantity
    """Such as `8Gi`."""


class Service(TypedDict, total=False):
    """What each replica of a service needs."""

    node_type: Input[str]
    """A pool's node type. Without one, the service may go to any pool that has no taints."""
    node_selector: _Pairs
    """Kubernetes labels that its Node must have."""
    cpu: _Quantity
    """Such as `4` or `500m`."""
    memory: _Quantity
    """Such as `8Gi`."""
    gpus: _Number
    """Requested as `amd.com/gpu`."""
    replicas: _Number
    """The default is 1."""
    anti_affinity_group: Input[str]
    """Replicas in one group are planned on different nodes where that can be had."""
