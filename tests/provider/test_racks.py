"""Copied labels on real Nodes."""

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
