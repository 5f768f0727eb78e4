"""A round: preview, judge, and apply the saved plan. And one round after another."""

import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.diagnostics import quote, some

from .._review.preview import Diagnostic
from .command import Locked
from .overdue import closing_line
from .preview import Preview
from .stack import Outdated, Stack, State
from .stopping import Stop, Stopped
from .verdict import Verdict, judge

ATTEMPTS = 3
_MOST_NAMED = 20
_RUN_UP_AGAIN = "[removal-takes-another-update]"  # a round does that by itself


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    NEEDS_A_PERSON = 3  # 2 is a wrong command line


class _WipesAreNext(SpurError):
    """An update has created a removal, and only the next one can wipe with it."""


def run(stack: Stack, every: int | None, stop: Stop, write: Callable[[str], None]) -> int:
    """The exit code. A loop outlasts every round, as the next `up` or the end of an outage may put things right."""
    outcome: Exit | None = None
    try:
        while True:
            started = time.monotonic()
            outcome = Round(stack, write).run()
            if every is None:
                return outcome
            stop.sleep_until(started + every)
            stop.raise_if_asked()
    except Stopped:
        write("stopped.")
        return 128 + stop.signal if outcome is None else outcome


class Round:
    def __init__(self, stack: Stack, write: Callable[[str], None]) -> None:
        self._stack, self._write = stack, write
        self._said: set[Diagnostic] = set()
        self._has_updated = False

    def run(self) -> Exit:
        try:
            try:
                return self._update()
            except _WipesAreNext:
                self._write("added what removes nodes, and goes on to the update that uses it.")
                return self._update()
        except Locked:
            self._write("skipped: another update has the stack locked. If that one was killed, run `pulumi cancel`.")
            return Exit.DONE
        except (SpurError, OSError) as error:
            self._write(f"error: {error}")
        return Exit.FAILED

    def _update(self) -> Exit:
        for _ in range(ATTEMPTS):
            with tempfile.TemporaryDirectory(prefix="pulumi-spur-") as directory, suppress(Outdated):
                return self._attempt(Path(directory, "plan.json"))
            self._write("the plan no longer holds, as the stack, the fleet or the time has moved on.")
        raise SpurError(f"gave up after {ATTEMPTS} plans. Nothing was applied that had not been checked.")

    def _attempt(self, plan: Path) -> Exit:
        # Only a whole preview shows other resources, and an edit that reaches ours through one of them.
        whole = self._stack.preview(plan)
        verdict = judge(whole)
        if verdict.obstacles:
            return self._refuse(verdict.obstacles)
        if whole.failed or verdict.due:
            return self._apply(plan, whole, verdict)
        self._say_all(whole)
        return self._conclude(whole.diagnostics, whole, verdict)

    def _apply(self, plan: Path, whole: Preview, of_whole: Verdict) -> Exit:
        state = self._stack.state()
        targets = state.targets(of_whole.left_out)
        ours = self._stack.preview(plan, targets)
        verdict = judge(ours)
        if verdict.left_out:  # new since the whole preview, and this plan would apply it
            raise Outdated
        if obstacles := (*verdict.obstacles, *_interrupted_deletions(state)):
            return self._refuse(obstacles)
        self._say_all(ours)
        if ours.failed:
            raise SpurError("the preview failed, and nothing was changed.")
        if not verdict.due:
            return self._conclude(ours.diagnostics, whole, of_whole)
        for line in verdict.due:
            self._write(f"due: {line}")
        heard: list[Diagnostic] = []

        def hear(diagnostic: Diagnostic) -> None:
            heard.append(diagnostic)
            self._say(diagnostic)

        if not self._stack.up(plan, targets, state, verdict.fingerprints, hear):
            raise SpurError("the update failed. The next run goes on from here.")
        self._has_updated = True
        self._say_what_came_along(verdict, state.outputs, self._stack.state().outputs)
        if verdict.takes_two_updates:
            raise _WipesAreNext("the wipes take another update. The next run goes on from here.")
        return self._conclude(heard, whole, of_whole)

    def _say_what_came_along(self, verdict: Verdict, before: dict[str, object], after: dict[str, object]) -> None:
        outputs = sorted(name for name in before.keys() | after if before.get(name) != after.get(name))
        along = [*(f"provider {name}" for name in verdict.providers), *(f"output {quote(name)}" for name in outputs)]
        if along:
            self._write(f"followed the program, as Pulumi leaves them out of no update: {some(along, _MOST_NAMED)}.")

    def _refuse(self, obstacles: tuple[str, ...]) -> Exit:
        if self._stack.is_locked():  # an update that is under way looks like one that has failed
            raise Locked
        for obstacle in obstacles:
            self._write(f"error: {obstacle}")
        self._write("nothing was changed: this takes a person. Review it with `pulumi preview`, and run `pulumi up`.")
        return Exit.NEEDS_A_PERSON

    def _conclude(self, diagnostics: Iterable[Diagnostic], whole: Preview, verdict: Verdict) -> Exit:
        if verdict.out_of_date:
            self._write(f"left out of date, for `pulumi up`: {some(verdict.out_of_date, _MOST_NAMED)}.")
        if whole.failed:
            self._write("warning: the preview of other resources fails, so more may be out of date.")
        self._write(closing_line(diagnostics, applied=self._has_updated))
        return Exit.DONE

    def _say_all(self, preview: Preview) -> None:
        for diagnostic in preview.diagnostics:
            self._say(diagnostic)

    def _say(self, diagnostic: Diagnostic) -> None:
        """Once, although both a preview and its update say it. What the program prints is left out."""
        severity = diagnostic.severity
        text = diagnostic.message.strip().removeprefix(f"{severity}: ")
        bare = Diagnostic(severity=severity, message=text)
        is_our_warning = severity == "warning" and diagnostic.may_be_ours and not text.endswith(_RUN_UP_AGAIN)
        if (severity == "error" or is_our_warning) and bare not in self._said:
            self._said.add(bare)
            self._write(f"{severity}: {text}")


def _interrupted_deletions(state: State) -> list[str]:
    """Those of a killed destroy, which no preview shows. A killed update or creation shows in the claims."""
    return [f"{quote(urn.split('::', 3)[3])}: its deletion was interrupted." for urn in state.being_deleted]
