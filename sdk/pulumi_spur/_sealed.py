"""Values that Pulumi does not look into.

Every Output searches its dicts and lists for unknowns, and `Output.all` and `from_input` make an Output of each leaf.
For a plan, that would be done again on every use.
"""

from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from pulumi import Output
from pulumi.output import Unknown


@dataclass(frozen=True, eq=False, slots=True)
class Sealed:
    """A wrapper that hides a value from Pulumi's search for unknowns.

    The value must hold no Output and no unknown. All users share it, so none may change it.
    """

    value: Any

    def __getitem__(self, key: str) -> Any:
        return self.value[key]


def seal_known_parts(value: Any) -> Any:
    """Seal each dict or list that holds only known values, so Pulumi walks only the branches with an Output."""
    if isinstance(value, dict):
        entries = {key: seal_known_parts(entry) for key, entry in value.items()}
        return Sealed(value) if all(map(_is_known, [*entries, *entries.values()])) else entries
    if isinstance(value, list):
        items = [seal_known_parts(entry) for entry in value]
        return Sealed(value) if all(map(_is_known, items)) else items
    return value


def _is_known(part: object) -> bool:
    return not isinstance(part, Output | Unknown | dict | list) and not isawaitable(part)
