"""What a pool's `until` and `schedule` make of its size, at any moment."""

import heapq
from collections.abc import Iterator
from itertools import groupby, islice, takewhile

from ..specs.loans import Window
from ..specs.specs import PoolSpec
from ..syntax import times
from .stored import Part

_MOST_BOUNDARIES = 1000  # that are looked through for a loan's end
_MOST_AHEAD = 100  # the same for a notice. Every plan looks through these, also if the size never falls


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


def falls(spec: PoolSpec, now: int) -> Iterator[tuple[int, int]]:
    """Yield each later moment at which a term takes nodes, with the size that it leaves. It may not see far ahead."""
    windows_take_nodes = not spec.autoscale and any(window.size != spec.size for window in spec.schedule)
    if not windows_take_nodes:
        if spec.until and times.moment(spec.until) > now:
            yield times.moment(spec.until), 0
        return
    yield from (
        (when, after) for when, before, after in islice(_sizes_around(spec, now), _MOST_AHEAD) if after < before
    )


def last_fall(spec: PoolSpec, now: int) -> int:
    """Return the last moment at which the terms lowered the size, or `now` if that cannot be found."""
    if spec.until and after_the_end(spec, now):
        return times.moment(spec.until)
    for days in (1, 8, 32, 367):
        passed = _passed(spec, now - days * times.DAY, now)
        if passed is None:
            break
        if fell := [when for when, before, after in passed if after < before]:
            return fell[-1]
    return now


def due_anew(spec: PoolSpec, due: int, now: int) -> int:
    """Return since when a node that fell due at `due` has been so. It starts anew if the size rose and fell again."""
    passed = _passed(spec, due, now)
    if passed is None:
        return now
    has_risen = False
    for when, before, after in passed:
        has_risen |= after > before
        if has_risen and after < before:
            due = when
    return due


def _sizes_around(spec: PoolSpec, start: int) -> Iterator[tuple[int, int, int]]:
    """Yield the next boundaries after `start`, each with the size before it and the size after it."""
    before = size_at(spec, start) or 0
    for when in islice(boundaries(spec, start), _MOST_BOUNDARIES):
        after = size_at(spec, when) or 0
        yield when, before, after
        before = after


def _passed(spec: PoolSpec, start: int, now: int) -> list[tuple[int, int, int]] | None:
    """Return what `_sizes_around` gives from `start` until `now`, or None if that is too much to look through."""
    found = list(takewhile(lambda each: each[0] <= now, _sizes_around(spec, start)))
    return found if len(found) < _MOST_BOUNDARIES else None


def _is_open(window: Window, spec: PoolSpec, now: int) -> bool:
    return any(start <= now for start, _ in islice(_spans(window, spec, now), 1))


def _spans(window: Window, spec: PoolSpec, now: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each opening of this window that has not ended yet."""
    for start in times.firings(window.start, spec.timezone, now - window.duration - times.LONGEST_SHIFT):
        if (end := times.later_by(window.duration, start, spec.timezone)) > now:
            yield start, end
