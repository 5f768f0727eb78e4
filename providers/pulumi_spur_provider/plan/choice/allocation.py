"""One plan for the whole program: which nodes its resources drop, and which resource takes each of those.

Pulumi plans one resource at a time, and shows each only its own state. So the pools that come later are foreseen here,
by calling the chooser with their entries in the owner record.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ..model.changes import CLUSTER, OF_UPKEEP, nodes_of
from ..model.claims import Claim, ClusterClaim, Member, PoolClaim
from ..model.observation import Observation
from ..model.program import Declaration
from ..model.volumes import local_volumes
from ..ownership import entries, renames
from ..selection import selection
from ..specs.specs import ClusterSpec, PoolSpec
from . import chooser, recorded, scope
from .availability import Neighbours
from .offers import Offers
from .pool import Pool
from .staying import Staying, members_that_stay


class Allocation:
    """Who has which node once the whole program is planned. Each part is worked out when it is first read."""

    def __init__(self, observed: Observation, planned: Sequence[Claim], also_deleted: Collection[str] = ()) -> None:
        self._observed, self._planned, self._also_deleted = observed, planned, also_deleted
        self._foreseen: dict[Declaration, tuple[Pool, Staying] | None] = {}

    @cached_property
    def deleted(self) -> tuple[str, ...]:
        """The tokens of this stack's pools that the program no longer declares."""
        observed = self._observed
        return tuple(
            token
            for token in entries.absent_pools(observed)
            if token in self._also_deleted or not entries.may_yet_be_declared(token, observed)
        )

    @cached_property
    def offers(self) -> Offers:
        """The nodes that the program's resources drop."""
        observed, record = self._observed, self._observed.record
        givers = {name: token for token in self.deleted for name in renames.held_by(token, observed)}
        automatic, tied = set[str](), set(record.written_off)
        # The cluster comes last. If it drops a node that a pool labels and drops too, the node's owner is the giver.
        for declared, token in sorted(self._tokens.items(), key=lambda item: item[0].kind == "cluster"):
            dropped = renames.held_by(token, observed).difference(self._kept_by(declared))
            givers |= dict.fromkeys(dropped, token)
            tied |= dropped & declared.spec.write_off if declared.spec else set()
            if dropped and isinstance(declared.spec, PoolSpec):
                unasked = dropped & self._dropped_automatically(declared)
                automatic |= unasked
                tied |= _tied_by_volumes(unasked, declared.spec, observed) | (
                    unasked & self._dropped_in_upkeep(declared)
                )
        if record.cluster and record.cluster in self._tokens.values():
            abandoned = (record.abandoned & observed.fleet.enrolled).difference(record.owners)
            givers |= dict.fromkeys(abandoned, record.cluster)
        return Offers(givers, self.deleted, frozenset(automatic), frozenset(tied))

    @cached_property
    def members(self) -> dict[str, Mapping[str, Member]]:
        """The members that each cluster and pool will have, by its name as a holder.

        A pool whose inputs are not known is left out. Limits are not foreseen, so a pool may yet be held back.
        """
        found: dict[str, Mapping[str, Member]] = {}
        earlier: list[PoolClaim] = []
        for declared in self._declared:
            claim = self._plans.get(declared) or self._foresee(declared, earlier)
            if claim is not None:
                found.setdefault(declared.holder, claim.members)
            if isinstance(claim, PoolClaim):
                earlier.append(claim)
        return found

    @cached_property
    def takers(self) -> dict[str, str]:
        """Each dropped node that another cluster or pool takes, to that one's name as a holder."""
        givers, record = self.offers.givers, self._observed.record
        # A limit may keep an automatic step from taking a node. So a node waits for such a step in one update only.
        waited_once = record.dropped if record.details.limits else frozenset()
        takers: dict[str, str] = {}
        for declared in self._declared if givers else ():
            members = self.members.get(declared.holder)
            kept = self._kept_by(declared)
            for name in givers.keys() & (kept if members is None else members):
                may_be_held_back = name not in kept and members is not None and members[name].cause == "automatic"
                if givers[name] != self._tokens.get(declared) and not (may_be_held_back and name in waited_once):
                    takers.setdefault(name, declared.holder)
        return takers

    @cached_property
    def _declared(self) -> list[Declaration]:
        return self._observed.program.of_kind("cluster", "pool")

    @cached_property
    def _tokens(self) -> dict[Declaration, str]:
        return entries.tokens_of(self._observed)

    @cached_property
    def _plans(self) -> dict[Declaration, Claim]:
        """The claims that are planned already. One that --target has left out of date does not count."""
        by_holder = {claim.in_words: claim for claim in self._planned}
        found = {each: by_holder[each.holder] for each in self._declared if each.holder in by_holder}
        return {each: claim for each, claim in found.items() if each.agrees_with(claim.spec)}

    @property
    def _cluster(self) -> ClusterClaim:
        cluster = self._planned[0]
        assert isinstance(cluster, ClusterClaim), "every pool is planned after its cluster"
        return cluster

    def _kept_by(self, declared: Declaration) -> Collection[str]:
        """Return the nodes that this resource keeps, or has if it is planned. One that is not known keeps all."""
        if claim := self._plans.get(declared):
            return claim.members
        if foreseen := self._pool_and_staying(declared):
            return foreseen[1].members
        if (token := self._tokens.get(declared)) is None:
            return ()
        return renames.held_by(token, self._observed) - self._observed.record.dropped

    def _dropped_automatically(self, declared: Declaration) -> set[str]:
        """Return the nodes that this pool drops, or has dropped, with no edit."""
        if claim := self._plans.get(declared):
            automatic = [change for change in claim.effects.changes if change.cause == "automatic"]
            owned = {name for name, member in claim.releasing.items() if member.cause == "automatic"}
            return owned | nodes_of(automatic, "relabel")
        if (foreseen := self._pool_and_staying(declared)) is None:
            return set()
        pool, staying = foreseen
        drops = staying.dropped | (pool.before.releasing if pool.before else {})
        return {name for name, drop in drops.items() if drop.cause == "automatic"}

    def _dropped_in_upkeep(self, declared: Declaration) -> set[str]:
        """Return the nodes that this pool's `autoscale` or `repair` drops, or has dropped.

        They move to no other pool: an unhealthy node is of no use there, and a spare one stays if a pod lands on it.
        """
        if claim := self._plans.get(declared):
            reasons = {name: member.dropped_for for name, member in claim.releasing.items()}
        elif foreseen := self._pool_and_staying(declared):
            pool, staying = foreseen
            reasons = {name: drop.reason for name, drop in staying.dropped.items()}
            reasons |= pool.facts_under(pool.spec).dropped
        else:
            return set()
        return {name for name, reason in reasons.items() if reason in OF_UPKEEP}

    def _pool_and_staying(self, declared: Declaration) -> tuple[Pool, Staying] | None:
        """Return a pool that is not planned yet, and its members that stay. None if its inputs are not known."""
        if declared not in self._foreseen:
            pool = self._pool(declared)
            self._foreseen[declared] = (pool, members_that_stay(pool)) if pool else None
        return self._foreseen[declared]

    def _pool(self, declared: Declaration) -> Pool | None:
        spec, token = declared.spec, self._tokens.get(declared, "")
        if not isinstance(spec, PoolSpec) or declared.choice_is_unknown:
            return None
        observed = replace(self._observed, token=token, resource=declared.resource, holder=declared.holder)
        before = recorded.with_drops_undone(recorded.last_claim(token, spec, observed), observed) if token else None
        home = None if self._cluster.origin == "referenced" else observed.anchor
        return Pool(spec, before, Neighbours(self._cluster, home), observed)

    def _foresee(self, declared: Declaration, earlier: Sequence[PoolClaim]) -> Claim | None:
        """Return the claim that this resource will make after the `earlier` pools, with only its members filled in."""
        if declared.holder == CLUSTER:
            return self._foresee_cluster(declared)
        if (foreseen := self._pool_and_staying(declared)) is None:
            return None
        pool, staying = foreseen
        pool = replace(pool, neighbours=replace(pool.neighbours, earlier=tuple(earlier)))
        if pool.spec.autoscale or pool.spec.repair:  # what these drop depends on the nodes that earlier pools take
            staying = members_that_stay(pool)
        members = chooser.choose(pool, staying, lambda: self.offers).members
        return PoolClaim.model_construct(spec=pool.spec, resource=declared.resource, stack="", members=members)

    def _foresee_cluster(self, declared: Declaration) -> Claim | None:
        """Return the claim that an edited cluster will make, once an update does not leave it out with --target."""
        spec, stored = declared.spec, self._cluster
        if not isinstance(spec, ClusterSpec) or declared.choice_is_unknown:
            return None
        machines = selection.inventory(self._observed.fleet, stored.releasing, stored.members)
        chosen = scope.choose(spec, stored, machines, self._observed, lambda: self.offers)
        return stored.model_copy(update={"members": chosen.members})


def _tied_by_volumes(names: Collection[str], spec: PoolSpec, observed: Observation) -> set[str]:
    """Return those of a pool's nodes that hold a local volume, which its `removal` does not allow to be lost."""
    if spec.removal.allow_volume_loss:
        return set()
    return {name for name in names if local_volumes(name, names, observed, observed.workloads(spec.removal))}
