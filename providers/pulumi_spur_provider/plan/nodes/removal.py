"""What stands in the way of wiping a node. The preview and the gate both go by this."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..model.claims import Claim, Member
from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.pods import Budget, Pod
from ..model.volumes import local_volumes
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from ..syntax.hostlist import natural
from . import coredns, naming, node_objects

_DRAIN_MARGIN_SECONDS = 30
_BUDGET_WAIVER = 'set removal={"ignore_disruption_budgets": True}'


@dataclass(frozen=True)
class Obstacle:
    code: str
    cause: str  # completes "cannot remove NODE: "
    fix: str
    budget: Budget | None = None  # it may recover, once the pods from the node before are ready elsewhere

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


def deferred(names: Iterable[str], members: Mapping[str, Member], site: Observation) -> dict[str, str]:
    """The dropped nodes that must stay for now, and why. `members` are those that the program keeps."""
    if not (names := list(names)):
        return {}
    fleet, found = site.fleet, {}
    awaited = [name for name, member in members.items() if fleet.down(name) and is_unproven(name, member, site)]
    for name in names:
        if fleet.down(name):
            found[name] = "Spur cannot remove a node that is down. A later update will."
        elif doubt := naming.doubt(name, site):
            found[name] = doubt
        elif awaited and may_run_pods(name, site):
            found[name] = awaits_replacement(awaited)
    return found


def awaits_replacement(down: Collection[str]) -> str:
    return f"{hosts_are(down)} down, and must first be Ready in its place. Wait, or exclude that."


def warn_of_deferred(reasons: Mapping[str, str], report: Report) -> None:
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        report.warn(f"{hosts_are(names)} leaving: {reason}", code="node-leaving", nodes=names)


def is_unproven(name: str, member: Member, site: Observation) -> bool:
    """Whether a worker has yet to show that it can take pods."""
    joined = site.has_joined(name) if site.seen else name in site.fleet.enrolled
    return member.role != "controller" and not member.borrowed and not joined


def may_run_pods(name: str, site: Observation) -> bool:
    """Containers outlive k0s, so with Kubernetes in view only a node that never joined is known to run none."""
    return site.has_joined(name) if site.seen else site.fleet.cluster.active(name)


def has_lost_kubelet(name: str, site: Observation) -> bool:
    """Then evicted pods never finish, and a drain that waits for them cannot end."""
    node = site.node(name)
    return not site.fleet.cluster.active(name) or (node is not None and node.reporting is False)


def needs_force(name: str, policy: Removal, site: Observation, workloads: Workloads) -> bool:
    """Spur has one switch that skips its checks of jobs, of budgets and of its own drain. We make them instead."""
    runs_something = site.fleet.busy(name) or name in site.fleet.in_health_check
    if policy.ignore_disruption_budgets or (runs_something and may_go_under_jobs(name, policy, site)):
        return True
    if site.seen is None:
        return False
    spur_finds_it = site.node_names.of(name) == name and site.node(name) is not None
    return not spur_finds_it or (workloads.may_drain is True and has_lost_kubelet(name, site) and site.has_joined(name))


def may_go_under_jobs(name: str, policy: Removal, site: Observation) -> bool:
    """A node that still waits for its jobs was never taken from them. Calling its join off stops only k0s."""
    return policy.ignore_jobs or node_objects.is_waiting(site.node(name))


def pods_to_evict(name: str, site: Observation, workloads: Workloads) -> list[Pod]:
    return [pod for pod in workloads.pods_on(site.node_names.of(name)) if not pod.stays_in_a_drain]


def bare_pods(name: str, site: Observation, workloads: Workloads) -> str:
    """The pods that nothing would make again. They stop a drain, unless that deletes pods past their budgets."""
    pods = pods_to_evict(name, site, workloads)
    return some(str(pod) for pod in pods if pod.controller is None and not pod.terminating)


def obstacles(
    name: str, going: Collection[str], policy: Removal, site: Observation, workloads: Workloads, *, at_once: bool
) -> list[Obstacle]:
    """`going` are all that go in this update. `at_once` says that pods are deleted together, with no eviction."""
    found = list(name_obstacles(name, policy, site, workloads))
    if site.fleet.busy(name) and not may_go_under_jobs(name, policy, site):
        fix = 'Let them finish, or set removal={"ignore_jobs": True}.'
        found.append(Obstacle("batch-jobs", f"it is running {site.fleet.describe_jobs([name])}", fix))
    if not policy.allow_volume_loss and (volumes := local_volumes(name, going, site, workloads)):
        cause = f"it holds the data of {some(map(str, volumes))}, which pods would lose"
        fix = 'Move the data and delete that, or set removal={"allow_volume_loss": True}.'
        found.append(Obstacle("local-volume", cause, fix))
    if not policy.ignore_disruption_budgets:
        found += _budget_obstacles(pods_to_evict(name, site, workloads), workloads.budgets, at_once=at_once)
    return found


def _budget_obstacles(pods: Sequence[Pod], budgets: Sequence[Budget], *, at_once: bool) -> Iterator[Obstacle]:
    overlaps = defaultdict(list)
    for pod in pods:
        if len(covering := [str(budget) for budget in budgets if budget.covers(pod)]) > 1:
            overlaps[" and ".join(covering)].append(f"pod {pod.name}")
    for overlapping, names in overlaps.items():
        cause = f"disruption budgets {overlapping} overlap on {some(names, 3)}, and Kubernetes never evicts such a pod"
        yield Obstacle("overlapping-budgets", cause, f"Leave each pod under one budget, or {_BUDGET_WAIVER}.")
    for budget in budgets:
        covered = budget.spent_on(pods)
        if covered and budget.allowed < (len(covered) if at_once else 1):
            advice = "Add replicas or relax the budget"
            if coredns.is_its_budget(budget):
                advice = "k0s resets that budget if it is edited. Have more untainted workers Ready for CoreDNS"
            cause = (
                f"disruption budget {budget} allows {count(budget.allowed, 'eviction')} and "
                f"covers {some((f'pod {pod.name}' for pod in covered), 3)} there"
            )
            yield Obstacle("disruption-budget", cause, f"{advice}, or {_BUDGET_WAIVER}.", budget)


def name_obstacles(name: str, policy: Removal, site: Observation, workloads: Workloads) -> Iterator[Obstacle]:
    """Spur drains and deletes the Node that has its own name for the machine, whichever that is."""
    node = site.node_names.of(name)
    if node == name:
        return
    undrainable = f"its Node is {node}, which Spur cannot drain"
    if site.seen is None:
        yield Obstacle("cannot-drain", undrainable, "Give the cluster Kubernetes access, so that we can.")
    elif (namesake := site.seen.nodes.get(name)) and namesake.joined:
        cause = f"its Node is {node}, and Spur would drain and delete the Node {name} instead"
        yield Obstacle("namesake-node", cause, "Give that machine back first, or delete that Node if it is left over.")
    elif site.has_joined(name) and workloads.may_drain is False:
        right = "delete pods" if policy.ignore_disruption_budgets else "create pods/eviction"
        yield Obstacle("cannot-drain", undrainable, f"We would, but the kubeconfig may not {right}. Grant it that.")


def warn_of_data_left(names: Collection[str], site: Observation, workloads: Workloads, report: Report) -> None:
    """`k0s reset` erases only k0s' own directories."""
    for name in sorted(names, key=natural):
        if paths := [f"{each.path} ({each})" for each in local_volumes(name, (), site, workloads) if each.path]:
            report.warn(
                f"{name} goes back to batch with data that a wipe does not erase, and that batch users may be able "
                f"to read: {some(paths)}.",
                "Erase it there.",
                code="data-left-behind",
                nodes=[name],
            )


