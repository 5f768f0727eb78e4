"""Which nodes a pool gives up: those that do not work, and for an automatic step the idle ones."""

import pytest

from support import kube
from support.engine import wiped
from support.stack import Stack, refused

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


def a_volume(site, name):
    kube.volume(site, f"data-{name}", name)


@pytest.mark.parametrize(
    ("uses", "goes"),
    [
        ({}, {"w3", "w4"}),  # the newest
        ({"w3": a_pod}, {"w4", "w2"}),
        ({"w3": a_pod, "w4": a_volume}, {"w1", "w2"}),
        ({"w1": a_pod, "w2": a_pod, "w3": a_volume, "w4": a_pod}, {"w4", "w2"}),
    ],
)
def test_a_window_gives_back_idle_nodes_before_busy_ones_and_blocked_ones_last(stepped, uses, goes):
    site = stepped(FLEET)
    site.set_time(NIGHT)
    stack = lend(site, p=by_day(2, 4))
    site.set_time(DAY)
    stack.up()
    for name, use in uses.items():
        use(site, name)
    site.set_time(EVENING)
    stack.up()
    assert wiped(site) == goes


def test_an_edit_does_not_choose_by_pods(stepped):
    site = stepped(FLEET)
    stack = lend(site, p=sized(2, "w[1,3]"))
    a_pod(site, "w3")
    stack.pools["p"] = sized(1, "w[1,3]")
    stack.up()
    assert wiped(site) == {"w3"}


@pytest.mark.parametrize("order", [("giver", "taker"), ("taker", "giver")])
@pytest.mark.parametrize(("away", "keeps"), [("w1", 1), ("w2", 1), ("w1", 2)])
def test_a_move_beside_a_node_that_spur_has_forgotten_is_the_same_in_either_order(stepped, order, away, keeps):
    site = stepped(FLEET, generation="v0.9")

    def pools(**sizes):
        return {name: {"partition": "work", "exclude": "w4", "size": sizes[name]} for name in order}

    stack = lend(site, **pools(giver=3, taker=0))
    site.nodes[away].shut_down()
    site.tick()
    stack.pools = pools(giver=keeps, taker=1)
    if keeps == 2:  # the giver drops only the node that is away
        with refused("too-few-nodes"):
            stack.up()
    else:
        stack.up()
        stays, moves = sorted({"w1", "w2", "w3"} - {away})
        assert stack.members("giver") == {stays: "member", away: "leaving"}
        assert stack.members("taker") == {moves: "member"}
    assert not wiped(site)


def test_a_window_takes_its_labels_off_a_busy_worker_of_the_scope_and_wipes_nothing(stepped):
    site = stepped(FLEET)
    site.set_time(NIGHT)
    stack = Stack(site, {"nodes": "s[1-2]"}, {"p": by_day(1, 2) | {"nodes": "w1"}})
    stack.up(preview=False)
    stack.pools["p"]["nodes"] = "w1,s2"
    site.set_time(DAY)
    stack.up(preview=False)
    a_pod(site, "s2")
    site.set_time(EVENING)
    stack.up()
    assert (stack.members("p"), wiped(site)) == ({"w1": "member"}, set())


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
