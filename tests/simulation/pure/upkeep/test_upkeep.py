"""`autoscale` and `repair` in two stacks. History number n has the seed SEED + n, and can be played alone."""

import os
from collections import Counter

import pytest

from ..caches import cached_specs
from .guards import GUARDS
from .history import History
from .referee import HarmError

# One of these has some 35 updates, so it costs as much as 30 of the other pure histories.
FEWEST = 30
_ASKED = int(os.environ.get("PURE_HISTORIES", FEWEST))
HISTORIES = min(_ASKED, max(_ASKED // 30, FEWEST))
SEED = int(os.environ.get("SEED", "1"))
MOST_TO_FIND_HARM = 1000

pytestmark = pytest.mark.xdist_group("second")  # `make simulate` shares the work out by these

LEAST_IN_A_HUNDRED = {
    "histories that come to rest": 95,
    "enrol: demand": 100,
    "enrol: too few spares": 60,
    "enrol: repair": 45,
    "enrol: scheduled": 30,
    "wiped: spare": 45,
    "wiped: unhealthy": 25,
    "wiped: drained": 4,
    "wiped: expired": 15,
    "wiped: edit": 12,
    "removals that a pod called off": 4,
    "replacements that were called off": 3,
    "nodes that were gone before their enrolment": 15,
    "outages of a rack": 25,
    "rounds in an outage": 35,
    "killed as the plan is stored": 20,
    "killed as a record is written": 20,
    "killed as the wipes are next": 20,
    "plans that were foreseen": 400,
    "said: next-round": 60,
    "said: left-to-another-pool": 20,
    "said: room-on-its-way": 20,
    "said: repair-needs-a-person": 4,
    "said: batch-floor": 60,
    "said: stack-limit": 50,
}


@pytest.fixture(autouse=True, scope="module")
def quick():
    with cached_specs():
        yield


@pytest.mark.timeout(0)
def test_no_history_of_demand_and_faults_does_harm():
    tally = Counter()
    for seed in range(SEED, SEED + HISTORIES):
        history = History(seed, tally)
        try:
            history.play()
        except Exception as error:
            raise AssertionError(f"{error}\nSEED={seed} PURE_HISTORIES=1\n{history}") from error
    print(f"\n{HISTORIES} histories", *(f"{number:8} {what}" for what, number in sorted(tally.items())), sep="\n")
    if HISTORIES >= 300:
        assert not [what for what, least in LEAST_IN_A_HUNDRED.items() if tally[what] < least * HISTORIES / 100]
    elif (SEED, HISTORIES) == (1, FEWEST):
        assert not [what for what in LEAST_IN_A_HUNDRED if not tally[what]]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("name", GUARDS)
def test_without_this_guard_a_history_does_harm(name):
    taken_out, harm, first_seed = GUARDS[name]
    with taken_out():
        for seed in range(first_seed, first_seed + MOST_TO_FIND_HARM):
            try:
                History(seed, Counter(), sought=harm).play()
            except HarmError:
                print(f"without {name}: {harm}, with the seed {seed}")
                return
    pytest.fail(f"in no history {harm}")
