"""Calling what is not traced from source: builtins, NumPy, and the methods of built-in types."""

from __future__ import annotations

import functools
import operator
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control import index_tuples, iterators, lists
from loopgrad.frontend.control.instances import is_model
from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.control.references import for_each_key, is_run_time_key
from loopgrad.frontend.library.purity import is_pure
from loopgrad.frontend.library.records import LibraryRecord, adopt_sparse, is_sparse
from loopgrad.frontend.library.registry import call_checked
from loopgrad.frontend.syntax.frames import Closure, Partial
from loopgrad.frontend.syntax.source import library_of
from loopgrad.frontend.tracer import abstract_values, hints, merged_values
from loopgrad.frontend.tracer.complex_values import standing_for
from loopgrad.frontend.tracer.conversions import check_plain, constant_of, to_array
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, METHODS, load_deferred, unsupported
from loopgrad.frontend.tracer.merged_values import Choice, Optional, Poison
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.trace import current, natively, refuse
from loopgrad.frontend.tracer.values import Array, Traced
from loopgrad.support import trees

# These only move values around, so they work on traced ones as they are.
_STRUCTURAL = {tuple, dict, OrderedDict, slice, sorted, frozenset}
_KEEPING_LISTS = ("builtins", "itertools", "_functools", "copy", "collections", "_heapq")
_OPERATORS = {
    getattr(operator, name)
    for name in "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift neg pos "
    "abs invert eq ne lt le gt ge index itemgetter".split()
}


def materialize(value: Any, name: str = "this") -> Any:
    """Make a value ready for use, as opposed to being passed on.

    This refuses a conflict, checks that an optional value is there, and wraps a tensor list.
    """
    if isinstance(value, Poison):
        first, second = value.conflict.first, value.conflict.second
        refuse(
            value.origins,
            f"{name} is {first} or {second}, depending on the path taken at run time",
            hints.for_paths(first, second),
        )
    if isinstance(value, Choice):
        options = abstract_values.show(abstract_values.abstract(value))
        refuse(
            value.origins,
            f"{name} is {options}, depending on the path taken at run time",
            "only compare it with `==`, or return it",
        )
    if isinstance(value, Optional):
        current().b.check(value.present, TypeError, f"{name} is None")
        return materialize(value.value, name)
    if isinstance(value, list | dict | Object | LibraryRecord):
        current().look_at(value)
    return GrownList(value) if merged_values.tensor_list_of(value) else value


def materialize_all(value: Any) -> Any:
    """As `materialize`, for the items of tuples and lists too. The result may be a copy."""
    value = materialize(value)
    if is_model(value) and value.real_class.ORIGINAL is deque:
        value = materialize(value.read("_items"))
    return type(value)(map(materialize_all, value)) if type(value) in (list, tuple) else value


def adopt(value: Any) -> Any:
    """The result of running real Python or NumPy code, as a value of the trace."""
    if isinstance(value, np.ndarray):
        return to_array(value)
    if is_sparse(value):
        value = adopt_sparse(value)
    if isinstance(value, Iterator):
        return iterators.drained(map(adopt, value))
    if trees.is_container(value) and not current().known_container(value):
        if any(isinstance(value[key], np.ndarray) for key in trees.keys(value)):
            value = trees.map_leaves(adopt, value)
    return current().register(value)


def _passes_values_on(function: Any) -> bool:
    """Whether a function takes its arguments without `materialize`, so they may be optional."""
    is_tuple_class = isinstance(function, type) and hasattr(function, "_fields")
    return is_tuple_class or staging.is_native(function) or function in (isinstance, slice)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Traced) or not callable(function):
        raise CompileError(
            "this is not a function that compiled code can call",
            "index with `[...]`, and read an attribute such as `.shape` without `()`",
        )
    if function.__hash__ is None and not isinstance(function, type):
        # A callable object, such as a polynomial.
        load_deferred()
        return _call_on_constants(function, [*map(materialize_all, args)], kwargs)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, list | dict):
        name = function.__name__
        if name == "get" and args and is_run_time_key(owner, args[0]):
            get = functools.partial(lists.call_method, owner, name, kwargs={})
            return for_each_key(owner, args[0], lambda key: get([key]), lambda: (*args, None)[1])
        passes_on = name in ("append", "insert", "setdefault", "get", "pop")
        return lists.call_method(
            owner, name, args if passes_on else [*map(materialize, args)], kwargs
        )
    if _passes_values_on(function):
        return FUNCTIONS.get(function, function)(*args, **kwargs)
    if library_of(function) in _KEEPING_LISTS:
        # These may give back or change the lists inside their arguments, which must not be copied.
        return _call_library(function, [*map(materialize, args)], kwargs)
    kwargs = {name: materialize_all(value) for name, value in kwargs.items()}
    return _call_library(function, [*map(materialize_all, args)], kwargs)


