"""A round, which previews and then applies what is due, and the loop of rounds."""

import time
from collections.abc import Callable, Iterable
from enum import Enum

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.diagnostics import coded, quote, some

from .._review.model import UPKEEP
from .._review.preview import Diagnostic
from .._urns import name_of
from .command import Locked
from .preview import Preview, with_code
from .stack import Outdated, Stack, State
from .stopping import Stop, Stopped

_MOST_UPDATES = 3  # in one round
_MOST_NAMED = 20
_WIPES_COME_NEXT = "removal-takes-another-update"
_OVERDUE = ("node-leaving", "term-postponed")  # a node is dropped and must stay for now, or a term was not applied
_LOGGED_NOTES = (*sorted(UPKEEP), "routine-step")
_MOVED_ON = "the plan no longer holds, as the stack, the fleet or the time has moved on."


class Result(Enum):
    """How a round ended. The values are those of the label `result` in the metrics."""

    SUCCEEDED = "succeeded"
    LOCKED = "locked"  # no success, as under a lock that a killed update left no loan ever ends
    FAILED = "failed"
    NEEDS_A_PERSON = "needs-a-person"
    STOPPED = "stopped"


_EXIT_CODES = {Result.SUCCEEDED: 0, Result.LOCKED: 0, Result.FAILED: 1, Result.NEEDS_A_PERSON: 3}


def run(
    stack: Stack, every: int | None, stop: Stop, write: Callable[[str], None], record: Callable[[Result], None]
) -> int:
    """Run one round, or one every so many seconds until stopped, and return the exit code. `record` gets each result.

    No round ends the loop, as a person's `up` or the end of an outage may put things right.
    """
    code: int | None = None
    try:
        while True:
            started = time.monotonic()
            code = _EXIT_CODES[_run_and_record(Round(stack, write), record)]
            if every is None:
                return code
            stop.sleep_until(started + every)
            stop.raise_if_asked()
    except Stopped:
        write("stopped.")
        return 128 + stop.signal if code is None else code


def _run_and_record(this_round: "Round", record: Callable[[Result], None]) -> Result:
    """Run a round, and record its result even if it raises an error."""
    result = Result.FAILED
    try:
        result = this_round.run()
    except Stopped:
        result = Result.STOPPED
        raise
    finally:
        record(result)
    return result


class Round:
    """One go at applying what is due, and its log."""

    def __init__(self, stack: Stack, write: Callable[[str], None]) -> None:
        self._stack, self._write = stack, write
        self._written: set[str] = set()
        self._has_updated = False

    def run(self) -> Result:
        """Apply what is due, unless something needs a person."""
        try:
            for _ in range(_MOST_UPDATES):
                try:
                    if (outcome := self._attempt()) is not None:
                        return outcome
                    self._write("added what removes nodes, and goes on to the update that uses it.")
                except Outdated:
                    self._write(_MOVED_ON)
            raise SpurError(f"gave up after {_MOST_UPDATES} plans. The next run goes on from here.")
        except Locked:
            self._write("skipped: another update has the stack locked. If that one was killed, run `pulumi cancel`.")
            return Result.LOCKED
        except (SpurError, OSError) as error:
            self._write(f"error: {error}")
            return Result.FAILED

    def _attempt(self) -> Result | None:
        """Preview, and make an update if anything is due. Return None if the wipes need a second update."""
        # Only a whole preview shows other resources, and an edit that reaches ours through one of them.
        whole = ours = self._stack.preview()
        if whole.failed and not whole.obstacles():  # another resource may have ended it early
            ours = self._stack.preview(only_ours=True)
        if obstacles := ours.obstacles():
            return self._refuse(obstacles)
        for diagnostic in ours.diagnostics:
            self._log(diagnostic)
        if ours.failed:
            raise SpurError("the preview failed, and nothing was changed.")
        if not ours.due():
            return self._conclude(ours.diagnostics, whole)
        state = self._stack.state()
        if state.being_deleted:  # by a destroy that was killed, which no preview shows
            return self._refuse(f"{quote(name_of(urn))}: its deletion was interrupted." for urn in state.being_deleted)
        heard = self._update(ours, state)
        return None if with_code(heard, _WIPES_COME_NEXT) else self._conclude(heard, whole)

    def _update(self, preview: Preview, before: State) -> list[Diagnostic]:
        """Make the update, and return its diagnostics. It plans anew, so it may have other work than the preview."""
        heard: list[Diagnostic] = []

        def hear(diagnostic: Diagnostic) -> None:
            heard.append(diagnostic)
            self._log(diagnostic)
            self._log_due(with_code([diagnostic], "due"))

        self._log_due(preview.due())
        if self._stack.up(preview, hear):
            self._has_updated = True
        else:
            self._write(_MOVED_ON)
        old, new = before.outputs, self._stack.state().outputs
        followed = [f"provider {quote(name)}" for name in preview.changed_providers()]
        followed += [f"output {quote(name)}" for name in sorted(old | new) if old.get(name) != new.get(name)]
        if followed:
            self._write(f"followed the program, as Pulumi leaves them out of no update: {some(followed, _MOST_NAMED)}.")
        return heard

    def _refuse(self, obstacles: Iterable[str]) -> Result:
        if self._stack.is_locked():  # an update that is under way looks like one that has failed
            raise Locked
        for obstacle in obstacles:
            self._write(f"error: {obstacle}")
        self._write("nothing was changed. Someone must check the plan with `pulumi preview`, and then run `pulumi up`.")
        return Result.NEEDS_A_PERSON

    def _conclude(self, diagnostics: Iterable[Diagnostic], whole: Preview) -> Result:
        if out_of_date := whole.out_of_date():
            self._write(f"left out of date, for `pulumi up`: {some(out_of_date, _MOST_NAMED)}.")
        if whole.failed:
            self._write("warning: the preview of other resources fails, so more may be out of date.")
        self._write(closing_line(diagnostics, applied=self._has_updated))
        return Result.SUCCEEDED

    def _log(self, diagnostic: Diagnostic) -> None:
        """Write an error, a warning of ours, or a note of `_LOGGED_NOTES`. What the program prints is left out."""
        severity = diagnostic.severity
        is_our_warning = severity == "warning" and diagnostic.may_be_ours
        asks_for_another_update = with_code([diagnostic], _WIPES_COME_NEXT)  # which a round makes by itself
        if severity == "error" or (is_our_warning and not asks_for_another_update):
            self._write_once(f"{severity}: {diagnostic.message.strip().removeprefix(f'{severity}: ')}")
        else:
            for code in _LOGGED_NOTES:
                for text in with_code([diagnostic], code):
                    self._write_once(f"note: {coded(text, code)}")

    def _log_due(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._write_once(f"due: {line}")

    def _write_once(self, line: str) -> None:
        """Write a line unless this round has written it already, as a preview and its update say the same."""
        if line not in self._written:
            self._written.add(line)
            self._write(line)


def closing_line(diagnostics: Iterable[Diagnostic], *, applied: bool) -> str:
    """Return how a round ended. `diagnostics` are those of its update, or of its preview if it made none."""
    overdue = " ".join(text.removesuffix(".") + "." for text in with_code(diagnostics, *_OVERDUE))
    if not overdue:
        return "applied." if applied else "nothing is due."
    return f"{'applied what it could' if applied else 'made no update'}, and still waits: {overdue}"
