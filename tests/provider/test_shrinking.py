"""Which nodes a pool gives up: those that do not work, and for an automatic step the idle ones."""

import pytest

from support import kube
from support.engine import wiped
from support.stack import Stack

FLEET = {
    "partitions": {"svc": {"nodes": "s[1-2]"}, "work": {"nodes": "w[1-4]"}},
    "nodes": {"s[1-2]": {}, "w[1,3]": {"labels": {"zone": "a"}}, "w[2,4]": {"labels": {"zone": "b"}}},
}
NIGHT, DAY, EVENING = "2027-03-01T07:00Z", "2027-03-01T09:00Z", "2027-03-01T19:00Z"


def sized(size, nodes="w[1-4]", **rest):
    return {"nodes": nodes, "size": size} | rest


def by_day(at_night, most):
    return sized(at_night, schedule=[{"start": "0 8 * * *", "duration": "10h", "size": most}])


def lend(site, **pools):
    stack = Stack(site, {"nodes": "s[1-2]"}, pools)
    stack.up(preview=False)
    return stack


@pytest.mark.parametrize("fault", ["crash", "shut_down", "cut_off"])
def test_a_node_that_does_not_work_goes_first(stepped, fault):
    site = stepped(FLEET)
    stack = lend(site, p=sized(2, "w[1-2]"))
    kube.pod(site, "web", "w2")
    getattr(site.nodes["w1"], fault)()
    site.tick()
    stack.pools["p"] = sized(1, "w[1-2]")
    stack.up()
    assert stack.claim("p").members.keys() == {"w2"}
    assert "w2" not in wiped(site)


def a_pod(site, name):
    kube.pod(site, f"job-{name}", name)


def test_a_window_gives_back_idle_nodes_before_busy_ones_and_blocked_ones_last(stepped):
    site = stepped(FLEET)
    site.set_time(NIGHT)
    stack = lend(site, p=by_day(2, 4))
    site.set_time(DAY)
    stack.up()
    a_pod(site, "w3")
    kube.volume(site, "data", "w4")
    site.set_time(EVENING)
    stack.up()
    assert wiped(site) == {"w1", "w2"}


def test_a_node_moves_beside_one_that_spur_has_forgotten(stepped):
    site = stepped(FLEET, generation="v0.9")

    def pools(**sizes):
        return {name: {"partition": "work", "exclude": "w4", "size": size} for name, size in sizes.items()}

    stack = lend(site, **pools(taker=0, giver=3))
    site.nodes["w1"].shut_down()
    site.tick()
    stack.pools = pools(taker=1, giver=1)
    stack.up()
    assert stack.members("giver") == {"w2": "member", "w1": "leaving"}
    assert stack.members("taker") == {"w3": "member"}
    assert not wiped(site)


def test_a_pool_gives_up_the_node_that_an_earlier_pool_foresaw_although_its_failed_update_dropped_another(stepped):
    site = stepped(FLEET)
    site.set_time(DAY)
    at_night = sized(0, "w[1,3]", schedule=[{"start": "0 20 * * *", "duration": "10h", "size": 1}])
    stack = lend(site, night=at_night, day=by_day(1, 2) | {"nodes": "w[1,3]"})
    a_pod(site, "w3")
    site.set_time(EVENING)
    stack.up(targets=lambda key: key == ("pool", "day"))  # its claim is stored, and nothing is applied
    assert stack.claim("day").releasing.keys() == {"w1"}
    site.kubernetes.api.request("DELETE", f"{kube.PODS}/job-w3")
    a_pod(site, "w1")
    site.set_time("2027-03-01T21:00Z")
    stack.up()
    assert (stack.members("night"), stack.members("day"), wiped(site)) == ({"w3": "member"}, {"w1": "member"}, set())
    assert stack.up().changed == []
