"""What the adapters of `numpy.linalg` and of `scipy.linalg` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library import native
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.values import Traced, asarray, element_for
from loopgrad.support import trees

_Function = TypeVar("_Function", bound=Callable[..., Any])


def adapts(original: Any, *, keeps_real: bool = True) -> Callable[[_Function], _Function]:
    """As `provides`. A call on constant arrays runs when compiling, so its result is a constant."""

    def register(function: _Function) -> _Function:
        provides(original, fold=False, c_order=True, takes_complex=True, keeps_real=keeps_real)(
            function
        )
        traced = FUNCTIONS[original]

        def call(*args: Any, **kwargs: Any) -> Any:
            leaves = trees.leaves((args, kwargs))
            if any(isinstance(x, Traced | GrownList) and constant_of(x) is None for x in leaves):
                return traced(*args, **kwargs)
            try:
                return native.fold(original, args, kwargs, unsupported(original))
            except np.linalg.LinAlgError:  # It is raised only if this line runs.
                return traced(*args, **kwargs)

        FUNCTIONS[original] = call
        return function

    return register


def precision_of(*arrays: Any) -> np.dtype[Any]:
    """The real type of a result. Integers count as float64, and half precision as float32."""

    def own(x: Any) -> Any:
        element = element_for(asarray(x).dtype)
        if not element.is_differentiable:
            return np.float64
        return np.float64 if element.numpy.char in "dD" else np.float32

    return np.result_type(*map(own, arrays))


def converted(precision: Any, *arrays: Any) -> list[Any]:
    """The arrays in one type with that precision, which is complex if any of them is."""
    found = list(map(asarray, arrays))
    if any(map(is_complex, found)):
        precision = np.result_type(precision, np.complex64)
    return [x.astype(precision, copy=False) for x in found]


def results(found: Any, precision: Any) -> Any:
    """New arrays in C order, or scalars, whose inexact numbers have that precision."""

    def result(x: Any) -> Any:
        x = asarray(x)
        x = converted(precision, x)[0] if x.dtype.kind in "fc" else x
        return x.copy() if x.ndim else x[()]

    return trees.map_leaves(result, found)
