"""Instants and cron lines. A moment is in Unix seconds. Nothing here reads a clock."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from . import instants
from .diagnostics import count, quote
from .values import InputError, text

MINUTE, HOUR, DAY = 60, 3600, 86400

_CRON_EXAMPLE = 'Write minute, hour, day, month and weekday, as in "0 8 * * mon-fri".'
_CRON_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FULL_NAMES = (
    r"\b((mon|tues|wednes|thurs|fri|satur|sun)day|tues|thurs?|"
    r"january|february|march|april|june|july|august|september|sept|october|november|december)\b"
)
# The most that a zone's clocks jump. Cron goes by the wall clock, on which a later moment can show an earlier time.
LONGEST_SHIFT = 3 * HOUR


def instant(value: Any) -> str:
    """Return a user's instant in ISO 8601, with the UTC offset that it was written in."""
    written = text(value)
    if re.match(r"[2-8][0-9]{3}-[0-9]{2}-[0-9]{2}", written):  # pydantic would take a number for Unix time
        try:
            return TypeAdapter(AwareDatetime).validate_python(written).replace(microsecond=0).isoformat()
        except ValidationError as invalid:
            if invalid.errors()[0]["type"] == "timezone_aware":
                raise InputError(f"{quote(value)} has no UTC offset", instants.EXAMPLE) from None
    if not isinstance(value, str):
        raise InputError(f"{quote(value)} is not an instant", instants.EXAMPLE)
    return instants.read(written).isoformat()


def moment(clean_instant: str) -> int:
    """Return the Unix time of a text that `instant` gave."""
    return int(datetime.fromisoformat(clean_instant).timestamp())


def cron_line(value: Any) -> str:
    """Return a user's cron line in its clean form. Refuse one that is malformed or matches no date."""
    fields = _cron_fields(value)
    if fields[2] == "?" and re.search(r"(?<![#/])[0-9]", fields[4]):  # only Quartz and AWS need the "?"
        raise InputError(
            f"{quote(value)} numbers its weekdays, and 1 is Monday to cron but Sunday to Quartz and AWS",
            'Name them, as in "0 8 * * mon-fri".',
        )
    for day_or_weekday in (2, 4):
        if fields[day_or_weekday] == "?":
            fields[day_or_weekday] = "*"
    fields[4] = re.sub(r"(?<!sun)-sun", "-7", fields[4])  # Sunday is 0 and 7, and its name only 0
    try:
        next(CronSim(" ".join(fields), datetime(2000, 1, 1)))
    except CronSimError as error:
        raise InputError(f"{quote(value)} is not a cron line ({str(error).lower()})", _CRON_EXAMPLE) from None
    except StopIteration:
        raise InputError(f"{quote(value)} matches no date", _CRON_EXAMPLE) from None
    return " ".join(fields)


def _cron_fields(value: Any) -> list[str]:
    """Return the five fields of a cron line in lower case, with a shorthand written out and names cut short."""
    if zone := re.match(r"(?:CRON_)?TZ=(\S*)", text(value), re.IGNORECASE):
        name = quote(zone[1].strip("\"'"))
        raise InputError(f"{quote(value)} names a time zone", f"Take that out, and give the pool timezone={name}.")
    line = " ".join(text(value).lower().split())
    if line.startswith("@") and line not in _CRON_SHORTHANDS:
        fix = f"The shorthands are {', '.join(_CRON_SHORTHANDS)}. {_CRON_EXAMPLE}"
        raise InputError(f"{quote(value)} is not a cron line", fix)
    line = _CRON_SHORTHANDS.get(line, line).replace(", ", ",").replace("\u2013", "-")
    fields = re.sub(_FULL_NAMES, lambda name: name[0][:3], line).split()
    if len(fields) != 5:
        fix = f"Leave out the seconds and the year. {_CRON_EXAMPLE}" if len(fields) in (6, 7) else _CRON_EXAMPLE
        raise InputError(f"{quote(value)} has {count(len(fields), 'field')}, and a cron line has 5", fix)
    return fields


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
    """Return a length of time in the largest unit that it has two of, rounded down, such as `90 minutes`."""
    units = (("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    unit, length = next(((unit, length) for unit, length in units if seconds >= 2 * length), ("second", 1))
    return count(max(int(seconds // length), 0), unit)


def month_number(when: int) -> int:
    """Return the month of a Unix time in UTC, counted from January of the year 0."""
    date = datetime.fromtimestamp(when, timezone.utc)
    return date.year * 12 + date.month - 1


def start_of_month(number: int) -> int:
    """Return the Unix time at which the month with this number begins in UTC."""
    return int(datetime(number // 12, number % 12 + 1, 1, tzinfo=timezone.utc).timestamp())
