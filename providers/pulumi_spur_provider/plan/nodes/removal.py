"""Facts about a node that is to be removed. The rules that go by them are in `plan.rules`."""

from collections.abc import Iterable

from ..model.changes import OF_REPAIR, SPARE, Reason
from ..model.claims import Claim, Member
from ..model.objects import Workloads
from ..model.observation import Observation
from ..model.pods import Pod
from ..specs.specs import Removal
from ..syntax.diagnostics import some
from . import node_objects


def is_unproven(name: str, member: Member, observed: Observation) -> bool:
    """Return whether this is a worker of the claim's own that has not joined, and so may never take pods."""
    joined = observed.has_joined(name) if observed.seen else name in observed.fleet.enrolled
    return member.role != "controller" and not member.borrowed and not joined


def reason_to_go_only_if_empty(name: str, claim: Claim, observed: Observation) -> Reason | None:
    """Return why the claim dropped this node, if that is no reason to evict a pod.

    That is so for a spare node, and for one that `repair` dropped while the pool lacks a member: it is short of its
    size, another pool has taken one since the plan, or one still waits for batch jobs.
    """
    reason = claim.releasing[name].dropped_for
    if reason not in OF_REPAIR:
        return reason if reason == SPARE else None
    holders = {observed.record.pools.get(each) for each in claim.members.keys() - claim.takes.keys()}
    has_lost_a_member = bool(holders - {None, observed.token})
    is_joining = (
        member.state == "joining" or node_objects.is_waiting(observed.node(each))
        for each, member in claim.members.items()
    )
    is_short = has_lost_a_member or len(claim.members) < (claim.size or 0) or any(is_joining)
    return reason if is_short else None


def may_run_pods(name: str, observed: Observation) -> bool:
    """Return whether pods may be running on this node.

    Containers outlive k0s. So with Kubernetes in view, only a node that never joined is known to run none.
    """
    return observed.has_joined(name) if observed.seen else observed.fleet.cluster.active(name)


def has_lost_kubelet(name: str, observed: Observation) -> bool:
    """Return whether the node's kubelet is gone. Evicted pods then never finish, so a drain must not wait for them."""
    node = observed.node(name)
    return not observed.fleet.cluster.active(name) or (node is not None and node.reporting is False)


def needs_force(name: str, policy: Removal, observed: Observation) -> bool:
    """Return whether Spur would refuse this removal, or never finish it, without its `force` switch.

    That one switch skips Spur's checks of jobs, of budgets and of its own drain. The rulebook makes them instead.
    """
    runs_something = observed.fleet.busy(name) or name in observed.fleet.in_health_check
    goes_under_jobs = runs_something and may_go_under_jobs(name, policy, observed)
    if policy.ignore_disruption_budgets or goes_under_jobs:
        return True
    if observed.seen is None:
        return False
    spur_finds_its_node = observed.node_names.of(name) == name and observed.node(name) is not None
    pods_never_finish = observed.has_joined(name) and has_lost_kubelet(name, observed)
    return pods_never_finish or not spur_finds_its_node


def may_go_under_jobs(name: str, policy: Removal, observed: Observation) -> bool:
    """Return whether the node may be removed while it runs batch jobs.

    `ignore_jobs` allows that. So does a join that still waits for those jobs: calling it off stops only k0s.
    """
    return policy.ignore_jobs or node_objects.is_waiting(observed.node(name))


def pods_to_evict(name: str, observed: Observation, workloads: Workloads) -> list[Pod]:
    """Return the pods that a drain of this node evicts: not those that stay, as a DaemonSet's, or have stopped."""
    there = workloads.pods_on(observed.node_names.of(name))
    return [pod for pod in there if not (pod.stays_in_a_drain or pod.has_stopped)]


def name_bare_pods(pods: Iterable[Pod]) -> str:
    """Return in words those of these pods that no controller would make again, or "" if there are none."""
    return some(str(pod) for pod in pods if pod.controller is None and not pod.terminating)
