"""The reductions that skip NaNs, other than the commonest ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.arguments import (
    inexact,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
)
from loopgrad.frontend.library.numpy.extras.statistics import quantile
from loopgrad.frontend.tracer.values import (
    asarray,
)

extends(np.nanquantile)(functools.partial(quantile, 1, True))
extends(np.nanpercentile)(functools.partial(quantile, 100, True))


@extends(np.nanmedian)
def _nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = inexact(a)
    low, high = (
        quantile(1, True, a, 0.5, axis, method=side, keepdims=keepdims)
        for side in ("lower", "higher")
    )
    return (low + high) / 2


def _filled(a: Any, value: float) -> Any:
    a = asarray(a)
    return np.where(np.isnan(a), value, a) if is_float(a.real.dtype) else a


@extends(np.nanprod)
def _nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(_filled(a, 1), axis, dtype, keepdims=keepdims)


extends(np.nancumsum)(lambda a, axis=None, dtype=None: np.cumsum(_filled(a, 0), axis, dtype))
extends(np.nancumprod)(lambda a, axis=None, dtype=None: np.cumprod(_filled(a, 1), axis, dtype))


def _spread(
    function: Callable[..., Any],
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Any:
    is_there = ~np.isnan(asarray(a))
    found = function(_filled(a, 0), axis, dtype, ddof=ddof, keepdims=keepdims, where=is_there)
    return np.where(np.sum(is_there, axis, keepdims=keepdims) > ddof, found, math.nan)[()]


extends(np.nanvar)(functools.partial(_spread, np.var))
extends(np.nanstd)(functools.partial(_spread, np.std))


def _position(
    function: Callable[..., Any], worst: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    require(np.any(~np.isnan(asarray(a)), axis), ValueError, "All-NaN slice encountered")
    return function(_filled(a, worst), axis, keepdims=keepdims)


extends(np.nanargmax)(functools.partial(_position, np.argmax, -math.inf))
extends(np.nanargmin)(functools.partial(_position, np.argmin, math.inf))
