"""The transposes of array operations. Cotangents accumulate, so a read costs only its size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff import bodies
from loopgrad.autodiff.forward import zero_like
from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, is_tensor, shape_of


def _sum(b: Builder, total: ir.Value | None, term: ir.Value) -> ir.Value:
    if total is None or tensor.known_element(b, total) == 0:
        return term
    if tensor.known_element(b, term) == 0:
        return total
    if not is_tensor(term):
        return bodies.add(b, total, term)
    own = affine.identity(len(shape_of(term)))
    inputs = [(total, own), (term, own)]
    work = generic.Generic(tensor.extents(b, total), inputs, lambda xs, _: b.arith("addf", *xs))
    return generic.emit(b, work)


def _reshapings(value: ir.Value, block: ir.Block) -> list[ir.Value]:
    """The tensors that a block's reshapes connect to a value, itself included."""

    def connects(op: ir.Operation) -> bool:
        return op.name in tensor.RESHAPES and op.block == block

    while (maker := walk.definer(value)) is not None and connects(maker):
        value = maker.operands[0]
    found = [value]
    for each in found:
        found += [user.result for user, _ in walk.uses(each) if connects(user)]
    return found


class Cotangents:
    """The cotangent of each value so far. One that is missing is zero."""

    def __init__(self, b: Builder, active: set[ir.Value]) -> None:
        self.b, self.active = b, active
        self.sums: bodies.Values = {}

    def add(self, value: ir.Value, term: ir.Value) -> None:
        if value in self.active:
            term = tensor.cast(self.b, term, shape_of(value)) if is_tensor(value) else term
            self.sums[value] = _sum(self.b, self.sums.get(value), term)

    def take(self, value: ir.Value) -> ir.Value:
        """The cotangent as a real value. It is forgotten here."""
        return self.sums.pop(value) if value in self.sums else zero_like(self.b, value)

    def claim(self, value: ir.Value, block: ir.Block) -> None:
        """Before a partial read in a block is transposed, find its tensor a sum to add to.

        Reshapes of one tensor can share one sum. Starting a second would cost the whole size.
        """
        if is_tensor(value) and value not in self.sums:
            for other in _reshapings(value, block):
                if other in self.sums:
                    total = self.sums.pop(other)
                    self.add(value, tensor.reshape(self.b, total, tensor.extents(self.b, value)))
                    return


def _extract(c: Cotangents, op: ir.Operation) -> None:
    b, (source, *indices) = c.b, walk.operands(op)
    c.claim(source, op.block)
    total = c.take(source)
    updated = _sum(b, tensor.extract(b, total, indices), c.take(op.result))
    c.sums[source] = tensor.insert(b, updated, total, indices)


def _insert(c: Cotangents, op: ir.Operation) -> None:
    b, (scalar, target, *indices) = c.b, walk.operands(op)
    t = c.take(op.result)
    c.add(scalar, tensor.extract(b, t, indices))
    c.add(target, tensor.insert(b, b.like(0, scalar), t, indices))


def _add_to_window(
    b: Builder,
    total: ir.Value,
    window: tensor.Window,
    update: Callable[[ir.Value | None], ir.Value],
) -> ir.Value:
    blank = tensor.known_element(b, total) == 0
    part = update(None if blank else tensor.extract_slice(b, total, window))
    return tensor.insert_slice(b, part, total, window)


def _extract_slice(c: Cotangents, op: ir.Operation) -> None:
    b, source, t = c.b, op.operands[0], c.take(op.result)
    window = tensor.window_of(op)
    c.claim(source, op.block)
    c.sums[source] = _add_to_window(b, c.take(source), window, lambda old: _sum(b, old, t))


def _insert_slice(c: Cotangents, op: ir.Operation) -> None:
    b, (part, target, *_) = c.b, walk.operands(op)
    t, window = c.take(op.result), tensor.window_of(op)
    c.add(part, tensor.extract_slice(b, t, window))
    if target in c.active:
        zeros = generic.fill(b, b.constant(0, element_of(t)), tensor.window_extents(window))
        c.add(target, tensor.insert_slice(b, zeros, t, window))


def _reshape(c: Cotangents, op: ir.Operation) -> None:
    source, t = op.operands[0], c.take(op.result)
    if op.name != "tensor.cast":
        t = tensor.reshape(c.b, t, tensor.extents(c.b, source))
    c.add(source, t)


