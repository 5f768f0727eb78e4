"""Dates as people type them on the command line."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from dateparser.date import DateDataParser

from pulumi_spur_provider.plan.syntax.diagnostics import quote
from pulumi_spur_provider.plan.syntax.values import InputError

_EXAMPLES = 'Write it as in "2027-03-01", "2027-03-01 14:00", "March", "last Tuesday" or "3 days ago".'
_YEAR_AND_MONTH = re.compile(r"\d{4}[-/.](\d+)")
_COUNTS_BACK = re.compile(r"\bago\b|^\d+\s*(d|days?|weeks?|months?|years?)$", re.IGNORECASE)


def read(typed: str, now: int, zone_name: str) -> int:
    """Return the Unix time that a person means. A day, week, month or year stands for its start.

    A date with no year is the last one before `now`. One with no UTC offset is in this time zone.
    """
    text = " ".join(typed.split())
    month_first, day_first = (_read_in_order(text, order, now, zone_name) for order in ("MDY", "DMY"))
    year_and_month = _YEAR_AND_MONTH.match(text)
    has_no_such_month = year_and_month and not 1 <= int(year_and_month[1]) <= 12  # dateparser would take it for the day
    if month_first is None or day_first is None or has_no_such_month:
        raise InputError(f"{quote(typed)} is not a date", _EXAMPLES)
    if month_first != day_first:
        raise InputError(
            f"{quote(typed)} could be {month_first:%Y-%m-%d} or {day_first:%Y-%m-%d}", "Write one of those."
        )
    return int(month_first.timestamp())


def _read_in_order(text: str, order: str, now: int, zone_name: str) -> datetime | None:
    """Return the start of what the text names, if its day and month are in this order."""
    zone = ZoneInfo(zone_name)
    settings = {
        "DATE_ORDER": order,
        "PREFER_DATES_FROM": "past",
        "RELATIVE_BASE": datetime.fromtimestamp(now, zone).replace(tzinfo=None),
        "RETURN_AS_TIMEZONE_AWARE": True,
        "RETURN_TIME_AS_PERIOD": True,
        "TIMEZONE": zone_name,
    }
    found = DateDataParser(languages=["en"], settings=settings).get_date_data(text)
    if found.date_obj is None or not 1970 < found.date_obj.year < 9000:
        return None
    if found.period == "time" or _COUNTS_BACK.search(text):
        return found.date_obj
    day = datetime(found.date_obj.year, found.date_obj.month, found.date_obj.day, tzinfo=zone)
    starts = {
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }
    return starts.get(found.period or "day", day)
