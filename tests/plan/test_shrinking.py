"""Which nodes a pool gives up: for an automatic step the idle ones, and the same in any order of the pools."""

import pytest

from support.edits import EditedSite, alike

NODES = alike("w[1,3]", zone="a") | alike("w[2,4]", zone="b")
NIGHT, DAY, EVENING = "2027-03-01T07:00Z", "2027-03-01T09:00Z", "2027-03-01T19:00Z"


def sized(size, nodes="w[1-4]", **rest):
    return {"nodes": nodes, "size": size} | rest


def by_day(at_night, most):
    return sized(at_night, schedule=[{"start": "0 8 * * *", "duration": "10h", "size": most}])


def a_pod(site, name):
    site.add_pod(f"job-{name}", name)


def a_volume(site, name):
    site.add_volume(name)


@pytest.mark.parametrize(
    ("uses", "goes"),
    [
        ({}, {"w3", "w4"}),  # the newest
        ({"w3": a_pod}, {"w4", "w2"}),
        ({"w3": a_pod, "w4": a_volume}, {"w1", "w2"}),
        ({"w1": a_pod, "w2": a_pod, "w3": a_volume, "w4": a_pod}, {"w4", "w2"}),
    ],
)
def test_a_window_gives_back_idle_nodes_before_busy_ones_and_blocked_ones_last(uses, goes):
    site = EditedSite(NODES, {"p": by_day(2, 4)}, at=NIGHT)
    site.set_time(DAY)
    site.up()
    for name, use in uses.items():
        use(site, name)
    site.set_time(EVENING)
    site.up()
    assert site.wiped == goes


def test_an_edit_does_not_choose_by_pods():
    site = EditedSite(NODES, {"p": sized(2, "w[1,3]")})
    a_pod(site, "w3")
    site.edit(size=1)
    assert site.wiped == {"w3"}


@pytest.mark.parametrize("is_noticed", [True, False])
@pytest.mark.parametrize("order", [("giver", "taker"), ("taker", "giver")])
@pytest.mark.parametrize(("away", "keeps"), [("w1", 1), ("w2", 1), ("w1", 2)])
def test_a_move_beside_a_node_that_spur_has_forgotten_is_the_same_in_either_order(order, away, keeps, is_noticed):
    def pools(**sizes):
        return {name: {"partition": "work", "exclude": "w4", "size": sizes[name]} for name in order}

    site = EditedSite(NODES, pools(giver=3, taker=0))
    site.forget(away, is_noticed=is_noticed)
    site.pools = pools(giver=keeps, taker=1)
    if keeps == 2:  # the giver drops only the node that is away
        assert "too-few-nodes" in site.refusal().errors
    else:
        site.up()
        stays, moves = sorted({"w1", "w2", "w3"} - {away})
        assert site.states("giver") == {stays: "member", away: "leaving"}
        assert site.states("taker") == {moves: "member"}
    assert not site.wiped


def test_a_window_takes_its_labels_off_a_busy_worker_of_the_scope_and_wipes_nothing():
    site = EditedSite(NODES, {"p": by_day(1, 2) | {"nodes": "w1"}}, at=NIGHT)
    site.set_time(DAY)
    site.edit(nodes="w1,svc2")
    assert site.members() == "svc2,w1"
    a_pod(site, "svc2")
    site.set_time(EVENING)
    site.up()
    assert (site.states(), site.wiped) == ({"w1": "member"}, set())
