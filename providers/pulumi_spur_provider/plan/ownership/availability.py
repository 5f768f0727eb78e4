"""Whether a pool can have a node, and if it cannot, why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..model.claims import ClusterClaim, Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax import labels
from ..syntax.diagnostics import hosts, is_or_are, quote, some
from .batch_cost import BatchCost


@dataclass(frozen=True)
class Neighbours:
    """The claims that were planned before this pool's, in the same run."""

    cluster: ClusterClaim
    home: str | None  # the cluster's token; None if this stack does not own the cluster
    earlier: tuple[PoolClaim, ...] = ()


@dataclass(frozen=True)
class Refusal:
    state: str  # completes "2 are ..."
    detail: str = ""
    busy: bool = False
    reserved_later: bool = False


def explain(refusals: Mapping[str, Refusal]) -> str:
    """`3 are in pool "inference" (gpu[01-03]), 1 is drained (gpu09: "bad DIMM")`."""
    by_state = defaultdict(list)
    for name, refusal in sorted(refusals.items()):
        by_state[refusal.state].append(name)
    parts = []
    for state, names in sorted(by_state.items(), key=lambda item: (-len(item[1]), item[0])):
        details = {refusals[name].detail for name in names}
        detail = f": {details.pop()}" if len(details) == 1 and all(details) else ""
        parts.append(f"{len(names)} {is_or_are(len(names))} {state} ({hosts(names)}{detail})")
    return ", ".join(parts)


def advice(refusals: Mapping[str, Refusal]) -> str:
    """What would let a pool have more of them. It completes "Lower size, or ..."."""
    ways = ['set busy_nodes="wait"'] if any(refusal.busy for refusal in refusals.values()) else []
    if any(refusal.reserved_later for refusal in refusals.values()):
        ways.append("end the loan before the reservation with until, or name reserved nodes in nodes")
    return ", or ".join(ways) or "widen the selection"


def _number_kept(spec: PoolSpec, before: PoolClaim | None, observed: Observation) -> int:
    if before is None or not spec.schedule:
        return 0
    enrolled = before.members.keys() & observed.fleet.enrolled
    return sum(not selection.drops(spec, before.spec, name, before.members[name].machine) for name in enrolled)


