"""Kubernetes quantities, such as `500m`, `1.5`, `8Gi` and `8G`."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

from .diagnostics import quote

MIB = 2**20
_MAX_VALUE = 2**63 - 1  # as Kubernetes
_MAX_LENGTH = 64
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_UNITS: dict[str, int | Fraction] = {
    "": 1,
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    **_DECIMAL,
    **_BINARY,
}
_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]{1,2})|\s*([A-Za-z]*))")


@lru_cache(maxsize=1024)  # cached, as services repeat a few sizes and fractions are slow
def parse(text: str) -> Fraction:
    """Return a quantity's exact value, or raise a `ValueError` that says how to write it."""
    if len(text) > _MAX_LENGTH or not (match := _QUANTITY.fullmatch(text.strip())):
        raise ValueError(f'{quote(text)} is not a quantity. Write one such as "500m", "1.5" or "8Gi"')
    number, exponent, unit = match[1], int(match[2] or 0), match[3] or ""
    if unit not in _UNITS:
        raise ValueError(f"{quote(text)} has a unit that Kubernetes does not know. {_unit_hint(number, unit)}")
    value = Fraction(number) * Fraction(10) ** exponent * _UNITS[unit]
    if value < 0:
        raise ValueError(f"{quote(text)} is negative")
    if value > _MAX_VALUE:
        raise ValueError(f"{quote(text)} is more than Kubernetes can count")
    return value


def millicores(text: str) -> int:
    """Return a quantity of CPUs in thousandths, rounded up."""
    return ceil(parse(text) * 1000)


def byte_count(text: str) -> int:
    """Return a quantity of memory in bytes, rounded up."""
    return ceil(parse(text))


def show_cpu(millis: int) -> str:
    """Return millicores as a quantity, such as `2` or `500m`."""
    return f"{millis}m" if millis % 1000 else str(millis // 1000)


def show_memory(size: int) -> str:
    """Return a number of bytes as the shortest quantity that is exact."""
    units = [(unit, factor) for unit, factor in (_BINARY | _DECIMAL).items() if size and size % factor == 0]
    return min([f"{size // factor}{unit}" for unit, factor in units] + [str(size)], key=len)


def _unit_hint(number: str, unit: str) -> str:
    """Return a sentence that suggests what to write in place of this unknown unit."""
    letter = unit[0].upper()
    if f"{letter}i" not in _BINARY or unit[1:].lower() not in ("", "b", "i", "ib"):
        return "The units are m, k, M, G, T, P, E and Ki, Mi, Gi, Ti, Pi, Ei"
    decimal = "k" if letter == "K" else letter
    return f'Write "{number}{letter}i" for powers of 1024, or "{number}{decimal}" for powers of 1000'
