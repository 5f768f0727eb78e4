"""Short and seeded here. `make simulate` runs it long: see docs/testing.md."""

import os

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from .machine import Site

HISTORIES = int(os.environ.get("HISTORIES", "25"))
SEED = int(os.environ.get("SEED", "1"))
STEPS = 10


def simulate(api_server, histories, chosen_seed):
    Site.api_server = api_server
    Site.tally.clear()
    options = settings(max_examples=histories, stateful_step_count=STEPS, phases=[Phase.generate], derandomize=False)
    run_state_machine_as_test(seed(chosen_seed)(Site), settings=options)


@pytest.mark.timeout(0)
def test_no_history_does_harm(api_server):
    simulate(api_server, HISTORIES, SEED)
    print(dict(sorted(Site.tally.items())))
    assert Site.tally["histories"] >= HISTORIES
    assert Site.tally["converged"] > HISTORIES / 2, "too many histories end in a refusal to show anything"
