"""Normalization and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import activations, normalization
from loopgrad.frontend.library.layers.activations import sigmoid
from loopgrad.frontend.library.layers.values import each, full
from loopgrad.importers import recurrent
from loopgrad.importers.torch.aten.registry import lowers
from loopgrad.importers.tracing import pullback


@lowers("native_layer_norm", widens=True)
def _layer_norm(x: Any, shape: Sequence[Any], weight: Any, bias: Any, epsilon: float) -> Any:
    found, *statistics = normalization.standardized(x, range(x.ndim - len(shape), x.ndim), epsilon)
    return normalization.affine(found, weight, bias), *statistics


@lowers("native_group_norm", widens=True)
def _group_norm(
    x: Any,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    epsilon: float,
) -> Any:
    grouped = x.reshape(batch, groups, channels // groups * area)
    found, mean, factor = normalization.standardized(grouped, [2], epsilon)
    return (
        normalization.by_channel(found.reshape(x.shape), weight, bias),
        mean[..., 0],
        factor[..., 0],
    )


@lowers("_native_batch_norm_legit_no_training", widens=True)
def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: float, epsilon: float
) -> Any:
    nothing = full([0], 0, x.dtype)
    return normalization.batch_norm(x, mean, variance, weight, bias, epsilon), nothing, nothing


def _from_the_batch(x: Any, weight: Any, bias: Any, epsilon: float) -> tuple[Any, ...]:
    mean, variance = normalization.batch_moments(x)
    found = normalization.batch_norm(x, mean, variance, weight, bias, epsilon)
    return found, mean, normalization.inverse_deviation(variance, epsilon), variance


@lowers("_native_batch_norm_legit.no_stats", widens=True)
def _batch_norm_alone(x: Any, weight: Any, bias: Any, _: bool, __: float, epsilon: float) -> Any:
    return _from_the_batch(x, weight, bias, epsilon)[:3]


@lowers("_native_batch_norm_legit_functional", widens=True)
def _batch_norm_updating(
    x: Any,
    weight: Any,
    bias: Any,
    old_mean: Any,
    old_variance: Any,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> Any:
    if not is_training:
        olds = old_mean, old_variance
        return *_batch_norm(x, weight, bias, *olds, momentum, epsilon), *olds
    found, mean, factor, variance = _from_the_batch(x, weight, bias, epsilon)
    count = x.shape[0] * math.prod(x.shape[2:])
    pairs = (old_mean, mean), (old_variance, variance * count / (count - 1))
    return found, mean, factor, *(old * (1 - momentum) + new * momentum for old, new in pairs)


def _cell(mode: str, weight: Any, bias: Any, projection: Any) -> recurrent.Cell:
    def lstm(x: Any, state: Sequence[Any]) -> list[Any]:
        i, f, g, o = np.split(x + recurrent.project(state[0], weight), 4, axis=1)
        memory = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(memory)
        return [hidden if projection is None else recurrent.project(hidden, projection), memory]

    def gru(x: Any, state: Sequence[Any]) -> list[Any]:
        given, own = (
            np.split(y, 3, axis=1) for y in (x, recurrent.project(state[0], weight, bias))
        )
        new = np.tanh(given[2] + sigmoid(given[0] + own[0]) * own[2])
        return [(state[0] - new) * sigmoid(given[1] + own[1]) + new]

    def plain(x: Any, state: Sequence[Any]) -> list[Any]:
        function = np.tanh if mode == "rnn_tanh" else activations.relu
        return [each(function, x + recurrent.project(state[0], weight))]

    return {"lstm": lstm, "gru": gru}.get(mode, plain)


@lowers("rnn", widens=True, prefix="loopgrad")
def _rnn(x: Any, state: Sequence[Any], weights: Sequence[Any], mode: str, has_biases: bool) -> Any:
    directions, outputs, lasts = int(state[0].shape[0]), [], []
    size = len(weights) // directions
    for k in range(directions):
        inward, across, *rest = weights[k * size : (k + 1) * size]
        first, second, *projection = rest if has_biases else (None, None, *rest)
        bias = first if mode == "gru" or not has_biases else first + second  # type: ignore[operator]
        cell = _cell(mode, across, second, next(iter(projection), None))
        projected = recurrent.project(x, inward, bias)
        output, last = recurrent.run(cell, projected, [part[k] for part in state], k == 1)
        outputs.append(output)
        lasts.append(last)
    joined = outputs[0] if directions == 1 else np.concatenate(outputs, axis=2)
    return joined, *map(np.stack, zip(*lasts, strict=True))


@lowers("rnn_backward", widens=True, prefix="loopgrad")
def _rnn_backward(
    slopes: Any, x: Any, state: Any, weights: Any, mode: str, has_biases: bool
) -> Any:
    def layer(x: Any, *rest: Any) -> Any:
        return _rnn(x, rest[: len(state)], rest[len(state) :], mode, has_biases)

    return pullback(layer, [x, *state, *weights], tuple(slopes))
