"""Pools that automatic steps leave with fewer nodes for now. What needs those only warns, as nobody made a mistake."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..model.claims import PoolClaim
from ..syntax.diagnostics import Diagnostic, quote, some


def among(pools: Iterable[PoolClaim], *, accepted: bool) -> frozenset[str]:
    """Return the names of the pools that may lack nodes with nobody at fault.

    `accepted` says that the pinning or placement is as an earlier update left it. Then any pool that is under its size
    counts, and any with a schedule, as a window that gets its whole size may still get other zones or smaller nodes.
    """
    return frozenset(
        pool.spec.name for pool in pools if _is_short_by_its_terms(pool) or (accepted and _may_have_lost_nodes(pool))
    )


def excused(errors: Iterable[Diagnostic], pools: Collection[str]) -> list[Diagnostic]:
    """Return these errors as warnings, which name the pools that are short."""
    fix = f"Pool {some(map(quote, sorted(pools)))} has fewer nodes for now, and those pods wait for it."
    return [replace(error, severity="warning", fix=fix) for error in errors]


def _may_have_lost_nodes(pool: PoolClaim) -> bool:
    return bool(pool.spec.schedule) or len(pool.members) < (pool.size or 0)


def _is_short_by_its_terms(pool: PoolClaim) -> bool:
    """Return whether the pool's loan has ended, or it has fewer nodes than its schedule asks for at some time."""
    if pool.term and pool.term.reason == "expired":
        return True
    usable = sum(member.state == "member" for member in pool.members.values())
    return any(usable < max(window.size, pool.spec.size or 0) for window in pool.spec.schedule)
