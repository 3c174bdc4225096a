"""One direction of one recurrent layer, as a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import positions
from loopgrad.importers import control

Cell = Callable[[Any, Sequence[Any]], Sequence[Any]]
"""From a step's projected input and the state to the next state, whose first part is the output."""


def project(x: Any, weight: Any, bias: Any = None) -> Any:
    found = np.matmul(x, weight.T)
    return found if bias is None else found + bias


def run(
    cell: Cell, projected: Any, state: Sequence[Any], is_reversed: bool, lengths: Any = None
) -> tuple[Any, list[Any]]:
    """Each step's output, and the last state. Beyond a sequence's length its outputs are zero."""

    def step(before: Sequence[Any], items: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        after = cell(items[0], before)
        if lengths is None:
            return after, [after[0]]
        kept = [np.where(items[1], *pair) for pair in zip(after, before, strict=True)]
        return kept, [np.where(items[1], after[0], 0)]

    sequences = [projected]
    if lengths is not None:
        sequences.append(positions(projected.shape[0], 2) < lengths[:, None])
    last, (outputs,) = control.scan(step, state, sequences, [is_reversed] * 2, [is_reversed])
    return outputs, last
