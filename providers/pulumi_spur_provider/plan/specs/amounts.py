"""A number of nodes that is given as a count, or as a percentage of some whole."""

import math
import re
from decimal import Decimal
from typing import Annotated, Any

from ..syntax.diagnostics import quote
from ..syntax.values import text, whole_number
from .stored_specs import UsedBy


def count_or_percentage(value: Any) -> int | str:
    """Return an input as a whole number, or as a percentage in its clean form, such as `25%`."""
    written = text(value)
    if not written.endswith("%"):
        return whole_number(value)
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?\s*%", written) or float(written[:-1]) > 100:
        raise ValueError(f"{quote(value)} is not a percentage from 0% to 100%")
    return f"{Decimal(written[:-1]).normalize():f}%"


def at_most(amount: int | str, whole: int) -> int:
    """Return the amount as a count of `whole`. A percentage is rounded down, but any above 0% gives at least 1."""
    if isinstance(amount, int):
        return amount
    share = _percent(amount)
    return max(int(share * whole / 100), 1) if share else 0


def at_least(amount: int | str, whole: int) -> int:
    """Return the amount as a count of `whole`. A percentage is rounded up."""
    return amount if isinstance(amount, int) else math.ceil(_percent(amount) * whole / 100)


def _percent(amount: str) -> Decimal:
    """Return the number in a percentage such as `25%`."""
    if not amount.endswith("%"):
        raise ValueError(f"{quote(amount)} is not a percentage")
    return Decimal(amount[:-1])


Amount = Annotated[int | str, UsedBy(lambda amount: at_most(amount, 100))]
