"""`np.random` gives NumPy's own stream."""

import copy
import random
import threading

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
        rng.choice(x * 1j, 2),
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
        rng.integers(0, np.sum(x > 9), size=np.sum(x > 9)),
        rng.choice(np.int8(3), 2, False, np.full(3, 1 / 3, np.float32)),
        rng.choice((x[2] * 4).astype(np.int32), 3),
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
        rng.permuted(COV[:2], axis=0),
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


def test_each_branch_of_the_legacy_samplers():
    def draws(shapes, n, p):
        rng = np.random.RandomState(1)
        reals = rng.gamma(shapes), rng.beta(shapes + 1e-3, shapes[0, :, None, None] + 1e-3)
        return reals, rng.binomial(n, p), rng.randn()

    shapes = np.tile([0, 0.05, 0.6, 1, 1.1, 30], (300, 1))
    check(
        draws, shapes, np.tile([0, 1, 7, 60], (500, 1))[..., None], np.array([0, 0.1, 0.5, 0.9, 1])
    )


def test_spawning_and_copying():
    def draws(seed, sequence):
        first, second = np.random.SeedSequence(seed).spawn(2)
        rng = np.random.default_rng(second)
        made = [rng, copy.deepcopy(rng), copy.copy(rng), *rng.spawn(1), *rng.spawn(1)]
        made += [np.random.default_rng(first), np.random.default_rng(sequence)]
        return [each.random() for each in made]

    compiled = lg.jit(draws)
    for seed, sequence in enumerate(np.random.SeedSequence(5).spawn(2)):
        assert compiled(seed, sequence) == draws(seed, sequence)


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


def test_a_shape_has_no_derivative():
    def loss(x, hold):
        shape = lg.stop_gradient(x[0]) if hold else x[0]
        return np.random.default_rng(0).gamma(shape) * np.sum(np.where(x > 0, np.sqrt(x), 0.0))

    x = np.array([0.25, -1.0])  # The root of -1 needs careful code.
    with pytest.raises(lg.CompileError, match=r"(?s)no derivative by this param.*stop_gradient"):
        lg.grad(lambda x: loss(x, False))(x)
    assert_same(lg.grad(lambda x: loss(x, True))(x), np.array([2 * loss(x[:1], True), 0]))


def test_counts_and_choices_are_piecewise_constant():
    def loss(p):
        rng, probabilities = np.random.default_rng(0), np.array([p, 1 - p])
        return p * rng.poisson(9 * p) + np.log(probabilities[rng.choice(2, p=probabilities)])

    check_gradient(loss, 0.4)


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


# Generators from outside.


def check_advances(compiled, function, rng, *args):
    """Two calls give what they give uncompiled, and leave the generator in the same state."""
    twin = copy.deepcopy(rng)
    for _ in range(2):
        assert_same(compiled(rng, *args), function(twin, *args))
    assert_same(rng.standard_normal(3), twin.standard_normal(3))


@pytest.mark.parametrize(
    "rng",
    [np.random.default_rng(1), np.random.RandomState(1), np.random.Generator(np.random.Philox(1))],
)
def test_an_argument_is_advanced(rng):
    def draws(rng):
        return rng.normal(), rng.choice(100)  # Each leaves half of what it generated.

    check_advances(lg.jit(draws), draws, rng)


def test_globals_attributes_and_the_legacy_functions():
    class Model:
        rng = np.random.default_rng(3)

    normal = np.random.normal

    def draws(model, seed):
        if seed:
            np.random.seed(seed)
        assert isinstance(model.rng, np.random.Generator)
        return np.random.randn(3), normal(), np.random.randint(5), model.rng.random()

    found = []
    for function in (draws, lg.jit(draws)):
        np.random.seed(4)
        Model.rng = np.random.default_rng(3)
        calls = [function(Model(), seed) for seed in (0, 9, 0)]
        found.append((calls, np.random.randn(), Model.rng.random()))
    assert_same(*found)


def test_generators_as_results():
    class Walker:
        def reset(self, seed, given):
            self.rng, legacy = np.random.default_rng(seed), np.random.RandomState(seed)
            self.start = self.rng.random() + legacy.randn() + given.random()
            return self.rng, legacy, given

    found = []
    for reset in (Walker.reset, lg.jit(Walker.reset)):
        walker, given = Walker(), np.random.default_rng(1)
        rng, legacy, same = reset(walker, 3, given)
        assert rng is walker.rng and same is given
        found.append((walker.start, rng.random(), legacy.randn(2), given.random()))
    assert_same(*found)
    with pytest.raises(TypeError, match="spawning"):  # It does not know its seed.
        rng.spawn(1)


def test_one_generator_under_two_names():
    def draws(one, other):
        return one.random(), other.random()

    compiled, make = lg.jit(draws), np.random.default_rng
    assert compiled(make(0), make(0)) == draws(make(0), make(0))
    rng = make(0)
    assert compiled(rng, rng) == tuple(make(0).random(2))
    with pytest.raises(lg.CompileError, match="share a bit generator"):
        compiled(rng, np.random.Generator(rng.bit_generator))


def test_a_gradient_advances_its_generator_once():
    def by_seed(rng):
        start = copy.deepcopy(rng)
        moved = [
            walk(PARAMS + np.eye(2)[0] * step, copy.deepcopy(start), 20) for step in (1e-6, -1e-6)
        ]
        return walk(PARAMS, rng, 20), (moved[0] - moved[1]) / 2e-6

    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    for _ in range(2):
        value, gradient = lg.value_and_grad(walk)(PARAMS, ours, 20)
        assert_same((value, gradient[0]), by_seed(theirs), rtol=1e-5)


