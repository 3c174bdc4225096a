import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import FLAGS, INTEGERS, M, V, check_refused, check_with_gradient, table
from helpers.oracle import assert_same, check

SUPPORTED = {np.dtype(name) for name in ("float32", "float64", "int32", "int64", "bool")}
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None},
    key=lambda f: f.__name__,
)


def _edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        return np.array([0, 1, -1, 2, 6, -7, 31, 64, limits.max, limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = [0, 0.3, 0.5, 1, 2.5, 7, math.inf, limits.smallest_subnormal]
    return np.array([*sizes, *(-x for x in sizes), math.nan], dtype)


def _applies(ufunc, dtype):
    try:
        return SUPPORTED.issuperset(
            ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)
        )
    except TypeError:
        return False


def _assert_close(found, expected, name):
    """Each element by itself, and the signs of zeros."""
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            _assert_close(*pair, name)
    elif expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, name, strict=True)
    else:
        limits = np.finfo(expected.dtype)
        tolerance = {"rtol": 8 * limits.eps, "atol": limits.smallest_subnormal}
        np.testing.assert_allclose(found, expected, **tolerance, err_msg=name, strict=True)
        if "max" not in name and "min" not in name:
            zeros = expected == 0
            np.testing.assert_array_equal(
                np.signbit(found[zeros]), np.signbit(expected[zeros]), name
            )


@pytest.mark.parametrize("dtype", sorted(SUPPORTED, key=str), ids=str)
def test_every_ufunc_on_edge_values(dtype):
    # Integers reach the other functions by conversion to floats.
    own = [f for f in UFUNCS if any(loop[0] == dtype.char for loop in f.types)]
    ufuncs = [f for f in own if _applies(f, dtype) and (f, dtype.kind) != (np.power, "i")]
    x, y = (grid.ravel() for grid in np.meshgrid(*[_edge_values(dtype)] * 2))
    if dtype.kind == "i":
        ufuncs.remove(np.reciprocal)  # What 1 / 0 gives depends on the processor.
        x, y = x[x != np.iinfo(dtype).min], y[x != np.iinfo(dtype).min]
    calls = [(f, f.nin) for f in ufuncs]

    def everything(x, y):
        return [f(*(x, y)[:count]) for f, count in calls]

    with np.errstate(all="ignore"):
        results = zip(ufuncs, lg.jit(everything)(x, y), everything(x, y), strict=True)
    for ufunc, found, expected in results:
        _assert_close(found, expected, ufunc.__name__)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_rounds_once(dtype):
    limits = np.finfo(dtype)
    x = np.array([1.5, 1 + limits.eps, limits.max, limits.smallest_subnormal, 0], dtype)[:, None]
    n = np.append(np.arange(-2200, 2200), [-(2**40), 2**40])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(lg.jit(lambda x, n: np.ldexp(x, n))(x, n), np.ldexp(x, n))


@table(
    weak_scalars=(lambda x, n: (x + 1.5, x * 2, n + 1, n * 0.5, n / 2), M.astype("f"), INTEGERS),
    traced_weak=(lambda x, n, a, k: (x * a, n + k, n * a, x**k), M.astype("f"), INTEGERS, 0.5, 3),
    strong=(
        lambda x, n, a: (x * a, x + n, n + np.int64(1), np.add(x, [1, 2, 3, 4])),
        M.astype("f"),
        INTEGERS,
        np.float64(2),
    ),
    booleans=(lambda f, n: (f + f, f * 2, f * 1.5, ~f, f & (n > 0), f + n, f / 2), FLAGS, INTEGERS),
    integer_power=(lambda n: (n**3, 2 ** abs(n), n**0, np.sqrt(abs(n)), divmod(n, 3)), INTEGERS),
    wide_comparison=(lambda n, k: (n < k, n == 2**40, k > n), INTEGERS, 2**40),
    dtype=(lambda x: (np.add(x, 1, dtype=np.float32), np.exp(x, dtype=np.float32)), M),
    zero_d=(lambda x: (x + 1, np.sin(x), x.copy(), -x, x[()], x[...]), np.array(2.0)),
    empty=(lambda x: (x + np.ones(3), np.exp(x)), np.zeros((0, 3))),
    where=(
        lambda x, n, f: (
            np.where(f, x, 0),
            np.where(n, 1, 2.5),
            np.where(f, n, x),
            np.where(x[0, 0] > 0, 1, 2),
        ),
        M.astype("f"),
        INTEGERS,
        FLAGS,
    ),
    clip=(
        lambda n: (np.clip(n, -2, 2), n.clip(0.5), np.clip(n, None, n[0]), np.clip(n[0, 0], 3, 1)),
        INTEGERS,
    ),
    round=(
        lambda x, n: (
            np.round(x),
            x.round(2),
            np.round(n * 7, -1),
            np.round(n),
            np.round(x[0, 0], 1),
        ),
        M * 3,
        INTEGERS,
    ),
    closeness=(
        lambda x: (
            np.isclose(x, x + 1e-9),
            np.isclose(x, x, equal_nan=True),
            np.allclose(x, 1),
            np.array_equal(x[:2], x[:2]),
            np.array_equal(x[:2], x[:1]),
        ),
        np.array([0, 1, np.inf, np.nan]),
    ),
    non_finite=(
        lambda x: (
            np.nan_to_num(x),
            np.nan_to_num(x, nan=2, posinf=3),
            np.isposinf(x),
            np.isneginf(x),
        ),
        np.array([0, -np.inf, np.inf, np.nan], "f"),
    ),
)
def test_types_and_values(function, args):
    check(function, *args)


