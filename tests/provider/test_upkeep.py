"""What only the providers show of `autoscale` and `repair`. tests/plan has their decisions."""

from unittest.mock import patch

import pytest

from provider.test_unattended import fail_in_the_removal, nobody_there, reconciled
from pulumi_spur_provider.errors import SpurError
from pulumi_spur_provider.kubernetes import nodes
from pulumi_spur_provider.spur.controller import Controller
from support import kube
from support.engine import wiped
from support.stack import Stack

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-4]"}},
    "nodes": {"s[1-2]": {}, "w[1-4]": {"gpus": 8}},
}


@pytest.fixture
def site(stepped):
    site = stepped(FLEET)
    site.set_time("2027-03-06T12:00Z")
    return site


def lend(site, **pool):
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": {"partition": "work", "size": 2} | pool})
    stack.up(preview=False)
    return stack


def round_at(time, stack):
    stack.sandbox.set_time(f"2027-03-06T{time}Z")
    return reconciled(stack, preview=False)


def drain_reason(site, name):
    return site.operator.inventory(name)[name].state_reason


def with_two_spare_nodes(site):
    stack = lend(site, autoscale={"max": 4}, removal={"ignore_disruption_budgets": True})
    stack.pools["p"]["size"] = 0
    assert stack.up(preview=False).notes.keys() >= {"spare-nodes"}
    round_at("12:05", stack)
    return stack


def test_a_pod_that_lands_just_before_the_cordon_calls_the_removal_off(site):
    stack, cordon = with_two_spare_nodes(site), nodes.cordon

    def land_and_cordon(api, name):
        if name == "w1":
            kube.pod(site, "late", "w1")
        cordon(api, name)

    with patch.object(nodes, "cordon", land_and_cordon):
        round_at("14:10", stack)
    assert (wiped(site), kube.is_cordoned(site, "w1")) == ({"w2"}, False)
    assert "deletionTimestamp" not in site.kubernetes.api.get(f"{kube.PODS}/late")["metadata"]
    assert "keep w1 after all" in round_at("14:15", stack).text
    assert stack.members("p") == {"w1": "member"}
    assert round_at("14:20", stack).changed == []


def test_a_persons_update_does_not_finish_what_a_killed_round_began(site):
    stack = with_two_spare_nodes(site)
    site.set_time("2027-03-06T14:10Z")
    with nobody_there(stack):
        fail_in_the_removal(stack)
    assert stack.claim("p").effects.due == {"w1", "w2"}
    stack.up()
    assert (wiped(site), stack.members("p").keys()) == (set(), {"w1", "w2"})


def test_a_dead_node_is_drained_in_spur_at_once_and_wiped_when_it_is_back(site):
    stack = lend(site, repair=True)
    site.nodes["w1"].crash()
    round_at("12:05", stack)
    round_at("12:40", stack)
    assert stack.members("p") == {"w1": "leaving", "w2": "member", "w3": "member"}
    assert drain_reason(site, "w1") == "pulumi-spur: unhealthy in pool p: Spur cannot reach the machine"
    site.nodes["w1"].boot()
    site.tick(3)
    round_at("12:45", stack)
    assert wiped(site) == {"w1"}
    stack.pools["p"]["size"] = 3
    stack.up(preview=False)
    assert stack.members("p").keys() == {"w2", "w3", "w4"}


def test_an_unhealthy_node_that_spur_will_not_drain_is_not_given_to_batch(site):
    stack = lend(site, repair=True)
    site.nodes["w1"].fail_gpu(by_label=True)
    site.tick(3)
    round_at("12:05", stack)
    with patch.object(Controller, "drain", side_effect=SpurError("no")), pytest.raises(Exception, match="not wiped w1"):
        round_at("12:40", stack)
    assert wiped(site) == set()
    round_at("12:45", stack)
    assert (wiped(site), drain_reason(site, "w1")) == ({"w1"}, "pulumi-spur: unhealthy in pool p: a GPU has failed")
