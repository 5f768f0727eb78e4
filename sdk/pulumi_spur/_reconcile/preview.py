"""What a preview shows: what is due, what needs a person, and what is not ours. Nothing here does I/O.

The providers refuse every edit of an input. This adds what no `check` can see: options, names and deletions.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import Field

from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.syntax.diagnostics import hosts, quote, read_line, some
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX

from .._review import preview
from .._review.preview import Diagnostic
from .._urns import name_of, type_of

_NOUNS = {"ZonePinning": "pinning", "Placement": "placement"}
_OUTAGES = ("unreadable", "kubernetes-unreachable")  # the codes of refusals that may pass by themselves
_REPLACING = ("create-replacement", "replace", "delete-replaced")
_WORK_WITH_NO_PLAN = {  # the words for a change that no claim announces
    "Removal": "finish the removal that an earlier update began",
    "Kubeconfig": "renew its kubeconfig",
    "ZonePinning": "follow its pools",
    "Placement": "follow its pools",
}


class Resource(preview.State):
    """A resource as a preview's step or an exported state has it."""

    urn: str = ""
    parent: str = ""
    modified: str = ""  # when it was last created or updated
    protect: bool = False
    ignore_changes: tuple[str, ...] = Field(default=(), alias="ignoreChanges")

    @property
    def options(self) -> dict[str, object]:
        """The options that an update stores, even for a resource that it does not change."""
        return {
            "parent": self.parent,
            "protect": self.protect,
            "retain_on_delete": self.retained,
            "deleted_with": self.deleted_with,
            "ignore_changes": tuple(sorted(self.ignore_changes)),
        }

    @property
    def version(self) -> tuple[Any, ...]:
        """A value that is another once any update has changed the resource or its options."""
        return self.urn, self.modified, *self.options.values()


class Step(preview.Step):
    """What an update would do to one resource."""

    old: Resource = Field(default=Resource.model_construct(), alias="oldState")
    new: Resource = Field(default=Resource.model_construct(), alias="newState")

    @property
    def is_provider(self) -> bool:
        """Whether the resource is a Pulumi provider, which Pulumi leaves out of no update."""
        return type_of(self.urn).startswith("pulumi:providers:")

    @property
    def subject(self) -> str:
        """The words for the component that one of our resources is a child of, such as `pool "day"`."""
        noun = "pool" if self.family[0].endswith(":NodePool") else _NOUNS.get(self.kind, "cluster")
        return f"{noun} {quote(self.component)}"


class Preview(stored.Part):
    """A preview with a step for every resource, and for each part of a replacement."""

    steps: tuple[Step, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    failed: bool = False  # its steps then end where it did

    def obstacles(self) -> list[str]:
        """Return each thing that needs a person. With any, nothing may be applied."""
        found = list(self._refusals())
        for step in self.steps:
            if step.kind and (why := self._obstacle(step)):
                found.append(f"{step.subject}: {why}")
            elif step.is_provider and "replace" in step.op:
                name = quote(name_of(step.urn))
                found.append(
                    f"provider {name}: the program replaces it, and Pulumi leaves no provider out of an update."
                )
        return list(dict.fromkeys(found))

    def due(self) -> list[str]:
        """Return a line for each of our components that has work, and one for each removal that is created."""
        changing = [step for step in self.steps if step.kind and step.op != "same"]
        added = [f"{step.subject}: add the resource that removes its nodes" for step in changing if step.op == "create"]
        announced = {each.urn: text for each in self.diagnostics for text in with_code([each], "due")}
        lines: dict[str, str] = {}
        for step in changing:
            if step.op != "create":
                words = _WORK_WITH_NO_PLAN.get(step.kind, "bring its state up to date")
                parent = step.new.parent or step.old.parent
                lines.setdefault(parent, announced.get(parent, f"{step.subject}: {words}"))
        return [*added, *lines.values()]

    def out_of_date(self) -> list[str]:
        """Return the resources that a person's `pulumi up` would change, and that `reconcile` leaves alone."""
        left_out = [text.rpartition(": ")[0] for text in with_code(self.diagnostics, "left-out-of-date")]
        others = [step for step in self._others() if step.op == "delete" or not step.is_provider]
        return list(dict.fromkeys([*left_out, *(f"{type_of(step.urn)} {quote(name_of(step.urn))}" for step in others)]))

    def changed_providers(self) -> list[str]:
        """Return the names of the Pulumi providers that the update creates or changes."""
        return [name_of(step.urn) for step in self._others() if step.is_provider and step.op != "delete"]

    def was_made_from(self, resources: Iterable[Resource]) -> bool:
        """Return whether our resources, and the providers that it has a step for, are still as it found them."""
        found = [step.old for step in self.steps if step.old.urn and (step.kind or step.is_provider)]
        urns = {each.urn for each in found}
        now = [each for each in resources if is_ours(each.urn) or each.urn in urns]
        return {each.version for each in found} == {each.version for each in now}

    def _others(self) -> list[Step]:
        return [step for step in self.steps if not step.kind and step.op not in ("same", "read")]

    def _refusals(self) -> Iterator[str]:
        """Yield the errors of our providers, but for outages. A refused plan has no step, so it may hide an edit."""
        for diagnostic in self.diagnostics:
            if diagnostic.severity == "error" and diagnostic.may_be_ours:
                for line in diagnostic.message.splitlines():
                    if (found := read_line(line)) and found[0] not in _OUTAGES:
                        yield line.strip()

    def _obstacle(self, step: Step) -> str | None:
        """Return why this step of one of our resources needs a person, if it does."""
        is_removal = step.kind == "Removal"  # a stack of release 0.2 has none, and each wipe replaces it
        if step.op == "create":
            return None if is_removal else "no update has finished creating it."
        if step.op == "delete":
            return "the program no longer has it."
        if step.op not in ("same", "update") and not (is_removal and step.op in _REPLACING):
            return "it would be replaced, or an update that replaced it did not finish."
        if step.op == "delete-replaced":  # it has no new state
            return None
        return _changed_name_or_options(step) or self._unfinished_removal(step)

    def _unfinished_removal(self, step: Step) -> str | None:
        """Return a refusal if a person's update was to wipe nodes for an edit, and did not get to the end of that.

        The removal's old self is then still in the state. So the preview deletes more old selves than it replaces.
        """
        if step.kind != "Removal" or not (nodes := step.new.inputs.get(keys.WIPES_OF_EDITS)):
            return None
        operations = [each.op for each in self.steps if each.urn == step.urn]
        if operations.count("delete-replaced") <= operations.count("replace"):
            return None
        return f"an edit dropped {hosts(nodes)}, and the update that did so failed or was cancelled in the removal."


def is_ours(urn: str) -> bool:
    """Return whether this is a child of a cluster, a pool, a pinning or a placement."""
    return type_of(urn).startswith(TYPE_PREFIX)


def _changed_name_or_options(step: Step) -> str | None:
    if step.old.urn != step.new.urn:
        return "the program renames it, or gives it another parent."
    changed = [name for name, value in step.new.options.items() if value != step.old.options[name]]
    return f"the program changes the option {some(changed)}." if changed else None


def with_code(diagnostics: Iterable[Diagnostic], *codes: str) -> list[str]:
    """Return the text of each different line that our providers wrote with one of these codes."""
    texts = []
    for each in diagnostics:
        if each.may_be_ours:
            lines = map(read_line, each.message.removeprefix(f"{each.severity}: ").splitlines())
            texts += [text for code, text in filter(None, lines) if code in codes]
    return list(dict.fromkeys(texts))
