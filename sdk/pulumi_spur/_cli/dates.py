"""Dates as people type them on the command line. What could be read in two ways is refused."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from dateparser.date import DateDataParser

from pulumi_spur_provider.plan.syntax.diagnostics import quote
from pulumi_spur_provider.plan.syntax.times import DAY
from pulumi_spur_provider.plan.syntax.values import InputError

_EXAMPLES = 'Write it as in "2027-03-01", "2027-03-01 14:00", "March", "last Tuesday" or "3 days ago".'
_SOON = 180 * DAY  # further apart, two dates were more likely given in the wrong order
_COUNTS_BACK = re.compile(r"\bago\b|^-?\d+ ?(d|days?|weeks?|mo|months?|y|years?)$")
# dateparser would guess at these.
_DOUBTFUL = {
    r"(\d{1,3}|\d{5,})$": "is a number, and could be a day, a year or a duration",
    r"\d{1,2}[-/.]\d{1,2}([-/.]\d{1,2})?\.?( \d|$)": "does not have a year of four digits",
    r"\d{4}[-/.](00|1[3-9]|[2-9]\d)": "is not a date",
    r"-?\d+ ?m( ago)?$": "could be minutes or months",
}


def read(typed: str, now: int, zone_name: str, after: int | None = None) -> int:
    """Return the Unix time that a person means. A day, week, month or year stands for its start.

    A date with no year is the last one before `now`. If that is before `after`, it is the next, if that comes soon
    after. A date with no UTC offset is in this time zone.
    """
    today = datetime.fromtimestamp(now, ZoneInfo(zone_name))
    found = _read_unambiguous(typed, today, "past")
    if after is not None and found.timestamp() < after:
        following = _read_unambiguous(typed, today, "future")
        is_same_date = (following.month, following.day) == (found.month, found.day)  # and so no duration or weekday
        if is_same_date and following.timestamp() < after + _SOON:
            found = following
    return int(found.timestamp())


def _read_unambiguous(typed: str, now: datetime, prefer: str) -> datetime:
    text = " ".join(typed.lower().split())
    for pattern, problem in _DOUBTFUL.items():
        if re.match(pattern, text):
            raise InputError(f"{quote(typed)} {problem}", _EXAMPLES)
    month_first, day_first = (_read_in_order(text, order, now, prefer) for order in ("MDY", "DMY"))
    if month_first is None or day_first is None:
        raise InputError(f"{quote(typed)} is not a date", _EXAMPLES)
    if month_first != day_first:
        both = f"{month_first:%Y-%m-%d} or {day_first:%Y-%m-%d}"
        raise InputError(f"{quote(typed)} could be {both}", "Write one of those.")
    return month_first


def _read_in_order(text: str, order: str, now: datetime, prefer: str) -> datetime | None:
    """Return the start of what the text names, if its day and month are in this order."""
    settings = {
        "DATE_ORDER": order,
        "PREFER_DATES_FROM": prefer,
        "RELATIVE_BASE": now.replace(tzinfo=None),
        "RETURN_TIME_AS_PERIOD": True,
    }
    found = DateDataParser(languages=["en"], settings=settings).get_date_data(text)
    if (date := found.date_obj) is None or not 1970 < date.year < 9000:
        return None
    local = date.replace(tzinfo=now.tzinfo)
    has_an_offset = (date.tzname() or "").upper().startswith(("UTC", "GMT", "Z"))
    if date.tzinfo and not has_an_offset and date != local:  # IST and CST each stand for several zones
        raise InputError(f"{quote(text)} names a time zone by its letters", "Give a UTC offset, or pass --timezone.")
    if not date.tzinfo:
        date = local
    if found.period == "time" or _COUNTS_BACK.search(text):
        return date
    day = date.replace(hour=0, minute=0, second=0, microsecond=0)
    starts = {
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }
    return starts.get(found.period or "day", day)
