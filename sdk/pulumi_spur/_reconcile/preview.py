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
    pending_deletes: frozenset[str] = frozenset()  # the URNs with an old self that an update failed to delete

    def siblings(self, step: Step, *kinds: str) -> list[Step]:
        """Return the children of the same cluster or pool whose kinds end so, unless the preview ended before them."""
        return [other for other in self.steps if other.kind.endswith(kinds) and other.family == step.family]

    def with_saved_plan(self, saved_plan: dict[str, Any]) -> "Preview":
        plans = saved_plan["resourcePlans"]
        changed = {urn: _changed_inputs(plan) for urn, plan in plans.items()}
        pending = frozenset(urn for urn, plan in plans.items() if _has_pending_delete(plan))
        return self.model_copy(update={"changed_inputs": changed, "pending_deletes": pending})


def _changed_inputs(plan: dict[str, Any]) -> frozenset[str]:
    diff = (plan.get("goal") or {}).get("inputDiff") or {}
    return frozenset(key for keys in diff.values() for key in keys or ())


def _has_pending_delete(plan: dict[str, Any]) -> bool:
    """Return whether more old selves are deleted than this update replaces. A preview's JSON has no step for that."""
    operations: list[str] = plan.get("steps") or []
    return operations.count("delete-replaced") > operations.count("replace")
