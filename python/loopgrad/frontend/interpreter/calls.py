"""Calling whatever a program can call."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary import objects
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.control import generators, prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.exceptions import Catching
from loopgrad.frontend.control.references import for_each_object
from loopgrad.frontend.foreign import strings
from loopgrad.frontend.interpreter import memoized
from loopgrad.frontend.interpreter.attributes import Super, class_of
from loopgrad.frontend.interpreter.mutation import Mutation
from loopgrad.frontend.library import native
from loopgrad.frontend.library.callbacks import Vectorized
from loopgrad.frontend.library.native import adopt
from loopgrad.frontend.recursion.detection import RecursionPlan, Recursions
from loopgrad.frontend.syntax import parameters
from loopgrad.frontend.syntax.frames import Closure, Frame, Partial, is_generator
from loopgrad.frontend.syntax.source import definition_of, library_of
from loopgrad.frontend.tracer import dispatch, foreign_arrays
from loopgrad.frontend.tracer.complex_values import may_be_real
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.merged_values import Optional
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.trace import Origins, Trace
from loopgrad.frontend.tracer.values import Traced, python_scalar
from loopgrad.frontend.transforms import derivatives, plain_calls
from loopgrad.support.attributes import is_plain_class

# These read their arguments when they are called. The other itertools are lazy.
_EAGER_ITERTOOLS = (
    *(itertools.product, itertools.permutations),
    *(itertools.combinations, itertools.combinations_with_replacement),
)
# The builtins that call a special method of their first argument.
_SPECIAL = {
    each: each.__name__
    for each in (abs, len, float, int, round, divmod, pow, reversed, iter, repr, complex)
}
_TYPE_TESTS = (isinstance, type, callable)


def _call_on_text(function: Any, library: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a method of strings, or a part of tqdm. Otherwise NotImplemented."""
    if library == "tqdm":
        from loopgrad.frontend.foreign import progress

        return progress.call(function, args, kwargs)
    if strings.is_method(function):
        return strings.call_method(function.__self__, function.__name__, *args, **kwargs)
    if strings.is_rounding(function, args):
        return strings.reading(function, *args)
    strings.require_known(function, args)
    return NotImplemented


