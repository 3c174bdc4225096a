"""Programs on which the fuzzer has found a fault, cut down."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import check, check_gradient, normal


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_a_list_of_empty_arrays_grows(shape):
    def f(scale, x, n):
        history = [x]
        while len(history) < n:
            history.append(history[-1] * scale)
        return scale * len(history) + np.sum(np.stack(history))

    check(f, 2.0, normal(*shape), 40)
    check_gradient(f, 2.0, normal(*shape), 40)


def sorted_fill(z, places):
    return np.sum(np.sort(np.full(5, z[0])) ** 2 * np.arange(5))


def gathered_fill(z, places):
    return np.sum(np.sin(np.full(3, z[1])[places]) * z[places])


def gathered_write(z, places):
    y = z.copy()
    y[0] = z[1] * z[2]
    return np.sum(np.sin(y[np.zeros(4, int)]) * z[places])


def gathered_tangent(z, places):
    """The tangent is filled, and the array is not."""
    return lg.jvp(lambda shift: np.sum(np.sin((z + shift)[places])), (0.5,), (z[0],))[1]


@pytest.mark.parametrize("f", [sorted_fill, gathered_fill, gathered_write, gathered_tangent])
def test_a_gather_that_folds_to_a_scalar(f):
    z, places = normal(3), np.array([2, 0, 2, 1])
    check_gradient(f, z, places)
    lanes = np.stack([z, 2 * z])
    np.testing.assert_allclose(lg.vmap(f, (0, None))(lanes, places), [f(x, places) for x in lanes])


def test_a_sum_whose_term_is_a_product_from_outside_its_kernel():
    def f(y, n):
        return np.sum(np.sum(np.full((8, 5, 70), y[n] * 0.37)[n:], axis=0) ** 2)

    check(f, normal(9), 3)
    check_gradient(f, normal(9), 3)
