"""Work that a preview must not repeat for each node or each stored plan."""

from collections import Counter
from zoneinfo import available_timezones

from hypothesis import given
from hypothesis import strategies as st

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
