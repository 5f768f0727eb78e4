"""The reason `repair`: another node takes the place of a member that stays unhealthy, or that an admin has drained."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import SpurError
from ..model.changes import DRAINED, REPLACEMENT, UNHEALTHY, Reason, pool_holder
from ..model.volumes import local_volumes
from ..nodes import health, removal
from ..specs import amounts
from ..specs.upkeep import Repair
from ..syntax.diagnostics import Diagnostic, Severity, count, hosts, hosts_are, some
from ..syntax.hostlist import natural
from ..syntax.values import show_seconds
from . import use
from .facts import Due, PoolFacts, Unhealthy
from .vacancies import Vacancies

TIMER = "unhealthy "  # and the node's name
_WAS_DOWN = TIMER + "{}, and down"  # only that it runs is read
# One wrong setting, or a broken device plugin, can give these to every new node.
_FAULTS_THAT_SPREAD = (health.NEVER_REGISTERED, health.NOT_READY, health.FAILED_GPU)
_FEWEST_IN_A_CHAIN = 3


class _Hold(NamedTuple):
    """What keeps a member from being replaced."""

    cause: str
    fix: str = ""
    code: str = "repair-held-back"


def replace_members(pool: PoolFacts) -> Due | None:
    """Give back each member that is due for repair and whose place a free node can take. Only a round does that."""
    if (repair := pool.spec.repair) is None:
        return None
    if not pool.is_in_a_round:
        return Due(timers=pool.running_timers(TIMER))
    unhealthy = _unhealthy_members(pool)
    down = [name for name, each in unhealthy.items() if each.fault == health.UNREACHABLE]
    # A machine that has booted since the last round gets until the next to become Ready.
    running = pool.running_timers(TIMER)
    booting = {name for name in unhealthy if name not in down and _WAS_DOWN.format(name) in running}
    overdue = (name for name, each in unhealthy.items() if pool.now >= each.since + repair.after)
    due = {name: UNHEALTHY for name in overdue if name not in booting}
    if repair.replace_drained:
        due |= {name: DRAINED for name in pool.staying if health.is_drained_by_an_admin(name, pool.observed)}
    swaps = _Swaps(pool, repair, unhealthy)
    swaps.make(due)
    timers = [TIMER + name for name in unhealthy if name not in swaps.going]
    timers += [_WAS_DOWN.format(name) for name in down if name not in swaps.going]
    return Due(
        nodes=swaps.going,
        adding=dict.fromkeys(swaps.replacements, REPLACEMENT),
        timers=tuple(timers),
        unhealthy=unhealthy,
        notes=(*_say_what_is_unhealthy(pool, repair, unhealthy, swaps), *_say_what_is_held_back(swaps.held)),
    )


def _unhealthy_members(pool: PoolFacts) -> dict[str, Unhealthy]:
    """Return the unhealthy members, each with its timer. One from an earlier loan of the node does not count."""
    return {
        name: Unhealthy(fault, max(pool.timer(TIMER + name), pool.member_since(name) or 0))
        for name, fault in health.unhealthy(pool.staying, pool.observed).items()
    }


class _Swaps:
    """The members that one round replaces, the nodes that take their places, and what holds the others back."""

    def __init__(self, pool: PoolFacts, repair: Repair, unhealthy: dict[str, Unhealthy]) -> None:
        self.going: dict[str, Reason] = {}
        self.replacements: list[str] = []
        self.held: dict[str, _Hold] = {}
        self._pool, self._repair, self._unhealthy = pool, repair, unhealthy
        self._vacancies, self._size = Vacancies(pool), use.size_as_it_is(pool)
        written_off = pool.spec.write_off
        self._dropped = {name: reason for name, reason in pool.dropped.items() if name not in written_off}
        self._held_nodes = len(pool.members) + len(self._dropped)
        self._most_unhealthy = amounts.at_least(repair.max_unhealthy, self._held_nodes)

    def make(self, due: dict[str, Reason]) -> None:
        """Replace as many of these members as can be replaced now: first the unhealthy ones, and each kind by name."""
        if outage := self._outage():
            self.held = dict.fromkeys([*self._unhealthy, *due], outage)
            return
        for name in sorted({*self._unhealthy, *due}, key=lambda name: (due.get(name) == DRAINED, natural(name))):
            try:
                hold = self._volume_on(name) or self._chain(name)  # a person can see to these before the node is due
                if name in due:
                    hold = hold or self._turn_of(due[name]) or self._replace(name)
            except SpurError as error:
                hold = _Hold(f"the cluster could not be read: {str(error).removesuffix('.')}")
            if hold:
                self.held[name] = hold
            elif name in due:
                self.going[name] = due[name]

    def _outage(self) -> _Hold | None:
        """Hold everything back while too many of the pool's nodes are unhealthy."""
        replaced = [name for name, reason in self._dropped.items() if reason == UNHEALTHY]
        number = len(self._unhealthy) + len(replaced)
        if number <= self._most_unhealthy:
            return None
        cause = (
            f"{number:,} of the pool's {count(self._held_nodes, 'node')} are unhealthy, and max_unhealthy is "
            f"{self._repair.max_unhealthy}, so this is an outage"
        )
        fix = "Look for what they have in common."
        if replaced:
            fix += f" A replaced node ({hosts(replaced)}) counts until it has left, or is in write_off."
        return _Hold(cause, fix)

    def _volume_on(self, name: str) -> _Hold | None:
        """Hold back a node with a local volume, as its data would be lost."""
        pool = self._pool
        if not (volumes := local_volumes(name, [name, *self.going], pool.observed, pool.workloads)):
            return None
        fix = "Mend the node, or move the data and delete the claim. If the machine is dead for good, write it off."
        return _Hold(f"it holds {some(map(str, volumes), 3)}", fix, code="repair-needs-a-person")

    def _chain(self, name: str) -> _Hold | None:
        """Stop a fault that each new node gets from draining all of batch, one replacement after another."""
        pool, unhealthy = self._pool, self._unhealthy.get(name)
        if unhealthy is None or unhealthy.fault not in _FAULTS_THAT_SPREAD:
            return None
        reasons = {health.drain_reason(pool_holder(pool.spec.name), fault) for fault in _FAULTS_THAT_SPREAD}
        drained = [
            each for each, node in pool.observed.fleet.nodes.items() if node.is_drained and node.reason in reasons
        ]
        if len(drained) < max(self._most_unhealthy, _FEWEST_IN_A_CHAIN):
            return None
        cause = f"{hosts(drained)} were replaced for such faults too, and are still drained in Spur"
        return _Hold(cause, "Find why, and resume those.", code="repair-needs-a-person")

    def _turn_of(self, reason: Reason) -> _Hold | None:
        """Let drained nodes leave `removal.max_parallel` at a time. One that is down holds its turn for one round."""
        pool = self._pool
        can_go = {name: why for name, why in self._dropped.items() if not pool.observed.fleet.down(name)}
        leaving = [name for name, why in (can_go | self.going).items() if why == DRAINED]
        if reason != DRAINED or len(leaving) < pool.spec.removal.parallel_of(len(pool.members)):
            return None
        cause = f"{hosts(leaving)} must leave first, as removal.max_parallel is {pool.spec.removal.max_parallel}"
        return _Hold(cause, code="repair-queued")

    def _replace(self, name: str) -> _Hold | None:
        """Take the free nodes that keep the pool at its size without this member, or say why there are none."""
        pool, vacancies = self._pool, self._vacancies
        staying = [each for each in pool.staying if each != name and each not in self.going]
        size = self._size_without(name)
        if pool.is_held_back and len(staying) + len(self.replacements) < size:
            return _Hold("the pool cannot add a node now")
        returning = [] if use.blockers_of(name, pool.spec, pool.observed) else [name]
        while len(staying) + len(self.replacements) < size:
            is_in_its_place = len(staying) + len(self.replacements) == size - 1  # the pool may have been short already
            making_room = returning if is_in_its_place else []
            free = vacancies.open_to(pool, making_room)
            replacement = vacancies.best(pool, self._most_like(name, free) if is_in_its_place else free, staying)
            if replacement is None:
                return self._no_vacancy(name, making_room)
            vacancies.take(pool, replacement, making_room)
            self.replacements.append(replacement)
        self._size = size
        return None

    def _size_without(self, name: str) -> int:
        """Return the size that the pool needs once this member is dropped.

        Under `autoscale`, a node whose pods have left needs no replacement: the pool grows for those pods, or has.
        """
        pool = self._pool
        if not use.is_autoscaled(pool):
            return self._size
        has_pods = any(not pod.terminating for pod in removal.pods_to_evict(name, pool.observed, pool.workloads))
        return self._size if has_pods else max(self._size - 1, pool.so_far.least_of(pool.spec) or 0)

    def _most_like(self, name: str, free: list[str]) -> list[str]:
        """Return the free nodes on which this member's pods are likeliest to run: idle, as large, and in its place."""
        fleet, machines = self._pool.observed.fleet, self._pool.observed.fleet.machines
        free = [each for each in free if not fleet.busy(each)] or free
        if (old := machines.get(name)) is None:
            return free
        as_large = [
            each for each in free if machines[each].gpu_count >= old.gpu_count and machines[each].cpus >= old.cpus
        ]
        fitting = as_large or free
        places = self._vacancies.places(self._pool, [name, *fitting])
        return [each for each in fitting if places[each] == places[name]] or fitting

    def _no_vacancy(self, name: str, returning: list[str]) -> _Hold:
        pool = self._pool
        limit, cause = self._vacancies.why_none(pool, self._vacancies.free_for(pool), returning)
        still_counts = limit == "stack-limit" and pool.observed.fleet.down(name)
        fix = "A node that is down counts toward the limit until it is in write_off." if still_counts else ""
        return _Hold(cause, fix)


