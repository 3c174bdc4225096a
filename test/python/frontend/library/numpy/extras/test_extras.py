"""NumPy's less common functions."""

import math

import numpy as np
import pytest
from numpy import polynomial
from numpy.lib.stride_tricks import sliding_window_view

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees
from helpers.numpy_cases import INTEGERS, M, T, V, check_refused, for_each_prefix, score, table
from helpers.oracle import assert_same, check, normal

GAPS = np.where(normal(3, 4, seed=2) > 0.3, np.nan, M)
GAPS[:, 1], GAPS[:, 3] = np.nan, M[:, 3]
TIES = np.array([3.0, 1, np.nan, 3, -2, 1, np.nan, 3])
LONG = normal(90)
METHODS = "lower higher nearest midpoint inverted_cdf hazen weibull median_unbiased".split()
LINE, SERIES = np.poly1d([2, -1, 3]), polynomial.Chebyshev([1, 2, 3], domain=[0, 3])


def statistics(x):
    return (
        *(np.cov(x), np.cov(x[0], x[1], ddof=0), np.cov(x[0]), np.corrcoef(x, rowvar=False)),
        np.cov(x, fweights=[1, 2, 1, 3], aweights=x[0] ** 2),
        *(np.percentile(x, 30), np.quantile(x, [0, 0.45, 1], 1, keepdims=True)),
        np.quantile(x[0], np.tanh(x[1, 1]) ** 2),
    )


def histograms(x):
    return (
        *np.histogram(x, 4, weights=x * x, density=True),
        *np.histogram(x, [-1, 0, 0.3, 2], weights=np.sin(x)),
        *np.histogram2d(x[0], x[1], (2, 3), [(-2, 2), (-1, 1)], True, x[2] ** 2),
    )


def editing(x):
    y, z, w = x.copy(), x.copy(), x.copy()
    np.put(y, [1, -2, 40], x[0, :2], "wrap")
    np.place(z, x > 0, x[1, :3])
    np.putmask(w, x > 0, x[1, :3] * 2)
    return (
        *(y, z, w, np.insert(x, 1, x[:, 0], 1), np.insert(x, [3, 0, -1], x[0, :3])),
        *(np.insert(x, [1], x[:2], 0), np.choose([2, 0, 1, 1], x), np.resize(x, (5, 3))),
        *(x.compress([True, False, True], 0), np.extract(x > 0, x), np.ediff1d(x, 1, [2, 3])),
        *(np.unwrap(5 * x), np.trim_zeros(x[0] * [0, 1, 2, 0]), np.add.reduceat(x, [0, 3, 1], 1)),
    )


def rearranging(x):
    k = x.T @ x
    k[np.diag_indices_from(k)] += x[0]
    fresh = np.ndarray((2, 3))
    fresh[:] = x[1, :3]
    return (
        *(sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, 0).sum(-1), fresh),
        *(k[np.triu_indices_from(k, 1)], np.rollaxis(x[None], 2), np.diagflat(x[:1], 1)),
        *(
            np.mgrid[0 : x[0, 0] : 3j, 1:3],
            *np.ogrid[x[0, 0] : 9 : 4j, :2],
            np.r_[x[0], 0:3, 1:2:3j],
        ),
        *(np.geomspace(1, np.exp(x[0]), 3), np.fromfunction(lambda i, j: i * x[0, 0] + j, (2, 2))),
        np.fromiter((v * v for v in x[0]), float),
    )


def polynomials(x):
    p, series = np.poly1d(x[0]), polynomial.Legendre(x[0], domain=[0, 3])
    return (
        *(np.vander(x[0]), np.polyder(x[0], 2), np.polyint(x[0], 2, [1, 2]), np.poly(x[1])),
        *(np.polyadd(x[0], x[1, :2]), np.polysub(x[0, :1], x[1]), np.polymul(x[0], [0, 1, 2])),
        *(p(x), p.deriv()(2.0), p.integ()(x[1]), LINE(x), SERIES(x)),
        *(polynomial.polynomial.polyval(x[0], x), polynomial.legendre.legval(x, x[0])),
        *(polynomial.hermite.hermvander(x[0], 3), polynomial.laguerre.lagval(x[0, 0], [1, 2, 3])),
        *(*np.polydiv(x[0], x[1, :2]), polynomial.chebyshev.chebder(x, 2, axis=1)),
        *(series(x), series.deriv().coef, series.integ(2)(1.0), polynomial.legendre.legint(x[0])),
        polynomial.hermite_e.hermeval(x[0], x, tensor=False),
    )


