"""The reason `autoscale`: a pool grows for Pending pods, and gives back the nodes that stay empty."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from ...errors import SpurError
from ..model.changes import DEMAND, SPARE, SPARES_WANTED
from ..model.pods import Pod
from ..nodes import health, removal
from ..selection import sizing
from ..specs.upkeep import Autoscale
from ..syntax.diagnostics import Diagnostic, count, hosts, hosts_are, some
from ..syntax.values import show_seconds
from . import demand, use
from .demand import Demand
from .facts import Due, PoolFacts
from .vacancies import Vacancies

TIMER = "spare "  # and a size: the pool has needed fewer nodes than that since then


def follow_demand(pool: PoolFacts) -> Due | None:
    """Size the pool by its pods. Only a round does that. Any other update keeps it as it is, within its bounds."""
    if pool.spec.autoscale is None or not use.is_autoscaled(pool):
        return None
    if not pool.is_in_a_round:
        return Due(size=use.size_as_it_is(pool), timers=pool.running_timers(TIMER))
    try:
        return _resize(pool, pool.spec.autoscale)
    except SpurError as error:
        summary = f"keeps its size, as the cluster could not be read: {error}"
        warning = Diagnostic("warning", "autoscale-held-back", summary, input="autoscale")
        return Due(size=use.size_as_it_is(pool), notes=(warning,))


def _resize(pool: PoolFacts, autoscale: Autoscale) -> Due:
    """Return the nodes that this round adds and gives back, and the timers of those that are spare."""
    vacancies = Vacancies(pool)
    for name in pool.so_far.adding:
        vacancies.take(pool, name)
    if use.is_ending(pool):  # it grows neither for pods nor for spares
        pods, autoscale = Demand(), autoscale.model_copy(update={"spare": 0})
    else:
        pods = demand.find(pool, vacancies)
    empty = _empty_members(pool, awaited=pods.stuck_beside.keys() | pods.waiting_for.keys())

    least = pool.so_far.least_of(pool.spec) or 0
    needed = len(pool.staying) + len(pool.so_far.adding) + len(pods.added_for)
    size = max(needed, least)
    spares_lacking = autoscale.spare - len(empty.ready) - (size - needed)
    new_spares = _take_spares(pool, vacancies, min(spares_lacking, autoscale.max - size))
    size += len(new_spares)
    lacks_spares = sum(use.takes_pods(name, pool) for name in empty.ready) < autoscale.spare
    if lacks_spares or pods.added_for or pods.waiting_for or pods.held_back:
        empty.keep_the_useless()

    # The timers go by number and not by node, as the scheduler moves among the empty nodes.
    surplus = min(empty.surplus(autoscale.spare), size - least)
    timers = [f"{TIMER}{size - turn}" for turn in range(surplus)]
    since = sorted(map(pool.timer, timers))
    going = _spares_to_give_back(pool, empty, sum(pool.now >= each + autoscale.hold for each in since), vacancies)

    notes = [*_say_what_pods_get(pods), *_say_what_is_spare(pool, autoscale, since, empty)]
    notes += _say_what_system_pods_keep(pool, size - least)
    notes += _say_what_is_held_back(pool, autoscale, pods, spares_lacking - len(new_spares), size, vacancies)
    return Due(
        size=size - len(going),
        nodes=dict.fromkeys(going, SPARE),
        adding=dict.fromkeys(pods.added_for, DEMAND) | dict.fromkeys(new_spares, SPARES_WANTED),
        timers=tuple(timers[len(going) :]),
        spare_since=tuple(since),
        grew_for=_in_words(chain(*pods.added_for.values()), for_the_record=True),
        notes=tuple(notes),
    )


@dataclass
class _Empty:
    """A pool's members that have no pod, and that no Pending pod waits for."""

    ready: list[str] = field(default_factory=list)  # they take pods, or soon will
    may_go: list[str] = field(default_factory=list)  # those of them that could be given back
    useless: list[str] = field(default_factory=list)  # they take no pods, and could be given back
    kept: dict[str, str] = field(default_factory=dict)  # those that a rule keeps, each with the cause

    def keep_the_useless(self) -> None:
        """Keep those that take no pods. A pool that wants nodes would take them again, and wipe them without end."""
        self.kept |= dict.fromkeys(self.useless, "it takes no pods, and the pool would only take it again")
        self.useless = []

    def surplus(self, spares: int) -> int:
        """Return how many could be given back, and leave so many `spares` ready."""
        return len(self.useless) + min(max(len(self.ready) - spares, 0), len(self.may_go))


