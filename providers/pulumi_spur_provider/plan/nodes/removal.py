"""The checks before a node is wiped. They run in the preview, and again just before each node."""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction

from ..model.fleet import Fleet
from ..model.objects import Pod, Workloads
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, count, hosts, some
from ..syntax.hostlist import natural
from ..syntax.labels import node_name

_LEFT_BY_A_DRAIN = ("DaemonSet", "Node")


@dataclass(frozen=True)
class Obstacle:
    text: str
    passing: bool = False  # a budget recovers once the pods from the node before are ready elsewhere


def needs_force(name: str, policy: Removal, fleet: Fleet) -> bool:
    """Spur has one switch for jobs and budgets both. We check whichever the program did not waive."""
    return policy.ignore_disruption_budgets or (policy.ignore_jobs and fleet.busy(name))


def obstacles(name: str, policy: Removal, fleet: Fleet, workloads: Workloads, *, force: bool) -> list[Obstacle]:
    found = []
    if fleet.busy(name) and not policy.ignore_jobs:
        cause = f"it is running {fleet.describe_jobs([name])}. Let them finish"
        found.append(_obstacle(name, cause, "ignore_jobs"))
    if not policy.allow_volume_loss and (volumes := _local_volumes(name, workloads)):
        cause = f"it holds the data of {volumes}, which would be lost. Move the data and delete that"
        found.append(_obstacle(name, cause, "allow_volume_loss"))
    pods = _evicted(name, workloads)
    for budget in () if policy.ignore_disruption_budgets else workloads.budgets:
        covered = [pod for pod in pods if budget.covers(pod) and (pod.ready or not budget.evicts_unready)]
        # An eviction waits its turn. Force deletes them all at once.
        if covered and budget.allowed < (len(covered) if force else 1):
            cause = (
                f"disruption budget {budget.namespace}/{budget.name} allows {count(budget.allowed, 'eviction')} and "
                f"covers {some((f'pod {pod.name}' for pod in covered), 3)} there. Add replicas or relax the budget"
            )
            found.append(_obstacle(name, cause, "ignore_disruption_budgets", passing=True))
    return found


def _obstacle(name: str, cause: str, waiver: str, passing: bool = False) -> Obstacle:
    return Obstacle(f'cannot remove {name}: {cause}, or set removal={{"{waiver}": True}}.', passing)


def _local_volumes(name: str, workloads: Workloads) -> str:
    return some(
        f"claim {volume.claim}" if volume.bound else f"volume {volume.name} (retained from claim {volume.claim})"
        for volume in workloads.volumes
        if node_name(name) in volume.nodes
    )


def _evicted(name: str, workloads: Workloads) -> list[Pod]:
    node = node_name(name)
    return [pod for pod in workloads.pods if pod.node == node and pod.controller not in _LEFT_BY_A_DRAIN]


def check(names: Collection[str], policy: Removal, fleet: Fleet, workloads: Workloads | None, report: Report) -> None:
    """`workloads` is None without Kubernetes access."""
    seen = workloads or Workloads()
    for name in sorted(names, key=natural):
        force = needs_force(name, policy, fleet)
        for obstacle in obstacles(name, policy, fleet, seen, force=force):
            report.error(obstacle.text)
        bare = [f"{pod.namespace}/{pod.name}" for pod in _evicted(name, seen) if pod.controller is None]
        if bare and not force:
            report.warn(f"{name} runs {some(bare)}, which no controller owns. A drain stops at such a pod: delete it.")
        if fleet.busy(name) and policy.ignore_jobs:
            report.warn(f"{name} is removed although it is running {fleet.describe_jobs([name])}.")
        if policy.allow_volume_loss and (volumes := _local_volumes(name, seen)):
            report.warn(f"removing {name} loses the data of {volumes}.")
    if names and workloads is None:
        report.warn(
            f"without Kubernetes access, local volumes and disruption budgets on {hosts(names)} were not checked."
        )


def check_limit(names: Collection[str], out_of: int, policy: Removal, report: Report) -> None:
    limit = policy.max_nodes
    if limit is not None and len(names) > (limit if isinstance(limit, int) else Fraction(limit[:-1]) * out_of / 100):
        report.error(
            f"would remove {len(names)} of {count(out_of, 'node')} ({hosts(names)}), and removal.max_nodes is {limit}. "
            "Remove fewer in each update, or raise it."
        )
