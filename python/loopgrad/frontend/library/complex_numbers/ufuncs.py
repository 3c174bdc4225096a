"""Ufuncs on complex operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import C128, DType
from loopgrad.frontend.library.numpy.ufuncs import loop_types
from loopgrad.frontend.library.registry import real_only
from loopgrad.frontend.tracer.complex_values import MODULI, is_complex, join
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
    values = multiple_results.apply(b, body, *inputs)
    if function is complex_scalar.UFUNCS["absolute"]:
        MODULI.setdefault(current(), {})[values[0]] = inputs
    made: list[Any] = []
    for value in values:
        if is_tensor(value):
            made.append(new_array(value, output.part))
            made[-1].storage.row_major = all(x.row_major for x in operands if isinstance(x, Array))
        else:
            made.append(Scalar(value, output.part, weak, origins_of(*operands)))
    return join(*made) if output.is_complex else made[0]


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
    return apply(function_for(name, operands), operands, element, element_for(output))
