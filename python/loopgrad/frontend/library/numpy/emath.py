"""The functions for which NumPy chooses a real or a complex result by looking at the values.

`np.emath` gives complex numbers with a `real_flag`. The point of `np.real_if_close` is to get a
real type, so it gives that or raises.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopgrad.frontend.library import native
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.complex_values import flagged, has_real_type, is_complex
from loopgrad.frontend.tracer.conversions import constant_of, to_ir
from loopgrad.frontend.tracer.dispatch import unsupported
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import asarray


def _as_complex(x: Any) -> Any:
    x = asarray(x)
    return x.astype(np.result_type(x.dtype, 1j), copy=False)


def _of_complex(ufunc: np.ufunc, x: Any) -> Any:
    return ufunc(_as_complex(x))


def _extended(original: Any, function: Any, is_outside: Any, tested: int = 1) -> None:
    """NumPy goes over to complex numbers if one of the first `tested` arguments `is_outside`."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        arrays = [asarray(x) for x in args]
        if all(constant_of(x) is not None for x in arrays):
            return native.fold(original, args, {}, unsupported(original))
        if any(has_real_type(x) is False for x in arrays):
            return flagged(function(*args), None)
        tests = [*map(has_real_type, arrays), *(~is_outside(x.real).any() for x in arrays[:tested])]
        return flagged(function(*args), to_ir(functools.reduce(operator.and_, tests)))

    provides(original, takes_complex=True, keeps_real=False)(call)


def _is_negative(x: Any) -> Any:
    return x < 0


for _name in "sqrt log log2 log10 arcsin arccos arctanh".split():
    _extended(
        getattr(np.emath, _name),
        functools.partial(_of_complex, getattr(np, _name)),
        (lambda x: abs(x) > 1) if _name.startswith("arc") else _is_negative,
    )
_extended(np.emath.power, lambda x, p: _as_complex(x) ** asarray(p), _is_negative)
_extended(
    np.emath.logn, lambda n, x: np.log(_as_complex(x)) / np.log(_as_complex(n)), _is_negative, 2
)


@provides(np.real_if_close, takes_complex=True)
def _real_if_close(a: Any, tol: float = 100) -> Any:
    a = asarray(a)
    if not is_complex(a):
        return a
    if constant_of(a) is not None:
        return native.fold(np.real_if_close, (a, tol), {}, unsupported(np.real_if_close))
    limit = tol * a.element.part.finfo.eps if tol > 1 else tol
    problem = "np.real_if_close must give real numbers in compiled code, but these are complex"
    require(abs(a.imag) < limit, ValueError, Limitation(problem))
    return a.real
