"""A plan copies no Node that is as it should be, as that was much of the time of a large pool's plan."""

from dataclasses import replace

import pytest

from pulumi_spur_provider.plan.model.objects import Marks
from pulumi_spur_provider.plan.nodes import node_objects
from support.rounds import Site


@pytest.fixture
def site():
    return Site(p={"size": 5, "labels": {"team": "a"}, "taints": ["team=a:NoSchedule"]})


def test_a_round_with_nothing_to_do_copies_no_member_of_a_pool(site, monkeypatch):
    copied = []
    monkeypatch.setattr(node_objects, "replace", lambda node, **fields: copied.append(node) or replace(node, **fields))
    assert not site.round("5m").is_update
    assert {node.labels["kubernetes.io/hostname"] for node in copied} == {"svc2"}


@pytest.mark.parametrize("drift", [{"labels": {}}, {"taints": ()}, {"marks": None}, {"marks": Marks(made=True)}])
def test_a_node_that_differs_in_one_thing_is_still_corrected(site, drift):
    site.change("gpu01", **drift)
    assert site.round("5m").is_update
    node = site.objects["gpu01"]
    assert (node.labels["team"], node.marks.labels) == ("a", ("team",))
    assert (node.taints, node.marks.taints) == (site.objects["gpu02"].taints, site.objects["gpu02"].marks.taints)
    assert not site.round("5m").is_update
