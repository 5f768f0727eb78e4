"""The owner record: which claim may wipe which node. Spur itself remembers no owner."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal

from ..specs import inputs
from ..specs.inputs import Names
from ..specs.loans import Limits
from ..specs.specs import ClusterSpec, MembershipSpec, PoolSpec, Removal
from ..syntax.diagnostics import quote
from . import upgrades
from .changes import CLUSTER, pool_holder
from .stored import NewerFormatError, SharedDocument, SharedPart


class Holder(SharedPart):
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

    @property
    def all_nodes(self) -> frozenset[str]:
        return self.nodes | self.labelled

    @property
    def in_words(self) -> str:
        return pool_holder(self.name) if self.kind == "pool" else CLUSTER


class HolderDetails(SharedPart):
    """What other resources need to know of a claim, as no `check` gets any state but its own."""

    inputs: dict[str, Any] = {}  # as last applied
    anchor: str = ""
    retained: bool = False
    deleted_with: bool = False
    late: bool = False
    releasing: Names = frozenset()  # those of its nodes that its program has dropped
    update: str = ""  # the id of the last update to apply it. An earlier one that is still running stops
    since: dict[int, Names] = {}  # its nodes, by the Unix time at which it got them. The first release noted none

    def allows_takeover_by(self, stack: str) -> bool:
        takers = self.inputs.get("allow_takeover", True)
        return stack in takers if isinstance(takers, list) else takers is True


class Details(SharedDocument):
    """It has a key of its own in the ConfigMap, as the first release drops what it does not know of the other."""

    holders: dict[str, HolderDetails] = {}
    removing: dict[str, str] = {}  # node to the token that is removing it now, so that nobody adopts it meanwhile
    removing_until: dict[str, int] = {}  # and the API server's Unix time at which that run, if silent, counts as dead
    abandoned: dict[str, dict[str, Any]] = {}  # a node that its deleted pool could not remove, to that pool's policy
    limits: dict[str, Any] = {}  # the cluster's, as last applied


class OwnerRecord(SharedDocument):
    cluster: str | None = None  # the token of the claim that may take the cluster down
    zone_label: str | None = None
    holders: dict[str, Holder] = {}
    leaving: Names = frozenset()  # always empty: `upgrades.owner_record` moves these to `details.abandoned`
    details: Details = Details.model_construct(holders={}, removing={}, removing_until={}, abandoned={}, limits={})

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the raw data without what only release 0.1 wrote."""
        return upgrades.owner_record(data)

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

    @property
    def abandoned(self) -> frozenset[str]:
        """The nodes of deleted pools, which the cluster's claim removes."""
        return frozenset(self.details.abandoned)

    @property
    def dropped(self) -> frozenset[str]:
        """The nodes that an earlier update dropped, and that have not gone yet."""
        return self.abandoned.union(*(each.releasing for each in self.details.holders.values()))

    @cached_property
    def since(self) -> dict[tuple[str, str], int]:
        """A token and a node that it has, to the Unix time at which it got that, where this was noted."""
        return {
            (token, name): when
            for token, details in self.details.holders.items()
            for when, names in details.since.items()
            for name in names & self.holders[token].all_nodes
        }

    def marked_by(self, update: str, tokens: Iterable[str]) -> "OwnerRecord":
        """Return the record with these entries marked as that update's."""
        holders = self.details.holders
        marked = {token: holders[token].model_copy(update={"update": update}) for token in holders.keys() & tokens}
        return self.with_details(holders=holders | marked)

    def newest_first(self, token: str, names: Iterable[str]) -> list[set[str]]:
        """In groups that this holder got together. It is only now getting those that it does not have."""
        has, by_time = self.holders[token].all_nodes if token in self.holders else frozenset(), defaultdict(set)
        for name in names:
            by_time[self.since.get((token, name), 0) if name in has else math.inf].add(name)
        return [by_time[when] for when in sorted(by_time, reverse=True)]

    @cached_property
    def limits(self) -> Limits:
        """The cluster's limits. Asking for them is refused if one is unknown, as growth might break it."""
        if (limits := inputs.read_recorded(Limits, self.details.limits)) is None:
            raise NewerFormatError("the cluster has limits that this release cannot read. Upgrade pulumi-spur.")
        return limits

    def spec_of(self, token: str) -> MembershipSpec | None:
        """Return the inputs that this holder last applied, or None if they are not known.

        They are not known if the entry has no details yet, or has an input that only a later release can read.
        """
        if token not in self.details.holders:
            return None
        if token not in self._specs_read:
            kind = PoolSpec if self.holders[token].kind == "pool" else ClusterSpec
            self._specs_read[token] = inputs.read_recorded(kind, self.details.holders[token].inputs)
        return self._specs_read[token]

    @cached_property
    def _specs_read(self) -> dict[str, MembershipSpec | None]:
        """The answers that `spec_of` has given, by token."""
        return {}

    def policy_of_abandoned(self, name: str) -> Removal:
        """Return the removal policy of the deleted pool that left this node behind.

        A setting that this release does not know is left out, and so waives nothing. The other settings still apply.
        """
        unknown = self.unknown_in_policy_of(name)
        known = {key: value for key, value in self.details.abandoned.get(name, {}).items() if key not in unknown}
        return inputs.read_recorded(Removal, known) or Removal()

    def unknown_in_policy_of(self, name: str) -> list[str]:
        """Return the settings in an abandoned node's policy whose name or value this release does not know."""
        policy = self.details.abandoned.get(name, {})
        return sorted(key for key, value in policy.items() if inputs.read_recorded(Removal, {key: value}) is None)

    def foreign_pools(self, token: str, stack: str) -> list[Holder]:
        """The pools that other stacks have in this cluster."""
        return [
            holder
            for _, holder in sorted(self.holders.items())
            if holder.kind == "pool" and (holder.nodes or holder.labelled)
            if not holder.home or (holder.home != token and holder.stack != stack)
        ]

    def conflicts(self, token: str, holder: Holder, takes: dict[str, str], anchor: str) -> dict[str, Holder]:
        """The nodes of this entry that another claim has. `takes` names whom a node may be taken from."""
        rivals = {name: self.owners.get(name) for name in holder.nodes}
        rivals |= {name: self.pools.get(name) for name in holder.labelled}
        return {
            name: self.holders[rival]
            for name, rival in rivals.items()
            if rival is not None and rival != token
            if rival != takes.get(name) or self._is_withheld_by_another_stack(name, rival, holder, anchor)
        }

    def _is_withheld_by_another_stack(self, name: str, rival: str, holder: Holder, anchor: str) -> bool:
        """It is being removed, or may not be taken over. Within a stack, the run that takes a node decides both."""
        details = self.details.holders.get(rival, HolderDetails())
        if self.details.removing.get(name) != rival and details.allows_takeover_by(holder.stack):
            return False
        # A stack's name can change, and stacks in different backends can share one.
        theirs = details.anchor
        return theirs != anchor if theirs and anchor else self.holders[rival].stack != holder.stack

    def with_holder(self, token: str, holder: Holder, details: HolderDetails) -> "OwnerRecord":
        """Enter a claim, and take its nodes from every other. Another stack's pool that this empties is replaced."""
        in_this_pool = (holder.nodes | holder.labelled) if holder.kind == "pool" else frozenset()
        others = {}
        for key, other in self.holders.items():
            left = {"nodes": other.nodes - holder.nodes, "labelled": other.labelled - in_this_pool}
            emptied = other.kind == "pool" and (other.nodes or other.labelled) and not any(left.values())
            if not emptied or other.stack == holder.stack:
                others[key] = other.model_copy(update=left)
        if token in self.holders:
            holder = self.holders[token].model_copy(update=vars(holder))  # with what a later release has added
            details = self.details.holders.get(token, details).model_copy(update=vars(details))
        kept = holder.nodes - details.releasing
        return self.edited(holders=others | {token: holder}).with_details(
            holders=self.details.holders | {token: details},
            removing={name: remover for name, remover in self.details.removing.items() if name not in holder.nodes},
            abandoned={name: policy for name, policy in self.details.abandoned.items() if name not in kept},
        )

    def dated(self, token: str, before: "OwnerRecord", now: Callable[[], int]) -> "OwnerRecord":
        """With the time at which this holder got each node, which is `now` for those that it did not have `before`."""
        had, by_time = before.holders[token].all_nodes if token in before.holders else frozenset(), defaultdict(set)
        for name in self.holders[token].all_nodes:
            if (when := before.since.get((token, name)) if name in had else now()) is not None:
                by_time[when].add(name)
        since = {when: frozenset(names) for when, names in by_time.items()}
        details = self.details.holders[token].model_copy(update={"since": since})
        return self.with_details(holders=self.details.holders | {token: details})

    def with_removal(self, token: str, name: str, *, under_way: bool, until: int | None = None) -> "OwnerRecord":
        removing = {
            node: remover for node, remover in self.details.removing.items() if (node, remover) != (name, token)
        }
        if not under_way or self.owners.get(name) != token:
            return self.with_details(removing=removing)
        lapses = self.details.removing_until | ({} if until is None else {name: until})
        return self.with_details(removing=removing | {name: token}, removing_until=lapses)

    def without_node(self, token: str, name: str) -> "OwnerRecord":
        if self.owners.get(name) != token:
            return self
        holder = self.holders[token].model_copy(update={"nodes": self.holders[token].nodes - {name}})
        abandoned = {node: policy for node, policy in self.details.abandoned.items() if node != name}
        return self.edited(holders=self.holders | {token: holder}).with_details(abandoned=abandoned)

    def without_holder(self, token: str | None) -> "OwnerRecord":
        return self.edited(holders={key: holder for key, holder in self.holders.items() if key != token}).with_details()

    def with_details(self, **changes: Any) -> "OwnerRecord":
        """Less the details of entries and nodes that are gone, which the first release leaves behind."""
        details = self.details.model_copy(update=changes)
        removing = {name: token for name, token in details.removing.items() if self.owners.get(name) == token}
        current = {
            "holders": {token: each for token, each in details.holders.items() if token in self.holders},
            "removing": removing,
            "removing_until": {name: until for name, until in details.removing_until.items() if name in removing},
        }
        return self.edited(details=details.model_copy(update=current))

    def edited(self, **changes: Any) -> "OwnerRecord":
        # Not model_copy, which would carry the cached indexes over.
        fields = {name: getattr(self, name) for name in OwnerRecord.model_fields}
        return OwnerRecord.model_construct(**(self.model_extra or {}) | fields | changes)
