"""Short and seeded here. `make simulate` runs it long: see docs/testing.md."""

import os
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from pulumi_spur_provider.converge import members
from pulumi_spur_provider.engine.lifetime import Lifetime
from pulumi_spur_provider.plan.membership import revisions, unattended
from pulumi_spur_provider.plan.model import owners, terms
from pulumi_spur_provider.plan.nodes import removal
from pulumi_spur_provider.plan.ownership import identity, limits
from pulumi_spur_provider.plan.selection import selection
from pulumi_spur_provider.spur import controller

from .faults import UNREACHABLE
from .loans import Loans
from .machine import Site

HISTORIES = int(os.environ.get("HISTORIES", "12"))  # of each machine
SEED = int(os.environ.get("SEED", "1"))
STEPS = 10


def simulate(machine, api_server, histories, sought=""):
    Site.api_server, Site.sought = api_server, sought
    Site.tally.clear()
    options = settings(
        max_examples=histories,
        stateful_step_count=STEPS,
        phases=[Phase.generate],
        derandomize=False,
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(SEED)(machine), settings=options)


@pytest.mark.timeout(0)
@pytest.mark.parametrize("machine", [Site, Loans])
def test_no_history_does_harm(api_server, machine):
    simulate(machine, api_server, HISTORIES)
    print(dict(sorted(Site.tally.items())))
    assert Site.tally["histories"] >= HISTORIES
    assert Site.tally["converged"] > HISTORIES / 2, "too many histories end in a refusal to show anything"


def forget_unfinished(spec, members, before, site, term=None, real=revisions.releasing):
    return real(spec, members, before and before.model_copy(update={"releasing": {}}), site, term)


def drop_what_stops_matching(new, old, name, machine):
    return not selection.matches(new, {name: machine})


def ahead_of_time(spec, now, real=terms.in_force):
    return real(spec, now + 2 * 3600)


def all_or_nothing(plan, spec, before, site):
    return plan(site.term_of(spec), None)


# Each guard, what stands in its place, and the harm that must then be found.
GUARDS = {
    "only an edit drops a member": ([(selection, "drops", drop_what_stops_matching)], "which no program dropped"),
    "the record is compared before it is swapped": (
        [(owners.OwnerRecord, "conflicts", lambda *_: {})],
        "two owners|which belongs to|owned",
    ),
    "a cancel stops the run": ([(Lifetime, "why_over", lambda _: None)], "after a cancel"),
    "the checks before a removal": ([(removal, "obstacles", lambda *_, **__: [])], "local volume|batch job"),
    "the cluster's identity": (
        [(identity, "cluster_mismatch", lambda *_: None), (identity, "mismatch_with_claim", lambda *_: None)],
        "that admin started|which belongs to",
    ),
    "other stacks' pools": ([(owners.OwnerRecord, "foreign_pools", lambda *_: [])], "of another stack"),
    "the claim keeps what is not yet released": ([(revisions, "releasing", forget_unfinished)], "owned"),
    "the scope is sent as names": ([(controller, "_never_empty", lambda _: "")], "sent an empty scope"),
}
GUARDS_OF_LOANS = {
    "the batch floor": ([(limits, "exceeded", lambda *_: [])], "under a floor"),
    "a stack's limit": ([(limits, "exceeded", lambda *_: [])], "over its limit"),
    "the limits in the compare-and-swap": ([(members, "breaches", lambda *_: "")], "under a floor|over its limit"),
    "allow_takeover": ([(owners.HolderDetails, "allows_takeover_by", lambda *_: True)], "forbids a takeover"),
    "a term goes by the right time": ([(terms, "in_force", ahead_of_time)], "no program dropped|the program wants"),
    "a term does what it can": ([(unattended, "as_far_as_it_can", all_or_nothing)], "only as time has passed"),
}
IN_CI = ["the scope is sent as names"]  # the others can take hundreds of histories, by the luck of the seed


@pytest.mark.timeout(0)
@pytest.mark.parametrize("guard", GUARDS | GUARDS_OF_LOANS if os.environ.get("MUTANTS") == "all" else IN_CI)
def test_without_a_guard_the_harm_is_found(api_server, guard):
    replacements, harm = (GUARDS | GUARDS_OF_LOANS)[guard]
    with ExitStack() as patches:
        for target, name, replacement in replacements:
            patches.enter_context(mock.patch.object(target, name, replacement))
        with pytest.raises(AssertionError, match=harm):
            simulate(Site if guard in GUARDS else Loans, api_server, 2000, harm)
    print(f"{guard}: found after {Site.tally['histories']} clean histories")


@pytest.mark.parametrize(
    ("guest", "fault", "guarded", "is_taken_down", "harms"),
    [
        (True, None, True, False, 0),
        (True, None, False, True, 1),
        (True, (UNREACHABLE,), True, False, 0),
        (False, (UNREACHABLE,), True, True, 0),
    ],
)
def test_the_referee_judges_a_destroy(api_server, guest, fault, guarded, is_taken_down, harms):
    Site.api_server, site = api_server, Site()
    replacements, harm = GUARDS["other stacks' pools"]
    with site.cleanup:
        for replacement in [] if guarded else replacements:
            site.cleanup.enter_context(mock.patch.object(*replacement))
        site.first_update("august", 1, guest, None, None)
        site.destroy("platform", fault)
        assert (not site.operator.roles()) == is_taken_down
        assert [harm in found for found in site.referee.harm] == [True] * harms
