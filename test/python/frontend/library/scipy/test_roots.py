import math

import numpy as np
import pytest
from scipy import optimize

import loopgrad as lg
from helpers.frontend_checks import agrees
from helpers.oracle import check, check_gradient


def kepler(angle, mean, eccentricity):
    return angle - eccentricity * np.sin(angle) - mean


def slope(angle, mean, eccentricity):
    return 1 - eccentricity * np.cos(angle)


def bend(angle, mean, eccentricity):
    return eccentricity * np.sin(angle)


SOLVERS = {
    "brentq": lambda args, tol, **kw: optimize.brentq(kepler, -1, 7, args, tol, **kw),
    "bisect": lambda args, tol, **kw: optimize.bisect(kepler, -1, 7, args, tol, **kw),
    "secant": lambda args, tol, **kw: optimize.newton(kepler, 1, None, args, tol, **kw),
    "newton": lambda args, tol, **kw: optimize.newton(kepler, 1, slope, args, tol, **kw),
    "halley": lambda args, tol, **kw: optimize.newton(
        kepler, 1, slope, args, tol, fprime2=bend, **kw
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_the_steps_are_scipy_s(name):
    def program(mean, tol, most):
        root, info = SOLVERS[name]((mean, 0.7), tol, maxiter=most, full_output=True, disp=False)
        return root, info.iterations, info.function_calls, info.converged

    calls = [(mean, tol, 50) for mean in (0.3, 2.0, 5.5) for tol in (0.1, 1e-4, 1e-9)]
    agrees(program, *calls, (2.0, 1e-9, 2), strict=True)


def test_failures_raise():
    def program(c, most):
        return optimize.brentq(lambda x: np.sqrt(x + c) - 1, 0, 2, maxiter=most)

    agrees(program, (0.5, 50), (1.0, 50), (4.0, 50), (-1.0, 50), (0.5, 1))
    agrees(lambda c: optimize.newton(lambda x: x * x + c, 0.5, lambda x: 2 * x), (1.0,), (-2.0,))


def test_derivatives_by_arguments_and_captured_values():
    def root(c, d):
        return optimize.brentq(lambda x, c: x**3 - c * d, 0, c + 9, args=c, xtol=1e-14)

    assert lg.grad(root, (0, 1))(2.0, 4.0) == pytest.approx((1 / 3, 1 / 6))
    assert lg.taylor(lambda c: root(c, 1.0), 8.0, 3) == pytest.approx(
        [2, 1 / 12, -1 / 144, 5 / 3456]
    )


def orbit(p):
    total = 0.0
    for k in range(1, 30):
        angle = optimize.newton(kepler, p[0] * k, args=(p[0] * k, p[1]), tol=1e-13)
        total += math.cos(angle)
    return total + optimize.root_scalar(lambda x: x * x - p[1], bracket=[0, 2]).root


@pytest.mark.slow
def test_in_a_loop_under_vmap_and_a_budget():
    points = np.array([[0.2, 0.3], [0.1, 0.6]])
    expected = [check_gradient(orbit, p) for p in points]
    np.testing.assert_allclose(lg.vmap(lg.grad(orbit, memory="1KiB"))(points), expected)


@pytest.mark.slow
@pytest.mark.parametrize("fprime", [None, slope])
def test_an_array_of_equations(fprime):
    def angles(means):
        return optimize.newton(kepler, means, fprime, (means, 0.5))

    check(angles, np.linspace(0.1, 6, 6).reshape(2, 3))
    check_gradient(lambda means: np.sum(np.sin(angles(means))), np.linspace(0.1, 6, 6))


def test_coupled_equations_have_no_derivative():
    def program(c):
        return optimize.newton(lambda x: x + 0.1 * x[::-1] - c, c, lambda x: np.ones(2))[0]

    with pytest.raises(ValueError, match="equations are independent"):
        lg.grad(program)(np.array([1.0, 2.0]))


@pytest.mark.slow
def test_fsolve_finds_the_root_that_scipy_does():
    def gaps(x, p):
        return [x[0] ** 2 + x[1] ** 2 - p[0], np.sin(3 * x[0]) - p[1] * x[1]]

    def crossing(p, start):
        return optimize.fsolve(gaps, start, args=(p,))

    compiled, p, outcomes = lg.jit(crossing), np.array([4.3, 0.7]), set()
    for start in 3 * np.random.default_rng(0).normal(size=(40, 2)):
        root, _, status, _ = optimize.fsolve(gaps, start, args=(p,), full_output=True)
        outcomes.add(status == 1)
        if status == 1:
            np.testing.assert_allclose(compiled(p, start), root, atol=1e-9)
        else:
            with pytest.raises(RuntimeError, match="has not found a root"):
                compiled(p, start)
    assert outcomes == {True, False}
    check_gradient(lambda p: crossing(p, np.ones(2)).sum(), np.array([4.0, 0.5]))