def _push(c: Cotangents, op: ir.Operation) -> None:
    tape, entry, *condition = walk.operands(op)
    if condition:
        raise InvalidIR(op, "a push with a condition has no transpose")
    rest, t = walk.results(c.b.op("diff.pop", [c.take(op.result)], [tape.type, entry.type]))
    c.sums[tape] = rest
    c.add(entry, t)


def _pop(c: Cotangents, op: ir.Operation) -> None:
    rest, entry = map(c.take, walk.results(op))
    c.sums[op.operands[0]] = c.b.value("diff.push", [rest, entry], rest.type)


def _summed(
    b: Builder, terms: generic.Generic, access: affine.Access, total: ir.Value | None
) -> ir.Value:
    """`total` plus each term, at the element given by `access`, which repeats no dimension."""
    extents = list(terms.extents)
    kept = []
    for expr in access:
        if expr.plain is None:
            extents.append(1)
        kept.append(len(extents) - 1 if expr.plain is None else expr.plain)
    rest = [d for d in range(len(terms.extents)) if d not in kept]
    work = replace(terms, extents=extents).reorder(kept, rest)
    if rest and total is not None:
        sizes = [*tensor.extents(b, total), *work.extents[len(kept) :]]
        return generic.emit(b, replace(work, extents=sizes, init=total))
    return _sum(b, total, generic.emit(b, work))


def _dimensions_to_fix(access: affine.Access, extents: list[Index]) -> list[int]:
    """The dimensions to loop over, so that the others each move one axis, and alone."""

    def length(d: int) -> float:
        size = extents[d]
        return size if isinstance(size, int) else math.inf

    free: list[int] = []
    for d in sorted(affine.dimensions(access), key=length, reverse=True):
        axes = [dict(expr.terms) for expr in access if d in dict(expr.terms)]
        if len(axes) == 1 and not axes[0].keys() & set(free):
            free.append(d)
    return sorted(affine.dimensions(access) - set(free))


def _scatter_add(c: Cotangents, source: generic.Input, terms: generic.Generic) -> None:
    """Add each term to the cotangent of the element that an input has at that point."""
    b, (value, access) = c.b, source
    if not is_tensor(value):
        c.add(value, tensor.extract(b, _summed(b, terms, (), None), []))
        return
    plain = [
        expr.plain for expr, n in zip(access, shape_of(value), strict=True) if n != 1 or expr.terms
    ]
    if None not in plain and len(set(plain)) == len(plain):
        total = _summed(b, terms, access, c.sums.get(value))
        c.sums[value] = tensor.cast(b, total, shape_of(value))
        return
    fixed = _dimensions_to_fix(access, list(terms.extents))

    def step(position: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        point = dict(zip(fixed, position, strict=True))
        part = generic.pin(b, terms, point)
        window, inner = generic.footprint(b, access, part.extents, point)
        return [_add_to_window(b, carried[0], window, lambda old: _summed(b, part, inner, old))]

    trips = [terms.extents[d] for d in fixed]
    (c.sums[value],) = generic.over_points(b, trips, [c.take(value)], step)


def _generic(c: Cotangents, op: ir.Operation) -> None:
    b, t, point = c.b, c.take(op.result), bodies.Point(c.b, op)
    parsed, work = point.parsed, point.work
    if work.kind == "add":
        c.add(work.init, t)
    inputs = [*point.inputs, (point.over_ties(t) if point.is_extremum else t, point.own)]

    def by(argument: ir.Value) -> generic.Body:
        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            primal, seed = point.evaluate(elements, at), elements[-1]
            seed = point.if_extreme(seed, elements, primal) if point.is_extremum else seed
            local = {parsed.term: seed}
            for inner in reversed(parsed.code):
                if inner.result in local and inner.result in c.active:
                    bodies.scalar_cotangents(b, inner, c.active, local, primal)
            return local[argument]

        return body

    for argument, source in zip(parsed.arguments, work.inputs, strict=True):
        if argument in c.active:
            _scatter_add(c, source, generic.Generic(work.extents, inputs, by(argument)))


TRANSPOSES: dict[str, Callable[[Cotangents, ir.Operation], None]] = {
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    **dict.fromkeys(tensor.RESHAPES, _reshape),
    "diff.tape": lambda c, op: None,
    "diff.trim": lambda c, op: c.sums.update({op.operands[0]: c.take(op.result)}),
    "diff.push": _push,
    "diff.pop": _pop,
    "linalg.generic": _generic,
}
