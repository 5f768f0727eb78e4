"""The checks before a node is wiped. They run in the preview, and again before each call that could wipe it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from ..model.claims import Claim, Member
from ..model.objects import Budget, Pod, Volume, Workloads
from ..model.observation import Observation
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from ..syntax.hostlist import natural
from . import coredns, naming

_LEFT_BY_A_DRAIN = ("DaemonSet", "Node")


@dataclass(frozen=True)
class Obstacle:
    text: str
    budget: Budget | None = None  # it may recover, once the pods from the node before are ready elsewhere


def deferred(names: Iterable[str], members: Mapping[str, Member], site: Observation) -> dict[str, str]:
    """The dropped nodes that must stay for now, and why. `members` are those that the program keeps."""
    fleet, found = site.fleet, {}
    if not (names := list(names)):
        return {}
    strange = naming.unexplained(site)
    awaited = [name for name, member in members.items() if fleet.down(name) and is_unproven(name, member, site)]
    for name in names:
        if fleet.down(name):
            found[name] = "Spur cannot remove a node that is down. A later update will."
        elif site.objects and strange and not site.has_joined(name):
            remedy = naming.likely_cause([name], site) or (
                f"No member explains the dead Node {some(strange, 4)}. If that is its host name, set node_names on the "
                "cluster. If it is left over, delete it."
            )
            found[name] = f"it seems never to have joined, but may run pods under another name. {remedy}"
        elif awaited and may_run_pods(name, site):
            found[name] = f"{hosts_are(awaited)} down, and must first be Ready in its place. Wait, or exclude that."
    return found


def warn_of_deferred(reasons: Mapping[str, str], report: Report) -> None:
    for reason in dict.fromkeys(reasons.values()):
        report.warn(f"{hosts_are([name for name in reasons if reasons[name] == reason])} leaving: {reason}")


def is_unproven(name: str, member: Member, site: Observation) -> bool:
    """Whether a worker has yet to show that it can take pods."""
    joined = site.has_joined(name) if site.objects else name in site.fleet.enrolled
    return member.role != "controller" and not member.borrowed and not joined


def may_run_pods(name: str, site: Observation) -> bool:
    """Containers outlive k0s, so with Kubernetes in view only a node that never joined is known to run none."""
    return site.has_joined(name) if site.objects else site.fleet.cluster.active(name)


def has_lost_kubelet(name: str, site: Observation) -> bool:
    """Then evicted pods never finish, and a drain that waits for them cannot end."""
    node = site.node(name)
    return not site.fleet.cluster.active(name) or (node is not None and node.reporting is False)


def needs_force(name: str, policy: Removal, site: Observation, workloads: Workloads) -> bool:
    """Spur has one switch that skips its checks of jobs, of budgets and of its own drain. We make them instead."""
    if policy.ignore_disruption_budgets or (policy.ignore_jobs and site.fleet.busy(name)):
        return True
    if site.objects is None:
        return False
    spur_finds_it = site.node_names.of(name) == name and site.node(name) is not None
    return not spur_finds_it or (workloads.may_drain is True and has_lost_kubelet(name, site) and site.has_joined(name))


def pods_to_evict(name: str, site: Observation, workloads: Workloads) -> list[Pod]:
    node = site.node_names.of(name)
    return [pod for pod in workloads.pods if pod.node == node and pod.controller not in _LEFT_BY_A_DRAIN]


def bare_pods(name: str, policy: Removal, site: Observation, workloads: Workloads) -> str:
    """The pods that stop a drain, as nothing would make them again."""
    pods = () if policy.ignore_disruption_budgets else pods_to_evict(name, site, workloads)
    return some(str(pod) for pod in pods if pod.controller is None and not pod.terminating)


def obstacles(name: str, policy: Removal, site: Observation, workloads: Workloads, *, at_once: bool) -> list[Obstacle]:
    """`at_once` says that its pods are deleted together, and do not each wait for their budget."""
    found = [Obstacle(f"cannot remove {name}: {cause}.") for cause in _name_obstacles(name, policy, site, workloads)]
    if site.fleet.busy(name) and not policy.ignore_jobs:
        cause = f"it is running {site.fleet.describe_jobs([name])}. Let them finish"
        found.append(_waivable(name, cause, "ignore_jobs"))
    if not policy.allow_volume_loss and (volumes := local_volumes(name, site, workloads.volumes)):
        cause = f"it holds the data of {some(map(str, volumes))}, which pods would lose. Move the data and delete that"
        found.append(_waivable(name, cause, "allow_volume_loss"))
    pods = [pod for pod in pods_to_evict(name, site, workloads) if not pod.terminating]
    for budget in () if policy.ignore_disruption_budgets else workloads.budgets:
        covered = [pod for pod in pods if budget.covers(pod) and (pod.ready or not budget.evicts_unready)]
        if covered and budget.allowed < (len(covered) if at_once else 1):
            advice = "Add replicas or relax the budget"
            if coredns.is_its_budget(budget):
                advice = "k0s resets that budget if it is edited. Have more untainted workers Ready for CoreDNS"
            cause = (
                f"disruption budget {budget} allows {count(budget.allowed, 'eviction')} and "
                f"covers {some((f'pod {pod.name}' for pod in covered), 3)} there. {advice}"
            )
            found.append(_waivable(name, cause, "ignore_disruption_budgets", budget))
    return found


def _waivable(name: str, cause: str, waiver: str, budget: Budget | None = None) -> Obstacle:
    return Obstacle(f'cannot remove {name}: {cause}, or set removal={{"{waiver}": True}}.', budget)


def _name_obstacles(name: str, policy: Removal, site: Observation, workloads: Workloads) -> Iterable[str]:
    """Spur drains and deletes the Node that has its own name for the machine, whichever that is."""
    node = site.node_names.of(name)
    if node == name:
        return
    if site.objects is None:
        yield f"its Node is {node}, which Spur cannot drain. Give the cluster Kubernetes access, so that we can"
    elif (namesake := site.objects.nodes.get(name)) and namesake.joined:
        yield (
            f"its Node is {node}, and Spur would drain and delete the Node {name} instead. "
            "Give that machine back first, or delete that Node if it is left over"
        )
    elif site.has_joined(name) and workloads.may_drain is False:
        right = "delete pods" if policy.ignore_disruption_budgets else "create pods/eviction"
        yield f"its Node is {node}, which Spur cannot drain, and the kubeconfig may not {right}. Grant it that"


def local_volumes(name: str, site: Observation, volumes: Iterable[Volume]) -> list[Volume]:
    """Under either name, as a CSI driver may know the machine by Spur's."""
    names = {site.node_names.of(name), name.lower()}
    return [volume for volume in volumes if not names.isdisjoint(volume.nodes)]


