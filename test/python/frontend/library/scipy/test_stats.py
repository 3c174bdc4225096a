import numpy as np
import pytest
from scipy import integrate, stats

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.frontend_checks import agrees
from helpers.numpy_cases import M, V, check_refused, score
from helpers.oracle import check, check_gradient

POINTS = np.array([-np.inf, -30, -1.5, 0, 1e-4, 0.3, 0.5, 1, 1.7, 2, 5, 12, 30, np.nan])[:, None]
SHAPES = np.array([0.4, 1, 2.5, 15, 0, -1, np.nan])
CHANCES, COUNTS = np.array([0.3, 0, 1, 0.9, 1.5, 0.5, np.nan]), np.array([5, 3, 2, 0, 4, 2.5, 1])
PARAMETERS = {
    **dict.fromkeys("norm cauchy laplace logistic uniform expon".split(), ()),
    **dict.fromkeys("halfnorm halfcauchy gumbel_r rayleigh".split(), ()),
    **dict.fromkeys("t gamma chi2 invgamma lognorm weibull_min pareto vonmises".split(), (SHAPES,)),
    **dict.fromkeys(("beta", "f"), (SHAPES, np.array([2, 1, 0.5, 9, 1, 1, 1]))),
    "truncnorm": (
        np.array([-1, -np.inf, 4, -np.inf, 2, 0, 1]),
        np.array([2, 1, np.inf, np.inf, 1, 0, 9]),
    ),
    "poisson": (SHAPES,),
    **dict.fromkeys(("bernoulli", "geom"), (CHANCES,)),
    **dict.fromkeys(("binom", "nbinom"), (COUNTS, CHANCES)),
    "betabinom": (COUNTS, SHAPES, SHAPES[::-1] + 2),
}
WITH_QUANTILES = (
    "norm cauchy laplace logistic uniform expon halfnorm halfcauchy gumbel_r rayleigh lognorm "
    "weibull_min pareto t gamma chi2 invgamma beta"
).split()
WITHOUT_MOMENTS = "halfcauchy pareto vonmises f truncnorm betabinom".split()
GROUPS = [list(PARAMETERS)[k::5] for k in range(5)]


