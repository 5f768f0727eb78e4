"""Limits and takeovers on the real providers, with their races. The tables are in tests/plan/test_limits.py."""

import pytest

from pulumi_spur.hostlist import fold
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "gpu": {"nodes": "g[1-6]"}, "cpu": {"nodes": "c[1-2]"}},
    "nodes": {"s[1-2]": {}, "g[1-6]": {"gpus": 8}, "c[1-2]": {}},
}
FLOOR = {"batch_floor": {"gpu": 3}}
QUOTA = {"stacks": {"*": {"nodes": 3}}}
TEAM, OTHER = "acme/team/prod", "acme/other/prod"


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


def test_a_limit_that_is_broken_already_blocks_only_growth(limited):
    _, platform, team = limited(None, p=gpus(4))
    platform.cluster["limits"] = FLOOR
    platform.up(preview=False)
    team.pools = {"p": gpus(5)}
    with refused("batch-floor", "g5"):
        team.preview()
    team.pools = {"q": {"nodes": "g[5-6]"}}
    team.up()
    assert team.up().changed == []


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


def test_a_window_takes_what_the_limits_allow_and_more_when_it_can(limited):
    site, platform, team = limited(QUOTA)
    site.set_time("2027-03-01T07:00Z")
    team.pools["p"] = gpus(0, schedule=[{"start": "0 8 * * *", "duration": "10h", "size": 5}])
    team.up(preview=False)
    site.set_time("2027-03-01T09:00Z")
    assert team.up().warnings["stack-limit"] == "g[1-4]"
    assert (fold(team.members("p")), team.up().changed) == ("g[1-3]", [])
    platform.cluster["limits"] = None
    platform.up()
    team.up()
    assert fold(team.members("p")) == "g[1-5]"


def test_limits_reach_the_record_through_a_pool_if_the_cluster_has_no_access(stepped):
    site = stepped(FLEET, allow_admin_kubeconfig=False)
    access = {"kubeconfig": site.kubeconfig}
    platform = Stack(site, {"nodes": "s[1-2]", "limits": FLOOR})
    assert "limits-not-recorded" in platform.up().warnings
    platform.pools["own"] = gpus(1) | access
    platform.up(preview=False)
    with refused("batch-floor", "g[2-4]"):
        Stack(site, None, {"p": gpus(3) | access}, name=TEAM).preview()


def test_a_stack_that_allow_takeover_names_takes_the_node_unwiped(limited):
    site, _, _ = limited(None, p={"nodes": "g1", "allow_takeover": [OTHER]})
    other = Stack(site, None, {"q": {"nodes": "g1", "adopt": True}}, name=OTHER)
    assert other.up().warnings["takeover"] == "g1"
    assert (kube.owners(site)["g1"][0], wiped(site)) == (OTHER, set())


def test_a_takeover_that_is_ruled_out_after_its_plan_is_refused(limited):
    site, _, team = limited(None, p={"nodes": "g1"})
    other = Stack(site, None, {"q": {"nodes": "g1", "adopt": True}}, name=OTHER)
    team.pools["p"]["allow_takeover"] = False
    other.on_claim = lambda *_: team.up()
    with pytest.raises(ApplyFailed, match="g1 is now in pool"):
        other.up()
    assert kube.owners(site)["g1"][0] == TEAM
