"""Unusual ways to write a tolerance or a search."""

import math

import numpy as np
import pytest

import loopgrad as lg

TESTS = {
    "logarithm": lambda r: math.log10(abs(r).sum() + 1e-300) < -12,
    "digits": lambda r: -np.log10(r @ r) / 2 > 12,
    "decibels": lambda r: np.all(20 * np.log10(abs(r)) <= -240),
    "rounded": lambda r: round(float(abs(r).max()), 12) == 0,
    "rounded array": lambda r: not np.any(np.round(r, 12) != 0),
    "scaled": lambda r: 1e12 * abs(r).max() < 0.5,
    "subtracted": lambda r: abs(r).max() - 1e-12 < 0,
    "near one": lambda r: 1 / (1 + r @ r) > 1 - 1e-15,
    "span": lambda r: np.ptp(r) < 1e-12,
    "built-in span": lambda r: max(r) - min(r) < 1e-12,
    "clipped": lambda r: np.clip(abs(r), 0, 1).sum() < 1e-12,
    "percentile": lambda r: np.percentile(abs(r), 90) < 1e-12,
    "both signs": lambda r: np.maximum(r, -r).max() < 1e-12,
    "spectral norm": lambda r: np.linalg.norm(r.reshape(2, 2), 2) < 1e-12,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTS)
def test_a_disguised_tolerance_at_the_solution(name):
    is_small = TESTS[name]

    def squares(a):
        x = np.ones(4)
        for _ in range(200):
            change = (a * a - x) / 2
            if is_small(change):
                break
            x = x + change
        return x @ np.arange(4.0)

    np.testing.assert_allclose(lg.grad(squares)(np.ones(4)), [0, 2, 4, 6], atol=1e-6)


# Each of these gives `a`, from the guess 1.


def rounded_iterates(a):
    x, old = 1.0, 0.0
    while round(x, 12) != round(old, 12):
        x, old = (x + a) / 2, x
    return x


def in_a_band(a):
    x = 1.0
    while x**3 > a**3 + 1e-12 or x**3 < a**3 - 1e-12:
        x = (x + a) / 2
    return x


def with_patience(a):
    x, calm = 1.0, 0
    while calm < 3:
        x, old = (x + a) / 2, x
        calm = calm + 1 if abs(x - old) < 1e-12 else 0
    return x


def until_no_better(a):
    x, old, tol = 1.0, math.inf, 1e-24 * lg.stop_gradient(a)
    for _ in range(200):
        loss = (x - a) ** 2
        if loss > old - tol:
            break
        x, old = (x + a) / 2, loss
    return x


def unless_nothing_drives_it(a):
    source, x = a - 1, 0.0
    if abs(source) == 0:
        return 1.0
    while abs(source - x) > 1e-12:
        x = (x + source) / 2
    return 1 + x


@pytest.mark.parametrize(
    "solve", [rounded_iterates, in_a_band, with_patience, until_no_better, unless_nothing_drives_it]
)
def test_a_roundabout_exit_at_the_solution(solve):
    assert lg.value_and_grad(solve)(1.0) == (1, pytest.approx(1))


def by_powers(a):
    x = 0.0
    for k in range(1, 50):
        if (x + 3 / 2**k) ** 2 < a:
            x += 3 / 2**k
    return x


def by_grids(a):
    low, high = 0.0, 3.0
    for _ in range(12):
        grid = np.linspace(low, high, 11)
        above = np.searchsorted(grid * grid, a)
        low, high = grid[above - 1], grid[above]
    return low


def by_zooming(a):
    centre, width = 0.0, 3.0
    for _ in range(20):
        grid = centre + width * np.linspace(-1, 1, 11)
        centre, width = grid[np.argmin(abs(grid - a))], width / 5
    return centre


def by_compass(a):
    x, step = 0.0, 1.0
    while step > 1e-12:
        if abs(x + step - a) < abs(x - a):
            x += step
        elif abs(x - step - a) < abs(x - a):
            x -= step
        else:
            step *= 0.3
    return x


@pytest.mark.parametrize("search", [by_powers, by_grids, by_zooming, by_compass])
def test_a_search_is_refused(search):
    with pytest.raises(lg.ConvergenceError, match="narrows an interval"):
        lg.grad(search)(2.1)


def spiking(current):
    voltage = inhibition = trace = total = 0.0
    for _ in range(50):
        voltage, trace = 0.9 * voltage + current, 0.7 * trace
        if voltage > 1 + inhibition:
            voltage, trace = voltage - 1, trace + 1
        inhibition = 0.6 * inhibition + 0.1 * trace
        total += voltage * inhibition
    return total


def discounted(level):
    x = reward = 0.0
    for k in range(20):
        x += 0.37 if x < level else -0.61
        if x > level:
            reward += 0.5**k
    return reward * level


def billiard(wall):
    x, v = 0.0, 0.07
    for _ in range(50):
        x += v
        if abs(x) > wall and x * v > 0:
            v *= -0.7
    return x * wall


@pytest.mark.parametrize("simulate", [spiking, discounted, billiard])
def test_decisions_that_narrow_nothing_keep_their_derivative(simulate):
    slope = (simulate(0.31 + 1e-7) - simulate(0.31 - 1e-7)) / 2e-7
    assert lg.grad(simulate)(0.31) == pytest.approx(slope)