class Availability:
    def __init__(self, spec: PoolSpec, before: PoolClaim | None, neighbours: Neighbours, observed: Observation) -> None:
        self.adopting = spec.adopt and not (before and before.spec.adopt)
        self.zone_label = neighbours.cluster.spec.zone_label
        self.agreed = dict(before.takes) if before else {}
        """The nodes that it may take from another holder, to that one's token."""
        self._spec, self._observed, self._cluster = spec, observed, neighbours.cluster
        self._cost = BatchCost(spec, observed, _number_kept(spec, before, observed))
        self._claimed = (before.members | before.releasing) if before else {}
        self._earlier = {name: pool.spec.name for pool in neighbours.earlier for name in pool.members}

    def member(self, name: str, machine: Machine, matches: bool) -> Member:
        return Member(machine=machine, zone=machine.zone(self.zone_label), matches=matches, borrowed=self.borrows(name))

    def lost_to(self, name: str) -> str | None:
        """Who has a node that our claim names: a race that we lost, or an adoption."""
        if self._is_control_plane(name):
            return "a control plane"
        if self._may_take(name):
            return None
        foreign = (
            name in self._observed.fleet.enrolled and not self.borrows(name) and not self._observed.may_be_ours(name)
        )
        return self._rival(name) or ("a member that was added outside Pulumi" if foreign else None)

    def refusals(self, names: Iterable[str]) -> dict[str, Refusal]:
        """Why those of these nodes that cannot join cannot. Most of a fleet is idle and nobody's, and needs no look."""
        return {name: found for name in names if name in self._nodes_to_check and (found := self._refusal(name))}

    @cached_property
    def _nodes_to_check(self) -> frozenset[str]:
        fleet, record = self._observed.fleet, self._observed.record
        claimed = self._cluster.members, self._claimed, self._earlier
        held = fleet.enrolled, fleet.cluster.components, record.owners, record.pools
        return fleet.troubled.union(self._cost.passed_over, self._observed.with_a_held_node, *held, *claimed)

    def _refusal(self, name: str) -> Refusal | None:
        fleet = self._observed.fleet
        if self._is_control_plane(name):
            return Refusal("in the control plane")
        if self.is_ours_or_adopted(name):
            return None
        if name in fleet.enrolled and (name in self._cluster.releasing or name in self._observed.record.abandoned):
            return Refusal("leaving the cluster")
        if rival := self._rival(name):
            return Refusal(rival)
        if name in fleet.enrolled and not self.borrows(name):
            return Refusal("in the cluster already, and free only to a pool with adopt=True")
        if name not in fleet.nodes or (fleet.down(name) and not fleet.nodes[name].unfit):
            return Refusal("down")
        if unfit := fleet.nodes[name].unfit:
            return Refusal(unfit[0], quote(unfit[1]) if unfit[1] else "")
        if (reservation := self._cost.passed_over.get(name)) and not self.borrows(name):
            return Refusal(self._cost.in_words(reservation), reserved_later=True)
        if self._spec.busy_nodes == "refuse" and self.cost(name)[0]:
            jobs = fleet.describe_jobs([name]) if fleet.jobs_on([name]) else ""
            return Refusal("running batch jobs", jobs, busy=True)
        if name in self._observed.with_a_held_node and (node := self._observed.node(name)):
            return Refusal("kept by a finalizer on an earlier Node", some(node.finalizers, 3))
        if not labels.is_dns_name(self._observed.node_names.of(name)):
            return Refusal("named as no Kubernetes Node can be")
        return None

    def cost(self, name: str) -> tuple[bool, bool, bool, float]:
        """Idle before busy, and a worker that the cluster has before one more from the batch fleet."""
        return self._cost.of(name, borrowed=name in self._nodes_to_check and self.borrows(name))

    def is_ours_or_adopted(self, name: str) -> bool:
        in_cluster = name in self._observed.fleet.enrolled and name not in self._earlier
        return in_cluster and (self._holds(name) or self._may_take(name))

    def takes(self, members: Iterable[str]) -> dict[str, str]:
        """Whom each node is taken from, or "" for nobody. That is all that applying the claim may take."""
        return {name: self._holder(name) or "" for name in sorted(members) if self._may_take(name)}

    def borrows(self, name: str) -> bool:
        """Whether the node is a worker of the cluster's scope, which a pool only labels."""
        observed, claimed = self._observed, self._claimed.get(name)
        owner = observed.record.owners.get(name)
        if owner is not None and owner in (observed.token, self.agreed.get(name)):
            return name in self._cluster.takes
        if claimed and observed.seen is None and self._cluster.origin == "referenced":
            return claimed.borrowed
        if name in self._cluster.members:
            return not (self._scope_is_nobodys and (self._spec.adopt or self._holds(name)))
        return observed.fleet.cluster.whole_fleet or bool(
            claimed and claimed.borrowed and name in observed.fleet.enrolled
        )

    @cached_property
    def can_enrol(self) -> bool:
        fleet = self._observed.fleet
        single = any(member.role == "single" for member in self._cluster.members.values())
        return not (single or fleet.cluster.whole_fleet) and fleet.abilities.changes_members

    @cached_property
    def _scope_is_nobodys(self) -> bool:
        """Whether the cluster was made by hand, so that its workers can be adopted."""
        record = self._observed.record
        owned = record.cluster is not None or any(holder.home for holder in record.holders.values())
        return self._cluster.origin == "referenced" and not owned and self.can_enrol

    def _is_control_plane(self, name: str) -> bool:
        return name in self._cluster.control_plane and self._cluster.members[name].role != "single"

    def _holds(self, name: str) -> bool:
        return name in self._claimed and not self._claimed[name].borrowed and self._observed.may_be_ours(name)

    def _holder(self, name: str) -> str | None:
        record = self._observed.record
        return record.pools.get(name) if self.borrows(name) else record.owners.get(name)

    def _rival(self, name: str) -> str | None:
        observed, token = self._observed, self._holder(name)
        if token is None or token == observed.token:
            return f"in pool {quote(self._earlier[name])}" if name in self._earlier and token is None else None
        holder = observed.record.holders[token]
        if observed.is_of_this_stack(token):
            return f"in {holder.kind} {quote(holder.name)}"
        guarded = self._spec.adopt and not self._may_have_from(token)
        return f"in {holder}, whose allow_takeover rules this stack out" if guarded else f"in {holder}"

    def _may_have_from(self, token: str) -> bool:
        observed, details = self._observed, self._observed.record.details.holders.get(token)
        return details is None or observed.is_of_this_stack(token) or details.allows_takeover_by(observed.stack)

    def _may_take(self, name: str) -> bool:
        observed, token = self._observed, self._holder(name)
        if name in self._earlier or token == observed.token:
            return False
        if token is not None:
            # From another stack only in the update that switches adopt on, or two pools would fight for ever.
            foreign_pool = observed.record.holders[token].kind == "pool" and not observed.is_of_this_stack(token)
            return self._may_have_from(token) and (token == self.agreed.get(name) or (self.adopting and foreign_pool))
        nobodys = name in observed.fleet.enrolled and not self.borrows(name)
        return nobodys and (name in self.agreed or (self._spec.adopt and name not in self._cluster.releasing))
