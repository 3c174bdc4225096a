"""Sorting and searching, at sizes that go to the native functions or to a device's network."""

import numpy as np
import pytest

import loopgrad as lg
from helpers.numpy_cases import check_dynamic, check_with_gradient
from helpers.oracle import assert_same, check

RNG = np.random.default_rng(0)
LONG = RNG.normal(size=(3, 131))


def _of_each_kind(x):
    return (
        np.sort(x),
        np.sort(x, 0),
        np.argsort(x, stable=True),
        np.partition(x, (7, -3))[:, [7, -3]],
        x.argmax(1),
        x.argmin(),
        *np.nonzero(x),
    )


@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(t, marks=pytest.mark.slow) for t in "f2 u8 u4 i4 i1 ?".split())]
)
def test_each_type_keeps_its_order(dtype):
    x = (LONG * 3).astype(np.int64).astype(dtype)  # A negative number is a large unsigned one.
    check(_of_each_kind, x)


def test_zeros_and_nans_keep_their_order():
    x = RNG.choice([0.0, -0.0, np.nan, -np.nan, 1.0, -np.inf], 150)
    found = lg.jit(lambda x: (np.sort(x), np.argsort(x), np.argmin(x), np.unique(x)))(x)
    assert found[0].tobytes() == np.sort(x, stable=True).tobytes()
    assert_same(found[1:], (np.argsort(x, stable=True), np.argmin(x), np.unique(x)))


@pytest.mark.slow
def test_derivatives_follow_the_elements():
    def program(x):
        ranked = np.sort(x), np.median(x, 1), np.percentile(x, [10, 55]), np.partition(x[0], 9)[9]
        return *ranked, x[np.arange(3), x.argmax(1)], x[x > 1]

    check_with_gradient(program, LONG)


@pytest.mark.slow
def test_lengths_may_vary_from_nothing():
    check_dynamic(lambda x: np.sort(x) * np.arange(len(x)), LONG[0, :6])
    program = lg.jit(lambda x, n: (np.median(x[:n]), np.sort(x[:n]), np.flatnonzero(x[:n] > 0)))
    found = program(LONG[0], np.int64(0))
    assert np.isnan(found[0]) and found[1].shape == found[2].shape == (0,)
    with pytest.raises(ValueError, match="zero-size array has no maximum"):
        lg.jit(lambda x, n: x[:n].argmax())(LONG[0], np.int64(0))


@pytest.mark.slow
def test_maps_and_higher_orders():
    weights = np.arange(131.0)

    def cubes(x):
        return np.sum(weights * np.sort(x) ** 3)

    ranks = np.argsort(np.argsort(LONG))
    assert_same(lg.vmap(np.sort)(LONG), np.sort(LONG))
    assert_same(lg.vmap(lg.grad(cubes))(LONG), 3 * ranks * LONG**2)
    assert_same(lg.hessian(cubes)(LONG[0]), np.diag(6 * ranks[0] * LONG[0]))


def test_a_sorted_constant_is_known_while_compiling():
    import scipy.special

    def program(x):
        return x * scipy.special.zeta(np.sort(np.arange(2.0, 6.0)[::-1]))

    check(program, LONG[0, :4])


@pytest.mark.slow
def test_an_artifact_sorts(tmp_path):
    lg.jit(_of_each_kind).export(tmp_path / "sort.lgx", LONG)
    assert_same(lg.runtime.load(tmp_path / "sort.lgx")(LONG), _of_each_kind(LONG))


def test_many_searches_share_the_bounds_of_their_blocks():
    keys = np.append(np.sort(RNG.integers(0, 99, 300)), np.nan)
    wanted = np.append(np.linspace(-1, 100, 2020), RNG.uniform(-1, 100, 99)).round(1)
    wanted[[5, 700, -1]] = np.nan

    def program(keys, wanted):
        sides = [np.searchsorted(keys, wanted, side) for side in ("left", "right")]
        return *sides, np.interp(wanted, np.arange(99.0), keys[:99])

    check(program, keys, wanted)


@pytest.mark.slow
def test_membership_by_a_table_or_by_a_search():
    program = lg.jit(
        lambda x, tests: (np.isin(x, tests), np.isin(x / 2, tests), np.isin(x, tests[:0]))
    )
    x, tests = RNG.integers(-99, 99, (2, 40)), RNG.integers(-50, 50, 70)
    x[0, :2] = -(2**63), 2**63 - 1
    for first in 0, 10**9, -(2**63):
        tests[0] = first
        expected = np.isin(x, tests), np.isin(x / 2, tests), np.zeros(x.shape, bool)
        assert_same(program(x, tests), expected)


def test_long_rows_of_narrow_integers_have_their_extrema():
    def positions(*arrays):
        return [(x.argmax(1), x.argmin()) for x in arrays]

    bits = np.random.default_rng(0).integers(0, 1 << 16, (3, 300))
    check(positions, bits > 65_000, *map(bits.astype, ("i1", "u1", "i2", "u2")))
