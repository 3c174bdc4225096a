import numpy as np
import pytest
from scipy import stats

import loopgrad as lg
from helpers.numpy_cases import check_refused
from helpers.oracle import assert_same, check, check_gradient

SHAPES = {
    **dict.fromkeys("norm halfnorm laplace logistic uniform expon rayleigh".split(), ()),
    **dict.fromkeys("cauchy halfcauchy gumbel_r".split(), ()),
    **dict.fromkeys("lognorm t gamma chi2 invgamma weibull_min pareto poisson".split(), (2.5,)),
    **dict.fromkeys(("beta", "f"), (2.5, 3)),
    **dict.fromkeys(("bernoulli", "geom"), (0.3,)),
    **dict.fromkeys(("binom", "nbinom"), (7, 0.3)),
    "betabinom": (7, 2.0, 3.0),
}
CASES = tuple((getattr(stats, name), shapes) for name, shapes in SHAPES.items())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_each_family_draws_as_scipy(kind):
    def program(loc, rng):
        return [dist.rvs(*shapes, loc, size=(2, 3), random_state=rng) for dist, shapes in CASES]

    ours, theirs, loc = kind(1), kind(1), np.arange(3)
    assert_same(lg.jit(program)(loc, ours), program(loc, theirs))
    assert ours.random() == theirs.random()


def test_sizes_and_seeds():
    def program(x, seed):
        rng = np.random.default_rng(seed)
        return (
            stats.norm.rvs(x[0], random_state=rng),
            stats.norm.rvs(x, 2, (2, 3), random_state=rng),
            stats.gamma(x, scale=x[:, None]).rvs(random_state=rng),
            stats.expon(scale=x[1]).rvs(2, rng),
            stats.poisson.rvs(x[2], random_state=seed),
            stats.bernoulli.rvs(p=x / 4, random_state=3),
        )

    check(program, np.array([1, 2, 3], np.float32), 5)


def test_a_distribution_draws_from_its_own_generator():
    frozen = stats.norm(1, 2)

    def program():
        return frozen.rvs(2), stats.expon.rvs(), np.random.rand()

    compiled = lg.jit(program)
    for own in False, True:
        found = []
        for function in compiled, program:
            np.random.seed(0)
            if own:
                frozen.random_state = 3
            found.append((function(), function(), frozen.rvs(), np.random.rand()))
        assert_same(*found)


@pytest.mark.slow
def test_derivatives():
    def program(p):
        rng, total = np.random.default_rng(0), 0.0
        for _ in range(20):
            total += stats.t.rvs(4, p[0], p[1], random_state=rng) ** 2
            total += stats.weibull_min(p[2]).rvs(3, rng).sum()
            total += stats.lognorm.rvs(p[1], random_state=rng)
        return total

    check_gradient(program, np.array([0.3, 0.8, 1.5]))


def test_bad_parameters():
    def program(scale):
        return stats.norm.rvs(0, scale, 3, random_state=0)

    check_refused(program, -1.0, match="outside its domain", error=ValueError)
    check_refused(program, 0.0, match="`scale` that is not 0", error=ValueError)
    check_refused(program, np.ones((2, 3)), match="broadcast")
