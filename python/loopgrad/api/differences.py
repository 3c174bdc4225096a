"""Checking a derivative against finite differences, whose own error has to be estimated."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Arrays = list[np.ndarray[Any, Any]]

_LARGEST_STEP = 1 / 16
_RATIO = 2.3
"""The ratio of successive steps. With a power of two, their rounding errors would correlate."""
_SAFETY = 5
_COARSE_STEP = 2e-3
"""A step too large for a loop's tolerance to matter, and too small for curvature to."""
_COARSE_RTOL = 1e-3


class Estimate(NamedTuple):
    slope: float
    error: float
    size: float
    """The scale of `slope`: the norm of the terms that it sums, which has no cancellation."""
    step: float
    jump: float | None = None
    """The distance at which the function jumps, if smaller steps give another slope."""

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
    """A function along a line through its input. A step of 1 moves the input by `unit`.

    No step up to `reach` changes the sign of an element of the input.
    """

    def __init__(
        self, function: Callable[[float], Arrays], unit: float, reach: float, epsilon: float
    ) -> None:
        self._function, self._unit, self._reach, self._epsilon = function, unit, reach, epsilon
        self._known: dict[float, Arrays | None] = {}
        # A small input may be added to something larger, so also try steps that are large for it.
        largest = _LARGEST_STEP / min(1, max(unit, epsilon))
        count = int(math.log(largest / (8 * epsilon), _RATIO))
        self._steps = [largest / _RATIO**k for k in range(count, -1, -1)]
        self._usual = min(self._steps, key=lambda h: abs(math.log(h**3 / epsilon)))

    def _at(self, step: float, output: int) -> Any:
        if step not in self._known:
            try:
                self._known[step] = self._function(step)
            except Exception:  # The step has left the function's domain.
                self._known[step] = None
        found = self._known[step]
        return None if found is None else found[output]

    def _ends(self, step: float, output: int) -> tuple[Any, Any] | None:
        ends = self._at(step, output), self._at(-step, output)
        return None if any(end is None for end in ends) else ends

    def _quotient(self, step: float, output: int, weights: Any, epsilon: float) -> Estimate:
        """The central difference of a weighted sum, with a lower bound on its rounding error."""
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

    def refute(
        self, found: float, output: int, weights: Any, rtol: float, epsilon: float
    ) -> Estimate | None:
        """The best estimate of a weighted sum's slope, if it rules out `found`."""
        first = self._quotient(self._usual, output, weights, epsilon)
        if not abs(found - first.slope) <= rtol * first.size:
            refute_with = functools.partial(
                self._refute_with, found, output, weights, rtol, epsilon
            )
            # An input whose derivative is zero may be a tolerance, and a negative one would never
            # end its loop. So first try the steps that keep its sign.
            near = [step for step in self._steps if step <= self._reach]
            if (found != 0 or refute_with(near)) and (best := refute_with(self._steps)):
                return (
                    None
                    if self._holds_for_large_steps(found, best, output, weights, epsilon)
                    else best
                )
        return self._beyond_jumps(found, output, weights, rtol, epsilon)

    def _estimates(
        self, steps: Sequence[float], output: int, weights: Any, epsilon: float
    ) -> list[Estimate]:
        quotients = [self._quotient(step, output, weights, epsilon) for step in steps]
        return [each for each in _extrapolated(quotients) if math.isfinite(each.slope + each.error)]

    def _refute_with(
        self,
        found: float,
        output: int,
        weights: Any,
        rtol: float,
        epsilon: float,
        steps: Sequence[float],
    ) -> Estimate | None:
        """As `refute`, for a range of steps. The smallest steps that are settled decide."""
        estimates = self._estimates(steps, output, weights, epsilon)
        if not estimates:
            return _UNKNOWN
        best = _best(_with_noise(estimates, 100 * epsilon * _norm(weights)))
        # Rounding inside the function can make small steps agree on a wrong slope.
        rivals = [e for e in estimates if e.is_settled and not e.agrees(best)]
        rival = min(rivals, key=lambda each: each.error, default=best)
        # A long loop can have so much rounding error that no estimate is settled. Then accept any
        # that has a smaller error than the best.
        better = [] if best.is_settled else [e for e in estimates if e.error < best.error]
        if any(each.admits(found, rtol) for each in (best, rival, *better)):
            return None
        # A derivative of zero has no scale to be relative to, and comes out as rounding noise.
        is_zero = best.admits(0, rtol) and abs(found) <= max(epsilon, self._epsilon) ** (2 / 3)
        return None if is_zero else best

    def _holds_for_large_steps(
        self, found: float, best: Estimate, output: int, weights: Any, epsilon: float
    ) -> bool:
        """Whether the largest steps confirm `found`, although small ones give another slope.

        A loop that starts within its tolerance does not respond to small steps at all.
        """
        steps = _LARGEST_STEP, _LARGEST_STEP / _RATIO
        return all(
            abs(found - each.slope) <= min(0.05 * each.size, 0.1 * abs(found - best.slope))
            for each in (self._quotient(step, output, weights, epsilon) for step in steps)
        )

    def _beyond_jumps(
        self, found: float, output: int, weights: Any, rtol: float, epsilon: float
    ) -> Estimate | None:
        """The slope at large steps, if `found` holds only between two tiny jumps around the point.

        A loop that stops on a tolerance makes such jumps, where its iterations or branches change.
        Between them, small steps confirm the derivative of the iterations that happened to run.
        A narrow but continuous feature, or a kink, is part of the function and is not reported.
        """
        if self._reach < _LARGEST_STEP:
            return None
        coarse, rtol = self._quotient(_COARSE_STEP, output, weights, epsilon), rtol + _COARSE_RTOL
        if coarse.admits(found, rtol) or not math.isfinite(coarse.slope):
            return None
        jumps = [self._jump(side, found, coarse, output, weights) for side in (1, -1)]
        if jumps[0] is None or jumps[1] is None or not any(jumps):
            return None
        steps = [_LARGEST_STEP / _RATIO**k for k in range(6, -1, -1)]
        for each in self._estimates(steps, output, weights, epsilon):
            if each.error < _COARSE_RTOL * max(each.size, abs(found)):
                distance = max(jumps[0], jumps[1]) * self._unit
                return None if each.admits(found, rtol) else each._replace(jump=distance)
        return None

    def _jump(
        self, side: int, found: float, coarse: Estimate, output: int, weights: Any
    ) -> float | None:
        """The step at which one-sided differences jump away from `found`. None if they do not.

        It is 0 if they differ from `found` even at the smallest step that rounding allows.
        """
        middle, gap = self._at(0, output), abs(coarse.slope - found)

        def departure(step: float) -> float:
            """The one-sided difference minus `found`, as a fraction of the gap."""
            end = self._at(side * step, output)
            if middle is None or end is None or not end.shape == middle.shape == weights.shape:
                return math.nan
            return (
                float(np.sum(weights * (end - middle))) / (side * step * self._unit) - found
            ) / gap

        # Rounding errors grow as the step shrinks, and must stay a small share of the gap.
        low, high = 0.0, 100 * max(_COARSE_STEP * coarse.error / gap, self._epsilon)
        while abs(departure(high)) <= 0.1:
            if high > _COARSE_STEP:
                return None
            low, high = high, 16 * high
        if not low:
            return 0.0
        for _ in range(12):
            step = math.sqrt(low * high)
            low, high = (step, high) if abs(departure(step)) <= 0.1 else (low, step)
        return high if abs(departure(high) - departure(low)) > 0.05 else None


