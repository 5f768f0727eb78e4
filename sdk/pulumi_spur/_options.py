"""Which names in Pulumi's options and transformations are inputs of a cluster or pool, and what is refused."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import pulumi

_EVERYTHING = "*"


@dataclass(frozen=True)
class Inputs:
    """The names of one kind of resource's inputs."""

    noun: str
    names: frozenset[str]
    fixed: frozenset[str]  # those that decide how it is declared, and so must be read from the program

    def named_by(self, path: str) -> str | None:
        """Return the input that a property path begins with, in either spelling."""
        first = re.split(r'["\].[]', path.removeprefix('["'), maxsplit=1)[0]
        name = re.sub("(?<=[a-z])[A-Z]", lambda capital: f"_{capital[0].lower()}", first)
        return name if name in self.names else None

    def ignored(self, resource: str, paths: Iterable[str]) -> frozenset[str]:
        """Return the inputs that `ignore_changes` names. What cannot be honoured is refused."""
        start, found = f'{self.noun} "{resource}": ignore_changes', set()
        for path in paths:
            if _is_everything(path):
                raise pulumi.RunError(f'{start} cannot be "{path}". Name each input whose changes are to be ignored.')
            if (name := self.named_by(path)) is None:
                continue
            if name in self.fixed:
                raise pulumi.RunError(
                    f'{start} cannot have "{path}", as {name} is always read from the program. '
                    "Leave it out, and give the value that is to stay."
                )
            if not re.fullmatch(r'\w+|\["\w+"\]', path):
                raise pulumi.RunError(f'{start} takes only whole inputs, and "{path}" is a part of one. Give "{name}".')
            found.add(name)
        return frozenset(found)

    def refuse_transformed(self, resource: str, properties: Iterable[str], ignored: Iterable[str]) -> None:
        """Raise if an input is among the properties that a transformation has set, or has added to `ignore_changes`."""
        start = f'{self.noun} "{resource}": a transformation'
        if names := sorted(filter(self.named_by, properties)):
            raise pulumi.RunError(
                f"{start} sets {', '.join(names)}, which the plan would not see. Give it in the call instead."
            )
        if paths := sorted(path for path in ignored if _is_everything(path) or self.named_by(path)):
            raise pulumi.RunError(
                f"{start} adds {', '.join(paths)} to ignore_changes, which the plan would not see. "
                "Give it in the call instead, as opts=pulumi.ResourceOptions(ignore_changes=[...])."
            )


@cache
def inputs_of(noun: str, constructor: Callable[..., object], *fixed: str) -> Inputs:
    """Return the inputs that this function takes."""
    parameters = inspect.signature(constructor).parameters.values()
    names = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    return Inputs(noun, frozenset(names - {"opts"}), frozenset(fixed))


def _is_everything(path: str) -> bool:
    return path.startswith((_EVERYTHING, f"[{_EVERYTHING}]", f'["{_EVERYTHING}"]'))
