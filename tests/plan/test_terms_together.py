"""Where terms meet edits, limits, moves and each other."""

import pytest

from pulumi_spur.hostlist import fold
from support.edits import LendingSite
from support.stack import refused

EARLY, MORNING, EVENING = "2027-03-01T07:00Z", "2027-03-01T09:00Z", "2027-03-01T19:00Z"
GPUS = {"partition": "gpu"}
FLOOR = {"batch_floor": {"gpu": 3}}
either_order = pytest.mark.parametrize("order", [1, -1])


def by_day(most, start="0 8 * * *", **rest):
    return GPUS | {"size": 0, "schedule": [{"start": start, "duration": "10h", "size": most}]} | rest


def by_night(most):
    return by_day(most, "0 18 * * *")


def lend(at, limits=None, order=1, **pools):
    site = LendingSite(limits, at)
    site.platform.pools = dict(list(pools.items())[::order])
    site.platform.up()
    return site, site.platform


def lent(site):
    return {name for name in site.enrolled if name.startswith("g")}


def test_a_schedule_does_not_excuse_an_edit_that_loses_members():
    site, stack = lend(EARLY, p=by_day(3, size=2))
    site.run_jobs("c1")
    stack.pools["p"]["partition"] = "cpu"
    with refused("too-few-nodes", "c1"):
        stack.preview()


def test_a_window_gives_back_what_it_took():
    site, stack = lend(EARLY)
    site.run_jobs("g[1-2]")
    stack.pools["p"] = by_day(4, size=2)
    stack.up()
    site.end_jobs("g[1-2]")
    site.set_time(MORNING)
    stack.up()
    site.set_time("2027-03-01T17:30Z")
    assert stack.preview().warnings["falls-due"] == "g[1-2]"
    site.set_time(EVENING)
    stack.up()
    assert (site.wiped, fold(stack.members("p"))) == ({"g1", "g2"}, "g[3-4]")


def test_only_the_nodes_that_stay_for_the_night_keep_clear_of_a_later_reservation():
    site, stack = lend(EARLY)
    site.reserve("g[1-5]", duration="4h", start="2027-03-20T01:00Z")
    stack.pools["p"] = by_day(3, size=1)
    stack.up()
    site.set_time(MORNING)
    assert "node-reserved" not in stack.up().warnings | stack.preview().warnings
    assert fold(stack.members("p")) == "g[1-2,6]"


@either_order
def test_a_node_that_a_volume_holds_is_not_offered_to_a_pool_that_follows_the_fleet(order):
    site, stack = lend(
        MORNING, loan=GPUS | {"size": 2, "until": "2027-03-01T18:00Z"}, rest=GPUS | {"follow_fleet": True}
    )
    stack.pools = dict(list(stack.pools.items())[::order])
    stack.up()
    site.add_volume("g2")
    site.set_time(EVENING)
    stack.up()
    assert (stack.members("loan"), fold(stack.members("rest"))) == ({"g2": "leaving"}, "g[1,3-6]")
    assert stack.is_settled
    site.volumes.clear()
    stack.up()
    assert (fold(stack.members("rest")), site.wiped) == ("g[1-6]", set())


@either_order
def test_one_volume_holds_up_only_its_own_node_between_day_and_night(order):
    site, stack = lend(MORNING, order=order, day=by_day(6), night=by_night(3))
    site.add_volume("g2")
    site.set_time(EVENING)
    stack.up()
    assert (fold(stack.members("night")), site.wiped) == ("g[1,3-4]", {"g5", "g6"})


@either_order
@pytest.mark.parametrize(("wants", "volumes"), [(2, ""), (3, ""), (5, ""), (6, ""), (3, "123")])
def test_day_and_night_pools_keep_to_the_floor_together(order, wants, volumes):
    site, stack = lend(MORNING, FLOOR, order, day=by_day(3), night=by_night(wants))
    for number in volumes:
        site.add_volume(f"g{number}")
    site.set_time(EVENING)
    stack.up()
    assert (len(stack.members("night")), len(lent(site))) == (0 if volumes else min(wants, 3), min(wants, 3))
    assert stack.is_settled


@either_order
@pytest.mark.parametrize(("limits", "wants"), [(FLOOR, 3), (FLOOR, 6), (None, 6)])
def test_a_window_that_is_short_keeps_no_node_from_its_firmware(order, limits, wants):
    site, stack = lend(EARLY, limits, order, day=by_day(wants), fixed=GPUS | {"size": 2})
    site.set_time(MORNING)
    stack.up()
    site.drain("g1", "firmware")
    stack.pools["fixed"] |= {"exclude": "g1", "size": 2 if limits else 1}
    stack.up()
    assert (site.wiped, len(stack.members("fixed"))) == ({"g1"}, 2 if limits else 1)


def test_a_loan_that_a_limit_holds_back_can_be_extended_or_lowered_but_not_raised():
    site, stack = lend(EARLY, FLOOR, p=by_day(5, until="2027-03-01T12:00Z"))
    site.set_time(MORNING)
    assert "batch-floor" in stack.up().warnings
    assert fold(stack.members("p")) == "g[1-3]"
    for most in (5, 4):
        stack.pools["p"] = by_day(most, until="2027-04-01T12:00Z")
        stack.up()
    stack.pools["p"] = by_day(5)
    with refused("batch-floor", "g[4-5]"):
        stack.preview()


def test_a_cluster_that_follows_the_fleet_stops_at_its_floor_and_holds_up_no_term():
    site, stack = lend(MORNING, {"batch_floor": {"gpu": 6}}, p={"nodes": "c1", "until": "2027-03-01T18:00Z"})
    site.relabel("c2", **{"class": "scope"})
    stack.cluster |= {"selector": {"class": "scope"}, "follow_fleet": True}
    stack.up()
    site.relabel("g6", **{"class": "scope"})
    site.set_time(EVENING)
    assert stack.up().warnings["batch-floor"] == "g6"
    assert (site.wiped, lent(site)) == ({"c1"}, set())


def test_an_end_that_no_update_has_applied_is_no_edit():
    site, stack = lend(MORNING)
    site.drain("g6", "bad DIMM")
    stack.pools["p"] = GPUS | {"until": "2027-03-01T18:00Z"}
    stack.up()
    site.resume("g6")
    site.run_jobs("g6")
    site.set_time(EVENING)
    stack.pools["p"]["until"] = "2027-04-01T18:00Z"
    stack.up()
    assert (fold(stack.members("p")), site.wiped) == ("g[1-5]", set())
