"""A cluster's limits bind every stack, and refuse only growth. A pool can rule out takeovers."""

import pytest

from pulumi_spur.hostlist import fold
from support import kube, plans
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-6]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"s[1-2]": {}, "g[1-6]": {"gpus": 8}, "c[1-2]": {}},
}
FLOOR = {"batch_floor": {"gpu": 3}}
QUOTA = {"stacks": {"*": {"nodes": 3}}}
TEAM, OTHER = "acme/team/prod", "acme/other/prod"


def code_of(limits):
    return "batch-floor" if "batch_floor" in limits else "stack-limit"


def gpus(size, **rest):
    return {"partition": "gpu", "size": size} | rest


@pytest.fixture
def limited(stepped):
    def limited(limits, **pools):
        site = stepped(FLEET)
        platform = Stack(site, {"nodes": "s[1-2]", "limits": limits}, name="acme/platform/prod")
        platform.up(preview=False)
        team = Stack(site, None, pools, name=TEAM)
        team.up(preview=False)
        return site, platform, team

    return limited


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


def test_a_stack_has_its_own_entry_or_else_the_one_for_all(limited):
    site, _, team = limited({"stacks": {TEAM: {"nodes": 2}, "*": {"nodes": 1}}}, p=gpus(2))
    with refused("stack-limit", "g[3-4]"):
        Stack(site, None, {"q": gpus(2)}, name=OTHER).preview()
    team.pools["q"] = {"nodes": "c1"}
    with refused("stack-limit", "c1"):
        team.preview()


def test_two_racing_stacks_cannot_both_pass_the_floor(limited):
    site, _, team = limited(FLOOR)
    other = Stack(site, None, {"q": {"nodes": "g[5-6]"}}, name=OTHER)
    team.pools["p"] = gpus(2)
    team.on_claim = lambda *_: other.up()
    with pytest.raises(ApplyFailed, match=r"cannot take g\[1-2\]: .* batch_floor is 3. Nothing was changed"):
        team.up()
    assert kube.owners(site).keys() == {"s1", "s2", "g5", "g6"}
    with refused("batch-floor", "g[1-2]"):
        team.preview()
    team.pools["p"] = gpus(1)
    team.up()
    assert kube.owners(site).keys() == {"s1", "s2", "g1", "g5", "g6"}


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
        {"p": gpus(4), "q": {"nodes": "s2"}},
    ],
)
def test_a_limit_that_is_broken_already_blocks_only_growth(limited, limits, pools):
    _, platform, team = limited(None, p=gpus(4))
    platform.cluster["limits"] = limits
    platform.up(preview=False)
    team.pools = {"p": gpus(5)}
    with refused(code_of(limits), "g5"):
        team.preview()
    team.pools = pools
    team.up()
    assert team.up().changed == []


def test_a_node_that_stays_makes_room_only_if_it_is_down_and_only_once(limited):
    site, _, team = limited(QUOTA, p=gpus(3))
    site.nodes["g1"].crash()
    site.tick(5)
    team.pools["p"]["exclude"] = "g1"
    team.up()
    assert team.members("p") == {"g1": "leaving", "g2": "member", "g3": "member", "g4": "member"}
    team.pools["p"]["size"] = 4
    with refused("stack-limit", "g5"):
        team.preview()


def test_a_node_is_taken_out_for_firmware_at_the_floor(limited):
    site, _, team = limited(FLOOR, p=gpus(3))
    site.operator.drain("g1", "firmware")
    assert team.up().changed == []
    team.pools["p"]["exclude"] = "g1"
    team.up()
    assert (fold(team.members("p")), wiped(site)) == ("g[2-4]", {"g1"})
    assert site.operator.inventory("g1")["g1"].state_reason == "firmware"
    site.operator.resume("g1")
    team.pools["p"] = gpus(3)
    team.up()
    assert (fold(team.members("p")), wiped(site)) == ("g[2-4]", {"g1"})


@pytest.mark.parametrize("limits", [FLOOR, QUOTA])
def test_a_window_takes_what_the_limits_allow_and_more_when_it_can(limited, limits):
    site, platform, team = limited(limits)
    site.set_time("2027-03-01T07:00Z")
    team.pools["p"] = gpus(0, schedule=[{"start": "0 8 * * *", "duration": "10h", "size": 5}])
    team.up(preview=False)
    site.set_time("2027-03-01T09:00Z")
    assert team.up().warnings[code_of(limits)] == "g[1-4]"
    assert (fold(team.members("p")), team.up().changed) == ("g[1-3]", [])
    platform.cluster["limits"] = None
    platform.up()
    team.up()
    assert fold(team.members("p")) == "g[1-5]"


def test_following_the_fleet_stops_at_a_limit_and_fails_nothing(limited):
    site, _, team = limited(QUOTA)
    site.add_node("n1", labels={"class": "new"})
    team.pools["p"] = {"selector": {"class": "new"}, "follow_fleet": True}
    team.up()
    for name in ("n2", "n3", "n4"):
        site.add_node(name, labels={"class": "new"})
    assert team.up().warnings["stack-limit"] == "n[2-4]"
    assert (fold(team.members("p")), team.up().changed) == ("n[1-3]", [])


def test_limits_reach_the_record_through_a_pool_if_the_cluster_has_no_access(stepped):
    site = stepped(FLEET, allow_admin_kubeconfig=False)
    access = {"kubeconfig": site.kubeconfig}
    platform = Stack(site, {"nodes": "s[1-2]", "limits": FLOOR})
    assert "limits-not-recorded" in platform.up().warnings
    platform.pools["own"] = gpus(1) | access
    platform.up(preview=False)
    with refused("batch-floor", "g[2-4]"):
        Stack(site, None, {"p": gpus(3) | access}, name=TEAM).preview()


@pytest.mark.parametrize(
    ("allowed", "taken"), [(None, True), (True, True), ([OTHER], True), (False, False), ("acme/third/prod", False)]
)
def test_allow_takeover(limited, allowed, taken):
    site, _, _ = limited(None, p={"nodes": "g1", "allow_takeover": allowed})
    other = Stack(site, None, {"q": {"nodes": "g1", "adopt": True}}, name=OTHER)
    if taken:
        assert other.up().warnings["takeover"] == "g1"
    else:
        with refused("node-unavailable", "g1") as refusal:
            other.up()
        assert "allow_takeover" in str(refusal.value)
    assert (kube.owners(site)["g1"][0], wiped(site)) == (OTHER if taken else TEAM, set())


def test_a_takeover_that_is_ruled_out_after_its_plan_is_refused(limited):
    site, _, team = limited(None, p={"nodes": "g1"})
    other = Stack(site, None, {"q": {"nodes": "g1", "adopt": True}}, name=OTHER)
    team.pools["p"]["allow_takeover"] = False
    other.on_claim = lambda *_: team.up()
    with pytest.raises(ApplyFailed, match="g1 is now in pool"):
        other.up()
    assert kube.owners(site)["g1"][0] == TEAM


def test_a_stack_moves_its_own_nodes_whatever_allow_takeover_says(limited):
    site, _, team = limited(None, p={"nodes": "g[1-2]", "allow_takeover": False})
    team.pools = {"p": {"nodes": "g1", "allow_takeover": False}, "q": {"nodes": "g2"}}
    team.up()
    assert (kube.owners(site)["g2"], wiped(site)) == ((TEAM, "q"), set())
