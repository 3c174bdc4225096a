"""The transposes of array operations. Cotangents accumulate, so a read costs only its size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff import bodies, rules
from loopgrad.autodiff.accumulators import accumulate, converted, for_captured, for_terms, widest
from loopgrad.autodiff.arrays import products, stencils
from loopgrad.autodiff.arrays.gathers import Gather, element_at
from loopgrad.autodiff.forward import zero_like
from loopgrad.dtypes import F64, DType
from loopgrad.ir import affine, control, generic, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import fft
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, is_tape, is_tensor, shape_of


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
    """The cotangent of each value so far. One that is missing is zero.

    A sum may have a wider type than its value: see `accumulators`.
    """

    ZERO = 0.0
    """The cotangent of a value that nothing uses."""

    def __init__(self, b: Builder, active: set[ir.Value]) -> None:
        self.b, self.active = b, active
        self.sums: bodies.Values = {}
        self.totals: set[ir.Value] = set()
        """Tensors that are only added to. Their cotangent passes by each read and its write."""

    def add(self, value: ir.Value, term: ir.Value) -> None:
        if value in self.active:
            term = tensor.cast(self.b, term, shape_of(value)) if is_tensor(value) else term
            self.sums[value] = accumulate(self.b, self.sums.get(value), term)

    def element(self, value: ir.Value) -> DType:
        """The type of a value's sum so far."""
        return element_of(self.sums.get(value, value))

    def take(self, value: ir.Value, element: DType | None = None) -> ir.Value:
        """Remove a value's cotangent and return it, by default in the value's type."""
        b, element = self.b, element or element_of(value)
        if is_tape(value):
            return self.sums.pop(value) if value in self.sums else zero_like(b, value)
        if value in self.sums:
            return converted(b, self.sums.pop(value), element)
        return generic.full_like(b, value, self.ZERO, element)

    def take_unrounded(self, value: ir.Value) -> ir.Value:
        """As `take`, but a sum of 16-bit cotangents stays in f32, since more may be added to it."""
        return self.take(value, self.element(value) if element_of(value).is_half else None)

    def take_for_update(self, value: ir.Value, read: ir.Operation) -> ir.Value:
        """The sum that the transpose of a partial read adds to."""
        self.claim(value, read.block)
        element = self.element(value)
        # Converting touches every element, so for a captured value the loop has chosen the type.
        if walk.block_of(value) == read.block:
            element = widest(element, for_terms(value, len(walk.uses(value))))
        return self.take(value, element)

    def partial(
        self, op: ir.Operation, number: int, t: ir.Value, primal: bodies.Values
    ) -> ir.Value:
        """What the cotangent of a scalar op's result adds to that of one operand."""
        return bodies.partial(self.b, op, number, t, primal)

    def share(
        self, point: bodies.Point, t: ir.Value, elements: list[ir.Value], primal: bodies.Values
    ) -> ir.Value:
        """What the cotangent of a maximum or a minimum adds to that of one term."""
        return point.if_extreme(t, elements, primal)

    def reduction(self, work: generic.Generic) -> ir.Value:
        """Emit a generic that computes cotangents, and may sum them."""
        return generic.emit(self.b, work)

    def mixed(self, total: ir.Value, terms: list[ir.Value], axis: int) -> ir.Value:
        """A cotangent whose elements each combine all those of `terms` along an axis."""
        return total

    def pass_on(self, op: ir.Operation, sums: bodies.Values, primal: bodies.Values) -> None:
        """Pass the cotangent of a scalar op's result on to its active operands, within `sums`."""
        b, t = self.b, sums.pop(op.result)
        t = t if element_of(op.result).is_half else b.convert(t, element_of(op.result))
        for number, x in enumerate(walk.operands(op)):
            if x in self.active and rules.RULES[op.name][number]:
                term = self.partial(op, number, t, primal)
                if not element_of(x).is_half or element_of(term) == F64:
                    term = b.convert(term, element_of(x).computed_as)
                sums[x] = accumulate(b, sums.get(x), term)

    def claim(self, value: ir.Value, block: ir.Block) -> None:
        """Before a partial read is transposed, take over the cotangent of a reshape of its tensor.

        Reshapes of one tensor can share one sum. A second sum would touch every element.
        """
        if is_tensor(value) and value not in self.sums:
            for other in _reshapings(value, block):
                if other in self.sums:
                    total = self.sums.pop(other)
                    self.add(value, tensor.reshape(self.b, total, tensor.extents(self.b, value)))
                    return


