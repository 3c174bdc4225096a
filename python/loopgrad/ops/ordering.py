"""Sorting and searching along the last axis, as foreign calls. NaN comes last, and ties are stable.

These suit a CPU. For an accelerator, `--expand-ordering` replaces them by generated code.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Literal

from mlir import ir

from loopgrad.dtypes import F32, I32, I64, DType, named
from loopgrad.ir import tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.ops import elementwise, layout, reduce
from loopgrad.runtime.foreign.ordering import KEY_TYPES, NARROW_KEY_TYPES, RESOLVER

_LEAST_SCANNED = 128
"""A shorter axis is scanned faster by generated code."""


def routine_of(op: ir.Operation) -> str | None:
    """The name of the function that an op calls, if it is one of this module's calls."""
    if op.name != foreign.NAME or op.attributes["target"].value != RESOLVER:
        return None
    return str(json.loads(op.attributes["config"].value)[0])


def key_type_of(op: ir.Operation) -> DType:
    """The type of the keys that such a call compares. The IR does not say which are unsigned."""
    return named(json.loads(op.attributes["config"].value)[1])


def _call(
    b: Builder,
    config: Sequence[str],
    inputs: Sequence[ir.Value],
    extents: list[Index],
    element: DType,
) -> ir.Value:
    (found,) = foreign.call(b, RESOLVER, inputs, [tensor.empty(b, extents, element)], config=config)
    b.extents[found] = extents
    return found


def _rows(b: Builder, value: ir.Value) -> ir.Value:
    *batch, length = tensor.extents(b, value)
    return tensor.reshape(b, value, [b.index.product(batch), length])


def _key_type(element: DType) -> DType:
    return element if element.itemsize >= 4 else F32 if element.is_float else I32


def _arranged(
    b: Builder, name: str, value: ir.Value, element: DType, ranks: ir.Value | None
) -> ir.Value:
    wide = _key_type(element)
    keys = reduce.toggle_order(b, "max", elementwise.convert(b, value, wide, element), wide)
    inputs = [_rows(b, x) for x in (keys, ranks) if x is not None]
    output = I64 if name.startswith("arg") else wide
    found = _call(b, [name, element_of(keys).name], inputs, tensor.extents(b, inputs[0]), output)
    return tensor.reshape(b, found, tensor.extents(b, value))


def argsort(b: Builder, value: ir.Value, element: DType, ranks: ir.Value | None = None) -> ir.Value:
    """The positions that sort each row. With `ranks`, they only partition it at each of those.

    The ranks rise along their last axis. They have one row, or one for each of the value's.
    """
    return _arranged(b, "argsort" if ranks is None else "argpartition", value, element, ranks)


def sort(b: Builder, value: ir.Value, element: DType, ranks: ir.Value | None = None) -> ir.Value:
    """As `argsort`, for the elements themselves. This has no derivative."""
    wide = _key_type(element)
    found = _arranged(b, "sort" if ranks is None else "partition", value, element, ranks)
    return elementwise.convert(b, reduce.toggle_order(b, "max", found, wide), element, wide)


def position_of(
    b: Builder, kind: Literal["max", "min"], value: ir.Value, element: DType, axis: int
) -> ir.Value:
    """As `reduce.position_of`, which passes over the elements twice."""
    *batch, length = tensor.extents(b, value)
    is_short = b.index.range(length)[1] < _LEAST_SCANNED
    if axis != len(batch) or element.name not in (*KEY_TYPES, *NARROW_KEY_TYPES) or is_short:
        return reduce.position_of(b, kind, value, element, axis)
    reduce.require_elements(b, value, [axis], f"{kind}imum")
    found = _call(b, [f"arg{kind}", element.name], [_rows(b, value)], [b.index.product(batch)], I64)
    return layout.reshape(b, found, batch)


def flat_nonzero(b: Builder, mask: ir.Value, count: Index) -> ir.Value:
    """Where the `count` true elements of the flattened mask are.

    Only an axis as long as the mask may be indexed by the result without a check.
    `--drop-compactions` relies on that.
    """
    flat = tensor.reshape(b, mask, [b.index.product(tensor.extents(b, mask))])
    return _call(b, ["nonzero"], [flat], [count], I64)