@table(
    broadcasting=(lambda x: (x[:, :1] * x[0] + x[0, 0], np.subtract.outer(x[0], x[1])), M),
    binary=(
        lambda x: (
            np.hypot(x, x[0]),
            np.logaddexp(x, x[0]),
            x % 0.7,
            np.fmax(x, 0.1),
            np.heaviside(x, 0.5) * x,
        ),
        M,
    ),
    bits=(lambda x: (np.ldexp(x, 2), np.frexp(x)[0], np.modf(x)[0], np.nextafter(x, 0)), V),
    piecewise=(lambda x: (np.clip(x, -0.5, 0.5), np.select([x > 1, x > 0], [x * x, -x], 3.0)), M),
    series=(
        lambda x: (np.sinc(x), np.sinc(x * 1e-3), np.polyval(x, x), np.polyval([1, 2], x[0])),
        V,
    ),
)
def test_gradients(function, args):
    check_with_gradient(function, *args)


def test_out_and_where_leave_other_elements_exact():
    def function(x, out):
        np.multiply(x, 2, out=out, where=x > 0)
        np.add(x, 1, x)
        x[1:] *= x[:-1]
        return np.sum(x, axis=0, out=x[0])

    x, out = M.astype("f"), M / 3
    check(function, x, out)
    lg.jit(function)(x, out)
    np.testing.assert_array_equal(out[M < 0], (M / 3)[M < 0])


def test_a_float_that_no_integer_holds_is_never_a_valid_index():
    def function(x, y):
        return x[y.astype(int)]

    check_refused(function, V, np.array([np.nan]), error=IndexError, match="out of bounds")


@pytest.mark.slow
def test_scipy_special():
    special = pytest.importorskip("scipy.special")

    def function(x):
        p = special.expit(x)
        ufuncs = special.erf(x), special.erfc(x), special.ndtr(x), special.log_expit(x)
        sums = special.logsumexp(x), special.logsumexp(x, 1, keepdims=True), special.softmax(x, 0)
        return *ufuncs, *sums, special.logit(p), special.xlogy(x, p), special.log_softmax(x)

    check_with_gradient(function, M)
    extremes = np.array([[-np.inf, -np.inf], [1e4, 1e4], [np.inf, 0]])
    found = lg.jit(lambda x: special.logsumexp(x, 1))(extremes)
    assert_same(found, special.logsumexp(extremes, 1))


@pytest.mark.parametrize(
    ("function", "error", "match"),
    [
        (lambda n: np.add(n, 1, casting="unsafe"), lg.CompileError, "np.add.*`casting`"),
        (lambda n: np.add(n, 1, where=n > 0), lg.CompileError, "without `out`"),
        (lambda n: np.add(n, 0.5, out=n), lg.CompileError, "cannot be written in place"),
        (lambda n: n + n.T, lg.CompileError, r"shapes \(3, 4\) \(4, 3\)"),
        (lambda n: np.spacing(n > 0), lg.CompileError, "16-bit floats"),
        (lambda n: 2**n, ValueError, "negative integer powers"),
        (lambda n: n + 2**40, OverflowError, "out of bounds for int32"),
    ],
)
def test_refusals(function, error, match):
    check_refused(function, INTEGERS.copy(), error=error, match=match)
