"""Work that a preview must not repeat for each node or each stored plan."""

from collections import Counter
from dataclasses import replace
from zoneinfo import available_timezones

from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.model.fleet import ClusterStatus, Fleet, Job, Machine, Node
from pulumi_spur_provider.plan.model.fleet_summary import Capacity, summarize_fleet
from pulumi_spur_provider.plan.selection import spread
from pulumi_spur_provider.plan.syntax import time_zones
from pulumi_spur_provider.plan.syntax.hostlist import natural


@given(st.dictionaries(st.text("ab019-", min_size=1, max_size=4), st.integers(0, 1)), st.integers(0, 8))
def test_growth_takes_the_cheapest_and_then_the_lowest_names(costs, number):
    chosen = spread.grow([], [(name, "a") for name in costs], number, costs.get)
    assert chosen == sorted(costs, key=lambda name: (costs[name], natural(name)))[:number]


def test_growth_parses_only_the_names_that_it_may_take(monkeypatch):
    parsed = Counter()
    monkeypatch.setattr(spread, "natural", lambda name: parsed.update([name]) or natural(name))
    assert spread.grow([], [(f"gpu{number:04}", "a") for number in range(1000)], 2, len) == ["gpu0000", "gpu0001"]
    assert parsed.total() == 2


def test_time_zones_are_listed_once_and_not_for_the_default(monkeypatch):
    listings = []
    monkeypatch.setattr(time_zones, "available_timezones", lambda: listings.append(None) or available_timezones())
    time_zones._zones.cache_clear()
    assert (time_zones.zone("UTC"), len(listings)) == ("UTC", 0)
    assert ([time_zones.zone("Asia/Tokyo"), time_zones.zone("Asia/Dubai")], len(listings)) == (
        ["Asia/Tokyo", "Asia/Dubai"],
        1,
    )


def test_nodes_that_share_one_object_are_each_counted_and_judged():
    idle = Node(Machine(("all", "gpu"), {"zone": "a"}, cpus=4, gpus={"mi300x": 8}))
    nodes = dict.fromkeys(["g1", "g2", "g3", "g_4"], idle)
    nodes |= dict.fromkeys(["m1", "m2"], replace(idle, state="mixed"))
    nodes |= dict.fromkeys(["c1", "c2"], Node(Machine(("all",), cpus=2), "drain"))
    status = ClusterStatus("ready", ("g1",), frozenset(["g1", "gone"]))
    fleet = Fleet(nodes, (Job(1, "train", "ada", frozenset(["g2"])),), status)
    assert fleet.busy_nodes == {"g2", "m1", "m2"}
    assert fleet.troubled == {"g2", "m1", "m2", "g_4", "c1", "c2"}
    summary = summarize_fleet(fleet, None, None)
    assert summary.batch == {"all": Capacity(nodes=7, cpus=24, gpus=40), "gpu": Capacity(nodes=5, cpus=20, gpus=40)}
    assert {zone: sorted(map(sorted, held.values())) for zone, held in summary.zones.items()} == {
        "a": [["g1"], ["g2", "g3", "g_4", "m1", "m2"]],
        "": [["c1", "c2"], ["gone"]],
    }
