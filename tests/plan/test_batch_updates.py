"""What a whole update takes from batch and gives back, with several pools and stacks."""

import pytest

from pulumi_spur_provider.plan.model.fleet import Reservation, WaitingJob
from pulumi_spur_provider.plan.syntax.times import HOUR
from support.edits import EditedSite, alike

NODES = alike("g[1-4]", "gpu", {"mi300x": 8})


@pytest.fixture
def site():
    """A job waits for the three nodes that batch still has."""
    site = EditedSite(NODES, {"q": {"nodes": "g4"}})
    site.waiting_jobs = (WaitingJob(1, "train", "nobody", ("gpu",), 3, 0),)
    return site


@pytest.mark.parametrize(
    ("others", "is_blocked"), [({"q": {"nodes": "g4"}}, True), ({"q": {"nodes": "g4", "size": 0}}, False), ({}, False)]
)
def test_nodes_that_a_later_or_deleted_pool_gives_back_count_for_waiting_jobs(site, others, is_blocked):
    site.pools = {"p": {"nodes": "g1"}} | others
    assert ("jobs-blocked" in site.preview().warnings) is is_blocked


def test_what_an_earlier_update_gave_back_does_not_count_again(site):
    site.edit("q", size=0)
    site.switch_stacks()
    site.pools = {"theirs": {"nodes": "g4"}}
    site.up()
    site.switch_stacks()
    site.pools["p"] = {"nodes": "g1"}
    (warning,) = (each for each in site.preview().report.warnings if each.code == "jobs-blocked")
    assert "2 of its 3 nodes" in warning.summary


@pytest.mark.parametrize("order", [("giver", "taker"), ("taker", "giver")])
def test_a_pool_that_passes_over_the_free_nodes_gets_a_dropped_one_unwiped(order):
    site = EditedSite(NODES)
    start = site.now + 48 * HOUR
    site.reservations = (Reservation("firmware", start, start + 4 * HOUR, frozenset({"g2", "g3", "g4"})),)
    site.edit("giver", size=1)
    site.pools = {name: {"partition": "gpu", "size": int(name == "taker")} for name in order}
    site.up()
    assert (site.states("taker"), site.wiped) == ({"g1": "member"}, set())
