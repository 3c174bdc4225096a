"""Of 0.0 and -0.0, a raised selection keeps the one that the loop would."""

import numpy as np
import pytest

import loopgrad as lg


def best_values(grid):
    first, last, overall = np.empty(len(grid)), np.empty(len(grid)), np.inf
    pooled = np.empty((len(grid), grid.shape[1] // 3))
    for i in range(len(grid)):
        top = bottom = grid[i, 0]
        for j in range(grid.shape[1]):
            top = max(top, grid[i, j])
            if -grid[i, j] <= bottom:
                bottom = -grid[i, j]
        first[i], last[i] = top, bottom
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            overall = min(overall, -grid[i, j])
    for i in range(len(grid)):
        for j in range(pooled.shape[1]):
            top = -np.inf
            for k in range(3):
                top = max(top, grid[i, 3 * j + k])
            pooled[i, j] = top
    return first, last, overall, pooled


def grids():
    rng = np.random.default_rng(0)
    yield rng.normal(size=(12, 39))
    for _ in range(8):
        yield rng.choice([0.0, -0.0, -1.0, -2.0], (12, 39))


def test_the_winning_zero_keeps_its_sign(outcomes):
    compiled = lg.jit(best_values)
    for grid in grids():
        for found, expected in zip(compiled(grid), best_values(grid), strict=True):
            assert np.asarray(found).tobytes() == np.asarray(expected).tobytes()
    assert outcomes == [None] * 3


def largest(grid):
    top = -np.inf
    for x in grid.ravel():
        top = max(top, x)
    return top


@pytest.mark.slow
def test_it_does_under_a_derivative_too(outcomes):
    compiled = lg.value_and_grad(largest)
    for grid in grids():
        value, slope = compiled(grid)
        assert (value, np.signbit(value)) == (largest(grid), np.signbit(largest(grid)))
        assert np.flatnonzero(slope).tolist() == [grid.argmax()] and slope.sum() == 1
    assert outcomes == [None]


def test_a_sign_that_nothing_shows_is_not_looked_for():
    def spread(grid):
        total = 0.0
        for row in grid:
            top = -np.inf
            for x in row:
                top = max(top, x)
            total += np.exp(row[0] - top)
        return total

    assert "copysign" not in lg.jit(spread).lower(np.ones((40, 40))).text("differentiated")
