"""The real planner and the gate, with no I/O. History number n has the seed SEED + n, and can be played alone."""

import os
from collections import Counter
from unittest import mock

import pytest

from pulumi_spur_provider.plan.rules import gate

from ..rules import without_rules
from .caches import cached_specs
from .guards import HARMS, PLANS_SEE_IT_TOO, SAVES_A_CALL, TAKEN_OUT_WITH
from .history import History
from .referee import HarmError

HISTORIES = int(os.environ.get("PURE_HISTORIES", "200"))
SEED = int(os.environ.get("SEED", "1"))
MOST_TO_FIND_HARM = 5000

pytestmark = pytest.mark.xdist_group("second")  # `make simulate` shares the work out by these

LEAST_IN_A_THOUSAND = {
    "wipes": 300,
    "moves": 80,
    "deferrals": 40,
    "removals refused": 60,
    "deletions that wait for a taker": 5,
    "stale claims": 40,
    "replacements": 80,
    "adoptions": 80,
    "adoptions refused": 20,
    "teardowns": 50,
    "teardowns refused": 50,
    "settled": 50,
    "late pools": 200,
    "programs that were cut short": 50,
    "programs that were still running": 100,
    "commands that could not be read": 100,
    "deletions with no evidence": 20,
    "updates that were overtaken": 20,
    "pools that found their lost token": 80,
    "refused by a plan: local-volume": 20,
    "denied by the gate: local-volume": 8,
    "denied by the gate: batch-jobs": 5,
    "denied by the gate: disruption-budget": 10,
}
UNDELIVERED = "resets that Spur could not deliver"


@pytest.fixture(autouse=True, scope="module")
def quick():
    with cached_specs():
        yield


@pytest.mark.timeout(0)
def test_no_history_does_harm():
    tally = Counter()
    for seed in range(SEED, SEED + HISTORIES):
        history = History(seed, tally)
        try:
            history.play()
        except Exception as error:
            raise AssertionError(f"{error}\nSEED={seed} PURE_HISTORIES=1\n{history}") from error
    print(f"\n{HISTORIES} histories", *(f"{number:8} {what}" for what, number in sorted(tally.items())), sep="\n")
    assert not tally[UNDELIVERED]
    if HISTORIES >= 1000:
        assert not [what for what, least in LEAST_IN_A_THOUSAND.items() if tally[what] < least * HISTORIES / 1000]


def seed_that_does(harm, first_seed):
    for seed in range(first_seed, first_seed + MOST_TO_FIND_HARM):
        try:
            History(seed, Counter(), sought=harm).play()
        except HarmError:
            return seed
    pytest.fail(f"no history {harm}")


@pytest.mark.parametrize(("rule", "harm", "first_seed"), HARMS)
def test_without_this_rule_a_history_does_harm(rule, harm, first_seed):
    with without_rules(rule, TAKEN_OUT_WITH.get(rule, rule)):
        print(f"without {rule}: {harm}, with the seed {seed_that_does(harm, first_seed)}")


@pytest.mark.parametrize(
    ("rule", "harm", "first_seed"),
    [each for each in HARMS if not each[0].startswith("teardown.") and each[0] not in PLANS_SEE_IT_TOO],
)
def test_the_plan_alone_does_not_prevent_this_harm(rule, harm, first_seed):
    """The plans keep the rule, and only the gate lacks it. So the histories do get past the plans, to the gate."""
    permit_removal = gate.permit_removal

    def permit_without_the_rule(case):
        with without_rules(rule, TAKEN_OUT_WITH.get(rule, rule)):
            return permit_removal(case)

    with mock.patch.object(gate, "permit_removal", permit_without_the_rule):
        print(f"without {rule} at the gate: {harm}, with the seed {seed_that_does(harm, first_seed)}")


def test_without_the_rule_on_nodes_that_are_down_spur_is_asked_in_vain():
    """It guards against no wipe, as Spur cannot reset a node that is down. The update fails where it could defer."""
    tally = Counter()
    with without_rules(SAVES_A_CALL):
        for number in range(MOST_TO_FIND_HARM):
            History(SEED + number, tally, sought=UNDELIVERED).play()
            if tally[UNDELIVERED]:
                print(f"\nwithout {SAVES_A_CALL}: {UNDELIVERED}, in history {number + 1}")
                break
    assert tally[UNDELIVERED]
