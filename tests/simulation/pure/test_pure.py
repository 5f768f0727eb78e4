"""`allocate` and the gate alone, with no I/O. History number n has the seed SEED + n, and can be played alone."""

import os
from collections import Counter
from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.model.owners import OwnerRecord
from pulumi_spur_provider.plan.nodes import gate

from . import referee
from .caches import cached_specs
from .history import History

HISTORIES = int(os.environ.get("PURE_HISTORIES", "2000"))
SEED = int(os.environ.get("SEED", "1"))
MOST_TO_FIND_HARM = 10_000

LEAST_IN_A_THOUSAND = {
    "wipes": 300,
    "moves": 80,
    "deferrals": 40,
    "removals refused": 60,
    "deletions that wait for a taker": 5,
    "stale claims": 40,
    "replacements": 80,
    "adoptions": 80,
    "adoptions refused": 30,
    "teardowns": 50,
    "teardowns refused": 50,
    "settled": 50,
}
REMOVAL_HARMS = [
    ("live_run", referee.CANCELLED),
    ("ownership", referee.THEIRS),
    ("intent", referee.WANTED),
    ("identity", referee.OTHER_NAME),
    ("replacement", referee.TOO_EARLY),
    ("safety", referee.JOB),
    ("safety", referee.VOLUME),
    ("safety", referee.BUDGET),
    ("announcement", referee.THEIRS),
]
TEARDOWN_HARMS = [
    ("run_is_over", referee.CLUSTER_CANCELLED),
    ("wanted", referee.CLUSTER_WANTED),
    ("mismatch", referee.CLUSTER_THEIRS),
    ("record", referee.FOREIGN_POOLS),
    ("needs_account", referee.FOREIGN_POOLS),
]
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


def find(harm, piece):
    for number in range(MOST_TO_FIND_HARM):
        try:
            History(SEED + number, Counter(), sought=harm).play()
        except referee.HarmError:
            print(f"\nwithout {piece}: {harm}, in history {number + 1}")
            return
    pytest.fail(f"without {piece}, no history {harm}")


def take_out(piece, monkeypatch):
    monkeypatch.setattr(gate, "REQUIRED", tuple(each for each in gate.REQUIRED if each.__name__ != piece))


def test_every_piece_is_taken_out():
    assert {piece.__name__ for piece in gate.REQUIRED} == {"reachability", *dict(REMOVAL_HARMS)}


@pytest.mark.parametrize(("piece", "harm"), REMOVAL_HARMS)
def test_a_removal_without_this_evidence_does_harm(piece, harm, monkeypatch):
    take_out(piece, monkeypatch)
    find(harm, piece)


def test_without_reachability_spur_is_asked_in_vain(monkeypatch):
    """It guards against no wipe, as Spur cannot reset a node that is down. The update fails where it could defer."""
    take_out("reachability", monkeypatch)
    tally = Counter()
    for number in range(MOST_TO_FIND_HARM):
        History(SEED + number, tally).play()
        if tally[UNDELIVERED]:
            print(f"\nwithout reachability: {UNDELIVERED}, in history {number + 1}")
            break
    assert tally[UNDELIVERED]


@pytest.mark.parametrize(("piece", "harm"), TEARDOWN_HARMS)
def test_a_teardown_without_this_evidence_does_harm(piece, harm, monkeypatch):
    permit = gate.permit_teardown

    def without_it(evidence):
        # No record at all would call for an account of the members, which is another piece.
        blank = OwnerRecord() if piece == "record" and evidence.record else None
        return permit(replace(evidence, **{piece: blank}))

    monkeypatch.setattr(gate, "permit_teardown", without_it)
    find(harm, piece)
