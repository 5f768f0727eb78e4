"""Durations, time zones, cron lines, instants and taints as people and other tools write them."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from tzlocal.windows_tz import win_tz

from pulumi_spur_provider.plan.specs.specs import PoolSpec
from pulumi_spur_provider.plan.syntax.time_zones import zone
from pulumi_spur_provider.plan.syntax.times import cron_line, instant
from pulumi_spur_provider.plan.syntax.values import InputError, seconds, taints

HOUR, DAY = 3600, 86400


def taint(value):
    return ",".join(map(str, taints(value)))


# The reader, the clean value, and the ways to write it.
ACCEPTED = [
    (seconds, 8 * HOUR, ["08:00:00", "8:00:00", "0-8", "0-08:00", "8H", "8 hrs", "PT8H", "8h0m0s", "28800", 28800.0]),
    (seconds, 2 * DAY, ["2-00:00:00", "2-0", "48:00:00", "2 days", "P2D", "2 days, 0:00:00"]),
    (seconds, 5400, ["1.5h", "90 min", "90\u00a0Minutes", "1H30M", "1 hour and 30 minutes", "1h, 30m", "PT1H30M"]),
    (seconds, DAY + 2 * HOUR + 184, ["1-02:03:04", "P1DT2H3M4S", "1d 2h 3m 4s"]),
    (seconds, 14 * DAY, ["2w", "2 weeks", "P2W"]),
    (seconds, 360, ["0.1h", ".1h", "00:06:00", "360"]),
    (zone, "UTC", ["utc", "Utc", "Z", "UTC+0", "+00:00"]),
    (zone, "Europe/Berlin", ["europe/berlin", "EUROPE/BERLIN", "W. Europe Standard Time", "w. europe standard time"]),
    (zone, "America/Los_Angeles", ["Pacific Standard Time", "America/Los Angeles"]),
    *((zone, name, [name]) for name in ("Etc/UTC", "Etc/GMT", "GMT+0", "EST5EDT", "US/Eastern", "Japan")),
    (cron_line, "0 0 * * *", ["@daily", "@midnight", "@DAILY", "0 0 * * ?", "0 0 ? * *"]),
    (cron_line, "0 0 * * 0", ["@weekly"]),
    (cron_line, "0 * * * *", ["@hourly"]),
    (cron_line, "0 0 1 * *", ["@monthly", "0 0 1 * ?"]),
    (cron_line, "0 0 1 1 *", ["@yearly", "@annually"]),
    (cron_line, "0 8 * * mon-fri", ["0 8 ? * MON-FRI", "0 8 * * Monday-Friday", "0\t8 * * mon\u2013fri"]),
    (cron_line, "0 8 * mar tue,thu", ["0 8 * March Tues, Thursday"]),
    (cron_line, "0 8 * * mon#2", ["0 8 ? * MON#2"]),
    (
        instant,
        "2027-03-31T18:00:00+02:00",
        [
            "2027-03-31 18:00:00 +0200",
            "2027-03-31 18:00:00+02",
            "2027-03-31 18:00:00.123 +0200 CEST",
            "2027-03-31 18:00 UTC+2",
            "2027-03-31 18:00 Europe/Berlin",
            "2027-03-31T18:00+02:00[Europe/Berlin]",
            "20270331T180000+0200",
            "2027/03/31 18:00 +02:00",
            "31.03.2027 18:00 +02:00",
            "3/31/2027 6:00 PM +02:00",
            "March 31, 2027 at 6:00pm GMT+2",
            "Wed, 31 Mar 2027 18:00:00 +0200",
            "Wed Mar 31 18:00:00 2027 +0200",
            "Wed Mar 31 2027 18:00:00 GMT+0200 (Central European Summer Time)",
        ],
    ),
    (
        instant,
        "2027-04-01T00:30:00+00:00",
        [
            "2027-04-01 00:30:00 UTC",
            "20270401T0030Z",
            "Thu 2027-04-01 00:30 UTC",
            "Thu Apr  1 00:30:00 UTC 2027",
            "Thu Apr  1 12:30:00 AM UTC 2027",
            "Thu, 01 Apr 2027 00:30:00 GMT",
            "2027-04-01 00:30:00 +0000 UTC",
        ],
    ),
    (instant, "2027-03-31T18:00:00-03:30", ["2027-03-31 18:00 -0330"]),
    (instant, "2027-10-31T02:30:00+01:00", ["2027-10-31T02:30+01:00[Europe/Berlin]"]),
    (
        taint,
        "a=B:NoSchedule",
        [
            "a=B:NO_SCHEDULE",
            "a = B: no-schedule",
            {"key": "a", "value": "B", "effect": "NO_SCHEDULE"},
            {"Key": "a", "Value": "B", "Effect": "NO_SCHEDULE"},
            [{"key": "a", "value": "B", "effect": "NoSchedule", "timeAdded": "2027-01-01T00:00:00Z"}],
        ],
    ),
    (taint, "a:PreferNoSchedule,b:NoExecute", ["b:NO_EXECUTE a:PREFER_NO_SCHEDULE"]),
]
# The reader, a fact that its message must give, and the values that it refuses so.
REFUSED = [
    (seconds, '"8h" or "8m"', ["08:00", "8:00"]),
    (seconds, '"1h30m" or "1m30s"', ["1:30"]),
    (seconds, "months", ["1M", "6 M", "1M 15d", "6M2W", "1mo", "2 years", "P1M"]),
    (seconds, "whole seconds", ["1.5", "1.5s"]),
    (seconds, "range", ["00:00:00", "367-00:00:00", "0.5s"]),
    (seconds, "not a duration", ["1h30", "1,5h", "500ms", "-1h", "P", "PT", "UNLIMITED", "1:2:3:4", "h", ""]),
    (zone, '"America/New_York"?', ["EST", "est", "EDT", "Eastern Time", "New York", "Europe/New_York"]),
    (zone, '"Europe/Berlin"?', ["CEST", "MEZ", "Berlin", "Europe/Berln"]),
    (zone, '"America/Los_Angeles"?', ["PST", "Pacific", "Pacific Daylight Time"]),
    (zone, '"Europe/London" or "UTC"', ["GMT"]),
    (zone, "abbreviation", ["MST", "EEST", "WEST", "IST"]),
    (zone, "means UTC-02:00", ["Etc/GMT+2", "etc/gmt+2"]),
    (zone, "means UTC+08:00", ["Etc/GMT-8"]),
    (zone, "IANA name", ["Asia/Beijing", "Asia/Bangalore", "Mars/Olympus", "localtime", "Factory", ""]),
    (cron_line, 'timezone="Asia/Tokyo"', ["CRON_TZ=Asia/Tokyo 0 17 * * *", "TZ=Asia/Tokyo @daily"]),
    (cron_line, "Quartz", ["0 8 ? * 2-6", "0 8 ? * 6L", "0 8 ? * 2#1"]),
    (cron_line, "seconds", ["0 0 8 ? * MON-FRI", "0 8 ? * MON-FRI *"]),
    (cron_line, "@daily", ["@reboot", "@every 1h"]),
    (cron_line, "bad hour", ["0 ? * * *"]),
    (instant, "no UTC offset", ["2027-03-31 18:00", "31 Mar 2027 18:00", "20270331T180000"]),
    (instant, "letters", ["2027-03-31 18:00 CST", "Wed Mar 31 18:00:00 CEST 2027"]),
    (instant, "2027-03-04 or on 2027-04-03", ["03/04/2027 18:00 UTC"]),
    (instant, "Wednesday", ["Mon, 31 Mar 2027 18:00:00 +0200"]),
    (instant, "twice", ["2027-10-31 02:30 Europe/Berlin"]),
    (instant, "never", ["2027-03-28 02:30 Europe/Berlin", "2027-03-31T18:00+01:00[Europe/Berlin]"]),
    (instant, "not an instant", ["1800000000", "31/03/27 18:00 UTC", "2027-03-31 25:00 UTC", "2027-03-31 18:00 +0 x"]),
    (taint, "remove", ["a=b:NoSchedule-"]),
    (taint, "unknown effect", ["a=b:EFFECT_UNSPECIFIED"]),
]


def one_by_one(table):
    return [
        pytest.param(read, fact, each, id=f"{read.__name__} {each}") for read, fact, forms in table for each in forms
    ]


@pytest.mark.parametrize(("read", "clean", "typed"), one_by_one(ACCEPTED))
def test_what_has_one_meaning_gives_its_clean_form(read, clean, typed):
    assert (read(typed), read(clean)) == (clean, clean)


@pytest.mark.parametrize(("read", "fact", "typed"), one_by_one(REFUSED))
def test_what_has_no_single_meaning_is_refused_with_the_cause(read, fact, typed):
    with pytest.raises(ValueError, match=re.escape(fact)):
        read(typed)


@pytest.mark.parametrize(("typed", "hours"), [("GMT+2", 2), ("UTC+8", 8), ("UTC-08", -8), ("+05:30", 5.5)])
def test_each_place_that_is_suggested_for_an_offset_has_that_offset(typed, hours):
    with pytest.raises(InputError) as refused:
        zone(typed)
    suggested = {when: place for place, when in re.findall(r'"(.+?)" (all year|in \w+)', refused.value.fix)}
    assert "all year" in suggested
    for when, place in suggested.items():
        offsets = [datetime(2030, month, 1, tzinfo=ZoneInfo(zone(place))).utcoffset() for month in (1, 7)]
        meant = {"all year": offsets, "in winter": [min(offsets)], "in summer": [max(offsets)]}[when]
        assert set(meant) == {timedelta(hours=hours)}


def test_each_place_that_windows_names_is_accepted():
    places = {name: place for name, place in win_tz.items() if not place.startswith("Etc/")}
    assert {name: zone(name) for name in places} == places


def test_a_pool_stores_the_same_however_its_inputs_are_spelt():
    clean = {
        "timezone": "Europe/Berlin",
        "until": "2027-03-31T18:00:00+02:00",
        "taints": ["a=b:NoSchedule"],
        "timeout": 5400,
        "schedule": [{"start": "0 0 * * *", "duration": "2d", "size": 1}],
    }
    typed = {
        "timezone": "W. Europe Standard Time",
        "until": "Wed, 31 Mar 2027 18:00:00 +0200",
        "taints": "a=b:NO_SCHEDULE",
        "timeout": "1.5h",
        "schedule": {"start": "@daily", "duration": "2-00:00:00", "size": 1},
    }
    stored = PoolSpec.model_validate({"name": "p"} | typed).model_dump(mode="json", exclude_defaults=True)
    assert stored == {"name": "p"} | clean


@pytest.mark.parametrize(
    ("letters", "place"), [("cet", "Europe/Berlin"), ("WET", "Europe/Lisbon"), ("EET", "Europe/Athens")]
)
def test_letters_whose_zone_keeps_its_places_summer_time_are_accepted(letters, place):
    for month in (1, 7):
        day = datetime(2027, month, 1)
        assert ZoneInfo(zone(letters)).utcoffset(day) == ZoneInfo(place).utcoffset(day)
