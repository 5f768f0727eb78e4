"""Saying what is at the place where a parser stopped, without quoting the text: it may hold credentials.

All that is ever shown is a fence, a character that pasting brings in, or punctuation that stands by itself.
"""

import json
import re
import unicodedata

ODD_SPACE = "[\u00a0\u1680\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]"

_FENCE = re.compile(r" *(```|~~~)")
_COMMENT = re.compile(r"\s*//(\s|$)")
# Curly quotes and long dashes count only at the start of a word.
_PASTED = re.compile(rf"{ODD_SPACE}|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|(?<![^\s\[{{,:])[\u2013\u2014\u2018-\u201e]")
_PUNCTUATION = re.compile(r"[-\[\]{},:](?=[\s\[\]{},]*$|\s)")


def explain(text: str, line: int, column: int, first_line: int) -> str:
    """Return the end of a message, such as ` (line 2, column 1): there is a tab`, with no full stop.

    Lines and columns count from 1. `first_line` is where the part began that the parser was reading.
    """
    began = f", in what starts on line {first_line}" if first_line < line else ""
    return f" (line {line}, column {column}{began}): {_describe(text, line, column, first_line)}"


def of_index(text: str, index: int) -> str:
    """Return what `explain` does, for the character with this index."""
    line = text.count("\n", 0, index) + 1
    return explain(text, line, index - text.rfind("\n", 0, index), line)


def of_json_error(error: Exception) -> str:
    """Return what `explain` does for an error of `json.loads`, after the parser's own words, which quote nothing."""
    if not isinstance(error, json.JSONDecodeError):
        return f": {error}"
    problem = " ".join(error.msg.split()[:2]).rstrip(":") if error.msg.startswith(("Invalid", "Unterm")) else error.msg
    return f": {problem.replace('control', 'character')}{of_index(error.doc, error.pos)}"


def of_toml_error(error: Exception, text: str) -> str:
    """Return what `explain` does for an error of `tomllib`, after the parser's own words."""
    problem, is_at_the_end, _ = str(error).partition(" (at end of document)")
    if is_at_the_end:
        return f": {problem}{of_index(text, len(text))}"
    found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error))
    if not found:
        return f": {error}"
    line, column = int(found[2]), int(found[3])
    return f": {found[1]}{explain(text, line, column, line)}"


def _describe(text: str, line: int, column: int, first_line: int) -> str:
    """Return what is at this position, and any mark of pasting near it."""
    lines = text.split("\n")
    here = lines[line - 1] if line <= len(lines) else ""
    if _FENCE.match(here):
        return "there is a Markdown fence. Take out the lines that open and close it"
    if _PASTED.match(here, column - 1):
        return f"there is {_name_of(here[column - 1])}. {_fix_for(here[column - 1])}"
    text_before = "\n".join([*lines[: line - 1], here[: column - 1]])
    if here[column - 1 :].startswith(("}", "]")) and text_before.rstrip().endswith(","):
        return f'there is a "{here[column - 1]}" after a comma. Take that comma out'
    is_at_the_end = not here[column - 1 :].strip() and not any(map(str.strip, lines[line:]))
    found = "the text ends there" if is_at_the_end else _describe_plain(here[column - 1 :])
    nearby = range(min(line, len(lines)), max(min(first_line, line - 1), 1) - 1, -1)
    for number in nearby:
        if pasted := _PASTED.search(lines[number - 1]):
            where = f"Line {number}, column {pasted.start() + 1}"
            return f"{found}. {where} has {_name_of(pasted[0])}. {_fix_for(pasted[0])}"
    if fence := next((number for number, each in enumerate(lines, 1) if _FENCE.match(each)), None):
        return f"{found}. Line {fence} is a Markdown fence. Save only what is inside it"
    if comment := next((number for number, each in enumerate(lines[: line - 1], 1) if _COMMENT.match(each)), None):
        return f"{found}. Line {comment} is a // comment, which this format does not allow. Take it out"
    return found


def _describe_plain(rest_of_line: str) -> str:
    if rest_of_line.startswith("\t"):
        return "there is a tab. Indent with spaces"
    if not rest_of_line.strip():
        return "the line ends there"
    if _PUNCTUATION.match(rest_of_line):
        return f'there is a "{rest_of_line[0]}"'
    if rest_of_line.startswith(("//", "/*", "#")):
        return "there is a comment"
    return "there is text, which is not shown as it could be a secret"


def _name_of(character: str) -> str:
    """Return a character's name, such as `a no-break space (U+00A0)`."""
    name = unicodedata.name(character, "control character").lower()
    return f"{'an' if name[0] in 'aeio' else 'a'} {name} (U+{ord(character):04X})"


def _fix_for(character: str) -> str:
    fixes = {"Zs": "Type a plain space in its place", "Pd": "Type a hyphen in its place"}
    is_invisible = unicodedata.category(character).startswith("C")
    return "Delete it" if is_invisible else fixes.get(unicodedata.category(character), "Type straight quotes")
