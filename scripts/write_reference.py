"""Write the generated pages of docs/reference, so that they can be read without being built.

api.md comes from the docstrings and the command line, and codes.md from scripts/codes.txt.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import griffe

from pulumi_spur._cli import main

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/api.md"
PUBLIC = (
    *("ScopedK0sCluster", "NodePool", "ZonePinning", "PinnedStatefulSets", "Placement", "get_fleet", "FleetNode"),
    *("SpurError", "types", "hostlist", "testing", "pytest_plugin"),
)
_INTRODUCTION = """# Reference

<!-- `make reference` writes this page. Edit the docstrings instead. -->

Every public name of `pulumi_spur`, and [the command line](#the-command-line). An input may take any of
[the forms that people type](inputs.md#forms-of-input), and be an `Output` unless it is
a plain `bool`, `str` or `int`."""
_KINDS = {
    "_Names": "names",
    "_Number": "number",
    "_Duration": "duration",
    "_Zones": "names",
    "_Quantity": "quantity",
    "_Flag": "switch",
    "_Pairs": "labels",
    "_Selector": "selector",
    "_Taints": "taints",
    "_Kubeconfig": "kubeconfig",
    "_Manifest": "manifest",
}


def reference() -> str:
    loader = griffe.GriffeLoader(search_paths=[ROOT / "sdk", ROOT / "providers"], docstring_parser="google")
    loader.load("pulumi_spur_provider")
    package = loader.load("pulumi_spur")
    sections = (block for name in PUBLIC for block in _section(package[name], name, 2))
    return "\n\n".join([_INTRODUCTION, *sections, *_commands()]) + "\n"


def _section(item: griffe.Object, title: str, level: int) -> Iterator[str]:
    yield f"{'#' * level} {title}"
    parsed = item.docstring.parsed if item.docstring else []
    yield from (re.sub(r"(?ms)^>>> .*", "```pycon\n\\g<0>\n```", part.value) for part in parsed if part.kind == "text")
    described = {each.name: each.description for part in parsed if part.kind == "parameters" for each in part.value}
    if not item.is_module and (item.is_function or "__init__" in item.members) and "dataclass" not in item.labels:
        parameters = [each for each in item.parameters if each.name not in ("self", "cls")]
        if "pytest.fixture" not in [str(each.value) for each in item.decorators]:
            yield _signature(item, parameters)
        types = {each.name: _type(each.annotation, is_optional=True) for each in parameters}
        rows = [(name, types[name], meaning) for name, meaning in described.items()]
        yield from _table(("Argument", "Type", "Means"), rows)
    if item.is_function:
        return
    members = list(_public_members(item))
    attributes = [(each.name, _type(each.annotation), _text(each)) for each in members if each.is_attribute]
    yield from _table(("Field", "Type", "Is"), attributes)
    for member in members:
        if not member.is_attribute:
            yield from _section(member, f"{title}.{member.name}", level + 1)


def _public_members(item: griffe.Object) -> Iterable[griffe.Object]:
    if item.is_module:
        return [item[str(name)] for name in item.exports]
    return [each for name, each in item.all_members.items() if name[0] != "_" and (each.is_attribute or each.docstring)]


def _signature(item: griffe.Object, parameters: list[griffe.Parameter]) -> str:
    """Optional keywords that the table describes are left to it."""
    shown: list[str] = []
    for each in parameters:
        if each.kind == griffe.ParameterKind.keyword_only and "*" not in shown:
            shown.append("*")
        if not ("*" in shown and each.default == "None"):
            shown.append(each.name if each.default is None else f"{each.name}={each.default}")
    left_out = ["..."] if len([each for each in shown if each != "*"]) < len(parameters) else []
    returns = f" -> {item.returns}" if item.is_function and item.returns else ""
    return f"`{item.name}({', '.join(shown + left_out)}){returns}`".replace("*, ...", "...")


def _type(annotation: object, *, is_optional: bool = False) -> str:
    text = re.sub(r"_[A-Z]\w+", lambda alias: _KINDS.get(alias[0], alias[0]), str(annotation or ""))
    return f"`{(text.removesuffix(' | None') if is_optional else text).replace(' | ', ' or ')}`"


def _text(item: griffe.Object) -> str:
    return item.docstring.value if item.docstring else ""


def _commands() -> Iterator[str]:
    yield "## The command line"
    yield "`pulumi-spur sandbox` also has [subcommands](sandbox.md#from-a-second-terminal)."
    for name, command in sorted(main.commands.items()):
        yield f"### pulumi-spur {name}"
        yield "\n\n".join(" ".join(part.split()) for part in (command.help or "").split("\n\n"))
        options = (each for each in command.params if isinstance(each, click.Option))
        yield from _table(("Option", "Means"), map(_option, options))


def _option(option: click.Option) -> tuple[str, str]:
    kind = option.type.name.upper() if isinstance(option.type, click.Path) else "VALUE"
    value = option.metavar or " or ".join(getattr(option.type, "choices", ())) or ("" if option.is_flag else kind)
    default = f" The default is `{option.default}`." if option.show_default else ""
    return f"{', '.join(option.opts)} {value}".strip(), f"{option.help or ''}{default}"


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"

    if lines := [line((f"`{name}`", *rest)) for name, *rest in rows]:
        yield "\n".join([line(heads), "|" + "---|" * len(heads), *lines])


if __name__ == "__main__":
    import codes_page  # beside this script, and so on the path only when it is run

    PAGE.write_text(reference())
    codes_page.PAGE.write_text(codes_page.page())
