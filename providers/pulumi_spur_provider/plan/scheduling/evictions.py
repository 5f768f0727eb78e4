"""What a preview says about running pods. Pods come and go, so none of this is stored in a plan."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..model.claims import Claim, PoolClaim
from ..model.observation import Observation
from ..model.pods import Pod
from ..syntax.diagnostics import Report, count, hosts, some
from . import lost_labels
from .forecast import Forecast, Trial, going_nodes, workload_of

_SUBJECT = "evictions"
_MOST_LINES = 25  # of one code, after which workloads share a line
# What to add about a pod that is made again, by the kind of its controller.
_REMAKING: dict[str | None, str] = {
    **dict.fromkeys(("ReplicaSet", "StatefulSet", "ReplicationController"), ""),
    "Job": " A Job's pod starts its work anew, and may count as failed.",
}
_MAKE_ROOM = "Keep or add a node that it can use, or first change its replicas or what it requires."
_TOLERATE_LESS = "To have it move before the wipe, let it tolerate only the taints that it needs, each by its key."


def check(claims: Sequence[Claim], of_deleted_pools: Collection[str], observed: Observation, report: Report) -> None:
    """Report which pods the update evicts, whether they find room elsewhere, and what data they lose.

    `claims` are all of the program's, the cluster first. `of_deleted_pools` are the nodes that deleted pools give back.
    """
    if observed.seen is None:
        return
    going = going_nodes(claims, observed).union(of_deleted_pools)
    forecast, own = Forecast(claims, going, observed), Report()
    evicted = forecast.drained + forecast.tainted_out if forecast.touches_pods else []
    emptied = forecast.evicting_nodes.union(map(observed.node_names.of, going))
    # A write-off deletes pods that are Terminating, which no drain would count. It has a warning that names them.
    emptied -= {observed.node_names.of(name) for claim in claims for name in claim.effects.write_offs}
    if emptied and not any(pod.controller for pod in evicted):
        own.note(f"no workload loses a pod on {hosts(emptied)}.", code="no-evictions")
    if forecast.touches_pods and forecast.knows_room:
        _report_forecast(evicted, forecast, observed, own)
    elif forecast.touches_pods:
        _warn_of_old_snapshot(evicted + forecast.displaced, own)
    for pool in claims:
        if isinstance(pool, PoolClaim):
            lost_labels.check(pool, going, observed, own)
    report.include_about(_SUBJECT, own)


def _warn_of_old_snapshot(pods: list[Pod], report: Report) -> None:
    if pods:
        report.warn(
            f"whether {some(_by_workload(pods))} would fit elsewhere was not checked, as the snapshot is too "
            "old to have the facts.",
            "Take a new one with `pulumi-spur snapshot`.",
            code="evictions-unchecked",
        )


def _report_forecast(evicted: list[Pod], forecast: Forecast, observed: Observation, report: Report) -> None:
    """Run the scheduler's trials, and report what becomes of the evicted and the displaced pods."""
    trials = forecast.trials()
    _report_fit([pod for pod in evicted if pod.controller], forecast, trials, report)
    _warn_of_stranded(forecast, trials, report)
    _warn_of_disruption(evicted, forecast, report)
    _report_lost_data(evicted, report)
    new = [host.node for host in forecast.new_hosts]
    if evicted and new and observed.daemon_sets() is None:
        summary = f"did not count the DaemonSets that will run on {hosts(new)}, as the snapshot does not have them."
        report.note(summary, code="daemon-sets-unchecked")


