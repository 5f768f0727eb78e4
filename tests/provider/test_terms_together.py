"""Where terms meet edits, limits and each other on the real providers. The tables are in tests/plan."""

import pytest

from pulumi_spur.hostlist import fold
from support.engine import wiped
from support.stack import ApplyFailed, Stack

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-6]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"s[1-2]": {}, "g[1-6]": {"gpus": 8}, "c[1-2]": {}},
}
MORNING, EVENING = "2027-03-01T09:00Z", "2027-03-01T19:00Z"
GPUS = {"partition": "gpu"}
FLOOR = {"batch_floor": {"gpu": 3}}


def by_day(most, start="0 8 * * *", **rest):
    return GPUS | {"size": 0, "schedule": [{"start": start, "duration": "10h", "size": most}]} | rest


def by_night(most):
    return by_day(most, "0 18 * * *")


@pytest.fixture
def lend(stepped):
    def lend(at, limits=None, **pools):
        site = stepped(FLEET)
        site.set_time(at)
        stack = Stack(site, {"nodes": "s[1-2]", "limits": limits}, pools, name="a/b/c")
        stack.up(preview=False)
        return site, stack

    return lend


def lent(site):
    return {name for name in site.operator.members() if name.startswith("g")}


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


def test_day_and_night_pools_keep_to_the_floor_together(lend):
    """The day's plan cannot foresee how far the floor holds the night back. It is to wipe g3, which then moves."""
    site, stack = lend(MORNING, FLOOR, day=by_day(3), night=by_night(5))
    site.set_time(EVENING)
    stack.up()
    assert (len(stack.members("night")), len(lent(site)), wiped(site)) == (3, 3, set())
    assert stack.up().changed == []
