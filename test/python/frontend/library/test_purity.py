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
        (lambda x: np.lib.scimath.arctanh(x), r"np.lib.scimath.arctanh"),
    ],
)
def test_a_refusal_gives_the_public_name(program, name):
    check_refused(program, V, match=f"{name} is not supported")
