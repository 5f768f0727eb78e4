"""SIGINT and SIGTERM, as a request that is looked at between steps."""

import signal
import time

POLL_SECONDS = 0.1


class Stopped(Exception):
    pass


class Stop:
    signal = 0

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: setattr(self, "signal", received))

    def raise_if_asked(self) -> None:
        if self.signal:
            raise Stopped

    def sleep_until(self, moment: float) -> None:
        """In short naps, as one of gRPC's threads may be the one that catches the signal."""
        while not self.signal and time.monotonic() < moment:
            time.sleep(POLL_SECONDS)