def _extract(c: Cotangents, op: ir.Operation) -> None:
    b, (source, *indices) = c.b, walk.operands(op)
    if source in c.totals:
        return
    total, t = c.take_for_update(source, op), c.take_unrounded(op.result)
    updated = accumulate(b, tensor.extract(b, total, indices), t, element_of(total))
    c.sums[source] = tensor.insert(b, updated, total, indices)


def _insert(c: Cotangents, op: ir.Operation) -> None:
    b, (scalar, target, *indices) = c.b, walk.operands(op)
    t = c.take_unrounded(op.result)
    c.add(scalar, tensor.extract(b, t, indices))
    if target not in c.totals:
        t = tensor.insert(b, b.constant(c.ZERO, element_of(t)), t, indices)
    c.add(target, t)


def _add_to_window(
    b: Builder,
    total: ir.Value,
    window: tensor.Window,
    update: Callable[[ir.Value | None], ir.Value],
) -> ir.Value:
    blank = tensor.known_element(b, total) == 0
    part = update(None if blank else tensor.extract_slice(b, total, window))
    return tensor.insert_slice(b, converted(b, part, element_of(total)), total, window)


def _extract_slice(c: Cotangents, op: ir.Operation) -> None:
    b, source, t = c.b, op.operands[0], c.take_unrounded(op.result)
    if source in c.totals:
        return
    total, window = c.take_for_update(source, op), tensor.window_of(op)
    c.sums[source] = _add_to_window(b, total, window, lambda old: accumulate(b, old, t))


def _insert_slice(c: Cotangents, op: ir.Operation) -> None:
    b, (part, target, *_) = c.b, walk.operands(op)
    t, window = c.take_unrounded(op.result), tensor.window_of(op)
    c.add(part, tensor.extract_slice(b, t, window))
    if target in c.totals:
        c.add(target, t)
    elif target in c.active:
        zeros = generic.fill(b, b.constant(c.ZERO, element_of(t)), tensor.window_extents(window))
        c.add(target, tensor.insert_slice(b, zeros, t, window))


def _reshape(c: Cotangents, op: ir.Operation) -> None:
    source, t = op.operands[0], c.take(op.result, c.element(op.result))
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


def _fft(c: Cotangents, op: ir.Operation) -> None:
    work, given = fft.parse(op), list(map(c.take, walk.results(op)))
    for part, t in zip(walk.operands(op), work.emit_transposed(c.b, given), strict=True):
        c.add(part, c.mixed(t, given, work.axis))


def _widened(b: Builder, term: ir.Value, element: DType) -> ir.Value:
    """A term of a wider sum. A 16-bit product takes the form that matrix units compute."""
    product = walk.definer(term, "arith.mulf")
    if product is None or not element_of(term).is_half:
        return b.convert(term, element)
    return b.arith("mulf", *(b.convert(x, element) for x in walk.operands(product)))


