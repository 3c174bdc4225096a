"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import normalization, statistics
from loopgrad.frontend.library.layers.values import cast, widened
from loopgrad.frontend.library.numpy import reductions
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers import tracing
from loopgrad.importers.torch.aten.registry import Context, axes_of, lowers
from loopgrad.importers.torch.tensors import DTYPES


def _converted(op: Context, x: Any) -> Any:
    return asarray(widened(cast(x, DTYPES[op.node.outputs[0].meta.dtype])))


def _define(names: str, function: Callable[..., Any]) -> None:
    @lowers(names)
    def _(op: Context, x: Any, dims: Any = None, keepdim: Any = False, *_: Any) -> Any:
        dims = dims if isinstance(dims, int | list) else None  # Some overloads have a type here.
        return function(_converted(op, x), axes_of(dims, x.ndim), keepdims=keepdim)


_define("sum sum.dim_IntList", np.sum)
_define("prod prod.dim_int", np.prod)
_define("mean mean.dim", np.mean)
_define("amax max", np.max)
_define("amin min", np.min)
_define("any any.dim", np.any)


@lowers("any.dims")
def _any(x: Any, dims: Any, keepdim: bool) -> Any:
    return np.any(x, () if dims == [] else axes_of(dims, x.ndim), keepdims=keepdim)


def _define_extreme(name: str) -> None:
    @lowers(f"arg{name}", widens=True)
    def position(x: Any, dim: int | None, keepdim: bool) -> Any:
        return getattr(np, f"arg{name}")(x, dim, keepdims=keepdim) if x.ndim else 0

    @lowers(f"{name}.dim", widens=True)
    def _(x: Any, dim: int, keepdim: bool) -> Any:
        best = getattr(np, name)(x, axes_of(dim, x.ndim), keepdims=keepdim)
        return best, position(x, dim, keepdim)


_define_extreme("max")
_define_extreme("min")


def _in_double(x: Any) -> Any:
    """PyTorch's CPU kernels keep variances and running totals of float32 in float64."""
    return cast(x, np.float64) if x.dtype == np.float32 and tracing.has_float64.get() else x


def _spread(x: Any, dims: Any, correction: Any, keepdim: bool, *, root: bool) -> Any:
    axes, correction = axes_of(dims, x.ndim), 1 if correction is None else correction
    found = statistics.spread(_in_double(x), axes, correction, root=root)
    return found if keepdim else [np.squeeze(y, axes) for y in found]


lowers("var_mean.correction", widens=True)(lambda *args: _spread(*args, root=False))
lowers("std_mean.correction", widens=True)(lambda *args: _spread(*args, root=True))
lowers("var.correction", widens=True)(lambda *args: _spread(*args, root=False)[0])
lowers("std.correction", widens=True)(lambda *args: _spread(*args, root=True)[0])


@lowers("var.dim", widens=True)
def _variance(x: Any, dims: Any, is_unbiased: bool, keepdim: bool) -> Any:
    return _spread(x, dims, int(is_unbiased), keepdim, root=False)[0]


def _define_running(name: str, function: Callable[[Any, int], Any]) -> None:
    @lowers(name)
    def _(op: Context, x: Any, dim: int, _: Any) -> Any:
        return function(_in_double(_converted(op, x)), dim % x.ndim) if x.ndim else x


_define_running("cumsum", statistics.running_sum)
_define_running("cumprod", np.cumprod)


@lowers("_softmax", widens=True)
def _softmax(x: Any, dim: int, _: bool) -> Any:
    return normalization.softmax(np.atleast_1d(x), dim).reshape(x.shape)


@lowers("_safe_softmax")
def _safe_softmax(op: Context, x: Any, dim: int, _: Any) -> Any:
    x = _converted(op, x)
    return normalization.softmax(np.atleast_1d(x), dim, masked_rows_are_zero=True).reshape(x.shape)


@lowers("_log_softmax", widens=True)
def _log_softmax(x: Any, dim: int, _: bool) -> Any:
    return normalization.log_softmax(np.atleast_1d(x), dim).reshape(x.shape)


@lowers("linalg_vector_norm")
def _norm(op: Context, x: Any, order: float, dims: Any, keepdim: bool, _: Any) -> Any:
    return _p_norm(_converted(op, x), order, axes_of(dims, x.ndim), keepdim)


def _p_norm(x: Any, order: float, axes: Any, keepdim: bool = False) -> Any:
    if math.isinf(order):
        return (np.max if order > 0 else np.min)(np.abs(x), axes, keepdims=keepdim)
    if order in (0, 1):
        return np.sum(np.abs(x) if order else cast(x != 0, x.dtype), axes, keepdims=keepdim)
    return reductions.root(np.sum(np.abs(x) ** order, axes, keepdims=keepdim), order)


@lowers("_cdist_forward", widens=True)
def _distances(x: Any, y: Any, order: float, _: Any = None) -> Any:
    return _p_norm(x[..., None, :] - y[..., None, :, :], order, -1)


@lowers("_pdist_forward", widens=True)
def _pairwise_distances(x: Any, order: float) -> Any:
    return _distances(x, x, order)[np.triu_indices(int(x.shape[0]), 1)]
