"""Find the diagnostic codes in the product's source, without running it.

A code is what is passed as `code=`, or by position to a class or function that has `code: str`, or is its default.
"""

import ast
import re
from collections import defaultdict
from pathlib import PurePath

_DECLARES_A_CODE = re.compile(r"\bcode: str\b")


def find_codes(sources):
    """Return the codes in these sources, and the expressions that give a code which cannot be read from them.

    `sources` has each file's text by its path. Both results map to a path, for a failure to name.
    """
    trees = {path: ast.parse(text) for path, text in sources.items() if _DECLARES_A_CODE.search(text)}
    declared = {path: list(_declarations(tree)) for path, tree in trees.items()}
    positions = {name: position for found in declared.values() for name, position, _ in found}
    given = [(path, default) for path, found in declared.items() for _, _, default in found if default]

    # Parsing every file would take too long, so the text is searched first.
    words = ["code=", *(f"{name}(" for name in positions)]
    wanted = {path: text for path, text in sources.items() if any(word in text for word in words)}
    trees |= {path: ast.parse(text) for path, text in wanted.items() if path not in trees}
    namesakes = _namesakes(trees, declared, positions)
    for path, tree in trees.items():
        others = _namesakes_in(path, tree, namesakes)
        own_positions = {name: position for name, position in positions.items() if name not in others}
        given += [(path, value) for value in _arguments(tree, sources[path], words, own_positions)]

    constants = {(PurePath(path).stem, name): value for path in trees for name, value in _constants(trees[path])}
    codes, unread = {}, {}
    for path, value in given:
        for each in _alternatives(value):
            each = constants.get(_qualified(each, path), each)
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                codes[each.value] = path
            elif not _passes_a_code_on(each):
                unread[ast.unparse(each)] = path
    return codes, unread


def _declarations(tree):
    """Yield the name of each class or function that takes `code: str`, the code's position, and its default."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
            for position, field in enumerate(fields):
                if _is_a_code(field.target.id, field.annotation):
                    yield node.name, position, field.value
        elif isinstance(node, ast.FunctionDef):
            defaults = [None] * (len(node.args.args) - len(node.args.defaults)) + node.args.defaults
            for position, argument in enumerate(node.args.args):
                if _is_a_code(argument.arg, argument.annotation):
                    yield node.name, position, defaults[position]


def _is_a_code(name, annotation):
    return name == "code" and annotation is not None and ast.unparse(annotation) in ("str", "str | None")


def _namesakes(trees, declared, positions):
    """Return, by module, the classes that take no code and have the name of one that does."""
    found = defaultdict(set)
    for path, tree in trees.items():
        classes = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
        found[PurePath(path).stem] |= (classes & positions.keys()) - {name for name, _, _ in declared.get(path, ())}
    return found


def _namesakes_in(path, tree, namesakes):
    """Return the namesakes that this file defines or imports."""
    found = namesakes[PurePath(path).stem] & {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module:
            found |= namesakes[node.module.rpartition(".")[2]] & {each.name for each in node.names}
    return found


def _nodes_around(tree, text, words):
    """Yield the nodes of the tree, without those that have none of the words in their lines."""
    has_a_word = re.compile("|".join(map(re.escape, words))).search
    lines = [number for number, line in enumerate(text.split("\n"), 1) if has_a_word(line)]
    to_visit = list(tree.body)
    while to_visit:
        node = to_visit.pop()
        if not hasattr(node, "lineno") or any(node.lineno <= line <= node.end_lineno for line in lines):
            yield node
            to_visit += ast.iter_child_nodes(node)


def _arguments(tree, text, words, positions):
    """Yield each expression that a call gives as a code."""
    for node in _nodes_around(tree, text, words):
        if isinstance(node, ast.Call):
            yield from (each.value for each in node.keywords if each.arg == "code")
            position = positions.get(getattr(node.func, "id", None) or getattr(node.func, "attr", None))
            if position is not None:
                yield from node.args[position : position + 1]


def _constants(tree):
    for node in tree.body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            yield ast.unparse(node.targets[0]), node.value


def _qualified(value, path):
    """Return the module and the name that an expression would have if it were a constant."""
    module, _, name = ast.unparse(value).rpartition(".")
    return module or PurePath(path).stem, name


def _alternatives(value):
    """Return each value that `a if b else c` or `a or b` can have."""
    if isinstance(value, ast.IfExp):
        return _alternatives(value.body) + _alternatives(value.orelse)
    if isinstance(value, ast.BoolOp):
        return [each for part in value.values for each in _alternatives(part)]
    return [value]


def _passes_a_code_on(value):
    """Return whether this is no new code: `None`, or a variable or field named `code`."""
    return ast.unparse(value).rpartition(".")[2] in ("None", "code")
