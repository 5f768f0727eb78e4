"""Done means Ready, whatever Spur calls active."""

import re
import threading
import time

import pytest
from click.testing import CliRunner

from pulumi_spur._cli import main
from pulumi_spur_provider.spur import connection
from support import kube
from support.engine import wiped
from support.stack import ApplyFailed, PlanRefused, Stack

FLEET = {"nodes": {"s[1-4]": {}, "w[1-4]": {}}}
SCOPE = {"nodes": "s[1-2]"}


@pytest.fixture
def stack(plain):
    stack = Stack(plain(FLEET), dict(SCOPE), {"p": {"nodes": "w1"}})
    stack.up(preview=False)
    return stack


def test_the_old_node_goes_only_once_a_late_kubelet_is_ready(stack):
    site, ready_at_the_wipe = stack.sandbox, []
    site.nodes["w2"].kubelet_delay = 300
    site.on_wipe = lambda name: ready_at_the_wipe.append(kube.is_ready(site, "w2"))
    stack.pools["p"] = {"nodes": "w2"}
    assert "0 of 1 Ready; waiting for w2 (never registered)" in stack.up().text
    assert (ready_at_the_wipe, wiped(site)) == ([True], {"w1"})


@pytest.mark.parametrize("in_pool", [True, False], ids=["pool", "scope"])
def test_a_replacement_that_never_joins_costs_no_node_and_can_be_excluded(stack, in_pool):
    site = stack.sandbox
    old, inputs = ("w1", stack.pools["p"]) if in_pool else ("s2", stack.cluster)
    kept = "" if in_pool else "s1,"
    site.nodes["w2"].kubelet_delay = "never"
    inputs.update(nodes=f"{kept}w2", timeout=120)
    for _ in range(2):
        with pytest.raises(ApplyFailed, match=r"not Ready after 120 s: w2 \(never registered\).*no route to the API"):
            stack.up()
    assert (wiped(site), kube.is_cordoned(site, old)) == (set(), False)
    preview = stack.preview()
    assert (preview.warnings["node-not-ready"], "(never registered)" in preview.text) == ("w2", True)
    shown = CliRunner().invoke(main, ["fleet"], env=site.environment, catch_exceptions=False)
    assert ["never registered", "1", "w2"] in [re.split("  +", row)[2:5] for row in shown.stdout.splitlines()]
    assert "Warning: w2 is active in Spur" in shown.stderr

    inputs.update(nodes=f"{kept}w[2-3]", exclude="w2")
    stack.up()
    assert (wiped(site), kube.node(site, "w2")) == ({old, "w2"}, None)


def test_a_node_that_is_not_ready_is_told_from_one_that_never_registered(stack):
    site = stack.sandbox
    site.nodes["w2"].ready = False
    site.nodes["w3"].kubelet_delay = "never"
    stack.pools["p"] = {"nodes": "w[1-4]", "timeout": 90}
    with pytest.raises(ApplyFailed, match=r'w3 \(never registered\), w2 \(not Ready: ".*network.*"\)\. '):
        stack.up()


def test_a_ready_node_with_an_old_lease_is_not_done(stack):
    site = stack.sandbox
    kube.leftover_node(site, "w2", {}, lease_age=60)
    kube.report_ready(site, "w2")
    site.nodes["w2"].kubelet_delay = "never"
    stack.pools["p"] = {"nodes": "w2", "timeout": 60}
    with pytest.raises(ApplyFailed, match=r"w2 \(kubelet silent\)"):
        stack.up()
    assert wiped(site) == set()


def test_a_member_that_was_once_ready_must_be_so_again_after_it_was_enrolled_anew(stack):
    site = stack.sandbox
    site.operator.remove("w1")
    site.nodes["w1"].kubelet_delay = "never"
    site.operator.add("w1")
    stack.pools["p"] = {"nodes": "w[1-2]", "timeout": 60}
    stack.up()
    stack.pools["p"]["nodes"] = "w1"
    with pytest.raises(ApplyFailed, match="w1 is to take its place"):
        stack.up()
    assert "w1 (never registered)" in stack.last.text
    assert site.nodes["w2"].wipes == 0


