"""Pools that automatic steps leave with fewer nodes for now. What needs those only warns, as nobody made a mistake."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..model.claims import PoolClaim
from ..syntax.diagnostics import Diagnostic, Report, quote, some


def among(pools: Iterable[PoolClaim], *, accepted: bool) -> frozenset[str]:
    """Return the names of the pools that may lack nodes with nobody at fault.

    `accepted` says that the pinning or placement is as an earlier update left it. Then any pool that is under its size
    counts, and any that changes by itself, as it may have its whole size in other zones or smaller nodes.
    """
    return frozenset(
        pool.spec.name for pool in pools if _is_short_by_its_terms(pool) or (accepted and _may_have_lost_nodes(pool))
    )


def check_not_autoscaled(pools: Iterable[PoolClaim], report: Report) -> bool:
    """Refuse a pinning or placement on an autoscaled pool, and return whether there is none."""
    if autoscaled := [quote(pool.spec.name) for pool in pools if pool.spec.autoscale]:
        summary = f"pool {some(autoscaled)} has autoscale, so its nodes come and go, and no plan can count on them."
        fix = "Give those pods the pool's own scheduling(), or use a pool with a fixed size."
        report.error(summary, fix, code="pool-is-autoscaled")
    return not autoscaled


def excused(errors: Iterable[Diagnostic], pools: Collection[str]) -> list[Diagnostic]:
    """Return these errors as warnings, which name the pools that are short."""
    fix = f"Pool {some(map(quote, sorted(pools)))} has fewer nodes for now, and those pods wait for it."
    return [replace(error, severity="warning", fix=fix) for error in errors]


def _may_have_lost_nodes(pool: PoolClaim) -> bool:
    return pool.spec.adds_by_itself or len(pool.members) < (pool.size or 0)


def _is_short_by_its_terms(pool: PoolClaim) -> bool:
    """Return whether the pool's loan has ended, or it has fewer nodes than its schedule asks for at some time."""
    if pool.term and pool.term.reason == "expired":
        return True
    usable = sum(member.state == "member" for member in pool.members.values())
    return any(usable < max(window.size, pool.spec.size or 0) for window in pool.spec.schedule)
