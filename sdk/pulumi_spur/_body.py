"""Waiting for the end of a program's body, which includes the function that it gives to `pulumi.run`."""

import asyncio

from . import _hooks
from ._engine import Calls

_TICK = 0.05  # seconds
_IDLE_TICKS = 20  # ticks are counted, and not timed, so that code which blocks the event loop does not look idle


class Body:
    """The program's own code, without its `apply`s."""

    def __init__(self, calls: Calls) -> None:
        self.ended_normally = False
        """Whether it has ended, and not with an exception."""
        self._has_ended = False
        self._calls = calls
        self._waits: dict[int, asyncio.Future[None]] = {}
        _hooks.when_body_ends(self._end)

    async def wait(self, declared: int) -> None:
        """Wait until the body has ended, or seems to be waiting for one of our outputs.

        `declared` is the number of clusters and pools so far. After giving up once, we wait again only when it has
        grown.
        """
        await asyncio.sleep(0)
        if self._has_ended:
            return
        if declared not in self._waits:
            self._waits[declared] = asyncio.ensure_future(self._until_ended_or_idle())
        await self._waits[declared]

    async def _until_ended_or_idle(self) -> None:
        """Wait until the body has ended, or has had no call to the engine in flight for a second."""
        idle = 0
        while not self._has_ended and idle < _IDLE_TICKS:
            await asyncio.sleep(_TICK)
            idle = 0 if self._calls.in_flight else idle + 1

    def _end(self, ended_normally: bool) -> None:
        self._has_ended, self.ended_normally = True, ended_normally
