"""The file of `reconcile --metrics-file`, for node-exporter's textfile collector."""

import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from pulumi_spur_provider.engine.plain_text import plain

from .._files import replace_file
from .._gauges import Gauge, Readings
from .rounds import Result

# No two files in a directory have one name, so `file` keeps their series apart even while no stack is known.
_LABELS = ("file", "stack")
# Do not reword the help: node-exporter refuses a metric whose help differs between files, as of two releases.
LAST_ROUND = Gauge("pulumi_spur_reconcile_last_round_timestamp_seconds", "When the last round ended.", _LABELS)
LAST_RESULT = Gauge("pulumi_spur_reconcile_last_round_result", "1 for how the last round ended.", (*_LABELS, "result"))
LAST_SUCCESS = Gauge(
    "pulumi_spur_reconcile_last_success_timestamp_seconds", "When a round last succeeded. 0 if none has.", _LABELS
)


class MetricsFile:
    """One stack's file. It is also where the last success is kept between runs. A failure to write only warns."""

    def __init__(self, path: Path, write: Callable[[str], None]) -> None:
        self._path, self._write = path, write
        self._stack = ""  # until Pulumi or the file has named it
        self._last_success = 0.0

    def begin(self, stack: str) -> None:
        """Take the stack's name. If the file is not yet this stack's, write that no round has succeeded.

        So a first round that hangs or is killed shows too.
        """
        self._stack = plain(stack)
        earlier, _ = self._read()
        if earlier and earlier != self._stack:
            self._write(f"warning: {self._path} had the metrics of stack {earlier}. Give each stack its own file.")
        if earlier != self._stack:
            self._save(self._readings())

    def record(self, result: Result) -> None:
        """Write that a round has just ended in this way."""
        stack, last_success = self._read()
        now, self._stack = time.time(), self._stack or stack
        if result is Result.SUCCEEDED:
            self._last_success = now
        elif stack == self._stack and last_success <= now:  # a time that is still to come would hide failures
            self._last_success = max(self._last_success, last_success)
        readings, labels = self._readings(), (self._path.name, self._stack)
        readings.add(LAST_ROUND, labels, int(now))
        for each in Result:
            readings.add(LAST_RESULT, (*labels, each.value), each is result)
        self._save(readings)

    def _readings(self) -> Readings:
        readings = Readings()
        readings.add(LAST_SUCCESS, (self._path.name, self._stack), int(self._last_success))
        return readings

    def _read(self) -> tuple[str, float]:
        """Return the stack and the last success that the file has. One that cannot be read has neither."""
        try:
            text = self._path.read_text(encoding="utf-8") if self._path.is_file() else ""
            for family in text_string_to_metric_families(text):
                if family.name == LAST_SUCCESS.name:
                    return family.samples[0].labels["stack"], family.samples[0].value
        except (OSError, ValueError, LookupError):
            pass
        return "", 0

    def _save(self, readings: Readings) -> None:
        try:
            replace_file(self._path, readings.render())
        except OSError as error:
            self._write(
                f"warning: cannot write the metrics to {self._path}: {error.strerror or error}. Rounds go on without "
                "them. Give --metrics-file a file in a directory that exists, and that this user may write to."
            )
