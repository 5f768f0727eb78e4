"""The plan of a Placement: hard requirements first, then packing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.constraints import Toleration
from ..model.pods import Pod
from ..scheduling.hosting import Host
from ..syntax import labels
from ..syntax.diagnostics import Diagnostic, Report, hint, hosts, hosts_are, quote, some
from ..syntax.hostlist import natural
from . import room, short_pools, shortage
from .packing import Item, Packing
from .placement_spec import MAX_REPLICAS, Placement, Service
from .room import Room

_RESOURCES = ("cpu", "memory", "gpus")

_Replica = tuple[str, int]  # a service's name, and a number from 0


@dataclass(frozen=True)
class _Unschedulable:
    """Why no node qualifies for a service. Services with the same cause share one diagnostic."""

    code: str
    reason: str
    fix: str
    nodes: frozenset[str] = frozenset()


def plan_placement(
    plan: Placement,
    before: Placement | None,
    nodes: Mapping[str, Host],
    pods: Sequence[Pod],
    report: Report,
    daemon_sets: Sequence[Pod] | None = (),
    short: Collection[str] = (),
) -> Placement:
    """Return `plan` with a node for each replica. The result must not be used if the report has errors.

    `short` are the pools that automatic steps leave with fewer nodes for now. A replica that has no room because
    of them gets a warning, and no node.
    """
    total = sum(service.replicas for service in plan.spec.services.values())
    if total > MAX_REPLICAS:
        report.error(
            f"has {total:,} replicas, and the limit is {MAX_REPLICAS:,}.",
            "Lower replicas, or split the services over several placements.",
            code="too-many-replicas",
            input="services",
        )
        return plan
    names = sorted(nodes, key=natural)  # the packer knows a node by its index here
    nodes = {name: _as_services_find_it(nodes[name], plan) for name in names}
    replicas, items = _items(plan, before, nodes, short, report)
    if report.errors:
        return plan

    empty, free = _rooms(plan, nodes.values(), pods, daemon_sets)
    if daemon_sets is None:
        _note_uncounted_daemon_sets(nodes, report)
    free = _with_room_for_kept(plan, nodes, free, _unchanged_items(plan, before, replicas, items), report)
    packing = room.pack_into(items, free)
    if None in packing.bins:
        candidates = shortage.Nodes(names, list(map(_pool_of, nodes.values())), empty, free)
        found = Report()
        shortage.report_shortage(replicas, items, candidates, packing, found)
        if not _is_due_to_short_pools(plan, before, replicas, packing, short):
            report.include(found)
            return plan
        report.warnings += short_pools.excused(found.errors, short)

    assignments = {
        f"{service}-{replica}": names[index]
        for (service, replica), index in zip(replicas, packing.bins, strict=True)
        if index is not None
    }
    _report_assignments(assignments, before, nodes, report)
    utilization = _utilization(plan, nodes, items, packing)
    return plan.model_copy(update={"assignments": assignments, "utilization": utilization})


def _note_uncounted_daemon_sets(nodes: Mapping[str, Host], report: Report) -> None:
    if new := [name for name, host in nodes.items() if not host.seen]:
        summary = f"did not count the DaemonSets that will run on {hosts(new)}, as the snapshot does not have them."
        report.note(summary, "Cover them with reserve.", code="daemon-sets-unchecked", nodes=new)


def _unchanged_items(
    plan: Placement, before: Placement | None, replicas: list[_Replica], items: list[Item]
) -> list[Item]:
    """Return the items that the last plan gave a node, and whose requests have not been edited since."""
    if before is None:
        return []
    return [
        item
        for (service, _), item in zip(replicas, items, strict=True)
        if item.previous is not None and before.spec.services[service].demand == item.demand
    ]


def _is_due_to_short_pools(
    plan: Placement, before: Placement | None, replicas: list[_Replica], packing: Packing, short: Collection[str]
) -> bool:
    """Return whether replicas lack room because of the `short` pools, so that the lack is only a warning.

    That is so if the placement was not edited, or if every service that is left out could use one of those pools.
    """
    if not short:
        return False
    if before is not None and before.spec == plan.spec:
        return True
    left_out = {service for (service, _), index in zip(replicas, packing.bins, strict=True) if index is None}
    return all(_usable_among(short, plan.spec.services[name], plan) for name in left_out)


def _utilization(
    plan: Placement, nodes: Mapping[str, Host], items: list[Item], packing: Packing
) -> dict[str, dict[str, float]]:
    """Return the share of each node's resources, less the reserve, that the replicas request.

    Other pods are not counted: they come and go, and must not show as a change.
    """
    used = [[0, 0, 0] for _ in nodes]
    for item, index in zip(items, packing.bins, strict=True):
        if index is not None:
            for resource, amount in enumerate(item.demand):
                used[index][resource] += amount
    utilization = {}
    for (name, host), amounts in zip(nodes.items(), used, strict=True):
        totals = room.as_reserved(host, plan.spec.reserve)[:3]
        shares = (round(amount / whole, 3) if whole else 0.0 for amount, whole in zip(amounts, totals, strict=True))
        utilization[name] = dict(zip(_RESOURCES, shares, strict=True))
    return utilization


def _usable_among(pools: Collection[str], service: Service, plan: Placement) -> tuple[str, ...]:
    """Return those of `pools` that the service may use."""
    return tuple(pool for pool in plan.pools_for(service) if pool in pools)


def _pool_of(host: Host) -> str:
    return host.labels[labels.POOL]


def with_planned_pods(pods: Sequence[Pod], placements: Sequence[Placement]) -> list[Pod]:
    """Return the pods as they will be once these other placements are applied.

    Those placements' replicas count where they are planned, whether they run yet or not.
    """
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


def _as_services_find_it(host: Host, plan: Placement) -> Host:
    """Return the host, marked as unready if it has a taint other than its pool's, which services tolerate."""
    taints = plan.pools[host.labels[labels.POOL]].taints
    return replace(host, unready=host.obstacle([Toleration(**taint) for taint in taints]))