def _say_what_is_unhealthy(
    pool: PoolFacts, repair: Repair, unhealthy: dict[str, Unhealthy], swaps: _Swaps
) -> Iterator[Diagnostic]:
    """Yield a line for the members that share a fault: since when they have it, and when they are replaced."""
    alike = defaultdict(list)
    for name, each in unhealthy.items():
        since, due = (
            f", first found on {pool.time_in_words(each.since)}",
            f"from {pool.time_in_words(each.since + repair.after)}",
        )
        if each.since == pool.now:  # its timer has yet to start
            since, due = "", f"{show_seconds(repair.after)} after the first round that finds it"
        outlook = "" if name in swaps.held else f" If that lasts, it is replaced {due}."
        if name in swaps.going:
            outlook = " It leaves the pool now."
        alike[f"unhealthy{since}: {each.fault}.{outlook}"].append(name)
    for words, names in alike.items():
        yield Diagnostic("warning", "node-unhealthy", f"{hosts_are(names)} {words}", nodes=frozenset(names))


def _say_what_is_held_back(held: dict[str, _Hold]) -> Iterator[Diagnostic]:
    for hold in dict.fromkeys(held.values()):
        names = frozenset(name for name in held if held[name] == hold)
        severity: Severity = "note" if hold.code == "repair-queued" else "warning"
        yield Diagnostic(
            severity, hold.code, f"{hosts_are(names)} not replaced: {hold.cause}.", hold.fix, names, "repair"
        )
