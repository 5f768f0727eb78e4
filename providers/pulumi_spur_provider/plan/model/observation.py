"""What a plan is made from: the program, the fleet, what could be seen of Kubernetes, and who is asking."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache, cached_property

from ..specs.specs import MembershipSpec, PoolSpec, Removal
from ..syntax.command import UNREAD, Command
from ..syntax.labels import CLAIM
from ..syntax.node_names import SAME_NAMES, NodeNames
from . import terms
from .fleet import Abilities, Fleet, Queue
from .objects import NodeObject, Seen, Workloads
from .owners import OwnerRecord
from .pods import Pod
from .program import Program


@dataclass(frozen=True)
class Unmanaged:
    """There is no Kubernetes access."""


@dataclass(frozen=True)
class Unreachable:
    """There is Kubernetes access, and the API server could not be read."""

    why: str


@dataclass(frozen=True)
class NotStarted:
    """There is access, and no cluster to read yet, or no kubeconfig until the update runs."""


class Owner(Enum):
    """Who owns a node, as the claim that asks sees it."""

    OURS = auto()
    THEIRS = auto()
    NOBODY = auto()
    UNKNOWN = auto()


def _no_clock() -> int:
    raise LookupError("this observation was made without the time")


@dataclass(frozen=True)
class Observation:
    """All that one plan, or one step of an update, goes by."""

    fleet: Fleet
    token: str  # the id of the claim that is asking
    kubernetes: Seen | Unmanaged | Unreachable | NotStarted = NotStarted()
    workloads: Callable[[Removal], Workloads] = lambda _: Workloads()  # read on demand, as listing pods is slow
    daemon_sets: Callable[[], Sequence[Pod] | None] = lambda: ()  # None in a snapshot that does not have them
    events: Callable[[], frozenset[str] | None] = lambda: None  # the names of ours. None if we cannot renew them
    server_version: Callable[[], str] = lambda: ""  # the API server's. Empty if it is not known
    dra_gpus: Callable[[], Mapping[str, int] | None] = dict  # by Node, or None if not known. Asked if GPUs seem to lack
    clock: Callable[[], int] = _no_clock  # asked only for terms, for reservations, and to date new members
    queue: Callable[[], Queue | None] = Queue  # asked only by an update that takes nodes from batch
    command: Callable[[], Command] = lambda: UNREAD  # asked only before a wipe
    is_unattended: bool = False  # `pulumi-spur reconcile` started this run
    update: str = ""  # this run's id
    earlier_updates: frozenset[str] = frozenset()  # the ids that the owner record had when this run first read it
    program: Program = field(default_factory=Program)
    resource: str = ""
    holder: str = ""  # what the program calls it now, in the words of a change
    stack: str = ""
    anchor: str = ""  # the token of this stack's cluster or reference, which outlasts a change of the stack's name
    node_names: NodeNames = SAME_NAMES
    kubeconfig_is_given: bool = False  # by the program, and so perhaps from before this cluster
    retained: bool = False  # whether the pool that is being planned has retain_on_delete
    deleted_with: bool = False  # whether the program gives it deleted_with

    @cached_property
    def now(self) -> int:
        """The controller's time, in Unix seconds."""
        return self.clock()

    def term_of(self, spec: MembershipSpec) -> terms.Term | None:
        """Return the term that a pool's `until` or `schedule` sets now, if any."""
        return terms.in_force(spec, self.now) if isinstance(spec, PoolSpec) and spec.has_terms else None

    def size_of(self, spec: MembershipSpec) -> int | None:
        """Return the size that these inputs give now, with their terms counted in. None is every match."""
        return term.size if (term := self.term_of(spec)) else getattr(spec, "size", None)

    @property
    def seen(self) -> Seen | None:
        """Kubernetes, if it could be read."""
        return self.kubernetes if isinstance(self.kubernetes, Seen) else None

    @property
    def unreachable(self) -> str | None:
        """Why Kubernetes could not be read, if there is access and it failed."""
        return self.kubernetes.why if isinstance(self.kubernetes, Unreachable) else None

    @property
    def has_access(self) -> bool:
        """Whether there is a kubeconfig, or will be one once the cluster runs."""
        return not isinstance(self.kubernetes, Unmanaged)

    @cached_property
    def record(self) -> OwnerRecord:
        """The owner record, which is empty if Kubernetes was not read. `owner` tells that from an absent entry."""
        return self.seen.record if self.seen else OwnerRecord()

    @cached_property
    def as_an_admin(self) -> "Observation":
        """What an update with every right would observe, for a report by somebody who has fewer."""
        workloads = cache(lambda policy: replace(self.workloads(policy), may_drain=True))
        return replace(self, fleet=replace(self.fleet, abilities=Abilities()), workloads=workloads)

    def with_record(self, record: OwnerRecord) -> "Observation":
        """Return this observation with another owner record."""
        return replace(self, kubernetes=replace(self.seen or Seen(), record=record))

    def of_a_new_cluster(self, fleet: Fleet) -> "Observation":
        """Return this observation for a cluster that is yet to start, so with nothing read from Kubernetes."""
        return replace(self, fleet=fleet, kubernetes=NotStarted() if self.has_access else Unmanaged())

    def owner(self, name: str, *, as_cluster: bool = False) -> Owner:
        """Return who owns a node that the asking claim names."""
        if self.seen is None:
            return Owner.UNKNOWN
        record = self.seen.record
        if token := record.owners.get(name):
            return Owner.OURS if token == self.token else Owner.THEIRS
        unrecorded = self.token not in record.holders
        if as_cluster:  # a cluster's scope is enrolled before there is a place to record it
            return Owner.OURS if unrecorded or name in record.abandoned else Owner.NOBODY
        # With the record lost, a pool's label is the evidence: it is set after the record and before AddNodes.
        labelled = (node := self.node(name)) is not None and node.labels.get(CLAIM) == self.token
        return Owner.OURS if unrecorded and labelled else Owner.NOBODY

    def may_be_ours(self, name: str, *, as_cluster: bool = False) -> bool:
        """Return whether the node is ours or its owner is not known. That is enough to keep it, never to wipe it."""
        return self.owner(name, as_cluster=as_cluster) in (Owner.OURS, Owner.UNKNOWN)

    def is_of_this_stack(self, token: str) -> bool:
        """Return whether this entry of the owner record belongs to the stack that is running."""
        holder = self.record.holders[token]
        # Stacks in different backends can share a name, but only one of them owns the cluster.
        owns_cluster = holder.kind == "cluster" or bool(holder.home)
        alike = not self.program.declarations or owns_cluster == bool(self.program.of_kind("cluster"))
        return self._is_anchored_here(token) or (alike and holder.stack in self._stack_names)

    @property
    def is_overtaken(self) -> bool:
        """Whether another update of this stack has marked the owner record since this run first read it."""
        known = {"", self.update, *self.earlier_updates}
        marked = (token for token, details in self.record.details.holders.items() if details.update not in known)
        return any(token == self.token or self.is_of_this_stack(token) for token in marked)

    @cached_property
    def _stack_names(self) -> set[str]:
        """The stack's name, and the one on record if the stack has been renamed."""
        return {self.stack} | {
            each.stack for token, each in self.record.holders.items() if self._is_anchored_here(token)
        }

    def _is_anchored_here(self, token: str) -> bool:
        """Return whether this entry is this stack's cluster, or names that cluster or reference as its own."""
        details = self.record.details.holders.get(token)
        return bool(self.anchor) and self.anchor in (token, self.record.holders[token].home, details and details.anchor)

    def node(self, name: str) -> NodeObject | None:
        """Return the Node of the machine that Spur knows by this name."""
        return self.seen.nodes.get(self.node_names.of(name)) if self.seen else None

    def has_joined(self, name: str) -> bool:
        """Return whether a kubelet has ever taken this machine's Node."""
        return (node := self.node(name)) is not None and node.joined

    def is_written_off(self, name: str) -> bool:
        """Return whether this node's write-off is finished and still holds: it is down, and its Node is gone."""
        is_on_record = name in self.record.details.write_offs and name in self.record.written_off
        return is_on_record and self.fleet.down(name) and self.node(name) is None

    @cached_property
    def nodes_in_use(self) -> frozenset[str]:
        """The names of the Nodes of all members, and of those that a pool is about to enrol."""
        return frozenset(map(self.node_names.of, self.fleet.enrolled.union(self.record.owners, self.record.pools)))

    @cached_property
    def with_a_held_node(self) -> frozenset[str]:
        """The machines in batch whose last Node is still being deleted. A kubelet would take it, and then lose it."""
        held = {name for name, node in (self.seen.nodes if self.seen else {}).items() if node.terminating}
        in_batch = self.fleet.nodes.keys() - self.fleet.enrolled if held else ()
        return frozenset(name for name in in_batch if self.node_names.of(name) in held)
