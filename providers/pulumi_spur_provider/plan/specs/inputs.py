"""The types that every spec is built from, so that the rules for input are the same everywhere.

Each type writes itself back in one form that it also reads, so `n[1-2]` and `n2,n1` are no change.
The validators of a spec apply to users' input only. `stored_specs` reads what was stored.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import core_schema

from ..syntax import hostlist, labels, node_names, quantity, values
from ..syntax.diagnostics import Report, hint, is_or_are, quote, some
from ..syntax.labels import Taint
from ..syntax.node_names import NodeNames
from . import stored_specs
from .stored_specs import StoredAs


class Spec(BaseModel):
    """A group of inputs. Unknown keys are errors, and `None` means "not set"."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_none(cls, given: Any) -> Any:
        """Leave out the inputs that are `None`, so that they get their defaults."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        """Send stored data past every rule for input. Unlike a model validator, this is outside those of subclasses."""

        def validate(value: Any, rules_for_input: Callable[[Any], Any], info: ValidationInfo) -> Any:
            return rules_for_input(value) if info.context is None else stored_specs.read(cls, value, info.context)

        # A second field of this type gets only a reference to the schema, so that must lead to the wrapper too.
        rules: Any = dict(handler.resolve_ref_schema(handler(source)))
        reference = rules.pop("ref", None)
        return core_schema.with_info_wrap_validator_function(validate, rules, ref=reference)


S = TypeVar("S", bound=Spec)


def parse(kind: type[S], given: Mapping[str, Any], report: Report, unknown: frozenset[str] = frozenset()) -> S | None:
    """Return the spec for a user's inputs, or None with every problem added to the report.

    The inputs in `unknown` have no value yet, so no problem is reported for them.
    """
    try:
        return kind.model_validate(dict(given))
    except ValidationError as invalid:
        errors = [error for error in invalid.errors() if not error["loc"] or error["loc"][0] not in unknown]
    # The same mistake in several entries of one input, such as in every service, is reported once.
    paths: dict[tuple[str, _Problem], list[str]] = defaultdict(list)
    for error in errors:
        paths[str(error["loc"][0]) if error["loc"] else "", _problem(kind, error)].append(_path(error))
    for (outermost, problem), where in paths.items():
        to_edit = where[0] if len(where) == 1 else outermost
        report.error(problem.summary(where), problem.fix, code=problem.code, input=to_edit or None)
    return None


def read_recorded(kind: type[S], recorded: Mapping[str, Any]) -> S | None:
    """Return the inputs that a stack left in the owner record, or None if this release does not know all of them."""
    try:
        spec: S = stored_specs.read(kind, recorded, stored_specs.FROM_ANY_STACK)
    except ValidationError:
        return None
    return spec


def explain(kind: type[BaseModel], problem: Any) -> str:
    """Return one of the errors of pydantic's `ValidationError` as a sentence for a user."""
    found = _problem(kind, problem)
    return f"{found.summary([_path(problem)])} {found.fix}".strip()


@dataclass(frozen=True)
class _Problem:
    """What is wrong with an input, apart from where it is."""

    code: str
    reason: str = ""
    fix: str = ""

    def summary(self, paths: list[str]) -> str:
        """Return the sentence that reports this problem for the inputs at these paths."""
        if self.code == "unknown-input":
            return f"unknown {'input' if len(paths) == 1 else 'inputs'} {some(map(quote, paths))}."
        if self.code == "missing-input":
            return f"{some(paths)} {is_or_are(len(paths))} required."
        reason = self.reason if self.reason.endswith(("?", ".")) else f"{self.reason}."
        return f"{some(paths)}: {reason}" if any(paths) else reason


