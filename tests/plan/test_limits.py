"""A cluster's limits bind every stack, and refuse only growth. A pool can rule out takeovers."""

import pytest

from pulumi_spur.hostlist import fold
from support import plans
from support.edits import LendingSite, PureStack
from support.stack import refused

FLOOR = {"batch_floor": {"gpu": 3}}
QUOTA = {"stacks": {"*": {"nodes": 3}}}
TEAM, OTHER = "acme/team/prod", "acme/other/prod"


def code_of(limits):
    return "batch-floor" if "batch_floor" in limits else "stack-limit"


def gpus(size, **rest):
    return {"partition": "gpu", "size": size} | rest


def limited(limits, **pools):
    site = LendingSite(limits)
    team = PureStack(site, TEAM, pools)
    team.up()
    return site, site.platform, team


@pytest.mark.parametrize(
    ("limits", "on", "most", "code"),
    [
        (FLOOR, {}, 3, "batch-floor"),
        (FLOOR, {"states": {"gpu06": ("drain", "")}}, 2, "batch-floor"),
        (FLOOR, {"missing": "gpu[05-06]"}, 1, "batch-floor"),
        (FLOOR, {"busy": "gpu06", "states": {"gpu05": ("reserved", "r")}}, 3, "batch-floor"),
        ({"batch_floor": {"gpu": "51%"}}, {}, 2, "batch-floor"),
        (QUOTA, {}, 3, "stack-limit"),
        ({"stacks": {"*": {"gpus": 20}}}, {}, 2, "stack-limit"),
        ({"stacks": {"*": {"nodes": 0}}}, {}, 0, "stack-limit"),
    ],
)
def test_how_far_a_stacks_pools_may_grow_together(limits, on, most, code):
    fleet = plans.fleet(**on)
    home = plans.cluster(fleet, nodes="svc[1-2]", limits=limits).accepted
    first = plans.pool(fleet, home=home, name="first", **gpus(most)).accepted
    assert plans.pool(fleet, home=home, earlier=[first], **gpus(1)).errors == {code: f"gpu{most + 1:02}"}


def test_a_stack_has_its_own_entry_or_else_the_one_for_all():
    site, _, team = limited({"stacks": {TEAM: {"nodes": 2}, "*": {"nodes": 1}}}, p=gpus(2))
    with refused("stack-limit", "g[3-4]"):
        PureStack(site, OTHER, {"q": gpus(2)}).preview()
    team.pools["q"] = {"nodes": "c1"}
    with refused("stack-limit", "c1"):
        team.preview()


@pytest.mark.parametrize("limits", [FLOOR, QUOTA])
@pytest.mark.parametrize(
    "pools",
    [
        {"p": gpus(4, labels={"a": "b"})},
        {"p": gpus(4, exclude="g1")},
        {"p": gpus(3), "q": {"nodes": "g4"}},
        {"q": {"nodes": "g6"}, "p": gpus(3)},
        {"p": gpus(3), "q": {"nodes": "g6"}},
        {"q": {"nodes": "g[5-6]"}},
        {"p": gpus(4), "q": {"nodes": "svc2"}},
    ],
)
def test_a_limit_that_is_broken_already_blocks_only_growth(limits, pools):
    _, platform, team = limited(None, p=gpus(4))
    platform.cluster["limits"] = limits
    platform.up()
    team.pools = {"p": gpus(5)}
    with refused(code_of(limits), "g5"):
        team.preview()
    team.pools = pools
    team.up()
    assert team.is_settled


def test_a_node_that_stays_makes_room_only_if_it_is_down_and_only_once():
    site, _, team = limited(QUOTA, p=gpus(3))
    site.crash("g1")
    team.pools["p"]["exclude"] = "g1"
    team.up()
    assert team.members("p") == {"g1": "leaving", "g2": "member", "g3": "member", "g4": "member"}
    team.pools["p"]["size"] = 4
    with refused("stack-limit", "g5"):
        team.preview()


@pytest.mark.parametrize("limits", [FLOOR, QUOTA])
def test_a_window_takes_what_the_limits_allow_and_more_when_it_can(limits):
    site, platform, team = limited(limits)
    site.set_time("2027-03-01T07:00Z")
    team.pools["p"] = gpus(0, schedule=[{"start": "0 8 * * *", "duration": "10h", "size": 5}])
    team.up()
    site.set_time("2027-03-01T09:00Z")
    assert team.up().warnings[code_of(limits)] == "g[1-4]"
    assert (fold(team.members("p")), team.is_settled) == ("g[1-3]", True)
    platform.cluster["limits"] = None
    platform.up()
    team.up()
    assert fold(team.members("p")) == "g[1-5]"


def test_following_the_fleet_stops_at_a_limit_and_fails_nothing():
    site, _, team = limited(QUOTA)
    site.add_node("n1", labels={"class": "new"})
    team.pools["p"] = {"selector": {"class": "new"}, "follow_fleet": True}
    team.up()
    for name in ("n2", "n3", "n4"):
        site.add_node(name, labels={"class": "new"})
    assert team.up().warnings["stack-limit"] == "n[2-4]"
    assert (fold(team.members("p")), team.is_settled) == ("n[1-3]", True)


@pytest.mark.parametrize(
    ("allowed", "taken"), [(None, True), (True, True), ([OTHER], True), (False, False), ("acme/third/prod", False)]
)
def test_allow_takeover(allowed, taken):
    site, _, _ = limited(None, p={"nodes": "g1", "allow_takeover": allowed})
    other = PureStack(site, OTHER, {"q": {"nodes": "g1", "adopt": True}})
    if taken:
        assert other.up().warnings["takeover"] == "g1"
    else:
        with refused("node-unavailable", "g1") as refusal:
            other.up()
        assert "allow_takeover" in str(refusal.value)
    assert (site.owner_of("g1")[0], site.wiped) == (OTHER if taken else TEAM, set())


def test_a_stack_moves_its_own_nodes_whatever_allow_takeover_says():
    site, _, team = limited(None, p={"nodes": "g[1-2]", "allow_takeover": False})
    team.pools = {"p": {"nodes": "g1", "allow_takeover": False}, "q": {"nodes": "g2"}}
    team.up()
    assert (site.owner_of("g2"), site.wiped) == ((TEAM, "q"), set())
