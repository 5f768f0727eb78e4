"""Waiting for the end of a program's body, which includes the function that it gives to `pulumi.run`."""

import asyncio

from . import _hooks
from ._engine import Calls

_TICK = 0.05  # seconds
_IDLE_TICKS = 20  # Counted, and not timed: code that blocks the event loop is not waiting for us


class Body:
    """The program's own code, without its `apply`s."""

    def __init__(self, calls: Calls) -> None:
        self.is_whole = False
        """Whether it has ended, and not with an exception."""
        self._has_ended = False
        self._calls = calls
        self._waits: dict[int, asyncio.Future[None]] = {}
        _hooks.when_body_ends(self._end)

    async def wait(self, declared: int) -> None:
        """Wait for its end, or until it seems to be waiting for one of our outputs.

        `declared` counts the clusters and pools so far. After giving up, we wait again only once there are more.
        """
        await asyncio.sleep(0)
        if self._has_ended:
            return
        if declared not in self._waits:
            self._waits[declared] = asyncio.ensure_future(self._until_ended_or_idle())
        await self._waits[declared]

    async def _until_ended_or_idle(self) -> None:
        idle = 0
        while not self._has_ended and idle < _IDLE_TICKS:
            await asyncio.sleep(_TICK)
            idle = 0 if self._calls.in_flight else idle + 1

    def _end(self, is_whole: bool) -> None:
        self._has_ended, self.is_whole = True, is_whole
