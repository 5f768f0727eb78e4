"""The inputs by which a pool looks after itself: `autoscale` and `repair`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from ..syntax import values
from ..syntax.diagnostics import quote
from .amounts import Amount, count_or_percentage
from .inputs import Count, Flag, Seconds, Spec
from .stored_specs import StoredAs

# These are filled in as the input is read. So a diff shows them, and a later release cannot change them unseen.
_AUTOSCALE_DEFAULTS = {"hold": "2h", "spare": 0}
_REPAIR_DEFAULTS = {"after": "30m", "max_unhealthy": "20%", "replace_drained": False}


def _wait(value: Any) -> int:
    """Return a duration in seconds. A small number with no unit is refused, as it was probably not meant as seconds."""
    seconds = values.seconds(value)
    if seconds < 60 and not values.text(value).endswith("s"):
        raise values.InputError(f"{quote(value)} is only {seconds} s", 'Give it a unit, as in "30m" or "2h".')
    return seconds


def _at_least_one(value: Any) -> int | str:
    """Return `max_unhealthy` in its clean form, and refuse 0."""
    if (amount := count_or_percentage(value)) in (0, "0%"):
        problem = f"{quote(value)} would make each fault an outage, in which nothing is replaced"
        raise values.InputError(problem, "Give 1 or more, or a percentage above 0%.")
    return amount


Wait = Annotated[Seconds, PlainValidator(_wait), StoredAs(str, values.show_seconds, values.seconds_in)]


class Autoscale(Spec):
    """How far a pool grows for Pending pods, and when it gives empty nodes back."""

    max: Count
    hold: Wait
    spare: Count


class Repair(Spec):
    """When a pool replaces a member that is unhealthy, or that an admin has drained."""

    after: Wait
    max_unhealthy: Annotated[Amount, PlainValidator(_at_least_one)]
    replace_drained: Flag


def _over(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return defaults | {key: value for key, value in given.items() if value is not None}


def _autoscale(value: Any) -> dict[str, Any] | None:
    """Return `autoscale` with its defaults filled in, or None if it is switched off."""
    if value is False:
        return None
    if not isinstance(value, dict):
        raise values.InputError(f"{quote(value)} is not a map", 'Write it like {"max": 16}.')
    return _over(_AUTOSCALE_DEFAULTS, value)


def _repair(value: Any) -> dict[str, Any] | None:
    """Return `repair` with its defaults filled in, or None if it is switched off."""
    if isinstance(value, dict):
        return _over(_REPAIR_DEFAULTS, value)
    try:
        return _REPAIR_DEFAULTS if values.flag(value) else None
    except ValueError:
        raise values.InputError(f"{quote(value)} is no switch and no map", 'Write True, or {"after": "30m"}.') from None


AutoscaleInput = Annotated[Autoscale | None, BeforeValidator(_autoscale)]
RepairInput = Annotated[Repair | None, BeforeValidator(_repair)]
