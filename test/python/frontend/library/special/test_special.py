"""The special functions, against mpmath and SciPy."""

import math

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees
from helpers.numpy_cases import M, V, check_refused, score
from helpers.oracle import assert_same, check

RNG = np.random.default_rng(0)
EDGES = np.array([0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 200, -200.5, 1e30, np.inf, -np.inf, np.nan])


def spread(low, high, count=12):
    return np.exp(RNG.uniform(np.log(low), np.log(high), count))


def between(low, high, count=24):
    return RNG.uniform(low, high, count)


def _ndtri(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), special.ndtri(float(p)))


def _bessel_i(nu, rate):
    return lambda x: mpmath.besseli(nu, x) * mpmath.exp(-rate * abs(x))


SIZES = np.r_[between(-30, 30), spread(1e-20, 1e9)]
EXACT = {
    "gammaln": (
        lambda x: mpmath.log(abs(mpmath.gamma(x))),
        np.r_[between(0, 12), spread(1e-30, 1e30), 1.001, 1.999, -0.3, -7.5, -40.25],
    ),
    "gamma": (mpmath.gamma, np.r_[between(-30, 30), between(-170, 170), -spread(1e-30, 1)]),
    "rgamma": (mpmath.rgamma, between(-20, 20)),
    "digamma": (mpmath.digamma, np.r_[between(0, 12), spread(1e-30, 1e30), 1.4616, -0.1, -6.9]),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), SIZES),
    "erfinv": (mpmath.erfinv, np.r_[between(-1, 1), spread(1e-30, 1), 1 - spread(1e-15, 1)]),
    "ndtri": (_ndtri, np.r_[between(0, 1), spread(1e-300, 1), spread(1e-30, 1)]),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), np.r_[between(-8, 2), -spread(1, 1e9)]),
    "i0": (_bessel_i(0, 0), np.r_[between(-30, 30), between(0, 713)]),
    "i1": (_bessel_i(1, 0), np.r_[between(-30, 30), spread(1e-20, 700)]),
    "i0e": (_bessel_i(0, 1), SIZES),
    "i1e": (_bessel_i(1, 1), SIZES),
    "j0": (lambda x: mpmath.besselj(0, x), SIZES),
    "j1": (lambda x: mpmath.besselj(1, x), SIZES),
}


def of_each(points):
    return [getattr(special, name)(x) for name, x in points.items()]


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@np.errstate(all="ignore")
@mpmath.workdps(50)
def test_accuracy_and_edges(dtype):
    points = {name: np.r_[EDGES, x].astype(dtype) for name, (_, x) in EXACT.items()}
    limits, start = np.finfo(dtype), len(EDGES)
    for (name, x), found, rough in zip(
        points.items(), lg.jit(of_each)(points), of_each(points), strict=True
    ):
        assert found.dtype == dtype
        is_huge = (name[0] == "j") & (abs(x) > 1e8)  # SciPy loses the phase there.
        np.testing.assert_allclose(found[~is_huge], rough[~is_huge], 1e-4, 1e-9, err_msg=name)
        for k in start + np.flatnonzero(np.isfinite(rough[start:]) & (abs(rough[start:]) > 1e-36)):
            exact = EXACT[name][0](mpmath.mpf(float(x[k])))
            amplitude = (name[0] == "j" and abs(x[k]) > 1) / math.sqrt(1 + abs(x[k]))
            assert abs(float(found[k]) - exact) < 8 * limits.eps * max(abs(exact), amplitude), name


def test_factorials_are_exact():
    n = np.arange(1, 23)
    assert lg.jit(lambda n: special.gamma(n))(n).tolist() == [math.factorial(k - 1) for k in n]


POINTS = {
    "gammaln": [-2.5, 1e-3, 1, 2, 9.99, 1e4],
    "gamma": [-1.5, 1, 24.0],
    "rgamma": [-3, 0, 0.5, 4.2],
    "erfcx": [-2, 0, 1.9, 2.1, 1e4],
    "erfinv": [0, 0.999],
    "log_ndtr": [-40, -1, 0, 6],
    "i0": [0, -3, 30],
    "i1e": [0.5, -3, 1e4],
    "j0": [0, -3, 19, 30],
    "j1": [0, 8, -1e3],
}


@pytest.mark.parametrize(
    "name", [x if x == "gammaln" else pytest.param(x, marks=pytest.mark.slow) for x in POINTS]
)
@mpmath.workdps(40)
def test_derivatives_to_order_five(name):
    function, x = getattr(special, name), np.array(POINTS[name], float)
    found = np.array(lg.taylor(lambda x: function(x), x, 5, np.ones_like(x)))
    exact = [[*map(float, mpmath.diffs(EXACT[name][0], mpmath.mpf(each), 5))] for each in x]
    np.testing.assert_allclose(
        found.T, exact, rtol=2e-9 if name == "log_ndtr" else 1e-11, atol=1e-25
    )


