"""The owner record: which claim may wipe which node. Spur itself remembers no owner."""

from functools import cached_property
from typing import Any, Literal

from ..specs.inputs import Names
from ..syntax.diagnostics import quote
from .stored import Document, Part


class Holder(Part):
    """One claim's entry."""

    kind: Literal["cluster", "pool"]
    name: str
    resource: str
    stack: str
    home: str = ""  # for a pool, the token of the cluster in its own stack
    selects: str = ""  # a pool's selection in words, by which its successor is known even if no member matches today
    nodes: Names = frozenset()
    labelled: Names = frozenset()  # workers of the cluster's scope, which a pool uses and may not wipe

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)} of stack {self.stack}"


class OwnerRecord(Document):
    cluster: str | None = None  # the token of the claim that may take the cluster down
    zone_label: str | None = None
    holders: dict[str, Holder] = {}
    leaving: Names = frozenset()  # down when their pool was deleted; the cluster's claim removes them

    @cached_property
    def owners(self) -> dict[str, str]:
        """Node to token."""
        return {name: token for token, holder in self.holders.items() for name in holder.nodes}

    @cached_property
    def pools(self) -> dict[str, str]:
        """Node to the token of the pool that it is in, whether that owns it or labels it."""
        return {
            name: token
            for token, holder in self.holders.items()
            if holder.kind == "pool"
            for name in holder.nodes | holder.labelled
        }

    def visitors(self, token: str, stack: str) -> list[Holder]:
        """The pools that other stacks have in this cluster."""
        return [
            holder
            for _, holder in sorted(self.holders.items())
            if holder.kind == "pool" and (holder.nodes or holder.labelled)
            if not holder.home or (holder.home != token and holder.stack != stack)
        ]

    def conflicts(self, token: str, holder: Holder, takes: dict[str, str]) -> dict[str, Holder]:
        """The nodes of this entry that another claim has. `takes` names whom a node may be adopted from."""
        rivals = {name: self.owners.get(name) for name in holder.nodes}
        rivals |= {name: self.pools.get(name) for name in holder.labelled}
        return {
            name: self.holders[rival]
            for name, rival in rivals.items()
            if rival is not None and rival not in (token, takes.get(name))
        }

    def with_holder(self, token: str, holder: Holder) -> "OwnerRecord":
        """Enter a claim, and take its nodes from every other. A pool that this empties has been replaced."""
        others = {}
        for key, other in self.holders.items():
            left = {"nodes": other.nodes - holder.nodes, "labelled": other.labelled - holder.labelled}
            if any(left.values()) or not (other.nodes or other.labelled) or other.kind == "cluster":
                others[key] = other.model_copy(update=left)
        return self.edited(holders=others | {token: holder}, leaving=self.leaving - holder.nodes)

    def without_node(self, token: str, name: str) -> "OwnerRecord":
        holder = self.holders.get(token)
        return self.with_holder(token, holder.model_copy(update={"nodes": holder.nodes - {name}})) if holder else self

    def without_holder(self, token: str | None) -> "OwnerRecord":
        return self.edited(holders={key: holder for key, holder in self.holders.items() if key != token})

    def edited(self, **changes: Any) -> "OwnerRecord":
        # Not model_copy, which would carry the cached indexes over.
        fields = {name: getattr(self, name) for name in OwnerRecord.model_fields}
        return OwnerRecord.model_construct(**fields | changes)
