"""Comprehensions, rewritten as functions with loops, so that long ones need not be unrolled."""

from __future__ import annotations

import ast
import functools

from loopgrad.frontend import liveness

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


def inline_generator(loop: ast.For) -> None:
    """Rewrite a loop over a generator expression, whose items see what earlier iterations did."""
    source = loop.iter
    if not isinstance(source, ast.GeneratorExp):
        return
    first, *others = source.generators
    parts = [source.elt, first.target, *first.ifs, *others]
    inner = [node for part in parts for node in ast.walk(part)]
    if any(isinstance(node, ast.Lambda | ast.NamedExpr) for node in inner):
        return
    if others and (loop.orelse or liveness.breaks(loop.body)):
        return
    own = liveness.bound(clause.target for clause in source.generators)
    for node in inner:
        if isinstance(node, ast.Name) and node.id in own:
            node.id += f"@{source.lineno}:{source.col_offset}"
    body = [ast.copy_location(ast.Assign([loop.target], source.elt), loop.target), *loop.body]
    for clause in reversed(source.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        if clause is not first:
            body = [ast.copy_location(ast.For(clause.target, clause.iter, body, []), source)]
    loop.target, loop.iter, loop.body = first.target, first.iter, body
