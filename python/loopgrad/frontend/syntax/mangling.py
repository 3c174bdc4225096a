"""Private names: within the class `Body`, Python reads `__mass` as `_Body__mass`."""

from __future__ import annotations

import ast
import copy
import itertools
from typing import TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

_FIELDS: dict[type[ast.AST], str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    ast.arg: "arg",
    ast.MatchMapping: "rest",
    **dict.fromkeys((ast.FunctionDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar), "name"),
}
"""The field that holds each kind of node's name. The keywords of a call are not mangled."""


def _class_around(node: ast.AST, statement: ast.stmt) -> str:
    """The name of the innermost class in `statement` whose body contains `node`, or ""."""
    classes = (each for each in ast.walk(statement) if isinstance(each, ast.ClassDef))
    names = [each.name for each in classes if any(node in ast.walk(x) for x in each.body)]
    return names[-1] if names else ""


def mangled(definition: _Node, statement: ast.stmt) -> _Node:
    """A definition from a top-level statement, with private names mangled as in its bytecode."""
    owner = _class_around(definition, statement).lstrip("_")
    if not owner or "__" not in ast.dump(definition):
        return definition

    def mangle(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{owner}{name}" if is_private else name

    made = copy.deepcopy(definition)
    for node in itertools.islice(ast.walk(made), 1, None):  # Skip the definition's own name.
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [*map(mangle, node.names)]
        elif isinstance(node, ast.alias):
            node.name, node.asname = mangle(node.name), node.asname and mangle(node.asname)
        elif (field := _FIELDS.get(type(node))) and (name := getattr(node, field)):
            setattr(node, field, mangle(name))
    return made
