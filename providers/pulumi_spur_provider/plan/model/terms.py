"""What a pool's `until` and `schedule` make of its size, at any moment."""

import heapq
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal

from ..specs.loans import Window
from ..specs.specs import PoolSpec
from ..syntax import times
from .stored import Part

_MOST_BOUNDARIES = 1000  # that are looked through for a loan's end


class Term(Part):
    """A size that stands in for the pool's own, for now."""

    size: int
    reason: Literal["expired", "scheduled"]


def in_force(spec: PoolSpec, now: int) -> Term | None:
    if spec.until and times.moment(spec.until) <= now:
        return Term(size=0, reason="expired")
    sizes = [window.size for window in spec.schedule if _is_open(window, spec, now)]
    return Term(size=max(sizes), reason="scheduled") if sizes else None


def size_at(spec: PoolSpec, now: int) -> int | None:
    """None is every match."""
    return term.size if (term := in_force(spec, now)) else spec.size


def boundaries(spec: PoolSpec, now: int) -> Iterator[int]:
    """The later moments at which a window opens or closes, and last the one at which the loan ends."""
    end = times.moment(spec.until) if spec.until else None
    starts = [times.firings(window.start, spec.timezone, now) for window in spec.schedule]
    ends = [(end for _, end in _spans(window, spec, now)) for window in spec.schedule]
    for when, _ in groupby(heapq.merge(*starts, *ends)):
        if end is not None and when >= end:
            break
        yield when
    if end is not None and end > now:
        yield end


def loan_end(spec: PoolSpec, now: int, older: int = 0) -> int | None:
    """By when a node is sure to be due back, if the pool had so many before it. None if never."""
    if spec.schedule and min(spec.size or 0, *(window.size for window in spec.schedule)) <= older:
        for when in islice(boundaries(spec, now), _MOST_BOUNDARIES):
            if (size_at(spec, when) or 0) <= older:
                return when
    return times.moment(spec.until) if spec.until else None


def _is_open(window: Window, spec: PoolSpec, now: int) -> bool:
    return any(start <= now for start, _ in islice(_spans(window, spec, now), 1))


def _spans(window: Window, spec: PoolSpec, now: int) -> Iterator[tuple[int, int]]:
    """The start and end of each time that it has yet to close."""
    for start in times.firings(window.start, spec.timezone, now - window.duration - times.LONGEST_SHIFT):
        if (end := times.later_by(window.duration, start, spec.timezone)) > now:
            yield start, end
