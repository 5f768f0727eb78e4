"""Whether a pool can have a node, and if it cannot, why."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..model.changes import OF_REPAIR
from ..model.claims import ClusterClaim, Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax import labels
from ..syntax.diagnostics import hosts, is_or_are, quote, some
from .batch_cost import BatchCost, Cost


@dataclass(frozen=True)
class Neighbours:
    """The claims that were planned before this pool's, in the same run."""

    cluster: ClusterClaim
    home: str | None  # the cluster's token; None if this stack does not own the cluster
    earlier: tuple[PoolClaim, ...] = ()


@dataclass(frozen=True)
class Refusal:
    """Why a pool cannot have a node."""

    state: str  # completes "2 are ..."
    detail: str = ""
    busy: bool = False
    reserved_later: bool = False


def explain(refusals: Mapping[str, Refusal]) -> str:
    """Return the refusals in words: `3 are in pool "a" (gpu[01-03]), 1 is drained (gpu09: "bad DIMM")`."""
    by_state = defaultdict(list)
    for name, refusal in sorted(refusals.items()):
        by_state[refusal.state].append(name)
    parts = []
    for state, names in sorted(by_state.items(), key=lambda item: (-len(item[1]), item[0])):
        details = {refusals[name].detail for name in names}
        detail = f": {details.pop()}" if len(details) == 1 and all(details) else ""
        parts.append(f"{len(names)} {is_or_are(len(names))} {state} ({hosts(names)}{detail})")
    return ", ".join(parts)


def can_be_had(refusals: Mapping[str, Refusal]) -> bool:
    """Return whether a setting would let a pool have some of these nodes."""
    return any(refusal.busy or refusal.reserved_later for refusal in refusals.values())


def advice(refusals: Mapping[str, Refusal]) -> str:
    """Return what would let a pool have more of these nodes. It completes "Lower size, or ..."."""
    ways = ['set busy_nodes="wait"'] if any(refusal.busy for refusal in refusals.values()) else []
    if any(refusal.reserved_later for refusal in refusals.values()):
        ways.append("end the loan before the reservation with until, or name reserved nodes in nodes")
    return ", or ".join(ways) or "widen the selection"


