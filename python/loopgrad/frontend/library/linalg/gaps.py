"""Repeated eigenvalues and singular values.

A vector's derivative divides by the gaps between its value and the others. Where a gap is too
small, the quotient is made NaN. That costs nothing if the vector is not used, and is an error if it
is. Repeated values themselves have first derivatives, as a maximum has at a tie.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.linalg import implicit, kernels
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    column_products,
    diagonal_mask,
    either,
    real,
    real_type,
)
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.complex_values import is_complex

_TIE = 256
"""Values that differ by at most this many roundings count as equal."""


def tolerance(precision: Any) -> float:
    """The smallest relative gap to divide by.

    Each order divides the program's rounding errors by a gap. This keeps a third of its digits.
    """
    return float(np.finfo(precision).eps ** (2 / 3 / max(implicit.order(), 1)))


def smallest(values: Any, precision: Any) -> Any:
    """The smallest gap to divide by. A matrix that is zero but for rounding has none so large."""
    floor = float(np.finfo(precision).eps ** (3 / 4))
    return np.maximum(tolerance(precision) * np.max(abs(values), initial=0), floor)


def reciprocal(x: Any, least: Any) -> Any:
    return np.where(abs(x) > least, 1 / x, np.nan)


def inverse_gaps(values: Any, least: Any) -> Any:
    """`1 / (values[i] - values[j])`, with zeros on the diagonal."""
    gaps = values[:, None] - values
    return np.where(diagonal_mask(gaps), 0, reciprocal(gaps, least))


def repeated(subject: str) -> str:
    return (
        f"where {subject} or nearly so, their vectors have no derivative, and they have only a "
        "first one; use a function such as solve, pinv or expm, separate the values, or scale "
        "up a tiny matrix"
    )


def _are_tied(one: Any, other: Any) -> Any:
    return abs(one - other) <= _TIE * np.finfo(one.dtype).eps * abs(one)


def shared_by_ties(values: Any, slopes: Any) -> Any:
    """Each slope, averaged over the equal values. They need not be sorted, or real."""
    together = _are_tied(values[:, None], values)
    return np.where(together, slopes, 0).sum(1) / together.sum(1).astype(real_type(values))


class _Ties:
    """The runs of equal elements in a sorted vector."""

    def __init__(self, values: Any) -> None:
        self._places = arange(values.shape[0])
        self._continues = _are_tied(values, np.roll(values, 1)) & (self._places > 0)
        self.has_triple = np.any(self._continues & np.roll(self._continues, 1))

    def of_pairs(self, x: Any) -> Any:
        """`x`, averaged over each pair. No run may be longer."""
        other = np.where(np.roll(self._continues, -1), np.roll(x, -1), x)
        return (x + np.where(self._continues, np.roll(x, 1), other)) / 2

    def _runs(self) -> tuple[Any, Any, Any]:
        """Each element's run, which elements share one, and each one's mirror image in its run."""
        numbers = np.cumsum(~self._continues)
        together = numbers[:, None] == numbers
        first = np.sum(numbers[:, None] > numbers, 1)
        return numbers, together, 2 * first + together.sum(1) - 1 - self._places

    def split(self, change: Any) -> Any:
        """The mean of the two one-sided derivatives, given a change in the basis of the vectors.

        A run splits by the eigenvalues of its block. Shifts keep the blocks apart and in order.
        """
        numbers, together, mirror = self._runs()
        blocks = np.where(together, (change + adjoint(change)) / 2, 0)
        sizes = abs(blocks).sum(1)
        scales = np.max(np.where(together, sizes, 0), 1, initial=np.finfo(sizes.dtype).tiny)
        shifts = 3 * numbers.astype(sizes.dtype)
        shifted = blocks / scales + np.diag(shifts)
        finite = np.where(np.isfinite(shifted), shifted, 0)
        slopes = (kernels.unsigned_eigh(finite, False, True)[0] - shifts) * scales
        return (slopes + slopes[mirror]) / 2

    def shared(self, weights: Any) -> Any:
        """The cotangents, averaged over each run. That must not change a derivative that exists."""
        _, together, mirror = self._runs()
        means = np.sum(np.where(together, weights, 0), 1) / together.sum(1).astype(weights.dtype)
        sizes = np.max(np.where(together, abs(weights), 0), 1, initial=0)
        slack = np.sqrt(np.finfo(weights.dtype).eps) * sizes
        steps = np.where(self._continues, weights - np.roll(weights, 1), 0)
        rises, falls = (np.any(together & (x > slack), 1) for x in (steps, -steps))
        is_lopsided = abs((weights + weights[mirror]) / 2 - means) > slack
        require(
            ~(rises & falls & is_lopsided),
            np.linalg.LinAlgError,
            "an eigenvalue or a singular value in the middle of three or more equal ones has no "
            "gradient; use forward mode, or separate the values",
        )
        return means


def sorted_values(a: Any, values: Any, left: Any, right: Any) -> Any:
    """Give first derivatives to sorted real values, where `a @ right` is `left * values`."""

    def solve(change: Any, x: Any) -> Any:
        ties, (direct, moved) = _Ties(x[0]), change
        slopes = either(
            ties.has_triple,
            lambda: ties.split(adjoint(left) @ moved),
            lambda: ties.of_pairs(real(column_products(left, moved))),
        )
        return slopes + direct, moved

    def solve_adjoint(change: Any, x: Any) -> Any:
        ties, (weights, moved) = _Ties(x[0]), change
        means = either(
            ties.has_triple, lambda: ties.shared(weights), lambda: ties.of_pairs(weights)
        )
        return weights, moved + left * means

    # The product is an unknown too, so that a solver sees all of its change.
    def residual(x: Any) -> Any:
        return x[0] - real(column_products(left, x[1])), x[1] - a @ right

    return implicit.root((values, left * values), residual, solve, solve_adjoint)[0]


class Gauge:
    """What fixes the length and the phase of each column: norm 1, and one real element."""

    def __init__(self, vectors: Any, is_real: Any) -> None:
        """`is_real` marks that element. If it is too small to fix a phase, that stays still."""
        self._anchors = None
        if is_complex(vectors):
            chosen = np.where(is_real, vectors, 0)
            sizes = real(column_products(chosen, chosen))
            self._anchors = np.where(sizes > np.finfo(sizes.dtype).eps, chosen / sizes, vectors)

    def _phases(self, vectors: Any) -> Any:
        return 1j * column_products(self._anchors, vectors).imag

    def residual(self, vectors: Any) -> Any:
        lengths = (real(column_products(vectors, vectors)) - 1) / 2
        return lengths if self._anchors is None else lengths + self._phases(vectors)

    def along(self, right: Any, vectors: Any, change: Any) -> Any:
        """How much of each vector to add to its change, so that `residual` changes by `right`."""
        found = right - real(column_products(vectors, change))
        return found if self._anchors is None else found - self._phases(change)
