"""Where terms meet edits, limits, moves and each other."""

import pytest

from pulumi_spur.hostlist import fold
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-6]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"s[1-2]": {}, "g[1-6]": {"gpus": 8}, "c[1-2]": {}},
}
EARLY, MORNING, EVENING = "2027-03-01T07:00Z", "2027-03-01T09:00Z", "2027-03-01T19:00Z"
GPUS = {"partition": "gpu"}
FLOOR = {"batch_floor": {"gpu": 3}}
either_order = pytest.mark.parametrize("order", [1, -1])


def by_day(most, start="0 8 * * *", **rest):
    return GPUS | {"size": 0, "schedule": [{"start": start, "duration": "10h", "size": most}]} | rest


def by_night(most):
    return by_day(most, "0 18 * * *")


@pytest.fixture
def lend(stepped):
    def lend(at, limits=None, order=1, **pools):
        site = stepped(FLEET)
        site.set_time(at)
        stack = Stack(site, {"nodes": "s[1-2]", "limits": limits}, dict(list(pools.items())[::order]), name="a/b/c")
        stack.up(preview=False)
        return site, stack

    return lend


def lent(site):
    return {name for name in site.operator.members() if name.startswith("g")}


def test_a_schedule_does_not_excuse_an_edit_that_loses_members(lend):
    site, stack = lend(EARLY, p=by_day(3, size=2))
    site.operator.submit("c1")
    stack.pools["p"]["partition"] = "cpu"
    with refused("too-few-nodes", "c1"):
        stack.preview()


def test_a_window_that_opens_between_two_nodes_keeps_the_second(lend):
    site, stack = lend(MORNING, p=by_day(3))
    site.set_time("2027-03-02T07:58Z")

    def open_the_window(method, request, proceed):
        if method == "ClusterRemoveNodes":
            site.set_time("2027-03-02T08:05Z")
        return proceed()

    site.intercept = open_the_window
    assert "its terms have raised its size" in stack.up().text
    stack.up()
    assert (wiped(site), fold(stack.members("p"))) == ({"g1"}, "g[1-3]")


def test_a_window_gives_back_what_it_took(lend):
    site, stack = lend(EARLY)
    jobs = [site.operator.submit(name) for name in ("g1", "g2")]
    stack.pools["p"] = by_day(4, size=2)
    stack.up()
    for job in jobs:
        site.operator.cancel(job)
    site.tick(3)
    site.set_time(MORNING)
    stack.up()
    site.set_time("2027-03-01T17:30Z")
    assert stack.preview().warnings["falls-due"] == "g[1-2]"
    site.set_time(EVENING)
    stack.up()
    assert (wiped(site), fold(stack.members("p"))) == ({"g1", "g2"}, "g[3-4]")


def test_only_the_nodes_that_stay_for_the_night_keep_clear_of_a_later_reservation(lend):
    site, stack = lend(EARLY)
    site.operator.reserve("g[1-5]", duration="4h", start="2027-03-20T01:00Z")
    stack.pools["p"] = by_day(3, size=1)
    stack.up()
    site.set_time(MORNING)
    assert "node-reserved" not in stack.up().warnings | stack.preview().warnings
    assert fold(stack.members("p")) == "g[1-2,6]"


def test_what_was_given_back_makes_no_room_once_another_stack_has_used_that(lend):
    site, _ = lend(MORNING, {"batch_floor": {"gpu": 4}})
    ours = Stack(site, None, {"p": {"nodes": "g[1-2]"}}, name="a/ours/p")
    ours.up(preview=False)
    theirs = Stack(site, None, {"r": GPUS | {"size": 2}}, name="a/theirs/p")
    ours.pools = {"p": {"nodes": "g[1-2]", "size": 0}, "q": {"nodes": "g[5-6]"}}
    ours.up(targets=lambda key: key[0] == "pool")
    ours.up(targets=lambda key: key[1] == "p")
    theirs.up()
    with pytest.raises(ApplyFailed, match="batch_floor is 4"):
        ours.up(targets=lambda key: key == ("pool-membership", "q"))
    assert lent(site) == {"g1", "g2"}


