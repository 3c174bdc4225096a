"""A sum that is written as a loop is no less accurate for being reordered."""

import math

import numpy as np
import pytest

import loopgrad as lg


def sums(x, grid):
    plain = masked = nested = walked = x.dtype.type(0)
    rows, columns = np.zeros(len(grid), x.dtype), np.zeros(len(grid), x.dtype)
    for term in x:
        plain += term
    for i in range(len(x)):
        if i < len(x) - 2:
            masked -= x[i]
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            nested += grid[i, j]
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            rows[i] += grid[i, j]
    tall = grid.T.copy()
    for i in range(len(tall)):
        for j in range(len(grid)):
            columns[j] += tall[i, j]
    for i in range(len(x)):  # The `while` keeps this a loop, which runs across lanes.
        wait = 0.0
        while wait < 3 + i % 2:
            wait += np.exp(-wait / 9)
        walked += x[i] if wait > 0 else -x[i]
    return np.array([plain, masked, nested, rows[1], columns[1], walked])


def terms(x, grid):
    return [x, -x[:-2], grid.ravel(), grid[1], grid[1], x]


@pytest.mark.parametrize(("dtype", "size"), [(np.float64, 1e8), (np.float32, 1e3)])
def test_cancelling_terms(dtype, size):
    compiled, rng, count = lg.jit(sums), np.random.default_rng(0), 40_006
    for signs in [
        (-1.0) ** np.arange(count),
        (-1.0) ** (np.arange(count) // 4),
        rng.normal(size=count),
    ]:
        x = (signs * size + rng.random(count)).astype(dtype)
        grid = x[:40_000].reshape(8, -1)
        for found, added in zip(compiled(x, grid), terms(x, grid), strict=True):
            exact, partial = math.fsum(added), np.cumsum(added)
            # The parts that threads sum are rounded once each.
            allowed = max(abs(partial[-1] - exact), 4 * np.spacing(np.abs(partial).max()))
            assert abs(found - exact) <= allowed
    for odd in [(np.inf, 1), (np.inf, -np.inf), (np.nan, 0), (-np.inf, -np.inf)]:
        x[5001:5003] = odd
        np.testing.assert_array_equal(compiled(x, grid), np.full(6, sum(odd)) * [1, -1, 1, 1, 1, 1])
    for huge in [(1, -1), (1, 0, -1)]:
        x = np.resize(np.array(huge, dtype), count) * np.finfo(dtype).max * dtype(0.6)
        grid = x[:40_000].reshape(8, -1)
        assert [*compiled(x, grid)] == [np.cumsum(added)[-1] for added in terms(x, grid)]


def sums_into_arrays(x, weights):
    fixed, table = np.zeros(2), np.zeros(len(weights))
    for i in range(len(x)):
        wait = 0.0
        while wait < 3 + i % 2:
            wait += np.exp(-wait / 9)
        term = x[i] if wait > 0 else -x[i]
        fixed[1] += term
        for k in range(len(weights)):
            table[k] += term * weights[k]
    return fixed[1], table[3]


def test_cancelling_terms_in_shared_arrays():
    compiled, count, weights = lg.jit(sums_into_arrays), 40_006, np.ones(6)
    signs = (-1.0) ** np.arange(count)
    x = signs * 1e8 + np.random.default_rng(0).random(count)
    exact = math.fsum(x)
    assert max(abs(found - exact) for found in compiled(x, weights)) <= abs(
        np.cumsum(x)[-1] - exact
    )
    assert compiled(signs * 1e308, weights) == (0, 0)
