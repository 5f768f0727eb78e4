"""Random histories on the real providers. They are few here, and `make simulate` runs many."""

import os

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from .loans import Loans
from .machine import Site

HISTORIES = int(os.environ.get("HISTORIES", "2"))  # of each machine
SEED = int(os.environ.get("SEED", "1"))
STEPS = 10


@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    "machine",
    [
        pytest.param(Site, marks=pytest.mark.xdist_group("first")),
        pytest.param(Loans, marks=pytest.mark.xdist_group("second")),
    ],
)
def test_no_history_does_harm(api_server, machine):
    Site.api_server = api_server
    Site.tally.clear()
    options = settings(
        max_examples=HISTORIES,
        stateful_step_count=STEPS,
        phases=[Phase.generate],
        derandomize=False,
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(SEED)(machine), settings=options)
    print(f"\n{machine.__name__}", *(f"{number:8} {what}" for what, number in sorted(Site.tally.items())), sep="\n")
    assert Site.tally["histories"] >= HISTORIES
    if HISTORIES >= 10:  # a share of fewer says nothing
        assert Site.tally["converged"] > HISTORIES / 2, "too many histories end in a refusal to show anything"
