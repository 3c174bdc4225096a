"""A check of reverse mode alone, for tests with many cases: it compiles one function, not two."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import normal


def check_reverse(function, x, *rest):
    """The gradient by `x`, along a random direction, agrees with central differences in NumPy."""
    direction = normal(*x.shape, seed=1)
    ahead, behind = (function(x + step * direction, *rest) for step in (1e-6, -1e-6))
    value, gradient = lg.value_and_grad(function)(x, *rest)
    slope = pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-8 * max(1, abs(value)))
    assert value == pytest.approx(function(x.copy(), *rest), rel=1e-9)
    assert np.sum(gradient * direction) == slope
