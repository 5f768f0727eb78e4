"""Documents that outlive a release. Each kind has a format number, and a later release opens every earlier one."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ...errors import SpurError
from ..specs.inputs import explain
from ..specs.stored_specs import STORED
from ..syntax import positions
from ..syntax.diagnostics import quote


class NewerFormatError(SpurError):
    """A later release wrote the document. It is never guessed at, and never overwritten."""


class Part(BaseModel):
    """A value inside a stored document."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Part):
    """A value that is stored as one JSON text, with the number of its format."""

    format: int = 1  # a kind raises this default when it gains a field that an earlier release must not ignore

    def dump(self, indent: int | None = None, without: str = "") -> str:
        """Return the JSON text, with sorted keys. `without` names a field to leave out."""
        data = self.model_dump(mode="json", exclude={without})
        return json.dumps(data, indent=indent, separators=None if indent else (",", ":"), sort_keys=True)

    def dump_shortest(self, without: str = "") -> str:
        """Return the JSON text with no spaces, and without the fields that have their defaults."""
        data = self.model_dump(mode="json", exclude={without}, exclude_defaults=True)
        return json.dumps(data | {"format": self.format}, separators=(",", ":"), sort_keys=True)

    @classmethod
    def upgraded(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Return the raw data of any format in today's, by calling this kind's function in `upgrades`.

        A kind that has only gained fields with defaults needs none.
        """
        return data


class SharedPart(Part):
    """A value that stacks on different releases write in turn. It carries along the fields that it does not know."""

    model_config = ConfigDict(extra="allow")


class SharedDocument(Document, SharedPart):
    """A document that stacks on different releases write in turn. It stays at format 1, as 0.2 refuses any other."""


D = TypeVar("D", bound=Document)


def load(kind: type[D], text: str, what: str) -> D:
    """Return the document in this JSON text, in today's format. `what` names the document in an error."""
    return from_raw(kind, to_raw(kind, text, what), what)


def to_raw(kind: type[Document], text: str, what: str) -> dict[str, Any]:
    """Return a document's JSON data as it was written. Refuse it if its format is newer than this release reads."""
    if not text or text.isspace():
        raise SpurError(f"{what} is empty")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpurError(f"{what} is not JSON that can be read{positions.of_json_error(error)}") from None
    if not isinstance(data, dict) or "format" not in data:
        raise SpurError(f"{what} has no format number, so pulumi-spur did not write it")
    if type(data["format"]) is not int:
        raise SpurError(
            f'{what} has "format": {quote(data["format"])}, where pulumi-spur writes a whole number with no quotes or '
            "decimal point. Something has rewritten it, so use the original."
        )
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
