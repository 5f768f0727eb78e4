"""Telling what an update does to running pods. They come and go, so none of this is stored in a plan."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..model.claims import Claim
from ..model.observation import Observation
from ..model.pods import Pod
from ..syntax.diagnostics import Report, count, hosts, some
from .forecast import Forecast, Trial, going_nodes, workload_of

_SUBJECT = "evictions"
_MOST_LINES = 25  # of one code, after which workloads share a line
_REMAKING: dict[str | None, str] = {
    **dict.fromkeys(("ReplicaSet", "StatefulSet", "ReplicationController"), ""),
    "Job": " A Job's pod starts its work anew, and may count as failed.",
}
_MAKE_ROOM = "Keep or add a node that it can use, or first change its replicas or what it requires."


def check(claims: Sequence[Claim], of_deleted_pools: Collection[str], observed: Observation, report: Report) -> None:
    """`claims` are all of the program's, the cluster first."""
    if observed.seen is None:
        return
    going = going_nodes(claims, observed).union(of_deleted_pools)
    forecast, own = Forecast(claims, going, observed), Report()
    evicted = forecast.drained + forecast.tainted_out if forecast.touches_pods else []
    emptied = forecast.evicting_nodes.union(map(observed.node_names.of, going))
    if emptied and not any(pod.controller for pod in evicted):
        own.note(f"no workload loses a pod on {hosts(emptied)}.", code="no-evictions")
    if forecast.touches_pods and not forecast.knows_room and (unsettled := evicted + forecast.displaced):
        own.warn(
            f"whether {some(_by_workload(unsettled))} would fit elsewhere was not checked, as the snapshot is too "
            "old to have the facts.",
            "Take a new one with `pulumi-spur snapshot`.",
            code="evictions-unchecked",
        )
    elif forecast.touches_pods and forecast.knows_room:
        trials = forecast.trials()
        _report_fit([pod for pod in evicted if pod.controller], forecast, trials, own)
        _warn_of_stranded(forecast, trials, own)
        _report_losses(evicted, forecast, own)
        if evicted and (new := [host.node for host in forecast.new_hosts]) and observed.daemon_sets() is None:
            summary = f"did not count the DaemonSets that will run on {hosts(new)}, as they could not be listed."
            own.note(summary, code="daemon-sets-unchecked")
    report.warnings += [replace(each, subject=_SUBJECT) for each in own.warnings]
    report.notes += [replace(each, subject=_SUBJECT) for each in own.notes]


def _by_workload(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    grouped = defaultdict(list)
    for pod in pods:
        grouped[workload_of(pod)].append(pod)
    return dict(sorted(grouped.items(), key=lambda entry: (-len(entry[1]), entry[0])))


def _on(pods: Iterable[Pod]) -> str:
    return hosts({pod.node for pod in pods})


def _report_fit(evicted: list[Pod], forecast: Forecast, trials: list[Trial], report: Report) -> None:
    replicas = Counter(pod.workload for pod in forecast.workloads.pods if not pod.terminating)
    fitting, pending, unchecked = {}, {}, defaultdict[str, set[str]](set)
    for pod, node in trials[0].bound:
        guesses = (f"the label {key} on a node that has yet to join" for key in forecast.guessed_labels(pod, node))
        unchecked[workload_of(pod)].update(pod.unchecked, guesses)
    for workload, pods in _by_workload(evicted).items():
        loses = f"{workload} loses {_share(len(pods), replicas[workload])}, on {_on(pods)}"
        worst = max(trials, key=lambda trial: trial.pending[workload])
        if left := worst.pending[workload]:
            will = "will" if all(trial.pending[workload] for trial in trials) else "may"
            pending[workload] = f"{loses}, and {left:,} {will} stay Pending: {worst.reasons[workload]}."
        elif unknowns := " and ".join(sorted(unchecked[workload])):
            summary = f"{loses}. There is room elsewhere, but {unknowns} could not be checked."
            report.warn(summary, code="evictions-unchecked")
        else:
            again = _REMAKING.get(pods[0].controller, " Its owner decides whether a pod is made again.")
            without = f", without the data in {some(pods[0].host_paths, 3)}" if pods[0].host_paths else ""
            fit = "that fits" if len(pods) == 1 else "they fit"
            fitting[workload] = f"{loses}, and {fit} elsewhere{without}.{again}"
    for line in _lines(pending, "also have pods that find no room."):
        report.warn(line, _MAKE_ROOM, code="pods-pending")
    for line in _lines(fitting, "also lose pods that fit elsewhere."):
        report.note(line, code="pods-rescheduled")


def _share(lost: int, replicas: int) -> str:
    if lost < replicas:
        return f"{lost:,} of its {replicas:,} pods"
    return "its only pod" if lost == 1 else f"all its {lost:,} pods"


def _lines(by_workload: dict[str, str], of_the_rest: str) -> list[str]:
    if len(by_workload) <= _MOST_LINES + 1:
        return list(by_workload.values())
    return [*list(by_workload.values())[:_MOST_LINES], f"{some(list(by_workload)[_MOST_LINES:], 100)} {of_the_rest}"]


def _warn_of_stranded(forecast: Forecast, trials: list[Trial], report: Report) -> None:
    stranded = {}
    for workload, pods in _by_workload(forecast.displaced).items():
        worst = max(trials, key=lambda trial: trial.stranded[workload])
        if left := worst.stranded[workload]:
            stranded[workload] = (
                f"{workload} runs on, but no longer belongs on {_on(pods)}. Once restarted, {count(left, 'pod')} would "
                f"stay Pending: {worst.reasons[workload]}."
            )
    for line in _lines(stranded, "would not find room once restarted either."):
        report.warn(line, "Change its selector or tolerations, or add a node that it can use.", code="pods-stranded")


def _report_losses(evicted: list[Pod], forecast: Forecast, report: Report) -> None:
    """A removal has its own word on the pods with no controller that it drains."""
    if bare := [pod for pod in forecast.tainted_out if not pod.controller]:
        report.warn(f"no controller will make {some(map(str, bare))} again, on {_on(bare)}.", code="bare-pods")
    # A removal that such a pod blocks is refused or deferred, and says so itself.
    if protected := _by_workload(pod for pod in evicted if pod.protection and pod.node not in forecast.blocked_nodes):
        asking = some(f"{workload} on {_on(pods)} ({pods[0].protection})" for workload, pods in protected.items())
        fix = "They are evicted all the same only under ignore_disruption_budgets."
        report.warn(f"these ask not to be disrupted: {asking}.", fix, code="protected-pods")
    if on_disk := _by_workload(pod for pod in evicted if pod.host_paths):
        data = some(f"{workload} ({some(pods[0].host_paths, 3)} on {_on(pods)})" for workload, pods in on_disk.items())
        fix = "A wipe does not erase it, and batch users may be able to read it. Copy it, and erase it there."
        report.warn(f"the hostPath data of {data} stays behind.", fix, code="data-left-behind")
    if scratch := _by_workload(pod for pod in evicted if pod.scratch):
        volumes = some(f"{workload} ({some(pods[0].scratch, 3)})" for workload, pods in scratch.items())
        report.note(f"the emptyDir data of {volumes} is lost.", code="scratch-data-lost")
