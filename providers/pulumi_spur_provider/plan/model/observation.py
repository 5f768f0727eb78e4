"""Where a claim stands: what was observed, and who is asking."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ..syntax.labels import CLAIM
from ..syntax.node_names import SAME_NAMES, NodeNames
from .fleet import Fleet
from .objects import ClusterObjects, NodeObject
from .owners import OwnerRecord


@dataclass(frozen=True)
class Observation:
    fleet: Fleet
    token: str
    objects: ClusterObjects | None = None  # None: Kubernetes was not read
    has_access: bool = True  # there is a kubeconfig, or the controller serves one
    trouble: str | None = None  # why Kubernetes could not be read, although there is access
    resource: str = ""
    stack: str = ""
    declared_pools: tuple[str, ...] = ()
    node_names: NodeNames = SAME_NAMES
    kubeconfig_is_given: bool = False  # by the program, and so perhaps from before this cluster
    _no_record: OwnerRecord = field(default_factory=OwnerRecord, repr=False)

    @property
    def record(self) -> OwnerRecord:
        return self.objects.record if self.objects else self._no_record

    def node(self, name: str) -> NodeObject | None:
        """The Node of the machine that Spur knows by this name."""
        return self.objects.nodes.get(self.node_names.of(name)) if self.objects else None

    def has_joined(self, name: str) -> bool:
        return (node := self.node(name)) is not None and node.joined

    @cached_property
    def nodes_in_use(self) -> frozenset[str]:
        """The names of the Nodes of all members, and of those that a pool is about to enrol."""
        return frozenset(map(self.node_names.of, self.fleet.enrolled.union(self.record.owners, self.record.pools)))

    def with_record(self, record: OwnerRecord) -> "Observation":
        return replace(self, objects=replace(self.objects or ClusterObjects(), record=record))

    def holds(self, name: str, *, as_cluster: bool) -> bool:
        """Whether a node that our claim names is ours to wipe."""
        if self.objects is None:
            return True
        if owner := self.record.owners.get(name):
            return owner == self.token
        if as_cluster:  # a cluster's scope is enrolled before there is a place to record it
            return self.token not in self.record.holders or name in self.record.leaving
        # With the record lost, a pool's label is the evidence: it is set after the record and before AddNodes.
        node = self.node(name)
        return self.token not in self.record.holders and node is not None and node.labels.get(CLAIM) == self.token
