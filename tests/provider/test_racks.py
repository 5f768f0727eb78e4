"""Copied labels on real Nodes, and what other resources foresee of a pool that packs."""

import pytest

from support import kube
from support.engine import wiped
from support.stack import Stack

RACKS = {"a": 4, "b": 2, "c": 3}
FLEET = {
    "nodes": {"s[1-2]": {}}
    | {f"{rack}[1-{size}]": {"labels": {"class": "w", "rack": rack, "row": "x"}} for rack, size in RACKS.items()}
}
PACKED = {"selector": {"class": "w"}, "pack_by": "rack"}


@pytest.fixture
def stack(stepped):
    return Stack(stepped(FLEET), {"nodes": "s[1-2]"})


def copied(stack, node):
    return {key: value for key, value in kube.labels(stack.sandbox, node).items() if key in ("rack", "row")}


def test_copied_labels_follow_spur_and_the_program(stack):
    stack.pools = {"p": PACKED | {"size": 2, "copy_labels": ["row"]}}
    stack.up()
    assert copied(stack, "b1") == {"rack": "b", "row": "x"}
    assert not stack.preview().changed

    stack.sandbox.operator.relabel("b1", {"rack": "c", "row": None})
    stack.up()
    assert (copied(stack, "b1"), copied(stack, "b2")) == ({"rack": "c"}, {"rack": "b", "row": "x"})

    stack.sandbox.kubernetes.api.patch("/api/v1/nodes/b2", {"metadata": {"labels": {"row": "by-hand"}}})
    assert "drift" in stack.up().warnings
    assert stack.claim("p").effects.repairs == ("correct label row on b2",)
    assert copied(stack, "b2")["row"] == "x"

    stack.pools = {"p": {"selector": {"class": "w"}, "size": 2}}
    assert "drift" not in stack.up().warnings
    assert copied(stack, "b1") == copied(stack, "b2") == {}
    assert not wiped(stack.sandbox)
    assert not stack.preview().changed


def test_an_earlier_pool_foresees_which_rack_is_emptied(stack):
    stack.pools = {"first": {"nodes": "c1"}, "packed": PACKED | {"size": 6}}
    stack.up(preview=False)
    stack.pools["packed"]["size"] = 4
    stack.pools["first"] = {"selector": {"class": "w"}, "size": 5}
    stack.up()
    assert stack.members("packed").keys() == {"a1", "a2", "a3", "a4"}
    assert not wiped(stack.sandbox)
    assert copied(stack, "b1") == {}


def test_an_earlier_pool_foresees_which_of_its_nodes_a_packed_one_takes(stack):
    stack.pools = {"first": {"selector": {"class": "w"}, "size": 9}, "packed": PACKED | {"size": 0}}
    stack.up(preview=False)
    stack.pools["first"]["size"], stack.pools["packed"]["size"] = 0, 3
    stack.up()
    assert stack.members("packed").keys() == {"c1", "c2", "c3"}
    assert wiped(stack.sandbox) == {"a1", "a2", "a3", "a4", "b1", "b2"}
    assert copied(stack, "c1") == {"rack": "c"}


def test_cheaper_nodes_are_sought_only_in_the_same_rack(stack):
    stack.pools = {"p": PACKED | {"size": 6}}
    stack.up(preview=False)
    kube.pod(stack.sandbox, "bare", "b2", {})
    stack.pools["p"]["size"] = 5
    preview = stack.preview()
    assert "cheaper-nodes" in preview.notes
    assert "b1 in place of b2" in preview.text
    stack.pools["p"]["size"] = 4
    assert "cheaper-nodes" not in stack.preview().notes
