"""Helpers that are written for Numba."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.frontend_checks import refused

numba = pytest.importorskip("numba")


@numba.njit(parallel=True)
def sum_of_powers(x, power=3):
    total = 0.0
    for k in numba.prange(len(x)):
        total += x[k] ** power
    return total


def test_a_helper_compiles_from_its_python_function():
    x = np.arange(3.0)
    np.testing.assert_allclose(lg.grad(sum_of_powers)(x), 3 * x**2)
    np.testing.assert_allclose(lg.grad(lambda y: 2 * sum_of_powers(y, power=2))(x), 4 * x)


def test_a_ufunc_of_numba_is_refused():
    double = numba.vectorize(lambda x: 2 * x)

    def function(x):
        return double(x)  # here

    refused(function, np.ones(2), match="@njit")
