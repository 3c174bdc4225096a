"""Calling whatever a program can call, and reading attributes."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import types
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import _programs, _tree
from loopgrad.errors import CompileError
from loopgrad.frontend import derivatives, forms, guards, imported
from loopgrad.frontend.forms import Optional, Poison
from loopgrad.frontend.frames import Closure, Partial
from loopgrad.frontend.guards import Foreign, Guards
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.source import definition_of
from loopgrad.frontend.trace import Trace, current, refuse
from loopgrad.frontend.values import (
    FUNCTIONS,
    METHODS,
    Array,
    Traced,
    constant_of,
    new_array,
    to_ir,
    unsupported,
)

_MUTATORS = set(
    "append extend insert pop remove clear sort reverse update setdefault popitem".split()
)
# These only move values around, so they work on traced ones as they are.
_STRUCTURAL = {tuple, dict, OrderedDict, slice, sorted, str, set, frozenset, callable}
_CONSTANT_ONLY = {complex, bin, hex, ord, chr, repr, issubclass}
# NumPy's functions that read the world, or whose result is not decided by their arguments.
_IMPURE = ("load", "save", "from", "genfrom", "set", "get", "memmap", "ndarray", "info", "show")


def solid(value: Any, name: str = "this") -> Any:
    """A value that is about to be used, rather than passed on."""
    if isinstance(value, Poison):
        conflict = value.conflict
        refuse(
            value.origins,
            f"{name} is {conflict.first} or {conflict.second}, depending on the path taken at run time",
            "give it the same shape and kind on every path, also when a loop does not run",
        )
    if isinstance(value, Optional):
        current().b.check(value.present, TypeError, f"{name} is None")
        return solid(value.value, name)
    if type(value) in (list, dict):
        current().look_at(value)
        return GrownList(value) if forms.rows_of(value) else value
    return value


def _all_solid(value: Any) -> Any:
    """As `solid`, for the items of tuples and lists too."""
    value = solid(value)
    if type(value) in (list, tuple) and any(
        isinstance(x, Optional | Poison | list | tuple) for x in value
    ):
        return type(value)(map(_all_solid, value))
    return value


def adopt(value: Any) -> Any:
    """The result of running real Python or NumPy code, as a value of the trace."""
    if isinstance(value, np.ndarray):
        return new_array(to_ir(value))
    if isinstance(value, tuple | list) and any(isinstance(item, np.ndarray) for item in value):
        value = _tree.map_leaves(adopt, value)
    return current().register(value)


def _signature(node: ast.FunctionDef | ast.Lambda) -> inspect.Signature:
    listed, parameter = node.args, inspect.Parameter
    kinds = [
        (listed.posonlyargs, parameter.POSITIONAL_ONLY),
        (listed.args, parameter.POSITIONAL_OR_KEYWORD),
        ([listed.vararg] if listed.vararg else [], parameter.VAR_POSITIONAL),
        (listed.kwonlyargs, parameter.KEYWORD_ONLY),
        ([listed.kwarg] if listed.kwarg else [], parameter.VAR_KEYWORD),
    ]
    optional = default_expressions(node)
    return inspect.Signature(
        [
            parameter(each.arg, kind, default=None if each.arg in optional else parameter.empty)
            for names, kind in kinds
            for each in names
        ]
    )


def default_expressions(node: ast.FunctionDef | ast.Lambda) -> dict[str, ast.expr]:
    listed = node.args
    positional = [*listed.posonlyargs, *listed.args][::-1]
    pairs = [*zip(positional, listed.defaults[::-1], strict=False)][::-1]
    pairs += [(name, x) for name, x in zip(listed.kwonlyargs, listed.kw_defaults, strict=True) if x]
    return {name.arg: expression for name, expression in pairs}


class Calls:
    def __init__(self, trace: Trace, outside: Guards) -> None:
        self.trace, self.guards = trace, outside

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _default(self, function: Closure, name: str) -> Any:
        if function.parent is not None:
            return function.defaults[name]
        real = function.original
        if name in (real.__kwdefaults__ or {}):
            return self.guards.member(
                real, f".__kwdefaults__[{name!r}]", (real.__kwdefaults__ or {})[name]
            )
        back = real.__code__.co_varnames.index(name) - real.__code__.co_argcount
        return self.guards.member(real, f".__defaults__[{back}]", (real.__defaults__ or ())[back])

    def _bind(
        self, function: Closure, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        listed = function.node.args
        plain = not (
            kwargs or listed.posonlyargs or listed.vararg or listed.kwonlyargs or listed.kwarg
        )
        if plain and len(args) == len(listed.args):
            return {each.arg: value for each, value in zip(listed.args, args, strict=True)}
        try:
            bound = _signature(function.node).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.name}(): {error}") from None
        missing = default_expressions(function.node).keys() - bound.arguments.keys()
        bound.apply_defaults()
        return self.trace.register(
            bound.arguments | {name: self._default(function, name) for name in sorted(missing)}
        )  # type: ignore[no-any-return]

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, _programs.Staged):
            function = function._program
        if isinstance(function, Foreign):
            function = self.attribute(function, "__call__")
        if isinstance(function, types.FunctionType) and not guards.is_known(function):
            if guards.library_of(function) == "loopgrad":
                function = Closure(definition_of(function), function)
        if isinstance(function, Closure):
            return self.run(function, self._bind(function, args, kwargs))
        if isinstance(function, Partial | derivatives.Pullback):
            return function(*args, **kwargs)
        if isinstance(function, _programs.MlirFunction):
            return imported.call(function, args, kwargs)
        if isinstance(function, _programs.PROGRAMS):
            return derivatives.call(function, args, kwargs)
        if function is functools.partial:
            return Partial(args[0], tuple(args[1:]), kwargs)
        if function is getattr:
            return self._getattr(*args)
        return adopt(self._call_native(function, args, kwargs))

    def _call_native(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        owner = getattr(function, "__self__", None)
        if type(owner) in (list, dict, OrderedDict):
            if function.__name__ in _MUTATORS:
                self.trace.mutate(owner)
            passes_on = function.__name__ in ("append", "insert", "setdefault", "get")
            return function(*(args if passes_on else map(solid, args)), **kwargs)
        is_tuple_class = (
            isinstance(function, type) and issubclass(function, tuple) and function is not tuple
        )
        if is_tuple_class or isinstance(owner, GrownList) or function in _programs.NATIVE:
            return function(*args, **kwargs)
        if function in (copy.copy, copy.deepcopy):
            return self._copy(solid(args[0]), deep=function is copy.deepcopy)
        args, kwargs = [_all_solid(x) for x in args], {k: _all_solid(x) for k, x in kwargs.items()}
        if isinstance(function, np.ufunc):
            return METHODS["__array_ufunc__"](function, "__call__", *args, **kwargs)
        if isinstance(owner, np.ufunc):
            return METHODS["__array_ufunc__"](owner, function.__name__, *args, **kwargs)
        if function in FUNCTIONS:
            return FUNCTIONS[function](*args, **kwargs)
        is_error = isinstance(function, type) and issubclass(function, BaseException)
        is_method = isinstance(owner, tuple | str | frozenset | range | np.dtype) or isinstance(
            function, functools.partial
        )
        if (
            is_error
            or is_method
            or function in _STRUCTURAL
            or guards.library_of(function) in ("_operator", "itertools")
        ):
            return function(*args, **kwargs)
        return self._call_on_constants(function, args, kwargs)

    def _copy(self, value: Any, *, deep: bool) -> Any:
        if deep and _tree.is_container(value):
            return _tree.map_leaves(lambda leaf: self._copy(solid(leaf), deep=True), value)
        return value.copy() if isinstance(value, Array | list | dict | GrownList) else value

    def _call_on_constants(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run a pure library function that has no traced form, if its arguments are all known."""
        module, name = (
            getattr(function, "__module__", None) or "",
            getattr(function, "__name__", ""),
        )
        owner = getattr(function, "__self__", None)
        pure = guards.library_of(function) in ("numpy", "math") or function in _CONSTANT_ONLY
        impure = (
            "random" in module or name.startswith(_IMPURE) or "random" in type(owner).__module__
        )
        if impure or not (pure or isinstance(owner, int | float | np.generic)):
            raise unsupported(function)
        arrays = []

        def real(value: Any) -> Any:
            if not isinstance(value, Traced | GrownList):
                return value
            found = constant_of(value)
            if found is None:
                error = unsupported(function)
                refuse(getattr(value, "origins", None), error.message, error.hint or "")
            arrays.append(value)
            found.flags.writeable = False
            return found

        real_args, real_kwargs = _tree.map_leaves(real, (list(args), kwargs))
        result = function(*real_args, **real_kwargs)
        if isinstance(result, np.ndarray) and arrays and not result.flags.owndata:
            return arrays[0].detached(to_ir(result))
        return result

    def _getattr(self, owner: Any, name: str, *default: Any) -> Any:
        if default and isinstance(owner, Foreign) and not hasattr(owner._real, name):
            self.guards.member(owner._real, f".__dir__().count({name!r})", 0)
            return default[0]
        return self.attribute(solid(owner), name)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Foreign):
            real = owner._real
            found = inspect.getattr_static(type(real), name, None)
            if isinstance(found, property):
                return self.call(self.guards.member(found, ".fget", found.fget), (owner,), {})
            return self.guards.member(real, f".{name}", getattr(real, name))
        if isinstance(owner, types.ModuleType | type) and guards.library_of(owner) not in (
            *guards.LIBRARIES,
            "loopgrad",
        ):
            return self.guards.member(owner, f".{name}", getattr(owner, name))
        if isinstance(owner, Closure | Partial) or (isinstance(owner, _programs.PROGRAMS)):
            raise CompileError(
                "attributes of functions are not supported", "use a global or an argument"
            )
        if isinstance(owner, np.generic) and name in METHODS:
            return functools.partial(METHODS[name], owner)
        return getattr(owner, name)
