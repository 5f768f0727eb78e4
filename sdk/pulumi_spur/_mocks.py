"""testing.Mocks: real plans for a program's unit tests, with no engine and no site."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import rpc

from pulumi_spur_provider import entry
from pulumi_spur_provider.engine import keys
from pulumi_spur_provider.engine.log import Kind, Log
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.plan.model.fleet import (
    ClusterStatus,
    Component,
    Fleet,
    Job,
    Machine,
    Node,
    Queue,
    Reservation,
    WaitingJob,
)
from pulumi_spur_provider.plan.model.objects import NodeObject, Seen
from pulumi_spur_provider.plan.syntax import hostlist
from pulumi_spur_provider.plan.syntax.type_tokens import TYPE_PREFIX
from pulumi_spur_provider.run.session import Session
from pulumi_spur_provider.run.snapshot import Kubernetes, Snapshot
from pulumi_spur_sandbox.spur.fleet import FleetFile, load_fleet

from ._dynamic import FACTORIES

_KUBECONFIG = json.dumps(
    {
        "current-context": "mock",
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "clusters": [{"name": "mock", "cluster": {"server": "https://mock.invalid"}}],
    }
)


class Mocks(pulumi.runtime.Mocks):
    """Pulumi mocks under which clusters, pools, pinnings and placements get their real first plan.

    A plan that is refused raises `SpurError` from the resource's outputs. Other resources give back their inputs:
    subclass this and call `super()` to mock them in more detail. `ScopedK0sCluster.get` finds a running cluster that
    holds none of the fleet.

    Args:
        fleet: A fleet file, or a dict of its shape. The default is the sandbox's fleet.
    """

    warnings: list[str]
    """What the plans so far have warned of."""

    def __init__(self, fleet: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> None:
        self.warnings = []
        described = load_fleet(Path(fleet) if isinstance(fleet, os.PathLike) else fleet)
        now = datetime.now(timezone.utc)
        observed = _observed(described, int(now.timestamp()))
        self._source = Snapshot(taken_at=now, spur=observed, queue=_queue(described), k8s=Kubernetes())

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str, dict[str, Any]]:
        if not args.typ.startswith(TYPE_PREFIX):
            return f"{args.name}-id", args.inputs
        kind = args.typ.removeprefix(TYPE_PREFIX)
        news = {key: rpc.unwrap_rpc_secret(value) for key, value in args.inputs.items()}
        news[keys.CONTEXT] = json.dumps(json.loads(news[keys.CONTEXT]) | {"preview": False})
        origin = json.loads(news.get(keys.CLUSTER, "{}")).get("origin")
        uses_a_reference = kind == "ClusterReference" or origin == "referenced"
        source = _with_a_cluster(self._source) if uses_a_reference else self._source
        provider = getattr(entry, FACTORIES[kind])()
        provider.own_session = Session(lambda _: None, {}, _Warnings(self.warnings), source=source)
        checked = provider.check({}, news)
        if checked.failures:
            raise SpurError("\n".join(failure.reason.strip() for failure in checked.failures))
        return f"{args.name}-id", ({keys.KUBECONFIG: _KUBECONFIG} if kind == "Kubeconfig" else {}) | checked.inputs

    def call(self, args: pulumi.runtime.MockCallArgs) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        return {}, []


class _Warnings(Log):
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings

    def write(self, kind: Kind, text: str, urn: str = "") -> None:
        if kind == "warning":
            self._warnings.append(text)


def _with_a_cluster(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with a running cluster, for `ScopedK0sCluster.get` to find.

    Its control plane is not in the fleet, so that the whole fleet is free for pools.
    """
    status = ClusterStatus(
        "ready", ("control",), frozenset(["control"]), {"control": Component("controller", "active")}
    )
    k8s = Kubernetes(objects=Seen(nodes={"worker": NodeObject()}), daemon_sets=())  # for CoreDNS
    return snapshot.model_copy(update={"spur": replace(snapshot.spur, cluster=status), "k8s": k8s})


def _observed(described: FleetFile, now: int) -> Fleet:
    """Return the fleet that Spur would report for this fleet file at the time `now`."""
    jobs = tuple(Job(number, job.name, job.user, frozenset([job.node])) for number, job in enumerate(described.jobs, 1))
    nodes = {}
    for name, box in described.machines().items():
        partitions = tuple(sorted(described.partitions_of(name, box.labels)))
        gpus = {box.gpu_type: box.gpus} if box.gpus else {}
        nodes[name] = Node(Machine(partitions, box.labels, tuple(sorted(box.features)), box.cpus, box.memory_mb, gpus))
    reservations = []
    for each in sorted(described.reservations, key=lambda each: (each.starts_at(now), each.name)):
        start, names = each.starts_at(now), frozenset(hostlist.expand(each.nodes))
        reservations.append(Reservation(each.name, start, start + each.duration, names))
        if start <= now < start + each.duration:
            nodes |= {name: replace(nodes[name], reservation=each.name) for name in names}
    return Fleet(nodes, jobs, reservations=tuple(reservations), free_at=_free_at(described, now))


def _free_at(described: FleetFile, now: int) -> dict[str, int]:
    """Return when each node's jobs must have ended. A node with a job that has no time limit is left out."""
    ends: dict[str, float] = {}
    for job in described.jobs:
        ends[job.node] = max(ends.get(job.node, 0), now + (job.time_limit or math.inf))
    return {name: int(end) for name, end in ends.items() if end < math.inf}


def _queue(described: FleetFile) -> Queue:
    numbered = enumerate(described.queue, len(described.jobs) + 1)
    return Queue(tuple(WaitingJob(n, job.name, job.user, (job.partition,), job.nodes, job.gpus) for n, job in numbered))
