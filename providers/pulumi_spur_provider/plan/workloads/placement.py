"""The plan of a Placement: hard requirements first, then packing."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.constraints import Toleration
from ..model.pods import Pod
from ..scheduling.hosting import Host
from ..syntax import labels
from ..syntax.diagnostics import Diagnostic, Report, hint, hosts, hosts_are, quote, some
from ..syntax.hostlist import natural
from . import room, short_pools, shortage
from .packing import Item
from .placement_spec import MAX_REPLICAS, Placement, Service
from .room import Room

_RESOURCES = ("cpu", "memory", "gpus")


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
    """`plan` with its assignments. They must not be used if the report has errors.

    `short` are the pools that their terms leave with fewer nodes for now.
    """
    services = plan.spec.services
    if (total := sum(service.replicas for service in services.values())) > MAX_REPLICAS:
        report.error(
            f"has {total:,} replicas, and the limit is {MAX_REPLICAS:,}.",
            "Lower replicas, or split the services over several placements.",
            code="too-many-replicas",
            input="services",
        )
        return plan
    nodes = {name: _as_services_find_it(host, plan) for name, host in nodes.items()}
    names = sorted(nodes, key=natural)
    by_index = [nodes[name] for name in names]
    replicas, items = _items(plan, before, names, by_index, short, report)
    if report.errors:
        return plan

    gross = [room.as_reserved(host, plan.spec.reserve)[:3] for host in by_index]
    unchanged = [
        item.previous is not None and before is not None and before.spec.services[service].demand == item.demand
        for (service, _), item in zip(replicas, items, strict=True)
    ]
    kept = [item for item, is_unchanged in zip(items, unchanged, strict=True) if is_unchanged]
    empty, free = _rooms(plan, by_index, [pod for pod in pods if pod.placement != plan.marker], daemon_sets)
    if daemon_sets is None and (new := [name for name in names if not nodes[name].seen]):
        summary = f"did not count the DaemonSets that will run on {hosts(new)}, as they could not be listed."
        report.note(summary, "Cover them with reserve.", code="daemon-sets-unchecked", nodes=new)
    free = _with_room_for_kept(plan, dict(zip(names, by_index, strict=True)), free, kept, report)
    packing = room.pack_into(items, free)
    if None in packing.bins:
        candidates = shortage.Nodes(names, [host.labels[labels.POOL] for host in by_index], empty, free)
        found = Report()
        shortage.report_shortage(replicas, items, candidates, packing, found)
        left_out = {service for (service, _), index in zip(replicas, packing.bins, strict=True) if index is None}
        is_unedited = before is not None and before.spec == plan.spec
        if not (short and (is_unedited or all(_may_use(short, services[name], plan) for name in left_out))):
            report.include(found)
            return plan
        report.warnings += short_pools.excused(found.errors, short)

    assignments = {}
    used = [[0, 0, 0] for _ in names]
    for (service, replica), item, index in zip(replicas, items, packing.bins, strict=True):
        if index is None:
            continue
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


def _may_use(pools: Collection[str], service: Service, plan: Placement) -> tuple[str, ...]:
    return tuple(pool for pool in plan.pools_for(service) if pool in pools)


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


def _as_services_find_it(host: Host, plan: Placement) -> Host:
    """They tolerate its pool's taints, and no others."""
    taints = plan.pools[host.labels[labels.POOL]].taints
    return replace(host, unready=host.obstacle([Toleration(**taint) for taint in taints]))


def _items(
    plan: Placement,
    before: Placement | None,
    names: list[str],
    nodes: list[Host],
    short: Collection[str],
    report: Report,
) -> tuple[list[tuple[str, int]], list[Item]]:
    index_of = {name: index for index, name in enumerate(names)}
    ready = frozenset(index for index, host in enumerate(nodes) if host.unready is None)
    earlier = before.assignments if before else {}
    fits: dict[object, tuple[frozenset[int], frozenset[int]]] = {}  # services with equal requirements share a set
    replicas, items = [], []
    unschedulable: dict[tuple[_Unschedulable, tuple[str, ...]], list[str]] = defaultdict(list)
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
            if previous is None and not allowed:
                lacks_node = True
                continue
            replicas.append((name, replica))
            items.append(Item(service.demand, allowed, service.anti_affinity_group, previous))
        if lacks_node or (service.node_type and not plan.pools_for(service)):
            why = _why_unschedulable(service, plan, dict(zip(names, nodes, strict=True)))
            unschedulable[why, _may_use(short, service, plan)].append(name)
    for (why, waits_for), services in unschedulable.items():
        subject = "service" if len(services) == 1 else "each of the services"
        to_edit = f"services.{services[0]}" if len(services) == 1 else "services"
        summary = f"{subject} {some(map(quote, services))} {why.reason}."
        error = Diagnostic("error", why.code, summary, why.fix, why.nodes, to_edit)
        if waits_for:
            report.warnings += short_pools.excused([error], waits_for)
        else:
            report.errors.append(error)
    return replicas, items


def _may_qualify(service: Service, plan: Placement, host: Host) -> bool:
    """Whether the node qualifies if unread labels count as matching, so that an outage moves no replica."""
    unread = () if host.seen else service.node_selector
    return host.labels[labels.POOL] in plan.pools_for(service) and host.has(service.selector, unread)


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


def _rooms(
    plan: Placement, nodes: list[Host], others: list[Pod], daemon_sets: Sequence[Pod] | None
) -> tuple[list[Room], list[Room]]:
    """Each node's with only DaemonSets' pods, and with everybody else's too."""
    by_node = defaultdict(list)
    for pod in others:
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
    """What Kubernetes shows never moves a replica that is planned already. Only an edit of the program does."""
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
            "than was planned, in resources or in its number of pods. These may run elsewhere.",
            code="node-overcommitted",
            nodes=crowded,
        )
    return rooms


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
        planned = "That is only planned, unless the pod has scheduling(service, replica)."
        report.note(
            f"moves {moves}.", planned, code="replicas-moved", nodes={*moved.values(), *(earlier[key] for key in moved)}
        )
