"""What use a pool's members are to pods at this moment, as `autoscale` and `repair` see it."""

from ..model.observation import Observation
from ..nodes import health, node_objects, readiness, removal
from ..ownership.intent import Asked
from ..rules import rulebook
from ..rules.case import Blocker, Case
from ..specs.specs import PoolSpec
from ..syntax import times
from .facts import PoolFacts


def is_autoscaled(pool: PoolFacts) -> bool:
    """Return whether `autoscale` decides the pool's size now. It does not once the loan has ended."""
    term = pool.so_far.term
    return pool.spec.autoscale is not None and not (term and term.reason == "expired")


def is_ending(pool: PoolFacts) -> bool:
    """Return whether the notice of the loan's end has begun. A node that joins now would be cordoned at once."""
    until, notice = pool.spec.until, pool.spec.removal.notice
    return until is not None and notice is not None and pool.now >= times.moment(until) - notice


def size_as_it_is(pool: PoolFacts) -> int:
    """Return the pool's size if no pod changes it. Under `autoscale` it is what it has, within its bounds."""
    least, autoscale = pool.so_far.least_of(pool.spec) or 0, pool.spec.autoscale
    return max(least, min(len(pool.members), autoscale.max)) if autoscale and is_autoscaled(pool) else least


def is_empty(name: str, pool: PoolFacts) -> bool:
    """Return whether the member has no pod that a drain would evict."""
    return not removal.pods_to_evict(name, pool.observed, pool.workloads)


def takes_pods(name: str, pool: PoolFacts) -> bool:
    """Return whether the member is Ready, has no fault, and is neither cordoned nor waiting for batch jobs."""
    observed, node = pool.observed, pool.observed.node(name)
    if node is None or name not in observed.fleet.enrolled or readiness.condition(node) != "Ready":
        return False
    return not (node.cordoned or node_objects.is_waiting(node) or health.fault_of(name, observed))


def is_on_its_way(name: str, pool: PoolFacts) -> bool:
    """Return whether the member is still joining or has yet to advertise its GPUs, and its `timeout` is not over."""
    observed, fleet, node = pool.observed, pool.observed.fleet, pool.observed.node(name)
    if fleet.down(name) or health.is_cordoned_by_others(name, observed):
        return False
    if name not in fleet.enrolled:  # the next update enrols it
        return True
    if pool.now >= (pool.member_since(name) or 0) + pool.spec.timeout:
        return False
    has_gpus_to_come = name in fleet.machines and fleet.machines[name].gpu_count > 0 and not (node and node.gpus)
    is_ready = readiness.condition(node) == "Ready" and not node_objects.is_waiting(node)
    return has_gpus_to_come or not is_ready


def blockers_of(name: str, spec: PoolSpec, observed: Observation) -> list[Blocker]:
    """Return what would keep the member from being wiped now, but for what an update only pauses for."""
    case = Case(name, observed, spec.removal, Asked("the program"))
    return [blocker for blocker in rulebook.blockers(case) if blocker.response != "pause"]