def methods_of(name, count):
    """The density's methods, and `count` of the others, from a place that differs by family."""
    density = "pmf" if isinstance(getattr(stats, name), stats.rv_discrete) else "pdf"
    others = [] if name in ("vonmises", "betabinom") else ["cdf", "logsf", "sf", "logcdf"]
    others += ["ppf", "isf"] * (name in WITH_QUANTILES)
    start = len(name) % 4
    return [density, f"log{density}", *[*others[start:], *others[:start]][:count]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("names", GROUPS, ids="-".join)
def test_values_inside_and_outside_the_support(names, sample_size):
    methods = {name: methods_of(name, sample_size(1, 6)) for name in names}

    def program(x, parameters):
        found = {}
        for name, shapes in parameters.items():
            dist = getattr(stats, name)
            found |= {(name, each): getattr(dist, each)(x, *shapes) for each in methods[name]}
            if name not in WITHOUT_MOMENTS:
                found |= {
                    (name, "mean"): dist.mean(*shapes, x[5]),
                    (name, "std"): dist.std(*shapes, x[5]),
                }
        return found

    args = POINTS, {name: PARAMETERS[name] for name in names}
    found = lg.jit(program)(*args)
    for key, expected in program(*args).items():
        if key[1] == "logcdf":  # Above a discrete support, SciPy overlooks bad parameters.
            expected[np.isnan(getattr(stats, key[0]).sf(POINTS, *PARAMETERS[key[0]]))] = np.nan
        assert found[key].dtype == expected.dtype
        np.testing.assert_allclose(
            found[key], expected, 1e-11, 1e-15 * ("log" in key[1]), err_msg=str(key)
        )


def test_the_normal_distribution():
    def program(x, scale):
        return (
            *(stats.norm.cdf(x), stats.norm.logpdf(x=x, loc=[[-1], [2]], scale=scale)),
            *(stats.norm(x[0], scale).logsf(x.astype(np.float32)), stats.norm.pdf(x[1], 1, -1)),
            *(stats.norm(scale=scale).var(), stats.norm.ppf(0.975), stats.norm(1, 2).entropy()),
        )

    check(program, V, 2.0)


@pytest.mark.slow
def test_gradients_by_points_and_parameters():
    def program(p):
        a, b, x = np.exp(p[0]), np.exp(p[1]), np.array([-1, 0, 0.4, 0.8, 3])
        k, chance = np.arange(-1, 4), stats.logistic.cdf(p[2])
        return score(
            [
                *(stats.gamma.cdf(x, a, scale=b), stats.beta.pdf(x + 0.1, a, b), stats.t.cdf(x, a)),
                *(stats.t(a, p[3], b).logpdf(x), stats.lognorm.pdf(x, a), stats.norm.ppf(chance)),
                *(
                    stats.poisson.cdf(k, a),
                    stats.nbinom.pmf(k, a, chance),
                    stats.binom.sf(k, 2, chance),
                ),
                stats.truncnorm.pdf(x, -a, np.inf, p[4]),
            ]
        )

    check_reverse(program, V)


@pytest.mark.slow
def test_formulas_are_smooth_at_zero():
    def total(x):
        return stats.t.cdf(x, 3) + stats.laplace.cdf(x) + stats.logistic.logpdf(x)

    slope = stats.t.pdf(0, 3) + 0.5
    assert lg.grad(total)(0.0) == pytest.approx(slope)
    assert lg.grad(lg.grad(lambda x: stats.logistic.logpdf(x)))(0.0) == pytest.approx(-0.5)


@pytest.mark.slow
def test_derivatives_where_the_density_is_zero():
    def total(p):
        k, weights = np.arange(3), np.array([1, 10, 100])
        ends = stats.beta.pdf([0, 1], p[3], 2).sum() + stats.gamma.pdf(p[2], 2)
        return (stats.poisson.pmf(k, p[0]) + stats.binom.pmf(k, 3, p[1])) @ weights + ends

    assert lg.grad(total)(np.array([0, 1, 0, 2.5])).tolist() == pytest.approx([9, -300, 1, 0])


def test_a_nan_among_the_points_reaches_the_derivative():
    slopes = lg.grad(lambda mean: stats.norm.logpdf([1, np.nan], mean).sum())(np.zeros(2))
    np.testing.assert_array_equal(slopes, [1, np.nan])


PRIOR = stats.gamma(2.0, scale=3.0)


def test_a_frozen_distribution_from_outside_is_guarded(monkeypatch, caplog):
    def program(x):
        return PRIOR.logpdf(x) + PRIOR.median()

    compiled = lg.jit(program)
    for prior in PRIOR, stats.gamma(3.0, scale=0.5), stats.expon(-1):
        monkeypatch.setitem(globals(), "PRIOR", prior)
        assert compiled(1.5) == pytest.approx(program(1.5))
    np.random.random()
    with caplog.at_level("DEBUG", "loopgrad"):
        compiled(1.5)
    assert not caplog.records


def test_a_frozen_distribution_passes_through_a_loop():
    def program(x):
        belief, total = stats.norm(0.0, scale=1.0), 0.0
        for each in x:
            total += belief.logpdf(each)
            belief = stats.norm((belief.mean() + each) / 2, scale=belief.std() * 0.9)
        return total

    check_gradient(program, V)


NORMAL, SIMPLEX = stats.multivariate_normal(V[:4], M.T @ M + np.eye(4)), stats.dirichlet([1, 2, 3])


@pytest.mark.slow
def test_several_variables():
    def program(x):
        normal, p = stats.multivariate_normal, np.exp(x[:, 0]) / np.exp(x[:, 0]).sum()
        return (
            *(normal.logpdf(x, x[0], x.T @ x + np.eye(4)), normal(x[1], np.exp(x[2])).pdf(x[0])),
            *(normal.logpdf(x[0], x[1, 1], 2), NORMAL.logpdf(x[None]), normal.pdf(x[0], x[1])),
            *(stats.dirichlet.logpdf(p, np.exp(x[:, 1])), SIMPLEX.pdf(p[:2])),
            stats.multinomial.pmf([[1, 2, 0], [1, 1, 0]], 3, p),
        )

    check(program, M)
    check_reverse(lambda x: score(program(x)), M)


def test_bad_parameters_of_several_variables_raise():
    points = [np.array(x) for x in ([0.5, 0.5], [0.5, 0.6], [0.0, 1.0], [-1.0, 2.0])]
    agrees(lambda x: stats.dirichlet.logpdf(x, [0.5, 2]), *((x,) for x in points))
    agrees(lambda c: stats.multivariate_normal.logpdf([1, 2], [0, 0], c), *((x,) for x in points))


def test_summaries_and_integrals():
    def program(x):
        p, t = np.exp(x), np.cumsum(np.exp(x[0]))
        return (
            *(stats.zscore(x, 1, 1), stats.sem(x, None), stats.gmean(p), stats.skew(x, 1, False)),
            *(stats.kurtosis(x, 1, bias=False), stats.entropy(p, p[0], 2, 1), stats.entropy(p)),
            *(
                *stats.norm.interval(0.9, x),
                stats.expon(x).median(),
                integrate.simpson(x[:2], axis=0),
            ),
            *(
                integrate.simpson(x, t),
                integrate.simpson(x, dx=0.5, axis=0),
                integrate.trapezoid(x),
            ),
            integrate.cumulative_trapezoid(x, t, initial=0),
        )

    check(program, M)


def test_a_missing_method_is_refused():
    check_refused(lambda x: stats.poisson(2).ppf(x), V, match="scipy.stats.poisson.ppf is not")
    check_refused(
        lambda x: stats.multivariate_normal.cdf(x, x), V, match="multivariate_normal.cdf is not"
    )


@pytest.mark.slow
def test_ranks_correlation_and_regression():
    def measures(x, y):
        return stats.rankdata(np.round(x)), *stats.pearsonr(x, y), *stats.linregress(x, y)

    x, y = np.random.default_rng(0).normal(size=(2, 12))
    check(measures, x, y)
    check_gradient(lambda x: stats.pearsonr(x, y).statistic + stats.linregress(x, y).slope, x)
