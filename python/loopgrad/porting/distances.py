"""How far results are from their reference, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.dtypes import is_float

LIMITS = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-2, "bfloat16": 8e-2}
"""The relative errors allowed by default. For 16-bit types, that is ten units of rounding."""

_Array = NDArray[Any]


@dataclass(frozen=True)
class Distance:
    """The errors of an array. For several arrays, each field is the worst among them."""

    l2: float = 0
    """The norm of the errors over the norm of the reference."""
    peak: float = 0
    """The largest error over the largest element of the reference."""
    absolute: float = 0
    mismatches: int = 0
    """The integers that differ, and the places where only one side is NaN or infinite."""

    @property
    def relative(self) -> float:
        """The relative error of the finite floats."""
        return float(max(self.l2, self.peak))

    @property
    def error(self) -> float:
        """What is held to a limit: the relative error, or infinity if there is a mismatch."""
        return math.inf if self.mismatches else self.relative


def worst(distances: Iterable[Distance]) -> Distance:
    rows = [astuple(each) for each in (Distance(), *distances)]
    return Distance(*map(max, zip(*rows, strict=True)))


def distance(found: _Array, exact: _Array) -> Distance:
    if found.shape != exact.shape:
        return Distance(mismatches=max(1, exact.size))
    if not is_float(found.dtype):
        return Distance(mismatches=int(np.count_nonzero(found != exact)))
    with np.errstate(all="ignore"):
        # A reference that overflows the result's type must be infinite in the result.
        ours, rounded = found.astype(np.float64), exact.astype(found.dtype).astype(np.float64)
        finite = np.isfinite(ours) & np.isfinite(rounded)
        same = (ours == rounded) | (np.isnan(ours) & np.isnan(rounded))
        mismatches, reference = int(np.count_nonzero(~finite & ~same)), np.float64(exact[finite])
        errors = np.abs(ours[finite] - reference)
        absolute = float(np.max(errors, initial=0))
        scale = float(np.max(np.abs(reference), initial=0))
        if not (absolute and scale):
            relative = math.inf if absolute else 0
            return Distance(relative, relative, absolute, mismatches)
        l2 = float(np.linalg.norm(errors / scale) / np.linalg.norm(reference / scale))
    return Distance(l2, absolute / scale, absolute, mismatches)


@dataclass(frozen=True)
class Comparison:
    """Our results and the framework's, each against the float64 reference."""

    ours: Distance
    framework: Distance
    limit: float
    holds: bool
    """Whether each of our arrays is within the limit for its type."""

    @property
    def is_our_fault(self) -> bool:
        """Whether it fails, and running it in the framework would help."""
        return not self.holds and self.ours.error > 2 * self.framework.error


def _our_distance(found: _Array, native: _Array, exact: _Array) -> Distance:
    # Rounding may flip a comparison, so an integer may also agree with the framework.
    references = [exact] if is_float(found.dtype) else [exact, native]
    nearest = min((distance(found, each) for each in references), key=lambda each: each.error)
    if found.dtype != native.dtype:
        return worst([nearest, Distance(mismatches=max(1, found.size))])
    return nearest


def compare(
    found: Sequence[_Array],
    native: Sequence[_Array],
    exact: Sequence[_Array],
    limits: Mapping[str, float],
    least: float = 0,
) -> Comparison:
    """`least` is the limit of the narrowest type that the results were computed through."""
    ours = [_our_distance(*arrays) for arrays in zip(found, native, exact, strict=True)]
    bounds = [max(least, limits.get(each.dtype.name, 0)) for each in found]
    return Comparison(
        ours=worst(ours),
        framework=worst(map(distance, native, exact)),
        limit=max(bounds, default=least),
        holds=all(each.error <= bound for each, bound in zip(ours, bounds, strict=True)),
    )