@pytest.mark.slow
def test_each_transform_advances_its_generator_once():
    def noisy(rng):
        return lambda x: np.sum(rng.normal(x, x**2) ** 2)

    def transforms(rng, x):
        f = noisy(rng)
        value, pullback = lg.vjp(f, x)
        tangent = lg.jvp(f, (x,), (x,))[1]
        second = np.diag(lg.hessian(f)(x)), lg.taylor(f, x, order=2)[0]
        return value, pullback(1.0), pullback(2.0), tangent, second, rng.random()

    def by_hand(rng, x):
        z = rng.standard_normal((4, 3))
        y, slope = x + x**2 * z, 1 + 2 * x * z
        gradient, values = 2 * y * slope, np.sum(y**2, 1)
        second = (2 * slope**2 + 4 * y * z)[2], values[3]
        return values[0], (gradient[0],), (2 * gradient[0],), gradient[1] @ x, second, rng.random()

    check_advances(lg.jit(transforms), by_hand, np.random.default_rng(6), X)


def test_a_pullback_draws_what_its_call_drew():
    rng = np.random.default_rng(7)
    value, pullback = lg.vjp(lambda x: x * rng.random(3) * np.random.default_rng().random(3), X)
    following = np.random.default_rng(7).random(5)[3:]
    assert rng.random() == following[0]
    for _ in range(2):
        assert_same(pullback(X), (value,))
    assert rng.random() == following[1]


def test_a_call_that_runs_again_draws_once():
    def loss(x, rng):
        return np.sum(np.where(x > 0, np.sqrt(x), 0.0) * rng.random(2))  # Needs careful code.

    rng, expected = np.random.default_rng(8), np.random.default_rng(8).random(3)
    assert_same(lg.grad(loss)(np.array([0.25, -1.0]), rng), expected[:2] * [1, 0])
    assert rng.random() == expected[2]


def test_vmap_draws_as_a_loop_would():
    def sample(rng, x):
        return x + rng.normal(size=2), rng.integers(9)

    def looped(rng, xs):
        return tuple(map(np.stack, zip(*(sample(rng, x) for x in xs), strict=True)))

    check_advances(lg.vmap(sample, (None, 0)), looped, np.random.default_rng(9), X)

    def from_seed(seed):
        return np.random.default_rng(seed).normal(size=2)

    assert_same(lg.vmap(from_seed)(np.arange(3)), np.stack([*map(from_seed, range(3))]))


def test_no_seed_gives_new_numbers_at_each_call():
    compiled = lg.jit(lambda: [np.random.default_rng().random() for _ in range(2)])
    assert len({*compiled(), *compiled()}) == 4


def test_threads_that_share_a_generator_draw_different_numbers():
    rng, found = np.random.default_rng(10), []
    compiled = lg.jit(lambda: rng.random(2000)[0])

    def work():
        found.extend([compiled() for _ in range(50)])

    threads = [threading.Thread(target=work) for _ in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert set(found) == set(np.random.default_rng(10).random((150, 2000))[:, 0])


def test_what_a_generator_cannot_do(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(lg.CompileError, match="can spawn"):
        lg.jit(lambda: rng.spawn(2))()
    with pytest.raises(lg.CompileError, match="draws from a random generator"):
        lg.jit(lambda x: lg.fixed_point(lambda y, _: y * rng.random(), x, ()))(1.0)
    with pytest.raises(lg.Error, match="pass a seed"):
        lg.jit(lambda: rng.random()).export(tmp_path / "draw.lg")


@pytest.mark.slow
def test_a_function_for_another_framework_needs_a_seed():
    torch = pytest.importorskip("torch")
    rng, x = np.random.default_rng(0), torch.ones(2, dtype=torch.float64, requires_grad=True)
    with pytest.raises(lg.CompileError, match="pass a seed"):
        lg.to_torch(lambda x: x * rng.random(2))(x)
    lg.to_torch(lambda x, seed: x @ np.random.default_rng(seed).random(2))(x, 0).backward()
    assert_same(x.grad.numpy(), rng.random(2))


def pythons(rng, x):
    order = [1.0, 2.0, 3.0, 4.0]
    rng.shuffle(order)
    whole = rng.randrange(9, -7, -3), rng.randint(1, 6), rng.getrandbits(40), rng.randrange(2**35)
    normal = [rng.gauss(x[0], 2) for _ in range(3)], rng.lognormvariate(0, x[1])
    chosen = rng.choice(x), rng.choices(order, [1, 2, 3, x[2]], k=3), rng.choices(x)
    samples = rng.sample(order, 3), rng.sample(range(90), 7)
    return order, whole, normal, chosen, samples, rng.uniform(1, x[2]), rng.expovariate(x[1])


@pytest.mark.slow
def test_pythons_own_generator():
    compiled, ours, theirs = lg.jit(pythons), random.Random(3), random.Random(3)
    for _ in range(20):
        assert_same(compiled(ours, X), pythons(theirs, X))
    assert ours.getstate() == theirs.getstate()


def test_pythons_module_and_its_seeds():
    def walk(x, seed):
        random.seed(seed)
        other, total = random.Random(2**40 + 1), 0.0
        for _ in range(51):
            total += np.sin(random.gauss(x, x)) * other.random()
        return total

    for seed in 7, -(2**33):
        found, after = lg.jit(walk)(0.5, seed), random.gauss(0, 1)
        assert_same([found, after], [walk(0.5, seed), random.gauss(0, 1)])
    check_gradient(walk, 0.5, 7)
