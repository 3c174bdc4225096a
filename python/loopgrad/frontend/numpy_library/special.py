"""The functions of scipy.special that are not ufuncs. Its ufuncs are in `ops.scalar`, by name."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from loopgrad import nn
from loopgrad.frontend.numpy_library.arguments import (
    inexact,
)
from loopgrad.frontend.numpy_library.building import (
    run,
)
from loopgrad.frontend.numpy_library.layers import peak
from loopgrad.frontend.numpy_library.registry import provides
from loopgrad.frontend.values import FUNCTIONS


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = inexact(a)
    shift = peak(a, axis)
    shift = np.where(np.isfinite(shift), shift, 0)
    found = np.log(np.sum(np.exp(a - shift), axis, keepdims=True)) + shift
    return found if keepdims else np.sum(found, axis)


def register() -> None:
    """Add them to the tables, if the program has imported SciPy. Importing it is slow."""
    special = sys.modules.get("scipy.special")
    if special is not None and special.logsumexp not in FUNCTIONS:
        provides(special.logsumexp)(_logsumexp)
        provides(special.softmax)(lambda x, axis=None: run(nn.softmax, x, axis))
        provides(special.log_softmax)(lambda x, axis=None: run(nn.log_softmax, x, axis))
