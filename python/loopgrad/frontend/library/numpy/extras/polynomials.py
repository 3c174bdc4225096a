"""Polynomials: `np.polyfit` and its relatives, and the series of `np.polynomial`."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial

from loopgrad.errors import CompileError
from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import (
    count_of,
    inexact,
    items_of,
    one_of,
    promoted_arrays,
)
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.numpy.creation import arange, full, zeros
from loopgrad.frontend.library.numpy.extras import loops
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
    ndim_of,
    same_length,
    shape_of,
)
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.tracer.complex_values import flagged, is_complex
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import (
    asarray,
    from_index,
)
from loopgrad.staging import Native

# These have the highest power first.


def _vector(p: Any) -> Any:
    p = p._given if isinstance(p, _Poly1d) else p.coeffs if isinstance(p, np.poly1d) else p
    if ndim_of(p) > 1:
        raise ValueError("the coefficients must have one axis")
    return np.atleast_1d(asarray(p))


@extends(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    if ndim_of(x) != 1:
        raise ValueError("`x` must have one axis")
    x = asarray(x)
    factors = full((x.size, x.size if N is None else N), 1, np.promote_types(x.dtype, int))
    factors[:, 1:] = x[:, None]
    powers = np.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].copy()


def _least_squares(columns: Any, y: Any, w: Any, rcond: Any) -> tuple[Any, Any, Any]:
    """The coefficients, the weighted matrix, and the sums of squared residuals."""
    if y.ndim not in (1, 2):
        raise ValueError("`y` must have one or two axes")
    same_length("`x` and `y` must be of one length", columns.shape[0], y.shape[0])
    if w is not None:
        same_length("`w` and `y` must be of one length", *shape_of(w), y.shape[0])
        columns, y = columns * asarray(w)[:, None], (y.T * asarray(w)).T
    # Columns of one size make a better conditioned matrix.
    squares = np.sum(columns * columns, 0)
    scale = np.sqrt(np.where(squares == 0, 1, squares))
    found = (np.linalg.lstsq(columns / scale, y, rcond)[0].T / scale).T
    residuals = columns @ found - y
    return found, columns, np.sum((residuals * residuals.conj()).real, 0)


def _rcond(x: Any, given: Any) -> Any:
    return x.shape[0] * float(np.finfo(x.dtype).eps) if given is None else given


@extends(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    one_of("full", full, False)
    x, order = inexact(x), from_index(count_of(deg, "`deg` must not be negative")) + 1
    found, columns, misfit = _least_squares(_vander(x, order), inexact(y), w, _rcond(x, rcond))
    if not cov:
        return found
    scale = np.linalg.norm(columns, axis=0)
    unit = columns / scale
    spread, factor = np.linalg.inv(unit.T @ unit) / np.outer(scale, scale), 1
    if cov != "unscaled":
        require(x.shape[0] > order, ValueError, "a covariance needs more points than coefficients")
        factor = misfit / (x.shape[0] - order)
    return found, (spread if found.ndim == 1 else spread[:, :, None]) * factor


def _aligned(a1: Any, a2: Any) -> list[Any]:
    first, second = _vector(a1), _vector(a2)
    longest = FUNCTIONS[max](first.size, second.size)
    return [np.pad(p, (longest - p.size, 0)) for p in (first, second)]


def _arrays_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that gives a `np.poly1d` for one."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        found = function(*args, **kwargs)
        return _Poly1d(found) if any(isinstance(x, _Poly1d | np.poly1d) for x in args) else found

    return call


extends(np.polyadd)(_arrays_only(lambda a1, a2: operator.add(*_aligned(a1, a2))))
extends(np.polysub)(_arrays_only(lambda a1, a2: operator.sub(*_aligned(a1, a2))))


@extends(np.polymul)
@_arrays_only
def _polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(_trimmed(_vector(a1)), _trimmed(_vector(a2)))


def _trimmed(p: Any, tolerance: float = 0) -> Any:
    """Without leading zeros, but with one element at least."""
    places = np.where(abs(p) <= tolerance, p.size - 1, arange(p.size))
    return p[places.min() :]


@extends(np.polydiv)
def _polydiv(u: Any, v: Any) -> Any:
    rest, v = promoted_arrays(inexact(u), inexact(v))
    quotient = zeros(FUNCTIONS[max](rest.size - v.size + 1, 1), rest.dtype)
    run(loops.long_division, rest, v, quotient)
    return quotient, _trimmed(rest, 1e-8)


@extends(np.polyder)
@_arrays_only
def _polyder(p: Any, m: Any = 1) -> Any:
    p = _vector(p)
    for _ in range(int(count_of(int(m), "the order must not be negative"))):
        p = p[:-1] * arange(p.size - 1, 0, -1)
    return p


@extends(np.polyint)
@_arrays_only
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, order = _vector(p), int(count_of(int(m), "the order must not be negative"))
    constants = items_of(0.0 if k is None else k)
    for step in range(order):
        p = np.append(p / arange(p.size, 0, -1), constants[step if len(constants) > 1 else 0])
    return p


@extends(np.poly, keeps_real=False)
def _poly(seq_of_zeros: Any) -> Any:
    if ndim_of(seq_of_zeros) != 1:
        raise CompileError("np.poly of a matrix is not supported", "pass its eigenvalues")
    roots = inexact(seq_of_zeros)
    coefficients = (arange(roots.size + 1) == 0).astype(roots.dtype)
    run(loops.with_roots, roots, coefficients)
    if not is_complex(roots):
        return coefficients
    is_real = (np.sort(roots) == np.sort(roots.conj())).all()  # They come in conjugate pairs.
    return flagged(np.where(is_real, coefficients.real, coefficients), is_real.read())


@extends(np.roots, takes_complex=True, keeps_real=False)
def _roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix."""
    from loopgrad.frontend.library.linalg.numpy import eigenpairs

    p = inexact(_vector(p))
    problem = "in compiled code, the first and last coefficients for np.roots must not be zero"
    require((p[0] != 0) & (p[-1] != 0), ValueError, Limitation(problem))
    companion = FUNCTIONS[np.eye](p.size - 1, k=-1, dtype=p.dtype)
    companion[:1] = -p[1:] / p[0]
    return eigenpairs(companion, vectors=False, may_be_real=True)[0]


