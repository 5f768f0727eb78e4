"""What a claim makes of the inputs that ignore_changes names."""

import pytest

from support.engine import wiped
from support.stack import Stack

FLEET = {"nodes": {"s[1-2]": {}, "w[1-3]": {}}}
POOL = {"nodes": "w[1-3]"}


@pytest.mark.parametrize(
    ("name", "first", "then"),
    [
        ("size", 2, None),
        ("size", None, 1),
        ("exclude", "w3", "w1"),
        ("until", "2099-01-01T00:00Z", "2001-01-01T00:00Z"),
        ("removal", {"max_nodes": "50%", "drain_timeout": "5m"}, {"allow_volume_loss": True}),
        ("taints", "gpu:NoSchedule", "malformed:"),
    ],
)
def test_an_ignored_input_keeps_its_last_value_or_stays_left_out(plain, name, first, then):
    stack = Stack(plain(FLEET), {"nodes": "s[1-2]"}, {"p": POOL | {name: first}})
    stack.up(preview=False)
    stack.pools["p"] = POOL | {name: then, "ignored": [name]}
    assert not stack.preview().changed


def test_other_inputs_still_count(plain):
    stack = Stack(plain(FLEET), {"nodes": "s[1-2]"}, {"p": POOL | {"size": 2}})
    stack.up(preview=False)
    stack.pools["p"] = POOL | {"size": 1, "exclude": "w1", "ignored": ["size"]}
    stack.up()
    assert (wiped(stack.sandbox), list(stack.members("p"))) == ({"w1"}, ["w2", "w3"])


def test_a_replaced_cluster_claim_takes_them_from_the_record(plain):
    stack = Stack(plain(FLEET), {"nodes": "s[1-2],w1"}, {})
    stack.up(preview=False)
    stack.cluster = {"nodes": "s[1-2]", "adopt": True, "ignored": ["nodes"]}
    stack.up(replaces=[("cluster", "main")])
    assert (wiped(stack.sandbox), stack.state["cluster", "main"].inputs["nodes"]) == (set(), "s[1-2],w1")


def test_so_does_a_replaced_pool_claim(plain):
    stack = Stack(plain(FLEET), {"nodes": "s[1-2]"}, {"p": POOL | {"size": 3}})
    stack.up(preview=False)
    stack.pools["p"] = POOL | {"size": 1, "ignored": ["size"]}
    stack.up(replaces=[("pool", "p")])
    assert (wiped(stack.sandbox), list(stack.members("p"))) == (set(), ["w1", "w2", "w3"])
