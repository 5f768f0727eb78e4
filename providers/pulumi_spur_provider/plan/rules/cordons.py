"""Which nodes to cordon and to uncordon, of those that are dropped and still there."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from ..model.claims import Claim, PoolClaim
from ..model.objects import Marks, Workloads
from ..model.observation import Observation
from ..model.pods import Pod
from ..nodes import notices, removal
from ..nodes.node_objects import Edit
from .pods import CODES as POD_CODES


def waiting_for_pods(claim: Claim) -> frozenset[str]:
    """Return the dropped nodes whose removal the plan defers only because of their pods."""
    steps = (step for step in claim.effects.changes if step.blockers and POD_CODES.issuperset(step.blockers))
    return frozenset(name for step in steps for name in step.nodes)


def for_waiting_nodes(claim: Claim, observed: Observation) -> list[Edit]:
    """Return the edits that cordon the dropped nodes which wait for their pods.

    No new pod then lands there, and operators move theirs away.
    """
    found = []
    for name in sorted(waiting_for_pods(claim)):
        node = observed.node(name)
        if node and not node.cordoned and observed.record.owners.get(name) == observed.token:
            marks = (node.marks or Marks()).model_copy(update={"draining": True, "temporary": True})
            why = "cordon {}, which is due back and waits for its pods"
            found.append(Edit(observed.node_names.of(name), "edit", why, replace(node, cordoned=True, marks=marks)))
    return found


def of_notices(claim: PoolClaim, observed: Observation) -> list[Edit]:
    """Return the edits that annotate a pool's Nodes, cordon those that have notice, and end the other notices."""
    return notices.edits(claim, claim.effects.wipe | waiting_for_pods(claim), observed)


def is_ours_to_lift(name: str, observed: Observation) -> bool:
    """Return whether this node has a cordon that one of our updates set for its own duration, and that may go.

    A node must stay cordoned if it is down, was down when it was dropped, or is partly wiped.
    """
    node = observed.node(name)
    if node is None or node.marks is None:
        return False
    return node.marks.draining and node.marks.temporary and not node.resetting and not observed.fleet.down(name)


def left_behind(staying: Iterable[str], observed: Observation) -> list[Edit]:
    """Return the edits that lift a killed run's cordons from these dropped nodes, which stay for now."""
    found = []
    for name in sorted(staying):
        node = observed.node(name)
        if node is None or node.marks is None:
            continue
        if is_ours_to_lift(name, observed) and observed.record.owners.get(name) == observed.token:
            marks = node.marks.model_copy(update={"draining": False, "temporary": False})
            lifted = replace(node, cordoned=False, marks=marks)
            found.append(Edit(observed.node_names.of(name), "edit", "uncordon {}", lifted))
    return found


def in_the_way(
    queued: Sequence[str], draining: Collection[str], observed: Observation, workloads: Workloads
) -> tuple[str, Pod] | None:
    """Return a queued node whose cordon may be holding the drains up, and the pod that could run there.

    That pod has no Node, and a budget waits for it. Of several nodes this is the last to go, so the pod moves least.
    """
    awaited = _unscheduled_pods_that_budgets_await(queued, draining, observed, workloads)
    for name in reversed(queued):
        if (node := observed.node(name)) and is_ours_to_lift(name, observed):
            for pod in awaited:
                if node.suits(replace(pod, node=observed.node_names.of(name))):
                    return name, pod
    return None


def _unscheduled_pods_that_budgets_await(
    queued: Sequence[str], draining: Collection[str], observed: Observation, workloads: Workloads
) -> list[Pod]:
    """Return the pods with no Node that belong to a budget which holds back an eviction from these nodes.

    Return none while a pod of a `draining` node is still stopping, as that may yet make room.
    """
    pods = {name: removal.pods_to_evict(name, observed, workloads) for name in (*queued, *draining)}
    if any(pod.terminating for name in draining for pod in pods[name]):
        return []
    to_evict = list(chain.from_iterable(pods.values()))
    spent = [budget for budget in workloads.budgets if budget.allowed < 1 and budget.spent_on(to_evict)]
    return [pod for pod in workloads.pods_on("") if any(budget.selects(pod) for budget in spent)]
