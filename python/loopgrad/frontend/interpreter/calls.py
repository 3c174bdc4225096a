"""Calling whatever a program can call, and reading attributes."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import types
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary import objects
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.objects import Foreign
from loopgrad.frontend.control import prelude
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library import native
from loopgrad.frontend.library.callbacks import Vectorized
from loopgrad.frontend.library.native import adopt, materialize
from loopgrad.frontend.recursion.detection import RecursionPlan, Recursions
from loopgrad.frontend.syntax import parameters
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import definition_of, library_of
from loopgrad.frontend.tracer import dispatch, foreign_arrays
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, METHODS
from loopgrad.frontend.tracer.merged_values import Optional
from loopgrad.frontend.tracer.trace import Trace
from loopgrad.frontend.tracer.values import Scalar, Traced, python_type
from loopgrad.frontend.transforms import derivatives, plain_calls
from loopgrad.support import trees

_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# These read their arguments when they are called. The other itertools are lazy.
_EAGER_ITERTOOLS = (
    *(itertools.product, itertools.permutations),
    *(itertools.combinations, itertools.combinations_with_replacement),
)
_FUNCTIONS = (Closure, Partial, Vectorized, staging.Staged, staging.Program)


def _is_users(owner: Any) -> bool:
    return library_of(owner) not in (*objects.LIBRARIES, "loopgrad", "collections", "enum")


def _is_users_object(value: Any) -> bool:
    """Whether it is a real object whose attributes can change, such as a key of a dict."""
    if isinstance(value, types.ModuleType | type) or trees.is_container(value):
        return False
    return isinstance(value, enum.Enum | types.SimpleNamespace) or _is_users(type(value))


def _class_of(value: Traced) -> type:
    return python_type(value) or (value.dtype.type if isinstance(value, Scalar) else np.ndarray)


def _no_attributes() -> CompileError:
    return CompileError("attributes of functions are not supported", "use a global or an argument")


class Calls:
    def __init__(self, trace: Trace, guards: Guards, plan: RecursionPlan) -> None:
        self.trace, self.guards = trace, guards
        self._recursions = Recursions(trace, plan)

    @property
    def is_in_our_code(self) -> bool:
        raise NotImplementedError

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        function = self._callee(function)
        if isinstance(function, Closure):
            default = functools.partial(self._default, function)
            is_real = function.parent is None
            optional = parameters.with_defaults(function.original) if is_real else function.defaults
            arguments = parameters.bind(function.node, args, kwargs, optional, default)
            run = functools.partial(self.run, function)
            if function.is_ours:
                return run(arguments)
            return self._recursions.call(function, arguments, run)
        if isinstance(function, Partial | Vectorized | derivatives.Pullback):
            return function(*args, **kwargs)
        if plain_calls.is_plain(function):
            return plain_calls.call(function, args, kwargs)
        if isinstance(function, staging.Program):
            with self._recursions.transformed():
                return dispatch.TRACERS[type(function)](function, args, kwargs)
        if function is functools.partial:
            return Partial(args[0], tuple(args[1:]), kwargs)
        if function is functools.wraps:
            return prelude.unchanged
        if function is getattr:
            return self._getattr(*args)
        if function is hasattr:
            return self._hasattr(*args)
        if (function is abs or function is len) and len(args) == 1:
            if (found := self.special_method(args[0], function.__name__)) is not NotImplemented:
                return found
        if isinstance(function, type) and issubclass(function, tuple):
            self.guards.assume_outer_names(function.__new__)
        if function is isinstance or function is type:
            self._check_type_test(function, args)
        library = library_of(function)
        is_lazy = library == "itertools" and function not in _EAGER_ITERTOOLS
        with self.trace.early() if is_lazy and function not in FUNCTIONS else nullcontext():
            found = native.call(function, args, kwargs)
        if function is np.asarray or function is np.array:
            return foreign_arrays.as_ndarray(found)
        return adopt(found)

    def _check_type_test(self, function: Any, args: Sequence[Any]) -> None:
        value = args[0].value if args and isinstance(args[0], Optional) else next(iter(args), None)
        if isinstance(value, Traced) and not self.is_in_our_code:
            own = _class_of(value)
            foreign_arrays.check_type_test(
                value,
                lambda kind: (
                    function is isinstance and issubclass(kind, args[1]) == issubclass(own, args[1])
                ),
            )

    def special_method(self, owner: Any, name: str, *args: Any) -> Any:
        """Trace a special method of the user's named tuple or enum, or return NotImplemented."""
        if isinstance(owner, tuple | enum.Enum) and _is_users(kind := type(owner)):
            method = getattr(kind, f"__{name}__", None)
            if isinstance(method, types.FunctionType) and _is_users(method):
                traced = self.guards.member(kind, f".__{name}__", method)
                return self.call(traced, (owner, *args), {})
        return NotImplemented

    def overload(self, name: str, left: Any, *right: Any) -> Any:
        """As `special_method`, for an operator that either operand may define."""
        found = self.special_method(left, name, *right)
        if found is NotImplemented and right:
            return self.special_method(right[0], _REFLECTED.get(name, f"r{name}"), left)
        return found

    def _callee(self, function: Any) -> Any:
        while isinstance(function, staging.Staged):
            function = function._program
        if isinstance(function, Foreign):
            return self.attribute(function, "__call__")
        is_ours = isinstance(function, types.FunctionType) and library_of(function) == "loopgrad"
        if is_ours and not objects.is_known(function):
            return Closure(definition_of(function), function)
        return function

    def _default(self, function: Closure, name: str) -> Any:
        if function.parent is not None:
            return function.defaults[name]
        return self.guards.default(function.original, name)

    # Attributes.

    def _hasattr(self, owner: Any, name: str) -> bool:
        owner = materialize(owner)
        if isinstance(owner, Foreign):
            return self.guards.has(owner._real, name)
        if isinstance(owner, types.ModuleType | type) or _is_users_object(owner):
            return self.guards.has(owner, name)
        if isinstance(owner, _FUNCTIONS):
            raise _no_attributes()
        if isinstance(owner, Traced):
            found = hasattr(_class_of(owner), name)
            if not self.is_in_our_code:
                foreign_arrays.check_type_test(owner, lambda other: hasattr(other, name) == found)
            return found
        return hasattr([] if isinstance(owner, GrownList) else owner, name)

    def _getattr(self, owner: Any, name: str, *default: Any) -> Any:
        if default and not self._hasattr(owner, name):
            return default[0]
        return self.attribute(materialize(owner), name)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, staging.Staged):
            method = getattr(type(owner), name, None)
            if objects.is_known(method):  # Such as `defvjp`, of a function that compiled code made.
                return Partial(method, (owner,), {})
        if isinstance(owner, _FUNCTIONS):
            raise _no_attributes()
        if isinstance(owner, Foreign):
            return self._of_instance(owner, owner._real, name)
        if _is_users_object(owner) or (trees.is_container(owner) and _is_users(type(owner))):
            return self._of_instance(owner, owner, name)
        if isinstance(owner, types.ModuleType | type) and _is_users(owner):
            if not (name.startswith("_") and hasattr(owner, "_fields")):
                return self.guards.member(owner, f".{name}", getattr(owner, name))
        if isinstance(owner, types.ModuleType) and not self.is_in_our_code:
            return self.guards.library_member(owner, name)
        if isinstance(owner, np.generic) and name in METHODS:
            return functools.partial(METHODS[name], owner)
        if isinstance(owner, Traced) and not self.is_in_our_code:
            return foreign_arrays.attribute(owner, name)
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
        is_method = isinstance(found, types.FunctionType | staging.Staged)
        return Partial(member, (owner,), {}) if is_method else member
