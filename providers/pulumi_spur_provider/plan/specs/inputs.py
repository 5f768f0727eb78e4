"""The types that every spec is built from, so that the rules for input are the same everywhere.

Each type writes itself back in one form that it also reads, so `n[1-2]` and `n2,n1` are no change.
"""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic import PlainValidator as Reads

from ..syntax import hostlist, labels, node_names, quantity, values
from ..syntax.diagnostics import Report, hint, quote
from ..syntax.labels import Taint
from ..syntax.node_names import NodeNames


class Spec(BaseModel):
    """A group of inputs. Unknown keys are errors, and `None` means "not set"."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_none(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


S = TypeVar("S", bound=Spec)


def parse(kind: type[S], given: Mapping[str, Any], report: Report, unknown: frozenset[str] = frozenset()) -> S | None:
    """The spec, or `None` with every problem in the report. Inputs in `unknown` have no value yet."""
    try:
        return kind.model_validate(dict(given))
    except ValidationError as invalid:
        for problem in invalid.errors():
            if not problem["loc"] or problem["loc"][0] not in unknown:
                report.error(explain(kind, problem))
        return None


def explain(kind: type[BaseModel], problem: Any) -> str:
    path = [part for part in problem["loc"] if part != "[key]"]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"{where} is no input. {hint(str(path[-1]), _keys_at(kind, path[:-1]), 'inputs here')}"
    if problem["type"] == "missing":
        return f"{where} is required."
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    elif problem["type"] in ("model_type", "dict_type"):
        reason = f"{quote(problem['input'])} is not a map"
    else:
        reason = f"{quote(problem['input'])} {problem['msg'].replace('Input should', 'should')}"
    return (f"{where}: " if where else "") + reason + ("" if reason.endswith(("?", ".")) else ".")


def _keys_at(kind: Any, path: list[Any]) -> list[str]:
    for part in path:
        if part in getattr(kind, "model_fields", ()):
            kind = _model_in(kind.model_fields[part].annotation)
    return list(getattr(kind, "model_fields", ()))


def _model_in(annotation: Any) -> Any:
    if hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_model_in, getattr(annotation, "__args__", ()))), None)


def between(least: int, most: int) -> Any:
    def check(number: int) -> int:
        if not least <= number <= most:
            raise ValueError(f"{number:,} is out of range: the limits are {least} and {most:,}")
        return number

    return AfterValidator(check)


def one_of(*choices: str) -> Any:
    def choose(value: Any) -> str:
        by_spelling = {choice.lower(): choice for choice in choices}
        if (written := values.text(value)).lower() not in by_spelling:
            raise ValueError(f"{quote(value)} is none of {', '.join(choices)}. {hint(written, choices, 'choices')}")
        return by_spelling[written.lower()]

    return BeforeValidator(choose)


Word = Annotated[str, Reads(values.word)]
Words = Annotated[
    tuple[str, ...],
    Reads(lambda value: tuple(sorted({values.word(entry) for entry in values.items(value)}))),
    PlainSerializer(list),
]
Count = Annotated[int, Reads(values.whole_number)]
Flag = Annotated[bool, Reads(values.flag)]
Seconds = Annotated[int, Reads(values.seconds)]
Pairs = Annotated[dict[str, str], Reads(values.pairs)]
Names = Annotated[
    frozenset[str], Reads(lambda value: frozenset(values.names_in_order(value))), PlainSerializer(hostlist.fold, str)
]
NamesInOrder = Annotated[tuple[str, ...], Reads(values.names_in_order), PlainSerializer(",".join, str)]
LabelValue = Annotated[str, Reads(lambda value: labels.checked_value(values.word(value)))]
Labels = Annotated[dict[str, str], Reads(values.kubernetes_labels)]
Taints = Annotated[
    tuple[Taint, ...], Reads(values.taints), PlainSerializer(lambda taints: list(map(str, taints)), list[str])
]
Naming = Annotated[NodeNames, Reads(node_names.read), PlainSerializer(NodeNames.as_written, str | dict[str, str])]
Millicores = Annotated[int, Reads(values.cpu), PlainSerializer(quantity.show_cpu, str)]
Bytes = Annotated[int, Reads(values.memory), PlainSerializer(quantity.show_memory, str)]
