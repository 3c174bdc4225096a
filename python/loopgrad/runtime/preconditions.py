"""What code that writes in place assumes about the memory of its inputs. Each call checks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import CompileError, Span
from loopgrad.runtime.device.arrays import shares_memory

Place = Sequence[Any] | None
"""The fields of a Span. Everything here is plain data, so that an artifact can store it."""


class Target(NamedTuple):
    """An input that must share no memory with another."""

    number: int
    is_written: bool = True
    is_reshaped: bool = False
    place: Place = None


class Preconditions(NamedTuple):
    arrays: Sequence[int] = ()
    targets: Sequence[Sequence[Any]] = ()
    """The fields of each Target."""
    ordered_at: Place = None
    """The place of a write through a reshaped array, which is a view only for C-order inputs."""

    def checker(self) -> Callable[[Sequence[Any]], bool]:
        """A function of the inputs that raises if they cannot be written as the trace assumed.

        It returns False if two of them are the same array, which a new trace can handle.
        """
        targets = [Target(*each) for each in self.targets]
        pairs = [(each, [k for k in self.arrays if k != each.number]) for each in targets]

        def check(inputs: Sequence[Any]) -> bool:
            if self.ordered_at:
                _check_row_major([inputs[k] for k in self.arrays], self.ordered_at)
            for (number, is_written, is_reshaped, place), others in pairs:
                array = inputs[number]
                for k in others:
                    if inputs[k] is array:
                        return False
                if is_written and isinstance(array, np.ndarray):
                    flags = array.flags
                    if not (flags.writeable and flags.c_contiguous):
                        _check_writable(array, is_reshaped, place)
                for k in others:
                    if shares_memory(array, inputs[k]):
                        raise CompileError(
                            "an array that is written in place shares memory with another "
                            "argument or global",
                            "pass a copy of one, or pass the whole array and slice it inside the "
                            "function",
                            _spans(place),
                        )
            return True

        return check

    def find_duplicate(self, inputs: Sequence[Any]) -> tuple[int, int, Span | None]:
        """Why the check gave False: a target, another input that is the same array, and a write."""
        return next(
            (number, k, Span(*place) if place else None)
            for number, _, _, place in (Target(*each) for each in self.targets)
            for k in self.arrays
            if k != number and inputs[k] is inputs[number]
        )


def _spans(place: Place) -> tuple[Span, ...]:
    return (Span(*place),) if place else ()


def _overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two of its elements have a byte in common."""
    reach = array.itemsize
    for stride, n in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if n > 1 and stride < reach:
            break
        reach += stride * (n - 1)
    else:
        return False
    # Two such elements can be shifted so that one is at 0 along the first axis where they differ.
    while array.size and array.ndim:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _check_writable(array: NDArray[Any], is_reshaped: bool, place: Place) -> None:
    if not array.flags.writeable:
        shown = (span.show() for span in _spans(place))
        raise ValueError("\n".join(["assignment destination is read-only", *shown]))
    if is_reshaped:
        raise CompileError(
            "an argument that is reshaped and written in place must be in C order",
            "pass `np.ascontiguousarray(...)` of it",
            _spans(place),
        )
    if _overlaps_itself(array):
        raise CompileError(
            "an array that is written in place has several elements in one place in memory",
            "pass a copy of it, or pass the array that it is a view of",
            _spans(place),
        )


def _check_row_major(arrays: Sequence[Any], place: Place) -> None:
    """NumPy's results follow their operands' layout, so all must be row-major. A device's are."""
    for array in arrays:
        if isinstance(array, np.ndarray) and not array.flags.c_contiguous:
            pairs = zip(array.shape, array.strides, strict=True)
            strides = [abs(step) for n, step in pairs if n > 1]
            if strides != sorted(strides, reverse=True):
                raise CompileError(
                    "an array that is reshaped and written in place needs arguments in C order",
                    "pass `np.ascontiguousarray(...)` of them",
                    _spans(place),
                )
