"""The value of an array that the program computes from constants, such as `np.arange(5)`."""

from __future__ import annotations

from typing import Any

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.complex_values import is_complex, parts_of
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Traced
from loopgrad.ops import evaluation
from loopgrad.runtime.pairs import from_pairs


def _as_value(found: Any, value: Any) -> Any:
    return found if not hasattr(value, "weak") else found.item() if value.weak else found[()]


def value_of(value: Traced, error: CompileError) -> Any:
    """As an ndarray or a scalar, or None if it depends on run-time data.

    If only arrays from outside the function decide it, the trace restarts with those as constants.
    """
    if is_complex(value):
        real, imag = (value_of(x, error) if isinstance(x, Traced) else x for x in parts_of(value))
        if real is None or imag is None:
            return None
        found = from_pairs(np.stack([real, imag], -1))
        return _as_value(found, value)
    trace, wanted = current(), value.read()
    # In a loop, an array from before it is a block argument, since the loop may yet write to it.
    outer: dict[ir.Value, Storage] = {
        argument: storage
        for region in trace.regions
        for storage, argument in region.placeholders.items()
        if storage.state.time < region.start and storage.last_write < region.start
    }

    def before_loop(argument: ir.Value) -> ir.Value | None:
        return outer[argument].state.value if argument in outer else None

    order, unknown = evaluation.inputs_of([wanted], before_loop)
    if unknown:
        paths = [trace.captured_arrays.get(each) for each in unknown]
        prefer_static(frozenset(paths) if all(paths) else None, error)
        return None
    try:
        found = evaluation.evaluate(order, before_loop)[wanted].astype(value.dtype)
    except evaluation.Unknown:
        return None
    for storage in (outer[each] for each in order if each in outer):
        for each in storage, *storage.may_alias:
            each.refusal = each.refusal or CompileError(
                f"{error.message}, and its argument comes from this array, which changes",
                "write to a copy of the array, or make the call before the loop",
            )
    return _as_value(found, value)
