"""Which of a place's candidates to time next.

A trial takes a compile, so there are few. A Gaussian process learns from them where the model's
predictions are off, and the next trials are those with the largest expected improvement.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loopgrad.choices.candidates import Knobs
from loopgrad.choices.estimate import Terms

_Array = NDArray[np.float64]

# The deviations of the logarithm of a time, by cause: the scale of the predicted differences,
# a term's factor, being transformed at all, the knobs, a candidate's own traits, and the clock.
_SCALE, _TERM, _TRANSFORMED, _KNOBS, _OWN, _NOISE = 0.4, 0.3, 0.15, 0.15, 0.04, 0.015
_OCTAVES = 1.5  # Knobs that differ by this many doublings have little in common.


def _similarity(knobs: Sequence[Knobs]) -> _Array:
    width = max(map(len, knobs))
    points = np.log2(1 + np.abs(np.array([[*x, *[0] * (width - len(x))] for x in knobs], float)))
    gaps = ((points[:, None] - points) ** 2).sum(axis=2)
    found: _Array = np.exp(-gaps / (2 * _OCTAVES**2))
    return found


def _expected_gain(margin: float, deviation: float) -> float:
    """The mean of the positive part of a normal variable."""
    z = margin / deviation
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return deviation * (z * math.erfc(-z / math.sqrt(2)) / 2 + density)


class ChoiceSearch:
    def __init__(
        self, knobs: Sequence[Knobs], predicted: Sequence[Terms], start: int, share: float
    ) -> None:
        """With the candidate `start`, the place takes about `share` of the program's time."""
        terms = np.array(predicted) + 1e-15
        own = terms.sum(axis=1)
        whole = 1 - share + share * own / own[start]
        self._start, self._prior = start, np.log(whole)
        is_transformed = np.array([bool(each) for each in knobs], float)
        by_term = terms / own[:, None]
        errors = (
            _TERM**2 * by_term @ by_term.T
            + _TRANSFORMED**2 * np.outer(is_transformed, is_transformed)
            + _KNOBS**2 * _similarity(knobs)
            + _OWN**2 * np.eye(len(knobs))
        )
        shares = 1 - (1 - share) / whole
        # The constant stands for the program's own time, of which nothing is known beforehand.
        self._covariance = 1 + np.outer(shares, shares) * errors
        self._covariance += _SCALE**2 * np.outer(self._prior, self._prior)
        self.seconds: dict[int, float] = {}
        """The program's time with each candidate that was tried. It is infinite if that failed."""

    def _posterior(self, known: dict[int, float]) -> tuple[_Array, _Array]:
        seen = list(known)
        errors = np.array([*known.values()]) - self._prior[seen]
        among = self._covariance[np.ix_(seen, seen)] + _NOISE**2 * np.eye(len(seen))
        gains = np.linalg.solve(among, self._covariance[seen])
        variance = np.diag(self._covariance) - (gains * self._covariance[seen]).sum(axis=0)
        mean = self._prior + errors.mean() + gains.T @ (errors - errors.mean())
        return mean, np.sqrt(np.maximum(variance, 1e-12))

    def propose(self, count: int) -> list[tuple[int, float]]:
        """Untried candidates, with the share of the program's time that each is expected to save.

        Each is chosen as if those before it had taken their expected times.
        """
        known = {k: math.log(x) for k, x in self.seconds.items() if x < math.inf}
        known = known or {self._start: 0.0}
        untried = [k for k in range(len(self._prior)) if k not in self.seconds and k not in known]
        found: list[tuple[int, float]] = []
        while untried and len(found) < count:
            (mean, deviation), best = self._posterior(known), min(known.values())
            gains = [_expected_gain(best - mean[k], deviation[k]) for k in untried]
            chosen = untried.pop(int(np.argmax(gains)))
            found.append((chosen, 1 - math.exp(-max(gains))))
            known[chosen] = mean[chosen]
        return found
