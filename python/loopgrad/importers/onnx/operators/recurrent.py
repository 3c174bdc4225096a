"""RNN, GRU and LSTM, as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.frontend.library.layers import activations as functions
from loopgrad.frontend.library.layers.values import full
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers import recurrent
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import lowers
from loopgrad.importers.recurrent import Cell, project

_Activation = Callable[[Any], Any]
_ACTIVATIONS: dict[str, _Activation] = {
    "sigmoid": functions.sigmoid,
    "tanh": np.tanh,
    "relu": functions.relu,
}


class _Direction(NamedTuple):
    weight: Any
    bias: Any
    """Both act on the state."""
    activations: Sequence[_Activation]
    peepholes: Any
    resets_late: bool


def _plain(own: _Direction) -> Cell:
    return lambda x, state: [own.activations[0](x + project(state[0], own.weight, own.bias))]


def _gru(own: _Direction) -> Cell:
    (gate, squash), size = own.activations, own.weight.shape[1]
    gates, rest = slice(2 * size), slice(2 * size, None)

    def cell(x: Any, state: Sequence[Any]) -> list[Any]:
        (hidden,) = state
        opened = gate(x[:, gates] + project(hidden, own.weight[gates], own.bias[gates]))
        update, reset = np.split(opened, 2, axis=1)
        recalled = project(
            hidden if own.resets_late else reset * hidden, own.weight[rest], own.bias[rest]
        )
        new = squash(x[:, rest] + (reset * recalled if own.resets_late else recalled))
        return [(1 - update) * new + update * hidden]

    return cell


def _lstm(own: _Direction) -> Cell:
    gate, squash, show = own.activations

    def peeping(x: Any, number: int, memory: Any) -> Any:
        return gate(x if own.peepholes is None else x + np.split(own.peepholes, 3)[number] * memory)

    def cell(x: Any, state: Sequence[Any]) -> list[Any]:
        i, o, f, new = np.split(x + project(state[0], own.weight, own.bias), 4, axis=1)
        memory = peeping(f, 2, state[1]) * state[1] + peeping(i, 0, state[1]) * squash(new)
        return [peeping(o, 1, memory) * show(memory), memory]

    return cell


def _define(name: str, make: Callable[[_Direction], Cell], defaults: Sequence[str]) -> None:
    @lowers(name, widens=True)
    def _(
        x: Any,
        inward: Any,
        across: Any,
        *optional: Any,
        activations: Sequence[str] = (),
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> Any:
        biases, lengths, hidden, memory, peepholes, *_ = optional + (None,) * 5
        names = [each.lower() for each in activations or [*defaults] * 2]
        if input_forget or not set(names).issubset(_ACTIVATIONS):
            raise Unsupported("it has coupled gates, or an activation that is not supported")
        x = np.swapaxes(asarray(x), 0, layout)
        count, width, size = across.shape
        biases = full([count, 2 * width], 0, x.dtype) if biases is None else biases
        starts = [
            full([count, x.shape[1], size], 0, x.dtype)
            if start is None
            else np.swapaxes(start, 0, layout)
            for start in (hidden, memory)[: 1 + (name == "LSTM")]
        ]
        outputs, lasts = [], []
        for k in range(count):
            chosen = [_ACTIVATIONS[each] for each in names[k * len(defaults) :][: len(defaults)]]
            peeps = None if peepholes is None else peepholes[k]
            cell = make(
                _Direction(across[k], biases[k, width:], chosen, peeps, bool(linear_before_reset))
            )
            projected = project(x, inward[k], biases[k, :width])
            is_reversed = k == 1 or direction == "reverse"
            output, last = recurrent.run(
                cell, projected, [each[k] for each in starts], is_reversed, lengths
            )
            outputs.append(output)
            lasts.append(last)
        every = np.stack(outputs, axis=1)
        finals = (np.stack(parts, axis=layout) for parts in zip(*lasts, strict=True))
        return every.transpose(2, 0, 1, 3) if layout else every, *finals


_define("RNN", _plain, ["tanh"])
_define("GRU", _gru, ["sigmoid", "tanh"])
_define("LSTM", _lstm, ["sigmoid", "tanh", "tanh"])
