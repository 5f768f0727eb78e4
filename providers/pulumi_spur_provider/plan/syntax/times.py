"""Instants, time zones and cron lines. A moment is in Unix seconds. Nothing here reads a clock."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from .diagnostics import closest, count, quote
from .values import InputError, text

MINUTE, HOUR, DAY = 60, 3600, 86400

_INSTANT_EXAMPLE = 'Write a date, a time and a UTC offset, as in "2027-03-31T18:00+02:00" or "2027-03-31T16:00Z".'
_CRON_EXAMPLE = 'Write minute, hour, day, month and weekday, as in "0 8 * * mon-fri".'
# The most that a zone's clocks jump. Cron goes by the wall clock, on which a later moment can show an earlier time.
LONGEST_SHIFT = 3 * HOUR


def instant(value: Any) -> str:
    """Return a user's instant in ISO 8601, with the UTC offset that it was written in."""
    written = text(value)
    if not re.match(r"[2-8][0-9]{3}-[0-9]{2}-[0-9]{2}", written):  # pydantic would take a number for Unix time
        raise InputError(f"{quote(value)} is not an instant", _INSTANT_EXAMPLE)
    try:
        return TypeAdapter(AwareDatetime).validate_python(written).replace(microsecond=0).isoformat()
    except ValidationError as invalid:
        is_local = invalid.errors()[0]["type"] == "timezone_aware"
        problem = "has no UTC offset" if is_local else "is not an instant"
        raise InputError(f"{quote(value)} {problem}", _INSTANT_EXAMPLE) from None


def moment(clean_instant: str) -> int:
    """Return the Unix time of a text that `instant` gave."""
    return int(datetime.fromisoformat(clean_instant).timestamp())


def zone(value: Any) -> str:
    """Return a user's time zone, or refuse it with the name that was probably meant."""
    name = text(value)
    if name == "UTC" or name in _zones():  # the default is tested first, as listing the zones is slow
        return name
    meant = _zone_meant_by(name)
    fix = f"Did you mean {quote(meant)}?" if meant else 'Write its IANA name, as in "Europe/Berlin".'
    raise InputError(f"{quote(value)} is not a time zone", fix)


def _zone_meant_by(name: str) -> str | None:
    """Return the time zone with a similar name, or the one for a city of this name."""
    # Abbreviations are never suggested: EST looks like CEST, and is seven hours from it.
    places = sorted(each for each in _zones() if "/" in each or each == "UTC")
    cities = (each for each in places if each.lower().endswith(f"/{name.lower()}"))
    return closest(name, places) or next(cities, None)


@cache
def _zones() -> set[str]:
    """Return the names of all time zones. This is cached, as listing them opens hundreds of files."""
    return available_timezones() - {"localtime"}  # that differs by machine


def cron_line(value: Any) -> str:
    """Return a user's cron line in its clean form. Refuse one that is malformed or matches no date."""
    fields = text(value).lower().split()
    if len(fields) != 5:
        raise InputError(f"{quote(value)} has {count(len(fields), 'field')}, and a cron line has 5", _CRON_EXAMPLE)
    fields[4] = re.sub(r"(?<!sun)-sun", "-7", fields[4])  # Sunday is 0 and 7, and its name only 0
    try:
        next(CronSim(" ".join(fields), datetime(2000, 1, 1)))
    except CronSimError as error:
        raise InputError(f"{quote(value)} is not a cron line ({str(error).lower()})", _CRON_EXAMPLE) from None
    except StopIteration:
        raise InputError(f"{quote(value)} matches no date", _CRON_EXAMPLE) from None
    return " ".join(fields)


def firings(line: str, zone_name: str, after: int) -> Iterator[int]:
    """Return the Unix times after `after` at which a cron line fires in this time zone, earliest first.

    As in Debian's cron, a time that the clocks skip fires just after the jump, and one that they repeat fires once.
    """
    start = datetime.fromtimestamp(after - LONGEST_SHIFT, ZoneInfo(zone_name))
    return (found for each in CronSim(line, start) if (found := int(each.timestamp())) > after)


def later_by(seconds: int, start: int, zone_name: str) -> int:
    """Return the Unix time at which a span of so many seconds from `start` ends.

    That long must have passed, and the wall clock must show it too. Otherwise two windows that touch would have
    a gap between them when the clocks go back.
    """
    on_the_wall = datetime.fromtimestamp(start, ZoneInfo(zone_name)) + timedelta(seconds=seconds)
    return max(start + seconds, int(on_the_wall.timestamp()))


def in_words(when: int, zone_name: str = "UTC") -> str:
    """Return a Unix time as people read it in this time zone, such as `Mon 2027-03-01 08:00 CET`."""
    return datetime.fromtimestamp(when, ZoneInfo(zone_name)).strftime("%a %Y-%m-%d %H:%M %Z")


def in_iso(when: int, zone_name: str = "UTC") -> str:
    """Return a Unix time in ISO 8601, with the UTC offset of this time zone."""
    return datetime.fromtimestamp(when, ZoneInfo(zone_name)).isoformat()


def in_utc(when: int) -> str:
    """Return a Unix time as Kubernetes writes one, such as `2027-03-01T18:00:00Z`."""
    return in_iso(when).replace("+00:00", "Z")


def span_in_words(seconds: float) -> str:
    """Return a length of time in its largest unit, rounded down, such as `3 hours`."""
    units = (("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    unit, length = next(((unit, length) for unit, length in units if seconds >= length), ("second", 1))
    return count(max(int(seconds // length), 0), unit)


def month_number(when: int) -> int:
    """Return the month of a Unix time in UTC, counted from January of the year 0."""
    date = datetime.fromtimestamp(when, timezone.utc)
    return date.year * 12 + date.month - 1


def start_of_month(number: int) -> int:
    """Return the Unix time at which the month with this number begins in UTC."""
    return int(datetime(number // 12, number % 12 + 1, 1, tzinfo=timezone.utc).timestamp())
