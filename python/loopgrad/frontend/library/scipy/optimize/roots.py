"""SciPy's signatures for finding roots. A root is differentiated implicitly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy.optimize import hybrid, iterations
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.staging import Native, solvers
from loopgrad.staging.vmap import Mapped

_LEAST_RTOL = 4 * float(np.finfo(float).eps)


class RootResults(NamedTuple):
    root: Any
    iterations: Any
    function_calls: Any
    converged: Any


class RootArrays(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


def _float(value: Any) -> Any:
    return FUNCTIONS[float](value)


def _wide(value: Any) -> Any:
    return FUNCTIONS[np.float64](value)


def _bound(function: Any, args: Any, convert: Callable[[Any], Any]) -> Native:
    return Native(lambda x: convert(current().call(function, (x, *args), {})))


def _divide(product: Any, y: Any) -> Any:
    return y / _wide(product(y * 0 + 1) if np.ndim(y) else product(1.0))


def _divide_each(product: Any, y: Any) -> Any:
    """Solve with a Jacobian that must be diagonal."""
    ones = FUNCTIONS[np.ones](y.shape)
    slopes = product(ones)
    probe = 2 + np.sin(np.cumsum(ones)).reshape(y.shape)
    is_coupled = abs(product(probe) - slopes * probe) > 1e-6 * abs(slopes)
    problem = "newton on an array has a derivative only if its equations are independent"
    require(~is_coupled, ValueError, Limitation(problem))
    return y / slopes


def _implicit(f: Native, guess: Any, loop: Any, *options: Any) -> Any:
    """Run `loop(f, guess, *options)`, and give its root the implicit function's derivative."""
    solve = Native(lambda f, x: run(loop, f, x, *options))
    tangent_solve = Native(_divide_each if np.ndim(guess) else _divide)
    return current().call(solvers.Root(f, solve, tangent_solve, True), (guess,), {})


def _finish(found: Any, full_output: bool, disp: bool) -> Any:
    root, counts = found
    results = RootResults(root, *counts)
    if disp:
        require(results.converged, RuntimeError, "the root finder failed to converge")
    return (root, results) if full_output else root


def _bracketing(
    loop: Any,
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _LEAST_RTOL,
    maxiter: Any = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    require(xtol > 0, ValueError, "xtol must be positive")
    require(rtol >= _LEAST_RTOL, ValueError, f"rtol must be at least {_LEAST_RTOL:g}")
    require(maxiter >= 0, ValueError, "maxiter must not be negative")
    function = _bound(f, args if isinstance(args, tuple) else (args,), _float)
    found = _implicit(function, _float(a), loop, *map(_float, (b, xtol, rtol)), maxiter)
    return _finish(found, full_output, disp)


_BRACKETING = {
    name: provides(getattr(optimize, name), fold=False)(functools.partial(_bracketing, loop))
    for name, loop in (("brentq", iterations.brent), ("bisect", iterations.bisect))
}


@provides(optimize.newton, fold=False)
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    require(tol > 0, ValueError, "tol must be positive")
    require(maxiter > 0, ValueError, "maxiter must be positive")
    x0 = _wide(x0)
    given = [] if fprime is None else [fprime] if fprime2 is None else [fprime, fprime2]
    shape = np.shape(x0)

    def shaped(value: Any) -> Any:
        return (
            np.broadcast_to(asarray(_wide(value)), shape).copy() if shape else _wide(_float(value))
        )

    f, *slopes = (_bound(each, tuple(args), shaped) for each in (func, *given))
    if shape and not (isinstance(x0.size, int) and x0.size == 1):
        method: Any = (iterations.newton_each, slopes) if slopes else (iterations.secant_each,)
        root, (fails, moves) = _implicit(f, x0, *method, tol, maxiter)
        is_flat = fails & ~moves
        require(is_flat.any() | ~fails.all(), RuntimeError, "all of the roots failed to converge")
        return RootArrays(root, ~fails, is_flat) if full_output else root
    second = None if x1 is None else _wide(x1)
    method = (iterations.newton, slopes) if slopes else (iterations.secant, second)
    return _finish(_implicit(f, x0, *method, tol, rtol, maxiter), full_output, disp)


@provides(optimize.root_scalar, fold=False)
def _root_scalar(
    f: Any,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
) -> Any:
    if method is None and bracket is not None:
        method = "brentq"
    elif method is None:
        method = (
            "secant" if fprime is None and x1 is not None else "halley" if fprime2 else "newton"
        )
    one_of("method", method := method.lower(), *_BRACKETING, "newton", "halley", "secant")
    limits = {"xtol" if method in _BRACKETING else "tol": xtol, "rtol": rtol, "maxiter": maxiter}
    options = {name: value for name, value in limits.items() if value is not None}
    options |= {
        "args": args if isinstance(args, tuple) else (args,),
        "full_output": True,
        "disp": False,
    }
    if method in _BRACKETING:
        return _BRACKETING[method](f, bracket[0], bracket[1], **options)[1]
    needed = {"newton": {"fprime": fprime}, "halley": {"fprime": fprime, "fprime2": fprime2}}
    slopes = needed.get(method, {})
    if x0 is None or not all(map(callable, slopes.values())):
        raise CompileError(
            f"root_scalar's method {method!r} needs `x0`, and its derivatives as functions",
            "pass `bracket`, or `x0` and `x1`, or `x0` and a function as `fprime`",
        )
    return _newton(f, x0, x1=x1, **slopes, **options)[1]


def _solve_system(product: Any, y: Any) -> Any:
    jacobian = current().call(Mapped(product, 0, 1), (FUNCTIONS[np.eye](y.shape[0]),), {})
    return np.linalg.solve(jacobian, y)


@provides(optimize.fsolve, fold=False)
def _fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    *,
    xtol: Any = 1.49012e-8,
    maxfev: Any = 0,
    epsfcn: Any = None,
    factor: Any = 100,
) -> Any:
    args, guess = args if isinstance(args, tuple) else (args,), asarray(x0).flatten()
    one_of("x0.dtype", guess.dtype.name, "float64", "int64")
    guess, size = guess.astype(np.float64), guess.shape[0]
    require((xtol >= 0) & (factor > 0) & (maxfev >= 0), TypeError, "Improper input parameters")

    def shaped(shape: tuple[Any, ...], value: Any) -> Any:
        return asarray(value).astype(np.float64).reshape(shape).copy()

    def solve(f: Any, x: Any) -> Any:
        def slopes(x: Any, y: Any) -> Any:
            if fprime is None:
                return run(hybrid.differences, f, epsfcn or 0.0, x, y)
            return shaped((size, size), current().call(fprime, (x, *args), {}))

        price, most = (size, 200) if fprime is None else (0, 100)
        most = np.where(maxfev == 0, most * (size + 1), maxfev)[()]
        return run(hybrid.solve, f, x, Native(slopes), price, xtol, most, factor)

    f = _bound(func, args, functools.partial(shaped, (size,)))
    program = solvers.Root(f, Native(solve), Native(_solve_system), True)
    root, has_converged = current().call(program, (guess,), {})
    problem = "fsolve has not found a root, where SciPy would only warn; start from another point"
    require(has_converged, RuntimeError, Limitation(problem))
    return root
