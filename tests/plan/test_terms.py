"""What `until` and `schedule` make of a size, and what a preview says of them."""

from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulumi_spur_provider.plan.model import terms
from pulumi_spur_provider.plan.scheduling import hosting
from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.diagnostics import Report
from pulumi_spur_provider.plan.syntax.times import in_iso, instant, moment
from pulumi_spur_provider.plan.workloads import short_pools
from pulumi_spur_provider.plan.workloads.pinning import plan_pinning
from pulumi_spur_provider.plan.workloads.pinning_spec import Pinning, PinningSpec
from pulumi_spur_provider.plan.workloads.pinning_surroundings import Surroundings
from pulumi_spur_provider.plan.workloads.placement import plan_placement
from pulumi_spur_provider.plan.workloads.placement_spec import Placement, PlacementSpec, Target
from support import plans
from support.plans import HOME, Outcome

MONDAY = "2027-03-01T"
GPUS = {"partition": "gpu"}


def window(start, duration, size):
    return {"start": start, "duration": duration, "size": size}


BY_DAY = GPUS | {"size": 0, "schedule": [window("0 8 * * mon-fri", "10h", 3)]}


def spec(**given):
    return PoolSpec.model_validate({"name": "p"} | given)


def at(text):
    return moment(instant(text))


@pytest.mark.parametrize(
    ("when", "size"),
    [
        ("2027-03-01T07:59:59Z", 2),
        ("2027-03-01T08:00Z", 4),
        ("2027-03-01T12:00Z", 6),  # the largest of those that overlap
        ("2027-03-01T17:59:59Z", 4),
        ("2027-03-01T18:00Z", 2),
        ("2027-03-02T03:00Z", 0),  # a window can lower it, too
        ("2027-03-06T09:00Z", 2),  # a Saturday
        ("2027-03-08T09:59:59Z", 4),
        ("2027-03-08T10:00Z", 0),  # the end, in a window
        ("2031-01-01T12:00Z", 0),
    ],
)
def test_the_size_at_a_moment(when, size):
    schedule = [window("0 8 * * mon-fri", "10h", 4), window("0 12 * * *", "1h", 6), window("0 22 * * mon", "6h", 0)]
    assert terms.size_at(spec(size=2, schedule=schedule, until="2027-03-08T12:00+02:00"), at(when)) == size


@pytest.mark.parametrize(
    ("start", "duration", "after", "edges"),
    [
        # Berlin's clocks go forward on 28 March at 02:00, and back on 31 October at 03:00.
        ("0 8 * * *", "10h", "2027-03-27T00:00Z", "03-27T07:00 03-27T17:00 03-28T06:00 03-28T16:00"),
        ("0 8 * * *", "10h", "2027-10-30T00:00Z", "10-30T06:00 10-30T16:00 10-31T07:00 10-31T17:00"),
        ("30 2 * * *", "20m", "2027-03-28T00:00Z", "03-28T01:00 03-28T01:20 03-29T00:30 03-29T00:50"),
        ("30 2 * * *", "20m", "2027-10-31T00:00Z", "10-31T00:30 10-31T00:50 11-01T01:30 11-01T01:50"),
        ("30 2 * * *", "20m", "2027-10-31T01:10Z", "11-01T01:30 11-01T01:50 11-02T01:30 11-02T01:50"),
        ("0 22 * * sat", "10h", "2027-03-27T00:00Z", "03-27T21:00 03-28T07:00 04-03T20:00 04-04T06:00"),
        ("0 22 * * sat", "10h", "2027-10-30T00:00Z", "10-30T20:00 10-31T07:00 11-06T21:00 11-07T07:00"),
        ("0 8 * * sat-sun", "1h", "2027-03-01T00:00Z", "03-06T07:00 03-06T08:00 03-07T07:00 03-07T08:00"),
    ],
)
def test_daylight_saving(start, duration, after, edges):
    pool = spec(size=0, schedule=[window(start, duration, 1)], timezone="Europe/Berlin")
    found = list(islice(terms.boundaries(pool, at(after)), 4))
    assert [in_iso(each)[5:16] for each in found] == edges.split()
    assert [(terms.size_at(pool, each - 1), terms.size_at(pool, each)) for each in found] == [(0, 1), (1, 0)] * 2


