"""No node is drained until the whole program is declared and its new nodes are Ready, and none without evidence."""

import copy

import pytest

from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack, refused

FLEET = {"nodes": {"s[1-2],w[1-5]": {}}}
SCOPE = {"nodes": "s[1-2]"}
WAIVED = {"removal": {"allow_volume_loss": True}}
DOUBTFUL = [None, ["--exclude", "x"], ["--continue-on-error"]]


@pytest.fixture
def stack(plain):
    stack = Stack(plain(FLEET), dict(SCOPE), {"p": {"nodes": "w[1-2]"}})
    stack.up(preview=False)
    return stack


@pytest.fixture
def without_access(plain):
    stack = Stack(plain(FLEET, allow_admin_kubeconfig=False), {"nodes": "s[1-2],w[1-2]"})
    stack.up(preview=False)
    return stack


@pytest.mark.parametrize("blue", [{"nodes": "w[1-2]", "size": 0}, None], ids=["emptied", "deleted"])
def test_blue_stays_until_green_is_ready(stack, blue):
    site = stack.sandbox
    site.nodes["w3"].kubelet_delay = "never"
    stack.pools = ({"p": blue} if blue else {}) | {"green": {"nodes": "w3", "timeout": 150}}
    with pytest.raises(ApplyFailed, match="not Ready"):
        stack.up()
    assert (wiped(site), kube.is_cordoned(site, "w1")) == (set(), False)
    site.nodes["w3"].kubelet_delay = 0
    site.nodes["w3"].boot()
    stack.up()
    assert (wiped(site), stack.pending_deletes) == ({"w1", "w2"}, [])


def test_a_green_node_that_fails_before_the_drain_keeps_blue(stack):
    site = stack.sandbox

    def fail_green(method, request, proceed):
        if stack.acting[1] == "p" and ("pool-membership", "green") in stack.state:
            site.nodes["w3"].ready = False
        return proceed()

    site.intercept = fail_green
    stack.pools = {"p": {"nodes": "w[1-2]", "size": 0}, "green": {"nodes": "w3"}}
    with pytest.raises(ApplyFailed, match="w3 is to take its place, and is not Ready"):
        stack.up()
    assert wiped(site) == set()


def test_a_scheduled_join_that_fails_keeps_no_other_loan_from_ending(stack):
    site = stack.sandbox
    site.set_time("2031-03-03T07:00Z")
    window = {"start": "0 8 * * *", "duration": "4h", "size": 1}
    stack.pools["p"]["until"] = "2031-03-03T08:00Z"
    stack.pools["day"] = {"nodes": "w3", "size": 0, "schedule": [window], "timeout": 150}
    stack.up()
    site.nodes["w3"].kubelet_delay = "never"
    site.set_time("2031-03-03T08:30Z")
    assert "w3 (never registered)" in stack.up().text
    assert wiped(site) == {"w1", "w2"}


def test_a_first_update_that_failed_is_mended_in_one_more(plain):
    site = plain(FLEET)
    site.nodes["w2"].kubelet_delay = "never"
    stack = Stack(site, SCOPE, {"p": {"nodes": "w[1-2]", "timeout": 150}})
    with pytest.raises(ApplyFailed, match="not Ready"):
        stack.up()
    stack.pools["p"]["exclude"] = "w2"
    stack.up()
    assert site.operator.members() == {"s1", "s2", "w1"}


@pytest.mark.parametrize("which", ["stack", "without_access"])
def test_the_update_that_adds_the_removal_wipes_nothing_and_the_next_does(request, which):
    stack = request.getfixturevalue(which)
    stack.state = {key: resource for key, resource in stack.state.items() if not key[0].endswith("removal")}
    (stack.pools.get("p") or stack.cluster).update(exclude="w2", **WAIVED)
    assert "[removal-takes-another-update]" in stack.up().text
    assert wiped(stack.sandbox) == set()
    stack.up()
    assert (wiped(stack.sandbox), stack.preview().changed) == ({"w2"}, [])


@pytest.mark.parametrize("arguments", DOUBTFUL, ids=str)
@pytest.mark.parametrize(("pools", "named"), [({"p": {"nodes": "w1"}}, "w2"), ({}, "w[1-2]")], ids=["edit", "deletion"])
def test_a_doubtful_update_wipes_only_the_machines_that_a_person_names(stack, arguments, pools, named):
    site, stack.pools = stack.sandbox, pools
    before = set(stack.state)
    with pytest.raises((PlanRefused, ApplyFailed)) as refusal:
        stack.up(arguments=arguments)
    assert f"SPUR_ALLOW_WIPE='{named}'" in str(refusal.value)
    assert (wiped(site), set(stack.state)) == (set(), before)
    site.environment["SPUR_ALLOW_WIPE"] = named
    stack.up(arguments=arguments)
    assert site.operator.members() == {"s1", "s2", *(["w1"] if pools else [])}


def test_a_doubtful_destroy_loses_no_state(stack):
    before = set(stack.state)
    for arguments in DOUBTFUL:
        with pytest.raises(ApplyFailed, match="SPUR_ALLOW_WIPE"):
            stack.destroy(arguments=arguments)
        assert (wiped(stack.sandbox), set(stack.state)) == (set(), before)


def test_a_loan_that_ends_under_a_doubtful_command_only_waits(stack):
    stack.sandbox.set_time("2031-03-03T07:00Z")
    stack.pools["p"]["until"] = "2031-03-03T08:00Z"
    stack.up()
    stack.sandbox.set_time("2031-03-03T08:30Z")
    stack.up(arguments=["--continue-on-error"])
    assert stack.claim("p").effects.blocked_by("wipe-not-asked-for") == {"w1", "w2"}
    stack.up()
    assert wiped(stack.sandbox) == {"w1", "w2"}


