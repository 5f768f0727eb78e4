"""One stack: its previews, its updates, its state and its lock."""

import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pulumi_spur_provider.engine import approval
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX

from .._review.preview import Diagnostic
from .._urns import type_of
from . import checkout
from .command import Failed, Pulumi
from .preview import Preview, Resource, is_ours
from .stopping import Stop, Stopped

_ONLY_OURS = f"--target=**${TYPE_PREFIX}*::**"
_NO_REFRESH = "--refresh=false"  # a project's own options may turn it on
_REMOVAL = f"{TYPE_PREFIX}Removal"


class Outdated(Exception):
    """The stack's state or the project's files have changed since the preview."""


@dataclass(frozen=True)
class State:
    """A stack's exported state. Secrets are in the clear."""

    resources: list[Resource] = field(repr=False)  # an old self that waits for its deletion is one too
    being_deleted: list[str]  # the URNs of those of ours that a killed update or destroy was deleting

    @property
    def outputs(self) -> dict[str, Any]:
        """The stack's outputs."""
        return next((each.outputs for each in self.resources if type_of(each.urn) == "pulumi:pulumi:Stack"), {})


@dataclass
class Update:
    """An update's progress, read from the events that `pulumi up --json` writes one to a line."""

    stdout: IO[bytes]
    variables: Mapping[str, str]
    events: IO[bytes]  # the same file as `stdout`, opened for reading
    approve: Callable[[], bool]
    hear: Callable[[Diagnostic], None]
    may_interrupt: bool = False  # before the engine starts and after it ends, an interrupt would leave the lock behind
    is_refused: bool = False
    has_changed_ours: bool = False
    errors: list[Diagnostic] = field(default_factory=list)
    _unread: bytes = b""

    def poll(self) -> None:
        """Act on the events that have come since the last call."""
        *lines, self._unread = (self._unread + self.events.read()).split(b"\n")
        for line in lines:
            if line.startswith(b"{"):
                self._take(json.loads(line))

    def _take(self, event: dict[str, Any]) -> None:
        if "preludeEvent" in event:  # the update has the lock, and our providers are waiting
            self.may_interrupt = True
            self.is_refused = not self.approve()
            approval.answer(Path(self.variables[approval.ANSWER_FILE]), is_approved=not self.is_refused)
        elif "summaryEvent" in event:
            self.may_interrupt = False
        elif "resourcePreEvent" in event:
            step = event["resourcePreEvent"]["metadata"]
            self.has_changed_ours |= is_ours(step["urn"]) and step["op"] != "same"
        elif "diagnosticEvent" in event and not event["diagnosticEvent"].get("ephemeral"):
            diagnostic = Diagnostic.model_validate(event["diagnosticEvent"])
            (self.errors.append if diagnostic.severity == "error" else self.hear)(diagnostic)


class Stack:
    """The stack that `name` gives, or else the selected one. No command changes which one is selected."""

    def __init__(self, directory: Path, name: str | None, stop: Stop, write: Callable[[str], None]) -> None:
        self._pulumi = Pulumi(directory, stop, write)
        self.name = self._pulumi.run("stack", "--show-name", "-Q", *(["--stack", name] if name else [])).strip()
        self._named = f"--stack={self.name}"
        self._previewed_files: checkout.Checkout = {}

    def preview(self, *, only_ours: bool = False) -> Preview:
        """Preview the program. If it is refused or fails, the preview has `failed` set, and the errors."""
        flags = ["--json", "--show-sames", "--show-replacement-steps", _NO_REFRESH, *[_ONLY_OURS] * only_ours]
        self._previewed_files = checkout.read(self._pulumi.directory)
        try:
            return Preview.model_validate_json(self._pulumi.run("preview", self._named, *flags))
        except ValueError:
            raise SpurError("the preview cannot be read. Check what `pulumi preview --json` writes.") from None
        except Failed as failure:
            with suppress(ValueError):  # it may have failed before it began
                preview = Preview.model_validate_json(failure.stdout)
                if any(each.severity == "error" for each in preview.diagnostics):
                    return preview.model_copy(update={"failed": True})
            raise

    def up(self, preview: Preview, hear: Callable[[Diagnostic], None]) -> bool:
        """Update our resources, and return whether any of them changed. `hear` is given each diagnostic.

        Raise `Outdated` if the state or the files are not those that the preview was made from. It changes nothing.
        """
        flags = ["--yes", "--skip-preview", "--json", "--message=pulumi-spur reconcile", _NO_REFRESH, _ONLY_OURS]
        with tempfile.TemporaryDirectory(prefix="pulumi-spur-") as directory:
            log, variables = Path(directory, "events"), {approval.ANSWER_FILE: str(Path(directory, "answer"))}
            with log.open("wb") as stdout, log.open("rb") as events:
                update = Update(stdout, variables, events, lambda: self._is_as_previewed(preview), hear)
                try:
                    self._pulumi.run("up", self._named, *flags, watcher=update)
                except Failed:
                    if update.is_refused:
                        raise Outdated from None
                    if not update.errors:
                        raise
                    for error in update.errors:
                        hear(error)
                    raise SpurError("the update failed. The next run goes on from here.") from None
        return update.has_changed_ours

    def state(self) -> State:
        """Export the stack's state."""
        deployment = json.loads(self._pulumi.run("stack", "export", self._named, "--show-secrets"))["deployment"] or {}
        operations = deployment.get("pending_operations") or ()
        deleting = [each["resource"]["urn"] for each in operations if each["type"] == "deleting"]
        # To delete a removal is how any update gives nodes back.
        being_deleted = [urn for urn in deleting if is_ours(urn) and type_of(urn) != _REMOVAL]
        return State([Resource.model_validate(each) for each in deployment.get("resources") or ()], being_deleted)

    def is_locked(self) -> bool:
        """Return whether an update has the lock. Without taking it, that shows only in Pulumi Cloud and in file://."""
        try:
            url = json.loads(self._pulumi.run("whoami", "--json")).get("url", "")
            if url.startswith("file://"):
                root = self._pulumi.directory / Path(url.removeprefix("file://").partition("?")[0]).expanduser()
                return any((root / ".pulumi/locks" / self.name).glob("*.json"))
            stacks = json.loads(self._pulumi.run("stack", "ls", "--json"))
        except Failed:
            return False
        parts = self.name.split("/")
        names = (self.name, parts[-1], f"{parts[0]}/{parts[-1]}")  # a list has them as short as can be
        return any(each.get("updateInProgress") for each in stacks if each["name"] in names)

    def _is_as_previewed(self, preview: Preview) -> bool:
        try:
            state = self.state()
            if checkout.read(self._pulumi.directory) != self._previewed_files:
                return False
        except (SpurError, OSError, Stopped):
            return False
        return not state.being_deleted and preview.was_made_from(state.resources)