def _items(
    plan: Placement, before: Placement | None, nodes: Mapping[str, Host], short: Collection[str], report: Report
) -> tuple[list[_Replica], list[Item]]:
    """Return the replicas that have some node to go to, and the packer's item for each. Report the other services."""
    by_index, index_of = list(nodes.values()), {name: index for index, name in enumerate(nodes)}
    earlier = before.assignments if before else {}
    candidates: dict[object, tuple[frozenset[int], frozenset[int]]] = {}  # shared by services with equal requirements
    replicas, items, without_node = [], [], []
    for name, service in sorted(plan.spec.services.items()):
        requirements = (service.node_type, *service.node_selector.items())
        if requirements not in candidates:
            candidates[requirements] = _candidates(service, plan, by_index)
        qualifying, ready = candidates[requirements]
        lacks_node = _has_unknown_type(service, plan)  # refused even with no replicas
        for replica in range(service.replicas):
            previous = index_of.get(earlier.get(f"{name}-{replica}", ""))
            if previous is not None and previous not in qualifying:
                previous = previous if _may_stay(name, plan, before, by_index[previous]) else None
            if previous is None and not ready:
                lacks_node = True
                continue
            replicas.append((name, replica))
            items.append(Item(service.demand, ready, service.anti_affinity_group, previous))
        if lacks_node:
            without_node.append(name)
    _report_unschedulable(without_node, plan, nodes, short, report)
    return replicas, items


def _candidates(service: Service, plan: Placement, nodes: list[Host]) -> tuple[frozenset[int], frozenset[int]]:
    """Return the indexes of the nodes that meet the service's requirements, and of those that also take new pods."""
    pools, selector = plan.pools_for(service), service.selector
    qualifying = frozenset(index for index, host in enumerate(nodes) if _pool_of(host) in pools and host.has(selector))
    return qualifying, frozenset(index for index in qualifying if nodes[index].unready is None)


def _has_unknown_type(service: Service, plan: Placement) -> bool:
    return bool(service.node_type) and not plan.pools_for(service)


def _report_unschedulable(
    names: list[str], plan: Placement, nodes: Mapping[str, Host], short: Collection[str], report: Report
) -> None:
    """Refuse these services, which have no node to go to. Only warn of those that could use a `short` pool."""
    by_cause: dict[tuple[_Unschedulable, tuple[str, ...]], list[str]] = defaultdict(list)
    for name in names:
        service = plan.spec.services[name]
        by_cause[_why_unschedulable(service, plan, nodes), _usable_among(short, service, plan)].append(name)
    for (why, waits_for), services in by_cause.items():
        subject = "service" if len(services) == 1 else "each of the services"
        to_edit = f"services.{services[0]}" if len(services) == 1 else "services"
        summary = f"{subject} {some(map(quote, services))} {why.reason}."
        error = Diagnostic("error", why.code, summary, why.fix, why.nodes, to_edit)
        if waits_for:
            report.warnings += short_pools.excused([error], waits_for)
        else:
            report.errors.append(error)


def _may_stay(name: str, plan: Placement, before: Placement | None, host: Host) -> bool:
    """Return whether a replica of this service keeps a node that does not seem to qualify.

    It does if its selector is unchanged, and the node only lacks labels that could not be read. So an outage of
    Kubernetes moves no replica.
    """
    service = plan.spec.services[name]
    if before is None or before.spec.services[name].selector != service.selector:
        return False
    unread = () if host.seen else service.node_selector
    return _pool_of(host) in plan.pools_for(service) and host.has(service.selector, unread)


