"""`pulumi-spur fleet` for scripts. Fields are only ever added, unless FORMAT rises. The manual has them all."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from pulumi_spur_provider.plan.model.changes import BATCH, CLUSTER, CONTROL_PLANE, NOBODY, UNKNOWN
from pulumi_spur_provider.plan.model.fleet import Machine
from pulumi_spur_provider.plan.model.observation import Observation
from pulumi_spur_provider.plan.status.holdings import Entry, Holding, Holdings, Partition
from pulumi_spur_provider.plan.syntax import times
from pulumi_spur_provider.plan.syntax.diagnostics import Diagnostic, Report
from pulumi_spur_provider.plan.syntax.hostlist import natural

from . import fleet_upkeep

FORMAT = 1

_KINDS = {BATCH: "batch", CONTROL_PLANE: "control plane", CLUSTER: "cluster", NOBODY: "nobody", UNKNOWN: "unknown"}
Json = dict[str, Any]


def render(holdings: Holdings, selected: Collection[str] | None, report: Report) -> str:
    """Return the JSON document of `pulumi-spur fleet`. `selected` narrows only its nodes."""
    observed = holdings.observed
    owner = observed.record.holders.get(observed.record.cluster or "")
    document = {
        "format": FORMAT,
        "time": _instant(observed.now),
        "complete": holdings.is_complete,
        "cluster": {
            "phase": observed.fleet.cluster.phase,
            "control_plane": observed.fleet.cluster.control_plane,
            "stack": owner and owner.stack,
        },
        "nodes": [
            _node(node, observed) for name, node in holdings.nodes.items() if selected is None or name in selected
        ],
        "pools": [_pool(entry, holdings) for entry in holdings.entries if entry.holder.kind == "pool"],
        "partitions": list(map(_partition, holdings.partitions)),
        "problems": list(map(_finding, report.errors)),
        "warnings": list(map(_finding, report.warnings)),
    }
    return json.dumps(document, indent=2)


def _node(holding: Holding, observed: Observation) -> Json:
    name, entry, fleet = holding.name, holding.entry, observed.fleet
    node, k0s = fleet.nodes.get(name), fleet.cluster.components.get(name)
    machine = node.machine if node else Machine()
    return {
        "name": name,
        "holder": _KINDS.get(holding.holder, "pool"),
        "stack": entry and entry.holder.stack,
        "pool": entry.holder.name if entry and entry.holder.kind == "pool" else None,
        "since": _instant(holding.since),
        "reason": entry and entry.pool_spec and entry.pool_spec.reason,
        "due_back": _instant(entry.due_times.get(name, entry.due_back)) if entry else None,
        "due_for": entry.due.get(name) if entry else None,
        "stage": holding.stage,
        "condition": holding.condition,
        "k0s": k0s and k0s.state,
        "state": node.state if node else "missing",
        "state_reason": (node and node.reason) or None,
        "zone": machine.zone(observed.record.zone_label),
        "partitions": machine.partitions,
        "gpus": machine.gpu_count,
        "busy": fleet.busy(name),
        "jobs": [{"id": job.id, "name": job.name, "user": job.user} for job in fleet.jobs_on([name])],
    }


def _pool(entry: Entry, holdings: Holdings) -> Json:
    spec, change = entry.pool_spec, entry.next_size
    return {
        "name": entry.holder.name,
        "stack": entry.holder.stack,
        "nodes": _names(name for name in entry.holder.all_nodes if _is_in(name, entry, holdings)),
        "terms": spec
        and {
            "reason": spec.reason,
            "size": spec.size,
            "until": _instant(times.moment(spec.until)) if spec.until else None,
            "schedule": [{"start": w.start, "duration_seconds": w.duration, "size": w.size} for w in spec.schedule],
            "timezone": spec.timezone,
            "allow_takeover": spec.allow_takeover,
            "size_now": entry.size,
            "next_change": change and {"time": _instant(change[0]), "size": change[1]},
        },
        **fleet_upkeep.as_json(entry),
    }


def _is_in(name: str, entry: Entry, holdings: Holdings) -> bool:
    return name in holdings.nodes and holdings.nodes[name].entry is entry


def _partition(partition: Partition) -> Json:
    return {
        "name": partition.name,
        "nodes": partition.nodes,
        "gpus": partition.gpus,
        "lent": _names(partition.lent),
        "lent_gpus": partition.lent_gpus,
        "healthy_in_batch": partition.healthy_in_batch,
        "floor": partition.floor_nodes,
    }


def _finding(found: Diagnostic) -> Json:
    return {"code": found.code, "nodes": _names(found.nodes), "summary": found.summary, "fix": found.fix or None}


def _names(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural)


def _instant(when: int | None) -> str | None:
    return None if when is None else times.in_iso(when)
