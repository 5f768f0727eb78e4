"""A number of nodes that is given as a count, or as a percentage of some whole."""

import math
import re
from decimal import Decimal
from typing import Any

from ..syntax.diagnostics import quote
from ..syntax.values import text, whole_number


def count_or_percentage(value: Any) -> int | str:
    written = text(value)
    if not written.endswith("%"):
        return whole_number(value)
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?\s*%", written) or float(written[:-1]) > 100:
        raise ValueError(f"{quote(value)} is no percentage from 0% to 100%")
    return f"{Decimal(written[:-1]).normalize():f}%"


def at_most(amount: int | str, whole: int) -> int:
    """Rounded down, but any share above 0% is one at least."""
    if isinstance(amount, int):
        return amount
    share = Decimal(amount[:-1])
    return max(int(share * whole / 100), 1) if share else 0


def at_least(amount: int | str, whole: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(Decimal(amount[:-1]) * whole / 100)