def _why_unschedulable(service: Service, plan: Placement, nodes: Mapping[str, Host]) -> _Unschedulable:
    """Apply the service's requirements one by one, and return the one that rules out its last node."""
    pools = plan.pools_for(service)
    if service.node_type and not pools:
        types = {pool.node_type for pool in plan.pools.values()}
        reason = f"needs node type {quote(service.node_type)}, which none of its pools has"
        return _Unschedulable("unknown-node-type", reason, hint(service.node_type, types, "types"))
    if not pools:
        return _Unschedulable(
            "all-pools-tainted",
            "has no node_type, and every pool has taints",
            "Set node_type, or add a pool without taints.",
        )
    where = f"pool {some(map(quote, pools))}"
    left = {name: host for name, host in nodes.items() if host.labels[labels.POOL] in pools}
    if not left:
        return _Unschedulable("pool-has-no-node", f"needs a node in {where}, which has none", "Raise its size.")
    for key, value in service.selector.items():
        having = {name: host for name, host in left.items() if host.has({key: value})}
        if not having:
            return _lack_of_label(key, value, left, where)
        left = having
    reason = f"has no ready node in {where}: {_describe_unready(left)}"
    return _Unschedulable("no-ready-node", reason, "Make one of them take pods again, or add a node.", frozenset(left))


def _lack_of_label(key: str, value: str, nodes: Mapping[str, Host], where: str) -> _Unschedulable:
    """Explain that none of these nodes has a label that the service needs."""
    found = {host.labels[key] for host in nodes.values() if key in host.labels}
    reason = f"needs the label {key}={value}, which none of {hosts(nodes)} in {where} has"
    if key == labels.NODE_TYPE:
        reason += ". They lost their type as they no longer match the pool's selection"
        fix = "Make them match again, or add a node."
    elif found:
        fix = hint(value, found, "values there")
    else:
        fix = "Set it in the pool's labels, or name it in copy_labels if it is a label in Spur."
    return _Unschedulable("no-node-has-label", reason, fix, frozenset(nodes))


def _describe_unready(nodes: Mapping[str, Host]) -> str:
    """Return why these nodes take no new pods, such as `cpu[1-2] are cordoned, cpu3 is down`."""
    by_cause = defaultdict(list)
    for name, host in nodes.items():
        by_cause[host.unready].append(name)
    return ", ".join(f"{hosts_are(group)} {cause}" for cause, group in by_cause.items())


def _rooms(
    plan: Placement, nodes: Iterable[Host], pods: Sequence[Pod], daemon_sets: Sequence[Pod] | None
) -> tuple[list[Room], list[Room]]:
    """Return each node's room with only DaemonSets' pods on it, and its room with all pods but this placement's."""
    by_node = defaultdict(list)
    for pod in pods:
        if pod.placement != plan.marker:
            by_node[pod.node].append(pod)
    empty, free = [], []
    for host in nodes:
        there = by_node[host.node]
        daemons = [pod for pod in there if pod.stays_in_a_drain] + host.daemons_to_come(daemon_sets, there)
        empty.append(room.when_empty(host, plan.spec.reserve, daemons))
        free.append(empty[-1].less(room.taken_by(pod.requests for pod in there if not pod.stays_in_a_drain)))
    return empty, free


def _with_room_for_kept(
    plan: Placement, nodes: Mapping[str, Host], free: list[Room], kept: list[Item], report: Report
) -> list[Room]:
    """Return `free`, raised where needed so that the `kept` replicas still fit. Warn of those nodes.

    Only an edit of the program may move a replica that is planned already. What Kubernetes shows must not.
    """
    demands = defaultdict(list)
    for item in kept:
        demands[item.previous].append(item.demand)
    rooms, crowded = list(free), []
    for index, (name, host) in enumerate(nodes.items()):
        if index in demands:
            needed = room.taken_by(demands[index])
            held = Room(*map(min, needed, room.as_reserved(host, plan.spec.reserve)))._replace(slots=needed.slots)
            rooms[index] = Room(*map(max, free[index], held))
            if rooms[index] != free[index]:
                crowded.append(name)
    if crowded:
        report.warn(
            f"other pods have taken room on {hosts(crowded)} that is planned for services, or the kubelet offers less "
            "than was planned, in resources or in its number of pods. The replicas that are planned there may run "
            "elsewhere, or stay Pending.",
            "Add a node, or move the other pods.",
            code="node-overcommitted",
            nodes=crowded,
        )
    return rooms


def _report_assignments(
    assignments: dict[str, str], before: Placement | None, nodes: Mapping[str, Host], report: Report
) -> None:
    """Warn of replicas that are planned on a node that is not ready, and note those that move."""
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
        planned = "A pod follows its planned node only if its spec uses scheduling(service, replica)."
        report.note(
            f"moves {moves}.", planned, code="replicas-moved", nodes={*moved.values(), *(earlier[key] for key in moved)}
        )