def _by_workload(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    """Return the pods by workload, the workload with the most pods first."""
    grouped = defaultdict(list)
    for pod in pods:
        grouped[workload_of(pod)].append(pod)
    return dict(sorted(grouped.items(), key=lambda entry: (-len(entry[1]), entry[0])))


def _nodes_of(pods: Iterable[Pod]) -> str:
    return hosts({pod.node for pod in pods})


def _report_fit(evicted: list[Pod], forecast: Forecast, trials: list[Trial], report: Report) -> None:
    """Say for each workload whether its evicted pods find room, find none, could not be checked, or come back."""
    replicas = Counter(pod.workload for pod in forecast.workloads.pods if not pod.terminating)
    unchecked = _unchecked_by_workload(forecast, trials[0])
    returning = _by_workload(forecast.returning)
    fitting, pending, coming_back = {}, {}, {}
    for workload, pods in _by_workload(evicted).items():
        loses = f"{workload} loses {_share(len(pods), replicas[workload])}, on {_nodes_of(pods)}"
        if workload in returning:
            coming_back[workload] = (
                f"{loses}. It tolerates the cordon, so expect a new pod to come back to "
                f"{_nodes_of(returning[workload])}. The wipe stops that pod without an eviction."
            )
        if outcome := _describe_pending(workload, trials):
            pending[workload] = f"{loses}, and {outcome}."
        elif unknowns := " and ".join(sorted(unchecked[workload])):
            summary = f"{loses}. There is room elsewhere, but {unknowns} could not be checked."
            report.warn(summary, code="evictions-unchecked")
        elif workload in returning:
            coming_back[workload] += f" After the wipe, {_describe_fit(pods)}"
        else:
            fitting[workload] = f"{loses}, and {_describe_fit(pods)}"
    for line in _lines(pending, "also have pods that find no room."):
        report.warn(line, _MAKE_ROOM, code="pods-pending")
    for line in _lines(coming_back, "also tolerate the cordon, and come back until the wipe."):
        report.warn(line, _TOLERATE_LESS, code="pods-come-back")
    for line in _lines(fitting, "also lose pods that fit elsewhere."):
        report.note(line, code="pods-rescheduled")


def _unchecked_by_workload(forecast: Forecast, trial: Trial) -> defaultdict[str, set[str]]:
    """Return, in words, what each workload's pods require that the trial could not check."""
    unchecked = defaultdict[str, set[str]](set)
    for pod, node in trial.bound:
        guesses = (f"the label {key} on a node that has yet to join" for key in forecast.guessed_labels(pod, node))
        unchecked[workload_of(pod)].update(pod.unchecked, guesses)
    return unchecked


def _describe_pending(workload: str, trials: list[Trial]) -> str | None:
    """Say how many of a workload's pods stay Pending in the worst trial, and why. None if they fit in every trial."""
    worst = max(trials, key=lambda trial: trial.pending[workload])
    if not worst.pending[workload]:
        return None
    will = "will" if all(trial.pending[workload] for trial in trials) else "may"
    return f"{worst.pending[workload]:,} {will} stay Pending: {worst.reasons[workload]}"


def _describe_fit(pods: list[Pod]) -> str:
    """Say that one workload's pods fit elsewhere, with any data that they leave and any doubt that they are remade."""
    fit = "that fits" if len(pods) == 1 else "they fit"
    without = f", without the data in {some(pods[0].host_paths, 3)}" if pods[0].host_paths else ""
    again = _REMAKING.get(pods[0].controller, " Its owner decides whether a pod is made again.")
    return f"{fit} elsewhere{without}.{again}"


def _share(lost: int, replicas: int) -> str:
    if lost < replicas:
        return f"{lost:,} of its {replicas:,} pods"
    return "its only pod" if lost == 1 else f"all its {lost:,} pods"


def _lines(by_workload: dict[str, str], of_the_rest: str) -> list[str]:
    """Return each workload's line. If they are too many, the rest are only named, followed by `of_the_rest`."""
    if len(by_workload) <= _MOST_LINES + 1:
        return list(by_workload.values())
    return [*list(by_workload.values())[:_MOST_LINES], f"{some(list(by_workload)[_MOST_LINES:], 100)} {of_the_rest}"]


def _warn_of_stranded(forecast: Forecast, trials: list[Trial], report: Report) -> None:
    """Warn of pods that run on where they no longer belong, and would find no room if they were restarted."""
    stranded = {}
    for workload, pods in _by_workload(forecast.displaced).items():
        worst = max(trials, key=lambda trial: trial.stranded[workload])
        if left := worst.stranded[workload]:
            stranded[workload] = (
                f"{workload} runs on, but no longer belongs on {_nodes_of(pods)}. Once restarted, "
                f"{count(left, 'pod')} would stay Pending: {worst.reasons[workload]}."
            )
    for line in _lines(stranded, "would not find room once restarted either."):
        report.warn(line, "Change its selector or tolerations, or add a node that it can use.", code="pods-stranded")


def _warn_of_disruption(evicted: list[Pod], forecast: Forecast, report: Report) -> None:
    """Warn of evicted pods that nothing will make again, or that ask not to be disrupted.

    A removal already reports the pods with no controller that it drains, so only those that a taint evicts are named.
    """
    if bare := [pod for pod in forecast.tainted_out if not pod.controller]:
        report.warn(f"no controller will make {some(map(str, bare))} again, on {_nodes_of(bare)}.", code="bare-pods")
    # A removal that such a pod blocks is refused or deferred, and says so itself.
    if protected := _by_workload(pod for pod in evicted if pod.protection and pod.node not in forecast.blocked_nodes):
        asking = some(f"{workload} on {_nodes_of(pods)} ({pods[0].protection})" for workload, pods in protected.items())
        fix = "They are evicted all the same only under ignore_disruption_budgets, or after removal.grace."
        report.warn(f"these ask not to be disrupted: {asking}.", fix, code="protected-pods")


def _report_lost_data(evicted: list[Pod], report: Report) -> None:
    """Name the hostPath data that evicted pods leave behind, and the emptyDir data that they lose."""
    if on_disk := _by_workload(pod for pod in evicted if pod.host_paths):
        data = some(
            f"{workload} ({some(pods[0].host_paths, 3)} on {_nodes_of(pods)})" for workload, pods in on_disk.items()
        )
        fix = "A wipe does not erase it, and batch users may be able to read it. Copy it, and erase it there."
        report.warn(f"the hostPath data of {data} stays behind.", fix, code="data-left-behind")
    if scratch := _by_workload(pod for pod in evicted if pod.scratch):
        volumes = some(f"{workload} ({some(pods[0].scratch, 3)})" for workload, pods in scratch.items())
        report.note(f"the emptyDir data of {volumes} is lost.", code="scratch-data-lost")
