"""Keeping `nn.LSTM`, `nn.GRU` and `nn.RNN` whole. PyTorch would unroll them.

Each layer becomes one operator of our own, whose derivative is another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

MODES = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _forward(
    x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], mode: str, has_biases: bool
) -> list[Tensor]:
    """The axes of `x` are time, batch and features. The state has an entry for each direction."""
    hidden, is_bidirectional = state if mode == "lstm" else state[0], len(state[0]) == 2
    found = getattr(torch, mode)(
        x, hidden, weights, has_biases, 1, 0.0, False, is_bidirectional, False
    )
    return [each.contiguous() for each in found]


def _backward(
    cotangents: Sequence[Tensor],
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    mode: str,
    has_biases: bool,
) -> list[Tensor]:
    x, *rest = inputs = [each.detach().requires_grad_() for each in (x, *state, *weights)]
    with torch.enable_grad(), torch.backends.mkldnn.flags(enabled=False):
        outputs = _forward(x, rest[: len(state)], rest[len(state) :], mode, has_biases)
        return [each.contiguous() for each in torch.autograd.grad(outputs, inputs, cotangents)]


NATIVE: dict[str, Callable[..., Any]] = {
    "loopgrad.rnn.default": _forward,
    "loopgrad.rnn_backward.default": _backward,
}
"""What fallback runs. Inside an operator, PyTorch would not differentiate."""

_layer = torch.library.custom_op("loopgrad::rnn", _forward, mutates_args=())
_pull_back = torch.library.custom_op("loopgrad::rnn_backward", _backward, mutates_args=())


def _shapes(x: Tensor, state: Sequence[Tensor], *_: Any) -> list[Tensor]:
    directions, _, width = state[0].shape
    shapes = (*x.shape[:2], directions * width), *(y.shape for y in state)
    return [x.new_empty(shape) for shape in shapes]


def _slope_shapes(_: Any, x: Tensor, state: Any, weights: Any, *rest: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in (x, *state, *weights)]


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    x, state, weights, *ctx.options = inputs
    ctx.parts = len(state)
    ctx.save_for_backward(x, *state, *weights)


def _derive(ctx: Any, cotangents: Sequence[Tensor]) -> tuple[Any, ...]:
    x, *rest = ctx.saved_tensors
    x, *rest = _pull_back(cotangents, x, rest[: ctx.parts], rest[ctx.parts :], *ctx.options)
    return x, rest[: ctx.parts], rest[ctx.parts :], None, None


_layer.register_fake(_shapes)
_pull_back.register_fake(_slope_shapes)
_layer.register_autograd(_derive, setup_context=_save)


def _layers(
    mode: str,
    x: Tensor,
    hidden: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    state, size = hidden if mode == "lstm" else [hidden], len(weights) // count
    x, lasts, directions = x.transpose(0, 1) if is_batch_first else x, [], 1 + is_bidirectional
    for k in range(count):
        if k and dropout and is_training:
            x = torch.nn.functional.dropout(x, dropout)
        own = [part[k * directions : (k + 1) * directions] for part in state]
        x, *last = _layer(x, own, weights[k * size : (k + 1) * size], mode, has_biases)
        lasts.append(last)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*lasts, strict=True))


def _for_mode(mode: str) -> Callable[..., Any]:
    def layers(*args: Any) -> Any:
        return _layers(mode, *args)

    layers.__name__ = layers.__qualname__ = f"{mode}_layers"
    return layers


DECOMPOSITIONS = {getattr(torch.ops.aten, mode).input: _for_mode(mode) for mode in MODES}


def keep_whole(module: fx.GraphModule) -> None:
    """Change the calls in a graph that Dynamo or `torch.export` made."""
    whole = {getattr(torch, op._opname): x for op, x in DECOMPOSITIONS.items()} | DECOMPOSITIONS
    for part in module.modules():
        nodes = part.graph.nodes if isinstance(part, fx.GraphModule) else ()
        # A packed sequence has another argument in place of the flag for biases.
        calls = [x for x in nodes if x.op == "call_function" and x.target in whole]
        calls = [x for x in calls if len(x.args) == 9 and isinstance(x.args[3], bool)]
        for node in calls:
            node.target = whole[node.target]
        if calls:
            part.recompile()


@functools.cache
def let_dynamo_in() -> None:
    """Dynamo has one switch for all backends. Only its default holds in every thread."""
    torch._dynamo.config._config["allow_rnn"].default = True