def _empty_members(pool: PoolFacts, awaited: Collection[str]) -> _Empty:
    """Sort the pool's empty members by whether they take pods, and whether they could be given back."""
    observed, empty = pool.observed, _Empty()
    unjoined = [name for name in pool.staying if not observed.has_joined(name)]
    for name in pool.staying:
        if name in awaited or not use.is_empty(name, pool):
            continue
        is_ready = use.takes_pods(name, pool) or use.is_on_its_way(name, pool)
        if is_ready:
            empty.ready.append(name)
        is_only_labelled = observed.record.owners.get(name, pool.token) != pool.token
        if is_only_labelled or name in pool.so_far.unhealthy:  # batch would gain nothing, or `repair` must drain it
            continue
        if health.is_worked_on(name, observed):
            empty.kept[name] = "a person has cordoned or drained it"
        elif unjoined and name not in unjoined:  # the gate would hold its wipe back
            empty.kept[name] = f"{hosts(unjoined)} must join first"
        elif blockers := use.blockers_of(name, pool.spec, pool.observed):
            empty.kept[name] = blockers[0].cause
        else:
            (empty.may_go if is_ready else empty.useless).append(name)
    return empty


def _take_spares(pool: PoolFacts, vacancies: Vacancies, number: int) -> list[str]:
    """Take up to so many free nodes, and return them."""
    taken: list[str] = []
    while len(taken) < number and (name := vacancies.best(pool, vacancies.open_to(pool), pool.staying)):
        vacancies.take(pool, name)
        taken.append(name)
    return taken


def _spares_to_give_back(pool: PoolFacts, empty: _Empty, number: int, vacancies: Vacancies) -> list[str]:
    """Return so many empty members: first those that take no pods, and then by zone or rack."""
    if number == 0:
        return []
    places = vacancies.places(pool, pool.staying)
    kept = sizing.kept(places, [empty.useless, empty.may_go], len(places) - number, packs=pool.spec.packs)
    return [name for name in places if name not in kept]


def _in_words(pods: Iterable[Pod], *, for_the_record: bool = False) -> str:
    """Return these pods by their workloads, such as `3 pods of Deployment default/web, pod default/debug`.

    A lone pod is named, unless this is `for_the_record`: the node may go to another replica, and outlast them both.
    """
    by_workload = defaultdict(list)
    for pod in pods:
        by_workload[pod.workload or str(pod)].append(pod)
    parts = []
    for workload, each in sorted(by_workload.items()):
        by_its_workload = len(each) > 1 or (for_the_record and each[0].controller and each[0].workload)
        parts.append(f"{count(len(each), 'pod')} of {workload}" if by_its_workload else f"pod {each[0]}")
    return some(parts, 4)


