"""Calling whatever a program can call, and reading attributes."""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import _programs, _tree
from loopgrad.errors import CompileError
from loopgrad.frontend import (
    derivatives,
    guards,
    native,
    parameters,
    plain_calls,
    prelude,
    programs,
)
from loopgrad.frontend.frames import Closure, Partial
from loopgrad.frontend.guards import Foreign, Guards
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.native import adopt, solid
from loopgrad.frontend.recursion import Plan, Recursions
from loopgrad.frontend.source import definition_of, library_of
from loopgrad.frontend.trace import Trace
from loopgrad.frontend.values import METHODS, Scalar, Traced, python_type


def _is_users(owner: Any) -> bool:
    return library_of(owner) not in (*guards.LIBRARIES, "loopgrad", "collections", "enum")


class Calls:
    def __init__(self, trace: Trace, outside: Guards, plan: Plan) -> None:
        self.trace, self.guards = trace, outside
        self._recursions = Recursions(trace, plan)

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        function = self._callee(function)
        if isinstance(function, Closure):
            default = functools.partial(self._default, function)
            arguments = parameters.bind(function.node, args, kwargs, default)
            run = functools.partial(self.run, function)
            if function.is_ours:
                return run(arguments)
            return self._recursions.call(function, arguments, run)
        if isinstance(function, Partial | derivatives.Pullback):
            return function(*args, **kwargs)
        if plain_calls.is_plain(function):
            return plain_calls.call(function, args, kwargs)
        if isinstance(function, _programs.Program):
            with self._recursions.transformed():
                return programs.TRACERS[type(function)](function, args, kwargs)
        if function is functools.partial:
            return Partial(args[0], tuple(args[1:]), kwargs)
        if function is functools.wraps:
            return prelude.unchanged
        if function is getattr:
            return self._getattr(*args)
        if function is hasattr:
            return self._hasattr(*args)
        return adopt(native.call(function, args, kwargs))

    def _callee(self, function: Any) -> Any:
        while isinstance(function, _programs.Staged):
            function = function._program
        if isinstance(function, Foreign):
            return self.attribute(function, "__call__")
        is_ours = isinstance(function, types.FunctionType) and library_of(function) == "loopgrad"
        if is_ours and not guards.is_known(function):
            return Closure(definition_of(function), function)
        return function

    def _default(self, function: Closure, name: str) -> Any:
        if function.parent is not None:
            return function.defaults[name]
        real = function.original
        keywords, positional = real.__kwdefaults__ or {}, real.__defaults__ or ()
        if name in keywords:
            return self.guards.member(real, f".__kwdefaults__[{name!r}]", keywords[name])
        back = real.__code__.co_varnames.index(name) - real.__code__.co_argcount
        return self.guards.member(real, f".__defaults__[{back}]", positional[back])

    # Attributes.

    def _hasattr(self, owner: Any, name: str) -> bool:
        owner = solid(owner)
        if isinstance(owner, Foreign):
            return self.guards.has(owner._real, name)
        if isinstance(owner, Traced):
            kind = python_type(owner) or (
                owner.dtype.type if isinstance(owner, Scalar) else np.ndarray
            )
            return hasattr(kind, name)
        return hasattr([] if isinstance(owner, GrownList) else owner, name)

    def _getattr(self, owner: Any, name: str, *default: Any) -> Any:
        if default and not self._hasattr(owner, name):
            return default[0]
        return self.attribute(solid(owner), name)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _programs.Staged):
            method = getattr(type(owner), name, None)
            if guards.is_known(method):  # Such as `defvjp`, of a function that compiled code made.
                return Partial(method, (owner,), {})
        if isinstance(owner, (Closure, Partial, _programs.Staged, _programs.Program)):
            raise CompileError(
                "attributes of functions are not supported", "use a global or an argument"
            )
        if isinstance(owner, Foreign):
            return self._of_instance(owner, owner._real, name)
        if isinstance(owner, enum.Enum) or (_tree.is_container(owner) and _is_users(type(owner))):
            return self._of_instance(owner, owner, name)
        if isinstance(owner, types.ModuleType | type) and _is_users(owner):
            if not (name.startswith("_") and hasattr(owner, "_fields")):
                return self.guards.member(owner, f".{name}", getattr(owner, name))
        if isinstance(owner, np.generic) and name in METHODS:
            return functools.partial(METHODS[name], owner)
        return getattr(owner.target if isinstance(owner, GrownList) else owner, name)

    def _of_instance(self, owner: Any, real: Any, name: str) -> Any:
        """An attribute of an object of the user's own class, whose methods are traced."""
        kind = type(real)
        found = inspect.getattr_static(kind, name, None)
        if isinstance(found, property):
            return self.call(self.guards.member(kind, f".{name}.fget", found.fget), (owner,), {})
        if not isinstance(owner, tuple):
            return self.guards.member(real, f".{name}", getattr(real, name))
        if name in kind._fields or name.startswith("_") or hasattr(tuple, name):
            return getattr(owner, name)
        member = self.guards.member(kind, f".{name}", getattr(kind, name))
        is_method = isinstance(found, types.FunctionType | _programs.Staged)
        return Partial(member, (owner,), {}) if is_method else member
