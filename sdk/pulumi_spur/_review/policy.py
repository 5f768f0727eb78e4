"""A review as JSON, for policies. Fields are only ever added, unless FORMAT rises."""

import json
from dataclasses import asdict
from typing import Any

from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.hostlist import natural

from .model import Partition, Review

FORMAT = 1


def render(review: Review) -> str:
    """Return the review as the JSON that docs/reference/review.md describes."""
    document = {
        "format": FORMAT,
        "verdict": review.verdict,
        "complete": review.complete,
        "conditions": review.conditions,
        "resources": [asdict(resource) for resource in review.resources],
        "nodes": [asdict(node) for nodes in review.changes.values() for node in nodes],
        "partitions": [_partition(each) for each in review.partitions],
        "loans": [_loan(spec) for spec in review.loans],
        "reach": [asdict(each) for each in review.reaches],
        "jobs": [asdict(job) | {"nodes": sorted(job.nodes, key=natural)} for job in review.jobs],
        "zones": [asdict(balance) for balance in review.zones],
        "pods": [asdict(pod) for pod in review.pods],
        "errors": review.errors,
        "warnings": review.warnings,
        "diagnostics": [asdict(finding) for finding in review.findings],
    }
    return json.dumps(document, indent=2) + "\n"


def _partition(each: Partition) -> dict[str, Any]:
    before, after = (totals and totals.model_dump() for totals in (each.before, each.after))
    return {"name": each.name, "cpus": each.cpus, "gpus": each.gpus, "before": before, "after": after}


def _loan(spec: PoolSpec) -> dict[str, Any]:
    return {"pool": spec.name} | spec.model_dump(mode="json", include={"reason", "until", "schedule", "timezone"})