def _say_what_pods_get(pods: Demand) -> Iterator[Diagnostic]:
    """Yield a line for each thing that becomes of Pending pods, but for being held back."""
    if pods.added_for:
        summary = f"needs {count(len(pods.added_for), 'more node')} for {_in_words(chain(*pods.added_for.values()))}."
        yield Diagnostic("note", "demand", summary, nodes=frozenset(pods.added_for))
    if pods.waiting_for:
        summary = (
            f"{hosts_are(pods.waiting_for)} joining, with room for {_in_words(chain(*pods.waiting_for.values()))}."
        )
        yield Diagnostic("note", "room-on-its-way", summary, nodes=frozenset(pods.waiting_for))
    for other, theirs in pods.left_to.items():
        yield Diagnostic("note", "left-to-another-pool", f"does not grow for {_in_words(theirs)}, as {other} does.")
    fix = "`kubectl describe pod` says what the scheduler lacks."
    for name, stuck in pods.stuck_beside.items():
        cause = f"{name} is empty, Ready and seems suitable, so another node would not help"
        summary = f"does not grow for {_in_words(stuck)}: {cause}."
        yield Diagnostic("warning", "pod-grows-nothing", summary, fix, frozenset([name]))
    if pods.too_large:
        summary = (
            f"does not grow for {_in_words(pods.too_large)}: no node of this pool has the room, the zone or the ports."
        )
        yield Diagnostic("warning", "pod-grows-nothing", summary, fix)
    if pods.for_no_pool:
        summary = f"does not grow for {_in_words(pods.for_no_pool)}: the pool's labels or taints do not suit."
        yield Diagnostic("note", "pod-grows-nothing", summary)


def _say_what_is_spare(pool: PoolFacts, autoscale: Autoscale, since: list[int], empty: _Empty) -> Iterator[Diagnostic]:
    """Yield how many nodes have been spare since when, and which empty ones cannot go."""
    parts = []
    for start, number in Counter(since).items():
        end = start + autoscale.hold
        goes = "now" if pool.now >= end else f"from {pool.time_in_words(end)}"
        when = f" since {pool.time_in_words(start)}, due back {goes}"
        if start == pool.now:  # its timer has yet to start
            when = f" newly found, due back {show_seconds(autoscale.hold)} after the first round that finds it"
        parts.append(f"{number:,}{when}")
    if parts:
        yield Diagnostic("note", "spare-nodes", f"has spare nodes: {some(parts, 4, '; ')}.")
    for cause in dict.fromkeys(empty.kept.values()):
        names = frozenset(name for name in empty.kept if empty.kept[name] == cause)
        yield Diagnostic("note", "node-kept", f"{hosts_are(names)} empty, and not spare: {cause}.", nodes=names)


def _say_what_system_pods_keep(pool: PoolFacts, above_the_least: int) -> Iterator[Diagnostic]:
    """Yield the members that only pods of kube-system keep, such as CoreDNS's. Those never end by themselves."""
    pods = {name: removal.pods_to_evict(name, pool.observed, pool.workloads) for name in pool.staying}
    kept = [name for name, there in pods.items() if there and all(pod.namespace == "kube-system" for pod in there)]
    if kept and above_the_least:
        summary = f"{hosts_are(kept)} kept only by {_in_words(pod for name in kept for pod in pods[name])}."
        fix = "autoscale evicts no pod. Give the pool a taint, and delete that pod."
        yield Diagnostic("warning", "node-kept", summary, fix, frozenset(kept))


def _say_what_is_held_back(
    pool: PoolFacts, autoscale: Autoscale, pods: Demand, spares_lacking: int, size: int, vacancies: Vacancies
) -> Iterator[Diagnostic]:
    """Yield what keeps the pool from growing for pods that it could hold, or else for its spares."""
    is_at_max = size >= autoscale.max
    if pods.held_back:
        purpose, wanted = _in_words(pods.held_back), pods.would_hold_them
    elif spares_lacking > 0 and not is_at_max:
        purpose, wanted = count(spares_lacking, "spare node"), vacancies.free_for(pool)
    else:
        return
    limit, cause = (None, f"it has its max of {autoscale.max:,}") if is_at_max else vacancies.why_none(pool, wanted)
    summary = f"cannot grow for {purpose}: {cause}."
    yield Diagnostic("warning", limit or "autoscale-held-back", summary, input="autoscale")
