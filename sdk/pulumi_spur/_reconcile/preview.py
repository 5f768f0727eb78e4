"""A preview with a step for every resource, and what its saved plan adds to that."""

from typing import Any

from pydantic import Field

from pulumi_spur_provider.plan.model import stored

from .._review import preview


class State(preview.State):
    urn: str = ""
    parent: str = ""
    protect: bool = False
    ignore_changes: tuple[str, ...] = Field(default=(), alias="ignoreChanges")
    sources: dict[str, tuple[str, ...] | None] = Field(default={}, alias="propertyDependencies")

    @property
    def options(self) -> dict[str, object]:
        """An update stores these even for a resource that it does not change."""
        return {
            "parent": self.parent,
            "protect": self.protect,
            "retain_on_delete": self.retained,
            "deleted_with": self.deleted_with,
            "ignore_changes": sorted(self.ignore_changes),
        }


class Step(preview.Step):
    old: State = Field(default=State.model_construct(), alias="oldState")
    new: State = Field(default=State.model_construct(), alias="newState")

    @property
    def type(self) -> str:
        return self.urn.split("::", 3)[2].rpartition("$")[2]

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[3]


class Preview(stored.Part):
    steps: tuple[Step, ...] = ()
    diagnostics: tuple[preview.Diagnostic, ...] = ()
    failed: bool = False  # its steps then end where it did
    changed_inputs: dict[str, frozenset[str]] = {}  # by URN. The steps hide whether a secret has changed


def changed_inputs(saved_plan: dict[str, Any]) -> dict[str, frozenset[str]]:
    diffs = {urn: (plan.get("goal") or {}).get("inputDiff") or {} for urn, plan in saved_plan["resourcePlans"].items()}
    return {urn: frozenset(key for keys in diff.values() for key in keys or ()) for urn, diff in diffs.items()}