class Availability:
    """Who holds each node, as one pool sees it, and whether that pool may take it."""

    def __init__(self, spec: PoolSpec, before: PoolClaim | None, neighbours: Neighbours, observed: Observation) -> None:
        self.adopting = spec.adopt and not (before and before.spec.adopt)
        """Whether this update switches `adopt` on."""
        self.zone_label = neighbours.cluster.spec.zone_label
        self._spec, self._observed, self._cluster = spec, observed, neighbours.cluster
        self._cost = BatchCost(spec, observed, _number_kept(spec, before, observed))
        self._claimed = (before.members | before.releasing) if before else {}
        leaving = before.releasing.keys() & observed.fleet.enrolled if before else ()
        self._replaced = {name for name in leaving if self._claimed[name].dropped_for in OF_REPAIR}
        self._in_earlier_pools = {name: pool.spec.name for pool in neighbours.earlier for name in pool.members}
        self._agreed = _agreed_already(before, neighbours)

    def agreeing_to_take(self, givers: Mapping[str, str]) -> "Availability":
        """Return a copy that may also take these nodes, each from the holder with the given token."""
        other = copy.copy(self)
        other._agreed = self._agreed | dict(givers)
        return other

    def member(self, name: str, machine: Machine, matches: bool) -> Member:
        """Return the node as a member of this pool."""
        return Member(machine=machine, zone=machine.zone(self.zone_label), matches=matches, borrowed=self.borrows(name))

    def lost_to(self, name: str) -> str | None:
        """Return who has one of the pool's members, if a race was lost or it was adopted. It completes "it is ..."."""
        observed = self._observed
        if self._is_control_plane(name):
            return "a control plane"
        if self._may_take(name):
            return None
        is_foreign = name in observed.fleet.enrolled and not self.borrows(name) and not observed.may_be_ours(name)
        return self._other_holder(name) or ("a member that was added outside Pulumi" if is_foreign else None)

    def refusals(self, names: Iterable[str]) -> dict[str, Refusal]:
        """Return those of these nodes that the pool cannot have, each with the reason."""
        return {name: found for name in names if name in self._nodes_to_check and (found := self._refusal(name))}

    def cost(self, name: str) -> Cost:
        """Return what it costs batch if the pool takes this node. The least is the best."""
        return self._cost.of(name, borrowed=name in self._nodes_to_check and self.borrows(name))

    def is_ours_or_adopted(self, name: str) -> bool:
        """Return whether the node is enrolled, and is either the pool's already or one that it may take over."""
        is_enrolled = name in self._observed.fleet.enrolled and name not in self._in_earlier_pools
        return is_enrolled and (self._holds(name) or self._may_take(name))

    def takes(self, members: Iterable[str]) -> dict[str, str]:
        """Return the members that the pool takes over, each to the token that has it, or to "" for nobody.

        Applying the claim may take only these.
        """
        return {name: self._holder(name) or "" for name in sorted(members) if self._may_take(name)}

    def borrows(self, name: str) -> bool:
        """Return whether the node is a worker of the cluster's scope, which a pool only labels."""
        observed, claimed = self._observed, self._claimed.get(name)
        owner = observed.record.owners.get(name)
        if owner is not None and owner in (observed.token, self._agreed.get(name)):  # ours, unless the scope takes it
            return name in self._cluster.takes
        if claimed and observed.seen is None and self._cluster.origin == "referenced":  # only our last plan can tell
            return claimed.borrowed
        if name in self._cluster.members:
            is_adopted = self._scope_is_nobodys and (self._spec.adopt or self._holds(name))
            return not is_adopted
        was_borrowed = claimed is not None and claimed.borrowed and name in observed.fleet.enrolled
        return was_borrowed or observed.fleet.cluster.whole_fleet

    @cached_property
    def can_enrol(self) -> bool:
        """Whether Spur can add nodes to this cluster."""
        fleet = self._observed.fleet
        is_single = any(member.role == "single" for member in self._cluster.members.values())
        return not (is_single or fleet.cluster.whole_fleet) and fleet.abilities.changes_members

    @cached_property
    def _nodes_to_check(self) -> frozenset[str]:
        """The nodes that may be refused. Most of a fleet is idle and nobody's, and needs no look."""
        fleet, record = self._observed.fleet, self._observed.record
        claimed = self._cluster.members, self._claimed, self._in_earlier_pools
        held = fleet.enrolled, fleet.cluster.components, record.owners, record.pools
        return fleet.troubled.union(self._cost.passed_over, self._observed.with_a_held_node, *held, *claimed)

    def _refusal(self, name: str) -> Refusal | None:
        if self._is_control_plane(name):
            return Refusal("in the control plane")
        if name in self._replaced and self._holds(name):
            return Refusal("replaced by repair, and leaving")
        if self.is_ours_or_adopted(name):
            return None
        return self._refusal_as_taken(name) or self._refusal_as_unfit(name) or self._refusal_for_its_node(name)

    def _refusal_as_taken(self, name: str) -> Refusal | None:
        """Return who else has the node, if anyone does."""
        is_enrolled = name in self._observed.fleet.enrolled
        if is_enrolled and (name in self._cluster.releasing or name in self._observed.record.abandoned):
            return Refusal("leaving the cluster")
        if holder := self._other_holder(name):
            return Refusal(holder)
        if is_enrolled and not self.borrows(name):
            return Refusal("in the cluster already, and free only to a pool with adopt=True")
        return None

    def _refusal_as_unfit(self, name: str) -> Refusal | None:
        """Return why Spur cannot spare the node: it is down, held, reserved or busy."""
        fleet = self._observed.fleet
        if name in fleet.nodes and (unfit := fleet.nodes[name].unfit):
            state, reason = unfit
            return Refusal(state, quote(reason) if reason else "")
        if name not in fleet.nodes or fleet.down(name):
            return Refusal("down")
        if name in self._cost.passed_over and not self.borrows(name):
            return Refusal(self._cost.in_words(self._cost.passed_over[name]), reserved_later=True)
        if self._spec.busy_nodes == "refuse" and self.cost(name).is_busy:
            return Refusal(
                "running batch jobs", fleet.describe_jobs([name]) if fleet.jobs_on([name]) else "", busy=True
            )
        return None

    def _refusal_for_its_node(self, name: str) -> Refusal | None:
        """Return why the machine cannot get a Kubernetes Node."""
        observed = self._observed
        if name in observed.with_a_held_node and (node := observed.node(name)):
            return Refusal("kept by a finalizer on an earlier Node", some(node.finalizers, 3))
        if not labels.is_dns_name(observed.node_names.of(name)):
            return Refusal("named as no Kubernetes Node can be")
        return None

    @cached_property
    def _scope_is_nobodys(self) -> bool:
        """Whether the cluster was made by hand, so that its workers can be adopted."""
        record = self._observed.record
        is_owned = record.cluster is not None or any(holder.home for holder in record.holders.values())
        return self._cluster.origin == "referenced" and not is_owned and self.can_enrol

    def _is_control_plane(self, name: str) -> bool:
        return name in self._cluster.control_plane and self._cluster.members[name].role != "single"

    def _holds(self, name: str) -> bool:
        """Return whether the pool's last plan owns the node, and the owner record does not contradict that."""
        return name in self._claimed and not self._claimed[name].borrowed and self._observed.may_be_ours(name)

    def _holder(self, name: str) -> str | None:
        """Return the token that the pool would take the node from. For a worker of the scope, that is its pool's."""
        record = self._observed.record
        return record.pools.get(name) if self.borrows(name) else record.owners.get(name)

    def _other_holder(self, name: str) -> str | None:
        """Return which other cluster or pool has the node, if one does. It completes "it is ..."."""
        observed, token = self._observed, self._holder(name)
        if token is None:
            return f"in pool {quote(self._in_earlier_pools[name])}" if name in self._in_earlier_pools else None
        if token == observed.token:
            return None
        holder = observed.record.holders[token]
        if observed.is_of_this_stack(token):
            return f"in {holder.kind} {quote(holder.name)}"
        is_guarded = self._spec.adopt and not self._allows_takeover(token)
        return f"in {holder}, whose allow_takeover rules this stack out" if is_guarded else f"in {holder}"

    def _allows_takeover(self, token: str) -> bool:
        observed, details = self._observed, self._observed.record.details.holders.get(token)
        return details is None or observed.is_of_this_stack(token) or details.allows_takeover_by(observed.stack)

    def _may_take(self, name: str) -> bool:
        """Return whether the pool may take this enrolled node over, from another holder or from nobody."""
        observed, token = self._observed, self._holder(name)
        if name in self._in_earlier_pools or token == observed.token:
            return False
        if token is None:
            is_nobodys = name in observed.fleet.enrolled and not self.borrows(name)
            return is_nobodys and (name in self._agreed or (self._spec.adopt and name not in self._cluster.releasing))
        # It takes from another stack only in the update that switches adopt on, or two pools would fight for ever.
        is_foreign_pool = observed.record.holders[token].kind == "pool" and not observed.is_of_this_stack(token)
        return self._allows_takeover(token) and (token == self._agreed.get(name) or (self.adopting and is_foreign_pool))


def _number_kept(spec: PoolSpec, before: PoolClaim | None, observed: Observation) -> int:
    """Return how many members a pool with a schedule keeps. A node that it adds goes before those do."""
    if before is None or not spec.schedule:
        return 0
    enrolled = before.members.keys() & observed.fleet.enrolled
    return sum(not selection.drops(spec, before.spec, name, before.members[name].machine) for name in enrolled)


def _agreed_already(before: PoolClaim | None, neighbours: Neighbours) -> dict[str, str]:
    """Return the nodes that the pool may take from another holder with no new offer, each to that holder's token.

    They are those that its last plan took, and the workers that it labels and that the cluster's scope now drops.
    """
    if before is None:
        return {}
    cluster = neighbours.cluster
    let_go = before.members.keys() & cluster.releasing.keys() if cluster.kubernetes else ()
    return before.takes | dict.fromkeys(let_go, neighbours.home or "")