@pytest.mark.slow
@np.errstate(all="ignore")
def test_functions_of_several_arguments():
    def program(a, b, x):
        return (
            *(special.gammainc(a, b), special.gammaincc(a, b), special.betaln(a + 0.25, b + 0.5)),
            *(special.betainc(a, b, x), special.betaincc(a, b, x), special.stdtr(a, x - 0.3)),
        )

    a, b = spread(0.05, 1e6, 300), spread(0.05, 1e6, 300)
    x = special.expit(np.log(a / b) + np.sqrt(1 / a + 1 / b) * between(-6, 6, 300))
    b[:100] = abs(a[:100] + np.sqrt(a[:100]) * between(-4, 4, 100))
    a[-5:], b[-5:] = spread(1e-12, 1e-3, 5), spread(1e-9, 1, 5)
    x[-5:] = 0.9
    grid = np.meshgrid(*[[0, 1, -1, 0.5, np.inf, np.nan]] * 3)
    args = [np.r_[each, edges.ravel()] for each, edges in zip((a, b, x), grid, strict=True)]
    for k, (found, expected) in enumerate(zip(lg.jit(program)(*args), program(*args), strict=True)):
        keep = np.isfinite(args[0] + args[1]) | (k != 2)
        keep[295:300] = k < 3
        np.testing.assert_allclose(found[keep], expected[keep], 2e-9, 1e-300, err_msg=str(k))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (
            special.gammaincc,
            lambda a, x: mpmath.gammainc(a, x, regularized=True),
            [(1, 2), (0.1, 0.3), (3, 1), (400, 420)],
        ),
        (
            special.betainc,
            lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True),
            [(1, 1, 0.5), (0.3, 40, 0.1), (30, 2, 0.8)],
        ),
    ],
    ids=["gamma", "beta"],
)
@mpmath.workdps(25)
def test_derivatives_by_the_parameters(function, exact, points):
    def gradient(*args):
        return lg.grad(lambda args: function(*args).sum())(args)

    columns = tuple(np.array(points, float).T)
    first, second = lg.jvp(gradient, columns, (np.ones(len(points)), *(0 * x for x in columns[1:])))
    for k, orders in enumerate(np.eye(len(columns), dtype=int).tolist()):
        for found, taken in (first, orders), (second, [orders[0] + 1, *orders[1:]]):
            expected = [float(mpmath.diff(exact, point, taken)) for point in points]
            np.testing.assert_allclose(found[k], expected, rtol=1e-10, atol=1e-14)


@pytest.mark.slow
def test_the_other_functions(sample_size):
    count = sample_size(4, 99)  # Of the gradients.

    def program(x):
        p, n = x * x + 0.1, np.arange(5)
        return (
            *(special.polygamma(2, x), special.polygamma([0, 1, 1, 3, 0], x), np.i0(x)),
            *(special.beta(x, x[::-1] + 0.3), special.gammasgn(x), special.multigammaln(p + 1, 3)),
            *(special.entr(p), special.rel_entr(p, p[0]), special.kl_div(p, 2), special.exprel(x)),
            *(special.huber(0.5, x), special.xlog1py(x, p), special.erfcinv(p / 9)),
            *(
                special.comb(p + 4, n),
                special.factorial(x),
                special.binom(x, 2),
                special.softplus(x),
            ),
            *(math.gamma(x[0]), math.lgamma(x[1]), special.gammainc(2, p)),
        )

    x = np.array([-1.4, -0.6, 0.45, 1.1, 2.3])
    check(program, x)
    check_reverse(lambda x: score(program(x)[:count]), x)


@pytest.mark.slow
def test_inverses():
    def program(a, b, p):
        return special.gammaincinv(a, p), special.betainccinv(a, b, p), stats.t.ppf(p, a + 1)

    a, b = spread(0.3, 1e5, 200), spread(0.3, 1e5, 200)
    p = np.r_[
        between(0, 1, 95), spread(1e-60, 1, 50), 1 - spread(1e-12, 1, 50), 0, 1, 0.5, 2, np.nan
    ]
    for found, expected in zip(lg.jit(program)(a, b, p), program(a, b, p), strict=True):
        np.testing.assert_allclose(found, expected, 1e-9, 1e-300)
    check_reverse(lambda x: special.gammainccinv(x, x[0] / 4).sum(), np.array([0.5, 30]))


@pytest.mark.slow
def test_the_binomial_coefficient_has_a_derivative_at_its_zeros():
    slopes = lg.grad(lambda n: special.binom(n, 2).sum())(np.array([0.0, 1, 5]))
    np.testing.assert_allclose(slopes, [-0.5, 0.5, 4.5])


def test_math_raises_as_python_does():
    calls = [(x,) for x in (2.5, -2.5, 0.0, -3.0, 200.0, math.inf, -math.inf, math.nan)]
    agrees(lambda x: math.gamma(x), *calls, strict=True)
    agrees(lambda x: math.lgamma(x), *calls, strict=True)


def test_logsumexp_with_weights():
    check(lambda x: special.logsumexp(x, 1, b=x[0], return_sign=True), M)


def test_the_order_of_polygamma_must_be_known():
    check_refused(lambda x: special.polygamma((x[0] > 0) * 1, x), V, match="order of polygamma")


def chain(x, steps):
    for _ in range(steps):
        if x[0] > 0:
            x = special.i0e(x) + special.gammaln(x + 2)
    return special.gammainc(x, 1.5).sum()


@pytest.mark.slow
def test_in_loops_under_vmap_and_a_budget():
    x = abs(M) / 3
    found = lg.vmap(lg.grad(chain, memory="2KiB"), (0, None))(x, 30)
    step = 1e-6 * np.eye(4)
    expected = [[(chain(row + h, 30) - chain(row - h, 30)) / 2e-6 for h in step] for row in x]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-8)


@pytest.mark.slow
def test_on_the_npu():
    def program(x):
        return np.sum(special.gammaln(x) + special.j1(x) + special.gammainc(x, x[0]))

    x = np.linspace(0.5, 30, 7, dtype=np.float32)
    expected = lg.value_and_grad(program)(x)
    assert_same(lg.value_and_grad(program, target="npu")(x), expected)
