"""A step is automatic if the last applied inputs would have asked for it too. Otherwise an edit is its cause."""

import pytest

from pulumi_spur.hostlist import fold
from support.edits import EditedSite, alike

NODES = alike("w[1-2]", **{"class": "gpu"}) | alike("w[3-4]")
GPUS = {"selector": {"class": "gpu"}}
BY_DAY = {"partition": "work", "size": 0, "schedule": [{"start": "0 8 * * *", "duration": "10h", "size": 4}]}


def lend(pool, **cluster):
    return EditedSite(NODES, {"p": pool}, cluster, at="2027-03-01T09:00Z")


def causes(site):
    return {fold(change.nodes): change.cause for change in site.claims["p"].effects.changes}


@pytest.mark.parametrize(("followed", "cause"), [(True, "automatic"), (False, "edit")])
def test_following_the_fleet_is_automatic_once_it_is_switched_on(followed, cause):
    site = lend(GPUS | {"follow_fleet": followed})
    site.relabel("w3", **{"class": "gpu"})
    site.edit(follow_fleet=True)
    assert causes(site) == {"w3": cause}


@pytest.mark.parametrize(
    ("pool", "expected"), [(GPUS | {"size": 2}, {}), ({"partition": "work", "size": 2}, {"w3": "automatic"})]
)
def test_a_member_that_has_dropped_out_and_got_a_job_fails_no_update(pool, expected):
    site = lend(pool)
    site.remove_by_hand("w1")
    site.run_jobs("w1")
    assert ("too-few-nodes" in site.up().warnings) == (not expected)
    assert causes(site) == expected


def test_to_make_a_window_permanent_is_an_edit_that_a_limit_refuses():
    site = lend(BY_DAY | {"schedule": None}, limits={"stacks": {"*": {"nodes": 3}}})
    site.set_time("2027-03-01T07:00Z")
    site.edit(**BY_DAY)
    site.set_time("2027-03-01T09:00Z")
    assert "stack-limit" in site.up().warnings
    site.pools["p"] = {"partition": "work", "size": 4}
    assert "stack-limit" in site.refusal().errors


@pytest.mark.parametrize("is_edit", [True, False])
def test_a_dropped_node_makes_room_under_a_limit_only_once(is_edit):
    night = [{"start": "0 18 * * *", "duration": "10h", "size": 1}]
    pools = {"p": {"partition": "work", "size": 2}, "q": {"nodes": "w[2,4]", "size": 0, "schedule": night}}
    site = EditedSite(NODES, pools, {"limits": {"stacks": {"*": {"nodes": 2}}}}, at="2027-03-01T09:00Z")
    site.pools["p"] |= {"exclude": "w2"}
    if is_edit:
        site.pools["q"] |= {"size": 1}
        assert "stack-limit" in site.refusal().errors
    else:
        site.set_time("2027-03-01T19:00Z")
        assert "stack-limit" in site.up().warnings
    assert len(site.enrolled - {"svc1", "svc2"}) == 2
