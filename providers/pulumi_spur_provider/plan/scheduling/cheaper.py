"""A pool shrinks by zone or rack, and by name, so that its plan stays put. This says where others would cost less."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, islice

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
    """The others are in the same zones or racks, so that the pool stays as balanced or as packed."""
    resized = {name for name in claim.effects.due & before.owned if claim.releasing[name].dropped_for == "resized"}
    if not (dropped := set(filter(observed.has_joined, resized))):
        return
    costs = _Costs(claim, observed)
    kept = {name for name in claim.owned if observed.has_joined(name) and not observed.fleet.down(name)}
    others = set[str]()
    places = sizing.places_of(claim.spec, claim.releasing | claim.members)
    for place, number in Counter(places[name] for name in dropped).items():
        there = [name for name in dropped | kept if places[name] == place]
        there.sort(key=lambda name: (costs.of_pods([name]), name not in dropped, natural(name)))
        unobstructed = (name for name in there if not costs.is_obstructed(name))
        others.update(islice(chain(unobstructed, (name for name in there if costs.is_obstructed(name))), number))
    if others == dropped or not (gain := _gain(costs, dropped, others, [*earlier, claim], observed)):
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
    def __init__(self, claim: PoolClaim, observed: Observation) -> None:
        self._policy, self._observed, self._workloads = (
            claim.spec.removal,
            observed,
            observed.workloads(claim.spec.removal),
        )
        self._obstructed: dict[str, bool] = {}

    def of_pods(self, names: Collection[str]) -> tuple[int, int]:
        """How many ask not to be disrupted, and how many there are."""
        pods = [pod for name in names for pod in removal.pods_to_evict(name, self._observed, self._workloads)]
        return sum(bool(pod.protection) for pod in pods), len(pods)

    def is_obstructed(self, name: str) -> bool:
        if name not in self._obstructed:
            found = rulebook.blockers(Case(name, self._observed, self._policy, Asked("the program")))
            self._obstructed[name] = any(each.response != "pause" for each in found)
        return self._obstructed[name]


def _gain(
    costs: _Costs, dropped: set[str], others: set[str], claims: Sequence[Claim], observed: Observation
) -> str | None:
    """It completes "would ..."."""

    def pending(going: set[str]) -> int:
        forecast = Forecast(claims, (going_nodes(claims, observed) - dropped) | going, observed)
        return sum(forecast.trials(1)[0].pending.values()) if forecast.knows_room else 0

    (protected, pods), (fewer_protected, fewer_pods) = costs.of_pods(dropped), costs.of_pods(others)
    if fewer_protected > protected or any(map(costs.is_obstructed, others)):
        return None
    if any(map(costs.is_obstructed, dropped)):
        gain = "meet no obstacle"
    elif fewer_protected < protected:
        gain = f"evict {count(fewer_protected, 'pod')} that ask not to be disrupted, and not {protected:,}"
    elif fewer_pods <= pods * _WORTH_SAYING:
        gain = f"evict {count(fewer_pods, 'pod')}, and not {pods:,}"
    else:
        return None
    if not (left := pending(others)):
        return gain
    return f"{gain}, although {count(left, 'pod')} would stay Pending" if left <= pending(dropped) else None
