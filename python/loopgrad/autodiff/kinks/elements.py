"""Following one element of a tensor back to the scalar op that computes it.

Each ufunc is a generic of its own, so one formula is spread over several. With this, a pattern
is written once for scalars and for tensors.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.index import is_
from loopgrad.ir.types import is_tensor, shape_of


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


def moved(element: Element, point: Access) -> Element:
    """An element that a generic's body reads at its own point, as it is at another."""
    return Element(element.value, affine.compose(element.point, point))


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


def before_insertion(element: Element) -> Element | None:
    """The same number in the part or in the target of an insertion, if it is certain which."""
    op = walk.definer(element.value)
    if op is None or op.name not in ("tensor.insert", "tensor.insert_slice"):
        return None
    part, target, *indices = walk.operands(op)
    window = tensor.window_of(op) if is_tensor(part) else [*map(tensor.Range, indices)]
    inner, is_inside = [], True
    for axis, index, extent in zip(window, element.point, shape_of(target), strict=True):
        start = axis.start if isinstance(axis.start, int) else walk.constant(axis.start)
        if start == 0 and is_(axis.step, 1) and extent is not None and is_(axis.size, extent):
            inner.append(index)
        elif start is None or index.terms or not (axis.size is None or is_(axis.size, 1)):
            is_inside = False
        elif index.offset != start:
            return Element(target, element.point)
        elif axis.size is not None:
            inner.append(affine.Expr())
    return Element(part, tuple(inner)) if is_inside else None


def origin(element: Element) -> Element:
    """The earliest name of the same number."""
    while (found := earlier(element)) is not None:
        element = found
    return element


def operands(element: Element, name: str) -> list[Element]:
    """The operands of the op that computes an element. Empty unless the op has this name."""
    value, point = origin(element)
    op = None if is_tensor(value) else walk.definer(value, name)
    return [] if op is None else [at(x, point) for x in walk.operands(op)]


def constant(element: Element) -> float | None:
    return walk.constant(origin(element).value)


def predicate(comparison: ir.Operation) -> str | None:
    """The name that `Builder.compare` has for the predicate of an `arith.cmpf`."""
    names = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le", 13: "ne", 14: "nan"}
    return names.get(comparison.attributes["predicate"].value)


def _tested(select: Element, test: str) -> tuple[Element, Element, Element] | None:
    """The `x`, `a` and `b` of `where(x test 0, a, b)`."""
    given = operands(select, "arith.select")
    compared = operands(given[0], "arith.cmpf") if given else []
    if not compared or constant(compared[1]) != 0:
        return None
    is_test = predicate(origin(given[0]).value.owner.operation) == test
    return (compared[0], given[1], given[2]) if is_test else None


def _signed(element: Element) -> Element | None:
    """The `x` of `sign(x)`."""
    above = _tested(element, "gt")
    below = above and _tested(above[2], "lt")
    if not (above and below) or (constant(above[1]), constant(below[1])) != (1, -1):
        return None
    rest = operands(below[2], "arith.select")
    is_sign = rest and constant(rest[2]) == 0 and math.isnan(constant(rest[1]) or 0)
    return above[0] if is_sign and origin(above[0]) == origin(below[0]) else None


def step(element: Element) -> tuple[str, Element] | None:
    """The name and the operand of `sign` or `heaviside`, as `ops.scalar` writes them."""
    if (x := _signed(element)) is not None:
        return "sign", x
    tested = _tested(element, "eq")
    ramp = operands(tested[2], "arith.maximumf") if tested else []
    x = _signed(ramp[0]) if ramp and constant(ramp[1]) == 0 else None
    return ("heaviside", tested[0]) if tested and x and origin(x) == origin(tested[0]) else None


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
