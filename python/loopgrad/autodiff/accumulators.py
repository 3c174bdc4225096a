"""The types in which cotangents are summed.

A sum stops growing once its terms fall below its last digit: at 256 terms in bfloat16, and at
16 million in float32. So sums of 16-bit cotangents are kept in float32, and long sums of float32
cotangents in float64. Each is rounded once, when it is complete.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from mlir import ir

from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.types import (
    HALVES,
    element_of,
    info,
    is_tape,
    is_tensor,
    itemsize,
    named,
    shape_of,
    tensor_type,
)

_WIDER = {"f16": "f32", "bf16": "f32", "f32": "f64"}
_MOST_TERMS = {"f16": 4, "bf16": 4, "f32": 4096}
"""How many terms may be added one by one in each type."""
_LARGE, _MOST_FOR_LARGE = 1024, 1 << 16
"""An array of so many bytes takes more terms in float32, from products or from partial reads.

Products are much slower in float64, and the rows of a table seldom get all the terms.
"""
_INDEX_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli", "arith.index_cast", "arith.select")


def widest(*elements: str) -> str:
    return max(elements, key=itemsize)


def for_terms(element: str, count: float) -> str:
    """The type in which to add so many terms one by one."""
    return _WIDER[element] if count > _MOST_TERMS.get(element, math.inf) else element


def at_least_single(element: str) -> str:
    return "f32" if element in HALVES else element


def carried_type(value: ir.Value) -> ir.Type:
    """The type of the cotangent of a value that a loop carries. Each step may add to it."""
    element = at_least_single(element_of(value))
    if is_tensor(value):
        return tensor_type(shape_of(value), element)
    return value.type if is_tape(value) else named(element)


def _follows(index: ir.Value, counter: ir.Value) -> bool:
    """Whether an index is computed from a loop's counter, by arithmetic that seldom repeats."""
    pending, seen = [index], {index}
    while pending:
        if (value := pending.pop()) == counter:
            return True
        op = walk.definer(value)
        if op is not None and op.name in _INDEX_ARITHMETIC:
            found = [x for x in walk.operands(op) if x not in seen]
            seen.update(found)
            pending += found
    return False


def _trips(loop: ir.Operation) -> float:
    trips = control.static_trips(loop)
    return math.inf if trips is None else max(trips, 1)


def _additions(value: ir.Value, loop: ir.Operation) -> Iterator[tuple[ir.Operation, float]]:
    """Each op under a loop that reads a value, and how often it may read one element."""
    for user, _ in walk.uses(value):
        around = [user, *walk.enclosing(user)]
        if loop not in around[1:]:
            continue
        if user.name in tensor.RESHAPES:
            yield from _additions(user.result, loop)
            continue
        indices = walk.operands(user)[1:] if user.name.startswith("tensor.extract") else []
        repeating = [
            outer
            for outer in around[1 : around.index(loop) + 1]
            if outer.name == "scf.while"
            or (
                outer.name == "scf.for"
                and not any(_follows(index, walk.body(outer).arguments[0]) for index in indices)
            )
        ]
        if user.name != "tensor.dim":
            yield user, math.prod(map(_trips, repeating))


def for_captured(value: ir.Value, loop: ir.Operation) -> str:
    """The type in which to sum the cotangent of a value that a loop reads from outside."""
    element, count = element_of(value), 0.0
    if element not in _WIDER or is_tape(value):
        return element
    is_large = element == "f32" and info(value).bytes(_LARGE) >= _LARGE
    for user, times in _additions(value, loop):
        is_generic = user.name == "linalg.generic"
        is_product = is_generic and len(shape_of(value)) > 1 and generic.reduced_dimensions(user)
        if is_large and (is_product or not is_generic) and times <= _MOST_FOR_LARGE:
            continue
        if not (is_large and is_product and times == math.inf):
            count += times
    return for_terms(element, count)
