"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import is_traced
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.importers import control
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import Context, lowers
from loopgrad.ir.index import HIGHEST

_Body = Callable[..., Sequence[Any]]


@lowers("If")
def _if(condition: Any, *, then_branch: _Body, else_branch: _Body) -> Any:
    if is_traced(condition):
        return control.branch(condition, then_branch, else_branch)
    return then_branch() if condition else else_branch()


def _is_always_true(flag: Any) -> bool:
    known = constant_of(flag) if is_traced(flag) else flag
    return known is not None and bool(np.all(known))


@lowers("Loop")
def _loop(op: Context, limit: Any = None, goes_on: Any = None, *state: Any, body: _Body) -> Any:
    def step(k: Any, flag: Any, before: Sequence[Any]) -> tuple[Any, Any, Any]:
        flag, *found = body(k, np.True_ if goes_on is None else flag, *before)
        if goes_on is None and not _is_always_true(flag):
            raise Unsupported(
                "it has no condition among its inputs, so ONNX ignores its body's condition and "
                "ONNX Runtime stops on it; give it a first condition of true to have it stop"
            )
        return flag, found[: len(state)], found[len(state) :]

    count = HIGHEST if limit is None else limit.reshape(())[()]
    first = np.True_ if goes_on is None else goes_on
    return control.collect(step, count, first, state, op.outputs - len(state))


@lowers("Scan")
def _scan(
    op: Context,
    *inputs: Any,
    body: _Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[bool] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[bool] = (),
) -> Any:
    if op.version < 9:
        raise Unsupported("its form from before opset 9 is not supported")
    count = len(inputs) - num_scan_inputs

    def step(before: Sequence[Any], items: Sequence[Any]) -> tuple[Any, Any]:
        found = body(*before, *items)
        return found[:count], found[count:]

    axes = scan_input_axes or [0] * num_scan_inputs
    sequences = [np.moveaxis(x, axis, 0) for x, axis in zip(inputs[count:], axes, strict=True)]
    directions = scan_input_directions, scan_output_directions
    last, stacks = control.scan(step, inputs[:count], sequences, *directions)
    axes = scan_output_axes or [0] * len(stacks)
    return [*last, *(np.moveaxis(x, 0, axis) for x, axis in zip(stacks, axes, strict=True))]
