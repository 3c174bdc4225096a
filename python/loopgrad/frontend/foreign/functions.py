"""Turning a traced function back into one that Python can call."""

from __future__ import annotations

import ast
import copy
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad.frontend.foreign.expressions import Apply, Described, Operands
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.parameters import default_expressions
from loopgrad.frontend.syntax.source import Definition
from loopgrad.frontend.tracer.merged_values import UNBOUND
from loopgrad.runtime.results import Recipe


def _code(node: Definition, outer_names: Sequence[str], file: str) -> types.CodeType:
    """Compile a definition as if it were inside a function with these variables."""
    bare: Any = copy.copy(node)
    bare.args = copy.copy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    bare.decorator_list = []
    outer: Any = ast.parse(f"def outer({', '.join(outer_names)}): pass")
    is_lambda = isinstance(node, ast.Lambda)
    outer.body[0].body = [ast.copy_location(ast.Expr(bare), bare) if is_lambda else bare]
    code = compile(outer, getattr(node, "file", file), "exec", dont_inherit=True)
    for name in ("outer", getattr(node, "name", "<lambda>")):
        code = next(x for x in code.co_consts if getattr(x, "co_name", None) == name)
    return code


def _maker(closure: Closure, code: types.CodeType) -> Callable[..., types.FunctionType]:
    scope, arguments = closure.original.__globals__, closure.node.args
    keywords = {each.arg for each in arguments.kwonlyargs}
    positional = [name for name in default_expressions(closure.node) if name not in keywords]

    def make(cells: tuple[types.CellType, ...], defaults: dict[str, Any]) -> types.FunctionType:
        given = tuple(defaults.pop(name) for name in positional)
        made = types.FunctionType(code, scope, None, given, cells)
        made.__kwdefaults__ = defaults
        return made

    return make


class WithFunctions(Operands):
    """A function that the traced code has defined takes its variables along, as operands."""

    verb = "give a callback"

    def __init__(self) -> None:
        super().__init__()
        self._cells: dict[object, Recipe] = {}

    def _cell(self, closure: Closure, name: str) -> Recipe:
        assert closure.parent is not None
        if (cell := closure.parent.find(name)) is None:
            outer = self._guards.pin(Closure(closure.node, closure.original))
            return "constant", outer.__closure__[outer.__code__.co_freevars.index(name)]
        if cell not in self._cells:  # It is made before its content, which may refer to it.
            self._classes.append(types.CellType)
            self._cells[cell] = "take", (number := -len(self._classes))
            if (value := cell.get()) is not UNBOUND:
                self._assign(number, {"cell_contents": value})
        return self._cells[cell]

    def _inner_function(self, closure: Closure) -> Recipe:
        frame, outer = closure.parent, closure.original.__code__
        assert frame is not None
        used = {each.id for each in ast.walk(closure.node) if isinstance(each, ast.Name)}
        names = sorted(name for name in used if frame.find(name) or name in outer.co_freevars)
        code = _code(closure.node, names, outer.co_filename)
        cells = tuple(Described(self._cell(closure, name)) for name in code.co_freevars)
        return self._recipe(Apply(_maker(closure, code), (cells, dict(closure.defaults))))

    def _own_recipe(self, value: Any) -> Recipe | None:
        if isinstance(value, Closure) and value.parent is not None:
            return self._inner_function(value)
        if isinstance(value, Partial):
            given = value.function, *value.args
            return self._recipe(Apply(functools.partial, given, value.kwargs))
        if (real := self._guards.pin_wrapper(value)) is not None:
            return "constant", real
        return super()._own_recipe(value)
