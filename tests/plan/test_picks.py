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

# The seeds in which 0.2 had a fault: the first update that differs, and what is right for it.
MENDED = {
    # It foresaw a later pool wrongly, and wiped a node that the pool would have taken over.
    1195: (1, "cluster=s[1-2] a= b=n[2,6-8,10,12-14,16-17] p17=n[5,9]"),
    1276: (2, "cluster=n10,s[1-2] a=n[5,8] b=n[1,7,10,12,16,18] c=n[9,13,15]"),
    2773: (1, "cluster=s[1-2] a= b=n[4,6] c=n[5,7,9,11]"),
    2826: (2, "cluster=n[7,16],s[1-2] a=n5 b=n3 c=n[2,7,16-17],s2"),
    # Under limits, an edit of `size` that changed nothing at that hour made a term's steps count as the edit's.
    736: (1, "cluster=n8,s[1-2] a= b=n[1,3,8] c=n[4,9-10]"),
}


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_same_nodes_are_picked(first):
    picks = {seed: histories.picks(seed) for seed in range(first, first + BATCH) if seed not in MENDED}
    assert {seed: text for seed, text in picks.items() if f"{zlib.crc32(text.encode()):08x}" != RECORDED[seed]} == {}


@pytest.mark.parametrize("seed", MENDED)
def test_where_release_0_2_was_wrong(seed):
    number, right = MENDED[seed]
    assert histories.picks(seed).split(" | ")[number] == right
