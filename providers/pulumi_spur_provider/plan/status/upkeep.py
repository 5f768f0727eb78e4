"""Why a pool with `autoscale` or `repair` has its size: what a round of `reconcile` would find now."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar

from ...errors import SpurError
from ..choice import autoscale, reasons, repair, use
from ..choice.facts import Due, PoolFacts
from ..model.changes import OF_REPAIR, OF_UPKEEP, SPARE, Reason
from ..model.observation import Observation
from ..nodes import removal
from ..specs.specs import PoolSpec
from ..syntax.diagnostics import Diagnostic

T = TypeVar("T")

REPAIR_IS_HELD_BACK = ("repair-held-back", "repair-needs-a-person")
_SHOWN_AS_FACTS = ("demand", "spare-nodes", "node-unhealthy")  # `Upkeep` has what these notes say in its own fields
_OF_LIMITS = ("batch-floor", "stack-limit")  # in a check, these codes mean that a limit is broken


@dataclass(frozen=True)
class Fault:
    """What is wrong with an unhealthy member, and when `repair` replaces it."""

    cause: str
    since: int | None  # when a round first found it. None if none has yet
    replaced_from: int | None  # None until a round has found it, and while something holds the repair back
    is_held_back: bool


@dataclass(frozen=True)
class Upkeep:
    """What `autoscale` and `repair` make of one pool now."""

    due: Due
    members: int  # without the nodes that it has dropped
    is_autoscaled: bool  # it is not once the loan has ended
    grew_for: str = ""  # the pods for which it last grew, in words
    spare_since: tuple[int | None, ...] = ()  # for each spare node, the earliest first. None until a round finds it
    faults: dict[str, Fault] = field(default_factory=dict)
    dropped: dict[str, Reason] = field(default_factory=dict)  # by `autoscale` or `repair`, and not gone yet
    kept_by_pods: frozenset[str] = frozenset()  # dropped as spare, until a pod landed there
    notes: tuple[Diagnostic, ...] = ()  # what holds it back, and what else a round would say
    unreadable: str | None = None  # why the pods could not be read, if they were needed

    @property
    def replaced(self) -> dict[str, Reason]:
        """The nodes that `repair` has replaced, and that have not left."""
        return {name: reason for name, reason in self.dropped.items() if reason in OF_REPAIR}


def facts_at(when: int, token: str, spec: PoolSpec, observed: Observation) -> PoolFacts:
    """Return what a round at this Unix time would go by, for the pool that has this entry in the owner record."""
    as_a_round = replace(observed.as_an_admin, token=token, is_unattended=True)
    pool = PoolFacts.on_record(token, spec, as_a_round, lambda: when)
    if not (kept := _kept_by_pods(pool)):
        return pool
    dropped = {name: reason for name, reason in pool.dropped.items() if name not in kept}
    return replace(pool, members=sorted([*pool.members, *kept]), dropped=dropped)


def find(token: str, spec: PoolSpec, observed: Observation) -> Upkeep:
    """Return the state of a pool that has `autoscale` or `repair`. If pods cannot be read, the rest is still there."""
    reads = _Reads()
    observed = reads.through(observed)
    pool = facts_at(observed.now, token, spec, observed)
    due, details = reasons.due(pool), observed.record.details.holders[token]
    pool = replace(pool, so_far=Due(due.term))
    notes = _as_shown([*due.notes, *([] if reads.failure else _holds_to_come(pool, due))], reads.failure)
    is_autoscaled = use.is_autoscaled(pool)
    dead = set(filter(observed.fleet.down, spec.write_off))
    return Upkeep(
        due,
        len(pool.members),
        is_autoscaled,
        grew_for=details.grew_for if is_autoscaled else "",
        spare_since=_spare_since(pool, due),
        faults=_faults(pool, due, notes),
        dropped={name: reason for name, reason in pool.dropped.items() if reason in OF_UPKEEP and name not in dead},
        kept_by_pods=details.releasing.intersection(pool.members),
        notes=notes,
        unreadable=reads.failure,
    )


def without_joining(upkeep: Upkeep, joining: Collection[str]) -> Upkeep:
    """Return it with no fault for the members that still have time to join, although a round counts those."""
    faults = {name: fault for name, fault in upkeep.faults.items() if name not in joining}
    if len(faults) == len(upkeep.faults):
        return upkeep
    notes = [each for each in upkeep.notes if each.code not in REPAIR_IS_HELD_BACK or each.nodes.difference(joining)]
    return replace(upkeep, faults=faults, notes=tuple(notes))


class _Reads:
    """Remembers the first failure to read pods or DaemonSets, so that it is neither lost nor tried again."""

    def __init__(self) -> None:
        self._error: SpurError | None = None

    @property
    def failure(self) -> str | None:
        return None if self._error is None else str(self._error).removesuffix(".")

    def through(self, observed: Observation) -> Observation:
        """Return the observation with its reads watched."""
        workloads = cache(lambda policy: self._read(partial(observed.workloads, policy)))
        return replace(observed, workloads=workloads, daemon_sets=partial(self._read, observed.daemon_sets))

    def _read(self, read: Callable[[], T]) -> T:
        if self._error:
            raise self._error
        try:
            return read()
        except SpurError as error:
            self._error = error
            raise


def _kept_by_pods(pool: PoolFacts) -> list[str]:
    """Return the nodes that were dropped as spare and then got a pod. A round takes those as members again."""
    observed = pool.observed
    spare = [name for name, reason in pool.dropped.items() if reason == SPARE and name in observed.fleet.enrolled]
    whole = [name for name in spare if (node := observed.node(name)) and not node.resetting]
    try:
        return [name for name in whole if removal.pods_to_evict(name, observed, pool.workloads)]
    except SpurError:
        return []


def _holds_to_come(pool: PoolFacts, due: Due) -> list[Diagnostic]:
    """Return what will hold back the repair of members whose `after` is not over, if nothing changes until then.

    If the next round replaces a node, something does change, and so nothing is foreseen.
    """
    held = {name for each in due.notes if each.code in REPAIR_IS_HELD_BACK for name in each.nodes}
    waiting = due.unhealthy.keys() - held
    replaces_some = any(reason in OF_REPAIR for reason in due.nodes.values())
    if not waiting or replaces_some or pool.spec.repair is None:
        return []
    at_once = pool.spec.model_copy(update={"repair": pool.spec.repair.model_copy(update={"after": 0})})
    then = repair.replace_members(replace(pool, spec=at_once)) or Due()
    return [each for each in then.notes if each.code in REPAIR_IS_HELD_BACK and each.nodes & waiting]


def _as_shown(notes: Sequence[Diagnostic], failure: str | None) -> tuple[Diagnostic, ...]:
    """Return a round's notes without those that come only from what this viewer may not read, and without repeats."""
    shown = [each for each in notes if each.code not in _SHOWN_AS_FACTS and not (failure and failure in each.summary)]
    holds = [each for each in shown if each.code in REPAIR_IS_HELD_BACK]
    repeated = [each for each in holds if any(each.nodes < other.nodes for other in holds)]
    return tuple(
        replace(each, code="autoscale-held-back") if each.code in _OF_LIMITS else each
        for each in shown
        if each not in repeated
    )


def _spare_since(pool: PoolFacts, due: Due) -> tuple[int | None, ...]:
    """Return since when each spare node has been spare. The planner says "now" for one that has no timer yet."""
    running = {pool.timer(key) for key in pool.running_timers(autoscale.TIMER)}
    return tuple(since if since in running else None for since in due.spare_since)


def _faults(pool: PoolFacts, due: Due, notes: Sequence[Diagnostic]) -> dict[str, Fault]:
    if pool.spec.repair is None:
        return {}
    held = {name for each in notes if each.code in REPAIR_IS_HELD_BACK for name in each.nodes}
    running, found = set(pool.running_timers(repair.TIMER)), {}
    for name, each in due.unhealthy.items():
        since = each.since if repair.TIMER + name in running else None
        replaced_from = None if since is None or name in held else since + pool.spec.repair.after
        found[name] = Fault(each.fault, since, replaced_from, name in held)
    return found
