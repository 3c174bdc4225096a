"""Elementary functions as IR, for scalars and vectors of f32 and f64.

A result depends on the argument and on whether the hardware has FMA, and on nothing else: not on
the other lanes, the vector's width, or whether the code is scalar. Differentiation relies on that
when it recomputes a value. docs/accuracy.md has the errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.ir.builder import Builder
from loopgrad.targets.cpu.elementary import (
    cube_root,
    error_function,
    exponential,
    hyperbolic,
    inverse_hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    trigonometric,
)
from loopgrad.targets.cpu.elementary.terms import Term
from loopgrad.targets.cpu.lowering.library import Library

FUNCTIONS: dict[str, Callable[..., Term]] = {
    "math.exp": exponential.exp,
    "math.exp2": exponential.exp2,
    "math.expm1": exponential.expm1,
    "math.log": logarithm.log,
    "math.log2": logarithm.log2,
    "math.log10": logarithm.log10,
    "math.log1p": logarithm.log1p,
    "math.sin": trigonometric.sin,
    "math.cos": trigonometric.cos,
    "math.tan": trigonometric.tan,
    "math.asin": inverse_trigonometric.asin,
    "math.acos": inverse_trigonometric.acos,
    "math.atan": inverse_trigonometric.atan,
    "math.atan2": inverse_trigonometric.atan2,
    "math.sinh": hyperbolic.sinh,
    "math.cosh": hyperbolic.cosh,
    "math.tanh": hyperbolic.tanh,
    "math.asinh": inverse_hyperbolic.asinh,
    "math.acosh": inverse_hyperbolic.acosh,
    "math.atanh": inverse_hyperbolic.atanh,
    "math.erf": error_function.erf,
    "math.erfc": error_function.erfc,
    "math.powf": power.power,
    "math.cbrt": cube_root.cbrt,
    "arith.remf": remainder.fmod,
}


def call(b: Builder, library: Library, name: str, operands: Sequence[ir.Value]) -> ir.Value:
    """The op called `name`, one of FUNCTIONS, on scalars or on vectors."""
    function = FUNCTIONS[name]
    first, *others = (Term(b, library, operand) for operand in operands)
    if name in ("math.sin", "math.cos"):  # They make the call themselves, to share it.
        return function(first).value
    return first.call(name, lambda *terms: [function(*terms)], *others, inline=True)[0].value
