"""`allocate` and the gate alone, with no I/O. History number n has the seed SEED + n, and can be played alone."""

import os
from collections import Counter

import pytest

from ..rules import without_rules
from .caches import cached_specs
from .guards import HARMS, SAVES_A_CALL, TAKEN_OUT_WITH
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
    "commands that could not be read": 100,
    "deletions with no evidence": 20,
    "updates that were overtaken": 20,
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


@pytest.mark.parametrize(("rule", "harm", "first_seed"), HARMS)
def test_without_this_rule_a_history_does_harm(rule, harm, first_seed):
    with without_rules(rule, TAKEN_OUT_WITH.get(rule, rule)):
        for seed in range(first_seed, first_seed + MOST_TO_FIND_HARM):
            try:
                History(seed, Counter(), sought=harm).play()
            except HarmError:
                print(f"without {rule}: {harm}, with the seed {seed}")
                return
    pytest.fail(f"without {rule}, no history {harm}")


def test_without_the_rule_on_nodes_that_are_down_spur_is_asked_in_vain():
    """It guards against no wipe, as Spur cannot reset a node that is down. The update fails where it could defer."""
    tally = Counter()
    with without_rules(SAVES_A_CALL):
        for number in range(MOST_TO_FIND_HARM):
            History(SEED + number, tally).play()
            if tally[UNDELIVERED]:
                print(f"\nwithout {SAVES_A_CALL}: {UNDELIVERED}, in history {number + 1}")
                break
    assert tally[UNDELIVERED]
