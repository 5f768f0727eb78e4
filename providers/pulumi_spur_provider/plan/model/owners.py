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
    """The entry of one cluster or pool in the owner record."""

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
        """The nodes that it owns, and those that it only labels."""
        return self.nodes | self.labelled

    @property
    def in_words(self) -> str:
        """Its name as the source or the target of a step."""
        return pool_holder(self.name) if self.kind == "pool" else CLUSTER


class HolderDetails(SharedPart):
    """The facts about a claim that other resources need, because no `check` gets any state but its own."""

    inputs: dict[str, Any] = {}  # as last applied
    anchor: str = ""  # the token of its stack's cluster or reference, which outlasts a rename of the stack
    retained: bool = False  # it has retain_on_delete
    deleted_with: bool = False  # the program gives it deleted_with
    late: bool = False  # the program declares it late, as inside an `apply`
    releasing: Names = frozenset()  # those of its nodes that its program has dropped
    update: str = ""  # the id of the last update to apply it. An earlier one that is still running stops
    since: dict[int, Names] = {}  # its nodes, by the Unix time at which it got them, where that is known
    dropped_for: dict[str, Names] = {}  # those of `releasing` that `autoscale` or `repair` dropped, by the reason
    why_releasing: dict[str, dict[str, Names]] = {}  # all of `releasing` by cause and reason, for the history
    timers: dict[str, int] = {}  # what each round has found, such as "unhealthy gpu01", to the Unix time of the first
    grew_for: str = ""  # the pods for which `autoscale` last added nodes, in words
    due_back: dict[int, Names] = {}  # its nodes that have notice or that a term has dropped, by when they are due

    def why_dropped(self, name: str) -> str:
        """Return the reason for which it dropped this node. Only those of `autoscale` and `repair` are on record."""
        return next((reason for reason, names in self.dropped_for.items() if name in names), "resized")

    def allows_takeover_by(self, stack: str) -> bool:
        """Return whether its `allow_takeover` lets that stack adopt its nodes. An unknown value allows nobody."""
        takers = self.inputs.get("allow_takeover", True)
        return stack in takers if isinstance(takers, list) else takers is True


class RecordedVolume(SharedPart):
    """A volume that a machine had when it was written off. Its data is there until somebody erases it."""

    name: str
    claim: str = ""  # namespace/name
    path: str | None = None  # its directory, if it is one
    is_lasting: bool = True  # it was somebody's to keep
    is_of_local_path: bool = False
    may_be_shared: bool = True  # other machines may reach its path too

    def describes(self, name: str, path: str | None) -> bool:
        """Return whether this is the volume with that name and path."""
        return (self.name, self.path) == (name, path)


class WriteOff(SharedPart):
    """What Kubernetes knew of a dead machine's disk before its Node was deleted."""

    volumes: tuple[RecordedVolume, ...] = ()
    closed: tuple[str, ...] = ()  # the directories that were root's alone


class Details(SharedDocument):
    """The part of the owner record that is stored under the ConfigMap's key `details.json`."""

    holders: dict[str, HolderDetails] = {}
    removing: dict[str, str] = {}  # by node, the token that is removing it, so that nobody adopts it meanwhile
    removing_until: dict[str, int] = {}  # by node, the API server's Unix time at which a silent remover counts as dead
    abandoned: dict[str, dict[str, Any]] = {}  # by node that a deleted pool could not remove, that pool's policy
    limits: dict[str, Any] = {}  # the cluster's, as last applied
    write_offs: dict[str, WriteOff] = {}  # by node, from its write-off until it leaves the cluster, whoever has it