def test_naming_a_machine_never_overrides_the_program(stack):
    stack.sandbox.environment["SPUR_ALLOW_WIPE"] = "w[1-2]"
    stack.pools = {"q": {"nodes": "w[1-2]", "adopt": True}}
    with pytest.raises(ApplyFailed, match=r"pool q may want w\[1-2\]"):
        stack.up(targets=lambda key: key[1] != "q")
    assert wiped(stack.sandbox) == set()


def test_a_pool_from_an_apply_is_deleted_once_it_has_no_nodes(stack):
    stack.pools["q"] = {"nodes": "w3", "late": True}
    stack.up()
    with pytest.raises(ApplyFailed, match="declared in an `apply`"):
        stack.up(cut_short=["q"])
    assert (wiped(stack.sandbox), ("pool-membership", "q") in stack.state) == (set(), True)
    stack.pools["q"]["size"] = 0
    stack.up()
    del stack.pools["q"]
    stack.up()
    assert (wiped(stack.sandbox), ("pool", "q") in stack.state) == ({"w3"}, False)


def test_a_removal_waits_for_a_membership_that_is_not_targeted(stack):
    stack.pools["p"] = {"nodes": "w1,w3"}
    with pytest.raises(ApplyFailed, match="Target the whole resource"):
        stack.up(targets=lambda key: key[0] != "pool-membership")
    assert wiped(stack.sandbox) == set()


def test_an_update_that_was_planned_before_a_later_one_does_not_apply(stack):
    site, later = stack.sandbox, copy.copy(stack)
    stack.pools = {"p": {"nodes": "w1"}}

    def overtake(key, before, after):
        if key == ("pool", "p"):
            later.state, later.pending_deletes = copy.deepcopy(stack.state), []
            later.up()

    stack.on_claim = overtake
    with pytest.raises(ApplyFailed, match="a later update has taken over"):
        stack.up()
    assert wiped(site) == set()


def test_without_access_a_removal_takes_the_waiver_for_volumes(without_access):
    stack = without_access
    stack.cluster = {"nodes": "s[1-2],w1"}
    with refused("volumes-unknown", "w2"):
        stack.preview()
    stack.cluster |= WAIVED
    stack.up()
    assert wiped(stack.sandbox) == {"w2"}


def test_without_access_a_failed_removal_is_finished_and_a_node_that_was_added_again_stays(without_access):
    stack, site = without_access, without_access.sandbox
    stack.cluster = {"nodes": "s[1-2],w1"} | WAIVED
    site.nodes["w2"].undrainable = True
    with pytest.raises(ApplyFailed):
        stack.up()
    site.nodes["w2"].undrainable = False
    stack.up()
    site.operator.add("w2")
    site.tick(2)
    stack.cluster = SCOPE | WAIVED
    stack.up()
    assert (site.operator.members(), site.nodes["w2"].wipes) == ({"s1", "s2", "w2"}, 1)


def test_without_access_a_destroy_does_not_take_another_stacks_pool_along(without_access):
    site = without_access.sandbox
    team = Stack(site, None, {"theirs": {"nodes": "w3", "kubeconfig": site.kubeconfig}}, name="team")
    team.up(preview=False)
    with pytest.raises(ApplyFailed, match=r"w3 is in it and not in this stack's state"):
        without_access.destroy()
    assert wiped(site) == set()
    team.destroy()
    without_access.destroy()
    assert site.operator.roles() == {}


def test_a_destroy_while_kubernetes_is_away_does_not_wipe_a_node_that_was_adopted(stack, outage):
    site = stack.sandbox
    Stack(site, None, {"theirs": {"nodes": "w2", "adopt": True}}, name="team").up()
    outage.begin()
    before = set(stack.state)
    for stored in (site.kubeconfig, None):
        with pytest.raises(ApplyFailed, match="the owner record cannot be read"):
            stack.destroy(stored)
        assert stored is None or set(stack.state) == before
    assert wiped(site) == set()


@pytest.mark.parametrize("how", ["destroy", "rebuild"])
@pytest.mark.parametrize(("in_the_way", "named"), [("retained", "w[1-2]"), ("owned by no stack", "w5")])
def test_a_retained_pool_or_a_stray_member_keeps_a_cluster_up(stack, how, in_the_way, named):
    site = stack.sandbox
    if in_the_way == "retained":
        stack.pools["p"]["retained"] = True
        stack.up()
    else:
        site.operator.add("w5")
        site.tick(2)
    stack.cluster = SCOPE | {"control_plane_nodes": "s2", "allow_rebuild": "s1"}
    take_down = stack.up if how == "rebuild" else stack.destroy
    with pytest.raises(PlanRefused if how == "rebuild" else ApplyFailed, match=in_the_way) as refusal:
        take_down()
    assert (f"SPUR_ALLOW_WIPE='{named}'" in str(refusal.value), wiped(site)) == (True, set())
    site.environment["SPUR_ALLOW_WIPE"] = named
    take_down()
    assert {"s1", "w1", "w2"} <= wiped(site)


def test_an_update_that_deletes_the_cluster_is_stopped_by_a_local_volume(stack):
    site = stack.sandbox
    kube.volume(site, "data", "w2")
    with pytest.raises(ApplyFailed, match=r"claim default/data on w2.*use `pulumi destroy`"):
        stack.up_with_an_empty_program()
    assert wiped(site) == set()
    stack.destroy()
    assert site.operator.roles() == {}
