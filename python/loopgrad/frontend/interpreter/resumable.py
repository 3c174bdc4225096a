"""A generator function, rewritten as a state machine for `next`.

The rewritten function makes a closure, and each call of that runs to the next `yield`. A variable
says at which `yield` the last call stopped. The next call skips every statement until it is there.
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
from typing import Any

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.syntax import building, liveness
from loopgrad.frontend.syntax.building import all_of, any_of, assign, call, compare, load
from loopgrad.frontend.syntax.frames import analyse

_STATE, _ITEM, _RESUME = "<state>", "<item>", "<resume>"
_RUNNING, _DONE = 0, -1
"""The other states are the numbers of the yields."""
_INSTEAD = "go through the generator with one `for` loop, or keep its items with `list(...)`"


@staging.native
def _sequence(iterable: Any) -> Any:
    if isinstance(iterable, IndexedIterable | dict | frozenset):
        raise CompileError(
            "a generator that is advanced item by item can yield in `while` loops, and in loops "
            "over a range, an array, a list or a tuple, or `enumerate` or `zip` of those",
            _INSTEAD,
        )
    return iterable


@staging.native
def _unsupported() -> None:
    raise CompileError(
        "a generator that is advanced item by item cannot yield inside `try` or `with`", _INSTEAD
    )


def _bounds(first: Any, stop: Any = None, step: Any = 1) -> tuple[Any, Any, Any]:
    """The start, the step and the length of a range. This is traced."""
    return (
        (0, 1, len(range(first))) if stop is None else (first, step, len(range(first, stop, step)))
    )


def _is(state: int) -> ast.expr:
    return compare(load(_STATE), ast.Eq(), state)


def _enter(state: int) -> ast.stmt:
    return assign(_STATE, ast.Constant(state))


class _Returns(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return node

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = [ast.Expr(node.value)] if node.value else []
        return [building.located(x, node) for x in (*value, _enter(_DONE), ast.Return(None))]


class _Rewriter:
    def __init__(self) -> None:
        self._yields = 0

    def _part(self, statements: list[ast.stmt]) -> tuple[list[ast.stmt], ast.expr]:
        """A rewritten block, and the test of whether the last call stopped inside it."""
        before = self._yields
        block = self.block(statements)
        state = load(_STATE)
        return block, all_of(
            compare(state, ast.Gt(), before), compare(state, ast.LtE(), self._yields)
        )

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for yields, group in itertools.groupby(statements, lambda x: liveness.yields([x])):
            nodes = list(group)
            if yields:
                made += [building.located(x, node) for node in nodes for x in self._statement(node)]
            else:
                made.append(building.located(ast.If(_is(_RUNNING), nodes, []), nodes[0]))
        return made

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Expr(ast.Yield(value)):
                self._yields += 1
                found = assign(_ITEM, ast.Tuple([value or ast.Constant(None)], ast.Load()))
                stop = [found, _enter(self._yields), ast.Return(load(_ITEM))]
                resume = ast.If(_is(self._yields), [_enter(_RUNNING)], [])
                return [ast.If(_is(_RUNNING), stop, [resume])]
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                inner, is_inside = self._part(body)
                enters = any_of(is_inside, all_of(_is(_RUNNING), test))
                return [type(node)(enters, inner, self.block(orelse))]
            case ast.For():
                return self.block([building.located(x, node) for x in _as_while(node)])
        return [ast.Expr(call(_unsupported))]


def _indexed(
    iterable: ast.expr, source: ast.expr, position: ast.expr
) -> tuple[ast.expr, ast.expr, ast.expr]:
    """Expressions for what to keep in `source`, for its length, and for its item at a position."""

    def part(k: int) -> ast.expr:
        return building.item(source, ast.Constant(k))

    def together(values: Any) -> ast.expr:
        return ast.Tuple([*values], ast.Load())

    match iterable:
        case ast.Call(ast.Name("range"), args, []):
            each = ast.BinOp(part(0), ast.Add(), ast.BinOp(position, ast.Mult(), part(1)))
            return call(_bounds, *args), part(2), each
        case ast.Call(ast.Name("enumerate"), [inner], []):
            first, length, item = _indexed(inner, source, position)
            return first, length, together([position, item])
        case ast.Call(ast.Name("zip"), [_, *_] as args, []):
            found = (_indexed(each, part(k), position) for k, each in enumerate(args))
            firsts, lengths, items = zip(*found, strict=True)
            return together(firsts), call(min, together(lengths)), together(items)
    return call(_sequence, iterable), call(len, source), building.item(source, position)


def _as_while(node: ast.For) -> list[ast.stmt]:
    """A `for` loop as one whose position is an ordinary variable."""
    source, position = (f"<{name} at line {node.lineno}>" for name in ("source", "position"))
    first, length, each = _indexed(node.iter, load(source), load(position))
    advance = assign(position, ast.BinOp(load(position), ast.Add(), ast.Constant(1)))
    body = [ast.Assign([node.target], each), advance, *node.body]
    loop = ast.While(compare(load(position), ast.Lt(), length), body, node.orelse)
    return [assign(source, first), assign(position, ast.Constant(0)), loop]


@functools.lru_cache(maxsize=4096)
def as_state_machine(node: ast.FunctionDef) -> ast.FunctionDef:
    """A function with the same parameters. Its result gives `(item,)`, or None after the last."""
    module = ast.Module(copy.deepcopy(analyse(node)[0]), [])
    _Returns().visit(module)
    declarations = [x for x in liveness.in_scope(module.body) if isinstance(x, ast.Nonlocal)]
    body = [*_Rewriter().block(module.body), ast.Return(None)]
    own = liveness.bound(body) - {name for x in declarations for name in x.names} - {_ITEM}
    declared = sorted(own - {*liveness.parameters_of(node)})
    outer: list[ast.stmt] = [
        ast.Delete([ast.Name(name, ast.Del()) for name in declared]),
        _enter(_RUNNING),
        building.function(_RESUME, [], [ast.Nonlocal(sorted(own)), *body]),
        ast.Return(load(_RESUME)),
    ]
    made = ast.FunctionDef(node.name, node.args, outer, [], None)
    building.located(made, node)
    return made
