"""How far results are from their reference, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.dtypes import is_float

LIMITS = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-2, "bfloat16": 8e-2}
"""For 16 bits, that is ten units of rounding."""

_Array = NDArray[Any]


class Distance(NamedTuple):
    """Of several arrays, the worst in each respect."""

    l2: float = 0
    peak: float = 0
    """The norm and the largest of the errors, over the norm and the largest of the reference."""
    absolute: float = 0
    mismatches: int = 0
    """Integers that differ, and places where only one side is NaN or infinite."""

    @property
    def relative(self) -> float:
        return math.inf if self.mismatches else max(self.l2, self.peak)

    def plain(self) -> dict[str, Any]:
        return {name: x if math.isfinite(x) else None for name, x in self._asdict().items()}


def worst(distances: Iterable[Distance]) -> Distance:
    return Distance(*map(max, zip(Distance(), *distances, strict=True)))


def distance(found: _Array, exact: _Array) -> Distance:
    if found.shape != exact.shape:
        return Distance(mismatches=max(1, exact.size))
    if not is_float(found.dtype):
        return Distance(mismatches=int(np.count_nonzero(found != exact)))
    with np.errstate(all="ignore"):
        # What the narrower type cannot hold is rightly infinite.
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


class Comparison(NamedTuple):
    ours: Distance
    own: Distance
    """The framework's."""
    limit: float
    excess: float
    """Our error in units of its limit, in the worst array."""

    @property
    def holds(self) -> bool:
        return self.excess <= 1

    @property
    def is_our_fault(self) -> bool:
        """Whether handing it to the framework would help."""
        return not self.holds and self.ours.relative > 2 * self.own.relative

    def plain(self) -> dict[str, Any]:
        return {
            "ours": self.ours.plain(),
            "framework": self.own.plain(),
            "limit": self.limit,
            "holds": self.holds,
        }


def compare(
    found: Sequence[_Array],
    own: Sequence[_Array],
    exact: Sequence[_Array],
    limits: Mapping[str, float],
    least: float = 0,
) -> Comparison:
    """`least` is the limit of the narrowest type that the results were computed through."""
    ours, theirs, bounds = [], [], [least]
    for x, y, z in zip(found, own, exact, strict=True):
        # Rounding may flip a comparison, so an integer may also side with the framework.
        sides = [z] if is_float(x.dtype) else [z, y]
        wrong_type = [Distance(mismatches=max(1, x.size))] * (x.dtype != y.dtype)
        ours.append(
            worst(
                [min((distance(x, side) for side in sides), key=lambda d: d.relative), *wrong_type]
            )
        )
        theirs.append(distance(y, z))
        bounds.append(max(least, limits.get(x.dtype.name, 0)))
    excess = (
        x.relative and x.relative / (bound or math.ulp(0))
        for x, bound in zip(ours, bounds[1:], strict=True)
    )
    return Comparison(worst(ours), worst(theirs), max(bounds), max(excess, default=0))
