import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import (
    FLAGS,
    INTEGERS,
    M,
    T,
    V,
    check_dynamic,
    check_refused,
    check_with_gradient,
    table,
)
from helpers.oracle import assert_same, check

GAPS = np.array([[1, np.nan, 3, np.nan], [2, np.nan, 2, -np.inf]])


def _all_of(x, axis, keepdims):
    functions = np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.any, np.all
    found = [f(x, axis, keepdims=keepdims) for f in (*functions, np.argmax, np.argmin)]
    return *found, np.cumsum(x, axis), x.cumprod(axis)


@table(
    float64=(_all_of, T, None, True),
    float32=(_all_of, T.astype("f"), 1, False),
    int32=(_all_of, INTEGERS, -1, True),
    bool=(_all_of, FLAGS, 0, False),
    nan=(_all_of, GAPS, 1, False),
    scalar=(_all_of, np.float64(2), None, False),
    options=(
        lambda n, f: (
            n.sum(dtype=np.float32),
            n.sum((0, 1), initial=5),
            n.max(0, initial=2),
            n.sum(()),
            n.mean(where=f),
            n.min(where=f, initial=9),
            n.var(1, ddof=1),
            n.mean(dtype=np.float32),
            np.count_nonzero(n, 0),
            np.ptp(n),
        ),
        INTEGERS,
        FLAGS,
    ),
    empty=(
        lambda x: (
            x.sum(),
            x.prod(0),
            x.any(),
            x.all(0),
            x.max(1),
            x.max(initial=1),
            x.cumsum(0),
            np.hypot.reduce(x),
            x.argmax(1),
        ),
        np.zeros((0, 3)),
    ),
    ignoring_nan=(lambda x: (np.nansum(x), np.nanmean(x, 1), np.nanmax(x, 1), np.nanmin(x)), GAPS),
    ufunc_methods=(
        lambda n: (
            np.add.reduce(n),
            np.bitwise_and.reduce(n, None),
            np.subtract.reduce(n, 1),
            np.logical_xor.reduce(n > 0),
            np.maximum.accumulate(n, 1),
            np.bitwise_or.reduce(n, keepdims=True, initial=64),
        ),
        INTEGERS,
    ),
    lists=(lambda x: (np.sum([x[0], x[1], 2]), np.max((x, -x), axis=0), np.mean([1, 2])), V),
)
def test_values(function, args):
    check(function, *args)


@table(
    totals=(lambda x: (x.sum((0, 2)), x.prod(1), x.cumsum(1), x.cumprod(2), x.cumsum()), T),
    extremes=(lambda x: (x.max(), x.min(1, keepdims=True), x.max(0, initial=0.5)), T),
    moments=(lambda x: (x.mean(0), x.var(), x.std(1, ddof=1), np.average(x, 1, x[0] ** 2)), M),
    folds=(lambda x: (np.logaddexp.reduce(x, 1), np.hypot.reduce(x, None), np.fmin.reduce(x)), M),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


@pytest.mark.slow
def test_dynamic_extents():
    def function(x):
        return x.mean(0), x.std(), x.max(1), x.prod(), x.cumsum(0), x.argmax(), x.argmin(0)

    check_dynamic(function, M)


def test_the_gradient_of_a_product_with_a_zero():
    assert_same(lg.grad(lambda x: x.prod())(np.array([2.0, 0, 3])), np.array([0, 6.0, 0]))


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda x: np.std(x, correction=1), lg.CompileError, "np.std.*`correction`"),
        (lambda x: x.sum(0, None, x[0]), lg.CompileError, "too many positional"),
        (lambda x: x.sum(out=x[0]), lg.CompileError, "`out` must be"),
        (lambda x: x.sum(2), lg.CompileError, "axis 2 is out of bounds"),
        (lambda x: x[:0].max(), lg.CompileError, "zero-size"),
        (lambda x: x[x > 9].argmin(), ValueError, "zero-size"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, M, error=error, match=match)


def test_a_running_integer_power_is_refused():
    with pytest.raises(lg.CompileError, match="not supported on integers"):
        lg.jit(lambda x: np.power.accumulate(x))(np.array([2, -1]))


def test_cumsum_of_a_0d_array():
    check(lambda x: np.cumsum(x), np.array(2.0))