def test_going_back_to_the_old_size_drops_the_node_that_never_joined(plain):
    site = plain(FLEET)
    stack = Stack(site, SCOPE, {"p": {"nodes": "w[1-2]", "exclude": "w1", "size": 1}})
    stack.up(preview=False)
    site.nodes["w1"].kubelet_delay = "never"
    stack.pools["p"] = {"nodes": "w[1-2]", "size": 2, "timeout": 60}
    with pytest.raises(ApplyFailed):
        stack.up()
    stack.pools["p"]["size"] = 1
    stack.up()
    assert (wiped(site), list(stack.members("p"))) == ({"w1"}, ["w2"])


@pytest.mark.parametrize("known_to_the_plan", [True, False])
def test_a_replacement_that_is_down_keeps_the_old_node_until_it_is_back(stack, known_to_the_plan):
    site = stack.sandbox
    site.operator.drain("s3", "firmware")
    site.nodes["s3"].crash()
    site.tick(4 if known_to_the_plan else 0)
    stack.cluster = {"nodes": "s[1,3]"}
    if known_to_the_plan:
        site.operator.add("s3")
        site.tick()
    assert "s3 is down, and must first be Ready" in stack.up().text
    stack.up()
    assert (wiped(site), stack.members("main")["s2"]) == (set(), "leaving")
    site.nodes["s3"].boot()
    site.tick()
    stack.up()
    assert wiped(site) == {"s2"}


def test_a_member_whose_kubelet_is_gone_is_named_and_leaves_with_its_pods(stack):
    site = stack.sandbox
    kube.pod(site, "web-1", "w1")
    time.sleep(1)  # so that the Lease's last write is in a later second than its creation
    site.nodes["w1"].cut_off()
    preview = stack.preview()
    assert not preview.changed
    assert (preview.warnings["node-not-ready"], "(kubelet silent)" in preview.text) == ("w1", True)
    stack.pools["p"] = {"nodes": "w[1-2]", "exclude": "w1"}
    stack.up()
    assert wiped(site) == {"w1"}


@pytest.mark.parametrize("hangs_from", ["ClusterAddNodes", "ClusterStatus"], ids=["in the plan", "in the wait"])
def test_the_timeout_holds_against_a_controller_that_hangs(stack, monkeypatch, hangs_from):
    monkeypatch.setattr("pulumi_spur_provider.spur.controller._allowed.__defaults__", (0.5,))
    site, released, hanging = stack.sandbox, threading.Event(), []
    seconds_until, timeouts = connection._seconds_until, []

    def note_timeout(deadline):
        timeouts.append(seconds := seconds_until(deadline))
        return seconds

    def hang(method, request, proceed):
        if hanging or (method == hangs_from and (method == "ClusterAddNodes" or "w2" in site.operator.members())):
            hanging.append(timeouts[-1])  # how long gRPC was told to wait for this call
            released.wait()
        return proceed()

    monkeypatch.setattr(connection, "_seconds_until", note_timeout)
    site.intercept = hang
    stack.cluster["timeout"] = 2
    stack.pools["p"] = {"nodes": "w2", "timeout": 2}
    try:
        with pytest.raises((PlanRefused, ApplyFailed), match=f"Spur's controller at {site.address}") as failure:
            stack.up()
    finally:
        released.set()
    assert sum(hanging) < 15
    assert "k0s" not in str(failure.value)
    assert wiped(site) == set()


def test_control_planes_that_are_down_and_what_that_stops(plain):
    site = plain(FLEET)
    stack = Stack(site, {"nodes": "s[1-4]", "control_plane_replicas": 3}, {"p": {"nodes": "w1"}})
    stack.up(preview=False)
    site.nodes["s3"].crash()
    preview = stack.preview()
    assert (preview.warnings["control-plane-down"], "one more" in preview.text) == ("s3", True)
    site.nodes["s3"].boot()
    site.nodes["s1"].crash()
    assert "s1 is the first: Spur starts no node without it" in stack.preview().text
    stack.pools["p"] = {"nodes": "w[1-2]"}
    with pytest.raises(PlanRefused, match="cannot add w2 while the first control plane, s1, is down"):
        stack.preview()
    site.nodes["s2"].failing = True
    preview = Stack(site, name="team").preview()
    assert (preview.warnings["control-plane-down"], "no quorum" in preview.text) == ("s[1-2]", True)
