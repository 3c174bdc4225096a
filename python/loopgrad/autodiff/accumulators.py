"""The types in which cotangents are summed.

A sum stops growing once its terms fall below its last digit: at 256 terms in bfloat16, and at
16 million in float32. So sums of 16-bit cotangents are kept in float32, and long sums of float32
cotangents in float64. Each is rounded once, when it is complete.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from mlir import ir

from loopgrad.dtypes import F32, F64, DType
from loopgrad.ir import affine, control, functions, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import (
    element_of,
    info,
    is_tape,
    is_tensor,
    scalar_type,
    shape_of,
    tensor_type,
)
from loopgrad.ops import elementwise

_FEW_TERMS = 4
"""The most terms that may be added one by one in 16 bits."""
# The most terms that may be added one by one in float32, by how much float64 would cost.
_CHEAP, _ELEMENTWISE, _COSTLY = 256, 4096, 65536
_SMALL, _MEDIUM = 256, 16384
"""Sizes of arrays, in elements. Above `_MEDIUM`, an unknown trip count is no reason for float64."""
_INDEX_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli", "arith.index_cast", "arith.select")


def widest(*elements: DType) -> DType:
    return max(elements, key=lambda element: element.itemsize)


def _in_double(value: ir.Value) -> DType:
    """float64, except for an array on hardware without float64 arrays."""
    module = functions.module_of(walk.block_of(value).owner.operation)
    return F32 if is_tensor(value) and marks.NO_F64_ARRAYS in module.attributes else F64


def for_terms(value: ir.Value, count: float) -> DType:
    """The type in which to add so many terms to a value's cotangent, one by one."""
    element = element_of(value)
    if element == F32 and count > _ELEMENTWISE:
        return _in_double(value)
    return element.computed_as if count > _FEW_TERMS else element


def for_whole_terms(value: ir.Value) -> DType:
    """The type in which to add any number of terms, each of the value's whole size."""
    if element_of(value) == F32 and info(value).size(_SMALL) < _SMALL:
        return _in_double(value)
    return element_of(value).computed_as


def converted(b: Builder, t: ir.Value, element: DType) -> ir.Value:
    if element_of(t) == element:
        return t
    if (known := tensor.known_element(b, t)) is not None and known == 0:
        return generic.full_like(b, t, known, element)
    return elementwise.alike(b, lambda x: b.convert(x, element), t)


def accumulate(
    b: Builder, total: ir.Value | None, term: ir.Value, element: DType | None = None
) -> ir.Value:
    """The sum, in `element`. By default that is the wider type of the two, and at least f32."""
    if total is None or tensor.known_element(b, total) == 0:
        start = term if total is None else total
        return converted(b, term, element or widest(element_of(start), element_of(term)))
    if tensor.known_element(b, term) == 0:
        return converted(b, total, element or element_of(total))
    element = element or widest(element_of(total), element_of(term).computed_as)
    return elementwise.alike(
        b, lambda *xs: b.arith("addf", *(b.convert(x, element) for x in xs)), total, term
    )


def carried_type(value: ir.Value) -> ir.Type:
    """The type of the cotangent of a value that a loop carries. Each step may add to it."""
    element = element_of(value).computed_as
    if is_tensor(value):
        return tensor_type(shape_of(value), element)
    return value.type if is_tape(value) else scalar_type(element)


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


def _repeats(outer: ir.Operation, indices: list[ir.Value]) -> float:
    """How often an op's region may run a read at some indices, for one value of those."""
    if outer.name == "linalg.generic":
        counters = walk.find(walk.body(outer), "linalg.index")
        followed = {
            each.attributes["dim"].value
            for each in counters
            if any(_follows(index, each.result) for index in indices)
        }
        accesses = affine.from_attribute(outer.attributes["indexing_maps"]) or ()
        sizes = {
            expr.plain: math.inf if n is None else max(n, 1)
            for value, access in zip(walk.operands(outer), accesses, strict=True)
            for expr, n in zip(access, shape_of(value), strict=True)
        }
        return math.prod(n for d, n in sizes.items() if d is not None and d not in followed)
    if outer.name == "scf.for" and any(_follows(x, walk.body(outer).arguments[0]) for x in indices):
        return 1
    return _trips(outer) if outer.name in control.LOOPS else 1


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
        if user.name != "tensor.dim":
            inside = around[1 : around.index(loop) + 1]
            yield user, math.prod(_repeats(outer, indices) for outer in inside)


def _is_factor(value: ir.Value) -> bool:
    """Whether a matrix, or a part of it, goes into a sum of products."""
    for user, _ in walk.uses(value) if len(shape_of(value)) > 1 else ():
        if user.name == "linalg.generic" and generic.reduced_dimensions(user):
            if "arith.mulf" in traits.body_names(user):
                return True
        elif user.name in tensor.VIEWS and _is_factor(user.result):
            return True
    return False


def for_captured(value: ir.Value, loop: ir.Operation) -> DType:
    """The type in which to sum the cotangent of a value that a loop or a gather captures."""
    if element_of(value) != F32 or is_tape(value):
        return element_of(value).computed_as
    size, additions = info(value).size(_SMALL), list(_additions(value, loop))
    terms = sum(count for _, count in additions)
    is_whole = is_tensor(value) and any(user.name == "linalg.generic" for user, _ in additions)
    is_factor = size >= _SMALL and _is_factor(value)  # A product is far slower in float64.
    if terms == math.inf:
        is_long = size <= _MEDIUM and not is_factor
    elif is_whole and not is_factor:
        is_long = terms > _ELEMENTWISE
    else:  # The rows of a large table seldom get all the terms.
        is_long = terms > (_CHEAP if size < _SMALL else _COSTLY)
    return _in_double(value) if is_long else F32
