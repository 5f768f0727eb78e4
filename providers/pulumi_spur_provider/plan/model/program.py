"""All the clusters, references and pools that the program of this run declares, as far as their inputs are known."""

import json
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

from ..specs import inputs
from ..specs.specs import ClusterSpec, MembershipSpec, PoolSpec
from ..syntax.diagnostics import Report
from .changes import CLUSTER, pool_holder

# Every other input may bear on which nodes are chosen. So a new input is safe before anyone has thought of this list.
_NO_PART_IN_CHOOSING = frozenset(
    (
        *("name", "node_type", "labels", "copy_labels", "taints", "busy_nodes", "reason", "allow_takeover"),
        *("removal", "timeout", "control_plane_replicas", "control_plane_nodes", "zone_label", "node_names"),
        *("manage_kubernetes", "allow_rebuild", "reset_on_delete", "limits"),
    )
)


@dataclass(frozen=True, eq=False)
class Declaration:
    """One cluster, reference or pool, as the program declares it."""

    kind: Literal["cluster", "reference", "pool"]
    resource: str
    given: dict[str, Any] = field(default_factory=dict)
    unknown: frozenset[str] = frozenset()  # the inputs that wait for another resource, or whose changes are ignored
    aliases: tuple[str, ...] = ()
    name: str = ""  # a pool's, in Kubernetes
    late: bool = False  # declared in an `apply`, so that other resources may not see it

    @cached_property
    def spec(self) -> MembershipSpec | None:
        """The spec of its known inputs. None if one is malformed, which its own plan reports."""
        return inputs.parse(PoolSpec if self.kind == "pool" else ClusterSpec, self.given, Report())

    @property
    def holder(self) -> str:
        """Its name as the source or the target of a step."""
        return pool_holder(self.name) if self.kind == "pool" else CLUSTER

    @property
    def choice_is_unknown(self) -> bool:
        """Whether an input that decides which nodes it has is not known."""
        return bool(self.unknown - _NO_PART_IN_CHOOSING)

    def agrees_with(self, planned: MembershipSpec) -> bool:
        """Return whether that spec equals this one in all the inputs that are known."""
        if self.spec is None or type(self.spec) is not type(planned):
            return False
        ours, theirs = (spec.model_dump(mode="json", exclude={*self.unknown}) for spec in (self.spec, planned))
        for dumped in (ours, theirs):  # their order only chose the etcd seed
            dumped["control_plane_nodes"] = sorted((dumped.get("control_plane_nodes") or "").split(","))
        return ours == theirs


@dataclass(frozen=True)
class Program:
    """The declarations of one run, in their order."""

    declarations: tuple[Declaration, ...] = ()
    complete: bool = False  # else its body is still running, and a pool that is absent may yet come

    def of_kind(self, *kinds: str) -> list[Declaration]:
        """Return the declarations of these kinds."""
        return [declaration for declaration in self.declarations if declaration.kind in kinds]

    def declares_late(self, pool_name: str) -> bool:
        """Return whether the pool of this name is declared in an `apply`."""
        return any(each.late and each.name == pool_name for each in self.of_kind("pool"))

    def ends_with(self, holder: str) -> bool:
        """Return whether this holder's claim is the last to be planned, and so knows all the others."""
        return self.complete and [each.holder for each in self.of_kind("cluster", "pool")[-1:]] == [holder]


@lru_cache(maxsize=8)  # every resource sends it
def read(text: str) -> Program:
    """Return the program from the JSON that the SDK sends."""
    document = json.loads(text)
    return Program(tuple(_declaration(**each) for each in document["declarations"]), document["complete"])


def _declaration(inputs: dict[str, str | None], aliases: list[str], **facts: Any) -> Declaration:
    given = {key: json.loads(value) for key, value in inputs.items() if value is not None}
    return Declaration(given=given, unknown=frozenset(inputs.keys() - given.keys()), aliases=tuple(aliases), **facts)
