"""Products and normalization."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import normalization, windows
from loopgrad.frontend.library.layers.values import cast
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import Context, lowers
from loopgrad.support.geometry import Geometry

lowers("MatMul", widens=True)(lambda x, y: asarray(x) @ y)
lowers("Det", widens=True)(lambda x: np.linalg.det(x))


@lowers("Gemm", widens=True)
def _gemm(
    x: Any,
    y: Any,
    bias: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    found = asarray(np.swapaxes(x, -1, -2) if transA and x.ndim > 1 else x) @ (y.T if transB else y)
    found = found if alpha == 1 else found * alpha
    if bias is not None and beta:
        found = found + (bias if beta == 1 else bias * beta)
    return cast(found, x.dtype)


@lowers("Einsum", widens=True)
def _einsum(*operands: Any, equation: str) -> Any:
    return np.einsum(equation.replace(" ", ""), *map(asarray, operands))


@lowers("BatchNormalization", widens=True)
def _batch_norm(
    op: Context,
    x: Any,
    *parameters: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial or (op.outputs > 1 and not training_mode):
        raise Unsupported("this form from before opset 14 is not supported")
    weight, bias, *olds = (cast(each, x.dtype) for each in parameters)
    mean, variance = news = normalization.batch_moments(x) if training_mode else olds
    running = (old * momentum + new * (1 - momentum) for old, new in zip(olds, news, strict=True))
    return normalization.batch_norm(x, mean, variance, weight, bias, epsilon), *running


@lowers("InstanceNormalization", widens=True)
def _instance_norm(x: Any, weight: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    found = normalization.standardized(x, range(2, x.ndim), epsilon)[0]
    return normalization.by_channel(found, weight, bias)


@lowers("LayerNormalization", widens=True)
def _layer_norm(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    found, *statistics = normalization.standardized(x, range(axis % x.ndim, x.ndim), epsilon)
    return normalization.affine(found, weight, bias), *statistics


@lowers("LpNormalization", widens=True)
def _unit(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    norm = np.sum(np.abs(x) ** p, axis, keepdims=True) ** (1 / p)
    return x / np.where(norm == 0, 1, norm)


@lowers("LRN", widens=True)
def _local_response(
    x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Any:
    geometry = Geometry([size], [1], [1], [((size - 1) // 2, size // 2)])
    squares = windows.patches(np.moveaxis(x * x, 1, -1), geometry).sum(-1)
    return x / (bias + alpha / size * np.moveaxis(squares, -1, 1)) ** beta
