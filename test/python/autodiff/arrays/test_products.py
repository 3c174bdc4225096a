"""The gradients of long products, which divide where they safely can."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import normal


def others(x, *left_out):
    return np.prod(np.delete(x, left_out))


def factors(**replaced):
    x = 1 + normal(70) / 10
    for name, value in replaced.items():
        x["abc".index(name) * 30] = value
    return x


HARD = [
    factors(),
    factors(a=0.0),
    factors(b=0.0, c=0.0),
    factors(a=1e-200, c=1e-200),
    factors(a=1e200, b=1e200),
    factors(b=1e-30),
]


def test_zeros_and_products_out_of_range():
    gradient = lg.grad(lambda x: np.prod(x))
    for x in HARD:
        with np.errstate(over="ignore"):
            expected = [others(x, k) for k in range(len(x))]
        np.testing.assert_allclose(gradient(x), expected, rtol=1e-12)


@pytest.mark.slow
def test_second_derivatives_have_no_cancellation():
    def rows(x, d):
        slope = lg.grad(lambda y: np.prod(y))
        batched = lg.vmap(slope)
        return (
            lg.jvp(slope, (x,), (d,))[1],
            lg.grad(lambda y: slope(y) @ d)(x),
            lg.grad(lambda y: batched(y[None])[0] @ d)(x),
        )

    compiled = lg.jit(rows)
    for x in (HARD[0], HARD[2], HARD[-1]):
        expected = [0 if k == 30 else others(x, 30, k) for k in range(len(x))]
        for found in compiled(x, np.eye(len(x))[30]):
            np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("zero", [1.0, 0.0])
def test_axes_starts_and_computed_factors(zero):
    places = np.arange(80) * 7 % 12

    def f(x, n):
        columns = np.prod(x[:n] * x[0, 0], axis=0) @ x[1] + np.prod(x, axis=1) @ x[:, 2]
        return columns + np.prod(x, initial=x[2, 2]) + np.prod(x[3][places])

    x = 1 + normal(9, 12) / 10
    x[3, 4] *= zero
    check_reverse(f, x, 7)
