"""Calling a routine of LAPACK or BLAS with traced arguments."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from loopgrad.dtypes import I32
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.complex_values import as_pairs, from_pairs, is_complex
from loopgrad.frontend.tracer.conversions import to_extent, to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_for, new_array, wrap
from loopgrad.ir import tensor
from loopgrad.ir.diff import foreign
from loopgrad.runtime.foreign.lapack import RESOLVER, Passing

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


class Updated(NamedTuple):
    """An array that the routine overwrites. The call returns its new content."""

    array: Any


class Written(NamedTuple):
    """An array that the routine fills, and that the call returns."""

    shape: tuple[Any, ...]
    dtype: Any


class Workspace(NamedTuple):
    """An array whose length the routine is asked for first."""

    dtype: Any
    passes_length: bool = True
    """Whether that length is the next argument."""


INFO = object()
"""An integer that the routine sets, and that the call returns."""


@functools.cache
def is_installed() -> bool:
    return importlib.util.find_spec("scipy") is not None


def _column_major(array: Any) -> ir.Value:
    stored = asarray(array).T
    return to_ir(as_pairs(stored) if is_complex(stored) else stored)


def _blank(shape: tuple[Any, ...], dtype: Any) -> ir.Value:
    extents, dtype = [to_extent(n) for n in reversed(shape)], np.dtype(dtype)
    if dtype.kind == "c":
        extents, dtype = [*extents, 2], np.finfo(dtype).dtype
    return tensor.empty(current().b, extents, element_for(dtype))


def _from_column_major(value: ir.Value, dtype: Any) -> Any:
    if np.dtype(dtype).kind != "c":
        return new_array(value, element_for(dtype)).T
    pairs = new_array(value, element_for(np.finfo(dtype).dtype))
    return from_pairs(pairs).T


def call(name: str, dtype: Any, *arguments: Any) -> list[Any]:
    """Call the routine for a type, such as "getrf". Returns its outputs, with `INFO` last.

    The arguments are as in Fortran: letters, integers and arrays, and the kinds defined above.
    Matrices are passed by columns, so the transposed view of a stored matrix costs no copy.
    """
    if not is_installed():
        raise CompileError(
            "this function calls LAPACK, which loopgrad takes from SciPy", "run `pip install scipy`"
        )
    b, inputs, outs, types = current().b, list[ir.Value](), list[ir.Value](), []
    plan: list[tuple[Passing, int]] = []
    for each in arguments:
        if isinstance(each, str | int):
            plan.append((Passing.CONSTANT, ord(each) if isinstance(each, str) else each))
        elif isinstance(each, Workspace):
            plan.append((Passing.WORKSPACE, ord(np.dtype(each.dtype).char)))
            plan += [(Passing.LENGTH, 0)] * each.passes_length
        elif isinstance(each, Updated | Written):
            plan.append((Passing.OUT, len(outs)))
            outs.append(_blank(*each) if isinstance(each, Written) else _column_major(each.array))
            types.append(each.dtype if isinstance(each, Written) else each.array.dtype)
        elif each is INFO:
            plan.append((Passing.RESULT, 0))
        else:
            plan.append((Passing.ARRAY if each.ndim else Passing.INTEGER, len(inputs)))
            inputs.append(_column_major(each) if each.ndim else to_ir(each))
    ranks = [[len(tensor.extents(b, x)) for x in group] for group in (inputs, outs)]
    config = [_PREFIXES[np.dtype(dtype).char] + name, plan, *ranks]
    scalars = [I32] * sum(each is INFO for each in arguments)
    found = foreign.call(b, RESOLVER, inputs, outs, scalars, config=config)
    b.extents.update((new, tensor.extents(b, old)) for old, new in zip(outs, found, strict=False))
    arrays = map(_from_column_major, found, types)
    return [*arrays, *(wrap(value, I32) for value in found[len(outs) :])]
