"""`removal.grace`: so long after a term has made a node due, its pods no longer keep it."""

from collections.abc import Mapping
from dataclasses import replace

from ..model.claims import Claim
from ..model.observation import Observation
from ..model.pods import Pod
from ..nodes import due_back
from ..specs.specs import PoolSpec
from ..syntax import times
from .case import Case, Grace


def of_dropped_nodes(claim: Claim, observed: Observation) -> dict[str, Grace]:
    """Return the grace of each node that a term has dropped from this claim."""
    if not isinstance(claim.spec, PoolSpec) or claim.spec.removal.grace is None:
        return {}
    return counted_from(due_back.of_dropped_nodes(claim, observed), claim.spec)


def counted_from(due_since: Mapping[str, int], spec: PoolSpec) -> dict[str, Grace]:
    """Return the grace of each of a pool's nodes, given the Unix time at which it fell due."""
    seconds = spec.removal.grace
    if seconds is None or spec.removal.ignore_disruption_budgets:
        return {}
    ends = {name: when + seconds for name, when in due_since.items()}
    return {name: Grace(end, times.in_words(end, spec.timezone)) for name, end in ends.items()}


def applied(case: Case, grace: Grace | None) -> Case:
    """Return the case with its node's grace. Once that is over, its policy has `ignore_disruption_budgets`.

    Without the right to delete pods the policy stays, so that a node which no pod keeps still goes by eviction.
    """
    if grace is None or case.observed.seen is None:
        return case
    if case.observed.now >= grace.ends:
        waived = case.policy.model_copy(update={"ignore_disruption_budgets": True})
        if case.observed.workloads(waived).may_drain is not False:  # None is a snapshot, which does not know
            return replace(case, policy=waived, grace=grace)
    return replace(case, grace=grace)


def overridden(case: Case) -> list[tuple[Pod, str]]:
    """Return the pods that this case's policy protects from a deletion, each with what protects it."""
    found = []
    for pod in case.pods:
        protections = [f"disruption budget {budget}" for budget in case.workloads.budgets if budget.covers(pod)]
        if pod.protection:
            protections.append(pod.protection)
        if pod.controller is None:
            protections.append("no controller")
        if protections and not pod.terminating:
            found.append((pod, ", ".join(protections)))
    return found
