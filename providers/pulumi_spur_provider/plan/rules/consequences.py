"""Warnings of what a removal will cost, where no rule stops it."""

from collections.abc import Collection
from itertools import chain

from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.volumes import fates, local_volumes
from ..nodes import closing
from ..nodes.removal import has_lost_kubelet, name_bare_pods, pods_to_evict
from ..ownership.intent import Asked
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, hosts, hosts_are, some
from ..syntax.hostlist import natural
from . import rulebook
from .case import Case

_DRAIN_MARGIN_SECONDS = 30


def warn(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Report what removing these nodes will cost, what it will wait for, and what could not be checked."""
    if not names:
        return
    _warn_of_bare_pods(names, policy, observed, report)
    _warn_of_jobs(names, policy, observed, report)
    _warn_of_volumes(names, policy, observed, report)
    _warn_of_slow_pods(names, policy, observed, report)
    _warn_of_finalizers(names, policy, observed, report)
    _warn_of_awaited_volumes(names, policy, observed, report)
    _warn_of_what_is_unchecked(names, policy, observed, report)


def _warn_of_what_is_unchecked(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Say what a preview could not check, as it has no Kubernetes access or goes by a snapshot."""
    if observed.seen is None:
        summary = f"without Kubernetes access, local volumes and disruption budgets on {hosts(names)} were not checked."
        report.warn(summary, code="removal-unchecked", nodes=names)
    elif observed.workloads(policy).may_drain is None:
        verb = "delete" if policy.ignore_disruption_budgets else "evict"
        summary = f"removing {hosts(names)} takes the right to {verb} pods, which a snapshot does not show."
        report.note(summary, code="rights-unknown", nodes=names)


def warn_of_data_left(names: Collection[str], observed: Observation, workloads: Workloads, report: Report) -> None:
    """Name the data that stays on each machine, and who can read it. `k0s reset` erases only k0s' own directories."""
    for name in sorted(names, key=natural):
        found = fates(name, (), observed, workloads)
        left = [volume for volume in found if volume.path and found[volume] in ("lasting", "left")]
        if not left:
            continue
        readers = "only root can then read"
        if name in observed.command().allowed_wipes and closing.find_open(name, left, observed, workloads.storage):
            readers = "batch users may be able to read"
        paths = some(f"{volume.path} ({volume})" for volume in left)
        summary = f"{name} goes back to batch with data that a wipe does not erase, and that {readers}: {paths}."
        report.warn(summary, "Erase it there.", code="data-left-behind", nodes=[name])


def _warn_of_awaited_volumes(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the volumes that the update will wait for to be detached, erased or closed."""
    for name in sorted(names, key=natural):
        case = Case(name, observed, policy, Asked("the program"))
        for blocker in rulebook.blockers(case, rulebook.AWAITED_OF_VOLUMES):
            if blocker.response == "pause":
                summary = f"{name} waits for up to {policy.drain_timeout:,} s, as {blocker.cause}."
                report.warn(summary, blocker.fix, code=blocker.code, nodes=[name])


def _warn_of_bare_pods(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the pods with no controller that `ignore_disruption_budgets` lets us delete for good."""
    if not policy.ignore_disruption_budgets:
        return
    workloads, bare = observed.workloads(policy), {}
    for name in sorted(names, key=natural):
        if pods := name_bare_pods(pods_to_evict(name, observed, workloads)):
            bare[name] = pods
    if bare:
        where = some((f"{name} runs {pods}" for name, pods in bare.items()), 5, "; ")
        fix = "Such a pod is deleted, and nothing makes it again."
        report.warn(f"{where}, which no controller owns.", fix, code="bare-pods", nodes=bare)


def _warn_of_jobs(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the batch jobs that `ignore_jobs` lets us remove these nodes under."""
    if policy.ignore_jobs and (busy := list(filter(observed.fleet.busy, names))):
        summary = f"{hosts_are(busy)} removed although running {observed.fleet.describe_jobs(busy)}."
        report.warn(summary, code="removed-under-jobs", nodes=busy)


def _warn_of_volumes(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the volumes that `allow_volume_loss` gives up, and the data that stays on the nodes which may go."""
    workloads = observed.workloads(policy)
    held = {name: found for name in sorted(names) if (found := local_volumes(name, names, observed, workloads))}
    if policy.allow_volume_loss and held:
        volumes = list(dict.fromkeys(chain.from_iterable(held.values())))
        bound = some(str(volume) for volume in volumes if volume.bound)
        fix = f"Delete {bound} afterwards: it stays bound to the missing Node, and its pods stay Pending."
        summary = f"removing {hosts(held)} loses the data of {some(map(str, volumes))}."
        report.warn(summary, fix if bound else "", code="volume-lost", nodes=held)
    may_go = [name for name in names if policy.allow_volume_loss or name not in held]
    warn_of_data_left(may_go, observed, workloads, report)


def _warn_of_slow_pods(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the workloads whose grace period is longer than `drain_timeout`."""
    workloads = observed.workloads(policy)
    slow = {
        (name, pod.workload or f"pod {pod}"): pod.grace
        for name in sorted(names, key=natural)
        for pod in pods_to_evict(name, observed, workloads)
        if pod.grace > policy.drain_timeout and not has_lost_kubelet(name, observed)
    }
    if slow:
        nodes, longest = {name for name, _ in slow}, max(slow.values())
        report.warn(
            f"{some(dict.fromkeys(workload for _, workload in slow))} may take up to {longest:,} s to stop on "
            f"{hosts(nodes)}, and a drain fails after {policy.drain_timeout:,} s.",
            f'Set removal={{"drain_timeout": {longest + _DRAIN_MARGIN_SECONDS}}}.',
            code="slow-pods",
            nodes=nodes,
            input="removal",
        )


def _warn_of_finalizers(names: Collection[str], policy: Removal, observed: Observation, report: Report) -> None:
    """Name the terminating pods on these nodes that a finalizer holds."""
    workloads = observed.workloads(policy)
    held = [
        f"pod {pod} ({some(pod.finalizers, 3)})"
        for name in sorted(names, key=natural)
        for pod in workloads.pods_on(observed.node_names.of(name))
        if pod.finalizers and pod.terminating
    ]
    if held:
        fix = "A node goes once its pods have stopped, and does not wait for their finalizers."
        report.warn(f"a finalizer holds {some(held)}.", fix, code="held-by-finalizer", nodes=names)
