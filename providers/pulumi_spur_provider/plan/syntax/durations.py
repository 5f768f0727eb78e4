"""Lengths of time as people, Slurm, Go, Python and ISO 8601 write them."""

import re
from fractions import Fraction
from functools import lru_cache

_WEEK, _DAY, _HOUR, _MINUTE = 7 * 86400, 86400, 3600, 60
_SECONDS_IN = {
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), _WEEK),
    **dict.fromkeys(("d", "day", "days"), _DAY),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), _HOUR),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), _MINUTE),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
}
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = rf"{_NUMBER} ?([a-z]+)"
_WITH_UNITS = rf"{_PART}(?:(?:,? and |, | )?{_PART}){{0,4}}"
_ISO_8601 = rf"p(?=.)(?:{_NUMBER}w)?(?:{_NUMBER}d)?(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
# Each form, with the seconds that each of its numbers counts.
_FORMS = {
    _NUMBER: (1,),
    r"(?:([0-9]{1,9}) days?,? )?([0-9]{1,9}):([0-9]{1,2}):([0-9]{1,2})": (_DAY, _HOUR, _MINUTE, 1),  # Slurm, Python
    r"([0-9]{1,3})-([0-9]{1,2})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?": (_DAY, _HOUR, _MINUTE, 1),  # Slurm
    _ISO_8601: (_WEEK, _DAY, _HOUR, _MINUTE, 1),
}


@lru_cache(maxsize=256)  # a fleet file gives thousands of jobs the same few time limits
def read(written: str) -> Fraction | None:
    """Return the seconds in a duration, or None if the text is none. Ask `two_meanings` first."""
    typed = " ".join(written.lower().split())
    for form, lengths in _FORMS.items():
        if found := re.fullmatch(form, typed):
            parts = zip(found.groups("0"), lengths, strict=True)
            return sum((Fraction(number) * length for number, length in parts), Fraction())
    if not re.fullmatch(_WITH_UNITS, typed):
        return None
    with_units = re.findall(_PART, typed)
    if any(unit not in _SECONDS_IN for _, unit in with_units):
        return None
    return sum((Fraction(number) * _SECONDS_IN[unit] for number, unit in with_units), Fraction())


@lru_cache(maxsize=256)
def two_meanings(written: str) -> tuple[str, str] | None:
    """Return why a duration could be read in more than one way, and what to write. None if it cannot be."""
    if found := re.fullmatch(r"([0-9]{1,9}):([0-9]{2})", written):
        first, second = map(int, found.groups())
        long, short = (f"{first}{big}{f'{second}{small}' if second else ''}" for big, small in ("hm", "ms"))
        return f"is {long} to most people, and {short} to Slurm", f'Write "{long}" or "{short}".'
    if found := re.fullmatch(rf"{_NUMBER}\s*M(?:[\s,]*[0-9].*[dDwW].*)?", written):
        return "could be minutes or months", f'Write "{found[1]}m" for minutes. Give months in days, as in "30d".'
    if re.fullmatch(rf"{_NUMBER}\s*(mo|months?|y|yrs?|years?)|p{_NUMBER}[ym].*", written.lower()):
        return "counts months or years, which differ in length", 'Give it in days, as in "30d".'
    return None
