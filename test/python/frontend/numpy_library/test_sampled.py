import numpy as np

from numpy_cases import FLAGS, INTEGERS, M, V, check_dynamic, check_with_gradient, table
from oracle import check

MODES = "full", "same", "valid"
KNOTS = np.array([-1, 0, 0.5, 1.2])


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


def test_dynamic_extents():
    def function(x):
        return np.diff(x), np.gradient(x), np.convolve(x, x), np.convolve(x, [1, 2, 3], "same")

    check_dynamic(function, V)
