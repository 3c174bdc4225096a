"""What describes a family of distributions of one variable."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopgrad.frontend.library.special.rules import choose

Formula = Callable[..., Any]


def _all_positive(*shapes: Any) -> Any:
    return math.prod((x > 0 for x in shapes), start=np.True_)


class Family(NamedTuple):
    """The standard form, with `loc` 0 and `scale` 1.

    A formula takes a point and then the shape parameters. It is given only valid parameters and
    points in the support.
    """

    log_density: Formula
    """For a discrete family, the logarithm of the mass. It leaves out the `powers`."""
    cdf: Formula | None = None
    sf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    """These two default to the logarithm of `cdf` or `sf`, or of the other's complement."""
    ppf: Formula | None = None
    isf: Formula | None = None
    moments: Formula | None = None
    """The mean and the variance, from the shape parameters."""
    powers: Formula | None = None
    """The (u, m, n) of a factor `u ** m * (1 - u) ** n`, or only (u, m).

    Where that is 0, the density may have a derivative, which its logarithm could not give.
    """
    support: Formula = lambda *_: (-math.inf, math.inf)
    is_open: bool = False
    """Whether the density is 0 at the ends of the support, whatever the formula says."""
    is_valid: Formula = _all_positive
    valid_shapes: tuple[float, ...] = (1.0, 1.0)
    """What the formulas are given in place of bad parameters."""


def from_zero(*_: Any) -> tuple[float, float]:
    return 0.0, math.inf


def log_of_tail(tail: Any, other: Any) -> Any:
    """The logarithm of a probability, which near 1 comes from its complement."""
    is_small = tail < 0.5
    return choose(
        is_small, np.log(choose(is_small, tail, 1)), np.log1p(-choose(is_small, 0, other))
    )
