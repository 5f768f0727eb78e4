"""Claims from `allocate`, with none of a preview's checks on removals, so that only the gate stands in the way."""

from collections.abc import Sequence
from functools import lru_cache

from pulumi_spur_provider.plan.model.claims import Claim, ClusterClaim, Member, PoolClaim
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.ownership import allocation, renames
from pulumi_spur_provider.plan.syntax.diagnostics import Report

from .programs import CONTROL_PLANE, Pool
from .world import MACHINES, OUR_CLUSTER, THEIR_POOL

_CLUSTER = Declaration("cluster", "k8s", {"nodes": CONTROL_PLANE})
_MEMBERS = {name: Member(machine=machine) for name, machine in MACHINES.items()}
_CLUSTER_CLAIM = ClusterClaim(
    spec=_CLUSTER.spec,
    resource="k8s",
    stack="",
    anchor=OUR_CLUSTER,
    control_plane=(CONTROL_PLANE,),
    kubernetes=True,
    members={CONTROL_PLANE: _MEMBERS[CONTROL_PLANE].but(role="controller")},
)
_POOL_CLAIM = PoolClaim(spec={"name": "pool"}, resource="", stack="", anchor=OUR_CLUSTER, home=OUR_CLUSTER)


class BadProgramError(Exception):
    """It asks for nodes that it cannot have."""


def program_of(pools: Sequence[Pool]) -> Program:
    return Program((_CLUSTER, *(declaration(pool, pool.unknown) for pool in pools)), complete=True)


@lru_cache(maxsize=20_000)
def declaration(pool: Pool, hidden: bool) -> Declaration:
    given = {"name": pool.name, "removal": dict.fromkeys(pool.waives, True), "adopt": pool.adopt}
    selection = {"nodes": list(pool.nodes) or None, "partition": pool.partition or None, "size": pool.size}
    selection["exclude"] = list(pool.exclude) or None
    if not hidden:
        given |= {key: value for key, value in selection.items() if value is not None}
    unknown = frozenset(selection if hidden else ())
    return Declaration("pool", pool.resource, given, unknown, pool.aliases, pool.name, late=pool.late)


def plan_cluster(site: Observation) -> ClusterClaim:
    record = site.record
    left = {name for name in record.abandoned & site.fleet.enrolled if record.owners.get(name) in (None, site.token)}
    releasing = {name: _MEMBERS[name].but(cause="automatic") for name in sorted(left)}
    return _with_fates(_CLUSTER_CLAIM.model_copy(update={"stack": site.stack, "releasing": releasing}), [], site)


def plan_pool(pool: Pool, earlier: Sequence[Claim], site: Observation) -> PoolClaim:
    record, spec = site.record, declaration(pool, False).spec
    is_new = pool.token not in record.holders
    held = frozenset() if is_new else renames.held_by(pool.token, site)
    has_neighbours = record.abandoned or set(record.pools.values()) - {pool.token, THEIR_POOL}
    foreseen = allocation.allocate(site, earlier) if has_neighbours else allocation.Allocation()
    taken = {name for claim in earlier for name in claim.members}
    if pool.size is None and (both := held & pool.matches & taken):
        raise BadProgramError(f"{pool.resource} cannot keep {sorted(both)}")
    offered = {name for name, token in foreseen.dropped.items() if token != pool.token} - taken
    inherited = renames.inheritance(spec, foreseen.deleted, site) & offered if is_new and pool.adopt else set()
    free = pool.matches - site.fleet.enrolled - site.fleet.troubled - taken
    members = _members(
        pool, (held & pool.matches) - taken, inherited & pool.matches, free, offered & pool.matches, site
    )

    fields = {
        "spec": spec,
        "resource": pool.resource,
        "stack": site.stack,
        "members": {name: _MEMBERS[name] for name in sorted(members)},
        "releasing": {name: _MEMBERS[name].but(dropped_in=1) for name in sorted(held - members)},
        "takes": {name: foreseen.dropped[name] for name in sorted(members & offered)},
        "retained": pool.retained,
        "late": pool.late,
    }
    claim = _POOL_CLAIM.model_copy(update=fields)
    if is_new and foreseen.deleted:
        after, report = allocation.allocate(site, [*earlier, claim]), Report()
        renames.check(claim, after.deleted, after.takers, site, report)
        if report.errors:
            raise BadProgramError(f"{pool.resource} looks like a rename")
    return _with_fates(claim, earlier, site)


def _members(pool: Pool, held, inherited, free, offered, site: Observation) -> set[str]:
    if pool.size is None:
        old = site.record.spec_of(pool.token)
        if old and not allocation.is_edited(declaration(pool, False).spec, old, (), site):
            return set(held)
        if pool.nodes and (missing := pool.matches - held - free - offered):
            raise BadProgramError(f"{pool.resource} cannot take {sorted(missing)}")
        return {*held, *free, *offered}
    details = site.record.details.holders.get(pool.token)
    staying = held - details.releasing if details else held
    members = allocation.shrunk(
        declaration(pool, False).spec, pool.token, dict.fromkeys(sorted(staying)), pool.size, site
    )
    for tier in (held, inherited, free, offered):
        members.update(sorted(tier - members)[: pool.size - len(members)])
    if len(members) < pool.size:
        raise BadProgramError(f"{pool.resource} has too few nodes")
    return members


def _with_fates(claim, earlier: Sequence[Claim], site: Observation):
    """A dropped node with a taker is not due."""
    if not claim.releasing:
        return claim
    takers = allocation.allocate(site, [*earlier, claim]).takers
    releasing = {name: member.but(taker=takers.get(name)) for name, member in claim.releasing.items()}
    return claim.model_copy(update={"releasing": releasing})
