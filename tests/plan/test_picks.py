"""A program gets the nodes that release 0.2 gave it.

picks-of-0.2.txt has the CRC-32 of `histories.picks(seed)` for each seed from 0, as the planner of commit 7320c37 gave
it. It is never written again. `make simulate` plays every seed.
"""

import os
import zlib
from pathlib import Path

import pytest

from support import histories

RECORDED = Path(__file__).with_name("picks-of-0.2.txt").read_text().split()
SEEDS = len(RECORDED) if os.environ.get("PICKS") == "all" else 200
BATCH = 100

MENDED = {}
"""The seeds in which 0.2 had a fault, with the picks that are right."""


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_same_nodes_are_picked(first):
    picks = {seed: histories.picks(seed) for seed in range(first, first + BATCH) if seed not in MENDED}
    assert {seed: text for seed, text in picks.items() if f"{zlib.crc32(text.encode()):08x}" != RECORDED[seed]} == {}


@pytest.mark.parametrize("seed", MENDED)
def test_where_release_0_2_was_wrong(seed):
    number, right = MENDED[seed]
    assert histories.picks(seed).split(" | ")[number] == right
