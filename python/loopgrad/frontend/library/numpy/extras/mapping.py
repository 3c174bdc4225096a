"""The functions that call the user's function on parts of an array."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import (
    axis_of,
    items_of,
)
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.callbacks import Vectorized
from loopgrad.frontend.library.numpy.creation import zeros
from loopgrad.frontend.library.numpy.extras import loops
from loopgrad.frontend.library.numpy.extras.common import (
    flat,
    integers,
    ndim_of,
    shape_of,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import (
    Union,
    asarray,
    dtype_of,
)
from loopgrad.staging import Native


def _first_type(value: Any) -> Any:
    """The type of a first result, which NumPy converts all the others to."""
    dtype = dtype_of(value)
    if isinstance(value, Union):
        problem = (
            "the function's first result has a narrower type than its others may have, and NumPy "
            "would convert those to it; return the same type always, as in `0.0` for `0`"
        )
        for holds, case in value.cases:
            if dtype_of(case) != dtype:
                current().b.check(current().b.negate(holds), TypeError, Limitation(problem))
    return dtype


def _with_arguments(function: Any, args: Any, kwargs: dict[str, Any]) -> Native:
    return Native(lambda x: native.materialize(current().call(function, (x, *args), kwargs)))


@provides(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = axis_of(axis, ndim_of(arr))
    lines, function = np.moveaxis(asarray(arr), axis, -1), _with_arguments(func1d, args, kwargs)
    outer = lines.shape[:-1]
    require(math.prod(outer) > 0, ValueError, "there are no rows to apply the function to")
    rows = lines.reshape(math.prod(outer), lines.shape[-1])
    first = function(rows[0])
    inner = shape_of(first)
    results = zeros((rows.shape[0], *inner), _first_type(first))
    results[0] = first
    run(loops.for_rows, function, rows, results)
    own = range(len(outer), len(outer) + len(inner))
    return np.moveaxis(results.reshape((*outer, *inner)), own, range(axis, axis + len(inner)))


@provides(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    a = asarray(a)
    for axis in [axis_of(k, a.ndim) for k in items_of(axes)]:
        found = current().call(func, (a, axis), {})
        if ndim_of(found) not in (a.ndim, a.ndim - 1):
            raise ValueError("the function must keep the axis, or drop only that one")
        a = found if ndim_of(found) == a.ndim else np.expand_dims(found, axis)
    return a


@provides(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = asarray(x), asarray(condlist).astype(bool)
    masks = list(conditions[None] if conditions.ndim == x.ndim else conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    if len(funclist) != len(masks):
        raise ValueError("np.piecewise takes a function for each condition, and perhaps one more")
    y = zeros(x.size, x.dtype)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            run(loops.on_part, _with_arguments(piece, args, kw), flat(x), flat(mask), y)
        else:
            y[flat(mask)] = piece
    return y.reshape(x.shape)


@provides(np.vectorize, fold=False)
def _vectorize(
    pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None, *, signature: Any = None
) -> Any:
    wrap = functools.partial(np.vectorize, otypes=otypes, excluded=excluded, signature=signature)
    return Vectorized(pyfunc, wrap)


def _call_vectorized(function: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`model` has the options."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    varying = [key for key in given if key not in model.excluded]
    arrays = np.broadcast_arrays(*(asarray(given[key]) for key in varying))
    inputs, shape = list(map(flat, arrays)), arrays[0].shape

    def element(*values: Any) -> tuple[Any, ...]:
        named = given | dict(zip(varying, values, strict=True))
        found = current().call(function, [named.pop(k) for k in range(len(args))], named)
        found = native.materialize_all(found)
        return found if isinstance(found, tuple) else (found,)

    if (dtypes := model.otypes) is None:
        require(inputs[0].size > 0, ValueError, "np.vectorize needs `otypes` for an empty array")
        dtypes = list(map(_first_type, element(*(x[0] for x in inputs))))
    outputs = tuple(zeros(inputs[0].size, dtype) for dtype in dtypes)
    run(loops.for_elements, Native(element), inputs, outputs)
    found = tuple(x.reshape(shape) for x in outputs)
    return found if len(found) > 1 else found[0]


FUNCTIONS[Vectorized] = _call_vectorized


@provides(ufunc_method="reduceat", out=True)
def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    a, starts = np.moveaxis(asarray(array), axis, 0), integers(indices)
    require((starts >= 0) & (starts < a.shape[0]), IndexError, "an index is out of bounds")
    results = zeros(
        (*starts.shape, *a.shape[1:]), ufunc.reduce(np.ones(1, a.dtype), 0, dtype).dtype
    )
    run(loops.reduce_at, Native(lambda part: ufunc.reduce(part, 0, dtype)), a, starts, results)
    return np.moveaxis(results, 0, axis)
