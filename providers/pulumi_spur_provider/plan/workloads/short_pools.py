"""A pool that its terms leave with fewer nodes for now. What needs those is warned of, as nobody made a mistake."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..model.claims import PoolClaim
from ..syntax.diagnostics import Diagnostic, quote, some


def among(pools: Iterable[PoolClaim], *, accepted: bool) -> frozenset[str]:
    """`accepted` says that the pinning or placement is as an earlier update left it.

    Then any schedule counts, as a window that gets its whole size may still get other zones or smaller nodes.
    """
    return frozenset(pool.spec.name for pool in pools if _is_short(pool) or (accepted and pool.spec.schedule))


def _is_short(pool: PoolClaim) -> bool:
    if pool.term and pool.term.reason == "expired":
        return True
    usable = sum(member.state == "member" for member in pool.members.values())
    return any(usable < max(window.size, pool.spec.size or 0) for window in pool.spec.schedule)


def excused(errors: Iterable[Diagnostic], pools: Collection[str]) -> list[Diagnostic]:
    fix = f"The terms of pool {some(map(quote, sorted(pools)))} leave it short for now, and those pods wait for it."
    return [replace(error, severity="warning", fix=fix) for error in errors]