def fits(x):
    t = np.linspace(0, 1, 4) + x[0] / 9
    return (
        *(np.polyfit(t, x[1], 2), *np.polyfit(t, x.T, 1, w=x[2] ** 2 + 1, cov=True)),
        polynomial.chebyshev.chebfit(t, x[1], 2),
    )


def ramp(v, slope=1.0):
    return 0.0 if v < 0 else slope * v * v


RAMP = np.vectorize(ramp)


def mapping(x):
    return (
        np.apply_along_axis(lambda row, k: np.outer(row, row[:k]), 0, x, 2),
        *(np.apply_along_axis(np.linalg.norm, 1, x), np.apply_over_axes(np.sum, x, [0])),
        *(RAMP(x, slope=x[0]), *np.vectorize(lambda v: (v, np.sin(v)), "dd")(x[0])),
        np.vectorize(lambda k: k * x[0, 0])([1, 2]) + np.vectorize(math.factorial)([3, 4]),
        np.piecewise(x, [x < -0.5, x > 0.5], [np.sin, 2.0, lambda v: v * v.sum()]),
    )


def keywords(x):
    t = np.cumsum(np.exp(x[0]))
    return (
        *(np.pad(x, (1, 2), "mean"), np.pad(x, 2, "linear_ramp", end_values=(x[0, 0], 3))),
        *(np.gradient(x, t, axis=1, edge_order=2), *np.gradient(x, 0.5, edge_order=2)),
        *(
            *np.average(x, 1, t, True),
            *np.average(x, returned=True),
            *np.meshgrid(t, t, copy=False),
        ),
        *(
            np.interp(9 * x, t, x[1], period=2.5),
            np.searchsorted(x[0], t - 2, sorter=x[0].argsort()),
        ),
    )


GROUPS = keywords, statistics, histograms, editing, rearranging, polynomials, fits, mapping


@pytest.mark.parametrize("function", GROUPS)
def test_values(function):
    check(function, M)


