"""The inputs that put terms on a loan: when it runs, how far it may go, and who may take it over."""

from contextlib import suppress
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from ..syntax import time_zones, times, values
from ..syntax.diagnostics import quote
from .amounts import Amount, count_or_percentage
from .inputs import Count, Seconds, Spec, Word
from .stored_specs import StoredAs, UsedBy

ANY_STACK = "*"
_LONGEST_REASON = 500  # it is kept in the owner record, a ConfigMap that all stacks share
_SHORTEST_WINDOW = 60


def _stack_name(value: Any) -> str:
    """Return a stack's full name, and refuse anything else."""
    parts = (name := values.word(value)).split("/")
    if len(parts) != 3 or not all(parts) or ANY_STACK in name:
        raise values.InputError(
            f"{quote(value)} is not a stack's full name",
            'Write it as `pulumi stack --show-name --fully-qualify-stack-names` does: "org/project/stack".',
        )
    return name


def _takers(value: Any) -> bool | tuple[str, ...]:
    """Return `allow_takeover` as a switch, or as the names of the stacks that may take nodes over."""
    with suppress(ValueError):
        return values.flag(value)
    return tuple(sorted(set(map(_stack_name, values.items(value))))) or False


def _reason(value: Any) -> str:
    """Return a loan's `reason` on one line, and refuse one that is too long."""
    if len(written := " ".join(values.word(value).split())) > _LONGEST_REASON:
        raise ValueError(f"has {len(written):,} characters, and the limit is {_LONGEST_REASON}")
    return written


def _duration(value: Any) -> int:
    """Return a duration in seconds. One under a minute is refused, as its unit was probably left out."""
    if (seconds := values.seconds(value)) < _SHORTEST_WINDOW:
        raise values.InputError(f"{quote(value)} is only {seconds} s", 'Give it a unit, as in "10h".')
    return seconds


def _windows(value: Any) -> Any:
    """Return a `schedule` as a list, also if it was given as one window."""
    if isinstance(value, str):
        example = '[{"start": "0 8 * * mon-fri", "duration": "10h", "size": 8}]'
        raise values.InputError(f"{quote(value)} is not a list of windows", f"Write it like {example}.")
    return [value] if isinstance(value, dict) else value


Duration = Annotated[Seconds, PlainValidator(_duration), StoredAs(str, values.show_seconds, values.seconds_in)]
"""From a minute to a year, in seconds. A diff shows it with units."""


class Window(Spec):
    """A recurring span of time during which a pool has another size."""

    start: Annotated[str, PlainValidator(times.cron_line), UsedBy(lambda line: times.firings(line, "UTC", times.DAY))]
    duration: Duration
    size: Count


class Quota(Spec):
    """The most that the pools of one stack may hold together. None is no limit."""

    nodes: Count | None = None
    gpus: Count | None = None


class Limits(Spec):
    """What a cluster lets its pools take: a floor for each partition's batch nodes, and a quota for each stack."""

    batch_floor: dict[Word, Annotated[Amount, PlainValidator(count_or_percentage)]] = {}
    stacks: dict[Annotated[str, PlainValidator(lambda key: key if key == ANY_STACK else _stack_name(key))], Quota] = {}

    def __bool__(self) -> bool:
        return bool(self.batch_floor or self.stacks)

    def as_recorded(self) -> dict[str, Any]:
        """Return the limits as the owner record stores them."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def quota_of(self, stack: str) -> Quota:
        """Return the stack's own quota, or else the one for any stack, or else one with no limit."""
        return self.stacks.get(stack) or self.stacks.get(ANY_STACK) or Quota()


NO_LIMITS = Limits.model_construct()

Instant = Annotated[str, PlainValidator(times.instant), UsedBy(times.moment)]
TimeZone = Annotated[str, PlainValidator(time_zones.zone), UsedBy(ZoneInfo)]
Schedule = Annotated[tuple[Window, ...], BeforeValidator(_windows)]
Purpose = Annotated[str, PlainValidator(_reason)]
Takers = Annotated[
    bool | tuple[str, ...],
    PlainValidator(_takers),
    PlainSerializer(lambda takers: takers if isinstance(takers, bool) else list(takers), bool | list[str]),
]