class OwnerRecord(SharedDocument):
    """Which claim has which node. All the stacks of a cluster share it, and each edit returns a new record."""

    cluster: str | None = None  # the token of the claim that may take the cluster down
    zone_label: str | None = None
    holders: dict[str, Holder] = {}
    details: Details = Details.model_construct(
        holders={}, removing={}, removing_until={}, abandoned={}, limits={}, write_offs={}
    )

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the raw data without what only release 0.1 wrote."""
        return upgrades.owner_record(data)

    @cached_property
    def size_in_bytes(self) -> int:
        """What it takes of its ConfigMap when it is indented, as release 0.2 writes it."""
        return len(self.dump(indent=1, without="details")) + len(self.details.dump(indent=1))

    @cached_property
    def owners(self) -> dict[str, str]:
        """The token of the claim that owns each node."""
        return {name: token for token, holder in self.holders.items() for name in holder.nodes}

    @cached_property
    def pools(self) -> dict[str, str]:
        """The token of the pool that each node is in, whether that pool owns the node or only labels it."""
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
    def written_off(self) -> frozenset[str]:
        """The nodes that their owner's `write_off` lists, and those that were written off by a pool that is deleted."""
        specs = {token: spec for token in self.holders if (spec := self.spec_of(token))}
        listed = (name for token, spec in specs.items() for name in spec.write_off & self.holders[token].nodes)
        return self.abandoned.intersection(self.details.write_offs).union(listed)

    @cached_property
    def since(self) -> dict[tuple[str, str], int]:
        """The Unix time at which a holder got a node, by token and node, where that was recorded."""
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
        """Return these nodes in groups that the holder got at the same time, the newest group first.

        Nodes that it does not have yet are the newest. Nodes with no recorded time are the oldest.
        """
        held = self._nodes_of(token)
        by_time = defaultdict(set)
        for name in names:
            when = self.since.get((token, name), 0) if name in held else math.inf
            by_time[when].add(name)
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
        """Return the pools with nodes that belong to other stacks than this one, whose cluster has this token."""

        def is_of_this_stack(pool: Holder) -> bool:
            return bool(pool.home) and (pool.home == token or pool.stack == stack)

        return [
            holder
            for _, holder in sorted(self.holders.items())
            if holder.kind == "pool" and holder.all_nodes and not is_of_this_stack(holder)
        ]

    def conflicts(self, token: str, holder: Holder, takes: dict[str, str], anchor: str) -> dict[str, Holder]:
        """Return the nodes that this new entry cannot have, each with the holder that has it.

        `takes` gives, for each node that the plan adopts or moves, the token that it expects to take the node from.
        `anchor` identifies the new entry's stack.
        """
        rivals = {name: self.owners.get(name) for name in holder.nodes}
        rivals |= {name: self.pools.get(name) for name in holder.labelled}
        found = {}
        for name, rival in rivals.items():
            if rival is None or rival == token:
                continue
            is_planned = rival == takes.get(name)
            if not is_planned or self._is_withheld_by_another_stack(name, rival, holder, anchor):
                found[name] = self.holders[rival]
        return found

    def _is_withheld_by_another_stack(self, name: str, rival: str, holder: Holder, anchor: str) -> bool:
        """Return whether `rival` is of another stack, and is removing this node or allows no takeover by `holder`.

        Within one stack neither matters, as the run that takes the node also decides both.
        """
        details = self.details.holders.get(rival, HolderDetails())
        if self.details.removing.get(name) != rival and details.allows_takeover_by(holder.stack):
            return False
        # A stack's name can change, and stacks in different backends can share one.
        if details.anchor and anchor:
            return details.anchor != anchor
        return self.holders[rival].stack != holder.stack

    def with_holder(self, token: str, holder: Holder, details: HolderDetails) -> "OwnerRecord":
        """Return the record with this entry added or replaced, and its nodes taken from every other entry."""
        others = self._holders_without_nodes_of(holder)
        if token in self.holders:  # keep the fields that a later release has added
            holder = self.holders[token].model_copy(update=vars(holder))
            details = self.details.holders.get(token, details).model_copy(update=vars(details))
        kept = holder.nodes - details.releasing
        return self.edited(holders=others | {token: holder}).with_details(
            holders=self.details.holders | {token: details},
            removing={name: remover for name, remover in self.details.removing.items() if name not in holder.nodes},
            abandoned={name: policy for name, policy in self.details.abandoned.items() if name not in kept},
        )

    def _holders_without_nodes_of(self, taker: Holder) -> dict[str, Holder]:
        """Return the entries without the nodes that `taker` has.

        Another stack's pool that loses all its nodes has been replaced by `taker`, and so is left out.
        """
        in_takers_pool = taker.all_nodes if taker.kind == "pool" else frozenset()
        found = {}
        for token, holder in self.holders.items():
            nodes, labelled = holder.nodes - taker.nodes, holder.labelled - in_takers_pool
            is_emptied = bool(holder.nodes or holder.labelled) and not (nodes or labelled)
            is_replaced = is_emptied and holder.kind == "pool" and holder.stack != taker.stack
            if not is_replaced:
                found[token] = holder.model_copy(update={"nodes": nodes, "labelled": labelled})
        return found

    def _nodes_of(self, token: str) -> frozenset[str]:
        """Return the nodes that this holder owns or labels. There are none if it has no entry."""
        return self.holders[token].all_nodes if token in self.holders else frozenset()

    def dated(self, token: str, before: "OwnerRecord", now: Callable[[], int]) -> "OwnerRecord":
        """Return the record with the time at which this holder got each of its nodes.

        A node that it had in the record `before` keeps its time. Any other node gets `now()`.
        """
        held_before = before._nodes_of(token)
        by_time = defaultdict(set)
        for name in self.holders[token].all_nodes:
            when = before.since.get((token, name)) if name in held_before else now()
            if when is not None:
                by_time[when].add(name)
        since = {when: frozenset(names) for when, names in by_time.items()}
        details = self.details.holders[token].model_copy(update={"since": since})
        return self.with_details(holders=self.details.holders | {token: details})

    def timed(self, token: str, keys: Iterable[str], before: "OwnerRecord", now: Callable[[], int]) -> "OwnerRecord":
        """Return the record with just these timers running for this holder. One that ran `before` keeps its start."""
        running = before.timers_of(token)
        timers = {key: running[key] if key in running else now() for key in keys}
        details = self.details.holders[token].model_copy(update={"timers": timers})
        return self.with_details(holders=self.details.holders | {token: details})

    def with_due_back(self, token: str, instants: dict[str, int]) -> "OwnerRecord":
        """Return the record with just these nodes of this holder as named by a term, each with when it is due."""
        by_time = defaultdict(set)
        for name, when in instants.items():
            by_time[when].add(name)
        due_back = {when: frozenset(names) for when, names in by_time.items()}
        details = self.details.holders[token].model_copy(update={"due_back": due_back})
        return self.with_details(holders=self.details.holders | {token: details})

    def due_back_of(self, token: str) -> dict[str, int]:
        """Return this holder's nodes that have notice or that a term has dropped, each with when it is due."""
        by_time = self.details.holders[token].due_back if token in self.details.holders else {}
        return {name: when for when, names in by_time.items() for name in names & self._nodes_of(token)}

    def notices_of(self, token: str) -> dict[str, int]:
        """Return this holder's members that have notice, each with the Unix time at which it is due."""
        named = self.due_back_of(token).items()
        return {name: when for name, when in named if name not in self.details.holders[token].releasing}

    def timers_of(self, token: str) -> dict[str, int]:
        """Return this holder's running timers, each with the Unix time of its start."""
        return self.details.holders[token].timers if token in self.details.holders else {}

    def with_removal(self, token: str, name: str, *, under_way: bool, until: int | None = None) -> "OwnerRecord":
        """Return the record with this holder's removal of a node marked as under way, or no longer so.

        `until` is the Unix time at which the mark lapses. Only the node's owner can set one.
        """
        removing = {
            node: remover for node, remover in self.details.removing.items() if (node, remover) != (name, token)
        }
        if not under_way or self.owners.get(name) != token:
            return self.with_details(removing=removing)
        lapses = self.details.removing_until | ({} if until is None else {name: until})
        return self.with_details(removing=removing | {name: token}, removing_until=lapses)

    def without_node(self, token: str, name: str) -> "OwnerRecord":
        """Return the record without this node, if this holder owns it."""
        if self.owners.get(name) != token:
            return self
        holder = self.holders[token].model_copy(update={"nodes": self.holders[token].nodes - {name}})
        abandoned = {node: policy for node, policy in self.details.abandoned.items() if node != name}
        write_offs = {node: each for node, each in self.details.write_offs.items() if node != name}
        record = self.edited(holders=self.holders | {token: holder})
        return record.with_details(abandoned=abandoned, write_offs=write_offs)

    def without_holder(self, token: str | None) -> "OwnerRecord":
        """Return the record without this entry and its details."""
        return self.edited(holders={key: holder for key, holder in self.holders.items() if key != token}).with_details()

    def with_details(self, **changes: Any) -> "OwnerRecord":
        """Return the record with these fields of `details` changed.

        It also drops the details of entries that are gone, and removals by a holder that no longer owns the node.
        """
        details = self.details.model_copy(update=changes)
        removing = {name: token for name, token in details.removing.items() if self.owners.get(name) == token}
        current = {
            "holders": {token: each for token, each in details.holders.items() if token in self.holders},
            "removing": removing,
            "removing_until": {name: until for name, until in details.removing_until.items() if name in removing},
        }
        return self.edited(details=details.model_copy(update=current))

    def edited(self, **changes: Any) -> "OwnerRecord":
        """Return the record with these fields changed."""
        # Not model_copy, which would carry the cached indexes over.
        fields = {name: getattr(self, name) for name in OwnerRecord.model_fields}
        return OwnerRecord.model_construct(**(self.model_extra or {}) | fields | changes)