@given(
    zone=st.sampled_from(["UTC", "Europe/Berlin", "America/Los_Angeles", "Australia/Lord_Howe", "Asia/Kolkata"]),
    hour=st.integers(4, 23),
    hours=st.integers(1, 60),
    day=st.sampled_from(["2027-03-14", "2027-03-28", "2027-04-04", "2027-10-03", "2027-10-31", "2027-11-07"]),
    quarters=st.integers(-96, 192),
)
def test_a_window_opens_by_the_wall_and_lasts_its_duration(zone, hour, hours, day, quarters):
    now = at(f"{day}T00:00Z") + quarters * 900
    dates = [datetime.fromisoformat(day) + timedelta(days=days, hours=hour) for days in range(-6, 4)]
    starts = [each.replace(tzinfo=ZoneInfo(zone)) for each in dates if each.weekday() in (0, 5, 6)]
    passed = [(each.timestamp(), each.timestamp() + hours * 3600) for each in starts]
    on_the_wall = [(each.timestamp(), (each + timedelta(hours=hours)).timestamp()) for each in starts]
    pool = spec(size=0, schedule=[window(f"0 {hour} * * sat,sun,mon", f"{hours}h", 1)], timezone=zone)
    assert terms.size_at(pool, now) == any(start <= now < end for start, end in passed + on_the_wall)


@pytest.mark.parametrize("night", ["2027-03-27", "2027-10-30"])
@pytest.mark.parametrize("windows", [[("0 0 * * *", "24h")], [("0 8 * * *", "10h"), ("0 18 * * *", "14h")]])
def test_windows_that_touch_do_not_part_when_the_clocks_change(night, windows):
    pool = spec(size=0, schedule=[window(*each, 1) for each in windows], timezone="Europe/Berlin")
    assert {terms.size_at(pool, at(f"{night}T00:00Z") + 600 * step) for step in range(6 * 72)} == {1}


@pytest.mark.parametrize(
    ("given", "end"),
    [
        ({"size": 2}, None),
        ({"until": "2027-04-01T00:00Z"}, "2027-04-01T00:00Z"),
        (BY_DAY, MONDAY + "18:00Z"),
        (BY_DAY | {"until": MONDAY + "12:00Z"}, MONDAY + "12:00Z"),
        (BY_DAY | {"size": 1}, None),  # the first node stays for the night
        ({"size": 0, "schedule": [window("0 8 * * *", "10h", 3), window("0 17 * * *", "3h", 1)]}, MONDAY + "20:00Z"),
        ({"size": 0, "schedule": [window("0 8 * * *", "25h", 3)]}, None),
    ],
)
def test_when_a_loan_is_sure_to_end(given, end):
    assert terms.loan_end(spec(**given), at(MONDAY + "09:00Z")) == (end and at(end))


BAD_TERMS = [
    ({"until": "2027-03-31T18:00"}, "invalid-input", "until"),
    ({"until": "2027-03-31"}, "invalid-input", "until"),
    ({"until": "friday"}, "invalid-input", "until"),
    ({"until": 1800000000}, "invalid-input", "until"),
    ({"until": "2027-02-30T00:00Z"}, "invalid-input", "until"),
    ({"schedule": [window("0 8 * *", "1h", 1)]}, "invalid-input", "schedule[0].start"),
    ({"schedule": [window("0 0 8 * * *", "1h", 1)]}, "invalid-input", "schedule[0].start"),
    ({"schedule": [window("0 25 * * *", "1h", 1)]}, "invalid-input", "schedule[0].start"),
    ({"schedule": [window("0 8 30 feb *", "1h", 1)]}, "invalid-input", "schedule[0].start"),
    ({"schedule": [window("0 8 * * *", 10, 1)]}, "invalid-input", "schedule[0].duration"),
    ({"schedule": [{"start": "0 8 * * *", "size": 1}]}, "missing-input", "schedule[0].duration"),
    ({"schedule": [window("0 8 * * *", "1h", 1) | {"sise": 2}]}, "unknown-input", "schedule[0].sise"),
    ({"schedule": "0 8 * * *"}, "invalid-input", "schedule"),
    ({"size": None}, "missing-input", "size"),
    ({"timezone": "Berlin"}, "invalid-input", "timezone"),
    ({"timezone": "../etc/passwd"}, "invalid-input", "timezone"),
    ({"reason": "x" * 501}, "invalid-input", "reason"),
    ({"allow_takeover": "prod"}, "invalid-input", "allow_takeover"),
]


@pytest.mark.parametrize(("edit", "code", "to_mend"), BAD_TERMS)
def test_bad_terms_are_refused(edit, code, to_mend):
    (error,) = plans.pool(at=MONDAY + "09:00Z", **BY_DAY | edit).report.errors
    assert (error.code, error.input) == (code, to_mend)


