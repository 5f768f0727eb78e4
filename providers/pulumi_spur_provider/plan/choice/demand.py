"""Which pool grows for each Pending pod, and by which nodes.

Every autoscaled pool works this out for the whole cluster, from Spur, the pods and the owner record. So pools in
different stacks come to the same answer, and only one of them grows for a pod.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..model import terms
from ..model.pods import Pod
from ..scheduling import hosting
from ..scheduling.hosting import Host, NewHosts
from ..scheduling.pending import Pending, unschedulable
from ..selection import selection
from ..specs.specs import PoolSpec
from ..syntax.labels import GPU_RESOURCE
from . import use
from .facts import Due, PoolFacts
from .vacancies import Vacancies


@dataclass
class Demand:
    """What becomes of the cluster's Pending pods, as one pool sees it."""

    stuck_beside: dict[str, list[Pod]] = field(default_factory=dict)  # by the empty node that seems to suit them
    waiting_for: dict[str, list[Pod]] = field(default_factory=dict)  # by the pool's node that is on its way
    added_for: dict[str, list[Pod]] = field(default_factory=dict)  # by the node that the pool adds
    left_to: dict[str, list[Pod]] = field(default_factory=dict)  # by the other pool that grows for them, in words
    held_back: list[Pod] = field(default_factory=list)  # a node of this pool could take them, and it adds none
    would_hold_them: list[str] = field(default_factory=list)  # the free nodes that a limit or `max` keeps from those
    too_large: list[Pod] = field(default_factory=list)  # they may run in this pool, and no node of it could hold them
    for_no_pool: list[Pod] = field(default_factory=list)  # no autoscaled pool has the labels and taints for them


def find(pool: PoolFacts, vacancies: Vacancies) -> Demand:
    """Return what becomes of the Pending pods. The nodes that any pool adds for them are taken from `vacancies`."""
    if not unschedulable(pool.workloads):
        return Demand()
    pools = [_Candidate(each) for each in _all_pools(pool)]
    ours = next(each for each in pools if each.facts is pool)
    pending = Pending(_present_hosts(pools), pool.workloads, pool.observed.daemon_sets())
    demand = Demand()
    for each in pools:
        for name in each.empty_members:
            if stuck := pending.strike_off_all_that_fit(pool.observed.node_names.of(name)):
                demand.stuck_beside[name] = stuck
    for each in pools:
        for name in each.on_their_way:
            waiting = pending.fill(each.new_hosts.of(name))
            if waiting and each is ours:
                demand.waiting_for[name] = waiting
            elif name in each.facts.so_far.adding:  # an earlier pool of this update adds it
                _leave_to(each, ours.admitted(waiting), demand)
    autoscaled = [each for each in pools if use.is_autoscaled(each.facts) and not use.is_ending(each.facts)]
    for each in autoscaled:
        added_for = _grow(each, pending, vacancies)
        if each is ours:
            demand.added_for = added_for
        else:
            _leave_to(each, ours.admitted(pod for pods in added_for.values() for pod in pods), demand)
    _explain_the_rest(demand, ours, autoscaled, pending, vacancies)
    return demand


def _all_pools(pool: PoolFacts) -> list[PoolFacts]:
    """Return this pool and the others on record, by name and then by stack."""
    observed, found = pool.observed, [pool]
    for token in observed.record.holders.keys() - {pool.token}:
        if isinstance(spec := observed.record.spec_of(token), PoolSpec):
            other = PoolFacts.on_record(token, spec, observed, pool.clock)
            planned = pool.taken_earlier.get(spec.name, ()) if other.stack == pool.stack else ()
            so_far = Due(terms.in_force(spec, pool.now), adding=dict.fromkeys(planned, "planned"))
            found.append(replace(other, so_far=so_far))
    return sorted(found, key=lambda each: (each.spec.name, each.stack, each.token))


