"""Calling again after a failure that may pass."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def retry(
    call: Callable[[], T],
    *,
    on: type[E],
    when: Callable[[E], bool] = lambda _: True,
    pauses: Iterable[float],
    at_least: Callable[[E], float] = lambda _: 0,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    """Return what `call` returns, calling it again after each of `pauses` (in seconds) while it fails.

    Only an error of type `on` for which `when` holds is retried. Any other, and the last, is raised unchanged.
    `at_least` lengthens a pause to what the error asks for.
    A pause of 0 does not call `sleep`, so a compare-and-swap loop needs no clock.
    """
    for pause in pauses:
        try:
            return call()
        except on as error:
            if not when(error):
                raise
            pause = max(pause, at_least(error))
        if pause:
            sleep(pause)
    return call()
