"""Reductions along axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from loopgrad.frontend.trace import current
from loopgrad.frontend.values import asarray, implements, method, to_ir, wrap
from loopgrad.ops import reduce


@implements(np.sum)
@method("sum")
def _sum(a: Any, axis: Any = None) -> Any:
    a = asarray(a)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return wrap(
        reduce.reduce(
            current().b, "add", to_ir(a, a.element if a.dtype.kind == "f" else "i64"), axes
        )
    )
