"""Registering the traced forms of NumPy's functions, and reading their arguments."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from mlir import ir
from numpy.lib.array_utils import normalize_axis_tuple

from loopgrad import _tree
from loopgrad.errors import CompileError
from loopgrad.frontend.numpy_library import routines
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import (
    FUNCTIONS,
    METHODS,
    Array,
    Traced,
    asarray,
    constant_of,
    dtype_of,
    element_for,
    from_index,
    is_scalar,
    new_array,
    python_type,
    to_extent,
    to_ir,
    wrap,
)
from loopgrad.ir.index import Index
from loopgrad.ops import elementwise, layout, scalar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLAIN = (int, float, str, range, type, type(None), np.generic, np.dtype, np.ndarray)

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and the like. Each takes the ufunc first."""


def provides(
    *originals: Any,
    method: str | None = None,
    ufunc_method: str | None = None,
    out: bool = False,
    fold: bool = True,
    c_order: bool = False,
) -> Callable[[_Function], _Function]:
    """Trace these functions, and a method of arrays or of ufuncs, with the decorated one.

    Its parameters are those of NumPy's that it supports, in NumPy's order and with NumPy's names. A
    call with any other is refused. With `out`, the keyword of that name is handled here.

    With `fold`, a call on Python values alone goes to NumPy, so that `np.prod(x.shape)` is a
    constant. Turn it off where the result can be much larger than the arguments.

    Unless `c_order` is set, a new result is known to be in C order only if the arguments are.
    """

    def register(function: _Function) -> _Function:
        def call(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            leaves = _tree.leaves((args, kwargs))
            if fold and original and all(isinstance(leaf, _PLAIN) for leaf in leaves):
                return original(*args, **kwargs)
            target = kwargs.pop("out", None) if out else None
            start = current().tick()
            result = call_checked(name, function, *args, **kwargs)
            if not (c_order or all(x.row_major for x in leaves if isinstance(x, Array))):
                for made in _tree.leaves(result):
                    if isinstance(made, Array) and made.storage.birth > start:
                        made.storage.row_major = False
            return result if target is None else _write_out(result, target)

        for original in originals:
            module = getattr(original, "__module__", "numpy").replace("numpy", "np")
            name = f"{module}.{original.__name__}"
            FUNCTIONS[original] = functools.partial(call, name, original)
        if method:
            METHODS[method] = functools.partial(call, f".{method}()", None)
        if ufunc_method:
            UFUNC_METHODS[ufunc_method] = functools.partial(call, f"ufunc.{ufunc_method}", None)
        return function

    return register


def call_checked(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and explain under `name` if it does not take these arguments."""
    try:
        return function(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            unknown = [key for key in kwargs if key not in signature.parameters]
            problem = f"the argument `{unknown[0]}` is not supported" if unknown else error
            known = ", ".join(each for each in signature.parameters if each != "ufunc")
            raise CompileError(f"{name}: {problem}", f"pass only {known}") from None
        raise


def _write_out(result: Any, target: Any) -> Any:
    b, value, dtype = current().b, to_ir(result), dtype_of(result)
    if not (isinstance(target, Array) and target.dtype == dtype and target.ndim == np.ndim(result)):
        raise CompileError(
            f"`out` must be an array with the result's shape and type ({dtype})",
            "assign the result instead, as in `out[...] = result`",
        )
    for pair in zip(target.extents, asarray(result).extents, strict=True):
        elementwise.agree(b, pair, "`out` does not have the result's shape")
    target.write(elementwise.broadcast_to(b, value, target.extents))
    return target


def run(routine: Callable[..., Any], *args: Any) -> Any:
    """Trace a function of `routines`."""
    return current().call(routine, args, {})


def require(condition: Any, error: type[Exception], problem: str) -> None:
    """Raise `error` at run time unless `condition` holds for every element."""
    current().b.check(to_ir(np.all(condition)), error, problem)


def one_of(name: str, value: Any, *supported: Any) -> None:
    """Refuse an option that has none of the supported values."""
    if isinstance(value, Traced) or value not in supported:
        shown = " or ".join(map(repr, supported))
        raise CompileError(f"{name}={value!r} is not supported in compiled code", f"use {shown}")


def is_numpy_scalar(value: Any) -> bool:
    """NumPy's shape functions leave these as they are, but make 0-d arrays of Python's numbers."""
    return is_scalar(value) and not python_type(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def items_of(value: Any) -> list[Any]:
    """A sequence of numbers, or one number, as a list."""
    known = constant_of(value)
    value = value if known is None else known.tolist()
    return list(value) if is_sequence(value) else [value]


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """Distinct, non-negative axes. None stands for all."""
    if axis is None:
        return tuple(range(rank))
    try:
        return normalize_axis_tuple([operator.index(each) for each in items_of(axis)], rank)
    except np.exceptions.AxisError as error:
        raise CompileError(str(error), "check the shape of the array") from None


def axis_of(axis: Any, rank: int) -> int:
    return axes_of([axis], rank)[0]


def count_of(value: Any, problem: str = "negative dimensions are not allowed") -> Index:
    """A non-negative integer that decides an extent."""
    b, count = current().b, to_extent(value)
    if isinstance(count, int) and count < 0:
        current().fail(ValueError, problem)
    b.check(b.index.compare("ge", count, 0), ValueError, problem)
    return b.index.max(count, 0)


def extents_of(shape: Any) -> list[Index]:
    return [count_of(n) for n in items_of(shape)]


def promoted(*operands: Any, dtype: Any = None) -> list[ir.Value]:
    """Array-likes in their common type, or in `dtype`. Python scalars count as 64 bits wide."""
    arrays = [asarray(x) for x in operands]
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in arrays))
    for x in arrays:
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise TypeError(f"cannot cast an array of {x.dtype} to {np.dtype(dtype)}")
    return [to_ir(x, element_for(dtype)) for x in arrays]


def inexact(a: Any) -> Any:
    """An array of floats: `a` itself, or float64 if it holds integers or booleans."""
    a = asarray(a)
    return a if a.dtype.kind == "f" else a.astype(np.float64)


def read_only(source: Any, value: ir.Value, name: str) -> Any:
    """Stands in for one of NumPy's read-only views of `source`."""
    result = source.detached(value)
    result.storage.row_major = False
    result.storage.refusal = CompileError(
        f"the result of {name} is read-only", "write to a copy of it, made with `.copy()`"
    )
    return result


def apply_scalar(function: scalar.Function, a: Any) -> Any:
    """A function of `ops.scalar`'s kind, applied to each element."""
    b = current().b
    return wrap(elementwise.apply(b, functools.partial(function, b), to_ir(a)))


def run_batched(
    routine: Callable[..., Any], operands: list[Any], rank: int, shape: tuple[Any, ...], dtype: Any
) -> Any:
    """Apply a routine to the last `rank` axes of operands, whose other axes are broadcast.

    `shape` and `dtype` are those of the routine's result.
    """
    b = current().b
    batch = elementwise.broadcast_extents(b, [x.extents[:-rank] for x in operands])
    if not batch:
        return run(routine, *operands)
    count, stacks = b.index.product(batch), []
    for x in operands:
        value = elementwise.broadcast_to(b, x.read(), [*batch, *x.extents[-rank:]])
        stacks.append(new_array(layout.reshape(b, value, [count, *x.extents[-rank:]])))
    results = FUNCTIONS[np.zeros]((from_index(count), *shape), dtype)
    run(routines.for_each, routine, results, *stacks)
    return new_array(layout.reshape(b, results.read(), [*batch, *results.extents[1:]]))
