"""Ufuncs on complex operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, C128, DType
from loopgrad.frontend.library.numpy.ufuncs import loop_types
from loopgrad.frontend.library.registry import common_flag, real_only
from loopgrad.frontend.tracer.complex_values import MODULI, flagged, is_complex, join
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    dtype_of,
    element_for,
    new_array,
    origins_of,
)
from loopgrad.ir.types import is_tensor
from loopgrad.ops import complex_scalar, multiple_results

_PARTIAL = {
    *"sqrt log log2 log10 log1p arcsin arccos arctanh arccosh".split(),
    *"power float_power divide reciprocal".split(),
}
"""These give NaN or an infinity for some real numbers, and another value for equal complex ones."""


def _of_real_numbers(
    function: Callable[..., Sequence[ir.Value]], flag: ir.Value, *parts: ir.Value
) -> list[ir.Value]:
    """Where the operands are real, no -0.0 may choose the side of a later branch cut.

    Nor may the NaN from an infinity times an imaginary zero spread.
    """
    b, (real, imag) = current().b, function(*parts)
    is_zero = b.either(b.compare("eq", imag, 0), b.compare("nan", imag, imag))
    return [real, b.select(b.both(flag, is_zero), 0, imag)]


def apply(
    function: Callable[..., Any],
    operands: Sequence[Any],
    element: DType,
    output: DType,
    *,
    weak: bool = False,
) -> Any:
    """A function of `ops.complex_scalar`, on operands that are converted to `element`."""
    b = current().b
    parts = [part for x in operands for part in ((x.real, x.imag) if is_complex(x) else (x, 0.0))]
    body = functools.partial(complex_scalar.apply, b, function)
    inputs = [to_ir(part, element.part) for part in parts]
    if (flag := common_flag(operands) if output.is_complex else None) is None:
        values = multiple_results.apply(b, body, *inputs)
    else:
        values = multiple_results.apply(b, functools.partial(_of_real_numbers, body), flag, *inputs)
    if function is complex_scalar.UFUNCS["absolute"]:
        MODULI.setdefault(current(), {})[values[0]] = inputs
    made: list[Any] = []
    for value in values:
        if is_tensor(value):
            made.append(new_array(value, output.part))
            made[-1].storage.row_major = all(x.row_major for x in operands if isinstance(x, Array))
        else:
            made.append(Scalar(value, output.part, weak, origins_of(*operands)))
    return flagged(join(*made), flag) if output.is_complex else made[0]


def function_for(name: str, operands: Sequence[Any]) -> Callable[..., Any]:
    if name == "power" and dtype_of(operands[1]).kind in "biu":
        return functools.partial(complex_scalar.power, is_whole=True)
    return complex_scalar.UFUNCS[name]


def compute(ufunc: np.ufunc, operands: list[Any], dtype: Any) -> Any:
    name = ufunc.__name__
    if name not in complex_scalar.UFUNCS or getattr(np, name) is not ufunc:
        raise real_only(ufunc)
    *inputs, output = loop_types(ufunc, operands, dtype)
    # The loop of a logical ufunc takes booleans if the operands' types differ.
    element = element_for(inputs[0]) if inputs[0].kind == "c" else C128
    if dtype is not None:
        operands = [flagged(x, None) for x in operands]
    found = apply(function_for(name, operands), operands, element, element_for(output))
    is_whole_power = name == "power" and dtype_of(operands[1]).kind in "biu"
    if name in _PARTIAL and found.real_flag is not None and not is_whole_power:
        return _real_where_flagged(ufunc, operands, found)
    return found


def _real_where_flagged(ufunc: np.ufunc, operands: list[Any], found: Any) -> Any:
    """The ufunc of real numbers where the operands are such, and elsewhere `found`."""
    is_real: Any = Scalar(found.real_flag, BOOL)
    for x in filter(is_complex, operands):
        is_real = is_real & (x.imag == 0)
    inside = found.real.dtype.type(2 if ufunc is np.arccosh else 0.5)  # Its derivative is finite.
    real = ufunc(*(np.where(is_real, x.real, inside) for x in operands)).astype(found.real.dtype)
    return flagged(np.where(is_real, real, found)[()], found.real_flag)
