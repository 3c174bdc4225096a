"""The special functions that `math` and NumPy have: `math.gamma`, `math.lgamma` and `np.i0`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.arguments import inexact
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.special import functions
from loopgrad.frontend.library.special.rules import Function, floats
from loopgrad.frontend.tracer import scalars
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current, natively
from loopgrad.frontend.tracer.values import Traced, asarray, origins_of, python_scalar


def _of_math(original: Function, function: Function, given: Any, /) -> Any:
    if not isinstance(given, Traced):
        return natively(original, given)
    (x,) = floats(FUNCTIONS[float](given))
    if original is math.lgamma:
        x = np.where(x == -math.inf, math.inf, x)[()]
    require(~functions.is_pole(x), ValueError, "math domain error")
    result = to_ir(function(x))
    scalars.check_range(current().b, result, to_ir(x))
    return python_scalar(result, origins_of(given))


FUNCTIONS[math.gamma] = functools.partial(_of_math, math.gamma, functions.gamma)
FUNCTIONS[math.lgamma] = functools.partial(_of_math, math.lgamma, functions.gammaln)


@provides(np.i0)
def _i0(x: Any) -> Any:
    x = inexact(x)
    return asarray(functions.i0(x).astype(x.dtype))
