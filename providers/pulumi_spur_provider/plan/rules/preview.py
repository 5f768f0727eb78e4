"""Asking the rulebook about nodes that are yet to go, and saying what it answers."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..model.changes import Reason
from ..model.claims import Claim
from ..model.observation import Observation
from ..model.pods import Budget
from ..nodes import coredns
from ..ownership.intent import Intent
from ..specs.specs import Removal
from ..syntax.diagnostics import Report, count, hosts, hosts_are, some
from ..syntax.hostlist import natural
from . import grace, rulebook
from .case import Blocker, BudgetForecast, Case, Grace

Blockers = Mapping[str, Sequence[Blocker]]  # by node, and only for those that have any


def foresee(
    names: Collection[str],
    policy: Removal,
    intent: Intent,
    observed: Observation,
    growing: Sequence[Claim] = (),
    replacements: frozenset[str] = frozenset(),
    only_if_empty: Mapping[str, Reason | None] | None = None,
    graces: Mapping[str, Grace] | None = None,
) -> dict[str, list[Blocker]]:
    """Return what will block each of these nodes, once the `growing` claims have their new nodes Ready.

    Nodes with no blocker are left out. So are blockers that an update only pauses for.
    """
    reasons = only_if_empty or {}
    cases = {
        name: Case(name, observed, policy, intent, replacements=replacements, goes_only_if_empty=reasons.get(name))
        for name in sorted(names, key=natural)
    }
    found = {name: [first] for name, case in cases.items() if (first := rulebook.first_blocker(case))}
    in_turn = [name for name in cases if name not in found]
    going = frozenset(in_turn)
    for name, forecast in _forecast_budgets(in_turn, policy, growing, observed).items():
        case = grace.applied(cases[name], graces.get(name) if graces else None)
        every = rulebook.blockers(replace(case, going=going, budget_forecast=forecast))
        if lasting := [each for each in every if each.response != "pause"]:
            found[name] = lasting
    return found


def is_deferred(blockers: Sequence[Blocker]) -> bool:
    """Return whether these only put a removal off, whoever asked for it."""
    return blockers[0].response == "defer"


def _forecast_budgets(
    in_turn: list[str], policy: Removal, growing: Sequence[Claim], observed: Observation
) -> dict[str, BudgetForecast]:
    """Return for each node what the disruption budgets will be like when its turn comes. They go in this order."""
    if not in_turn:
        return {}
    workloads = observed.workloads(policy)
    workers_lacking = coredns.blocked(in_turn, growing, observed, workloads)
    recovering = _held_up_by_our_cordons(in_turn, policy, observed)
    # What CoreDNS's budget allows now says little if untainted workers are joining, or if it lacks some for good.
    with_coredns = (*recovering, *filter(coredns.is_its_budget, workloads.budgets))
    new_untainted, _ = coredns.new_workers(growing, observed)
    forecasts = dict.fromkeys(in_turn, BudgetForecast(with_coredns if new_untainted else recovering))
    for name in workers_lacking:
        forecasts[name] = BudgetForecast(with_coredns, coredns_lacks=max(workers_lacking.values()))
    return forecasts


def _held_up_by_our_cordons(names: Collection[str], policy: Removal, observed: Observation) -> tuple[Budget, ...]:
    """Return the budgets that wait for a pod with no Node, if an earlier update left a cordon on any of these nodes.

    That cordon may be why the pod has no Node. Only an update can lift it, so the preview must not refuse.
    """
    nodes = filter(None, map(observed.node, names))
    if not any(node.cordoned and node.marks and (node.marks.temporary or node.marks.notice) for node in nodes):
        return ()
    workloads = observed.workloads(policy)
    return tuple(budget for budget in workloads.budgets if any(map(budget.selects, workloads.pods_on(""))))


def refuse(blocked: Blockers, report: Report, action: str = "remove {}", whose_setting: str = "") -> None:
    """Report one error for each kind of blocker. `action` completes "cannot", with {} for the nodes."""
    alike: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, blockers in blocked.items():
        for blocker in blockers:
            alike[blocker.code, blocker.fix][blocker.cause].append(name)
    for (code, fix), by_cause in alike.items():
        nodes = {name for group in by_cause.values() for name in group}
        causes = [f"{hosts(group)}: {cause}" for cause, group in by_cause.items()]
        detail = next(iter(by_cause)) if len(by_cause) == 1 else some(causes, 5, "; ")
        advice = f"{fix.removesuffix('.')} on {whose_setting}." if whose_setting else fix
        summary = f"cannot {action.replace('{}', hosts(nodes), 1)}: {detail}."
        report.error(summary, advice, code=code, nodes=nodes, input="removal")


def warn_of_deferred(reasons: Mapping[str, str], report: Report) -> None:
    """Warn of the nodes that stay until a later update, with one warning for all that have the same reason."""
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == reason]
        report.warn(f"{hosts_are(names)} leaving: {reason}", code="node-leaving", nodes=names)


def check_limit(names: Collection[str], out_of: int, policy: Removal, report: Report) -> None:
    """Refuse to remove these nodes if they are more than `removal.max_nodes` allows, of a pool of `out_of`."""
    if len(names) > policy.most_of(out_of):
        report.error(
            f"would remove {len(names)} of {count(out_of, 'node')} ({hosts(names)}), and removal.max_nodes is "
            f"{policy.max_nodes}.",
            "Remove fewer in each update, or raise it.",
            code="too-many-nodes",
            nodes=names,
            input="removal",
        )
