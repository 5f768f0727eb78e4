"""Time zones as people name them. A name that could mean another time is refused, with the place to write."""

import difflib
import re
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from .diagnostics import either, quote
from .values import InputError, text

_EXAMPLE = 'Write its IANA name, as in "Europe/Berlin".'
_YEAR_OF_LATEST_RULES = 2037  # every change that is known has happened by then
# The IANA has some of these letters as zones too, and its EST is an hour off New York all summer.
_PLACES_BY_LETTERS = {
    "ET EST EDT": ("America/New_York",),
    "CT CDT": ("America/Chicago",),
    "CST": ("America/Chicago", "Asia/Shanghai"),
    "MT MDT": ("America/Denver",),
    "MST": ("America/Denver", "America/Phoenix"),
    "PT PST PDT": ("America/Los_Angeles",),
    "AKST AKDT": ("America/Anchorage",),
    "HST": ("Pacific/Honolulu",),
    "BRT": ("America/Sao_Paulo",),
    "CET CEST MET MEZ MESZ": ("Europe/Berlin",),
    "EET EEST": ("Europe/Athens",),
    "GMT": ("Europe/London", "UTC"),
    "BST": ("Europe/London", "Asia/Dhaka"),
    "WET WEST": ("Europe/Lisbon",),
    "MSK": ("Europe/Moscow",),
    "SAST": ("Africa/Johannesburg",),
    "IST": ("Asia/Kolkata", "Asia/Jerusalem", "Europe/Dublin"),
    "SGT": ("Asia/Singapore",),
    "HKT": ("Asia/Hong_Kong",),
    "JST": ("Asia/Tokyo",),
    "KST": ("Asia/Seoul",),
    "AEST AEDT": ("Australia/Sydney", "Australia/Brisbane"),
    "NZST NZDT": ("Pacific/Auckland",),
}
_LETTERS_THAT_ARE_RIGHT = ("CET", "MET", "EET", "WET", "HST")  # the IANA's zones of these names agree with their places


def zone(value: Any) -> str:
    """Return the IANA's name for a user's time zone, or refuse it with the name that was probably meant."""
    name = text(value)
    if name.upper() in ("UTC", "Z"):  # the default is tested first, as listing the zones is slow
        return "UTC"
    if name.upper() not in _LETTERS_THAT_ARE_RIGHT:
        _refuse_letters(name)
    _refuse_offset(name)
    if offset_in(name) == timedelta() and name not in _zones().values():
        return "UTC"
    if known := _zones().get(_spelling(name)) or _windows_zones().get(_spelling(name)):
        return known
    meant = _zone_meant_by(name)
    raise InputError(f"{quote(value)} is not a time zone", f"Did you mean {quote(meant)}?" if meant else _EXAMPLE)


def offset_in(written: str) -> timedelta | None:
    """Return how far ahead of UTC a text such as `+02:00`, `-0500` or `GMT+2` is. None if it is no offset."""
    found = re.fullmatch(r"(?:utc|gmt)? ?([-+\u2212]) ?(1[0-4]|0?[0-9])(?::?([0-5][0-9]))?", written.lower())
    if not found:
        return None
    offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
    return offset if found[1] == "+" else -offset


def _refuse_letters(name: str) -> None:
    """Refuse an abbreviation such as EST, and name the places that use it."""
    for letters, places in _PLACES_BY_LETTERS.items():
        if name.upper() in letters.split():
            raise InputError(
                f"{quote(name)} is an abbreviation, which does not say whose summer time applies, if any",
                f"Did you mean {either([quote(place) for place in places])}?",
            )


def _refuse_offset(name: str) -> None:
    """Refuse an offset from UTC other than zero, and name places that have it."""
    if not (offset := offset_in(name.lower().removeprefix("etc/"))):
        return
    if not name.lower().startswith("etc/gmt"):
        problem = f"{quote(name)} is an offset, which does not say whether the clocks change in summer"
        raise InputError(problem, f"Name a place. {_places_at(offset)}".strip())
    problem = f"{quote(name)} has its sign reversed: it means {timezone(-offset)}, and not {timezone(offset)}"
    raise InputError(problem, " ".join(filter(None, ["Name a place.", _places_at(-offset), _places_at(offset)])))


def _places_at(offset: timedelta) -> str:
    """Return a sentence that names places with this offset all year, in winter and in summer. Empty if none has it."""
    well_known = [place for places in _PLACES_BY_LETTERS.values() for place in places]
    found: dict[str, str] = {}
    for place in [*well_known, *_windows_zones().values()]:
        found.setdefault(_season_at(offset, place), place)
    if "all year" not in found:
        for place in _places():
            found.setdefault(_season_at(offset, place), place)
    seasons = [f"{quote(found[when])} {when}" for when in ("all year", "in winter", "in summer") if when in found]
    return f"{timezone(offset)} is the time of {either(seasons)}." if seasons else ""


def _season_at(offset: timedelta, place: str) -> str:
    """Return when a place has this offset: `all year`, `in winter`, `in summer`, or "" for never."""
    offsets = {
        datetime(_YEAR_OF_LATEST_RULES, month, 1, tzinfo=ZoneInfo(place)).utcoffset() or timedelta()
        for month in range(1, 13)
    }
    if offset not in offsets:
        return ""
    if len(offsets) == 1:
        return "all year"
    return "in winter" if offset == min(offsets) else "in summer"


def _zone_meant_by(name: str) -> str | None:
    """Return the time zone of a region such as `Pacific Time`, or of the city that is named or slightly misspelt.

    Whole names are never compared, as they look alike across many hours: `Asia/Beijing` and `Asia/Beirut`.
    """
    typed = _spelling(name)
    region = re.sub(r"(_standard|_daylight|_summer)?(_time)?$", "", typed)
    if in_windows := _windows_zones().get(f"{region}_standard_time"):
        return in_windows
    area, _, city = typed.rpartition("/")
    by_city = {_spelling(place).rpartition("/")[2]: place for place in reversed(_places())}
    if city in by_city:
        return by_city[city]
    in_area = [each for each, place in by_city.items() if _spelling(place).startswith(area)]
    return next((by_city[each] for each in difflib.get_close_matches(city, in_area, 1, cutoff=0.8)), None)


def _spelling(name: str) -> str:
    return "_".join(name.lower().split())


def _places() -> list[str]:
    """Return the zones that are named after a place, such as `Europe/Berlin`."""
    return sorted(name for name in _zones().values() if "/" in name and not name.startswith("Etc/"))


@cache
def _zones() -> dict[str, str]:
    """Return the names of all time zones by their spelling. This is cached, as listing them opens hundreds of files."""
    return {_spelling(name): name for name in available_timezones() - {"localtime", "Factory"}}  # those are no place


@cache
def _windows_zones() -> dict[str, str]:
    """Return the IANA's name for each of Windows' zones that is a place, by the spelling of Windows' name."""
    from tzlocal.windows_tz import win_tz  # few programs need it

    places = set(_places())
    return {_spelling(name): place for name, place in win_tz.items() if place in places}
