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
"""Where each kind of node has its name. The keywords of a call are not mangled."""


def _class_around(node: ast.AST, statement: ast.stmt) -> str:
    """The name of the innermost class in a statement whose body has the node, or ""."""
    classes = (each for each in ast.walk(statement) if isinstance(each, ast.ClassDef))
    names = [each.name for each in classes if any(node in ast.walk(x) for x in each.body)]
    return names[-1] if names else ""


def mangled(definition: _Node, statement: ast.stmt) -> _Node:
    """A definition in a top-level statement, with the names that its bytecode has."""
    owner = _class_around(definition, statement).lstrip("_")
    if not owner or "__" not in ast.dump(definition):
        return definition

    def mangle(name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and "." not in name
        return f"_{owner}{name}" if is_private else name

    made = copy.deepcopy(definition)
    for node in itertools.islice(ast.walk(made), 1, None):  # Its own name binds nothing in it.
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [*map(mangle, node.names)]
        elif isinstance(node, ast.alias):
            node.name, node.asname = mangle(node.name), node.asname and mangle(node.asname)
        elif (field := _FIELDS.get(type(node))) and (name := getattr(node, field)):
            setattr(node, field, mangle(name))
    return made
