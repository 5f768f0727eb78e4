"""Whether a member works as a Kubernetes Node. Spur's `active` says only that its k0s unit runs."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from ..model.claims import Claim
from ..model.fleet import ClusterStatus
from ..model.objects import NodeObject
from ..model.observation import Observation
from ..syntax import labels
from ..syntax.diagnostics import Report, hosts, hosts_are, quote
from . import naming

Condition = Literal["Ready", "never registered", "kubelet silent", "not Ready", "Lease unreadable"]

_LOOK_AT_K0S = "Look at `journalctl -u k0sworker` there"
ADVICE: dict[Condition, str] = {
    "never registered": (
        f"{_LOOK_AT_K0S}: it may have no route to the API server, have another minor version of k0s than the control "
        "plane, or still run the k0s of an earlier cluster."
    ),
    "kubelet silent": f"{_LOOK_AT_K0S}: its kubelet has stopped, or has lost its route to the API server.",
    "not Ready": "`kubectl describe node` says what its kubelet lacks.",
}


def condition(node: NodeObject | None) -> Condition:
    """Return "Ready" if this Node can take pods, and otherwise the first thing that it lacks."""
    if node is None or not node.joined:
        return "never registered"
    if node.reporting is None:
        return "Lease unreadable"
    if not node.reporting:
        return "kubelet silent"
    return "Ready" if node.ready else "not Ready"


def not_ready(names: Iterable[str], observed: Observation) -> dict[Condition, list[str]]:
    """Return those of these members that are not Ready, grouped by their condition."""
    by_condition = defaultdict(list)
    for name in names:
        if (found := condition(observed.node(name))) != "Ready":
            by_condition[found].append(name)
    return dict(sorted(by_condition.items()))


def describe(found: Condition, names: Collection[str], observed: Observation) -> str:
    """Return the condition in words, with the kubelets' reason for "not Ready" if they all give the same one."""
    reasons = {node.reason for name in names if (node := observed.node(name))}
    share_a_reason = len(reasons) == 1 and all(reasons)
    return f"{found}: {quote(reasons.pop())}" if found == "not Ready" and share_a_reason else found


def advise(found: Condition, names: Collection[str], observed: Observation) -> str:
    """Return what to do about members in this condition, or "" if there is no advice."""
    cause = naming.likely_cause(names, observed) if found == "never registered" else None
    return cause or ADVICE.get(found, "")


def check_workers(workers: Collection[str], observed: Observation, report: Report) -> None:
    """Name the members that Spur counts, and that Kubernetes cannot use."""
    status = observed.fleet.cluster
    # Until a starting cluster is ready, its workers are expected to be on their way.
    if observed.seen is None or status.phase != "ready":
        return
    _warn_of_stopped_k0s(workers, status, report)
    for found, names in not_ready(filter(status.active, workers), observed).items():
        if found in ADVICE:
            report.warn(
                f"{hosts_are(names)} active in Spur, and of no use to Kubernetes ({describe(found, names, observed)}).",
                f"{advise(found, names, observed)} To give it back, exclude it.",
                code="node-not-ready",
                nodes=names,
            )


def _warn_of_stopped_k0s(workers: Collection[str], status: ClusterStatus, report: Report) -> None:
    """Name the workers that Spur can reach, and on which k0s is not active."""
    stopped = defaultdict(list)
    for name in workers:
        if name in status.components and not status.active(name) and not status.unreachable(name):
            stopped[status.components[name].state].append(name)
    for state, names in sorted(stopped.items()):
        fix = f"{_LOOK_AT_K0S}. To give it back, exclude it."
        report.warn(f"k0s is {state} on {hosts(names)}.", fix, code="node-not-ready", nodes=names)


def check_resets(names: Iterable[str], observed: Observation, report: Report) -> None:
    """Warn of those of these members whose reset was begun and never finished."""
    enrolled = (name for name in names if name in observed.fleet.enrolled)
    partly_reset = [name for name in enrolled if (node := observed.node(name)) and node.resetting]
    if partly_reset:
        summary = f"a removal of {hosts(partly_reset)} did not finish, so it may be partly wiped."
        report.warn(summary, code="partly-wiped", nodes=partly_reset)


def check_gpus(claim: Claim, observed: Observation, report: Report) -> None:
    """Report the members whose GPUs pods cannot use. Kubernetes has them only with a device plugin or DRA driver."""
    counted = {
        name: member.machine.gpu_count
        for name, member in claim.members.items()
        if member.machine.gpu_count and member.role != "controller"
    }
    short = _advertising_too_few(counted, observed)
    plugin = "Run AMD's device plugin there, with tolerations for the Nodes' taints."
    if short:
        if observed.dra_gpus() is None:
            plugin += " If AMD's DRA driver runs there instead, let the kubeconfig list resourceslices."
        report.warn(
            f"Spur counts {sum(counted[name] for name in short):,} GPUs on {hosts(short)}, and Kubernetes has "
            f"{sum(short.values()):,} {labels.GPU_RESOURCE} there, so pods that ask for more stay Pending.",
            plugin,
            code="gpus-not-advertised",
            nodes=short,
        )
    elif (joining := counted.keys() & claim.effects.enrol) and not _offers_gpus(observed):
        summary = f"pods cannot use the GPUs of {hosts(joining)} until Kubernetes has them as a resource."
        report.note(summary, plugin, code="needs-device-plugin", nodes=joining)


def _advertising_too_few(counted: dict[str, int], observed: Observation) -> dict[str, int]:
    """Return the Ready members whose Node advertises fewer GPUs than Spur has `counted`, each with that number."""
    short = {}
    for name, gpus in counted.items():
        node = observed.node(name)
        if node is None or name not in observed.fleet.enrolled or condition(node) != "Ready":
            continue
        if node.gpus is not None and node.gpus < gpus and _dra_gpus_of(name, observed) < gpus:
            short[name] = node.gpus
    return short


def _dra_gpus_of(name: str, observed: Observation) -> int:
    """Return how many GPUs AMD's DRA driver is known to offer on this node."""
    return (observed.dra_gpus() or {}).get(observed.node_names.of(name), 0)


def _offers_gpus(observed: Observation) -> bool:
    """Return whether a device plugin or the DRA driver offers GPUs on any Node."""
    if observed.seen is None:
        return False
    return any(node.gpus for node in observed.seen.nodes.values()) or any((observed.dra_gpus() or {}).values())
