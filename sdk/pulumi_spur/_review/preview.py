"""What `pulumi preview --json` writes. It has no step for a resource that does not change."""

import re
from collections import Counter
from typing import Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from pulumi_spur_provider.config import files
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model import stored
from pulumi_spur_provider.plan.model.claims import Claim
from pulumi_spur_provider.plan.specs.inputs import explain
from pulumi_spur_provider.plan.syntax import positions
from pulumi_spur_provider.plan.syntax.diagnostics import quote
from pulumi_spur_provider.plan.syntax.hostlist import HostlistError, fold
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX

D = TypeVar("D", bound=stored.Document)
Drops = dict[str, int | None]  # a node, to the revision that dropped it

_PULUMIS_TEXT = ("Previewing ", "Updating ", "warning:", "error:")
_ADVICE = "Give it all that `pulumi preview --json` writes to standard output, and nothing else."
_WRITES = ("create", "update", "replace", "create-replacement")
_DELETES = ("delete", "replace", "delete-replaced")
_HARMLESS = ("same", "read", "refresh", "remove-pending-replace")
_DROPS = TypeAdapter(Drops)


class State(stored.Part):
    """A resource's state before or after a step."""

    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    dependencies: tuple[str, ...] = ()
    retained: bool = Field(default=False, alias="retainOnDelete")
    deleted_with: str = Field(default="", alias="deletedWith")


class Step(stored.Part):
    """One operation of Pulumi's on one resource."""

    op: str
    urn: str
    old: State = Field(default=State.model_construct(), alias="oldState")
    new: State = Field(default=State.model_construct(), alias="newState")

    @property
    def kind(self) -> str:
        """The kind of our resource, such as `PoolClaim`. It is empty for anyone else's."""
        found = re.search(rf"[$:]{re.escape(TYPE_PREFIX)}(\w+)::", self.urn)
        return found[1] if found else ""

    @property
    def component(self) -> str:
        """The name in the program of the resource's parent. A child's name is that and one more word."""
        return self.urn.split("::", 3)[-1].rpartition("-")[0]

    @property
    def family(self) -> tuple[str, str]:
        """A key that the children of one cluster or pool share: the types above them, and the component's name."""
        return self.urn.rpartition("$")[0], self.component

    @property
    def writes(self) -> bool:
        return self.op in _WRITES

    @property
    def deletes(self) -> bool:
        return self.op in _DELETES

    def document(self, kind: type[D], properties: dict[str, Any], key: str) -> D | None:
        """Return the stored document under `key`, or None if it is absent, unplanned, unknown or secret."""
        text = properties.get(key)
        if not isinstance(text, str) or not text.startswith("{"):
            return None
        return stored.load(kind, text, f"the preview's {key} of {quote(self.component)}")

    def drops(self) -> Drops:
        """Return the dropped nodes that were on record when this step's old removal was made."""
        try:
            return _DROPS.validate_json(self.old.outputs.get(keys.DROPS, "{}"))
        except ValidationError:
            raise SpurError(f"the preview's {keys.DROPS} of {quote(self.component)} is damaged.") from None

    def claim(self, kind: type[Claim], properties: dict[str, Any]) -> Claim | None:
        """Return the claim in these properties, if it can be read. Refuse one whose node names are damaged."""
        claim = self.document(kind, properties, keys.PLAN)
        try:
            fold((claim.members | claim.releasing) if claim else ())
        except HostlistError as error:
            raise SpurError(f"the preview's plan of {quote(self.component)} is damaged: {error}") from None
        return claim


class Diagnostic(stored.Part):
    """A message that Pulumi has logged."""

    severity: str = ""
    message: str = ""
    urn: str = ""

    @property
    def is_of_the_stack(self) -> bool:
        return not self.urn or "::pulumi:pulumi:Stack::" in self.urn

    @property
    def may_be_ours(self) -> bool:
        return self.is_of_the_stack or "spur:index:" in self.urn


class Preview(stored.Part):
    steps: tuple[Step, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    summary: dict[str, int] = Field(default={}, alias="changeSummary")

    def of_kind(self, *kinds: str) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds]

    @property
    def operations(self) -> dict[str, int]:
        """Pulumi's count of changed resources. Replaced removals are left out, as a review names their wipes."""
        counts = Counter({op: number for op, number in self.summary.items() if op not in ("same", "read")})
        replaced = Counter(step.op for step in self.of_kind("Removal") if "replace" in step.op)
        return dict(sorted((counts - replaced).items()))

    def children(self, kind: str) -> list[tuple[Step | None, Step | None]]:
        """Return the claim's and the membership's step, for each `Cluster` or `Pool` in which either changes."""
        claims, memberships = (
            {
                step.family: step
                # Of the three steps that a replacement may be shown as, the one called `replace` has both states.
                for step in sorted(self.of_kind(kind + part), key=lambda step: (step.op == "replace", step.writes))
                if step.writes or step.op == "delete"
            }
            for part in ("Claim", "Membership")
        )
        return [(claims.get(key), memberships.get(key)) for key in sorted(claims.keys() | memberships)]


def parse(text: str, what: str) -> Preview:
    """Parse a preview, and refuse anything that is not a whole one. `what` names it in errors."""
    start = text.lstrip()[:200]
    if not start:
        raise SpurError(f"{what} is empty, so Pulumi may have failed before it began. {_ADVICE}")
    if start.startswith(_PULUMIS_TEXT):
        raise SpurError(f"{what} begins with {quote(start.splitlines()[0])}, which is no preview's JSON. {_ADVICE}")
    if not start.startswith("{"):  # it is not quoted, as it could be a token file
        where = positions.of_index(text, len(text) - len(text.lstrip()))
        raise SpurError(f"{what} does not begin as a preview's JSON does{where}. {_ADVICE}")
    try:
        data = files.parse_json(text, what)
    except SpurError as error:
        raise SpurError(f"{error}. {_ADVICE}") from None
    # Pulumi leaves out whatever is empty, so the preview of an empty stack has only its duration.
    if not data.keys() & {"changeSummary", "diagnostics"} and data.keys() != {"duration"}:
        raise SpurError(f"{what} is not a whole preview: it has no changeSummary. {_ADVICE}")
    try:
        preview = Preview.model_validate(data)
    except ValidationError as invalid:
        raise SpurError(f"{what} is not a preview: {explain(Preview, invalid.errors()[0])} {_ADVICE}") from None
    for step in preview.steps:
        if step.kind and step.op not in _WRITES + _DELETES + _HARMLESS:  # passing over it could hide a wipe
            raise SpurError(f"{what} has the operation {quote(step.op)} on {quote(step.component)}, which is unknown.")
    return preview
