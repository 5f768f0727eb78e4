"""Documents that outlive a release. Each kind has a format number, and a later release opens every earlier one."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ...errors import SpurError
from ..specs.inputs import explain
from ..specs.stored_specs import STORED


class NewerFormatError(SpurError):
    """Written by a later release. It is never guessed at, and never overwritten."""


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Part):
    format: int = 1  # a kind raises this default when it gains a field that an earlier release must not pass over

    def dump(self, indent: int | None = None, without: str = "") -> str:
        data = self.model_dump(mode="json", exclude={without})
        return json.dumps(data, indent=indent, separators=None if indent else (",", ":"), sort_keys=True)

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """The raw data of an earlier format, in today's. A field that is only added needs nothing here."""
        return data


class SharedPart(Part):
    """Stacks on different releases write it in turn, so each carries along the fields that it does not know."""

    model_config = ConfigDict(extra="allow")


class SharedDocument(Document, SharedPart):
    pass


D = TypeVar("D", bound=Document)


def load(kind: type[D], text: str, what: str) -> D:
    """Return the document in this JSON text, in today's format. `what` names the document in an error."""
    return from_raw(kind, to_raw(kind, text, what), what)


def to_raw(kind: type[Document], text: str, what: str) -> dict[str, Any]:
    """Return a document's JSON data as it was written. Refuse it if its format is newer than this release reads."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpurError(f"{what} is not JSON that can be read: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise SpurError(f"{what} has no format number, so pulumi-spur did not write it")
    newest = _format_of(kind)
    if data["format"] > newest:
        raise NewerFormatError(
            f"{what} has format {data['format']}, and this release reads {newest}. Upgrade pulumi-spur."
        )
    return data


def from_raw(kind: type[D], data: dict[str, Any], what: str) -> D:
    """Upgrade the data that `to_raw` gave, and return it as a document. No rule for input is applied to it."""
    try:
        return kind.model_validate(kind.upgraded(data) | {"format": _format_of(kind)}, context=STORED)
    except ValidationError as invalid:
        raise SpurError(f"{what} is damaged: {explain(kind, invalid.errors()[0])}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SpurError(f"{what} is damaged: it is not laid out as format {data['format']} is ({error})") from None


def _format_of(kind: type[Document]) -> int:
    """Return the format in which this release writes that kind of document."""
    newest: int = kind.model_fields["format"].default
    return newest
