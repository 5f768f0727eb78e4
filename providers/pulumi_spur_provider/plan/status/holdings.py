"""Who has each node, since when, why and until when. It needs no program: only Spur and the owner record."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from ..choice import reasons
from ..choice.facts import Due
from ..model import fleet_summary, terms
from ..model.changes import BATCH, CLUSTER, CONTROL_PLANE, Reason
from ..model.observation import Observation
from ..model.owners import Holder
from ..model.stored import NewerFormatError
from ..nodes import due_back, node_objects, readiness
from ..specs import amounts
from ..specs.loans import Limits
from ..specs.specs import MembershipSpec, PoolSpec
from ..syntax import times
from ..syntax.hostlist import natural
from . import upkeep
from .upkeep import Upkeep

Stage = Literal["joining", "member", "leaving", "removing", "written off"]

_DEFAULT_TIMEOUT: int = MembershipSpec.model_fields["timeout"].default
_MOST_BOUNDARIES = 1000  # that are looked through for a change of size


@dataclass(frozen=True, eq=False)
class Entry:
    """A cluster or pool on record, and what its terms come to now."""

    token: str
    holder: Holder
    spec: MembershipSpec | None  # None if another release wrote it
    size: int | None = None  # None is every match
    due: dict[str, Reason] = field(default_factory=dict)  # the nodes that an automatic reason gives back
    next_size: tuple[int, int | None] | None = None  # when its terms next change that, and to what
    due_back: int | None = None  # when it is to have no node. None if never
    upkeep: Upkeep | None = None  # if it has `autoscale` or `repair`
    next_least: tuple[int, int | None] | None = None  # under `autoscale`, when its terms next change its least size
    due_times: dict[str, int] = field(default_factory=dict)  # of the nodes that have notice or are due by a term

    @property
    def pool_spec(self) -> PoolSpec | None:
        """Its inputs, if it is a pool and they are known."""
        return self.spec if isinstance(self.spec, PoolSpec) else None


@dataclass(frozen=True)
class Holding:
    """One node: who has it, since when, and how it is doing."""

    name: str
    holder: str  # in words, such as "batch" or "pool training"
    entry: Entry | None = None
    since: int | None = None
    stage: Stage | None = None  # None in batch, and where the record could not be read
    condition: readiness.Condition | None = None  # None without a kubelet, or without Kubernetes
    is_starting: bool = False  # not Ready yet, and the update that adds it may still be waiting
    waits_for_jobs: bool = False

    @property
    def is_dropped(self) -> bool:
        """Whether it is on its way back to batch."""
        return self.stage in ("leaving", "removing")


@dataclass(frozen=True)
class Partition:
    """One of Spur's partitions, and what is lent from it."""

    name: str
    nodes: int
    gpus: int
    lent: frozenset[str]
    lent_gpus: int
    healthy_in_batch: int
    floor: int | str | None  # as written
    floor_nodes: int | None


@dataclass(frozen=True)
class Holdings:
    """All that `pulumi-spur fleet` shows."""

    observed: Observation
    entries: tuple[Entry, ...]  # the cluster first
    nodes: dict[str, Holding]  # in natural order
    partitions: tuple[Partition, ...]
    limits: Limits | None  # None if they could not be read

    @property
    def is_complete(self) -> bool:
        """Whether the owners are known: the owner record was read, or no cluster runs."""
        return self.observed.seen is not None or not self.observed.fleet.cluster.running


def list_holdings(observed: Observation) -> Holdings:
    """Return who has each node of the fleet, with every entry of the owner record and every partition."""
    record = observed.record
    entries = {token: _entry(token, observed) for token in record.holders}
    held = fleet_summary.holders(observed.fleet, record if observed.seen else None)
    names = sorted(held.keys() | record.owners.keys(), key=natural)
    nodes = {name: _holding(name, held.get(name, BATCH), entries, observed) for name in names}
    try:
        limits = record.limits if observed.seen else None
    except NewerFormatError:
        limits = None
    in_order = sorted(entries.values(), key=lambda each: (each.holder.kind, each.holder.stack, each.holder.name))
    return Holdings(observed, tuple(in_order), nodes, _partitions(nodes, limits or Limits(), observed), limits)


def due_at(when: int, token: str, spec: PoolSpec, observed: Observation) -> Due:
    """Return what the automatic reasons ask at this Unix time of the pool that has this entry in the owner record."""
    return reasons.due(upkeep.facts_at(when, token, spec, observed))


def _entry(token: str, observed: Observation) -> Entry:
    """Return an entry of the owner record. For a pool, work out what is due now and when its terms next change."""
    holder, spec, now = observed.record.holders[token], observed.record.spec_of(token), observed.now
    if not isinstance(spec, PoolSpec):
        return Entry(token, holder, spec)
    state = _upkeep(token, spec, observed) if spec.autoscale or spec.repair else None
    due = state.due if state else due_at(now, token, spec, observed)
    size = due.size_of(spec)
    entry = Entry(token, holder, spec, size, due.nodes, upkeep=state)
    if not spec.has_terms:
        return entry
    entry = replace(entry, due_times=_due_times(token, spec, size, observed))
    change = next((each for each in _later_sizes(spec, now) if each[1] != due.least_of(spec)), None)
    if state and state.is_autoscaled:
        forced = _next_forced_size(spec, size or 0, now)
        return replace(entry, next_size=forced, next_least=change, due_back=terms.loan_end(spec, now))
    if size == 0:
        return replace(entry, next_size=change, due_back=min(now, times.moment(spec.until)) if spec.until else now)
    return replace(entry, next_size=change, due_back=terms.loan_end(spec, now))