def _summed(
    c: Cotangents,
    terms: generic.Generic,
    access: affine.Access,
    total: ir.Value | None,
    element: DType,
) -> ir.Value:
    """`total` plus each term, at the element given by `access`, which repeats no dimension.

    `element` is the type of the value whose cotangent this is. Terms in f32 are summed as such.
    """
    b, extents = c.b, list(terms.extents)
    kept = []
    for expr in access:
        if expr.plain is None:
            extents.append(1)
        kept.append(len(extents) - 1 if expr.plain is None else expr.plain)
    rest = [d for d in range(len(terms.extents)) if d not in kept]
    work = replace(terms, extents=extents).reorder(kept, rest)
    if not rest or total is None or element_of(total) == F64 != element:
        return accumulate(b, total, c.reduction(work))
    wide = element_of(total).computed_as

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        return _widened(b, work.body(elements, at), wide)

    sizes = [*tensor.extents(b, total), *work.extents[len(kept) :]]
    return c.reduction(replace(work, extents=sizes, body=body, init=converted(b, total, wide)))


def _dimensions_to_fix(access: affine.Access, extents: list[Index]) -> list[int]:
    """The dimensions to loop over, so that each other one alone indexes one axis."""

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
    b, (value, access), element = c.b, source, element_of(source[0])
    if not is_tensor(value):
        c.add(value, tensor.extract(b, _summed(c, terms, (), None, element), []))
        return
    plain = [
        expr.plain for expr, n in zip(access, shape_of(value), strict=True) if n != 1 or expr.terms
    ]
    if None not in plain and len(set(plain)) == len(plain):
        total = _summed(c, terms, access, c.sums.get(value), element)
        c.sums[value] = tensor.cast(b, total, shape_of(value))
        return
    fixed = _dimensions_to_fix(access, list(terms.extents))

    def step(position: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        point = dict(zip(fixed, position, strict=True))
        part = generic.pin(b, terms, point)
        window, inner = generic.footprint(b, access, part.extents, point)
        return [
            _add_to_window(b, carried[0], window, lambda old: _summed(c, part, inner, old, element))
        ]

    trips = [terms.extents[d] for d in fixed]
    count = math.prod(n if isinstance(n, int) else math.inf for n in trips)
    total = c.take(value, widest(c.element(value), for_terms(value, count)))
    (c.sums[value],) = generic.over_points(b, trips, [total], step)
    if trips:
        nest = c.sums[value].owner.operation
        for loop in (nest, *walk.find(walk.body(nest), "scf.for")):
            loop.attributes[marks.OVER_TAPS] = ir.UnitAttr.get()


def _scatter_gathered(
    c: Cotangents, op: ir.Operation, gather: Gather, terms: generic.Generic
) -> None:
    """Add each term to the cotangent of the element that a generic gathers at that point."""
    b, source = c.b, gather.source

    def step(position: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
        point = dict(zip(gather.looped, position, strict=True))
        total, window = carried[0], gather.window(b, point)

        def summed(old: ir.Value | None) -> ir.Value:
            part, access = generic.pin(b, terms, point), affine.access(gather.spanned)
            return _summed(c, part, access, old, element_of(source))

        if gather.spanned:
            return [_add_to_window(b, total, window, summed)]
        if len(point) < len(terms.extents):
            term = tensor.extract(b, summed(None), [])
        else:
            elements = [element_at(b, each, position) for each in terms.inputs]
            term = terms.body(elements, position.__getitem__)
        place = [part.start for part in window]
        updated = accumulate(b, tensor.extract(b, total, place), term, element_of(total))
        return [tensor.insert(b, updated, total, place)]

    c.claim(source, op.block)
    element = c.element(source)
    if walk.block_of(source) == op.block or source not in c.sums:
        element = widest(element, for_captured(source, op))
    start, trips = [c.take(source, element)], [terms.extents[d] for d in gather.looped]
    # A generic with no points has read nothing, so its indices may be out of bounds.
    others = b.index.product(n for d, n in enumerate(terms.extents) if d not in gather.looped)
    (c.sums[source],) = control.branch(
        b,
        b.index.compare("gt", others, 0),
        lambda: generic.over_points(b, trips, start, step),
        lambda: start,
    )


_Seed = Callable[[list[ir.Value], bodies.Values], ir.Value]
"""The cotangent of a generic's term, from an element of each input and the body's values."""


def _gathers(c: Cotangents, point: bodies.Point) -> list[ir.Operation]:
    return [op for op in point.parsed.code if op.name == "tensor.extract" and op.result in c.active]


def _through_body(c: Cotangents, point: bodies.Point, given: generic.Input, seed: _Seed) -> None:
    """Add to the cotangents of all that a generic's terms read. `given` is the last input."""
    parsed, work, reads = point.parsed, point.work, _gathers(c, point)
    stored: dict[ir.Value, generic.Input] = {}
    """The cotangents of some of the body's values."""

    def terms(value: ir.Value) -> generic.Generic:
        def body(inputs: list[ir.Value], at: generic.Position) -> ir.Value:
            elements, rest = inputs[: len(point.inputs) + 1], inputs[len(point.inputs) + 1 :]
            primal, known = point.evaluate(elements, at), dict(zip(stored, rest, strict=True))
            local = {parsed.term: seed(elements, primal)}
            for inner in reversed(parsed.code):
                if inner.result == value:
                    break
                if inner.result in known:
                    local[inner.result] = known[inner.result]
                if inner.result in local and inner.result in c.active and inner not in reads:
                    c.pass_on(inner, local, primal)
            return local[value]

        return generic.Generic(work.extents, [*point.inputs, given, *stored.values()], body)

    for value in stencils.shared_operands(parsed, c.active):
        stored[value] = c.reduction(terms(value)), affine.identity(len(work.extents))
    for argument, source in zip(parsed.arguments, work.inputs, strict=True):
        if argument in c.active:
            _scatter_add(c, source, terms(argument))
    for read in reads:
        _scatter_gathered(c, point.op, Gather(parsed, read), terms(read.result))


def _product(c: Cotangents, point: bodies.Point) -> None:
    """The transpose of a product that starts from 1."""
    b, work, t = c.b, point.work, c.take(point.op.result)
    read = [*(value for value, _ in work.inputs), *(op.operands[0] for op in _gathers(c, point))]
    sources = [value for value in dict.fromkeys(read) if value in c.active]
    before = {value: c.sums.pop(value) for value in sources if value in c.sums}
    elements = [element_of(before.get(value, value)) for value in sources]

    def sums(given: generic.Input, seed: _Seed) -> list[ir.Value]:
        c.sums.update(before)
        _through_body(c, point, given, seed)
        return list(map(c.take, sources, elements))

    def quotient(given: list[ir.Value], primal: bodies.Values) -> ir.Value:
        factor = primal[point.parsed.term]
        return b.arith("mulf", given[-1], b.arith("divf", point.result(given), factor))

    def without_dividing() -> list[ir.Value]:
        found = products.times_the_others(b, work, t)
        return sums((found, affine.identity(len(work.extents))), lambda given, _: given[-1])

    can_divide = products.can_divide(b, point.op.result)
    totals = control.branch(b, can_divide, lambda: sums((t, point.own), quotient), without_dividing)
    c.sums.update(zip(sources, totals, strict=True))


def _generic(c: Cotangents, op: ir.Operation) -> None:
    point = bodies.Point(c.b, op)
    work = point.work
    if work.kind == "mul":
        return _product(c, point)
    # Matrix units need both factors of a product in 16 bits.
    is_product = work.kind is not None and len(work.inputs) > 1
    t = c.take(op.result) if is_product else c.take_unrounded(op.result)
    if work.kind == "add":
        c.add(work.init, t)

    def seed(given: list[ir.Value], primal: bodies.Values) -> ir.Value:
        return c.share(point, given[-1], given, primal) if point.is_extremum else given[-1]

    _through_body(c, point, (point.over_ties(t) if point.is_extremum else t, point.own), seed)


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
    fft.NAME: _fft,
    "linalg.generic": _generic,
}
