"""What k0s does with CoreDNS: one replica to a worker, none under a pool's taint, and a budget of half of them."""

from collections.abc import Iterable, Sequence
from itertools import count
from math import ceil

from ..model.claims import Claim, PoolClaim
from ..model.constraints import repelling
from ..model.objects import NodeObject, Workloads
from ..model.observation import Observation
from ..model.pods import Budget, Pod
from ..syntax import labels
from ..syntax.diagnostics import Report
from ..syntax.labels import Taint
from . import node_objects, readiness

_WORKERS_PER_REPLICA = 10
# Taints that do not keep CoreDNS away: it tolerates the first kind, and the other two do not last.
_NO_OBSTACLE = ("node-role.kubernetes.io/", "node.kubernetes.io/", labels.WAITING)


def is_its_budget(budget: Budget) -> bool:
    """Return whether this is the disruption budget that k0s gives CoreDNS."""
    return (budget.namespace, budget.name) == ("kube-system", "coredns")


def is_its_pod(pod: Pod) -> bool:
    """Return whether this is a pod of CoreDNS. k0s sets their number by that of the workers."""
    return pod.workload == "Deployment kube-system/coredns"


def tolerates(taints: Iterable[Taint]) -> bool:
    """Return whether CoreDNS can run on a Node with these taints."""
    return all(taint.key.startswith(_NO_OBSTACLE) for taint in repelling(taints, ()))


def workers_lacking(untainted: int, workers: int) -> int:
    """Return how many more untainted workers CoreDNS's budget needs before it allows one eviction."""

    def allows_one(added: int) -> bool:
        replicas = 1 + ceil((workers + added) / _WORKERS_PER_REPLICA)
        return min(replicas, untainted + added) > ceil(replicas / 2)

    return 0 if workers <= 1 else next(filter(allows_one, count()))  # a single replica has no budget


def new_workers(growing: Sequence[Claim], observed: Observation) -> tuple[int, int]:
    """Return how many untainted workers, and how many workers in all, these claims have yet to make Ready."""
    added = [
        tolerates(_pool_taints(claim))
        for claim in growing
        for name in claim.owned
        if claim.members[name].role != "controller" and not observed.has_joined(name)
    ]
    return sum(added), len(added)


def blocked(
    names: Sequence[str], growing: Sequence[Claim], observed: Observation, workloads: Workloads
) -> dict[str, int]:
    """Return those of these nodes whose removal CoreDNS's budget can never allow, each with the workers that it lacks.

    The nodes go in the order given, after the `growing` claims have their new nodes Ready.
    """
    budget = next(filter(is_its_budget, workloads.budgets), None)
    if budget is None or observed.seen is None:
        return {}
    joined = _joined_nodes(observed)
    for node in joined.keys() & map(observed.node_names.of, names):  # a drain can lift a notice's cordon to make room
        joined[node] = node_objects.without_notice(joined[node])
    usable = _nodes_for_replicas(joined, budget, workloads)
    untainted, workers = new_workers(growing, observed)
    untainted, workers = untainted + len(usable), workers + len(joined)
    found = {}
    for name in names:
        node = observed.node_names.of(name)
        if node in usable and (lacking := workers_lacking(untainted, workers)):
            found[name] = lacking
        untainted -= int(node in usable)
        workers -= int(node in joined)
    return found


def check_room(claims: Sequence[Claim], of_deleted_pools: Iterable[str], observed: Observation, report: Report) -> None:
    """Warn if the update leaves no worker that CoreDNS can run on. `claims` are all of the program's, cluster first."""
    if observed.seen is None and observed.fleet.cluster.components:
        return
    taints = _taints_after_the_update(claims, of_deleted_pools, observed)
    had_room = any(tolerates(node.taints) for node in _joined_nodes(observed).values())
    has_room = any(map(tolerates, taints.values()))
    if (taints or had_room) and not has_room:
        report.warn(
            "the cluster is left with no untainted worker, and CoreDNS tolerates no pool's taint, so pods would have "
            "no DNS.",
            "Add two workers to the cluster's scope, or a pool without taints.",
            code="no-dns",
        )


def _taints_after_the_update(
    claims: Sequence[Claim], of_deleted_pools: Iterable[str], observed: Observation
) -> dict[str, list[Taint]]:
    """Return each worker's Node that the cluster will have after this update, with its taints."""
    taints = {name: _taints_that_stay(node, observed) for name, node in _joined_nodes(observed).items()}
    for name in {name for claim in claims for name in claim.releasing}.union(of_deleted_pools):
        taints.pop(observed.node_names.of(name), None)
    for claim in claims:
        for name, member in claim.members.items():
            if member.role != "controller":
                taints.setdefault(observed.node_names.of(name), []).extend(_pool_taints(claim))
    return taints


def _joined_nodes(observed: Observation) -> dict[str, NodeObject]:
    nodes = observed.seen.nodes if observed.seen else {}
    return {name: node for name, node in nodes.items() if node.joined}


def _nodes_for_replicas(joined: dict[str, NodeObject], budget: Budget, workloads: Workloads) -> set[str]:
    """Return the Nodes that run a ready replica of CoreDNS, or could take one."""
    running = {pod.node for pod in workloads.pods if budget.covers(pod) and pod.ready}
    return {name for name, node in joined.items() if name in running or _takes_a_replica(node)}


def _takes_a_replica(node: NodeObject) -> bool:
    return tolerates(node.taints) and not node.cordoned and readiness.condition(node) == "Ready"


def _pool_taints(claim: Claim) -> tuple[Taint, ...]:
    return claim.spec.taints if isinstance(claim, PoolClaim) else ()


def _taints_that_stay(node: NodeObject, observed: Observation) -> list[Taint]:
    """Return the Node's taints, less those of this stack's pools. The program says what those will be."""
    token = node.labels.get(labels.CLAIM, "")
    is_ours = token in observed.record.holders and observed.is_of_this_stack(token)
    return node_objects.foreign_taints(node) if is_ours else list(node.taints)
