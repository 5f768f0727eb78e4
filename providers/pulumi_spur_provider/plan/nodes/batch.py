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
    set_aside = [sum(len(budget.spent_on(pods)) for pods in draining.values()) for budget in budgets]
    for candidate in candidates:
        if len(under_way) >= candidate.max_parallel:
            waiting[candidate.name] = f"the removal of {hosts(under_way)}"
            continue
        needs = [len(budget.spent_on(candidate.pods)) for budget in budgets]
        short = [
            budget
            for budget, needed, taken in zip(budgets, needs, set_aside, strict=True)
            if not _has_room(budget, needed, taken)
        ]
        if short and not candidate.ignores_budgets:
            waiting[candidate.name] = f"disruption budget {short[0]}"
            continue
        starting.append(candidate.name)
        under_way.append(candidate.name)
        set_aside = [taken + needed for taken, needed in zip(set_aside, needs, strict=True)]
    return Batch(tuple(starting), waiting)


def _has_room(budget: Budget, needed: int, set_aside: int) -> bool:
    """Return whether a budget lets a node start that needs so many evictions, beside those set aside for others.

    A node that has the budget to itself needs it to allow only one, and evicts the rest as the budget recovers.
    """
    if not needed:
        return True
    return set_aside + needed <= budget.allowed if set_aside else budget.allowed > 0
