"""Python's own complex numbers and `cmath` at run time, with the errors that Python raises."""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, C128, F64
from loopgrad.errors import CompileError
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.complex_numbers import ufuncs
from loopgrad.frontend.library.python import when_traced
from loopgrad.frontend.tracer.complex_values import is_complex, join
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.values import is_scalar
from loopgrad.ops import complex_scalar

_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"eq": "equal", "ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute"},
}
_RESULTS = {
    **dict.fromkeys(("equal", "not_equal", "isnan", "isinf", "isfinite"), BOOL),
    "absolute": F64,
}


def _apply(name: str, *operands: Any) -> Any:
    function = ufuncs.function_for(name, operands)
    return ufuncs.apply(function, operands, C128, _RESULTS.get(name, C128), weak=True)


def _check_range(result: Any, *operands: Any) -> None:
    fine = ~np.isinf(result)
    for operand in operands:
        fine |= ~np.isfinite(operand)
    require(fine, OverflowError, "math range error")


def operate(name: str, *operands: Any) -> Any:
    """An operator, by its name in the `operator` module."""
    if name not in _OPERATORS:
        raise CompileError(
            "this operator does not apply to Python's complex numbers",
            "apply it to `.real`, `.imag` or `abs(...)`",
        )
    if name == "truediv":
        require(operands[1] != 0, ZeroDivisionError, "complex division by zero")
    if name == "pow":
        z, w = operands
        fine = (z != 0) | ((w.real >= 0) & (w.imag == 0))
        require(fine, ZeroDivisionError, "zero to a negative or complex power")
    found = _apply(_OPERATORS[name], *operands)
    if name == "pow":
        _check_range(found, *operands)
    if name == "abs":  # The check has a root of its own, so that `found` may go unused.
        (z,) = operands
        is_small = truth(z.real * z.real + z.imag * z.imag < math.inf)
        branch(is_small, None, [lambda: None, lambda: _check_range(_apply("absolute", z), z)])
    return found


def to_complex(real: Any = 0.0, imag: Any = None) -> Any:
    """The builtin `complex`."""

    def parts(number: Any) -> list[Any]:
        if not is_scalar(number) and getattr(number, "extents", None) != []:
            raise CompileError("this needs a scalar", "on arrays, write `x + 1j * y`, or use NumPy")
        return [*map(FUNCTIONS[float], (number.real, number.imag if is_complex(number) else 0.0))]

    x, y = parts(real)
    if imag is None:
        return join(x, y)
    u, v = parts(imag)
    return join(x - v if is_complex(imag) else x, y + u if is_complex(real) else u)


_POLES = {"log": (0,), "log10": (0,), "atanh": (1, -1), "atan": (1j, -1j)}
_OVERFLOWING = ("exp", "sin", "cos", "sinh", "cosh")


def _cmath(name: str, z: Any, /) -> Any:
    z = to_complex(z)
    for pole in _POLES.get(name, ()):
        require(z != pole, ValueError, "math domain error")
    found = _apply(name if name in complex_scalar.UFUNCS else f"arc{name[1:]}", z)
    if name in (*_OVERFLOWING, "tan", "tanh"):
        angle = z.real if name in ("sin", "cos", "tan") else z.imag
        require(~(np.isinf(angle) & np.isnan(found)) | np.isnan(z), ValueError, "math domain error")
    if name in _OVERFLOWING:
        _check_range(found, z)
    return found


for _name in (*_OVERFLOWING, *"tan tanh asin acos atan asinh acosh atanh sqrt log10".split()):
    when_traced(getattr(cmath, _name))(functools.partial(_cmath, _name))
for _name in ("isnan", "isinf", "isfinite"):
    when_traced(getattr(cmath, _name))(functools.partial(_cmath, _name))


@when_traced(cmath.log)
def _log(z: Any, base: Any = None, /) -> Any:
    return _cmath("log", z) if base is None else _cmath("log", z) / _cmath("log", base)


@when_traced(cmath.phase)
def _phase(z: Any, /) -> Any:
    z = to_complex(z)
    return FUNCTIONS[math.atan2](z.imag, z.real)


@when_traced(cmath.polar)
def _polar(z: Any, /) -> Any:
    return abs(to_complex(z)), _phase(z)


@when_traced(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Any:
    r = FUNCTIONS[float](r)
    return join(r * FUNCTIONS[math.cos](phi), r * FUNCTIONS[math.sin](phi))


@when_traced(cmath.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = to_complex(a), to_complex(b)
    gap = abs(a - b)
    near = (gap <= rel_tol * abs(a)) | (gap <= rel_tol * abs(b)) | (gap <= abs_tol)
    return (a == b) | (near & (gap < math.inf))
