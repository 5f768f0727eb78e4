"""A pool that its terms leave with fewer nodes for now. What needs those is warned of, as nobody made a mistake."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..model.claims import PoolClaim
from ..syntax.diagnostics import Diagnostic, quote, some


def among(pools: Iterable[PoolClaim]) -> frozenset[str]:
    return frozenset(pool.spec.name for pool in pools if pool.is_short_by_term)


def excused(errors: Iterable[Diagnostic], pools: Collection[str]) -> list[Diagnostic]:
    fix = f"The terms of pool {some(map(quote, sorted(pools)))} leave it short for now, and those pods wait for it."
    return [replace(error, severity="warning", fix=fix) for error in errors]
