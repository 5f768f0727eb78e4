"""A step is automatic if the last applied inputs would have asked for it too. Otherwise an edit is its cause."""

import pytest

from pulumi_spur.hostlist import fold
from support.stack import Stack, refused

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-4]"}},
    "nodes": {"s[1-2]": {}, "w[1-2]": {"labels": {"class": "gpu"}}, "w[3-4]": {}},
}
GPUS = {"selector": {"class": "gpu"}}
BY_DAY = {"partition": "work", "size": 0, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 4}]}


def lend(site, pool, **cluster):
    site.set_time("2027-03-01T09:00Z")
    stack = Stack(site, {"nodes": "s[1-2]"} | cluster, {"p": pool})
    stack.up(preview=False)
    return stack


def causes(stack):
    return {fold(change.nodes): change.cause for change in stack.claim("p").effects.changes}


@pytest.mark.parametrize(("followed", "cause"), [(True, "automatic"), (False, "edit")])
def test_following_the_fleet_is_automatic_once_it_is_switched_on(stepped, followed, cause):
    stack = lend(stepped(FLEET), GPUS | {"follow_fleet": followed})
    stack.sandbox.operator.relabel("w3", {"class": "gpu"})
    stack.pools["p"] = GPUS | {"follow_fleet": True}
    stack.up()
    assert causes(stack) == {"w3": cause}


@pytest.mark.parametrize(
    ("pool", "expected"), [(GPUS | {"size": 2}, {}), ({"partition": "work", "size": 2}, {"w3": "automatic"})]
)
def test_a_member_that_has_dropped_out_and_got_a_job_fails_no_update(stepped, pool, expected):
    stack = lend(stepped(FLEET), pool)
    stack.sandbox.operator.remove("w1")
    stack.sandbox.operator.submit("w1")
    assert ("too-few-nodes" in stack.up().warnings) == (not expected)
    assert causes(stack) == expected


def test_to_make_a_window_permanent_is_an_edit_that_a_limit_refuses(stepped):
    stack = lend(stepped(FLEET), BY_DAY | {"schedule": None}, limits={"stacks": {"*": {"nodes": 3}}})
    stack.sandbox.set_time("2027-03-01T07:00Z")
    stack.pools["p"] = BY_DAY
    stack.up(preview=False)
    stack.sandbox.set_time("2027-03-01T09:00Z")
    assert "stack-limit" in stack.up().warnings
    stack.pools["p"] = {"partition": "work", "size": 4}
    with refused("stack-limit"):
        stack.preview()


@pytest.mark.parametrize("is_edit", [True, False])
def test_a_dropped_node_makes_room_under_a_limit_only_once(stepped, is_edit):
    site, night = stepped(FLEET), [{"start": "0 18 * * *", "duration": "10h", "size": 1}]
    site.set_time("2027-03-01T09:00Z")
    pools = {"p": {"partition": "work", "size": 2}, "q": {"nodes": "w[2,4]", "size": 0, "schedule": night}}
    stack = Stack(site, {"nodes": "s[1-2]", "limits": {"stacks": {"*": {"nodes": 2}}}}, pools)
    stack.up(preview=False)
    stack.pools["p"] |= {"exclude": "w2"}
    if is_edit:
        stack.pools["q"] |= {"size": 1}
        with refused("stack-limit"):
            stack.up()
    else:
        site.set_time("2027-03-01T19:00Z")
        assert "stack-limit" in stack.up().warnings
    assert len(set(site.operator.members()) - {"s1", "s2"}) == 2
