"""The rules on a node's pods. `ignore_disruption_budgets`, or the end of a grace, waives all but the first."""

from collections.abc import Sequence
from dataclasses import replace

from ..model.changes import SPARE
from ..model.pods import Budget, Pod
from ..nodes import coredns, removal
from ..syntax.diagnostics import count, some
from .case import Blocker, Case

CODES = frozenset(("bare-pods", "disruption-budget", "overlapping-budgets", "protected-pods"))
"""The codes of the blockers that end when pods finish or move. A cordon speeds that up, and keeps new pods away."""

_WAIVER = 'set removal={"ignore_disruption_budgets": True}'
# More replicas allow no more evictions under a number in maxUnavailable, or under a minAvailable of 100%.
_BUDGET_ADVICE = (
    "See that all of that budget's pods are Ready. If its minAvailable is a number or under 100%, add replicas on "
    "nodes that stay. Or relax the budget"
)


def with_end_of_grace(found: list[Blocker], case: Case) -> list[Blocker]:
    """Return the blockers. The last of those that the node's grace would end also says when that is."""
    waivable = [each for each in found if each.code in CODES or each.code == "coredns-budget"]
    if case.grace is None or not waivable:
        return found
    last = waivable[-1]
    if case.observed.now < case.grace.ends:
        told = replace(last, cause=f"{last.cause} (its grace ends on {case.grace.in_words})")
    else:
        cause = f"{last.cause} (its grace ended on {case.grace.in_words}, but the kubeconfig may not delete pods)"
        told = replace(last, cause=cause, fix="Grant that right, as examples/platform/rbac.yaml does.")
    return [told if each is last else each for each in found]


def is_empty_if_it_must_be(case: Case) -> Blocker | None:
    """Keep a spare node once a pod has landed on it, and a repaired one with pods while nothing takes its place."""
    if case.goes_only_if_empty is None or not case.pods:
        return None
    pods = some((f"pod {pod}" for pod in case.pods), 3)
    if case.goes_only_if_empty == SPARE:
        return Blocker("no-longer-spare", "leave", f"{pods} has landed on it, so it stays in the pool")
    cause = f"no node has taken its place, and it runs {pods}"
    return Blocker("no-replacement", "defer", cause, "It goes once the pool has all its members at work.")


def pods_have_controllers(case: Case) -> Blocker | None:
    """Refuse if a pod on the node has no controller, as nothing would start it again elsewhere."""
    if case.policy.ignore_disruption_budgets or not (bare := removal.name_bare_pods(case.pods)):
        return None
    return Blocker("bare-pods", "refuse", f"no controller would make {bare} again", f"Delete that pod, or {_WAIVER}.")


def pods_may_be_disrupted(case: Case) -> Blocker | None:
    """Block while a pod on the node has an annotation that asks not to be disrupted."""
    protected = [pod for pod in case.pods if pod.protection and not pod.terminating]
    if case.policy.ignore_disruption_budgets or not protected:
        return None
    pods = some((f"pod {pod}" for pod in protected), 3)
    cause = f"{pods} must not be disrupted, by the annotation {protected[0].protection}"
    fix = f"Let that finish, take the annotation off, or {_WAIVER}."
    return Blocker("protected-pods", "wait", cause, fix, waits_for=f"{pods} to finish")


def budgets_do_not_overlap(case: Case) -> Blocker | None:
    """Refuse if a pod on the node is under two disruption budgets, as Kubernetes never evicts such a pod."""
    if case.policy.ignore_disruption_budgets:
        return None
    covering: dict[str, list[str]] = {str(pod): [] for pod in case.pods}
    for budget, selected in case.budgets.items():
        for pod in filter(budget.covers, selected):
            covering[str(pod)].append(str(budget))
    if not (overlapping := next((names for names in covering.values() if len(names) > 1), None)):
        return None
    pods = some((f"pod {pod.name}" for pod in case.pods if covering[str(pod)] == overlapping), 3)
    cause = f"disruption budgets {' and '.join(overlapping)} overlap on {pods}, and Kubernetes never evicts such a pod"
    return Blocker("overlapping-budgets", "refuse", cause, f"Leave each pod under one budget, or {_WAIVER}.")


def budgets_allow_it(case: Case) -> Blocker | None:
    """Block while a disruption budget does not let the node's pods go."""
    if case.policy.ignore_disruption_budgets:
        return None
    short = _budgets_that_allow_too_little(case)
    if not short:
        return None
    causes = (
        f"disruption budget {budget} allows {count(budget.allowed, 'eviction')} and "
        f"covers {some((f'pod {pod.name}' for pod in pods), 3)} there"
        for budget, pods in short
    )
    advice = _BUDGET_ADVICE
    if any(coredns.is_its_budget(budget) for budget, _ in short):
        advice = "k0s resets that budget if it is edited. Have more untainted workers Ready for CoreDNS"
    elif case.tainted_out is None and any(len(pods) > 1 and pods[0] in case.returning for _, pods in short):
        advice = "They tolerate the cordon, so they can come back, and the wipe would stop them all at once. "
        advice += "Give each toleration a key, or relax the budget"
    waits_for = f"disruption budget {short[0][0]}"
    return Blocker("disruption-budget", "wait", some(causes, 3, "; "), f"{advice}, or {_WAIVER}.", waits_for)


def _budgets_that_allow_too_little(case: Case) -> list[tuple[Budget, Sequence[Pod]]]:
    """Return each budget that does not let the node's pods go, with the pods that it holds back.

    Evictions can go one by one as a budget recovers, so it need allow only one. For pods that are deleted together,
    it must allow them all.
    """
    short: list[tuple[Budget, Sequence[Pod]]] = []
    for budget, selected in case.budgets.items():
        if budget in case.budget_forecast.recovering:
            continue
        if covered := budget.spent_on(selected):
            together = budget.spent_on(case.deleted_together)
            if budget.allowed < max(len(together), 1):
                short.append((budget, together or covered))
    return short


def budgets_count_no_lost_pod(case: Case) -> Blocker | None:
    """Pause while a budget of the node's pods counts a pod as healthy whose Node is deleted, and so allows too much."""
    seen = case.observed.seen
    if case.policy.ignore_disruption_budgets or seen is None or not (budgets := case.budgets_at_stake):
        return None
    of_deleted_nodes = case.workloads.ready_pods_not_on(seen.living_nodes)
    for budget in budgets:
        if lost := list(filter(budget.covers, of_deleted_nodes)):
            pods = some((f"pod {pod.name}" for pod in lost), 3)
            cause = f"disruption budget {budget} still counts {pods}, whose Node is deleted"
            fix = f"Wait a minute for Kubernetes to delete that, or {_WAIVER}."
            return Blocker("disruption-budget", "pause", cause, fix, waits_for=f"disruption budget {budget}")
    return None


def coredns_has_room(case: Case) -> Blocker | None:
    """Refuse in a preview if too few untainted workers would be left for CoreDNS's budget to allow the eviction."""
    if case.policy.ignore_disruption_budgets or not case.budget_forecast.coredns_lacks:
        return None
    cause = (
        "the disruption budget kube-system/coredns could never allow it, as CoreDNS runs one replica to a worker and "
        "only on untainted ones"
    )
    workers = count(case.budget_forecast.coredns_lacks, "untainted worker")
    fix = f"First add {workers} to the cluster's scope or a pool, or {_WAIVER}."
    return Blocker("coredns-budget", "refuse", cause, fix)