@pytest.mark.slow
@pytest.mark.parametrize("function", GROUPS)
def test_gradients(function):
    check_reverse(lambda x: score(function(x)), M)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@table(
    methods=(lambda x: [np.quantile(x, [0, 0.2, 0.5, 0.9, 1], method=m) for m in METHODS], V),
    types=(
        lambda n, x: (
            *(np.percentile(n, 30), np.quantile(x, 0.3, (0, 2)), np.quantile(x, np.array([0.3]))),
            *(np.cov(x[0]), *np.histogram(x), *np.histogram(n, 3, (0, 6)), np.vander(n[0], 3)),
        ),
        INTEGERS,
        T.astype(np.float32),
    ),
    nans=(
        lambda x: (
            *(np.nanvar(x, 0), np.nanstd(x, 1, ddof=1), np.nanprod(x, 0), np.nancumsum(x)),
            *(np.nanmedian(x, 0), np.nanpercentile(x, [10, 60], 1), np.nanargmin(x, 1)),
            *(np.nancumprod(x, 1), np.quantile(x, 0.5, 0), np.histogram(x, 3, (-1, 1))[0]),
        ),
        GAPS,
    ),
    sets=(
        lambda x, n: (
            *(*np.unique(x, True, True, True), *np.unique_counts(x), np.isin(n, [0, 3])),
            *np.unique(n > 0, return_inverse=True, axis=1),
            *(np.union1d(n, [1.5]), *np.intersect1d(n, x, return_indices=True), np.setxor1d(n, x)),
            *(np.setdiff1d(x, n), np.lexsort(n // 4)),
        ),
        TIES,
        INTEGERS,
    ),
    searches=(
        lambda x, n: (
            *(np.isin(x[:9], x[5:], invert=True), np.partition(x, 7)[7]),
            *(np.sort(np.argpartition(x, -3)[-3:]), np.digitize(n, [0, 3, 4])),
            *(
                np.digitize(n, [4, 3, 0], True),
                np.ravel_multi_index(n[:2], (3, 4), ("wrap", "clip")),
            ),
            np.histogramdd(x.reshape(30, 3), 2)[0],
            np.histogram(np.arange(11) / 10 + 0 * x[0], 10)[0],
        ),
        LONG,
        INTEGERS,
    ),
)
def test_edges(function, args):
    check(function, *args)


@pytest.mark.slow
def test_extents_that_vary():
    def parts(x):
        square = np.outer(x, x)
        return (
            *(np.percentile(x, 40), np.unique(x), np.insert(x, 1, 2.0), np.cov(x), np.polyder(x)),
            *(sliding_window_view(x, 2), square[np.tril_indices_from(square)], RAMP(x)),
            *np.histogram(x, 3, weights=x),
        )

    check_reverse(for_each_prefix(parts), V)


@pytest.mark.slow
def test_under_vmap():
    def parts(x):
        return np.percentile(x, 40), np.histogram(x, 3)[0], np.unique(np.round(x)).sum(), RAMP(x)

    expected = tuple(map(np.array, zip(*map(parts, M), strict=True)))
    assert_same(lg.vmap(parts)(M), expected)


def test_partition():
    compiled = lg.jit(lambda x, k: np.argpartition(x, [k, 3, k + 1], axis=0))
    rng = np.random.default_rng(0)
    for k in range(39):
        x = rng.choice([np.nan, np.inf, *range(k)], (40, 3))
        order = compiled(x, k)
        assert (np.sort(order, 0) == np.arange(40)[:, None]).all()
        found, expected = np.take_along_axis(x, order, 0), np.sort(x, 0)
        for rank in k, 3, k + 1:
            np.testing.assert_array_equal(found[rank], expected[rank])
            np.testing.assert_array_equal(np.sort(found[:rank], 0), expected[:rank])


def test_bad_values_raise_as_in_numpy():
    calls = [(np.array(x),) for x in ([0, 0.5, 1], [1.0, 1, 1], [0, 2.0, 1], [0, np.nan, 1])]
    agrees(lambda x: np.histogram(x, 2), *calls)
    agrees(lambda x: np.quantile(x, x[1]), *calls)
    agrees(lambda x: np.digitize(0.7, x), *calls[:3])


def test_lists_of_run_time_values():
    def program(x):
        row = [x[0], 1.0, x[1]]
        return np.polyder(row), np.vander(row), np.compress([1, 0, 1], row), np.insert(row, 1, row)

    check_reverse(lambda x: score(program(x)), V)


def test_a_range_that_varies_is_no_constant():
    check(lambda n: np.isin(np.array([1, 5]), range(n)), 3)


def test_constants_give_a_known_shape():
    check(lambda x: [x * k for k in np.unique(np.array([3, 1, 3])).tolist()], V)


def test_a_vectorized_function_whose_first_result_would_truncate_the_others():
    compiled = lg.jit(lambda x: np.vectorize(lambda v: 0 if v < 0 else v)(x))
    assert compiled(np.array([1.5, -1])).tolist() == [1.5, 0]
    with pytest.raises(TypeError, match="narrower type"):
        compiled(np.array([-1, 1.5]))


def write_to_windows(x):
    sliding_window_view(x, 2)[0] = 0


@table(
    bins=(lambda x: np.histogram(x, "stone"), "bins='stone'"),
    method=(lambda x: np.quantile(x, 0.5, method="closest_observation"), "method="),
    weights=(lambda x: np.quantile(x, 0.5, weights=x), "`weights` is not supported"),
    windows=(write_to_windows, "read-only"),
)
def test_refusals(function, args):
    check_refused(function, V, match=args[0])


@pytest.mark.slow
def test_rules_for_the_number_of_bins():
    def counts(x):
        found = [np.histogram(x, rule) for rule in ("auto", "rice", "scott")]
        return found, np.histogram_bin_edges((3 * x).astype(int), "fd", (-2, 2))

    agrees(counts, (normal(64),), (normal(64) ** 5,), (np.ones(64),), (normal(64) + 9,))
