"""The parts, the angle and the conjugate of numbers, which may be real or complex."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.dtypes import COMPLEX
from loopgrad.errors import CompileError
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.complex_values import flagged, has_real_type, is_complex, join, split
from loopgrad.frontend.tracer.dispatch import METHODS, PROPERTIES
from loopgrad.frontend.tracer.values import Array, asarray, is_scalar

_provides = functools.partial(provides, takes_complex=True)


@_provides(np.real)
def _real(val: Any) -> Any:
    val = operand(val)
    return val.real if is_complex(val) else val


@_provides(np.imag)
def _imag(val: Any) -> Any:
    val = operand(val)
    imag = split(val)[1]
    if isinstance(imag, Array) and not is_complex(val):
        imag.storage.refusal = CompileError(
            "the imaginary part of a real array is read-only", "make the array with `dtype=complex`"
        )
    return imag


PROPERTIES["real"], PROPERTIES["imag"] = _real, _imag


@_provides(method="conj")
@_provides(method="conjugate")
def _conjugate(a: Any) -> Any:
    if not is_complex(a):
        return a
    return join(a.real, -a.imag) if is_scalar(a) else np.conjugate(a)


@_provides(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = asarray(z)
    angle = np.arctan2(z.imag if is_complex(z) else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


_provides(np.iscomplexobj)(lambda x: has_real_type(operand(x)) ^ True)
_provides(np.isrealobj)(lambda x: has_real_type(operand(x)))
_provides(np.iscomplex)(lambda x: asarray(x).imag != 0)
_provides(np.isreal)(lambda x: _imag(x) == 0)


@_provides(np.sort_complex, keeps_real=False)
def _sort_complex(a: Any) -> Any:
    a = flagged(np.sort(asarray(a)), None)
    is_narrow = a.element.is_integer and a.element.bits <= 16
    return a if is_complex(a) else a.astype(np.complex64 if is_narrow else np.complex128)


def _scalar(dtype: Any, x: Any = 0) -> Any:
    found = METHODS["astype"](operand(x), dtype, copy=False)
    return found if found.ndim else found[()]


for _element in COMPLEX:
    _provides(_element.numpy.type, keeps_real=False)(functools.partial(_scalar, _element.numpy))
