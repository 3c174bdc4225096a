"""Solving linear systems, and what follows from that. Like NumPy, these compute in float64."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.frontend.library import routines
from loopgrad.frontend.library.arguments import (
    inexact,
)
from loopgrad.frontend.library.building import (
    run_batched,
)
from loopgrad.frontend.library.numpy.creation import eye
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.syntax.frames import Partial
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.ops import elementwise

_SlogdetResult = type(np.linalg.slogdet([[1.0]]))


def _square(a: Any) -> Any:
    a, problem = asarray(a), "the last two axes must form a square matrix"
    if a.ndim < 2:
        raise ValueError(problem)
    elementwise.agree(current().b, a.extents[-2:], problem)
    return a


def _wide(a: Any) -> Any:
    return a.astype(np.float64, copy=False)


@provides(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = inexact(_square(a)), inexact(b)
    if b.ndim < 2:
        return _solve(a, b[:, None])[..., 0]
    problem = "the right side must have as many rows as the matrix"
    elementwise.agree(current().b, [a.extents[-1], b.extents[-2]], problem)
    found = run_batched(routines.solve, [_wide(a), _wide(b)], 2, b.shape[-2:], np.float64)
    return found.astype(np.result_type(a, b))


@provides(np.linalg.inv)
def _inv(a: Any) -> Any:
    a = inexact(_square(a))
    return _solve(a, eye(a.shape[-1], dtype=a.dtype))


def _pivots(a: Any) -> Any:
    return run_batched(routines.pivots, [_wide(a)], 2, a.shape[-1:], np.float64)


@provides(np.linalg.det)
def _det(a: Any) -> Any:
    a = inexact(_square(a))
    order = sum(n for n in enclosing_orders().values() if n > 0)
    if order < 2:
        return _pivots(a).prod(-1).astype(a.dtype)
    routine = Partial(routines.smooth_determinant, (order, staging.StopGradient()), {})
    return asarray(run_batched(routine, [_wide(a)], 2, (), np.float64)).astype(a.dtype)[()]


@provides(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    a = inexact(_square(a))
    pivots = _pivots(a)
    sign, size = np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1)
    return _SlogdetResult(sign.astype(a.dtype), size.astype(a.dtype))


@provides(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    a = inexact(_square(a))
    if upper:
        return _cholesky(a.mT).mT.copy()
    return run_batched(routines.cholesky, [_wide(a)], 2, a.shape[-2:], np.float64).astype(a.dtype)


@provides(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = _square(a), operator.index(n)
    if n < 0:
        return _matrix_power(_inv(a), -n)
    if n == 0:
        return np.broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    result = a
    for digit in f"{n:b}"[1:]:
        result = result @ result @ a if digit == "1" else result @ result
    return result
