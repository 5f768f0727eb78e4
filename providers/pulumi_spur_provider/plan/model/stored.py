"""Documents that outlive a release. Each kind has a format number, and a later release opens every earlier one."""

import json
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ...errors import SpurError
from ..specs.inputs import explain


class NewerFormatError(SpurError):
    """Written by a later release. It is never guessed at, and never overwritten."""


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Part):
    format: int = 1  # a kind raises this default when it gains a field that an earlier release must not pass over

    def dump(self, indent: int | None = None) -> str:
        separators = None if indent else (",", ":")
        return json.dumps(self.model_dump(mode="json"), indent=indent, separators=separators, sort_keys=True)


D = TypeVar("D", bound=Document)


def load(kind: type[D], text: str, what: str) -> D:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpurError(f"{what} is not JSON that can be read: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise SpurError(f"{what} has no format number, so pulumi-spur did not write it")
    newest = kind.model_fields["format"].default
    if data["format"] > newest:
        raise NewerFormatError(
            f"{what} has format {data['format']}, and this release reads {newest}. Upgrade pulumi-spur."
        )
    try:
        return kind.model_validate(data | {"format": newest})  # so far, formats only add fields that have defaults
    except ValidationError as invalid:
        raise SpurError(f"{what} is damaged: {explain(kind, invalid.errors()[0])}") from None
