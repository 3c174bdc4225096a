"""Building syntax trees, for the statements that are rewritten as simpler ones."""

from __future__ import annotations

import ast
from typing import Any


def parameters(names: list[str]) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def function(name: str, names: list[str], body: list[ast.stmt]) -> ast.FunctionDef:
    return ast.FunctionDef(name, parameters(names), body, [], None)


def call(callee: Any, *args: ast.expr) -> ast.expr:
    """A call of a real function, whatever names the program has bound."""
    return ast.Call(ast.Constant(callee), [*args], [])


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def item(owner: ast.expr, key: ast.expr) -> ast.expr:
    return ast.Subscript(owner, key, ast.Load())


def compare(left: ast.expr, op: ast.cmpop, right: Any) -> ast.expr:
    return ast.Compare(left, [op], [right if isinstance(right, ast.expr) else ast.Constant(right)])


def all_of(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), [*tests]) if tests else ast.Constant(True)


def any_of(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.Or(), [*tests])


def located(made: ast.stmt, source: ast.AST) -> ast.stmt:
    """Give the new nodes in a statement the location of the one that it replaces."""
    return ast.fix_missing_locations(ast.copy_location(made, source))
