"""Timing two things beside each other."""

import gc
import statistics
import time
from collections.abc import Callable

Row = tuple[str, str, str, str]  # the work, ours, what it is beside, and the result


def medians(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """Seconds for each. They take turns, so that a slow spell of the machine hits them alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            result = work()
            taken.append(time.perf_counter() - start)
            del result
    return [statistics.median(taken) for taken in times]


def shown(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.0f} ms"
