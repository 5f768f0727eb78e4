"""Instants as other tools write them: `date`, git, mail, Go, systemd, databases and spreadsheets."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timezone
from zoneinfo import ZoneInfo

from . import time_zones
from .diagnostics import quote
from .values import InputError

EXAMPLE = 'Write a date, a time and a UTC offset, as in "2027-03-31T18:00+02:00" or "2027-03-31T16:00Z".'

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_PARTS = (
    rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)})[a-z]*,? )?(?P<day>.{{5,20}}?)(?:,? (?:at )?|t)"
    r"(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)(?:[.,][0-9]+)? ?(?P<half>[ap]m\b)?(?P<rest>.*)"
)
_WITHOUT_SEPARATORS = r"^([0-9]{4})([0-9]{2})([0-9]{2})t([0-9]{2})([0-9]{2})([0-9]{2})?(?=[z+-]|$)"
_DAY_FORMS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")


def read(written: str) -> datetime:
    """Return the instant that a text names, with its UTC offset. Refuse a text that could name several."""
    typed = " ".join(written.lower().split())
    typed = re.sub(_WITHOUT_SEPARATORS, lambda found: "{}-{}-{} {}:{}:{}".format(*found.groups("00")), typed)
    if not (parts := re.fullmatch(_PARTS, typed)):
        raise _refusal(written, "is not an instant")
    day_text, zone_text = parts["day"], parts["rest"]
    if year := re.search(r"(?:^| )([0-9]{4})(?: |$)", zone_text):  # `date` and git write it after the time
        day_text, zone_text = f"{day_text} {year[1]}", zone_text.replace(year[0], " ", 1)
    day = _day(day_text, written)
    if parts["weekday"] not in (None, _WEEKDAYS[day.weekday()]):
        raise InputError(f"{quote(written)} has the wrong weekday: {day} is a {day:%A}", "Correct one of the two.")
    local = datetime.combine(day, _clock(parts["clock"], parts["half"], written))
    return _with_offset(local, zone_text.strip(), written)


def _refusal(written: str, problem: str) -> InputError:
    return InputError(f"{quote(written)} {problem}", EXAMPLE)


def _day(typed: str, written: str) -> date:
    """Return the date in this part of an instant. Refuse it if its day and its month could be swapped."""
    words, days = " ".join(re.split(r"[-/., ]+", typed)), set()
    for form in _DAY_FORMS:
        with suppress(ValueError):
            days.add(datetime.strptime(words, form).date())
    if len(days) > 1:
        raise _refusal(written, f"could be on {min(days)} or on {max(days)}")
    if not days or not 2000 <= min(days).year < 9000:
        raise _refusal(written, "is not an instant")
    return days.pop()


def _clock(typed: str, half: str | None, written: str) -> time:
    """Return the time of day. `half` is `am` or `pm`, or None on a clock of 24 hours."""
    form = ("%I" if half else "%H") + ":%M" + (":%S" if typed.count(":") == 2 else "") + ("%p" if half else "")
    try:
        return datetime.strptime(typed + (half or ""), form).time()
    except ValueError:
        raise _refusal(written, "is not an instant") from None


def _with_offset(local: datetime, typed: str, written: str) -> datetime:
    """Return a wall clock's time with the offset that `typed` gives: as a number, as a place, or as both."""
    if not typed:
        raise _refusal(written, "has no UTC offset")
    if typed in ("z", "utc", "gmt"):
        return local.replace(tzinfo=timezone.utc)
    if typed.isalpha():
        raise _refusal(written, "names its time zone by letters, which can stand for more than one offset")
    number, place = typed, ""
    if "/" in typed:
        number, _, place = typed.removesuffix("]").rpartition("[")
    # Go and JavaScript repeat the offset in words.
    offset = time_zones.offset_in(re.sub(r" ([a-z]{3,5}|\([a-z ]+\))$", "", number).strip())
    if offset is None and (number or not place):
        raise _refusal(written, "is not an instant")
    if offset is not None and not place:
        return local.replace(tzinfo=timezone(offset))
    name = time_zones.zone(place)
    readings = [each for each in _readings(local, ZoneInfo(name)) if offset in (None, each.utcoffset())]
    if len(readings) != 1:
        raise _refusal(written, f"is a time that the clocks of {name} {'show twice' if readings else 'never show'}")
    return readings[0]


def _readings(local: datetime, zone: ZoneInfo) -> set[datetime]:
    """Return the instants at which a zone's clocks show this time: none or two on the day that they change."""
    tried = (local.replace(tzinfo=zone, fold=fold).astimezone(timezone.utc).astimezone(zone) for fold in (0, 1))
    shown = (each for each in tried if each.replace(tzinfo=None) == local)
    return {datetime.fromisoformat(each.isoformat()) for each in shown}  # with a fixed offset, so that two differ
