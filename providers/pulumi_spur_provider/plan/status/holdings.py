"""Who has each node, since when, why and until when. It needs no program: only Spur and the owner record."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from ..model import fleet_summary, terms
from ..model.changes import BATCH, CLUSTER, CONTROL_PLANE
from ..model.observation import Observation
from ..model.owners import Holder
from ..model.stored import NewerFormatError
from ..nodes import node_objects, readiness
from ..specs import amounts
from ..specs.loans import Limits
from ..specs.specs import MembershipSpec, PoolSpec
from ..syntax import times
from ..syntax.hostlist import natural

Stage = Literal["joining", "member", "leaving", "removing"]

_DEFAULT_TIMEOUT: int = MembershipSpec.model_fields["timeout"].default
_MOST_BOUNDARIES = 1000  # that are looked through for a change of size


@dataclass(frozen=True, eq=False)
class Entry:
    """A cluster or pool on record, and what its terms come to now."""

    holder: Holder
    spec: MembershipSpec | None  # None if another release wrote it
    size: int | None = None  # None is every match
    next_size: tuple[int, int | None] | None = None  # when its terms next change that, and to what
    due_back: int | None = None  # when it is to have no node. None if never

    @property
    def pool_spec(self) -> PoolSpec | None:
        return self.spec if isinstance(self.spec, PoolSpec) else None


@dataclass(frozen=True)
class Holding:
    """One node."""

    name: str
    holder: str  # in the words of the census
    entry: Entry | None = None
    since: int | None = None
    stage: Stage | None = None  # None in batch, and where the record could not be read
    condition: readiness.Condition | None = None  # None without a kubelet, or without Kubernetes
    is_starting: bool = False  # not Ready yet, and the update that adds it may still be waiting
    waits_for_jobs: bool = False

    @property
    def is_dropped(self) -> bool:
        return self.stage in ("leaving", "removing")


@dataclass(frozen=True)
class Partition:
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
    observed: Observation
    entries: tuple[Entry, ...]  # the cluster first
    nodes: dict[str, Holding]  # in natural order
    partitions: tuple[Partition, ...]
    limits: Limits | None  # None if they could not be read

    @property
    def is_complete(self) -> bool:
        return self.observed.seen is not None or not self.observed.fleet.cluster.running


def list_holdings(observed: Observation) -> Holdings:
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


def _entry(token: str, observed: Observation) -> Entry:
    holder, spec = observed.record.holders[token], observed.record.spec_of(token)
    if not isinstance(spec, PoolSpec):
        return Entry(holder, spec)
    if not spec.has_terms:
        return Entry(holder, spec, spec.size)
    now, size = observed.now, observed.size_of(spec)
    later = ((when, terms.size_at(spec, when)) for when in islice(terms.boundaries(spec, now), _MOST_BOUNDARIES))
    next_size = next((each for each in later if each[1] != size), None)
    due_back = terms.loan_end(spec, now) if size != 0 else min(now, times.moment(spec.until) if spec.until else now)
    return Entry(holder, spec, size, next_size, due_back)


def _holding(name: str, holder: str, entries: dict[str, Entry], observed: Observation) -> Holding:
    record, status = observed.record, observed.fleet.cluster
    if observed.seen is None:
        return Holding(name, holder)
    owner = record.owners.get(name, "")
    details = record.details.holders.get(owner)
    dropped = name in record.abandoned or (details is not None and name in details.releasing)
    # A pool records a node just before it enrols it, and strikes it off just after it has gone.
    if holder == BATCH and (dropped or not owner):
        return Holding(name, BATCH)
    token = record.pools.get(name) or owner or (record.cluster if holder in (CLUSTER, CONTROL_PLANE) else None) or ""
    entry, since = entries.get(token), record.since.get((token, name))
    has_kubelet = holder != BATCH and (name not in status.control_plane or status.single)
    condition = readiness.condition(observed.node(name)) if has_kubelet else None
    waits = node_objects.is_waiting(observed.node(name))
    unproven = holder == BATCH or condition == "never registered"
    timeout = entry.spec.timeout if entry and entry.spec else _DEFAULT_TIMEOUT
    is_starting = since is not None and observed.now < since + timeout and (unproven or condition == "not Ready")

    stage: Stage = "member"
    if name in record.details.removing and observed.now < record.details.removing_until.get(name, 0):
        stage = "removing"
    elif dropped:
        stage = "leaving"
    elif entry and (waits or unproven or is_starting):
        stage = "joining"
    in_words = entries[owner].holder.in_words if holder == BATCH else holder
    return Holding(name, in_words, entry, since, stage, condition, is_starting, waits)


def _partitions(nodes: dict[str, Holding], limits: Limits, observed: Observation) -> tuple[Partition, ...]:
    members = defaultdict[str, list[str]](list, {partition: [] for partition in limits.batch_floor})
    for name, machine in observed.fleet.machines.items():
        for partition in machine.partitions:
            members[partition].append(name)
    found = []
    for partition, names in sorted(members.items()):
        lent = frozenset(name for name in names if nodes[name].holder != BATCH)
        healthy = {name for name in names if observed.fleet.nodes[name].is_healthy}
        gpus, lent_gpus = (sum(observed.fleet.machines[name].gpu_count for name in each) for each in (names, lent))
        floor = limits.batch_floor.get(partition)
        least = None if floor is None else amounts.at_least(floor, len(healthy))
        found.append(Partition(partition, len(names), gpus, lent, lent_gpus, len(healthy - lent), floor, least))
    return tuple(found)
