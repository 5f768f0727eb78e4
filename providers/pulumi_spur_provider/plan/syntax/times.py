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
LONGEST_SHIFT = 3 * HOUR  # of a zone's clocks. Cron goes by the wall, where a later moment can show an earlier time


def instant(value: Any) -> str:
    """In ISO 8601, with the offset that it was written in."""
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
    return int(datetime.fromisoformat(clean_instant).timestamp())


def zone(value: Any) -> str:
    if (name := text(value)) != "UTC" and name not in (known := _zones()):  # every stored pool has the default
        places = sorted(each for each in known if "/" in each or each == "UTC")  # EST is near CEST only in its spelling
        meant = closest(name, places) or next(
            (each for each in places if each.lower().endswith(f"/{name.lower()}")), None
        )
        fix = f"Did you mean {quote(meant)}?" if meant else 'Write its IANA name, as in "Europe/Berlin".'
        raise InputError(f"{quote(value)} is no time zone", fix)
    return name


@cache
def _zones() -> set[str]:
    """Listing them opens hundreds of files."""
    return available_timezones() - {"localtime"}  # that differs by machine


def cron_line(value: Any) -> str:
    fields = text(value).lower().split()
    if len(fields) != 5:
        raise InputError(f"{quote(value)} has {count(len(fields), 'field')}, and a cron line has 5", _CRON_EXAMPLE)
    fields[4] = re.sub(r"(?<!sun)-sun", "-7", fields[4])  # Sunday is 0 and 7, and its name only 0
    try:
        next(CronSim(" ".join(fields), datetime(2000, 1, 1)))
    except CronSimError as error:
        raise InputError(f"{quote(value)} is no cron line ({str(error).lower()})", _CRON_EXAMPLE) from None
    except StopIteration:
        raise InputError(f"{quote(value)} never comes", _CRON_EXAMPLE) from None
    return " ".join(fields)


def firings(line: str, zone_name: str, after: int) -> Iterator[int]:
    """As Debian's cron has it: a time that the clocks skip comes when they have, and one that they repeat, once."""
    start = datetime.fromtimestamp(after - LONGEST_SHIFT, ZoneInfo(zone_name))
    return (found for each in CronSim(line, start) if (found := int(each.timestamp())) > after)


def later_by(seconds: int, start: int, zone_name: str) -> int:
    """Once that long has passed and the wall clock shows it, so that windows that touch do not part in autumn."""
    on_the_wall = datetime.fromtimestamp(start, ZoneInfo(zone_name)) + timedelta(seconds=seconds)
    return max(start + seconds, int(on_the_wall.timestamp()))


def in_words(when: int, zone_name: str = "UTC") -> str:
    return datetime.fromtimestamp(when, ZoneInfo(zone_name)).strftime("%a %Y-%m-%d %H:%M %Z")


def in_iso(when: int) -> str:
    return datetime.fromtimestamp(when, timezone.utc).isoformat()


def span_in_words(seconds: float) -> str:
    """In its largest unit, rounded down."""
    units = (("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    unit, length = next(((unit, length) for unit, length in units if seconds >= length), ("second", 1))
    return count(max(int(seconds // length), 0), unit)
