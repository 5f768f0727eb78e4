"""Whether a pool can have a node, and if it cannot, why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..model.claims import ClusterClaim, Member, PoolClaim
from ..model.fleet import Machine
from ..model.observation import Observation
from ..specs.specs import PoolSpec
from ..syntax import labels
from ..syntax.diagnostics import hosts, is_or_are, quote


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


class Availability:
    def __init__(
        self,
        spec: PoolSpec,
        before: PoolClaim | None,
        neighbours: Neighbours,
        site: Observation,
        *,
        adopting: bool,
        inherited: Mapping[str, str],
    ) -> None:
        self.adopting = adopting
        self.zone_label = neighbours.cluster.spec.zone_label
        self.enrolled = site.fleet.enrolled
        self._spec, self._site, self._cluster = spec, site, neighbours.cluster
        self._claimed = before.members | before.releasing if before else {}
        self._takes = dict(inherited) | (before.takes if before else {})
        self._earlier = {name: pool.spec.name for pool in neighbours.earlier for name in pool.members}

    def member(self, name: str, machine: Machine, matches: bool) -> Member:
        return Member(machine=machine, zone=machine.zone(self.zone_label), matches=matches, borrowed=self.borrows(name))

    def lost_to(self, name: str) -> str | None:
        """Who has a node that our claim names: a race that we lost, or an adoption."""
        if self._is_control_plane(name):
            return "a control plane"
        if rival := self._rival(name):
            return None if self._may_adopt(name) else rival
        if self._is_stranger(name) and not self._may_adopt(name):
            return "in the cluster by someone else's hand"
        return None

    def refusals(self, names: Iterable[str]) -> dict[str, Refusal]:
        """Why those of these nodes that cannot join cannot. Most of a fleet is idle and nobody's, and needs no look."""
        return {name: refusal for name in names if name in self._notable and (refusal := self._refusal(name))}

    @cached_property
    def _notable(self) -> frozenset[str]:
        fleet, record = self._site.fleet, self._site.record
        claimed = self._cluster.members, self._claimed, self._earlier
        return fleet.troubled.union(fleet.enrolled, fleet.cluster.components, record.owners, record.pools, *claimed)

    def _refusal(self, name: str) -> Refusal | None:
        fleet = self._site.fleet
        if self._is_control_plane(name):
            return Refusal("in the control plane")
        if self.is_ours_or_adopted(name):
            return None
        if rival := self._rival(name):
            return Refusal(rival)
        if name in fleet.enrolled and (name in self._cluster.releasing or name in self._site.record.leaving):
            return Refusal("leaving the cluster")
        if name in fleet.enrolled and not self.borrows(name):
            return Refusal("in the cluster already, and free only to a pool with adopt=True")
        if name not in fleet.nodes or (fleet.down(name) and not fleet.nodes[name].unfit):
            return Refusal("down")
        if unfit := fleet.nodes[name].unfit:
            return Refusal(unfit[0], quote(unfit[1]) if unfit[1] else "")
        if self._spec.busy_nodes == "refuse" and self.cost(name)[0]:
            return Refusal(
                "running batch jobs", fleet.describe_jobs([name]) if fleet.jobs_on([name]) else "", busy=True
            )
        if not labels.is_dns_name(self._site.node_names.of(name)):
            return Refusal("named as no Kubernetes Node can be")
        return None

    def cost(self, name: str) -> tuple[bool, bool]:
        """Idle before busy, and a worker that the cluster has before one more from the batch fleet."""
        if name not in self._notable:
            return False, True
        borrowed = self.borrows(name)
        return not borrowed and self._site.fleet.busy(name), not borrowed

    def is_ours_or_adopted(self, name: str) -> bool:
        if name not in self._site.fleet.enrolled or name in self._earlier:
            return False
        return self._holds(name) or self._may_adopt(name)

    def takes(self, members: Mapping[str, Member]) -> dict[str, str]:
        """Whom each adopted node is taken from. That is all that applying the claim may take."""
        record, token = self._site.record, self._site.token
        return {
            name: record.pools.get(name, "")
            for name in sorted(members)
            if record.pools.get(name) != token and self._may_adopt(name)
        }

    def _is_control_plane(self, name: str) -> bool:
        return name in self._cluster.control_plane and self._cluster.members[name].role != "single"

    def _holds(self, name: str) -> bool:
        claimed = self._claimed.get(name)
        return claimed is not None and not claimed.borrowed and self._site.holds(name, as_cluster=False)

    def borrows(self, name: str) -> bool:
        site, claimed = self._site, self._claimed.get(name)
        owner = site.record.owners.get(name)
        if owner is not None and owner in (site.token, self._takes.get(name)):
            return False
        if claimed and site.objects is None and self._cluster.origin == "referenced":
            return claimed.borrowed
        if name in self._cluster.members:
            return not (self._scope_is_nobodys and (self._spec.adopt or self._holds(name)))
        return site.fleet.cluster.whole_fleet or bool(claimed and claimed.borrowed and name in site.fleet.enrolled)

    @cached_property
    def _scope_is_nobodys(self) -> bool:
        """Whether the cluster was made by hand, so that its workers can be adopted."""
        record = self._site.record
        owned = record.cluster is not None or any(holder.home for holder in record.holders.values())
        return self._cluster.origin == "referenced" and not owned and self.can_enrol

    @cached_property
    def can_enrol(self) -> bool:
        fleet = self._site.fleet
        single = any(member.role == "single" for member in self._cluster.members.values())
        return fleet.abilities.changes_members and not (single or fleet.cluster.whole_fleet)

    def _rival(self, name: str) -> str | None:
        site = self._site
        token = site.record.pools.get(name)
        if token is None and name not in self._cluster.members and not self.borrows(name):
            token = site.record.owners.get(name)
        if token == site.token:
            return None
        if token is not None:
            holder = site.record.holders[token]
            return f"in {holder.kind} {quote(holder.name)}" if holder.stack == site.stack else f"in {holder}"
        return f"in pool {quote(self._earlier[name])}" if name in self._earlier else None

    def _is_stranger(self, name: str) -> bool:
        site = self._site
        return name in site.fleet.enrolled and not self.borrows(name) and not site.holds(name, as_cluster=False)

    def _may_adopt(self, name: str) -> bool:
        site = self._site
        token = site.record.pools.get(name)
        if name in self._earlier or token == site.token:
            return False
        if token is not None:
            # From another stack only in the update that switches adopt on, or two pools would fight for ever.
            return token == self._takes.get(name) or (self.adopting and site.record.holders[token].stack != site.stack)
        nobodys = name not in site.record.owners and name not in self._cluster.releasing
        return self._spec.adopt and nobodys and name in site.fleet.enrolled and not self.borrows(name)
