import math

import numpy as np
import pytest
from scipy import constants, integrate, interpolate, linalg, optimize, signal, special, stats

import loopgrad as lg
from helpers.numpy_cases import V, check_refused
from helpers.oracle import check

SCALE = 2.0


def test_pure_functions_of_constants():
    def program(x):
        nodes, weights = special.roots_legendre(5)
        spline = interpolate.CubicSpline([0, 1, 2, 3], [1, 3, 2, 5])
        return (
            x * nodes + weights,
            linalg.hilbert(5) @ x + signal.windows.hann(5),
            x * special.zeta(3) * special.comb(5, 2, exact=True) * math.comb(6, 2),
            x * stats.skewnorm.ppf(0.9, 2) * constants.value("Planck constant"),
            x * spline(1.5) + np.setdiff1d([1, 2, 3, 4, 5, 6], [2]),
            x * np.fromiter([1, 2, 3, 4, 5], float),
        )

    check(program, V)


def test_a_function_that_a_library_calls_has_its_globals_guarded(monkeypatch):
    def program(x):
        return x * integrate.quad(lambda t: SCALE * t, 0, 1)[0]

    compiled = lg.jit(program)
    assert compiled(1.0) == pytest.approx(1)
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    assert compiled(1.0) == pytest.approx(2)


def test_a_write_to_a_constant_argument_is_seen():
    def program(x):
        total = np.zeros(5)
        np.choose([0, 1, 1, 0, 1], [[1.0] * 5, [2.0] * 5], out=total)
        return x + total

    check(program, V)


@pytest.mark.parametrize(
    ("program", "name"),
    [
        (lambda x: x * stats.skewnorm.rvs(2), "scipy.stats.skewnorm.rvs"),
        (lambda x: x * stats.ortho_group.rvs(2), "scipy.stats.ortho_group.rvs"),
        (lambda x: optimize.dual_annealing(sum, [(0, 1)]), "scipy.optimize.dual_annealing"),
        (lambda x: x * np.loadtxt("data"), "np.loadtxt"),
        (lambda x: np.seterr(all="ignore"), "np.seterr"),
        (lambda x: stats.skewnorm.cdf(x, 2), "scipy.stats.skewnorm.cdf"),
        (lambda x: special.airy(x), "scipy.special.airy"),
        (lambda x: signal.windows.kaiser(5, x[0]), "scipy.signal.windows.kaiser"),
        (lambda x: np.lib.stride_tricks.as_strided(x), "np.lib.stride_tricks.as_strided"),
    ],
)
def test_a_refusal_gives_the_public_name(program, name):
    check_refused(program, V, match=f"{name} is not supported")


def computed(x):
    column = np.zeros(5)
    column[0], column[1:3] = 2, -1
    for k in range(3, 5):
        column[k] = column[k - 1] / 2 if k % 2 else np.sum(np.sin(column))
    t = np.linspace(0, 1, 12).reshape(3, 4).T[::-1].ravel() ** 2
    for _ in range(3):
        x = linalg.circulant(column / 2) @ x + special.zeta(np.arange(2, 7))
    order = np.argsort(t)[:5] % 3
    return x, stats.skew(t), special.jv(order, t[t > 0.1][:5]), special.airy(t.max())


def test_arrays_that_are_computed_from_constants():
    check(computed, V)


def changes_in_a_loop(x):
    order = np.arange(5.0)
    for _ in range(len(x[x > 0])):
        x = x + special.jv(order, 1.0)
        order += 1
    return x


def test_an_array_that_a_loop_changes_is_no_constant():
    check_refused(changes_in_a_loop, V, match="scipy.special.jv is not supported")


GRID = np.linspace(0, 2, 5)


def test_a_global_array_counts_as_a_constant_until_it_changes(monkeypatch):
    def program(x):
        return np.sum(x * special.k0(GRID + 1))

    slope = lg.grad(program)
    np.testing.assert_allclose(slope(V), special.k0(GRID + 1))
    monkeypatch.setitem(globals(), "GRID", GRID.copy())
    GRID[2] = 7
    np.testing.assert_allclose(slope(V), special.k0(GRID + 1))