def _extrapolated(quotients: Sequence[Estimate]) -> list[Estimate]:
    """Richardson extrapolation, smallest step first. Errors include the neighbours' spread."""
    slopes = [
        near.slope + (near.slope - far.slope) / (_RATIO**2 - 1)
        for near, far in itertools.pairwise(quotients)
    ]
    found = []
    for k in range(2, len(slopes) - 1):
        spread = float(np.max(np.abs(np.subtract(slopes[k - 2 : k + 2], slopes[k]))))
        found.append(quotients[k]._replace(slope=slopes[k], error=spread + quotients[k].error))
    return found


def _with_noise(estimates: Sequence[Estimate], most: float) -> list[Estimate]:
    """Raise the estimates' errors to the rounding noise that larger steps reveal, up to `most`.

    Steps that are too small to change a term such as `1 + x` all agree that it is constant.
    """
    unsettled = itertools.takewhile(lambda each: not each.is_settled, estimates)
    noise = max((x for each in unsettled if (x := each.error * each.step) <= most), default=0)
    return [each._replace(error=max(each.error, noise / each.step)) for each in estimates]


def _best(estimates: Sequence[Estimate]) -> Estimate:
    """The most precise estimate that smaller steps confirm. Large steps can miss a feature."""
    best = estimates[0]
    for each in estimates[1:]:
        if each.error <= best.error and each.agrees(best):
            best = each
    return best
