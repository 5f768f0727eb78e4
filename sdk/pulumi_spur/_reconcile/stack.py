"""One stack, through the Automation API."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pulumi import automation

from pulumi_spur_provider.engine import checked
from pulumi_spur_provider.errors import SpurError

from .._review.preview import Diagnostic
from .._urns import TYPE_PREFIX
from .command import Command, Failed
from .preview import Preview
from .stopping import Stop, Stopped

_OURS = f"**${TYPE_PREFIX}*::**"
_REMOVAL = f"{TYPE_PREFIX}Removal"
_REMOVALS = f"**${_REMOVAL}::**"
_ROOT = "pulumi:pulumi:Stack"
_MESSAGE = "pulumi-spur reconcile"
# The engine has only words for these.
_PLAN_VIOLATIONS = ("violates plan", "not allowed by the plan", "expected resource operations", checked.REFUSAL)


class Outdated(Exception):
    """The stack, the fleet or the time has moved since the plan was checked."""


@dataclass(frozen=True)
class State:
    """Of our resources, and the stack's outputs. Secrets are in the clear."""

    resources: list[dict[str, Any]] = field(repr=False)  # one with a pending delete is there twice
    being_deleted: tuple[str, ...]  # URNs, less those of removals: to delete one is how any update gives nodes back
    outputs: dict[str, Any] = field(repr=False)

    def targets(self, left_out: Collection[str]) -> list[str]:
        """Return what an update is to target. A pattern also takes in resources that are not in the state yet."""
        if not left_out:
            return [_OURS]
        return [*sorted({each["urn"] for each in self.resources}.difference(left_out)), _REMOVALS]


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
        self.name = self._command.run(["stack", "--show-name", "-Q", *named], str(directory), {}).stdout.strip()
        self._stack = _Stack.select(self.name, self._workspace)

    def preview(self, plan: Path, targets: list[str] | None = None) -> Preview:
        self._stop.raise_if_asked()
        try:
            text = self._stack.preview(plan=str(plan), target=targets, json=True).stdout
        except Failed as failure:
            with suppress(ValueError):  # it may have failed before it began
                preview = Preview.model_validate_json(failure.stdout)
                if any(each.severity == "error" for each in preview.diagnostics):
                    return preview.model_copy(update={"failed": True})
            raise
        except RuntimeError as error:  # how the Automation API says that it missed the engine's last event
            raise SpurError(f"the preview did not end as expected: {error}.") from None
        try:
            return Preview.model_validate_json(text).with_saved_plan(json.loads(plan.read_bytes()))
        except ValueError:
            raise SpurError("the preview cannot be read. Check what `pulumi preview --json` writes.") from None

    def up(
        self,
        plan: Path,
        targets: list[str],
        state: State,
        fingerprints: Collection[str],
        say: Callable[[Diagnostic], None],
    ) -> bool:
        """Apply a plan that was made from this state, and say whether that succeeded."""
        errors: list[Diagnostic] = []
        approval = plan.with_name("approval.json")

        def on_event(event: automation.EngineEvent) -> None:
            if event.prelude_event:  # the update has the lock, and has yet to touch a resource of ours
                self._command.engine_is_running = True
                checked.answer(approval, fingerprints if self._is_still(state) else None)
            elif event.summary_event:
                self._command.engine_is_running = False
            elif (found := event.diagnostic_event) and not found.ephemeral:
                diagnostic = Diagnostic(severity=found.severity, message=found.message, urn=found.urn or "")
                (errors.append if found.severity == "error" else say)(diagnostic)

        self._stop.raise_if_asked()
        self._command.engine_is_running = False
        self._workspace.env_vars = {checked.VARIABLE: str(approval)}
        try:
            self._stack.up(plan=str(plan), target=targets, message=_MESSAGE, on_event=on_event, show_secrets=False)
        except Failed:
            if not errors:
                raise
            # A violation's own text holds the values of inputs.
            if any(words in error.message for error in errors for words in _PLAN_VIOLATIONS):
                raise Outdated from None
            for error in errors:
                say(error)
            return False
        finally:
            self._workspace.env_vars = {}
        return True

    def state(self) -> State:
        deployment = self._stack.export_stack().deployment or {}
        deleting = [
            each["resource"] for each in deployment.get("pending_operations") or () if each["type"] == "deleting"
        ]
        resources = deployment.get("resources") or []
        outputs = next((each.get("outputs") for each in resources if each["type"] == _ROOT), None)
        being_deleted = tuple(each["urn"] for each in _ours(deleting) if each["type"] != _REMOVAL)
        return State(_ours(resources), being_deleted, outputs or {})

    def is_locked(self) -> bool:
        """As far as that shows without taking the lock: in Pulumi Cloud, and in a file:// backend."""
        try:
            if (url := self._workspace.who_am_i().url or "").startswith("file://"):
                root = Path(self._workspace.work_dir, Path(url.removeprefix("file://").partition("?")[0]).expanduser())
                return any((root / ".pulumi/locks" / self.name).glob("*.json"))
            stacks = self._workspace.list_stacks()
        except Failed:
            return False
        parts = self.name.split("/")
        names = (self.name, parts[-1], f"{parts[0]}/{parts[-1]}")  # a list has them as short as can be
        return any(each.update_in_progress for each in stacks if each.name in names)

    def _is_still(self, state: State) -> bool:
        try:
            return self.state().resources == state.resources
        except (SpurError, OSError, Stopped):
            return False


def _ours(resources: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ours = (each for each in resources if each["type"].startswith(TYPE_PREFIX))
    return sorted(ours, key=lambda each: each["urn"])
