"""What these modules share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import (
    axis_of,
    one_of,
    promoted_arrays,
)
from loopgrad.frontend.library.numpy.creation import zeros
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    asarray,
)
from loopgrad.ops import elementwise

_Function = Callable[..., Any]


def extends(*originals: Any, **options: Any) -> Callable[[_Function], _Function]:
    """As `provides`, but constant arrays go to NumPy too, so that the result's shape is known."""

    def call(original: Any, traced: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if not native.are_known((args, kwargs)):
            return traced(*args, **kwargs)
        return native.adopt(native.fold(original, args, kwargs, unsupported(original)))

    def register(function: _Function) -> _Function:
        provides(*originals, **options)(function)
        FUNCTIONS.update({x: functools.partial(call, x, FUNCTIONS[x]) for x in originals})
        return function

    return register


def shape_of(a: Any) -> Any:
    """Unlike NumPy's own, this also takes a list of traced values."""
    return FUNCTIONS[np.shape](a)


def ndim_of(a: Any) -> int:
    return len(shape_of(a))


def flat(a: Any) -> Any:
    return asarray(a).flatten()


def along(a: Any, axis: Any) -> tuple[Any, int]:
    """An array and one of its axes, where None stands for the flattened array's."""
    return (flat(a), 0) if axis is None else (asarray(a), axis_of(axis, ndim_of(a)))


def integers(a: Any) -> Any:
    is_empty = isinstance(a, list | tuple) and not a
    return zeros(0, np.int64) if is_empty else promoted_arrays(a, dtype=np.int64)[0]


def same_length(problem: str, *lengths: Any) -> None:
    elementwise.agree(current().b, [*map(to_index, lengths)], problem)


def in_range(places: Any, size: Any, mode: str) -> Any:
    one_of("mode", mode, "raise", "wrap", "clip")
    return (
        places if mode == "raise" else places % size if mode == "wrap" else places.clip(0, size - 1)
    )
