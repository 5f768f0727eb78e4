"""`pulumi-spur fleet` for Prometheus. What is not known has no series, and is never 0. The manual has them all."""

from collections import Counter, defaultdict

from pulumi_spur_provider.engine.plain_text import plain
from pulumi_spur_provider.plan.ownership import limits
from pulumi_spur_provider.plan.status.holdings import Entry, Holding, Holdings
from pulumi_spur_provider.plan.status.problems import Findings
from pulumi_spur_provider.plan.syntax.diagnostics import Diagnostic

from .._gauges import Gauge, Readings

_PARTITION, _STACK, _POOL, _FINDING = ("partition",), ("stack",), ("stack", "pool"), ("stack", "pool", "code")

COMPLETE = Gauge("pulumi_spur_fleet_complete", "1 if everything that a check needs could be read, else 0.")
TIME = Gauge("pulumi_spur_fleet_timestamp_seconds", "When the fleet was read, by the controller's clock.")
RUNNING = Gauge("pulumi_spur_cluster_running", "1 if there is a cluster, even one that is starting or degraded.")
PROBLEMS = Gauge("pulumi_spur_problems", "Findings that need a person. 0 only if the check was complete.", _FINDING)
WARNINGS = Gauge("pulumi_spur_warnings", "Findings that may pass by themselves.", _FINDING)

PARTITION_NODES = Gauge("pulumi_spur_partition_nodes", "Nodes of the partition.", _PARTITION)
PARTITION_GPUS = Gauge("pulumi_spur_partition_gpus", "GPUs of the partition.", _PARTITION)
LENT_NODES = Gauge("pulumi_spur_partition_lent_nodes", "Nodes of the partition that are not in batch.", _PARTITION)
LENT_GPUS = Gauge("pulumi_spur_partition_lent_gpus", "GPUs of the partition that are not in batch.", _PARTITION)
IN_BATCH = Gauge("pulumi_spur_partition_healthy_batch_nodes", "Healthy nodes that batch has left.", _PARTITION)
FLOOR = Gauge("pulumi_spur_partition_floor_nodes", "Healthy nodes that batch_floor keeps in batch.", _PARTITION)

STACK_NODES = Gauge("pulumi_spur_stack_nodes", "Nodes that count toward the stack's limit.", _STACK)
STACK_GPUS = Gauge("pulumi_spur_stack_gpus", "GPUs that count toward the stack's limit.", _STACK)
LIMIT_NODES = Gauge("pulumi_spur_stack_limit_nodes", "The most nodes that the stack's pools may have.", _STACK)
LIMIT_GPUS = Gauge("pulumi_spur_stack_limit_gpus", "The most GPUs that the stack's pools may have.", _STACK)

POOL_NODES = Gauge("pulumi_spur_pool_nodes", "Nodes of the pool, by stage.", (*_POOL, "stage"))
POOL_GPUS = Gauge("pulumi_spur_pool_gpus", "GPUs of the pool's nodes that are not written off.", _POOL)
DESIRED = Gauge("pulumi_spur_pool_desired_nodes", "The size that the pool's terms or autoscale give it now.", _POOL)
MOST = Gauge("pulumi_spur_pool_max_nodes", "The size up to which autoscale may grow the pool.", _POOL)
SPARE = Gauge("pulumi_spur_pool_spare_nodes", "Empty nodes that autoscale could give back.", _POOL)
UNHEALTHY = Gauge("pulumi_spur_pool_unhealthy_nodes", "Members in which repair finds a fault.", _POOL)
DUE_BACK = Gauge("pulumi_spur_pool_due_back_timestamp_seconds", "When the pool is to have no node.", _POOL)
NEEDS_RECONCILE = Gauge("pulumi_spur_pool_needs_reconcile", "1 if the pool has terms, autoscale or repair.", _POOL)

# The problems that get a 0 when they are not found. One that is missing here is still printed when it is found.
_OF_NODES = ("stuck-joining", "stuck-leaving", "partly-wiped", "node-not-ready", "not-checked")
_OF_POOLS = ("loan-overdue", "growth-overdue", "repair-overdue", "repair-held-back", "repair-needs-a-person")
_OF_THE_SITE = ("stray-member", "stray-node", "control-plane-down", "batch-floor")
_STAGES = ("joining", "member", "leaving", "removing", "written off")


