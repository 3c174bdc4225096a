"""Following one element of a tensor back to the scalar op that computes it.

Each ufunc is a generic of its own, so one formula is spread over several. With this, a pattern
is written once for scalars and for tensors.
"""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.types import is_tensor


class Element(NamedTuple):
    value: ir.Value
    point: Access = ()
    """The index into a tensor, or the point of the generic whose body has the scalar."""


def generic_of(value: ir.Value) -> ir.Operation | None:
    """The generic whose body defines a value."""
    owner = walk.block_of(value).owner.operation
    return owner if owner.name == "linalg.generic" else None


def own_point(op: ir.Operation) -> Access:
    """The point of the generic that a scalar op is in, in that generic's own dimensions."""
    owner = generic_of(op.results[0])
    return () if owner is None else affine.identity(len(owner.attributes["iterator_types"]))


def at(value: ir.Value, point: Access) -> Element:
    """A scalar that an op uses at a point. For an argument of a generic, that is what it reads."""
    owner = generic_of(value)
    if owner is None:
        return Element(value)
    if not isinstance(value, ir.BlockArgument):
        return Element(value, point)
    accesses = affine.from_attribute(owner.attributes["indexing_maps"])
    assert accesses is not None, "normalize leaves only linear maps"
    number = value.arg_number
    return Element(owner.operands[number], affine.compose(accesses[number], point))


def _in_source(op: ir.Operation, point: Access) -> Element | None:
    """The element of a slice's source, if the window's place is constant."""
    index, axes = [], iter(point)
    for part in tensor.window_of(op):
        start, step = (
            x if isinstance(x, int) else walk.constant(x) for x in (part.start, part.step)
        )
        if start is None or step is None:
            return None
        moving = [] if part.size is None else [(int(step), next(axes))]
        index.append(affine.combine(moving, int(start)))
    return Element(op.operands[0], tuple(index))


def earlier(element: Element) -> Element | None:
    """The same number, one op back: in the generic that computes it, or before a slice."""
    op = walk.definer(element.value)
    if op is None or not is_tensor(element.value):
        return None
    if op.name == "linalg.generic" and not generic.reduced_dimensions(op):
        return at(walk.terminator(walk.body(op)).operands[0], element.point)
    if op.name == "tensor.cast":
        return Element(op.operands[0], element.point)
    return _in_source(op, element.point) if op.name == "tensor.extract_slice" else None


def origin(element: Element) -> Element:
    """The earliest name of the same number."""
    while (found := earlier(element)) is not None:
        element = found
    return element


def operands(element: Element, name: str) -> list[Element]:
    """Those of the scalar op that computes an element. Empty unless the op has this name."""
    value, point = origin(element)
    op = None if is_tensor(value) else walk.definer(value, name)
    return [] if op is None else [at(x, point) for x in walk.operands(op)]


def constant(element: Element) -> float | None:
    return walk.constant(origin(element).value)


def predicate(comparison: ir.Operation) -> str | None:
    """The name that `Builder.compare` has for the predicate of an `arith.cmpf`."""
    names = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le", 13: "ne", 14: "nan"}
    return names.get(comparison.attributes["predicate"].value)


def is_sum_of_squares(element: Element, depth: int = 6) -> bool:
    """Whether the last few ops show that an element is one, and so is never negative."""
    if not depth or (constant(element) or 0) < 0:
        return False
    if terms := operands(element, "arith.addf"):
        return all(is_sum_of_squares(term, depth - 1) for term in terms)
    if pair := operands(element, "arith.mulf"):
        return origin(pair[0]) == origin(pair[1])
    value = origin(element).value
    if (read := walk.definer(value, "tensor.extract")) is not None:
        value = read.operands[0]
    total = walk.definer(value, "linalg.generic")
    if total is None or not generic.reduced_dimensions(total):
        return constant(element) is not None
    last = walk.ops(walk.body(total))[-2]  # It adds a term to the start.
    return is_sum_of_squares(Element(last.result, own_point(last)), depth)
