"""Computing something of an array ahead of the loops that do not change the array.

The passes hoist no gather, and nothing from a loop that may not run. A derivative would then store
the result once for each iteration.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, new_array
from loopgrad.ir.index import dynamic

_Result = TypeVar("_Result")

_NO_HOISTING: frozenset[Hashable] = frozenset([(__name__,)])
"""If this is in `Trace.static`, a loop has written an array that it was taken not to write."""


def ahead_of_loops(function: Callable[[Any], _Result], array: Array) -> _Result:
    """`function(array)`, which must be linear, cannot fail, and reads nothing else that is traced.

    If a loop then writes the array after all, the trace starts again and hoists nothing.
    """
    if is_complex(array):
        return function(array)
    trace, storage = current(), array.storage
    array.read()
    value, time = storage.state.value, storage.state.time
    entered = [start for start in trace.loop_starts() if start > time]
    if not entered or array.steps or dynamic(array.extents) or _NO_HOISTING <= trace.static:
        return function(array)
    storage.hoisted_from |= dict.fromkeys(entered, _NO_HOISTING)
    with trace.b.after(value):
        return function(new_array(value, array.element))