def foreseen_obstacles(
    names: Collection[str], policy: Removal, growing: Sequence[Claim], site: Observation
) -> dict[str, list[Obstacle]]:
    """As a preview sees them. The `growing` claims have their new nodes Ready before the first of these is drained."""
    workloads, in_turn = site.workloads(policy), sorted(names, key=natural)
    lacking = coredns.blocked(in_turn, growing, site, workloads)
    found, recovering = {}, _held_up_by_our_cordons(names, site, workloads)
    for name in in_turn:
        at_once = needs_force(name, policy, site, workloads) and not _drains_itself(name, site, workloads)
        every = obstacles(name, names, policy, site, workloads, at_once=at_once)
        found[name] = [each for each in every if each.budget not in recovering]
        # Where the budget of CoreDNS only lacks workers, what it will allow is known better than what it does now.
        if name in lacking or coredns.new_workers(growing, site)[0]:
            found[name] = [each for each in found[name] if not (each.budget and coredns.is_its_budget(each.budget))]
        if name in lacking:
            cause = (
                "the disruption budget kube-system/coredns could never allow it, as CoreDNS runs one replica to a "
                "worker and only on untainted ones"
            )
            workers = count(max(lacking.values()), "untainted worker")
            fix = f"First add {workers} to the cluster's scope or a pool, or {_BUDGET_WAIVER}."
            found[name].append(Obstacle("coredns-budget", cause, fix))
    return found


