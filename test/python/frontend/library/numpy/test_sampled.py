import numpy as np
import pytest

from helpers.numpy_cases import FLAGS, INTEGERS, M, V, check_dynamic, check_with_gradient, table
from helpers.oracle import check

MODES = "full", "same", "valid"
KNOTS = np.array([-1, 0, 0.5, 1.2])


@pytest.mark.slow
@table(
    diff=(lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x[:, :1])), M),
    gradient=(lambda x: (*np.gradient(x, 0.5), np.gradient(x, KNOTS, axis=1)), M),
    trapezoid=(
        lambda x: (np.trapezoid(x), np.trapezoid(x, KNOTS), np.trapezoid(x, x * x, axis=0)),
        M,
    ),
    interp=(
        lambda x: (np.interp(x, KNOTS + x[0, 0] / 9, x[1]), np.interp(x[0, 0], KNOTS, x[1], 0, 1)),
        M,
    ),
    convolve=(lambda x: [np.convolve(x, x[:2], mode) for mode in MODES], V),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


@table(
    types=(
        lambda n, f: (np.diff(f), np.diff(n), np.gradient(n[0]), np.convolve(n[0], n[1])),
        INTEGERS,
        FLAGS,
    ),
    longer_kernel=(
        lambda x: [
            f(x[:n], x[1:], mode)
            for f in (np.convolve, np.correlate)
            for n in (2, 3, 5)
            for mode in MODES
        ],
        V,
    ),
    interp=(
        lambda x: (np.interp(x, [0, 1, 1, 2], [5, 6, 7, np.inf]), np.interp(x, [1], [3], right=0)),
        np.array([-np.inf, 0, 0.5, 1, 1.5, 2, np.inf, np.nan]),
    ),
)
def test_values(function, args):
    check(function, *args)


@pytest.mark.parametrize("slide", [np.convolve, np.correlate])
def test_nan_and_inf_reach_only_the_results_that_they_are_terms_of(slide):
    def function(long, short):
        return [slide(*pair, mode) for pair in ((long, short), (short, long)) for mode in MODES]

    long, short = np.arange(1.0, 10), np.array([2.0, 3, 5, 7])
    for where, value in (0, np.inf), (-1, np.nan):
        damaged = long.copy(), short.copy()
        for each in damaged:
            each[where] = value
        check(function, damaged[0], short)
        check(function, long, damaged[1])


def test_many_taps():
    def function(a, v):
        return np.convolve(a, v)

    a, v = np.arange(50.0) + 1, np.arange(40.0) + 1
    check(function, a, v)
    check(function, a, np.where(v == 7, np.nan, v))


def test_either_operand_of_a_convolution_can_turn_out_the_shorter():
    def function(x, y):
        found = np.zeros((len(x), 2, len(x)))
        for n in range(1, len(x) + 1):
            found[n - 1, 0, : max(n, 3)] = np.convolve(x[:n], y, "same")
            found[n - 1, 1, : max(n, 3)] = np.correlate(x[:n], y, "same")
        return found

    check(function, np.arange(1.0, 7), np.array([np.inf, 2, 3]))


@pytest.mark.slow
def test_dynamic_extents():
    def function(x):
        return np.diff(x), np.gradient(x), np.convolve(x, x), np.convolve(x, [1, 2, 3], "same")

    check_dynamic(function, V)
