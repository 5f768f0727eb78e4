"""Reading the files that users bring, however their editor or shell encoded them."""

import gc
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from ..errors import SpurError
from ..plan.syntax import positions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MIB = 1024 * 1024
SMALL = 4 * MIB  # what people write: settings, tokens, kubeconfigs, fleets
LARGE = 256 * MIB  # what programs write: snapshots and previews
MAX_DEPTH = 64


def read_text(path: str | Path, what: str, limit: int = SMALL) -> str:
    """Return the text of a file. `what` names it in errors, such as `the fleet file`."""
    try:
        with Path(path).expanduser().open("rb") as file:
            if file.seekable() and file.seek(0, 2) > limit:
                raise _too_large(f"{what} {path}", limit)
            if file.seekable():
                file.seek(0)
            return read_stream(file, f"{what} {path}", limit)
    except (OSError, ValueError, RuntimeError) as error:
        raise SpurError(f"cannot read {what} {path}: {getattr(error, 'strerror', None) or error}") from None


def read_stream(stream: BinaryIO, what: str, limit: int) -> str:
    """Return the text of a stream, with Unix line ends. Refuse more than `limit` bytes."""
    data = bytearray()
    while chunk := stream.read(MIB):
        data += chunk
        if len(data) > limit:
            raise _too_large(what, limit)
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, UTF-16 or UTF-32, with or without a BOM
    except UnicodeDecodeError as error:
        position = len(data) - len(error.object) + error.start  # the codec may not count the BOM
        raise SpurError(f"{what} is neither UTF-8 nor UTF-16 (at byte {position}). Save it as UTF-8.") from None
    # A file that was converted twice starts with a second BOM.
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, what: str) -> Any:
    """Parse JSON. `what` names the text in errors."""
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise SpurError(f"{what} is not JSON{positions.of_json_error(error)}") from None


def parse_toml(text: str, what: str) -> dict[str, Any]:
    """Parse TOML. `what` names the text in errors."""
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise SpurError(f"{what} is not TOML{positions.of_toml_error(error, text)}") from None


def parse_yaml(text: str, what: str, *, first_of_several: bool = False) -> Any:
    """Parse YAML or JSON, with every scalar left as text: `no` and `012` stay what was typed.

    Errors say what is at the position, and never quote the text, which may hold credentials.
    """
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)  # JSON may be indented with tabs, and YAML may not
        except (ValueError, RecursionError):
            pass
    try:
        _check_structure(text, what)
        with _without_garbage_collection():
            return next(yaml.load_all(text, _TextLoader), None) if first_of_several else yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        if "nesting depth" in str(getattr(error, "problem", "")):  # libyaml looks ahead, and has a limit of its own
            raise _too_deep(what) from None
        raise SpurError(f"{what} is not valid YAML{_explain(error, text)}") from None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, whose scans of the growing tree would take most of a large file's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _explain(error: Exception, text: str) -> str:
    """Return where the parser stopped and what is there, for a message. Also name the line on which that part began."""
    if isinstance(error, yaml.reader.ReaderError) and (found := yaml.reader.Reader.NON_PRINTABLE.search(text)):
        return positions.of_index(text, found.start())
    if not isinstance(error, yaml.MarkedYAMLError) or not (stop := error.problem_mark):
        return ""
    line, column = stop.line + 1, stop.column + 1
    if isinstance(error, _RepeatedKey):
        return f" (line {line}, column {column}): {error.problem}"
    return positions.explain(text, line, column, error.context_mark.line + 1 if error.context_mark else line)


class _RepeatedKey(yaml.MarkedYAMLError):
    pass


class _TextLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


@dataclass
class _Collection:
    anchor: str | None
    size_before: int
    keys: set[str] | None  # None for a list
    entries: int = 0  # in a map, keys and values alike


def _check_structure(text: str, what: str) -> None:
    """Refuse deep nesting, aliases that multiply and repeated keys, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened = [_Collection(None, 0, None)]
    size = 0
    for event in yaml.parse(text, _TextLoader):
        within = opened[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            sizes[within.anchor] = size - opened.pop().size_before
            continue
        size += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        within.entries += 1
        if isinstance(event, yaml.ScalarEvent) and not event.style and not event.value.isascii():
            _refuse_odd_space(event, text, what, is_key=within.keys is not None and bool(within.entries % 2))
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append(_Collection(event.anchor, size, set() if isinstance(event, yaml.MappingStartEvent) else None))
        elif within.keys is not None and within.entries % 2 and isinstance(event, yaml.ScalarEvent):
            if event.value in within.keys:
                mark: Any = event.start_mark
                raise _RepeatedKey(problem=f'the key "{event.value}" is given twice', problem_mark=mark)
            within.keys.add(event.value)
        if len(opened) > MAX_DEPTH + 1:
            raise _too_deep(what)
        if size > SMALL:
            raise SpurError(f"{what} has aliases that stand for more than {SMALL:,} values")


def _refuse_odd_space(scalar: Any, text: str, what: str, *, is_key: bool) -> None:
    """Refuse a no-break space or the like where a space was meant: as indentation, or after ":" or "-".

    YAML takes it for a letter, so the file would parse, and mean something else.
    """
    start = "^-?" if is_key else "^-"
    as_written = text[scalar.start_mark.index : scalar.end_mark.index]
    if found := re.search(rf"(?:{start}|:)({positions.ODD_SPACE})", as_written):
        where = positions.of_index(text, scalar.start_mark.index + found.start(1))
        raise SpurError(f"{what} is not valid YAML{where}")


def _too_large(what: str, limit: int) -> SpurError:
    return SpurError(f"{what} is larger than the limit of {limit // MIB} MiB")


def _too_deep(what: str) -> SpurError:
    return SpurError(f"{what} is nested too deeply")
