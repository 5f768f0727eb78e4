"""What a pool's `until` and `schedule` make of its size, at any moment."""

import heapq
from collections.abc import Iterator
from itertools import groupby, islice

from ..specs.loans import Window
from ..specs.specs import PoolSpec
from ..syntax import times
from .stored import Part

_MOST_BOUNDARIES = 1000  # that are looked through for a loan's end


class Term(Part):
    """A size that stands in for the pool's own, for now."""

    size: int
    reason: str


def after_the_end(spec: PoolSpec, now: int) -> Term | None:
    """Return a size of 0 if `until` has passed."""
    has_passed = spec.until and times.moment(spec.until) <= now
    return Term(size=0, reason="expired") if has_passed else None


def of_open_windows(spec: PoolSpec, now: int) -> Term | None:
    """Return the largest size of the windows that are open, if any is."""
    sizes = [window.size for window in spec.schedule if _is_open(window, spec, now)]
    return Term(size=max(sizes), reason="scheduled") if sizes else None


def in_force(spec: PoolSpec, now: int) -> Term | None:
    """Return the term that `until` or `schedule` sets at this moment, if either does."""
    return after_the_end(spec, now) or of_open_windows(spec, now)


def size_at(spec: PoolSpec, now: int) -> int | None:
    """Return the pool's size at this moment. None is every match."""
    term = in_force(spec, now)
    return term.size if term else spec.size


def boundaries(spec: PoolSpec, now: int) -> Iterator[int]:
    """Yield the later moments at which a window opens or closes, and last the one at which the loan ends."""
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
    """Return the time by which a node that joins now is due back, or None if it never is.

    The pool has `older` nodes before it. Newer nodes go first, so it goes once the size falls to that number.
    """
    windows_take_it = spec.schedule and not spec.autoscale  # under `autoscale`, a window only sets the least size
    if windows_take_it and min(spec.size or 0, *(window.size for window in spec.schedule)) <= older:
        for when in islice(boundaries(spec, now), _MOST_BOUNDARIES):
            if (size_at(spec, when) or 0) <= older:
                return when
    return times.moment(spec.until) if spec.until else None


def _is_open(window: Window, spec: PoolSpec, now: int) -> bool:
    return any(start <= now for start, _ in islice(_spans(window, spec, now), 1))


def _spans(window: Window, spec: PoolSpec, now: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each opening of this window that has not ended yet."""
    for start in times.firings(window.start, spec.timezone, now - window.duration - times.LONGEST_SHIFT):
        if (end := times.later_by(window.duration, start, spec.timezone)) > now:
            yield start, end
