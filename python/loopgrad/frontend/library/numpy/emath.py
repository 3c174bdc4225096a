"""The functions for which NumPy chooses a real or a complex result by looking at the values.

Compiled code must choose before it has them. So `np.emath` always gives complex numbers, and
`np.real_if_close` gives real ones or raises.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad.frontend.library import native
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.dispatch import unsupported
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import asarray


def _as_complex(x: Any) -> Any:
    x = asarray(x)
    return x.astype(np.result_type(x.dtype, 1j), copy=False)


def _of_complex(ufunc: np.ufunc, x: Any) -> Any:
    return ufunc(_as_complex(x))


def _extended(original: Any, function: Any) -> None:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        arrays = [asarray(x) for x in args]
        if all(constant_of(x) is not None for x in arrays):
            return native.fold(original, args, {}, unsupported(original))
        return function(*args)

    provides(original, takes_complex=True)(call)


for _name in "sqrt log log2 log10 arcsin arccos arctanh".split():
    _extended(getattr(np.emath, _name), functools.partial(_of_complex, getattr(np, _name)))
_extended(np.emath.power, lambda x, p: _as_complex(x) ** asarray(p))
_extended(np.emath.logn, lambda n, x: np.log(_as_complex(x)) / np.log(_as_complex(n)))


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
