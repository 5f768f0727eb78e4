"""What is wrong with a member, as `repair` sees it, and the drain in Spur that keeps it from batch jobs."""

import re
from collections.abc import Iterable

from ..model.fleet import OUR_DRAIN
from ..model.observation import Observation
from . import readiness

UNREACHABLE = "Spur cannot reach the machine"
NEVER_REGISTERED = "the Node never registered"
NOT_READY = "the Node is not Ready"
FAILED_GPU = "a GPU has failed"

_GPU_STATE = re.compile(r"metricsexporter\.amd\.com\.gpu\..+\.state")  # a label of AMD's exporter


def unhealthy(members: Iterable[str], observed: Observation) -> dict[str, str]:
    """Return the members that have a fault, each with that fault, but for those that a person is working on."""
    faults = {name: fault for name in members if (fault := fault_of(name, observed))}
    return {name: fault for name, fault in faults.items() if not is_worked_on(name, observed)}


def fault_of(name: str, observed: Observation) -> str | None:
    """Return what makes this member unhealthy, or None if nothing is known to."""
    if observed.seen is None or observed.fleet.cluster.phase != "ready" or name not in observed.fleet.enrolled:
        return None
    if observed.fleet.down(name):
        return UNREACHABLE
    node = observed.node(name)
    condition = readiness.condition(node)
    if node is None or condition == "never registered":
        return NEVER_REGISTERED
    if condition in ("kubelet silent", "not Ready"):
        return NOT_READY
    offers_too_few = node.gpus is not None and node.gpus < node.gpu_capacity
    is_labelled = any(value == "unhealthy" and _GPU_STATE.fullmatch(key) for key, value in node.labels.items())
    return FAILED_GPU if offers_too_few or is_labelled else None


def is_drained_by_an_admin(name: str, observed: Observation) -> bool:
    """Return whether an admin has drained this node in Spur."""
    return name in observed.fleet.nodes and observed.fleet.nodes[name].is_drained_by_an_admin


def is_cordoned_by_others(name: str, observed: Observation) -> bool:
    """Return whether somebody else has cordoned this member's Node."""
    return (node := observed.node(name)) is not None and node.is_cordoned_by_others


def is_worked_on(name: str, observed: Observation) -> bool:
    """Return whether a person has cordoned this member, or drained it in Spur."""
    return is_cordoned_by_others(name, observed) or is_drained_by_an_admin(name, observed)


def drain_reason(holder: str, fault: str) -> str:
    """Return the reason with which a node is drained in Spur, when this pool replaces it for this fault."""
    return f"{OUR_DRAIN}unhealthy in {holder}: {fault}"
