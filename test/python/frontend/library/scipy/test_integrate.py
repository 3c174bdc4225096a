"""Quadrature of functions, and initial value problems."""

import numpy as np
import pytest
from scipy import integrate

import loopgrad as lg
from helpers.frontend_checks import agrees
from helpers.oracle import check, check_gradient

RATES = np.array([1.5, 1.0, 3.0, 1.2])


def predation(t, y, p):
    hares, lynxes = y
    return [p[0] * hares - p[1] * hares * lynxes, p[3] * hares * lynxes - p[2] * lynxes + np.sin(t)]


def test_fixed_quad():
    def area(p):
        return integrate.fixed_quad(lambda t, k: np.exp(-k * t * t), 0, p[0], (p[1],), 8)[0]

    check(area, RATES)
    check_gradient(area, RATES)


@pytest.mark.slow
def test_solve_ivp_takes_scipys_steps():
    def solutions(p):
        free = integrate.solve_ivp(predation, (0, 9), [3, 2], args=(p,))
        options = {"args": (p,), "first_step": 0.5, "max_step": 0.6, "atol": [1e-4, 1e-7]}
        back = integrate.solve_ivp(predation, (2, 0), p[:2], "RK23", [2, 1.3, 1.2, 0], **options)
        return free.t, free.y, free.nfev, back.t, back.y, back.nfev, back.success

    check(solutions, RATES, rtol=1e-9)


@pytest.mark.slow
def test_solve_ivp_is_differentiated_through_its_steps():
    def misfit(p):
        times = np.linspace(0, 3, 7)
        return np.sum(integrate.solve_ivp(predation, (0, 3), p[:2], t_eval=times, args=(p,)).y ** 2)

    check_gradient(misfit, RATES)


@pytest.mark.slow
def test_solve_ivp_raises_for_a_blow_up_and_for_bad_times():
    def last(end):
        return integrate.solve_ivp(lambda t, y: y * y, (0, end), [1.0], t_eval=[0.5]).y

    agrees(last, (0.9,), (0.4,))
    with pytest.raises(RuntimeError, match="smaller than the spacing"):
        lg.jit(last)(2.0)
