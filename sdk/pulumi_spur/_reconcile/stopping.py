"""SIGINT and SIGTERM, as a request that is looked at between steps."""

import signal
import time

POLL_SECONDS = 0.1


class Stopped(Exception):
    """A signal has asked the command to stop."""


class Stop:
    """Whether a signal has asked the command to stop."""

    signal = 0  # its number, once one has come

    def listen(self) -> None:
        """Begin to catch the signals."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: setattr(self, "signal", received))

    def raise_if_asked(self) -> None:
        """Raise `Stopped` if a signal has come."""
        if self.signal:
            raise Stopped

    def sleep_until(self, moment: float) -> None:
        """Sleep until that moment of the monotonic clock, or until a signal comes."""
        while not self.signal and time.monotonic() < moment:
            time.sleep(POLL_SECONDS)
