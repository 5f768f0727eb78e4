"""Waiting for an API server that is overloaded or restarting."""

import time
from collections.abc import Callable
from http import HTTPStatus
from itertools import chain, repeat
from typing import TypeVar

from ..errors import KubernetesError, SpurError
from ..retry import retry

T = TypeVar("T")

PATIENCE_SECONDS = 30


class Busy(KubernetesError):
    """An answer of 429 or 5xx. After a 5xx, a write may have landed."""

    def __init__(self, message: str, status: int, retry_after: float) -> None:
        super().__init__(message, status)
        self.retry_after = retry_after


class StillBusy(KubernetesError):
    """The API server was still busy when our patience ran out."""


def until_served(call: Callable[[], T], why_over: Callable[[], str | None] = lambda: None) -> T:
    """Return what `call` returns, calling it again for up to 30 s while the server is busy.

    It is called no sooner than the server asks. A cancel, which `why_over` reports, ends the wait.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    was_busy = was_down = False
    tidies_up = why_over() is not None  # a call made after a cancel undoes or finishes a step, so it may wait

    def retry_after(error: KubernetesError) -> float:
        return error.retry_after if isinstance(error, Busy) else 0

    def may_pass(error: KubernetesError) -> bool:
        nonlocal was_busy, was_down
        was_busy |= isinstance(error, Busy)
        was_down |= was_busy and error.is_outage
        # A server that restarts goes on to drop connections, and then forbids everything until it has read its roles.
        is_restarting = was_down and (error.is_outage or error.status == HTTPStatus.FORBIDDEN)
        passing = isinstance(error, Busy) or is_restarting
        return passing and time.monotonic() + retry_after(error) < deadline

    def sleep(seconds: float) -> None:
        time.sleep(seconds)
        if not tidies_up and (why := why_over()):
            raise SpurError(why)

    pauses = chain((0.25, 0.5, 1), repeat(2))
    try:
        return retry(call, on=KubernetesError, when=may_pass, pauses=pauses, at_least=retry_after, sleep=sleep)
    except Busy as error:
        message = f"{str(error).rstrip('.')}. We wait {PATIENCE_SECONDS} s at most for that to pass"
        raise StillBusy(message, error.status) from None
