"""The plan of a Placement: hard requirements first, then packing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..model.pods import Pod
from ..scheduling.hosting import Host
from ..syntax import labels
from ..syntax.diagnostics import Report, hint, hosts, hosts_are, quote, some
from ..syntax.hostlist import natural
from ..syntax.quantity import MIB
from . import shortage
from .packing import Item, Vector, pack
from .placement_spec import MAX_REPLICAS, Placement, Service

_RESOURCES = ("cpu", "memory", "gpus")


@dataclass(frozen=True)
class _Unschedulable:
    """Why no node qualifies for a service. Services with the same cause share one diagnostic."""

    code: str
    reason: str
    fix: str
    nodes: frozenset[str] = frozenset()


def plan_placement(
    plan: Placement, before: Placement | None, nodes: Mapping[str, Host], pods: Sequence[Pod], report: Report
) -> Placement:
    """`plan` with its assignments. They must not be used if the report has errors."""
    services = plan.spec.services
    if (total := sum(service.replicas for service in services.values())) > MAX_REPLICAS:
        report.error(
            f"has {total:,} replicas, and the limit is {MAX_REPLICAS:,}.",
            "Lower replicas, or split the services over several placements.",
            code="too-many-replicas",
            input="services",
        )
        return plan
    names = sorted(nodes, key=natural)
    by_index = [nodes[name] for name in names]
    replicas, items = _items(plan, before, names, by_index, report)
    if report.errors:
        return plan

    gross = [_capacity(host, plan) for host in by_index]
    unchanged = [
        item.previous is not None and before is not None and before.spec.services[service].demand == item.demand
        for (service, _), item in zip(replicas, items, strict=True)
    ]
    kept = [item for item, is_unchanged in zip(items, unchanged, strict=True) if is_unchanged]
    capacities = _subtract_other_pods(
        {name: nodes[name].node for name in names},
        gross,
        kept,
        [pod for pod in pods if pod.placement != plan.marker],
        report,
    )
    packing = pack(items, capacities)
    if None in packing.bins:
        candidates = shortage.Nodes(names, [host.labels[labels.POOL] for host in by_index], gross, capacities)
        shortage.report_shortage(replicas, items, candidates, packing, report)
        return plan

    assignments = {}
    used = [[0, 0, 0] for _ in names]
    for (service, replica), item, index in zip(replicas, items, packing.bins, strict=True):
        assert index is not None
        assignments[f"{service}-{replica}"] = names[index]
        for resource, amount in enumerate(item.demand):
            used[index][resource] += amount
    _report_assignments(assignments, before, nodes, report)
    # Utilization counts only our own requests. Other pods come and go, and must not show as a change.
    utilization = {
        name: {
            key: round(amount / whole, 3) if whole else 0.0 for key, amount, whole in zip(_RESOURCES, u, g, strict=True)
        }
        for name, u, g in zip(names, used, gross, strict=True)
    }
    return plan.model_copy(update={"assignments": assignments, "utilization": utilization})


def with_planned_pods(pods: Sequence[Pod], placements: Sequence[Placement]) -> list[Pod]:
    """The pods once these other placements are applied: their replicas where they are planned, running yet or not."""
    markers = {placement.marker for placement in placements}
    return [pod for pod in pods if pod.placement not in markers] + [
        Pod(
            "",
            replica,
            placement.node_names.of(node),
            requests=placement.spec.services[replica.rpartition("-")[0]].demand,
        )
        for placement in placements
        for replica, node in placement.assignments.items()
    ]


def _items(
    plan: Placement, before: Placement | None, names: list[str], nodes: list[Host], report: Report
) -> tuple[list[tuple[str, int]], list[Item]]:
    index_of = {name: index for index, name in enumerate(names)}
    ready = frozenset(index for index, host in enumerate(nodes) if host.unready is None)
    earlier = before.assignments if before else {}
    fits: dict[object, tuple[frozenset[int], frozenset[int]]] = {}  # services with equal requirements share a set
    replicas, items = [], []
    unschedulable: dict[_Unschedulable, list[str]] = defaultdict(list)
    for name, service in sorted(plan.spec.services.items()):
        requirements = (service.node_type, *service.node_selector.items())
        if requirements not in fits:
            pools = plan.pools_for(service)
            selector = service.selector
            found = frozenset(
                index for index, host in enumerate(nodes) if host.labels[labels.POOL] in pools and host.has(selector)
            )
            fits[requirements] = found, found & ready
        qualifying, allowed = fits[requirements]
        lacks_node = False
        for replica in range(service.replicas):
            previous = index_of.get(earlier.get(f"{name}-{replica}", ""))
            if previous is not None and previous not in qualifying:
                unchanged = before is not None and before.spec.services[name].selector == service.selector
                previous = previous if unchanged and _may_qualify(service, plan, nodes[previous]) else None
            lacks_node |= previous is None and not allowed
            replicas.append((name, replica))
            items.append(Item(service.demand, allowed, service.anti_affinity_group, previous))
        if lacks_node or (service.node_type and not plan.pools_for(service)):
            unschedulable[_why_unschedulable(service, plan, dict(zip(names, nodes, strict=True)))].append(name)
    for why, services in unschedulable.items():
        subject = "service" if len(services) == 1 else "each of the services"
        report.error(
            f"{subject} {some(map(quote, services))} {why.reason}.",
            why.fix,
            code=why.code,
            nodes=why.nodes,
            input=f"services.{services[0]}" if len(services) == 1 else "services",
        )
    return replicas, items


def _may_qualify(service: Service, plan: Placement, host: Host) -> bool:
    """Whether the node qualifies if unread labels count as matching, so that an outage moves no replica."""
    unknown = {} if host.seen else service.node_selector
    return (
        host.labels[labels.POOL] in plan.pools_for(service)
        and service.selector.items() <= (unknown | host.labels).items()
    )


def _why_unschedulable(service: Service, plan: Placement, nodes: Mapping[str, Host]) -> _Unschedulable:
    """Which requirement removed the last candidate."""
    pools = plan.pools_for(service)
    if not pools and service.node_type:
        types = {pool.node_type for pool in plan.pools.values()}
        reason = f"needs node type {quote(service.node_type)}, which none of its pools has"
        return _Unschedulable("unknown-node-type", reason, hint(service.node_type, types, "types"))
    if not pools:
        return _Unschedulable(
            "all-pools-tainted",
            "has no node_type, and every pool has taints",
            "Give it one, or add a pool without taints.",
        )
    where = f"pool {some(map(quote, pools))}"
    left = {name: host for name, host in nodes.items() if host.labels[labels.POOL] in pools}
    if not left:
        return _Unschedulable("pool-has-no-node", f"needs a node in {where}, which has none", "Raise its size.")
    for key, value in service.selector.items():
        having = {name: host for name, host in left.items() if host.has({key: value})}
        if not having:
            found = {host.labels[key] for host in left.values() if key in host.labels}
            reason = f"needs the label {key}={value}, which none of {hosts(left)} in {where} has"
            if key == labels.NODE_TYPE:
                reason += ". They lost their type as they no longer match the pool's selection"
                fix = "Make them match again, or add a node."
            elif found:
                fix = hint(value, found, "values there")
            else:
                fix = "Set it in the pool's labels: Spur's are not copied."
            return _Unschedulable("no-node-has-label", reason, fix, frozenset(left))
        left = having
    reason = f"has no ready node in {where}: {_describe_unready(left)}"
    return _Unschedulable("no-ready-node", reason, "Wait for them, or add a node.", frozenset(left))


def _describe_unready(nodes: Mapping[str, Host]) -> str:
    by_cause = defaultdict(list)
    for name, host in nodes.items():
        by_cause[host.unready].append(name)
    return ", ".join(f"{hosts_are(group)} {cause}" for cause, group in by_cause.items())


def _capacity(host: Host, plan: Placement) -> Vector:
    assert host.member is not None
    machine, reserve = host.member.machine, plan.spec.reserve
    return (
        max(machine.cpus * 1000 - reserve.cpu, 0),
        max(machine.memory_mb * MIB - reserve.memory, 0),
        machine.gpu_count,
    )


def _subtract_other_pods(
    nodes: Mapping[str, str], gross: list[Vector], kept: list[Item], others: list[Pod], report: Report
) -> list[Vector]:
    """Each node's capacity less other pods' requests, but never less than its `kept` replicas need, so those stay."""
    taken: dict[str, list[Vector]] = defaultdict(list)
    for pod in others:
        taken[pod.node].append(pod.requests)
    ours: dict[int | None, list[Vector]] = defaultdict(list)
    for item in kept:
        ours[item.previous].append(item.demand)
    capacities, crowded = list(gross), []
    for index, (name, node) in enumerate(nodes.items()):
        if theirs := taken.get(node):
            free = [max(gross[index][r] - sum(pod[r] for pod in theirs), 0) for r in range(3)]
            held = [min(gross[index][r], sum(demand[r] for demand in ours[index])) for r in range(3)]
            cpu, memory, gpus = map(max, free, held)
            capacities[index] = cpu, memory, gpus
            if any(need > room for need, room in zip(held, free, strict=True)):
                crowded.append(name)
    if crowded:
        report.warn(
            f"other pods have taken room on {hosts(crowded)} that is planned for services. These may run elsewhere.",
            code="node-overcommitted",
            nodes=crowded,
        )
    return capacities


def _report_assignments(
    assignments: dict[str, str], before: Placement | None, nodes: Mapping[str, Host], report: Report
) -> None:
    if on_unready := {replica: node for replica, node in assignments.items() if nodes[node].unready}:
        unready = _describe_unready({node: nodes[node] for node in on_unready.values()})
        report.warn(
            f"{unready}. {some(on_unready)} will stay planned there, and can run elsewhere meanwhile.",
            code="planned-node-not-ready",
            nodes=on_unready.values(),
        )
    earlier = before.assignments if before else {}
    if moved := {replica: node for replica, node in assignments.items() if earlier.get(replica, node) != node}:
        moves = some(f"{replica} ({earlier[replica]} to {node})" for replica, node in moved.items())
        report.note(f"moves {moves}.", code="replicas-moved", nodes={*moved.values(), *(earlier[key] for key in moved)})
