"""The inputs of a Placement, and what it stores."""

import hashlib
from functools import cached_property
from typing import Any

from pydantic import model_validator

from ..model.stored import Document, Part
from ..specs.inputs import Bytes, Count, Labels, LabelValue, Millicores, Naming, Spec, Word
from ..syntax import hostlist, labels
from ..syntax.node_names import SAME_NAMES
from ..syntax.quantity import show_cpu, show_memory
from ..syntax.values import InputError

MAX_REPLICAS = 50_000


class Reserve(Spec):
    """What a placement leaves free on every node."""

    cpu: Millicores = 0
    memory: Bytes = 0


class Service(Spec):
    """The replicas of one service, and what each needs."""

    node_type: LabelValue | None = None
    node_selector: Labels = {}
    cpu: Millicores = 0
    memory: Bytes = 0
    gpus: Count = 0
    replicas: Count = 1
    anti_affinity_group: Word | None = None

    @model_validator(mode="after")
    def _one_type(self) -> "Service":
        """Refuse a `node_selector` that asks for another node type than `node_type` does."""
        if self.node_type and self.node_selector.get(labels.NODE_TYPE, self.node_type) != self.node_type:
            raise InputError("node_selector and node_type ask for different types", f"Leave {labels.NODE_TYPE} out.")
        return self

    @property
    def demand(self) -> tuple[int, int, int]:
        """The millicores, bytes and GPUs that one replica requests."""
        return self.cpu, self.memory, self.gpus

    @property
    def selector(self) -> dict[str, str]:
        """The labels that a replica's Node must have, its node type included."""
        return self.node_selector | ({labels.NODE_TYPE: self.node_type} if self.node_type else {})


class PlacementSpec(Spec):
    """The inputs of a Placement."""

    services: dict[Word, Service]
    reserve: Reserve = Reserve.model_construct()


class Target(Part):
    """The node type and the taints of a pool that replicas can be placed on."""

    node_type: str
    taints: list[dict[str, str]]


class Placement(Document):
    """The plan of a Placement, as Pulumi's state keeps it."""

    format: int = 2
    spec: PlacementSpec
    name: str
    pools: dict[str, Target]
    assignments: dict[str, str] = {}  # "<service>-<replica>" to node
    utilization: dict[str, dict[str, float]] = {}
    node_names: Naming = SAME_NAMES

    @property
    def nodes(self) -> str:
        """The hostlist of the nodes in `utilization`."""
        return hostlist.fold(self.utilization)

    @property
    def node_types(self) -> dict[str, str]:
        """Each pool's type and the taints that its pods tolerate, as a diff shows them."""
        return {
            name: ", ".join([pool.node_type, *(str(labels.Taint(**taint)) for taint in pool.taints)])
            for name, pool in self.pools.items()
        }

    @cached_property
    def marker(self) -> str:
        """The value of the toleration that this placement's pods carry, so that a later plan can recognize them."""
        return self.name if labels.is_value(self.name) else hashlib.sha256(self.name.encode()).hexdigest()[:16]

    def pools_for(self, service: Service) -> list[str]:
        """Return the pools that a service may run on: those of its node type or, if it has none, the untainted."""
        return [
            name
            for name, pool in sorted(self.pools.items())
            if (pool.node_type == service.node_type if service.node_type else not pool.taints)
        ]

    def outputs(self) -> dict[str, Any]:
        """Return the resource's outputs."""
        services = {name: self._for_pods(service) for name, service in self.spec.services.items()}
        replicas = (f"{name}-{i}" for name, service in self.spec.services.items() for i in range(service.replicas))
        unplaced = [replica for replica in replicas if replica not in self.assignments]
        # A replica is unplaced while a pool's `until` or `schedule` leaves no room for it.
        return ({"unplaced": unplaced} if unplaced else {}) | {
            "assignments": self.assignments,
            "utilization": self.utilization,
            "services": services,
            "marker": self.marker,
            "nodes": {name: node for name in self.utilization if (node := self.node_names.of(name)) != name},
        }

    def _for_pods(self, service: Service) -> dict[str, Any]:
        """Return what the SDK's `scheduling()` needs to write the pod spec of this service."""
        pools = self.pools_for(service)
        taints = {tuple(taint.values()): taint for pool in pools for taint in self.pools[pool].taints}
        gpus = {labels.GPU_RESOURCE: str(service.gpus)} if service.gpus else {}
        requests = {"cpu": show_cpu(service.cpu), "memory": show_memory(service.memory)}
        return {
            "selector": service.selector,
            "pools": None if service.node_type else pools,
            "taints": [taints[key] for key in sorted(taints)],
            "requests": {resource: amount for resource, amount in requests.items() if amount != "0"} | gpus,
            "limits": gpus,
        }
