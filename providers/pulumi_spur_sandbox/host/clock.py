"""Simulated time, which passes in ticks: by itself at some speed, or only when it is stepped."""

import math
import threading
import time
from collections.abc import Callable

from pulumi_spur_provider.errors import SpurError

TICK_SECONDS = 30
_STEPPED_PAUSE = 0.01  # real seconds, in which Kubernetes' own controllers get a turn


class Repeater:
    """Calls `work` on a thread, with a pause between calls. What `work` raises ends it, and is raised by `check`."""

    def __init__(self, work: Callable[[], None], rest: float) -> None:
        self._stopping = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(work, rest), daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.check()

    def _run(self, work: Callable[[], None], rest: float) -> None:
        try:
            while not self._stopping.wait(rest):
                work()
        except Exception as error:
            self._error = error


class Clock:
    def __init__(self, speed: float | None, on_tick: Callable[[], None]) -> None:
        if speed is not None and not 0 < speed < math.inf:
            raise SpurError(f"speed is {speed}. Give simulated seconds per real second, above 0, or None to step.")
        self.now = 0
        self.speed = speed
        self._ahead = 0.0
        self._on_tick = on_tick
        self._ticking = threading.RLock()
        self._repeater: Repeater | None = None

    def start(self) -> None:
        if self.speed:
            self._repeater = Repeater(self._step, TICK_SECONDS / self.speed)

    def stop(self) -> None:
        if self._repeater:
            self._repeater.stop()

    def tick(self, count: int) -> None:
        """Return once `count` whole ticks have passed."""
        if not self._repeater:
            for _ in range(count):
                self._step()
            return
        end = self._between_ticks() + count * TICK_SECONDS
        self.pause(count * TICK_SECONDS)
        while self._between_ticks() < end:
            self._repeater.check()
            time.sleep(0.005)

    def pause(self, seconds: float) -> None:
        """Sleep for simulated seconds. A stepped clock returns at once, as the caller may be the one who steps it."""
        time.sleep(seconds / self.speed if self.speed else _STEPPED_PAUSE)

    def seconds(self) -> float:
        """Return simulated seconds from any origin. Unlike `now`, they move between the ticks of a running clock."""
        return time.monotonic() * self.speed if self.speed else self.now

    def date(self) -> int:
        """In Unix seconds. It runs at this machine's pace whatever the speed, or a loan would end as a test began."""
        return int(time.time() + self._ahead)

    def set_date(self, when: float) -> None:
        self._ahead = when - time.time()

    def _between_ticks(self) -> int:
        with self._ticking:
            return self.now

    def _step(self) -> None:
        with self._ticking:
            self.now += TICK_SECONDS
            self._on_tick()