@either_order
def test_a_node_that_a_volume_holds_is_not_offered_to_a_pool_that_follows_the_fleet(lend, order):
    site, stack = lend(
        MORNING, loan=GPUS | {"size": 2, "until": "2027-03-01T18:00Z"}, rest=GPUS | {"follow_fleet": True}
    )
    stack.pools = dict(list(stack.pools.items())[::order])
    stack.up()
    kube.volume(site, "data", "g2")
    site.set_time(EVENING)
    stack.up()
    assert (stack.members("loan"), fold(stack.members("rest"))) == ({"g2": "leaving"}, "g[1,3-6]")
    assert stack.up().changed == []
    kube.delete_volume(site, "data")
    stack.up()
    assert (fold(stack.members("rest")), wiped(site)) == ("g[1-6]", set())


@either_order
def test_one_volume_holds_up_only_its_own_node_between_day_and_night(lend, order):
    site, stack = lend(MORNING, order=order, day=by_day(6), night=by_night(3))
    kube.volume(site, "data", "g2")
    site.set_time(EVENING)
    stack.up()
    assert (fold(stack.members("night")), wiped(site)) == ("g[1,3-4]", {"g5", "g6"})


@either_order
@pytest.mark.parametrize(("wants", "volumes"), [(2, ""), (3, ""), (5, ""), (6, ""), (3, "123")])
def test_day_and_night_pools_keep_to_the_floor_together(lend, order, wants, volumes):
    site, stack = lend(MORNING, FLOOR, order, day=by_day(3), night=by_night(wants))
    for number in volumes:
        kube.volume(site, f"data{number}", f"g{number}")
    site.set_time(EVENING)
    stack.up()
    assert (len(stack.members("night")), len(lent(site))) == (0 if volumes else min(wants, 3), min(wants, 3))
    assert stack.up().changed == []


@either_order
@pytest.mark.parametrize(("limits", "wants"), [(FLOOR, 3), (FLOOR, 6), (None, 6)])
def test_a_window_that_is_short_keeps_no_node_from_its_firmware(lend, order, limits, wants):
    site, stack = lend(EARLY, limits, order, day=by_day(wants), fixed=GPUS | {"size": 2})
    site.set_time(MORNING)
    stack.up(preview=False)
    site.operator.drain("g1", "firmware")
    stack.pools["fixed"] |= {"exclude": "g1", "size": 2 if limits else 1}
    stack.up()
    assert (wiped(site), len(stack.members("fixed"))) == ({"g1"}, 2 if limits else 1)


def test_a_loan_that_a_limit_holds_back_can_be_extended_or_lowered_but_not_raised(lend):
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


def test_a_cluster_that_follows_the_fleet_stops_at_its_floor_and_holds_up_no_term(lend):
    site, stack = lend(MORNING, {"batch_floor": {"gpu": 6}}, p={"nodes": "c1", "until": "2027-03-01T18:00Z"})
    site.operator.relabel("c2", {"class": "scope"})
    stack.cluster |= {"selector": {"class": "scope"}, "follow_fleet": True}
    stack.up()
    site.operator.relabel("g6", {"class": "scope"})
    site.set_time(EVENING)
    assert stack.up().warnings["batch-floor"] == "g6"
    assert (wiped(site), lent(site)) == ({"c1"}, set())


def test_an_end_that_no_update_has_applied_is_no_edit(lend):
    site, stack = lend(MORNING)
    site.operator.drain("g6", "bad DIMM")
    stack.pools["p"] = GPUS | {"until": "2027-03-01T18:00Z"}
    stack.up()
    site.operator.resume("g6")
    site.operator.submit("g6")
    site.set_time(EVENING)
    stack.pools["p"]["until"] = "2027-04-01T18:00Z"
    stack.up()
    assert (fold(stack.members("p")), wiped(site)) == ("g[1-5]", set())
