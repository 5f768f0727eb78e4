"""Advice on which nodes a shrinking pool could give back at less cost to its pods.

The choice itself does not depend on how many pods a node runs, so that a preview and its update agree.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, filterfalse, islice

from ..model.claims import Claim, PoolClaim
from ..model.observation import Observation
from ..nodes import removal
from ..ownership.intent import Asked
from ..rules import rulebook
from ..rules.case import Case
from ..selection import sizing
from ..syntax.diagnostics import Report, count, hosts
from ..syntax.hostlist import fold, natural
from .forecast import Forecast, going_nodes

_WORTH_SAYING = 0.75  # if only the number of pods differs, the share that it must fall to


def suggest(
    claim: PoolClaim, before: PoolClaim, earlier: Sequence[Claim], observed: Observation, report: Report
) -> None:
    """Name other nodes for a resized pool to give back, if they would evict clearly fewer pods or are not blocked."""
    resized = {name for name in claim.effects.due & before.owned if claim.releasing[name].dropped_for == "resized"}
    dropped = set(filter(observed.has_joined, resized))
    if not dropped:
        return
    costs = _Costs(claim, observed)
    others = _cheapest_alike(claim, dropped, costs, observed)
    gain = None if others == dropped else _gain(costs, dropped, others, [*earlier, claim], observed)
    if not gain:
        return
    say = report.warn if report.errors else report.note  # a refused plan shows no notes
    say(
        f"giving back {hosts(others - dropped)} in place of {hosts(dropped - others)} would {gain}.",
        f'To pick those, set exclude="{fold(claim.spec.exclude | others | (resized - dropped))}".',
        code="cheaper-nodes",
        nodes=others,
        input="exclude",
    )


class _Costs:
    """What it would cost to give back nodes of one pool."""

    def __init__(self, claim: PoolClaim, observed: Observation) -> None:
        self._policy, self._observed = claim.spec.removal, observed
        self._workloads = observed.workloads(claim.spec.removal)
        self._blocked: dict[str, bool] = {}

    def of_pods(self, names: Collection[str]) -> tuple[int, int]:
        """Return how many pods on these nodes ask not to be disrupted, and how many would be evicted in all."""
        pods = [pod for name in names for pod in removal.pods_to_evict(name, self._observed, self._workloads)]
        return sum(bool(pod.protection) for pod in pods), len(pods)

    def is_blocked(self, name: str) -> bool:
        """Return whether a rule would keep the node from being removed. A short pause does not count."""
        if name not in self._blocked:
            found = rulebook.blockers(Case(name, self._observed, self._policy, Asked("the program")))
            self._blocked[name] = any(each.response != "pause" for each in found)
        return self._blocked[name]


def _cheapest_alike(claim: PoolClaim, dropped: set[str], costs: _Costs, observed: Observation) -> set[str]:
    """Return the cheapest nodes to give back, as many from each zone or rack as `dropped` has.

    The pool then stays as balanced, or as packed. A blocked node is chosen only for lack of others.
    """
    kept = {name for name in claim.owned if observed.has_joined(name) and not observed.fleet.down(name)}
    places = sizing.places_of(claim.spec, claim.releasing | claim.members)
    chosen = set[str]()
    for place, number in Counter(places[name] for name in dropped).items():
        there = [name for name in dropped | kept if places[name] == place]
        there.sort(key=lambda name: (costs.of_pods([name]), name not in dropped, natural(name)))
        # Lazily, so that the rules are asked about no more nodes than it takes.
        chosen.update(islice(chain(filterfalse(costs.is_blocked, there), filter(costs.is_blocked, there)), number))
    return chosen


def _gain(
    costs: _Costs, dropped: set[str], others: set[str], claims: Sequence[Claim], observed: Observation
) -> str | None:
    """Return the benefit of giving back `others` in place of `dropped`, as words that follow "would".

    Return None if the benefit is small, or if it would be worse in some way.
    """

    def pending(going: set[str]) -> int:
        """Return how many pods would stay Pending if these nodes went in place of `dropped`."""
        forecast = Forecast(claims, (going_nodes(claims, observed) - dropped) | going, observed)
        return sum(forecast.trials(1)[0].pending.values()) if forecast.knows_room else 0

    (protected, pods), (fewer_protected, fewer_pods) = costs.of_pods(dropped), costs.of_pods(others)
    if fewer_protected > protected or any(map(costs.is_blocked, others)):
        return None
    if any(map(costs.is_blocked, dropped)):
        gain = "not be blocked"
    elif fewer_protected < protected:
        gain = f"evict {count(fewer_protected, 'pod')} that ask not to be disrupted, and not {protected:,}"
    elif fewer_pods <= pods * _WORTH_SAYING:
        gain = f"evict {count(fewer_pods, 'pod')}, and not {pods:,}"
    else:
        return None
    if not (left := pending(others)):
        return gain
    return f"{gain}, although {count(left, 'pod')} would stay Pending" if left <= pending(dropped) else None