class _Candidate:
    """A pool that may have room for Pending pods, or may make some."""

    def __init__(self, facts: PoolFacts) -> None:
        self.facts = facts
        self.new_hosts = NewHosts(facts.spec, facts.members, facts.observed)
        starting = [name for name in facts.staying if use.is_on_its_way(name, facts)]
        self.on_their_way = [*starting, *facts.so_far.adding]
        settled = (name for name in facts.staying if name not in starting)
        self.empty_members = [name for name in settled if use.takes_pods(name, facts) and use.is_empty(name, facts)]

    def by_kind(self, names: Iterable[str]) -> list[list[str]]:
        """Return these machines in groups that look the same to a pod."""
        spec, observed = self.facts.spec, self.facts.observed
        groups = defaultdict(list)
        for name in names:
            machine = observed.fleet.machines[name]
            copied = tuple(machine.labels.get(key) for key in (spec.pack_by or "", *spec.copy_labels))
            size = machine.cpus, machine.memory_mb, *sorted(machine.gpus.items())
            groups[size, machine.zone(observed.record.zone_label), copied].append(name)
        return list(groups.values())

    @cached_property
    def every_kind_of_host(self) -> list[Host]:
        """A new host for each kind of machine that the pool selects, free or not."""
        matches = selection.matches(self.facts.spec, self.facts.observed.fleet.machines)
        return [self.new_hosts.like(alike[0]) for alike in self.by_kind(matches)]

    def admitted(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return those of these pods that the pool's labels and taints let in."""
        hosts = self.every_kind_of_host
        return [
            pod for pod in pods if any(host.meets(pod.affinity) and not host.repels(pod.tolerations) for host in hosts)
        ]


def _leave_to(other: _Candidate, pods: list[Pod], demand: Demand) -> None:
    """Note that another pool adds a node for these pods, if there are any."""
    if pods:
        holder = other.facts.observed.record.holders[other.facts.token]
        demand.left_to.setdefault(str(holder), []).extend(pods)


def _present_hosts(pools: list[_Candidate]) -> list[Host]:
    """Return the cluster's Nodes, without those that are on their way.

    An empty member is shown as a new one is expected to be: with only its pool's taints, and with its GPUs. If a pod
    stays Pending beside it for the lack of either, another node would be of no more use.
    """
    observed = pools[0].facts.observed
    assert observed.seen is not None
    hosts = {node: hosting.as_it_is(node, found) for node, found in observed.seen.nodes.items()}
    for pool in pools:
        for name in pool.on_their_way:
            hosts.pop(observed.node_names.of(name), None)
        for name in pool.empty_members:
            host = hosts[observed.node_names.of(name)]
            gpus = host.allocatable.get(GPU_RESOURCE) or pool.new_hosts.of(name).allocatable.get(GPU_RESOURCE, 0)
            allocatable = {**host.allocatable, GPU_RESOURCE: gpus}
            hosts[host.node] = replace(host, taints=pool.facts.spec.taints, allocatable=allocatable)
    return list(hosts.values())


def _grow(pool: _Candidate, pending: Pending, vacancies: Vacancies) -> dict[str, list[Pod]]:
    """Add nodes to the pool while one would hold a Pending pod, up to its `max`. Return the pods for each."""
    facts, added_for = pool.facts, dict[str, list[Pod]]()
    assert facts.spec.autoscale is not None
    room = facts.spec.autoscale.max - len(facts.staying) - len(facts.so_far.adding)
    while pending and len(added_for) < room and (name := _fullest_node(pool, pending, vacancies)):
        vacancies.take(facts, name)
        added_for[name] = pending.fill(pool.new_hosts.of(name))
    return added_for


def _fullest_node(pool: _Candidate, pending: Pending, vacancies: Vacancies) -> str | None:
    """Return a free node that would hold the most Pending pods, the largest first. None if no node would hold any."""
    kinds = pool.by_kind(vacancies.open_to(pool.facts))
    holds = [pending.would_fill(pool.new_hosts.like(alike[0])) for alike in kinds]
    most = max(holds, default=())
    if not any(most):
        return None
    fullest = [name for alike, held in zip(kinds, holds, strict=True) if held == most for name in alike]
    return vacancies.best(pool.facts, fullest, pool.facts.staying)


def _explain_the_rest(
    demand: Demand, ours: _Candidate, autoscaled: list[_Candidate], pending: Pending, vacancies: Vacancies
) -> None:
    """Sort the pods that no pool grows for, by why ours does not."""
    if not pending:
        return
    for alike in ours.by_kind(vacancies.free_for(ours.facts)):
        if any(pending.would_fill(ours.new_hosts.like(alike[0]))):
            demand.would_hold_them += alike
    for pool in sorted(autoscaled, key=lambda each: each is not ours):
        for host in pool.every_kind_of_host:
            fitting = pending.strike_off_all_that_fit_on_new(host)
            demand.held_back += fitting if pool is ours else []
    demand.too_large = ours.admitted(pending.pods)
    of_some_pool = {str(pod) for pool in autoscaled for pod in pool.admitted(pending.pods)}
    demand.for_no_pool = [pod for pod in pending.pods if str(pod) not in of_some_pool]
