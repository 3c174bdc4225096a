"""How SciPy checks and converts arguments, and lays out results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.frontend.library.linalg.adapting import converted, precision_of, results
from loopgrad.frontend.library.linalg.matrices import (
    for_each,
    real_type,
    require_finite,
)
from loopgrad.frontend.tracer.complex_values import parts_of
from loopgrad.support import trees


def taken(check_finite: bool, *arrays: Any) -> list[Any]:
    """The arguments in their common type."""
    found = converted(precision_of(*arrays), *arrays)
    for x in found if check_finite else ():
        require_finite(x, ValueError, "array must not contain infs or NaNs")
    return found


def given(found: Any, like: Any) -> Any:
    """The results, whose layout in SciPy is often Fortran's."""
    made = results(found, real_type(like))
    for x in trees.leaves(made):
        for part in parts_of(x):
            if part.ndim > 1:
                part.storage.row_major = False
    return made


def on_each(function: Callable[[Any], Any], a: Any, check_finite: bool) -> Any:
    (a,) = taken(check_finite, a)
    return given(for_each(function, a), a)