def _problem(kind: type[BaseModel], error: Any) -> _Problem:
    """Return one of pydantic's errors about a spec of this kind in our own codes and words."""
    if error["type"] == "extra_forbidden":
        *parents, key = _location(error)
        return _Problem("unknown-input", fix=hint(str(key), _keys_at(kind, parents), "inputs here"))
    if error["type"] == "missing":
        return _Problem("missing-input")
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        if isinstance(cause, values.InputError):
            return _Problem("invalid-input", cause.summary, cause.fix)
        return _Problem("invalid-input", str(cause))
    if error["type"] in ("model_type", "dict_type"):
        return _Problem("invalid-input", f"{quote(error['input'])} is not a map")
    return _Problem("invalid-input", f"{quote(error['input'])} {error['msg'].replace('Input should', 'should')}")


def _location(error: Any) -> list[str | int]:
    """Return the keys and indexes that lead to the value that a pydantic error is about."""
    return [part for part in error["loc"] if part != "[key]"]


def _path(error: Any) -> str:
    """Return where a pydantic error is, such as `schedule[0].size`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in _location(error)).lstrip(".")


def _keys_at(kind: Any, path: list[Any]) -> list[str]:
    """Return the inputs that are allowed at this path inside a spec of this kind."""
    for part in path:
        if part in getattr(kind, "model_fields", ()):
            kind = _model_in(kind.model_fields[part].annotation)
    return list(getattr(kind, "model_fields", ()))


def _model_in(annotation: Any) -> Any:
    """Return the first model in a type such as `dict[str, Service]`, or None if it has none."""
    if hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_model_in, getattr(annotation, "__args__", ()))), None)


def between(least: int, most: int) -> Any:
    """Return a validator that refuses a number outside these limits."""

    def check(number: int) -> int:
        if not least <= number <= most:
            raise ValueError(f"{number:,} is out of range: the limits are {least} and {most:,}")
        return number

    return AfterValidator(check)


def one_of(*choices: str) -> Any:
    """Return a validator that accepts only these choices, in upper or lower case."""

    def choose(value: Any) -> str:
        by_spelling = {choice.lower(): choice for choice in choices}
        if (written := values.text(value)).lower() not in by_spelling:
            raise values.InputError(
                f"{quote(value)} is not one of {', '.join(choices)}", hint(written, choices, "choices")
            )
        return by_spelling[written.lower()]

    return BeforeValidator(choose)


AS_A_LIST = PlainSerializer(lambda entries: list(entries))  # pydantic takes 20 ms to read `list`'s own signature
Word = Annotated[str, PlainValidator(values.word)]
Words = Annotated[
    tuple[str, ...],
    PlainValidator(lambda value: tuple(sorted({values.word(entry) for entry in values.items(value)}))),
    AS_A_LIST,
]
Count = Annotated[int, PlainValidator(values.whole_number)]
Flag = Annotated[bool, PlainValidator(values.flag)]
Seconds = Annotated[int, PlainValidator(values.seconds)]
Pairs = Annotated[dict[str, str], PlainValidator(values.pairs)]
Selector = Annotated[dict[str, str | list[str]], PlainValidator(values.selector)]
Names = Annotated[
    frozenset[str],
    PlainValidator(lambda value: frozenset(values.names_in_order(value))),
    StoredAs(str, hostlist.fold, lambda stored: frozenset(hostlist.expand(stored))),
]
NamesInOrder = Annotated[
    tuple[str, ...],
    PlainValidator(values.names_in_order),
    StoredAs(str, ",".join, lambda stored: tuple(hostlist.expand(stored))),
]
LabelValue = Annotated[str, PlainValidator(lambda value: labels.checked_value(values.word(value)))]
Labels = Annotated[dict[str, str], PlainValidator(values.kubernetes_labels)]
Taints = Annotated[
    tuple[Taint, ...],
    PlainValidator(values.taints),
    StoredAs(list, lambda taints: list(map(str, taints)), lambda stored: tuple(map(Taint.from_text, stored))),
]
Naming = Annotated[
    NodeNames, PlainValidator(node_names.read), StoredAs(object, NodeNames.as_written, NodeNames.from_written)
]
Millicores = Annotated[int, PlainValidator(values.cpu), StoredAs(str, quantity.show_cpu, quantity.millicores)]
Bytes = Annotated[int, PlainValidator(values.memory), StoredAs(str, quantity.show_memory, quantity.byte_count)]
