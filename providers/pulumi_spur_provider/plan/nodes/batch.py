"""Which nodes may start to drain now, beside those that are draining already."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..model.pods import Budget, Pod
from ..syntax.diagnostics import hosts


@dataclass(frozen=True)
class Candidate:
    """A node that the gate would let go."""

    name: str
    pods: Sequence[Pod] = ()  # those that its drain evicts
    max_parallel: int = 1  # it starts only while fewer nodes of the cluster are draining
    ignores_budgets: bool = False


@dataclass(frozen=True)
class Batch:
    """The candidates that start to drain now, and what each of the others waits for."""

    starting: tuple[str, ...]
    waiting: dict[str, str]  # each other candidate, and what it waits for


def choose(candidates: Iterable[Candidate], draining: Mapping[str, Sequence[Pod]], budgets: Sequence[Budget]) -> Batch:
    """Return the candidates that `max_parallel` and the disruption budgets let start now, in the order given.

    `draining` has the pods of each node under way, in any pool or stack. What a budget allows already reflects the
    evictions that were made, so only those still to be made are set aside here.
    """
    under_way, starting, waiting = list(draining), [], {}
    leaving = [pod for pods in draining.values() for pod in pods]
    by_budget = [list(filter(budget.selects, leaving)) for budget in budgets]
    for candidate in candidates:
        if len(under_way) >= candidate.max_parallel:
            waiting[candidate.name] = f"the removal of {hosts(under_way)}"
            continue
        short = [
            budget
            for budget, others in zip(budgets, by_budget, strict=True)
            if not _has_room(budget, candidate.pods, others)
        ]
        if short and not candidate.ignores_budgets:
            waiting[candidate.name] = f"disruption budget {short[0]}"
            continue
        starting.append(candidate.name)
        under_way.append(candidate.name)
        for budget, others in zip(budgets, by_budget, strict=True):
            others.extend(filter(budget.selects, candidate.pods))
    return Batch(tuple(starting), waiting)


def _has_room(budget: Budget, pods: Sequence[Pod], others: Sequence[Pod]) -> bool:
    """Return whether a budget lets a node with these pods start. `others` are its pods on the nodes under way.

    A node that has the budget to itself needs it to allow only one, and evicts the rest as the budget recovers. It must
    be alone for that: a pod that is stopping on another node may come back there, and count as healthy until the wipe.
    """
    needed = len(budget.spent_on(pods))
    if not needed:
        return True
    return len(budget.spent_on(others)) + needed <= budget.allowed if others else budget.allowed > 0
