"""One stack, through the Automation API."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from pulumi import automation

from pulumi_spur_provider.engine import checked
from pulumi_spur_provider.errors import SpurError

from .._dynamic import TYPE_PREFIX
from .._review.preview import Diagnostic
from .command import Command
from .preview import Preview, changed_inputs
from .stopping import Stop

_OURS = [f"**${TYPE_PREFIX}*::**"]
_MESSAGE = "pulumi-spur reconcile"
# The engine has only words for these.
_PLAN_VIOLATIONS = ("violates plan", "not allowed by the plan", "expected resource operations", checked.REFUSAL)


class Locked(Exception):
    pass


class Outdated(Exception):
    """The stack, the fleet or the time has moved since the plan was checked."""


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack. Which one is selected is for the checkout's user to say."""


class _Stack(automation.Stack):
    def outputs(self) -> automation.OutputMap:
        return {}  # `up` would fetch them, with their secrets


class Stack:
    def __init__(self, directory: Path, name: str | None, stop: Stop, write: Callable[[str], None]) -> None:
        self._stop, self._command = stop, Command(stop, write)
        self._workspace = _Workspace(str(directory), pulumi_command=self._command)
        named = ["--stack", name] if name else []
        try:
            found = self._command.run(["stack", "--show-name", "-Q", *named], str(directory), {})
        except automation.CommandError:
            raise self._failure() from None
        self.name = found.stdout.strip()
        self._stack = _Stack.select(self.name, self._workspace)

    def preview(self, plan: Path, *, only_ours: bool) -> Preview:
        plan.unlink(missing_ok=True)
        try:
            self._stack.preview(plan=str(plan), target=_OURS if only_ours else None, json=True)
        except automation.ConcurrentUpdateError:
            raise Locked from None
        except automation.CommandError:
            self._stop.raise_if_asked()
            facts: dict[str, Any] = {"failed": True}
        else:
            facts = {"changed_inputs": changed_inputs(json.loads(plan.read_bytes()))}
        self._stop.raise_if_asked()
        try:
            preview = Preview.model_validate(json.loads(self._command.last.stdout) | facts)
        except ValueError:
            raise self._failure() from None
        if preview.failed and not any(each.severity == "error" for each in preview.diagnostics):
            raise self._failure()
        return preview

    def up(self, plan: Path, fingerprints: Collection[str], say: Callable[[Diagnostic], None]) -> bool:
        """Whether it succeeded."""
        errors: list[Diagnostic] = []

        def on_event(event: automation.EngineEvent) -> None:
            if event.prelude_event or event.summary_event:
                self._command.engine_is_running = bool(event.prelude_event)
            elif (found := event.diagnostic_event) and not found.ephemeral:
                diagnostic = Diagnostic(severity=found.severity, message=found.message, urn=found.urn or "")
                (errors.append if found.severity == "error" else say)(diagnostic)

        self._stop.raise_if_asked()
        self._command.engine_is_running = False
        self._workspace.env_vars = checked.environment(fingerprints)
        try:
            self._stack.up(plan=str(plan), target=_OURS, message=_MESSAGE, on_event=on_event, show_secrets=False)
        except automation.ConcurrentUpdateError:
            raise Locked from None
        except automation.CommandError:
            self._stop.raise_if_asked()
            if not errors:
                raise self._failure() from None
            # A violation's own text holds the values of inputs.
            failures = [each for each in errors if not any(words in each.message for words in _PLAN_VIOLATIONS)]
            if len(failures) < len(errors):
                raise Outdated from None
            for failure in failures:
                say(failure)
            return False
        finally:
            self._workspace.env_vars = {}
        return True

    def state(self) -> dict[str, Any]:
        """Its resources and pending operations. It has secrets in the clear."""
        try:
            deployment = self._stack.export_stack().deployment or {}
        except automation.CommandError:
            raise self._failure() from None
        return {key: deployment.get(key) or [] for key in ("resources", "pending_operations")}

    def is_locked(self) -> bool:
        """As far as that shows without taking the lock: in Pulumi Cloud, and in a file:// backend."""
        try:
            if (url := self._workspace.who_am_i().url or "").startswith("file://"):
                root = Path(self._workspace.work_dir, Path(url.removeprefix("file://").partition("?")[0]).expanduser())
                return any((root / ".pulumi/locks" / self.name).glob("*.json"))
            stacks = self._workspace.list_stacks()
        except automation.CommandError:
            return False
        organization, _, short = self.name.split("/") if self.name.count("/") == 2 else ("", "", self.name)
        names = (self.name, short, f"{organization}/{short}")
        return any(each.update_in_progress for each in stacks if each.name in names)

    def _failure(self) -> SpurError:
        """Never its standard output, which may be a state."""
        self._stop.raise_if_asked()
        last = self._command.last
        return SpurError(last.stderr.strip().removeprefix("error: ") or f"pulumi ended with status {last.code}.")