def _held_up_by_our_cordons(names: Collection[str], site: Observation, workloads: Workloads) -> list[Budget]:
    """The budgets that wait for a pod with no Node, after a run was killed. Only an update can lift its cordons."""
    if not any((node := site.node(name)) and node.cordoned and node.marks and node.marks.temporary for name in names):
        return []
    return [budget for budget in workloads.budgets if any(map(budget.selects, workloads.pods_on("")))]


def check(names: Collection[str], policy: Removal, growing: Sequence[Claim], site: Observation, report: Report) -> None:
    if not names:
        return
    alike: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, found in foreseen_obstacles(names, policy, growing, site).items():
        for obstacle in found:
            alike[obstacle.code, obstacle.fix][obstacle.cause].append(name)
    for (code, fix), by_cause in alike.items():
        nodes = {name for group in by_cause.values() for name in group}
        causes = [f"{hosts(group)}: {cause}" for cause, group in by_cause.items()]
        detail = next(iter(by_cause)) if len(by_cause) == 1 else some(causes, 5, "; ")
        report.error(f"cannot remove {hosts(nodes)}: {detail}.", fix, code=code, nodes=nodes, input="removal")
    _warn_of_what_is_waived(names, policy, site, report)
    _warn_of_slow_pods(names, policy, site, report)
    if site.seen is None:
        unchecked = (
            f"without Kubernetes access, local volumes and disruption budgets on {hosts(names)} were not checked."
        )
        report.warn(unchecked, code="removal-unchecked", nodes=names)
    elif site.workloads(policy).may_drain is None and (renamed := [n for n in names if site.node_names.of(n) != n]):
        summary = f"removing {hosts(renamed)} takes the right to evict pods, which a snapshot does not show."
        report.note(summary, code="rights-unknown", nodes=renamed)


def _warn_of_what_is_waived(names: Collection[str], policy: Removal, site: Observation, report: Report) -> None:
    workloads, fleet = site.workloads(policy), site.fleet
    if bare := {name: pods for name in sorted(names, key=natural) if (pods := bare_pods(name, site, workloads))}:
        where = some((f"{name} runs {pods}" for name, pods in bare.items()), 5, "; ")
        fix = "A drain stops at such a pod: delete it."
        if policy.ignore_disruption_budgets:
            fix = "Such a pod is deleted, and nothing makes it again."
        report.warn(f"{where}, which no controller owns.", fix, code="bare-pods", nodes=bare)
    if policy.ignore_jobs and (busy := [name for name in names if fleet.busy(name)]):
        summary = f"{hosts_are(busy)} removed although running {fleet.describe_jobs(busy)}."
        report.warn(summary, code="removed-under-jobs", nodes=busy)
    if policy.allow_volume_loss:
        lost = {name: found for name in sorted(names) if (found := local_volumes(name, names, site, workloads))}
        if volumes := list(dict.fromkeys(volume for found in lost.values() for volume in found)):
            bound = some(str(volume) for volume in volumes if volume.bound)
            fix = f"Delete {bound} afterwards: it stays bound to the missing Node, and its pods stay Pending."
            summary = f"removing {hosts(lost)} loses the data of {some(map(str, volumes))}."
            report.warn(summary, fix if bound else "", code="volume-lost", nodes=lost)
        warn_of_data_left(names, site, workloads, report)


def _warn_of_slow_pods(names: Collection[str], policy: Removal, site: Observation, report: Report) -> None:
    workloads = site.workloads(policy)
    slow = {
        (name, pod.workload or f"pod {pod}"): pod.grace
        for name in sorted(names, key=natural)
        for pod in pods_to_evict(name, site, workloads)
        if pod.grace > policy.drain_timeout and not has_lost_kubelet(name, site)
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


def _drains_itself(name: str, site: Observation, workloads: Workloads) -> bool:
    """A snapshot does not show the right to evict. Under another name it is that, or no removal."""
    return site.node_names.of(name) != name if workloads.may_drain is None else workloads.may_drain


def check_limit(names: Collection[str], out_of: int, policy: Removal, report: Report) -> None:
    if len(names) > policy.most_of(out_of):
        report.error(
            f"would remove {len(names)} of {count(out_of, 'node')} ({hosts(names)}), and removal.max_nodes is "
            f"{policy.max_nodes}.",
            "Remove fewer in each update, or raise it.",
            code="too-many-nodes",
            nodes=names,
            input="removal",
        )