def _due_times(token: str, spec: PoolSpec, size: int | None, observed: Observation) -> dict[str, int]:
    """Return the Unix time at which a term takes, or took, each node for which it is known that one does."""
    record, now = observed.record, observed.now
    recorded, dropped = record.due_back_of(token), record.details.holders[token].releasing
    members = record.holders[token].all_nodes - dropped
    due = dropped.intersection(recorded)
    if size == 0 and (not spec.autoscale or terms.after_the_end(spec, now)):
        due |= members
    elif size is not None and size < len(members):
        due |= {name for name, when in recorded.items() if when <= now}
    return {name: when for name, when in recorded.items() if when > now} | due_back.since_when(
        due, token, spec, observed
    )


def _upkeep(token: str, spec: PoolSpec, observed: Observation) -> Upkeep:
    """Return what `autoscale` and `repair` make of a pool. A member that still has time to join is not unhealthy."""
    state, joining = upkeep.find(token, spec, observed), []
    for name in state.faults:
        since = observed.record.since.get((token, name))
        is_new = since is not None and observed.now < since + spec.timeout
        if is_new and _condition(name, observed) in ("never registered", "not Ready"):
            joining.append(name)
    return upkeep.without_joining(state, joining)


def _later_sizes(spec: PoolSpec, now: int) -> Iterator[tuple[int, int | None]]:
    """Yield each later time at which a window opens or closes or the loan ends, with the size that the terms give."""
    return ((when, terms.size_at(spec, when)) for when in islice(terms.boundaries(spec, now), _MOST_BOUNDARIES))


def _next_forced_size(spec: PoolSpec, size: int, now: int) -> tuple[int, int | None] | None:
    """Return when the terms next change an autoscaled pool of this size, and to what. Only `until` can lower it."""
    raised = next(((when, least) for when, least in _later_sizes(spec, now) if (least or 0) > size), None)
    return raised or ((times.moment(spec.until), 0) if spec.until and size else None)


def _holding(name: str, holder: str, entries: dict[str, Entry], observed: Observation) -> Holding:
    """Return who has this node and how far along it is. `holder` is who has it by Spur's list of members."""
    record = observed.record
    if observed.seen is None:
        return Holding(name, holder)
    owner = record.owners.get(name, "")
    # A pool records a node just before it enrols it, and strikes it off just after it has gone.
    if holder == BATCH and (not owner or _is_dropped(name, observed)):
        return Holding(name, BATCH)
    is_clusters = holder in (CLUSTER, CONTROL_PLANE)
    token = record.pools.get(name) or owner or (is_clusters and record.cluster) or ""
    holding = Holding(
        name,
        entries[owner].holder.in_words if holder == BATCH else holder,
        entries.get(token),
        record.since.get((token, name)),
        condition=_condition(name, observed) if holder != BATCH else None,
        waits_for_jobs=node_objects.is_waiting(observed.node(name)),
    )
    if observed.is_written_off(name):
        return replace(holding, stage="written off", condition=None)
    return _with_stage(holding, observed, is_enrolled=holder != BATCH)


def _with_stage(node: Holding, observed: Observation, *, is_enrolled: bool) -> Holding:
    """Return the node with its stage, and with whether the update that adds it may still be waiting for it."""
    details = observed.record.details
    has_not_joined = not is_enrolled or node.condition == "never registered"
    timeout = node.entry.spec.timeout if node.entry and node.entry.spec else _DEFAULT_TIMEOUT
    is_new = node.since is not None and observed.now < node.since + timeout
    is_starting = is_new and (has_not_joined or node.condition == "not Ready")
    is_kept_by_pods = node.entry and node.entry.upkeep and node.name in node.entry.upkeep.kept_by_pods

    stage: Stage = "member"
    if node.name in details.removing and observed.now < details.removing_until.get(node.name, 0):
        stage = "removing"
    elif _is_dropped(node.name, observed) and not is_kept_by_pods:
        stage = "leaving"
    elif node.entry and (node.waits_for_jobs or has_not_joined or is_starting):
        stage = "joining"
    return replace(node, stage=stage, is_starting=is_starting)


def _is_dropped(name: str, observed: Observation) -> bool:
    """Return whether the node's owner has dropped it, or its pool was deleted."""
    record = observed.record
    details = record.details.holders.get(record.owners.get(name, ""))
    return name in record.abandoned or (details is not None and name in details.releasing)


def _condition(name: str, observed: Observation) -> readiness.Condition | None:
    """Return the condition of a member's Node, or None for a control plane that has no kubelet."""
    status = observed.fleet.cluster
    has_kubelet = name not in status.control_plane or status.single
    return readiness.condition(observed.node(name)) if has_kubelet else None


def _partitions(nodes: dict[str, Holding], limits: Limits, observed: Observation) -> tuple[Partition, ...]:
    """Return each partition that has nodes or a floor, with what is lent from it."""
    members: dict[str, list[str]] = {partition: [] for partition in limits.batch_floor}
    for name, machine in observed.fleet.machines.items():
        for partition in machine.partitions:
            members.setdefault(partition, []).append(name)
    fleet, found = observed.fleet, []
    for partition, names in sorted(members.items()):
        lent = frozenset(name for name in names if nodes[name].holder != BATCH)
        healthy = {name for name in names if fleet.nodes[name].is_healthy}
        gpus, lent_gpus = (sum(fleet.machines[name].gpu_count for name in each) for each in (names, lent))
        floor = limits.batch_floor.get(partition)
        least = None if floor is None else amounts.at_least(floor, len(healthy))
        found.append(Partition(partition, len(names), gpus, lent, lent_gpus, len(healthy - lent), floor, least))
    return tuple(found)
