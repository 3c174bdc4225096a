"""A raised sum has no test that cannot fail, and no padded copy for its boundary tests."""

import math

import numpy as np
import pytest

import loopgrad as lg
from helpers.differences import check_reverse
from helpers.oracle import assert_same, check, normal

U = normal(70, 66)


def text(function, *arguments):
    return lg.jit(function).lower(*arguments).text("differentiated")


def guarded(u):
    total = 0.0
    for i in range(len(u)):
        for j in range(u.shape[1]):
            total += np.sin(u[i, j])
            if i > 1 and j + 1 < u.shape[1]:
                total += math.sqrt(9 + u[i - 2, j] + u[i, j + 1])
            if j > 0:
                total -= u[i, j] * u[i, j - 1]
            else:
                total += u[i, j] ** 2
    return total


def periodic(u):
    total, (n, m) = 0.0, u.shape
    for i in range(n):
        for j in range(m):
            total += u[i, j] * (u[(i + 1) % n, j] + 2 * u[i, j - 1])
    return total


def clamped(u):
    total, (n, m) = 0.0, u.shape
    for i in range(n):
        for j in range(m):
            total += (u[min(i + 1, n - 1), j] - u[i, max(j - 1, 0)]) ** 2
    return total


@pytest.mark.parametrize("program", [guarded, periodic, clamped])
def test_the_ends_of_a_sum_are_peeled(program, outcomes):
    check(program, U, strict=False)
    assert outcomes == [None]
    code = text(program, U)
    assert not any(f"tensor<{n}x67xf64>" in code for n in (70, 71, 72))
    assert code.count("math.sqrt") <= 3


@pytest.mark.slow
@pytest.mark.parametrize("program", [guarded, periodic, clamped])
def test_peeled_gradients_and_run_time_sizes(program, outcomes):
    check_reverse(program, U)
    compiled = lg.jit(program, dynamic=True)
    for shape in [(20, 30), (2, 9), (9, 2), (3, 3), (4, 4), (1, 1), (5, 1), (0, 4)]:
        assert_same(compiled(normal(*shape)), program(normal(*shape)), strict=False)
    assert None in outcomes


def test_a_peeled_sum_raises_only_where_its_loop_does():
    compiled = lg.jit(guarded)
    for place in [(0, 0), (30, 30), (69, 65)]:
        u = U.copy()
        u[place] = -99
        with pytest.raises(ValueError, match="math domain"):
            compiled(u)
    u = U.copy()
    u[69, 0] = u[0, 65] = -99
    assert_same(compiled(u), guarded(u), strict=False)


def test_checks_that_cannot_fail_go(outcomes):
    def softened(x):
        total = 0.0
        for row in x:
            squared = 0.0
            for value in row:
                squared += value * value
            total += math.sqrt(squared) + math.log(squared + 0.5)
            total += 1 / math.sqrt(abs(float(row[0])) + 1e-9)
        return total

    check(softened, U, strict=False)
    assert outcomes == [None] and "cf.assert" not in text(softened, U)


@pytest.mark.parametrize(
    ("term", "bad"),
    [
        (lambda x: math.log(x * x), 0.0),
        (lambda x: math.log((abs(x) + 1e-200) * 1e-200), 0.0),
        (lambda x: math.sqrt(x * x - 1e-9), 0.0),
        (lambda x: math.sqrt(x * abs(x) + 1), -2.0),
    ],
)
def test_checks_that_can_fail_stay(term, bad, outcomes):
    def summed(x):
        total = 0.0
        for row in x:
            for value in row:
                total += term(value)
        return total

    x = np.ones((9, 9))
    x[4, 5] = bad
    with pytest.raises(ValueError, match="math domain"):
        lg.jit(summed)(x)
    assert outcomes == [None]


@pytest.mark.slow
def test_the_gradient_over_pairs_of_points_stays_a_loop(outcomes):
    def energy(x):
        total = 0.0
        for p in x:
            for q in x:
                total += 1 / math.sqrt(1 + (p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2)
        return total

    x = normal(140, 2)
    check(energy, x, strict=False)
    assert outcomes == [None]
    gaps = x[:, None] - x
    expected = -2 * np.sum(gaps * (1 + np.sum(gaps**2, 2, keepdims=True)) ** -1.5, 1)
    assert_same(lg.grad(energy)(x), expected)
    assert "lanes" in outcomes[1]
