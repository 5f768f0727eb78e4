"""Reading a spec back from where it was stored, by the types of its fields and by none of the rules for input.

A later release may tighten a rule, and must still open what an earlier release accepted. So every validator in a spec
is left out here, whoever added it. Only the two annotations below have a say in how a stored value is read.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    PlainValidator,
    StrictBool,
    StrictInt,
    ValidationInfo,
    create_model,
)
from pydantic_core import core_schema

from ..syntax.diagnostics import quote

# Pydantic's validation context says where a value is from. For a user's input there is none.
STORED = "stored"  # from a document, such as this stack's state
FROM_ANY_STACK = "from any stack"  # inputs in the owner record, which a later release may have written


@dataclass(frozen=True)
class StoredAs:
    """Annotates a type that is stored in another form, such as a set of names as a hostlist.

    `read` undoes `write`, and checks nothing else. It goes after the type's rule for input.
    """

    json_type: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]

    def read_json(self, stored: Any) -> Any:
        """Return the value that was stored in this form."""
        if not isinstance(stored, self.json_type):
            raise ValueError(f"{quote(stored)} has the wrong type")
        return self.read(stored)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        """Make the type work outside a spec too, as a field of a document."""

        def validate(value: Any, rule_for_input: Callable[[Any], Any], info: ValidationInfo) -> Any:
            return rule_for_input(value) if info.context is None else self.read_json(value)

        serialization = core_schema.plain_serializer_function_ser_schema(self.write)
        return core_schema.with_info_wrap_validator_function(validate, handler(source), serialization=serialization)


@dataclass(frozen=True)
class UsedBy:
    """Annotates text that planning interprets, such as a cron line, with the function that interprets it.

    A later release may store text that this one cannot interpret. Such an input of another stack counts as unknown.
    """

    interpret: Callable[[Any], object]

    def check(self, value: Any, info: ValidationInfo) -> Any:
        """Refuse a value from the owner record that this release cannot interpret."""
        if info.context == FROM_ANY_STACK:
            try:
                self.interpret(value)
            except Exception as error:  # each library has errors of its own
                raise ValueError(f"cannot be interpreted: {error}") from None
        return value


def read(kind: type[BaseModel], stored: Any, context: str) -> Any:
    """Return the stored spec of this kind, or raise pydantic's `ValidationError`."""
    return _as_spec(kind, _model_without_rules(kind).model_validate(stored, context=context))


def _as_spec(kind: type[BaseModel], fields: BaseModel) -> BaseModel:
    """Return a spec of this kind with these fields, without validating them again."""
    spec = kind.__new__(kind)
    spec.__setstate__(fields.__getstate__())  # as unpickling does, and several times faster than model_construct
    return spec


@cache
def _model_without_rules(kind: type[BaseModel]) -> type[BaseModel]:
    """Return a model with the same fields and defaults as this spec, and with no validator of its own."""
    fields: dict[str, Any] = {
        name: (_type_without_rules(field.rebuild_annotation()), _default_of(field))
        for name, field in kind.model_fields.items()
    }
    return create_model(kind.__name__, __config__=ConfigDict(extra="forbid", defer_build=True), **fields)


def _default_of(field: Any) -> Any:
    """Return a field's default. For a required field it is `...`, as `create_model` wants."""
    return ... if field.is_required() else field.get_default(call_default_factory=True)


def _type_without_rules(annotation: Any) -> Any:
    """Return this type without its validators and constraints, at any depth."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _annotated_without_rules(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_type_without_rules, arguments))
    if origin is Literal:
        return annotation
    if origin is not None:  # such as dict[Word, Service]
        return origin[tuple(map(_type_without_rules, arguments))]
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return Annotated[_model_without_rules(annotation), AfterValidator(partial(_as_spec, annotation))]
    return {bool: StrictBool, int: StrictInt}.get(annotation, annotation)  # so "yes" is never guessed to be a waiver


def _annotated_without_rules(base: Any, marks: tuple[Any, ...]) -> Any:
    """Return the type `Annotated[base, *marks]` with only what `StoredAs` and `UsedBy` ask for."""
    found = _type_without_rules(base)
    for mark in marks:
        if isinstance(mark, StoredAs):
            found = Annotated[Any, PlainValidator(mark.read_json)]
        elif isinstance(mark, UsedBy):
            found = Annotated[found, AfterValidator(mark.check)]
    return found
