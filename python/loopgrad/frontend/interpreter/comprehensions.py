"""Comprehensions and generator expressions, rewritten as functions.

A comprehension becomes loops, so that a long one need not be unrolled. A generator expression
becomes a function for each clause, which whatever consumes it calls for one item at a time.
"""

from __future__ import annotations

import ast
import functools

from loopgrad.frontend.control import iterables, iterators
from loopgrad.frontend.syntax import building, liveness

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# For each use of a comprehension: its first statement, the statement for an item, and its last.
_TEMPLATES = {
    "list": ("TOTAL = []", "TOTAL.append(ITEM)", "return TOTAL"),
    "dict": ("TOTAL = {}", "TOTAL[KEY] = ITEM", "return TOTAL"),
    "sum": ("TOTAL = 0", "TOTAL = TOTAL + ITEM", "return TOTAL"),
    "any": ("pass", "if ITEM: return True", "return False"),
    "all": ("pass", "if not ITEM: return False", "return True"),
    "next": ("pass", "return (ITEM,)", "return None"),
}
SOURCE = "<source>"
"""The function's one parameter: the outermost iterable."""
_NAME, _CLAUSE, _ITEM = "<comprehension>", "<clause>", "_loopgrad_item"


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
    return ast.copy_location(building.function(_NAME, [SOURCE], [start, inner, end]), node)


@functools.lru_cache(maxsize=4096)
def as_generator(node: ast.GeneratorExp) -> ast.FunctionDef:
    """`(f(x) for x in xs if p(x))` as a function that gives a lazy iterable, in effect:

    def clause(item):
        x = item
        return Filtered(bool(p(x)), lambda: f(x))
    return generate(clause, xs)
    """
    # A lambda that outlives its item sees the loop variable's later values, as in Python. So all
    # items share one cell for that variable.
    own = liveness.bound(clause.target for clause in node.generators)
    shared = sorted(own & liveness.captured([*ast.iter_child_nodes(node)]))
    body: list[ast.stmt] = [ast.Return(node.elt)]
    for clause in reversed(node.generators):
        *definitions, end = body
        assert isinstance(end, ast.Return) and end.value
        for test in reversed(clause.ifs):
            holds = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), test))
            end.value = building.call(
                iterables.Filtered, holds, ast.Lambda(building.parameters([]), end.value)
            )
        assign = ast.Assign([clause.target], ast.Name(_ITEM, ast.Load()))
        function = building.function(
            _CLAUSE, [_ITEM], [ast.Nonlocal(shared), assign, *definitions, end]
        )
        is_first = clause is node.generators[0]
        source = ast.Name(SOURCE, ast.Load()) if is_first else clause.iter
        is_regular = not clause.ifs and clause is node.generators[-1]
        items = building.call(
            iterators.generate, ast.Name(_CLAUSE, ast.Load()), source, ast.Constant(is_regular)
        )
        body = [function, ast.Return(items if is_first else building.call(iterables.Nested, items))]
    declared = [ast.Delete([ast.Name(name, ast.Del())]) for name in shared]
    made = ast.copy_location(building.function(_NAME, [SOURCE], [*declared, *body]), node)
    return ast.fix_missing_locations(made)
