"""Checking what the function of a `pure_callback` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import kind_of
from loopgrad.runtime.foreign.expressions import Expression
from loopgrad.support import trees

_PYTHON_KINDS = {bool: "b", int: "iuf", float: "f", complex: "c"}
"""The kinds of dtype that each of Python's numbers can stand for."""


def checked(found: Any, shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """One result, which must be as it was declared."""
    if type(found) is np.ndarray and found.dtype == dtype and found.shape == shape:
        return found
    fits = kind_of(dtype) in _PYTHON_KINDS.get(type(found), "")
    array = np.asarray(found, dtype if fits else None)
    if array.dtype.newbyteorder("=") != dtype:
        shown = array.dtype if array.dtype != object else type(found).__name__
        raise TypeError(f"the callback returned {shown}, but `result_shape_dtypes` says {dtype}")
    if array.shape != tuple(shape):
        raise ValueError(
            f"the callback returned shape {array.shape}, but `result_shape_dtypes` says "
            f"{tuple(shape)}"
        )
    return array


def matched(declared: Any, found: Any) -> list[Any]:
    """What a callback returned for each leaf of `declared`. Tuples and lists are alike."""
    if not trees.is_container(declared):
        if declared is None and found is not None:
            raise TypeError("the callback returned a value where `result_shape_dtypes` has None")
        return [found]
    keys = trees.keys(declared)
    is_like = trees.is_container(found) and isinstance(found, dict) == isinstance(declared, dict)
    if not is_like or set(trees.keys(found)) != set(keys):
        raise TypeError(
            f"the callback returned {_shown(found)}, but `result_shape_dtypes` has "
            f"{_shown(declared)}"
        )
    return [leaf for key in keys for leaf in matched(declared[key], found[key])]


def _shown(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    return (
        f"{len(tree)} results" if isinstance(tree, tuple | list) else f"one {type(tree).__name__}"
    )


class Callback(NamedTuple):
    call: Expression
    declared: Any
    """The results' nesting, with a dtype or None at each leaf."""
    caught: tuple[type[BaseException], ...] = ()
    """The classes that a `try` around it names."""

    def function(self) -> Callable[..., Sequence[bool]]:
        """It has an out for each result, and two for a complex one. Its scalar is true."""
        evaluate, count = self.call.evaluator(), len(self.call.elements)
        dtypes = trees.leaves(self.declared)

        def call(operands: Sequence[Any]) -> Any:
            try:
                return evaluate(*operands)
            except self.caught as error:
                error.add_note(
                    "A `try` in compiled code cannot catch this: catch it in the callback."
                )
                raise

        def run(*operands: Any) -> Sequence[bool]:
            outs = iter(operands[count:])
            results = matched(self.declared, call(operands[:count]))
            for dtype, found in zip(dtypes, results, strict=True):
                if dtype is not None:
                    array = checked(found, (out := next(outs)).shape, dtype)
                    out[...] = array.real if dtype.kind == "c" else array
                    if dtype.kind == "c":
                        next(outs)[...] = array.imag
            return [True]

        return run
