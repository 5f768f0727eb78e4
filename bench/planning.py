"""The pure plans: how they scale, and placement beside the real kube-scheduler."""

import random
import time
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pulumi_spur_provider.plan.choice.availability import Neighbours
from pulumi_spur_provider.plan.membership.cluster import plan_cluster
from pulumi_spur_provider.plan.membership.pool import plan_pool
from pulumi_spur_provider.plan.model.claims import PoolClaim
from pulumi_spur_provider.plan.model.fleet import Fleet, Machine, Node
from pulumi_spur_provider.plan.model.fleet_summary import summarize_fleet
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.scheduling import hosting
from pulumi_spur_provider.plan.specs.specs import ClusterSpec, PoolSpec
from pulumi_spur_provider.plan.syntax import labels
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.workloads.placement import plan_placement
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec, Target
from pulumi_spur_sandbox.kubernetes.control_plane import LocalKubernetes

from .timing import Row, medians, shown

_PODS = "/api/v1/namespaces/default/pods"


def scale() -> Iterator[Row]:
    plans = [partial(_plan, _fleet(size), [50] * 4) for size in (100_000, 10_000)]
    large, small = medians(*plans, rounds=9)
    yield (
        "Planning at 100,000 nodes: time",
        shown(large),
        f"10,000: {shown(small)}",
        f"{large / small:.1f} x",
    )
    large, small = map(_peak_megabytes, plans)
    yield "The same: memory", f"{large:.0f} MB", f"10,000: {small:.1f} MB", f"{large / small:.1f} x"


def placement() -> Iterator[Row]:
    fleet = _fleet(1003)
    pools = _plan(fleet, [500, 500])
    draw = random.Random(0)
    services = {
        f"s{number}": {"node_type": f"p{number % 2}", "cpu": draw.randint(4, 64), "memory": f"{draw.randint(8, 400)}Gi"}
        for number in range(2000)
    }

    def place() -> None:
        hosts = {name: host for pool in pools for name, host in hosting.of_pool(pool, fleet, {}).items()}
        targets = {pool.spec.name: Target(node_type=pool.spec.name, taints=[]) for pool in pools}
        plan = Placement(spec=PlacementSpec.model_validate({"services": services}), name="bench", pools=targets)
        assert len(plan_placement(plan, None, hosts, (), Report()).assignments) == len(services)

    (ours,) = medians(place)
    theirs = _binding_seconds(pools, services)
    beside = f"kube-scheduler, which also writes each binding: {shown(theirs)}"
    yield "Placing 2,000 services on 1,000 nodes", shown(ours), beside, f"{theirs / ours:.0f} x as fast"


def _fleet(size: int) -> Fleet:
    machine = partial(Machine, ("gpu",), cpus=128, memory_mb=1024 * 1024, gpus={"mi300x": 8})
    return Fleet({f"gpu{number:06}": Node(machine({"zone": "abc"[number % 3]})) for number in range(size)})


def _plan(fleet: Fleet, sizes: list[int]) -> list[PoolClaim]:
    fleet, report = Fleet(fleet.nodes), Report()  # with no index left from an earlier round
    spec = ClusterSpec.model_validate({"nodes": "gpu[000000-000002]", "control_plane_replicas": 3})
    cluster = plan_cluster(spec, None, Observation(fleet, "cluster"), report)
    assert cluster is not None
    pools: list[PoolClaim] = []
    for number, size in enumerate(sizes):
        given = {"name": f"p{number}", "partition": "gpu", "requires": {"min_gpus": 8}, "size": size}
        pool = plan_pool(
            PoolSpec.model_validate(given), None, Neighbours(cluster, "", tuple(pools)), Observation(fleet, ""), report
        )
        assert pool is not None
        pools.append(pool)
    assert not report.errors
    summarize_fleet(fleet, None, None).dump()
    return pools


def _peak_megabytes(work: partial[Any]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _binding_seconds(pools: list[PoolClaim], services: dict[str, Any]) -> float:
    """From its first binding to its last, with every Node and pod there beforehand."""
    capacity = {"cpu": "128", "memory": "1024Gi", "pods": "110"}
    nodes = [
        {"metadata": {"name": name, "labels": {labels.NODE_TYPE: pool.spec.name}}, "status": {"allocatable": capacity}}
        for pool in pools
        for name in pool.members
    ]
    pods = [
        {
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {labels.NODE_TYPE: needs["node_type"]},
                "containers": [
                    {"name": "c", "image": "none", "resources": {"requests": {k: needs[k] for k in ("cpu", "memory")}}}
                ],
            },
        }
        for name, needs in services.items()
    ]
    with LocalKubernetes(workloads=False) as kubernetes, ThreadPoolExecutor(4) as threads:
        api = kubernetes.api
        list(threads.map(partial(api.create, "/api/v1/nodes"), nodes))
        list(threads.map(partial(api.create, _PODS), pods))

        def moment_when(selector: str, *, found: bool) -> float:
            while bool(api.request("GET", _PODS, query={"fieldSelector": selector, "limit": "1"})["items"]) != found:
                time.sleep(0.5)  # seldom, as each look slows the API server
            return time.perf_counter()

        scheduler = kubernetes.start_scheduler()
        try:
            first = moment_when("spec.nodeName!=", found=True)
            return moment_when("spec.nodeName=", found=False) - first
        finally:
            scheduler.kill()
