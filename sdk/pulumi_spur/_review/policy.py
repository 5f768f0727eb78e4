"""A review as JSON, for policies. Fields are only ever added, unless FORMAT rises."""

import json
from dataclasses import asdict

from pulumi_spur_provider.plan.syntax.hostlist import natural

from .model import Review

FORMAT = 1


def render(review: Review) -> str:
    document = {
        "format": FORMAT,
        "verdict": review.verdict,
        "complete": review.complete,
        "conditions": review.conditions,
        "resources": [asdict(resource) for resource in review.resources],
        "nodes": [asdict(node) for nodes in review.changes.values() for node in nodes],
        "partitions": [{"name": each.name, "cpus": each.cpus, "gpus": each.gpus} for each in review.partitions],
        "jobs": [asdict(job) | {"nodes": sorted(job.nodes, key=natural)} for job in review.jobs],
        "zones": [asdict(balance) for balance in review.zones],
        "pods": [asdict(pod) for pod in review.pods],
        "errors": review.errors,
        "warnings": review.warnings,
        "diagnostics": [asdict(finding) for finding in review.findings],
    }
    return json.dumps(document, indent=2) + "\n"