def render(holdings: Holdings, findings: Findings) -> bytes:
    """Return the gauges of the whole site in Prometheus' text format."""
    readings, observed = Readings(), holdings.observed
    pools = [entry for entry in holdings.entries if entry.holder.kind == "pool"]
    is_complete = all(each.code != "not-checked" for each in findings.errors)
    readings.add(COMPLETE, (), is_complete)
    readings.add(TIME, (), observed.now)
    readings.add(RUNNING, (), observed.fleet.cluster.running)
    _add_partitions(readings, holdings)
    _add_stacks(readings, holdings)
    _add_pools(readings, pools, holdings)
    if is_complete:
        _add_zeros(readings, pools)
    for gauge, found in ((PROBLEMS, findings.errors), (WARNINGS, findings.warnings)):
        for each in found:
            readings.add(gauge, (*_stack_and_pool(each, findings, pools), each.code), 1)
    return readings.render()


def _add_partitions(readings: Readings, holdings: Holdings) -> None:
    for partition in holdings.partitions:
        labels = [partition.name]
        readings.add(PARTITION_NODES, labels, partition.nodes)
        readings.add(PARTITION_GPUS, labels, partition.gpus)
        readings.add(LENT_NODES, labels, len(partition.lent))
        readings.add(LENT_GPUS, labels, partition.lent_gpus)
        readings.add(IN_BATCH, labels, partition.healthy_in_batch)
        readings.add(FLOOR, labels, partition.floor_nodes)


def _add_stacks(readings: Readings, holdings: Holdings) -> None:
    for stack, names in limits.in_pools_by_stack(holdings.observed).items():
        readings.add(STACK_NODES, [stack], len(names))
        readings.add(STACK_GPUS, [stack], limits.gpus_of(names, holdings.observed))
        if holdings.limits:
            quota = holdings.limits.quota_of(stack)
            readings.add(LIMIT_NODES, [stack], quota.nodes)
            readings.add(LIMIT_GPUS, [stack], quota.gpus)


def _add_pools(readings: Readings, pools: list[Entry], holdings: Holdings) -> None:
    """Add each pool's gauges. Two entries with one name, as during a replacement, add up, and the first end counts."""
    nodes_of: dict[Entry | None, list[Holding]] = defaultdict(list)
    for node in holdings.nodes.values():
        nodes_of[node.entry].append(node)
    ends, needs_reconcile = defaultdict(list), defaultdict(list)
    for entry in pools:
        labels = plain(entry.holder.stack), plain(entry.holder.name)
        stages = Counter[str | None](node.stage for node in nodes_of[entry])
        for stage in _STAGES:
            readings.add(POOL_NODES, (*labels, stage), stages[stage])
        alive = [node.name for node in nodes_of[entry] if node.stage != "written off"]
        readings.add(POOL_GPUS, labels, limits.gpus_of(alive, holdings.observed))
        _add_sizes(readings, labels, entry, nodes_of[entry])
        if entry.due_back is not None:
            ends[labels].append(entry.due_back)
        if spec := entry.pool_spec:
            needs_reconcile[labels].append(bool(spec.has_terms or spec.autoscale or spec.repair))
    for labels, times in ends.items():
        readings.add(DUE_BACK, labels, min(times))
    for labels, answers in needs_reconcile.items():
        readings.add(NEEDS_RECONCILE, labels, any(answers))


def _add_sizes(readings: Readings, labels: tuple[str, str], entry: Entry, nodes: list[Holding]) -> None:
    """Add the pool's size and what explains it, less what depends on pods or Leases that could not be read."""
    spec, upkeep = entry.pool_spec, entry.upkeep
    if spec and spec.autoscale:
        readings.add(MOST, labels, spec.autoscale.max)
    if spec is None or (upkeep and upkeep.unreadable):
        return
    readings.add(DESIRED, labels, entry.size)
    if upkeep and spec.autoscale:
        readings.add(SPARE, labels, len(upkeep.spare_since))
    is_health_known = all(node.condition != "Lease unreadable" for node in nodes)
    if upkeep and spec.repair and is_health_known:
        readings.add(UNHEALTHY, labels, len(upkeep.faults))


def _add_zeros(readings: Readings, pools: list[Entry]) -> None:
    """Start the series of each problem that was looked for."""
    for code in (*_OF_THE_SITE, *_OF_NODES):
        readings.add(PROBLEMS, ("", "", code), 0)
    for entry in pools:
        readings.add(PROBLEMS, (entry.holder.stack, "", "stack-limit"), 0)
        for code in (*_OF_POOLS, *_OF_NODES):
            readings.add(PROBLEMS, (entry.holder.stack, entry.holder.name, code), 0)


def _stack_and_pool(found: Diagnostic, findings: Findings, pools: list[Entry]) -> tuple[str, str]:
    """Return the stack and the pool that a finding is about. Each is empty if it is about no single one."""
    if pool := findings.pools.get(found):
        return pool.stack, pool.name
    if found.code == "stack-limit":
        return next((each.holder.stack for each in pools if each.holder.nodes & found.nodes), ""), ""
    return "", ""
