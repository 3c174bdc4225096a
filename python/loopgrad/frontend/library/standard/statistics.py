"""The averages and spreads of Python's `statistics`, for floats that are known only at run time."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library import native
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import call_checked
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, python_type


def _summary(original: Any, summarize: Callable[[Any], Any], least: int, data: Any, /) -> Any:
    trace, name = current(), original.__name__
    items: Any = (
        data if isinstance(data, Array) else native.materialize_all(trace.call(list, (data,), {}))
    )
    if native.are_known([items]):
        return native.fold(original, (items,), {}, unsupported(original))
    values = asarray(items)
    is_float = original in (statistics.fmean, statistics.stdev, statistics.pstdev)
    if values.ndim != 1 or not (values.dtype.kind == "f" or original is statistics.fmean):
        raise CompileError(
            f"statistics.{name} takes only a sequence of floats in compiled code, since the type "
            "of its result would depend on the values",
            "convert them with `float`, or use NumPy's function",
        )
    problem = f"{name} requires at least {['one data point', 'two data points'][least - 1]}"
    require(values.shape[0] >= least, statistics.StatisticsError, problem)
    found = summarize(values.astype(np.float64))
    is_pythons = is_float or python_type(items.at(0) if isinstance(items, GrownList) else items[0])
    return FUNCTIONS[float](found) if is_pythons else found.astype(values.dtype)


for _original, _summarize, _least in (
    (statistics.mean, np.mean, 1),
    (statistics.fmean, np.mean, 1),
    (statistics.median, np.median, 1),
    (statistics.pvariance, np.var, 1),
    (statistics.pstdev, np.std, 1),
    (statistics.variance, functools.partial(np.var, ddof=1), 2),
    (statistics.stdev, functools.partial(np.std, ddof=1), 2),
):
    FUNCTIONS[_original] = functools.partial(
        call_checked, _original, functools.partial(_summary, _original, _summarize, _least)
    )
