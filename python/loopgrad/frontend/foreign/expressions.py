"""Describing a call of Python, with traced values among its arguments, for the run to make."""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable, Iterator, MappingView, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.recipes import Recipes
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.tracer import objects
from loopgrad.frontend.tracer.complex_values import ComplexArray, as_pairs
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir.diff import foreign
from loopgrad.ir.types import is_tensor
from loopgrad.runtime.foreign import expressions
from loopgrad.runtime.foreign.expressions import Expression
from loopgrad.runtime.results import Outcome, Recipe

_COPIES_OBJECTS = frozenset([object()])  # A member of `Trace.static`, which outlives a restart.


@dataclass(eq=False)
class Global:
    """What a name such as "sys:stdout" refers to when the code runs."""

    name: str


@dataclass(eq=False)
class Apply:
    """The result of a call that is made when the code runs."""

    function: Any
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Described:
    """A value whose operands have been collected."""

    recipe: Recipe


def by_name(value: Any) -> Any:
    """A library's function or class, in a form that an artifact can store if there is one."""
    module, path = getattr(value, "__module__", None) or "builtins", value.__qualname__
    found: Any = None if module == "__main__" else sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return Global(f"{module}:{path}") if found is value else value


class Linkage:
    """What the foreign calls of one trace need from outside the compiled code."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.callbacks: dict[str, Callable[..., Any]] = {}
        self.new_resource = itertools.count().__next__
        """Gives a number for something that the run opens and closes, such as a progress bar."""
        self.is_silent = False
        self.lent: list[Foreign] = []
        """The objects that Python gets as they are. The trace must not change them."""

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()

    def add_callback(self, function: Callable[..., Any], refusal: CompileError) -> str:
        """Returns its name. `refusal` is the error in an export."""
        if current().is_exported:
            raise refusal
        self.callbacks[name := f"callback.{len(self.callbacks)}"] = function
        return name


_active: list[Linkage] = []


def linkage() -> Linkage:
    return _active[-1]


def check_lent() -> None:
    """Call at a trace's end. A loop may change an object further down than where it is lent."""
    for each in linkage().lent:
        if any(slot.last_write > 0 for slot in objects.slots_of_objects([each])):
            prefer_static(_COPIES_OBJECTS)
            raise CompileError(
                f"compiled code changes {each._shown}, which it also gives to Python",
                "give Python the arrays and numbers that the object holds instead",
            )


class Operands(Recipes):
    """Collects the operands of a foreign call, and the recipes for what they stand for."""

    verb = "show"

    def __init__(self) -> None:
        super().__init__(linkage().guards, 0)
        self._copies: dict[int, Any] = {}

    def described(self, value: Any) -> Described:
        return Described(self._recipe(value, "this"))

    def outcome(self, value: Any) -> Outcome:
        result = self._recipe(value, "this")
        return Outcome(result, len(self.outputs), 0, (), (), (), self._classes, self._assigned)

    def expression(self, value: Any) -> Expression:
        outcome = self.outcome(value)
        return Expression([element.name for element in self.elements], outcome)

    def _array(self, value: Array) -> Recipe:
        if isinstance(value, ComplexArray):
            return "complex", self._output(as_pairs(value).read(), value.real.element)
        number = self._output(content := value.read(), value.element)
        return ("take", number) if is_tensor(content) else ("array", number, value.dtype.name)

    def _outer_object(self, proxy: Foreign) -> Recipe:
        """Python gets the real object, or a copy if the trace has changed it."""
        if id(proxy) not in self._copies:
            is_copied = _COPIES_OBJECTS <= current().static
            self._copies[id(proxy)] = proxy.snapshot() if is_copied else objects.as_tree(proxy)
        if (copy := self._copies[id(proxy)]) is not proxy:
            return self._recipe(copy)
        linkage().lent.append(proxy)
        return "constant", self._guards.pin(proxy)

    def _own_recipe(self, value: Any) -> Recipe | None:
        if isinstance(value, Described):
            return value.recipe
        if isinstance(value, Global):
            return "global", value.name
        if isinstance(value, Apply):
            kwargs = "group", dict, [*value.kwargs], [*map(self._recipe, value.kwargs.values())]
            return "apply", self._recipe(value.function), self._recipe(tuple(value.args)), kwargs
        if isinstance(value, Foreign):
            return self._outer_object(value)
        if isinstance(value, GrownList):
            return self._recipe(value.target)
        if isinstance(value, tuple) and type(value) is not tuple and not current().is_exported:
            return self._recipe(Apply(tuple.__new__, (type(value), tuple(value))))  # Its methods.
        if isinstance(value, MappingView):
            method = getattr(dict, type(value).__name__.rpartition("_")[2])
            return self._recipe(Apply(by_name(method), [dict(value.mapping)]))  # type: ignore[attr-defined]
        if isinstance(value, BaseException):
            if isinstance(type(value).__init__, types.FunctionType):  # It has run already.
                return self._recipe(Apply(type(value).__new__, (type(value), *value.args)))
            return self._recipe(Apply(type(value), value.args))
        if isinstance(value, slice):
            return self._recipe(Apply(slice, (value.start, value.stop, value.step)))
        if isinstance(value, type) and (named := by_name(value)) is not value:
            return self._recipe(named)
        if isinstance(value, frozenset):  # The trace keeps a set as one.
            return self._recipe(Apply(set, [tuple(value)]))
        return ("constant", value) if isinstance(value, np.ndarray) else None

    def _refusal(self, value: Any, name: str) -> CompileError:
        return CompileError(
            f"compiled code cannot {self.verb} {getattr(value, '_shown', 'this kind of object')}",
            "use numbers, arrays and strings, and tuples, lists, dicts and objects that hold them",
        )


def call(
    resolver: Callable[..., Any],
    expression: Expression,
    operands: Sequence[ir.Value],
    **options: Any,
) -> list[ir.Value]:
    """Emit a foreign call of what a resolver of `runtime.foreign` makes of an expression."""
    try:
        config, target = [expression.encoded()], by_name(resolver).name
    except TypeError as error:
        refusal = CompileError(
            f"an artifact cannot give Python {error}",
            "show only numbers, arrays and strings, on a standard stream or a named logger",
        )
        config, target = [], linkage().add_callback(resolver(expression), refusal)
    return foreign.call(current().b, target, operands, config=config, **options)


def output(function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Have Python call a function at this point, once for each forward execution."""
    if not linkage().is_silent:
        operands = Operands()
        expression = operands.expression(Apply(function, args, kwargs))
        call(expressions.evaluate, expression, operands.outputs, effect="output")


@staging.native
def silently(function: Any, /, *args: Any) -> Any:
    """Trace a call without its output."""
    own = linkage()
    before, own.is_silent = own.is_silent, True
    try:
        return current().call(function, args, {})
    finally:
        own.is_silent = before