class Calls(Mutation):
    frame: Frame

    def __init__(self, trace: Trace, guards: Guards, plan: RecursionPlan) -> None:
        super().__init__(trace, guards)
        self._recursions = Recursions(trace, plan)
        self.catching = Catching(lambda: self.frame)
        self._builtins: dict[Any, Callable[..., Any]] = {
            getattr: self.getattr,
            hasattr: self.hasattr,
            setattr: self.setattr,
            delattr: self.setattr,
            vars: self.vars,
            super: Super,
            object.__setattr__: self.set_plainly,
            object.__delattr__: self.set_plainly,
            object.__init__: self.initialize_object,
            types.SimpleNamespace.__init__: self.initialize_namespace,
        }

    def truth_of(self, value: Any) -> tuple[ir.Value, Origins]:
        raise NotImplementedError

    def run(self, function: Closure, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def generator(self, function: Closure, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if memoized.is_memoized(function):
            return memoized.call(self.guards, function, args, kwargs)
        function = self._callee(function)
        if isinstance(function, Closure):
            default = functools.partial(self._default, function)
            is_real = function.parent is None
            optional = parameters.with_defaults(function.original) if is_real else function.defaults
            arguments = parameters.bind(function.node, args, kwargs, optional, default)
            if is_generator(function.node):
                return self.generator(function, arguments)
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
                return dispatch.tracer_for(type(function))(function, args, kwargs)
        if function is functools.partial:
            return Partial(args[0], tuple(args[1:]), kwargs)
        if function is functools.wraps:
            return prelude.unchanged
        if isinstance(function, type | types.BuiltinFunctionType | types.WrapperDescriptorType):
            if (found := self._call_on_objects(function, args, kwargs)) is not NotImplemented:
                return found
        if isinstance(function, type) and issubclass(function, tuple):
            self.guards.assume_outer_names(function.__new__)
        if function is isinstance or function is type:
            self._check_type_test(function, args)
        library = library_of(function)
        if (found := _call_on_text(function, library, args, kwargs)) is not NotImplemented:
            return found
        is_lazy = library == "itertools" and function not in _EAGER_ITERTOOLS
        if library in ("builtins", "itertools") and generators.has_generator(args):
            if function in generators.LAZY_VERSIONS:
                return self.call(generators.LAZY_VERSIONS[function], args, kwargs)
            if is_lazy:
                raise CompileError(
                    f"itertools.{function.__name__} is not supported on a generator",
                    "write it as a loop, or keep the generator's items with `list(...)`",
                )
        with self.trace.early() if is_lazy and function not in FUNCTIONS else nullcontext():
            found = self._call_natively(function, args, kwargs)
        if function is np.asarray or function is np.array:
            return foreign_arrays.as_ndarray(found)
        return adopt(found)

    def _call_natively(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        bound = function.args if isinstance(function, functools.partial) else ()
        if any(map(may_be_real, (*bound, *args, *kwargs.values()))) and not self.is_in_our_code:
            from loopgrad.frontend.library.complex_numbers import varying_types

            return varying_types.call(
                functools.partial(native.call, function), function, args, kwargs
            )
        return native.call(function, args, kwargs)

    def _call_on_objects(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call a class or a builtin that makes or takes an object. Otherwise NotImplemented."""
        if function in self._builtins:
            return self._builtins[function](*args, **kwargs)
        if is_plain_class(function) and not objects.is_known(function):
            if function.__name__ == "ShapeDtypeStruct" and library_of(function) == "jax":
                raise CompileError(
                    "a jax.ShapeDtypeStruct cannot be made in compiled code",
                    "use `lg.ShapeDtypeStruct(shape, dtype)`",
                )
            return self.instantiate(function, args, kwargs)
        if isinstance(function, type) and issubclass(function, BaseException):
            return self.make_exception(function, args, kwargs)
        if function.__name__ == "__init__" and issubclass(function.__objclass__, BaseException):
            args[0].write("args", tuple(args[1:]))
            return None
        first = next(iter(args), None)
        if isinstance(first, Optional) and isinstance(first.value, Reference):
            if function in _TYPE_TESTS:
                arms = [
                    functools.partial(self.call, function, (each, *args[1:]), kwargs)
                    for each in (first.value, None)
                ]
                return branch(first.present, None, arms)
        if isinstance(first, Reference) and function in _TYPE_TESTS:
            return for_each_object(first, lambda x: self.call(function, (x, *args[1:]), kwargs))
        if isinstance(first, Object | Reference) and function is bool:
            return python_scalar(*self.truth_of(first))
        if function in _SPECIAL and args and not kwargs:
            return self.special_method(first, _SPECIAL[function], *args[1:])
        return NotImplemented

    def _check_type_test(self, function: Any, args: Sequence[Any]) -> None:
        value = args[0].value if args and isinstance(args[0], Optional) else next(iter(args), None)
        if isinstance(value, Traced) and not self.is_in_our_code:
            own = class_of(value)
            foreign_arrays.check_type_test(
                value,
                lambda kind: (
                    function is isinstance and issubclass(kind, args[1]) == issubclass(own, args[1])
                ),
            )

    def _callee(self, function: Any) -> Any:
        while isinstance(function, staging.Staged):
            function = function._program
        if isinstance(function, Object) and library_of(function.real_class) == "numba":
            if not self.hasattr(function, "py_func"):
                raise CompileError(
                    "of Numba's functions, only those under `@njit` or `@jit` can be compiled",
                    "write it with NumPy's array operations, or as a loop under `@njit`",
                )
            return self.attribute(function, "py_func")
        if isinstance(function, Object | Reference):
            return self.attribute(function, "__call__")
        is_ours = isinstance(function, types.FunctionType) and library_of(function) == "loopgrad"
        if is_ours and not objects.is_known(function):
            return Closure(definition_of(function), function)
        return function

    def _default(self, function: Closure, name: str) -> Any:
        if function.parent is not None:
            return function.defaults[name]
        return self.guards.default(function.original, name)
