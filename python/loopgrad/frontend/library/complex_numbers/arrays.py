"""Making, converting and rearranging complex arrays, and the functions that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.complex_numbers.lifting import (
    Call,
    as_written,
    lift,
    linear,
    on_truth,
    replaces,
    rule,
    split,
    writing,
)
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.tracer import complex_values
from loopgrad.frontend.tracer.complex_values import is_complex, join, map_parts, not_real
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.values import Array, asarray, element_for, is_scalar
from loopgrad.ops import padding

lift(
    as_written,
    """shape ndim size result_type finfo transpose .transpose swapaxes matrix_transpose moveaxis
    expand_dims squeeze flip flipud fliplr rot90 atleast_1d atleast_2d atleast_3d array_split split
    hsplit vsplit ravel ascontiguousarray isclose allclose array_equal polyval trapezoid
    sinc zeros empty ones zeros_like empty_like ones_like full full_like eye identity tri ndarray
    insert put place putmask choose compress extract trim_zeros resize ediff1d dsplit unstack
    rollaxis diagflat asarray_chkfinite fromiter fromfunction array_equiv apply_along_axis
    apply_over_axes piecewise vectorize vander poly poly1d polyadd polysub polymul polyder polyint
    .put .compress""",
)
lift(
    linear(),
    """asarray array copy .copy .item .tolist reshape .reshape .flatten broadcast_to
    diag diagonal tril triu stack concatenate hstack vstack dstack column_stack block tile repeat
    roll take take_along_axis delete round gradient asfortranarray
    lib.stride_tricks.sliding_window_view""",
)
lift(linear(0, 1), "append linspace")
lift(linear(1), "where")
lift(linear(1, 2), "select")
lift(linear(0, "prepend", "append"), "diff")
lift(linear("fp", "left", "right"), "interp")
lift(writing(0, 1), ".fill copyto fill_diagonal")
lift(writing(0, 2), "put_along_axis")
lift(on_truth(), "any all count_nonzero nonzero flatnonzero argwhere")


def _range(call: Call) -> Any:
    if any(map(is_complex, call.data.values())):
        raise not_real()
    return join(*split(call.run(call.data.values())))


lift(rule(_range), "arange")


def _each(call: Call) -> Any:
    """For a function of any number of arrays, each of which keeps its type."""
    (arrays,) = call.data.values()
    arrays = [asarray(x) for x in arrays]
    real, imag = (
        call.run([tuple(getattr(x, k) if is_complex(x) else x for x in arrays)])
        for k in ("real", "imag")
    )
    return tuple(
        join(u, v) if is_complex(x) else u for x, u, v in zip(arrays, real, imag, strict=True)
    )


lift(rule(_each), "broadcast_arrays meshgrid")


def _pad(call: Call) -> Any:
    one_of("mode", call.arguments.get("mode", "constant"), "constant", *padding.MODES)
    if not is_complex(asarray(call.data["array"])):
        raise not_real()
    return call.on_parts()


lift(rule(_pad, "array", "constant_values"), "pad")


def _nan_to_num(call: Call) -> Any:
    (x,) = call.data.values()
    return map_parts(lambda part: call.run([part]), asarray(x))


lift(rule(_nan_to_num), "nan_to_num")


@replaces("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    x, element = operand(x), element_for(dtype)
    if element.is_bool:
        return np.not_equal(x, 0) if is_scalar(x) else asarray(x != 0)
    if not element.is_complex:
        raise not_real()
    if not copy and isinstance(x, Array) and x.element == element:
        return x
    return join(*(METHODS["astype"](part, element.part.numpy) for part in split(x)))


def _clip(a: Any, low: Any, high: Any) -> Any:
    found = asarray(a)[()] if low is None else np.maximum(asarray(a), low)
    return +found if high is None else np.minimum(found, high)


replaces("clip")(lambda a, a_min=None, a_max=None: _clip(a, a_min, a_max))
replaces(".clip")(lambda a, min=None, max=None: _clip(a, min, max))


@replaces(".view")
def _view(a: Any, dtype: Any = None) -> Any:
    element = a.element if dtype is None else element_for(dtype)
    if element == a.element:
        return a if is_scalar(a) else a[...]
    if element.part != a.element.part or not a.ndim:
        raise CompileError(
            f"this value of type {a.dtype} cannot be viewed as {element.name} in compiled code",
            "a complex array can be viewed as the floats of its parts, and the other way round",
        )
    *rest, last = a.shape
    if is_complex(a):
        return complex_values.standing_for(
            a, complex_values.as_pairs(a).reshape(*rest, last * 2).copy()
        )
    return complex_values.standing_for(
        a, complex_values.from_pairs(a.copy().reshape(*rest, last // 2, 2))
    )
