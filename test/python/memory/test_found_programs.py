"""Small programs that each meet a rare case in the stages after differentiation."""

import numpy as np

import loopgrad as lg
from helpers.oracle import assert_same, check, normal


def assert_curvature(f, x):
    """Forward mode over the gradient agrees with differences of the gradient."""
    gradient, d = lg.grad(f), normal(*x.shape, seed=1)
    expected = (gradient(x + 1e-6 * d) - gradient(x - 1e-6 * d)) / 2e-6
    assert_same(lg.jvp(gradient, (x,), (d,))[1], expected, rtol=1e-6)


def test_shuffle_of_selects_with_scalar_conditions():
    row = normal(17)

    def f(x):
        scale = row.copy()
        scale[:2] = np.min(x, axis=1)[-2:]
        x[0] *= scale
        return np.sum(np.sin(x))

    assert_curvature(f, normal(17, 17))


def test_an_empty_slice_of_a_reversed_view():
    def f(x):
        x[:0] = x[::-1][2:2]
        return x

    check(f, normal(5, 2))
