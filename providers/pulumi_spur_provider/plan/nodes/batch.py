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
    starting: tuple[str, ...]
    waiting: dict[str, str]  # each other candidate, and what it waits for


def choose(candidates: Iterable[Candidate], draining: Mapping[str, Sequence[Pod]], budgets: Sequence[Budget]) -> Batch:
    """The candidates that fit, in their order. `draining` has the pods of each node under way, in any pool or stack.

    What a budget allows already reflects the evictions that were made. Those still to be made are set aside here.
    A node that needs more than a budget allows evicts its pods as that recovers, and so must have it to itself.
    """
    under_way, starting, waiting = list(draining), [], {}
    set_aside = [sum(len(budget.spent_on(pods)) for pods in draining.values()) for budget in budgets]
    for candidate in candidates:
        if len(under_way) >= candidate.max_parallel:
            waiting[candidate.name] = f"the removal of {hosts(under_way)}"
            continue
        needs = [len(budget.spent_on(candidate.pods)) for budget in budgets]
        short = [budget for budget, *each in zip(budgets, needs, set_aside, strict=True) if not _covers(budget, *each)]
        if short and not candidate.ignores_budgets:
            waiting[candidate.name] = f"disruption budget {short[0]}"
            continue
        starting.append(candidate.name)
        under_way.append(candidate.name)
        set_aside = [taken + needed for taken, needed in zip(set_aside, needs, strict=True)]
    return Batch(tuple(starting), waiting)


def _covers(budget: Budget, needed: int, set_aside: int) -> bool:
    if not needed:
        return True
    return set_aside + needed <= budget.allowed if set_aside else budget.allowed > 0
