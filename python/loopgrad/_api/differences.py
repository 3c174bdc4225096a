"""Judging a derivative by finite differences, whose own error is not known beforehand."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Arrays = list[np.ndarray[Any, Any]]

_LARGEST_STEP = 1 / 16
_RATIO = 2.3
"""Between steps. With a power of two, the roundings of neighbouring steps would be alike."""
_SAFETY = 5


class Estimate(NamedTuple):
    slope: float
    error: float
    size: float
    """The norm of the terms that `slope` is the sum of, in which nothing cancels."""
    step: float

    @property
    def is_settled(self) -> bool:
        return self.error < 1e-3 * self.size

    def admits(self, found: float, rtol: float) -> bool:
        return abs(found - self.slope) <= rtol * self.size + _SAFETY * self.error

    def agrees(self, other: Estimate) -> bool:
        return abs(self.slope - other.slope) <= _SAFETY * (self.error + other.error)


_UNKNOWN = Estimate(math.nan, math.nan, math.nan, math.nan)


def _norm(terms: np.ndarray[Any, Any]) -> float:
    largest = float(np.max(np.abs(terms), initial=0))
    return largest * float(np.linalg.norm(terms / largest)) if largest else 0.0


class Line:
    """A function of a step, which gives arrays. A step of 1 moves its input by `unit`."""

    def __init__(self, function: Callable[[float], Arrays], unit: float, epsilon: float) -> None:
        self._function, self._unit, self._epsilon = function, unit, epsilon
        self._known: dict[float, tuple[Arrays, Arrays] | None] = {}
        # A small input may be added to something larger, which then decides the scale.
        largest = _LARGEST_STEP / min(1, max(unit, epsilon))
        count = int(math.log(largest / (8 * epsilon), _RATIO))
        self._steps = [largest / _RATIO**k for k in range(count, -1, -1)]
        self._usual = min(self._steps, key=lambda h: abs(math.log(h**3 / epsilon)))

    def _ends(self, step: float, output: int) -> tuple[Any, Any] | None:
        if step not in self._known:
            try:
                self._known[step] = self._function(step), self._function(-step)
            except Exception:  # The step has left the function's domain.
                self._known[step] = None
        found = self._known[step]
        return None if found is None else (found[0][output], found[1][output])

    def _quotient(self, step: float, output: int, weights: Any, epsilon: float) -> Estimate:
        """The central difference of a weighted sum, with the least error that rounding gives it."""
        ends = self._ends(step, output)
        if ends is None or not ends[0].shape == ends[1].shape == weights.shape:
            return _UNKNOWN
        terms = weights * (ends[0] - ends[1]) / (2 * step * self._unit)
        noise = epsilon * _norm(weights * ends[0]) / self._unit + self._epsilon * _norm(terms)
        return Estimate(float(np.sum(terms)), noise / step, _norm(terms), step * self._unit)

    def magnitudes(self, output: int) -> Any:
        """About how far each element of an output moves, or None if that is not known."""
        ends = self._ends(self._usual, output)
        if ends is None or ends[0].shape != ends[1].shape:
            return None
        moved = np.abs(ends[0] - ends[1]) + self._usual**2 * np.abs(ends[0])
        return moved if np.all(np.isfinite(moved)) and np.any(moved) else None

    def objection(
        self, found: float, output: int, weights: Any, rtol: float, epsilon: float
    ) -> Estimate | None:
        """The best estimate of a weighted sum's slope, if it rules out `found`."""
        first = self._quotient(self._usual, output, weights, epsilon)
        if abs(found - first.slope) <= rtol * first.size:
            return None
        ladder = [self._quotient(step, output, weights, epsilon) for step in self._steps]
        estimates = [e for e in _extrapolated(ladder) if math.isfinite(e.slope + e.error)]
        if not estimates:
            return _UNKNOWN
        best = _best(_with_noise(estimates, 100 * epsilon * _norm(weights)))
        # Rounding inside the function can make small steps agree on a wrong slope.
        rivals = [e for e in estimates if e.is_settled and not e.agrees(best)]
        rival = min(rivals, key=lambda each: each.error, default=best)
        if best.admits(found, rtol) or rival.admits(found, rtol):
            return None
        # A derivative of zero has no scale to be relative to, and comes out as rounding noise.
        is_zero = best.admits(0, rtol) and abs(found) <= max(epsilon, self._epsilon) ** (2 / 3)
        return None if is_zero else best


def _extrapolated(ladder: Sequence[Estimate]) -> list[Estimate]:
    """Richardson's estimates, from the smallest step, each with its distance to its neighbours."""
    slopes = [
        near.slope + (near.slope - far.slope) / (_RATIO**2 - 1)
        for near, far in itertools.pairwise(ladder)
    ]
    found = []
    for k in range(2, len(slopes) - 1):
        spread = float(np.max(np.abs(np.subtract(slopes[k - 2 : k + 2], slopes[k]))))
        found.append(ladder[k]._replace(slope=slopes[k], error=spread + ladder[k].error))
    return found


def _with_noise(estimates: Sequence[Estimate], most: float) -> list[Estimate]:
    """With the rounding noise, up to `most`, that larger steps reveal.

    Steps that are too small to change a term such as `1 + x` all agree that it is constant.
    """
    unsettled = itertools.takewhile(lambda each: not each.is_settled, estimates)
    noise = max((x for each in unsettled if (x := each.error * each.step) <= most), default=0)
    return [each._replace(error=max(each.error, noise / each.step)) for each in estimates]


def _best(estimates: Sequence[Estimate]) -> Estimate:
    """The most exact that smaller steps bear out. Large ones can pass over all that happens."""
    best = estimates[0]
    for each in estimates[1:]:
        if each.error <= best.error and each.agrees(best):
            best = each
    return best