def test_terms_are_written_back_in_a_form_that_is_read_the_same():
    pool = spec(size=0, schedule=window("0  8 * * MON-FRI", 37800, 2), until="2027-03-31 18:00Z", allow_takeover=[])
    shown = pool.model_dump(mode="json", exclude_defaults=True)
    assert shown["schedule"] == [window("0 8 * * mon-fri", "10h30m", 2)]
    assert (shown["until"], shown["allow_takeover"]) == ("2027-03-31T18:00:00+00:00", False)
    assert PoolSpec.model_validate(shown) == pool


def replanned(first, then, given, edit=None):
    before = plans.pool(at=MONDAY + first, **given).accepted
    return plans.pool(plans.running(plans.fleet(), HOME, before), before, at=MONDAY + then, **given | (edit or {}))


ENDING = GPUS | {"until": "2027-03-02T12:00Z"}


@pytest.mark.parametrize(
    ("given", "then", "warnings"),
    [
        (BY_DAY, "16:59Z", {}),
        (BY_DAY, "17:35Z", {"falls-due": "gpu[01-03]"}),
        (BY_DAY | {"size": 2}, "17:00Z", {"falls-due": "gpu03"}),
        (BY_DAY | {"size": 3}, "17:35Z", {}),
        (ENDING, "11:59Z", {}),
        (ENDING, "13:00Z", {"loan-ending": "gpu[01-06]"}),
        (ENDING | {"timezone": "Asia/Tokyo"}, "13:00Z", {"loan-ending": "gpu[01-06]"}),
    ],
)
def test_a_preview_names_what_falls_due(given, then, warnings):
    outcome = replanned("09:00Z", then, given)
    assert (outcome.warnings, outcome.accepted.revision) == (warnings, 1)


def test_a_window_that_finds_too_few_takes_what_there_is_and_a_plain_size_is_refused():
    short = plans.pool(plans.fleet(busy="gpu[01-04]"), at=MONDAY + "09:00Z", **BY_DAY)
    assert short.names == "gpu[05-06]"
    assert short.warnings == {"too-few-nodes": "gpu[01-04]"}
    assert plans.pool(at=MONDAY + "20:00Z", **BY_DAY | {"size": 7}).errors == {"too-few-nodes": ""}


NIGHT = plans.pool(at=MONDAY + "20:00Z", **BY_DAY).accepted
DUSK = plans.pool(at=MONDAY + "20:00Z", **BY_DAY | {"size": 1}).accepted
DAY = plans.pool(at=MONDAY + "09:00Z", **BY_DAY).accepted
WAITING = plans.pool(plans.fleet(busy="gpu[02-06]"), at=MONDAY + "09:00Z", busy_nodes="wait", **BY_DAY).accepted


def place(pool, **service):
    report = Report()
    services = PlacementSpec.model_validate({"services": {"llm": {"node_type": "p", "gpus": 8} | service}})
    plan = Placement(spec=services, name="s", pools={"p": Target(node_type="p", taints=[])})
    hosts, short = hosting.of_pool(pool, plans.fleet(), {}), short_pools.among([pool], accepted=False)
    return Outcome(plan_placement(plan, None, hosts, (), report, (), short), report)


@pytest.mark.parametrize(("pool", "unplaced"), [(DAY, 0), (DUSK, 2), (NIGHT, 3), (WAITING, 2)])
def test_a_placement_that_a_term_leaves_short_only_warns(pool, unplaced):
    outcome = place(pool, replicas=3)
    assert len(outcome.accepted.assignments) == 3 - unplaced
    assert len(outcome.accepted.outputs().get("unplaced", ())) == unplaced
    code = "pool-has-no-node" if pool is NIGHT else "insufficient-capacity"
    assert list(outcome.warnings) == ([code] if unplaced else [])


def test_a_placement_that_is_short_with_the_whole_pool_or_names_no_pool_still_fails():
    assert list(place(DAY, replicas=4).errors) == ["insufficient-capacity"]
    assert list(place(NIGHT, node_type="q").errors) == ["unknown-node-type"]


@pytest.mark.parametrize(
    ("pool", "zones", "accepted", "fails"),
    [(NIGHT, "abc", False, False), (DUSK, "abc", False, False), (DAY, "abd", True, False), (DAY, "abd", False, True)],
)
def test_a_pinning_that_a_term_leaves_short_only_warns(pool, zones, accepted, fails):
    report, plan = Report(), Pinning(spec=PinningSpec(zones=list(zones), shards=3, replicas_per_shard=1), pool="p")
    hosts = hosting.of_pool(pool, plans.fleet(), {})
    plan_pinning(plan, None, Surroundings(hosts, short_pools=short_pools.among([pool], accepted=accepted)), report)
    assert "zone-has-no-node" in [each.code for each in (report.errors if fails else report.warnings)]
    assert bool(report.errors) == fails
