"""Calls the real planner with what `resources/claims.py` would hand it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

from pulumi_spur_provider.plan.membership import cluster as cluster_planner
from pulumi_spur_provider.plan.membership import pool as pool_planner
from pulumi_spur_provider.plan.model.changes import CLUSTER, pool_holder
from pulumi_spur_provider.plan.model.claims import ClusterClaim, PoolClaim
from pulumi_spur_provider.plan.model.fleet import Fleet
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.model.program import Declaration, Program
from pulumi_spur_provider.plan.syntax.diagnostics import Report, as_lines
from support.codes import by_code
from support.plans import Neighbours

from .programs import CONTROL_PLANE, Pool
from .world import OUR_CLUSTER, World

CLUSTER_RESOURCE = "k8s"
_FRESH_TOKEN = "fresh-token"


class PlanRefusedError(Exception):
    """The plan has errors, so Pulumi stores nothing of it and the update fails."""

    def __init__(self, resource: str, report: Report) -> None:
        super().__init__(f"{resource}: {as_lines(report.errors)}")
        self.codes = frozenset(by_code(report.errors))


def program_of(pools: Sequence[Pool], world: World, *, complete: bool = True) -> Program:
    """Return the program as the SDK describes it to every resource."""
    cluster = _cluster_declaration(tuple(world.node_names().differing.items()))
    return Program((cluster, *(declaration(pool, pool.unknown) for pool in pools)), complete)


@cache
def _cluster_declaration(node_names: tuple[tuple[str, str], ...]) -> Declaration:
    given = {"node_names": dict(node_names)} if node_names else {}
    return Declaration("cluster", CLUSTER_RESOURCE, {"nodes": CONTROL_PLANE} | given)


@lru_cache(maxsize=20_000)
def declaration(pool: Pool, hidden: bool) -> Declaration:
    given = {"name": pool.name, "removal": dict.fromkeys(pool.waives, True), "adopt": pool.adopt}
    selection = {"nodes": list(pool.nodes) or None, "partition": pool.partition or None, "size": pool.size}
    selection["exclude"] = list(pool.exclude) or None
    if not hidden:
        given |= {key: value for key, value in selection.items() if value is not None}
    unknown = frozenset(selection if hidden else ())
    return Declaration("pool", pool.resource, given, unknown, pool.aliases, pool.name, late=pool.late)


@cache
def first_cluster_claim() -> ClusterClaim:
    """Return the claim that started the cluster, which runs when a history begins."""
    world = World()
    return plan_cluster(None, Observation(Fleet(world.fleet().nodes), OUR_CLUSTER, program=program_of((), world)))


def plan_cluster(before: ClusterClaim | None, observed: Observation) -> ClusterClaim:
    spec, report = observed.program.of_kind("cluster")[0].spec, Report()
    observed = replace(observed, token=OUR_CLUSTER, resource=CLUSTER_RESOURCE, holder=CLUSTER)
    claim = cluster_planner.plan_cluster(spec, before, observed, report)
    if report.errors:
        raise PlanRefusedError(CLUSTER_RESOURCE, report)
    return claim


def plan_pool(
    pool: Pool, before: PoolClaim | None, cluster: ClusterClaim, earlier: Sequence[PoolClaim], observed: Observation
) -> PoolClaim:
    spec, report = declaration(pool, False).spec, Report()
    observed = replace(
        observed, token=pool.token, resource=pool.resource, holder=pool_holder(pool.name), retained=pool.retained
    )
    if before is None:
        _check_lost_token(pool, observed)
    claim = pool_planner.plan_pool(spec, before, Neighbours(cluster, OUR_CLUSTER, tuple(earlier)), observed, report)
    if report.errors:
        raise PlanRefusedError(pool.resource, report)
    return claim


def _check_lost_token(pool: Pool, observed: Observation) -> None:
    """Check that a pool with no state finds its own entry in the owner record, and no other pool's.

    The provider draws a random token for such a pool. A history knows the right one, and goes on with that.
    """
    found = pool_planner.lost_token(pool.name, replace(observed, token=_FRESH_TOKEN))
    expected = pool.token if pool.token in observed.record.holders else None
    assert found == expected, f"{pool.resource} takes the token {found}, and has {expected} on record"
