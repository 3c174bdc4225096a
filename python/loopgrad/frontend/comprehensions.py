"""Comprehensions, rewritten as functions with loops, so that long ones need not be unrolled."""

from __future__ import annotations

import ast
import functools

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# For each use: the start, what to do with an item, and the result.
_TEMPLATES = {
    "list": ("TOTAL = []", "TOTAL.append(ITEM)", "return TOTAL"),
    "dict": ("TOTAL = {}", "TOTAL[KEY] = ITEM", "return TOTAL"),
    "sum": ("TOTAL = 0", "TOTAL = TOTAL + ITEM", "return TOTAL"),
    "any": ("pass", "if ITEM: return True", "return False"),
    "all": ("pass", "if not ITEM: return False", "return True"),
    "next": ("pass", "return (ITEM,)", "return None"),
}
SHORT_SERIES = 16
"""A comprehension over at most this many items is unrolled."""
SOURCE = "<source>"
"""The function's one parameter: the outermost iterable."""


class ShortLoop(ast.For):
    """A comprehension's loop, which is unrolled if it is short."""


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: dict[str, ast.expr]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._parts.get(node.id) or ast.copy_location(ast.Name("<total>", node.ctx), node)


@functools.lru_cache(maxsize=4096)
def as_function(node: Comprehension, use: str) -> ast.FunctionDef:
    def statement(text: str) -> ast.stmt:
        found = ast.parse(text).body[0]
        for inner in ast.walk(found):
            ast.copy_location(inner, node)
        parts = (
            {"KEY": node.key, "ITEM": node.value}
            if isinstance(node, ast.DictComp)
            else {"ITEM": node.elt}
        )
        filled: ast.stmt = _Filler(parts).visit(found)
        return filled

    start, inner, end = map(statement, _TEMPLATES[use])
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = ast.copy_location(ast.If(test, [inner], []), test)
        source = clause.iter
        if clause is node.generators[0]:
            source = ast.copy_location(ast.Name(SOURCE, ast.Load()), source)
        inner = ast.copy_location(ShortLoop(clause.target, source, [inner], []), node)
    parameters = ast.arguments([], [ast.arg(SOURCE)], None, [], [], None, [])
    function = ast.FunctionDef("<comprehension>", parameters, [start, inner, end], [], None)
    return ast.copy_location(function, node)