def warn_of_data_left(names: Iterable[str], site: Observation, volumes: Collection[Volume], report: Report) -> None:
    """`k0s reset` erases only k0s' own directories."""
    for name in sorted(names, key=natural):
        if paths := [f"{each.path} ({each})" for each in local_volumes(name, site, volumes) if each.path]:
            report.warn(
                f"{name} goes back to batch with data that a wipe does not erase, and that batch users may be able "
                f"to read: {some(paths)}. Erase it there."
            )


def check(names: Collection[str], claim: Claim, site: Observation, workloads: Workloads, report: Report) -> None:
    policy, fleet, in_turn = claim.spec.removal, site.fleet, sorted(names, key=natural)
    without_dns = coredns.blocked(in_turn, claim, site, workloads)
    for name in in_turn:
        # Where the budget of CoreDNS only lacks workers, what it will allow is known better than what it does now.
        foreseen = name in without_dns or coredns.new_workers(claim, site)[0] > 0
        at_once = needs_force(name, policy, site, workloads) and not _drains_itself(name, site, workloads)
        for obstacle in obstacles(name, policy, site, workloads, at_once=at_once):
            if not (foreseen and obstacle.budget and coredns.is_its_budget(obstacle.budget)):
                report.error(obstacle.text)
        if bare := bare_pods(name, policy, site, workloads):
            report.warn(f"{name} runs {bare}, which no controller owns. A drain stops at such a pod: delete it.")
        if fleet.busy(name) and policy.ignore_jobs:
            report.warn(f"{name} is removed although it is running {fleet.describe_jobs([name])}.")
        if policy.allow_volume_loss and (volumes := local_volumes(name, site, workloads.volumes)):
            bound = some(map(str, (volume for volume in volumes if volume.bound)))
            dangling = f" Delete {bound} afterwards: it stays bound to the missing Node, and its pods stay Pending."
            report.warn(f"removing {name} loses the data of {some(map(str, volumes))}.{dangling if bound else ''}")
    if without_dns:
        cause = (
            "the disruption budget kube-system/coredns could never allow it, as CoreDNS runs one replica to a worker "
            f"and only on untainted ones. First add {count(max(without_dns.values()), 'untainted worker')} to the "
            "cluster's scope or a pool"
        )
        report.error(_waivable(hosts(without_dns), cause, "ignore_disruption_budgets").text)
    if policy.allow_volume_loss:
        warn_of_data_left(names, site, workloads.volumes, report)
    if site.objects is None:
        report.warn(
            f"without Kubernetes access, local volumes and disruption budgets on {hosts(names)} were not checked."
        )
    elif workloads.may_drain is None and (renamed := [name for name in names if site.node_names.of(name) != name]):
        report.note(f"removing {hosts(renamed)} takes the right to evict pods, which a snapshot does not show.")


def _drains_itself(name: str, site: Observation, workloads: Workloads) -> bool:
    """A snapshot does not show the right to evict. Under another name it is that, or no removal."""
    return site.node_names.of(name) != name if workloads.may_drain is None else workloads.may_drain


def check_limit(names: Collection[str], out_of: int, policy: Removal, report: Report) -> None:
    limit = policy.max_nodes
    if limit is not None and len(names) > (limit if isinstance(limit, int) else Fraction(limit[:-1]) * out_of / 100):
        report.error(
            f"would remove {len(names)} of {count(out_of, 'node')} ({hosts(names)}), and removal.max_nodes is {limit}. "
            "Remove fewer in each update, or raise it."
        )
