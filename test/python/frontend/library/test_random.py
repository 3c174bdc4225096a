"""`np.random` gives NumPy's own stream."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.oracle import assert_same, check, check_gradient

X = np.array([0.5, 1.5, 2.5])
COV = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, 0.2], [0.1, 0.2, 0.5]])


def common(rng, x):
    """What both classes have. A draw that took too many bits would change all the later ones."""
    return [
        rng.random(),
        rng.normal(),
        rng.normal(x, 2.0),
        rng.standard_normal((2, 2)),
        rng.uniform(-1, x, (2, 3)),
        rng.exponential(x[0], 2),
        rng.poisson(x * 10),
        rng.choice(5),
        rng.choice(x, 4, p=x / x.sum()),
        rng.permutation(x),
    ]


def others(rng, x):
    cards, items = np.arange(12).reshape(4, 3), [1.5, 2.5, 3.5, 4.5]
    rng.shuffle(cards)
    rng.shuffle(items)
    return [
        cards,
        items,
        rng.lognormal(0.1, x),
        rng.gamma(x, 2.0),
        rng.standard_gamma(0.3),
        rng.beta(2, x),
        rng.chisquare(3, 2),
        rng.standard_t(x),
        rng.standard_cauchy(2),
        rng.standard_exponential(()),
        rng.rayleigh(x),
        rng.laplace(1, x),
        rng.gumbel(x),
        rng.logistic(size=2),
        rng.binomial(200, x / 3),
        rng.binomial(5, 0.5),
        rng.geometric(0.2),
        rng.triangular(0, x, right=3),
        rng.hypergeometric(5, 6, 4, size=2),
        rng.dirichlet(x, 2),
        rng.multinomial(10, x / x.sum()),
        rng.multivariate_normal(x, COV, 2),
        rng.choice(10, (2, 2), replace=False),
        rng.choice(x, 2, False, x / x.sum()),
        rng.choice([3, 5, 7]),
        rng.permutation(5),
        rng.permutation(COV),
        rng.normal(size=(0, 2)),
    ]


def modern(rng, x):
    out = np.zeros(3)
    rng.standard_normal(out=out)
    return [
        out,
        rng.integers(10),
        rng.integers(-5, 5, 3, endpoint=True),
        rng.integers(0, (x * 1e12).astype(np.int64)),
        rng.integers(0, 2**64, 2, np.uint64),
        rng.integers(0, 100, 5, np.int8),
        rng.integers(7, size=3, dtype=np.int32),
        rng.random(3, np.float32),
        rng.standard_normal(2, np.float32),
        rng.standard_exponential(2, method="inv"),
        rng.choice(COV, 2, axis=1),
        rng.permutation(COV, axis=1),
        rng.multivariate_normal(x, COV, method="cholesky"),
    ]


def test_a_generator_from_a_seed():
    def draws(seed, x):
        return common(np.random.default_rng(seed), x), np.random.default_rng(7).random(2)

    compiled = lg.jit(draws)
    for seed in (0, 12345):
        assert_same(compiled(seed, X), draws(seed, X))
    with pytest.raises(ValueError, match="non-negative"):
        compiled(-1, X)


@pytest.mark.slow
def test_the_other_methods_of_a_generator():
    def draws(x):
        rng = np.random.default_rng([3, 4])
        return others(rng, x), modern(rng, x)

    check(draws, X)


@pytest.mark.slow
def test_the_methods_of_a_random_state():
    def draws(seed, x):
        rng = np.random.RandomState(seed)
        own = rng.randn(), rng.rand(2, 3), rng.randint(10), rng.randint(1, 1000, 700)
        return own, common(rng, x), others(rng, x), rng.random_sample(2)

    check(draws, 5, X)


def test_each_bit_generator():
    kinds = np.random.PCG64DXSM, np.random.SFC64, np.random.Philox, np.random.MT19937

    def draws(seed):
        made = [np.random.Generator(kind(seed)) for kind in kinds]
        return [(x.integers(9, size=3), x.normal(size=400), x.zipf(2), x.random()) for x in made]

    check(draws, 11)


def walk(params, rng, steps):
    drift, noise = params
    x = np.ones(64)
    for _ in range(steps):
        x = x + 0.01 * rng.normal(-drift * np.tanh(x), noise)
        if rng.random() < 0.1:
            x = x * rng.uniform(0.9, 1 + noise)
    return np.mean(x**2)


def seeded_walk(params, steps):
    return walk(params, np.random.default_rng(2), steps)


PARAMS = np.array([0.7, 0.3])


def test_derivatives_pass_through_locations_scales_and_bounds():
    check_gradient(seeded_walk, PARAMS, 30)


@pytest.mark.slow
def test_a_replay_draws_the_same_numbers():
    budgeted = lg.grad(seeded_walk, memory="16KiB")
    assert_same(budgeted(PARAMS, 500), lg.grad(seeded_walk)(PARAMS, 500))


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: np.random.default_rng(0).gamma(x),
        lambda x: x * np.random.default_rng(0).poisson(x),
        lambda x: x * np.random.default_rng(0).choice(2, p=[x, 1 - x]),
    ],
)
def test_a_parameter_without_a_derivative_is_refused(loss):
    with pytest.raises(lg.CompileError, match=r"(?s)no derivative by this param.*stop_gradient"):
        lg.grad(loss)(0.5)


def test_bad_parameters_raise_as_in_numpy():
    def draws(scale, lam, p):
        rng = np.random.default_rng(0)
        return rng.normal(0, scale), rng.poisson(lam), rng.choice(2, p=[p, 0.5]), rng.zipf(scale)

    compiled = lg.jit(draws)
    for args in [(-2.0, 1.0, 0.5), (2.0, np.nan, 0.5), (2.0, 1.0, 0.6), (0.5, 1.0, 0.5)]:
        with pytest.raises(ValueError) as expected:
            draws(*args)
        with pytest.raises(ValueError, match=f"(?i){str(expected.value).split('.')[0]}"):
            compiled(*args)
