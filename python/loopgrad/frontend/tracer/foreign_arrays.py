"""Other libraries' arrays, which compiled code treats as NumPy's.

A PyTorch tensor has methods with NumPy's names and other meanings: its `std` divides by `n - 1`,
and its `transpose(0, 1)` swaps two axes. Those are refused on whatever is computed from one.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.complex_values import parts_of
from loopgrad.frontend.tracer.dispatch import METHODS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Traced
from loopgrad.ir import walk
from loopgrad.runtime.interchange import follows_numpy

_SAME = frozenset(
    """shape ndim dtype itemsize nbytes T mT real imag conj item tolist reshape ravel flatten
    swapaxes sum prod mean any all argmax argmin cumsum cumprod trace dot diagonal clip round
    """.split()
)
"""The attributes that mean the same for NumPy and PyTorch."""
_SAME_WITHOUT_ARGUMENTS = frozenset(["max", "min", "squeeze", "argsort"])


def note(value: Any, array: Array) -> None:
    """Record that an input stands for another library's array."""
    if not follows_numpy(value):
        array.real_class = type(value)
        for source in _sources(parts_of(array)[0].storage.state.value):
            current().foreign_arrays[source] = type(value)


def as_ndarray(value: Any) -> Any:
    """The result of `np.asarray` or `np.array`, which has NumPy's methods whatever it came from."""
    if current().foreign_arrays and isinstance(value, Array):
        value = copy.copy(value)
        value.real_class = np.ndarray
    return value


def get_item(array: Any, key: Any) -> Any:
    """An element of a tensor is a view, which sees later writes and passes its own on."""
    found = array[key]
    if not isinstance(found, Array):
        found = array[(*key, ...) if isinstance(key, tuple) else (key, ...)]
    found.real_class = array.real_class
    return found


def _sources(value: ir.Value) -> Iterator[ir.Value]:
    """The block arguments that a value is computed from."""
    seen, pending = {value}, [value]
    while pending:
        if (op := walk.definer(found := pending.pop())) is None:
            yield found
        else:
            pending += (new := set(walk.reads(op)) - seen)
            seen |= new


def _class_of(value: Any) -> type | None:
    """The other library's array class, if the value may be of that class in uncompiled code."""
    trace = current()
    if not (trace.foreign_arrays and isinstance(value, Traced)) or getattr(value, "weak", False):
        return None
    if known := getattr(value, "real_class", None):
        return None if known is np.ndarray else known
    inputs = next(iter(trace.foreign_arrays)).owner
    parts = (x.storage.state.value if isinstance(x, Array) else x.read() for x in parts_of(value))
    for source in (source for part in parts for source in _sources(part)):
        if source in trace.foreign_arrays:
            return trace.foreign_arrays[source]
        if source.owner != inputs:  # What a loop carries is not known yet.
            return next(iter(trace.foreign_arrays.values()))
    return None


def _refusal(kind: type, what: str) -> CompileError:
    return CompileError(
        f"this may be a {kind.__name__}, for which {what} does not mean what it does in NumPy",
        "convert it with `np.asarray`, or pass `x.numpy()`, and write NumPy's code; or compile "
        "PyTorch's code with `torch.compile`",
    )


def check_type_test(value: Traced, is_same: Callable[[type], bool]) -> None:
    """Refuse `isinstance` or the like, unless the other library's class gives the same answer."""
    current().needs_ndarrays = True
    current().reads_number_types |= not isinstance(value, Array)
    if (kind := _class_of(value)) and not is_same(kind):
        raise _refusal(kind, "a test of its type")


def attribute(owner: Traced, name: str) -> Any:
    """An attribute of a traced array or scalar."""

    def check() -> None:
        current().needs_ndarrays = True
        if (kind := _class_of(owner)) and hasattr(kind, name):
            raise _refusal(kind, f"`.{name}`")

    def call(*args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            check()
        return getattr(owner, name)(*args, **kwargs)

    if name in _SAME_WITHOUT_ARGUMENTS:
        return functools.partial(call)  # The tracer calls a partial as it is.
    if name not in _SAME:
        check()
    if name == "view":  # `Array.view` is the tracer's own.
        return functools.partial(METHODS[name], owner)
    return getattr(owner, name)
