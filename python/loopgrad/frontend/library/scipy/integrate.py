"""The rules of scipy.integrate for sampled functions, Gaussian quadrature, and `solve_ivp`."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, special

from loopgrad.frontend.library.arguments import inexact, one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.numpy.creation import full
from loopgrad.frontend.library.numpy.extras.common import extends, ndim_of, same_length
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy import runge_kutta
from loopgrad.frontend.tracer.conversions import result_type, to_array
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.staging import Native


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples and the widths of the intervals, both along the last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    require(y.shape[-1] > 0, ValueError, "at least one sample is needed")
    if x is None:
        return y, full(y.shape[-1] - 1, dx, result_type(y, dx))
    x = inexact(x) if ndim_of(x) == 1 else np.moveaxis(inexact(x), axis, -1)
    same_length("`x` and `y` must be of one length", x.shape[-1], y.shape[-1])
    return y, np.diff(x)


extends(integrate.trapezoid)(
    lambda y, x=None, dx=1.0, axis=-1: np.trapezoid(asarray(y), x, dx, axis)
)


@extends(integrate.cumulative_trapezoid)
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    one_of("initial", initial, None, 0)
    y, h = _samples(y, x, dx, axis)
    totals = np.cumsum(h * (y[..., 1:] + y[..., :-1]) / 2, -1)
    widths = [*[(0, 0)] * (y.ndim - 1), (int(initial is not None), 0)]
    return np.moveaxis(np.pad(totals, widths), -1, axis)


def _ratio(above: Any, below: Any) -> Any:
    """As in SciPy, it is 0 for an interval of no width."""
    return np.where(below == 0, 0, above / np.where(below == 0, 1, below))


@extends(integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y, h = _samples(y, x, dx, axis)
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    left, right = h[..., 0:end:2], h[..., 1:end:2]
    both, ratio = left + right, _ratio(left, right)
    parabolas = (
        y[..., 0:end:2] * (2 - _ratio(1, ratio))
        + y[..., 1:end:2] * both * _ratio(both, left * right)
        + y[..., 2 : end + 1 : 2] * (2 - ratio)
    )
    # An odd interval at the end follows the parabola through the last three samples, or a line.
    # These slices are empty if there is none.
    last, earlier = h[..., end:], np.maximum(end - 1, 0)
    odd = last.shape[-1]
    before = h[..., earlier : earlier + odd]
    y0, y1, y2 = (y[..., k : k + odd] for k in (earlier, end, end + 1))
    curved = (
        y2 * _ratio(2 * last**2 + 3 * before * last, 6 * (last + before))
        + y1 * _ratio(last**2 + 3 * before * last, 6 * before)
        - y0 * _ratio(last**3, 6 * before * (before + last))
    )
    rest = np.where(count > 2, curved, last * (y1 + y2) / 2)
    return np.sum(both / 6 * parabolas, -1) + np.sum(rest, -1)


@provides(integrate.fixed_quad, fold=False)
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> Any:
    nodes, weights = special.roots_legendre(operator.index(n))
    fractions = to_array((nodes + 1) / 2)
    require(~(np.isinf(a) | np.isinf(b)), ValueError, "Gaussian quadrature needs finite limits")
    values = current().call(func, ((b - a) * fractions + a, *args), {})
    return (b - a) / 2.0 * np.sum(to_array(weights) * values, axis=-1), None


class Solution(NamedTuple):
    t: Any
    y: Any
    nfev: Any
    status: int = 0
    success: bool = True


def _tableau(method: Any) -> runge_kutta.Tableau:
    weights = np.zeros((len(method.E),) * 2)
    weights[:-1, : method.A.shape[1]], weights[-1, :-1] = method.A, method.B
    arrays: Any = map(to_array, (np.append(method.C, 1.0), weights, method.E, method.P))
    return runge_kutta.Tableau(*arrays, order=method.error_estimator_order)  # type: ignore[misc]


@provides(integrate.solve_ivp, fold=False, takes_complex=True, keeps_real=False)
def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    *,
    args: Any = None,
    first_step: Any = None,
    max_step: Any = math.inf,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
) -> Solution:
    one_of("method", method, "RK45", "RK23")
    start, end = span = tuple(map(FUNCTIONS[float], t_span))
    y = asarray(y0).astype(np.result_type(asarray(y0).dtype, np.float64))
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    problem = "in compiled code, solve_ivp needs an interval and a state that are not empty"
    require((start != end) & (y.shape[0] > 0), ValueError, Limitation(problem))
    require(np.isfinite(y), ValueError, "All components of the initial state `y0` must be finite.")
    require(max_step > 0, ValueError, "`max_step` must be positive.")
    require(asarray(atol) >= 0, ValueError, "`atol` must be positive.")
    if first_step is not None:
        is_valid = (first_step > 0) & (first_step <= abs(end - start))
        require(is_valid, ValueError, "`first_step` must be positive, and within the interval")
    if t_eval is not None:
        t_eval = asarray(t_eval).astype(np.float64)
        is_inside = (t_eval >= np.minimum(start, end)) & (t_eval <= np.maximum(start, end))
        require(is_inside, ValueError, "Values in `t_eval` are not within `t_span`.")
        is_sorted = np.diff(t_eval) * np.sign(end - start) > 0
        require(is_sorted, ValueError, "Values in `t_eval` are not properly sorted.")

    def slope(t: Any, state: Any) -> Any:
        found = asarray(current().call(fun, (t, state.copy(), *(args or ())), {}))
        return np.broadcast_to(found, y.shape).astype(y.dtype)

    tol = runge_kutta.Tolerance(np.maximum(rtol, 100 * np.finfo(float).eps), asarray(atol))
    table, steps = _tableau(getattr(integrate, method)), (first_step, max_step)
    return Solution(*run(runge_kutta.solve, Native(slope), table, span, y, t_eval, *steps, tol))
