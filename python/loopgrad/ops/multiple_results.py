"""Applying a scalar function that has several results to each element.

A generic has one result, so the function is cut into several. A costly op that two results need
gets a generic of its own. It is then computed once, and a gradient stores it once. Cheap ops are
repeated: fusion puts the generics in one kernel, where the copies merge.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.ir import tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor, scalar_type
from loopgrad.ops import elementwise


def _slices(
    code: Sequence[ir.Operation], results: Sequence[ir.Value]
) -> dict[ir.Value, list[ir.Operation]]:
    """Each value that gets a generic, in the order of the code, with the ops that compute it."""
    needed_by: dict[ir.Value, set[ir.Value]] = {value: {value} for value in results}
    found: dict[ir.Value, list[ir.Operation]] = {}
    for op in reversed(code):
        roots = needed_by.get(op.result, set())
        is_costly = traits.is_costly(op.name) or op.name == "arith.divf"
        if op.result in roots or (is_costly and len(roots) > 1):
            roots, found[op.result] = {op.result}, []
        for root in roots:
            found[root].append(op)
        for operand in walk.operands(op):
            needed_by.setdefault(operand, set()).update(roots)
    return {root: found[root][::-1] for root in reversed(found)}


def _replay(
    b: Builder, code: Sequence[ir.Operation], inputs: Sequence[ir.Value], *elements: ir.Value
) -> ir.Value:
    mapping = dict(zip(inputs, elements, strict=True))
    return [b.clone(op, mapping) for op in code][-1].result


def apply(
    b: Builder, function: Callable[..., Sequence[ir.Value]], *values: ir.Value
) -> list[ir.Value]:
    """As `elementwise.apply`. Work on operands that are broadcast is done before they are."""
    if not any(map(is_tensor, values)):
        return list(function(*values))
    extents = elementwise.broadcast_extents(b, [tensor.extents(b, value) for value in values])
    varying = [value for value in dict.fromkeys(values) if b.known(value) is None]
    block = b.block([scalar_type(element_of(value)) for value in varying])
    elements = dict(zip(varying, walk.arguments(block), strict=True))
    with b.at(block):
        results = function(*(elements.get(value, value) for value in values))
    code, made = walk.ops(block), {element: value for value, element in elements.items()}
    for root, ops in _slices(code, results).items():
        inputs = list(dict.fromkeys(x for op in ops for x in walk.operands(op) if x in made))
        body = functools.partial(_replay, b, ops, inputs)
        made[root] = elementwise.apply(b, body, *(made[x] for x in inputs))
    for op in reversed(code):
        b.discard(op)

    def spread(value: ir.Value) -> ir.Value:
        sizes = tensor.extents(b, value)
        fits = len(sizes) == len(extents) and b.index.equal(sizes, extents)
        return value if fits else elementwise.broadcast_to(b, value, extents)

    return [spread(made.get(result, result)) for result in results]
