"""The controller's answers about nodes, and the jobs on them."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ..plan.model.fleet import NOT_RESPONDING, PLANNED, Job, Machine, Node
from ..plan.syntax import hostlist
from . import spur_pb2

_STATES = {number: name.lower() for name, number in spur_pb2.NodeState.items()}
_WITHOUT_ITS_JOBS = {"allocated": "idle", "mixed": "idle", "draining": "drain"}
_HEALTH_CHECK = re.compile(r"_spur-health\.\d+\.(.+)")


def nodes(infos: Iterable[spur_pb2.NodeInfo]) -> dict[str, Node]:
    """Return the nodes by name.

    Most nodes differ from many others only in their name. Each kind is decoded once, which is far quicker.
    """
    found: dict[str, Node] = {}
    kinds: dict[bytes, Node] = {}
    for info in infos:
        name, info.name = info.name, ""
        info.DiscardUnknownFields()  # such as its load and its boot time
        kind = info.SerializeToString(deterministic=True)
        found[name] = kinds.get(kind) or kinds.setdefault(kind, _node(info))
    return found


def job(info: spur_pb2.JobInfo) -> Job:
    """Convert Spur's description of a running job."""
    return Job(info.job_id, info.name, info.user, frozenset(hostlist.expand(info.nodelist)))


def checked_node(info: spur_pb2.JobInfo) -> str | None:
    """Return the node that this job checks, if the job is Spur's own health check.

    Older releases let any user's job have such a name, so the job must also be on that node or on none.
    """
    named = _HEALTH_CHECK.fullmatch(info.name)
    return named[1] if named and info.nodelist in ("", named[1]) else None


def without_health_checks(
    found: dict[str, Node], running: Iterable[spur_pb2.JobInfo]
) -> tuple[dict[str, Node], list[spur_pb2.JobInfo], frozenset[str]]:
    """Return the nodes and the jobs as if no health check ran, and the names of the nodes that are being checked.

    A check takes a whole idle node for some seconds. Counted as a job, it would make a preview and its update differ.
    """
    checked, jobs = set(), []
    for info in running:
        if name := checked_node(info):
            checked.add(name)
        else:
            jobs.append(info)
    return found | {name: _idle(found[name]) for name in checked & found.keys()}, jobs, frozenset(checked)


def _idle(node: Node) -> Node:
    return replace(node, state=_WITHOUT_ITS_JOBS.get(node.state, node.state), allocated_cpus=0)


def _node(info: spur_pb2.NodeInfo) -> Node:
    total = info.total_resources
    gpus: dict[str, int] = {}
    for gpu in total.gpus:
        kind = gpu.gpu_type or "GPU"
        gpus[kind] = gpus.get(kind, 0) + 1
    machine = Machine(
        tuple(sorted(info.partitions)),
        dict(info.labels),
        tuple(sorted(info.features)),
        total.cpus,
        total.memory_mb,
        gpus,
    )
    state = _STATES.get(info.state, "unknown")
    node = Node(machine, state, info.state_reason, _reservation(info), info.alloc_resources.cpus)
    if info.not_responding and node.is_healthy:
        return replace(node, state=NOT_RESPONDING)
    if info.planned_job_id and state == "idle":
        return replace(node, state=PLANNED, reason=f"job {info.planned_job_id}")
    return node


def _reservation(info: spur_pb2.NodeInfo) -> str:
    if info.active_reservation or info.reservation_maint:
        return info.active_reservation or "maintenance"
    return "(hidden)" if info.in_reservation else ""