class _Poly1d(Native):
    """A `np.poly1d` whose coefficients are known only at run time. It has no arithmetic."""

    _shown = "a polynomial"

    def __init__(self, coefficients: Any) -> None:
        super().__init__(lambda val: np.polyval(coefficients, val))
        self._given = coefficients
        self.deriv = Native(lambda m=1: _polyder(self, m))
        self.integ = Native(lambda m=1, k=0: _polyint(self, m, k))

    @property
    def coeffs(self) -> Any:
        return _trimmed(self._given)

    c = coef = coefficients = coeffs


@extends(np.poly1d)
def _poly1d(c_or_r: Any, r: bool = False) -> Any:
    return _Poly1d(_poly(c_or_r) if r else _vector(c_or_r))


FUNCTIONS[np.poly1d.__call__] = lambda p, val: np.polyval(_vector(p), val)


# The series of np.polynomial, which have the lowest degree first.

_Recurrence = Callable[[Any, Any], tuple[Any, Any]]
_SERIES: dict[tuple[Any, str], _Recurrence] = {
    (polynomial.Polynomial, "poly"): lambda k, x: (x, 0),
    (polynomial.Chebyshev, "cheb"): lambda k, x: ((1 + (k > 0)) * x, 1),
    (polynomial.Legendre, "leg"): lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)),
    (polynomial.Laguerre, "lag"): lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)),
    (polynomial.Hermite, "herm"): lambda k, x: (2 * x, 2 * k),
    (polynomial.HermiteE, "herme"): lambda k, x: (x, k),
}
"""For each class and its functions' prefix, the (u, v) with P[k + 1] = u P[k] - v P[k - 1]."""


def _value(recurrence: _Recurrence, x: Any, c: Any, tensor: bool = True) -> Any:
    x, c = operand(x), np.atleast_1d(inexact(c))
    c = c[(..., *[None] * ndim_of(x))] if tensor and c.ndim > 1 else c
    return run(loops.clenshaw, Native(recurrence), c, x, np.zeros_like(c[0] * x)[()])


def _basis(recurrence: _Recurrence, x: Any, deg: Any) -> Any:
    x = np.atleast_1d(inexact(x))
    require(deg >= 0, ValueError, "`deg` must not be negative")
    rows = full((deg + 1, *x.shape), 1, x.dtype)
    run(loops.basis, Native(recurrence), x, rows)
    return np.moveaxis(rows, 0, -1)


def _fit(
    recurrence: _Recurrence, x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None
) -> Any:
    one_of("np.ndim(deg)", ndim_of(deg), 0)
    x = inexact(x)
    return _least_squares(_basis(recurrence, x, deg), inexact(y), w, _rcond(x, rcond))[0]


def _call_series(series: Any, arg: Any, *, coef: Any = None) -> Any:
    """A real series at run-time points, with its own coefficients or with these."""
    recurrence = next((x for (kind, _), x in _SERIES.items() if kind is type(series)), None)
    if recurrence is None:
        raise unsupported(series)
    offset, scale = series.mapparms()
    return _value(recurrence, offset + scale * operand(arg), series.coef if coef is None else coef)


def _linear(original: Any, c: Any, m: Any = 1, *, axis: int = 0) -> Any:
    """A derivative or an integral. It is linear in the coefficients, so NumPy gives its matrix."""
    c = np.moveaxis(np.atleast_1d(inexact(c)), axis, 0)
    matrix = original(np.eye(len(c), dtype=c.dtype), operator.index(m))
    return np.moveaxis(np.tensordot(matrix, c, 1), 0, axis)


class _Series(Native):
    """A series whose coefficients are known only at run time. It has no arithmetic."""

    _shown = "a polynomial"

    def __init__(self, model: Any, coef: Any) -> None:
        """`model` is a real series with the same class, domain and window."""
        super().__init__(functools.partial(_call_series, model, coef=coef))
        self.coef = coef

        def derived(name: str, m: Any = 1) -> _Series:
            units = (type(model)(row, model.domain, model.window) for row in np.eye(len(coef)))
            rows = [getattr(unit, name)(operator.index(m)).coef for unit in units]
            return _Series(model, coef @ np.array(rows))

        self.deriv, self.integ = (Native(functools.partial(derived, x)) for x in ("deriv", "integ"))


def _series(kind: Any, coef: Any, domain: Any = None, window: Any = None) -> _Series:
    error = CompileError("a series' domain and window must be constants", "map the argument")
    model = native.fold(kind, ([0], domain, window), {}, error)
    return _Series(model, _vector(inexact(coef)).copy())


FUNCTIONS[polynomial.Polynomial.__call__] = _call_series

for (_kind, _prefix), _recurrence in _SERIES.items():
    for _suffix, _function in ("val", _value), ("vander", _basis), ("fit", _fit):
        _original = getattr(sys.modules[_kind.__module__], _prefix + _suffix)
        _extends = extends(_original, takes_complex=_suffix != "fit")
        _extends(functools.partial(_function, _recurrence))
    for _suffix in "der", "int":
        _original = getattr(sys.modules[_kind.__module__], _prefix + _suffix)
        extends(_original)(functools.partial(_linear, _original))
    extends(_kind)(functools.partial(_series, _kind))