def _call_library(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner = getattr(function, "__self__", None)
    if args and isinstance(args[0], LibraryRecord) and function in args[0].FUNCTIONS:
        return call_checked(function, args[0].FUNCTIONS[function], *args, **kwargs)
    if isinstance(function, np.ufunc):
        return METHODS["__array_ufunc__"](function, "__call__", *args, **kwargs)
    if isinstance(owner, np.ufunc):
        return METHODS["__array_ufunc__"](owner, function.__name__, *args, **kwargs)
    if function in FUNCTIONS:
        return FUNCTIONS[function](*args, **kwargs)
    if (nest := index_tuples.as_nest(function, args, kwargs)) is not None:
        return nest
    if (
        isinstance(function, functools.partial | operator.itemgetter)  # A partial is our method.
        or (isinstance(function, type) and issubclass(function, BaseException))
        or isinstance(owner, tuple | str | frozenset | range | slice | np.dtype)
        or (isinstance(owner, type) and function.__name__ in ("fromkeys", "_make", "from_iterable"))
        or function in _STRUCTURAL
        or function in _OPERATORS
        or library_of(function) == "itertools"
    ):
        return natively(function, *args, **kwargs)
    if isinstance(function, types.MethodType) and function.__func__ in FUNCTIONS:
        return FUNCTIONS[function.__func__](owner, *args, **kwargs)
    if load_deferred(getattr(function, "__func__", function)):
        return _call_library(function, args, kwargs)
    return _call_on_constants(function, args, kwargs)


def _call_on_constants(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run a pure library function that has no traced version, if its arguments are all known.

    A callable object, such as a spline, is traced by its class's `__call__` if they are not.
    """
    if (traced := FUNCTIONS.get(type(function).__call__)) and not are_known((args, kwargs)):
        return traced(function, *args, **kwargs)
    error = unsupported(function)
    if not is_pure(function):
        raise error
    return fold(function, args, kwargs, error)


def are_known(tree: Any) -> bool:
    """Whether all the leaves are constants."""
    return not any(
        isinstance(leaf, GrownList | IndexedIterable | staging.Native)
        or (isinstance(leaf, Traced) and constant_of(leaf) is None)
        for leaf in trees.leaves(tree)
    )


def known(value: Any, error: CompileError) -> Any:
    """The constant value of a leaf. Refuse with `error` if it is known only at run time."""
    if not isinstance(value, Traced | GrownList):
        return value
    found = constant_of(value)
    if found is None and isinstance(value, Traced):
        from loopgrad.frontend.library import computed_constants  # Few programs need it.

        found = computed_constants.value_of(value, error)
    if found is None:
        refuse(getattr(value, "origins", None), error.message, error.hint or "")
    return found


def on_constants(function: Any, error: CompileError) -> Callable[..., Any]:
    """The user's function, for a library to call with real values. It is traced, so its globals
    are guarded. Refuse with `error` unless its result is known.
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = trees.map_leaves(
            lambda leaf: to_array(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs)
        )
        found = current().call(function, args, kwargs)
        return trees.map_leaves(lambda leaf: known(leaf, error), found)

    return run


def fold(function: Any, args: Sequence[Any], kwargs: dict[str, Any], error: CompileError) -> Any:
    """Run a function now, on real values. Refuse with `error` unless they are all known."""
    arrays: list[tuple[Array, Any]] = []

    def real(value: Any) -> Any:
        if isinstance(value, LibraryRecord):
            return value.constant(error)
        if trees.is_container(value):
            keys = trees.keys(value)
            return trees.build(type(value), keys, [real(value[key]) for key in keys])
        if isinstance(value, Closure | Partial):
            return on_constants(value, error)
        found = known(value, error)
        if isinstance(value, Array):
            arrays.append((value, found := found.copy()))
        return found

    def traced(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            check_plain(leaf)
            for array, data in arrays:
                if np.may_share_memory(leaf, data):
                    return standing_for(array, to_array(leaf))
        return leaf

    real_args, real_kwargs = real((list(args), kwargs))
    before = [data.tobytes() for _, data in arrays]
    result = natively(function, *real_args, **real_kwargs)
    for (array, data), content in zip(arrays, before, strict=True):
        if data.tobytes() != content:  # Such as `out`.
            array[...] = data
    return trees.map_leaves(traced, result)
