"""How each nonlinear op's derivative of one order follows from those of lower orders.

Products and quotients obey Leibniz's rule. Any other `y = f(x)` has `y' = s·x'`, where the slope
`s` is the code that `rules` gives for it. That code is added to the program, and treated likewise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import rules
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.types import info, shape_of

_MOST_MULTIPLIED = 1024


class Orders(NamedTuple):
    highest: int
    locate: Callable[[ir.Location, int], ir.Location]
    """Gives the location of an op's derivative of some order, from the op's own."""


class Recurrence(NamedTuple):
    """Derivative `k` is a sum over `j` of a binomial times `p⁽ʲ⁾·q⁽ᵏ⁻ʲ⁾`, for each pair `p, q`.

    kind       binomial         j from   result
    "product"  C(k, j)          0        the sum, plus derivative `k` of `extra` if there is one
    "quotient" C(k, j)          1        derivative `k` of `extra` less the sum, over `p`
    "chain"    C(k - 1, j - 1)  1        the sum
    """

    kind: str
    pairs: Sequence[tuple[Input, Input]]
    extra: Input | None = None

    @property
    def inputs(self) -> list[Input]:
        return [x for pair in self.pairs for x in pair] + ([self.extra] if self.extra else [])

    def reading(self, source: Callable[[Input], Input]) -> Recurrence:
        pairs = [(source(p), source(q)) for p, q in self.pairs]
        return Recurrence(self.kind, pairs, self.extra and source(self.extra))


Recurrences = dict[ir.Value, Recurrence]
"""By result. An active value without one is linear in the derivatives of its own order."""


def _scalars(
    kind: str, pairs: Sequence[tuple[ir.Value, ir.Value]], extra: ir.Value | None = None
) -> Recurrence:
    return Recurrence(kind, [((p, ()), (q, ())) for p, q in pairs], extra and (extra, ()))


def _is_curved(op: ir.Operation) -> bool:
    """Whether a scalar op may have a second derivative that is not zero."""
    flat = traits.Derivative.LINEAR, traits.Derivative.PIECEWISE_LINEAR
    return traits.of(op.name).derivative not in flat


def _multiplied_out(b: Builder, x: ir.Value, exponent: int) -> ir.Value:
    if exponent == 1:
        return x
    half = _multiplied_out(b, x, exponent // 2)
    square = b.arith("mulf", half, half)
    return b.arith("mulf", square, x) if exponent % 2 else square


class _Closure:
    """The recurrences of one scalar op, of its slopes, of their slopes, and so on."""

    def __init__(self, b: Builder, active: set[ir.Value], op: ir.Operation, orders: Orders) -> None:
        self.b, self.active = b, active
        self.found: Recurrences = {}
        self._seen = {self._key(op): op.result}
        self._pending = [(op, orders.highest)]
        """Each op, with how many of its derivatives are needed. A slope needs one fewer."""
        with b.at(ir.InsertionPoint.after(op)):
            for each, needed in self._pending:
                if needed > 1 and each.result not in self.found:
                    b.location = orders.locate(each.location, 1)
                    self._visit(each, needed)

    @staticmethod
    def _key(op: ir.Operation) -> object:
        attributes = [op.attributes[name] for name in op.attributes if name != "fastmath"]
        return op.name, op.result.type, *walk.operands(op), *attributes

    def _moving(self, op: ir.Operation) -> list[int]:
        pairs = zip(walk.operands(op), rules.RULES.get(op.name, ()), strict=False)
        return [k for k, (x, rule) in enumerate(pairs) if rule and x in self.active]

    def _add(self, code: Callable[[], ir.Value], needed: int) -> ir.Value:
        """Emit code, reusing equal ops. That closes cycles of slopes, as of `sin` and `cos`."""
        b, block = self.b, self.b.block()
        with b.at(block):
            end = b.op("scf.yield", [code()])
        for op in walk.ops(block)[:-1]:
            same = self._seen.get(self._key(op))
            if op.name == "arith.mulf" and b.known(op.operands[0]) == 1:
                same = op.operands[1]
            if same is not None:
                b.replace(op, [same])
                continue
            b.move(op)
            self._seen[self._key(op)] = op.result
            if info(op.result).is_differentiable and self._moving(op):
                self.active.add(op.result)
                self._pending.append((op, needed))
        return end.operands[0]

    def _slope(self, op: ir.Operation, number: int, needed: int) -> ir.Value:
        b, y = self.b, op.result
        return self._add(
            lambda: rules.partial(b, op.name, number, b.like(1, y), y, walk.operands(op)), needed
        )

    def _visit(self, op: ir.Operation, needed: int) -> None:
        y, xs, moving = op.result, walk.operands(op), self._moving(op)
        if op.name in ("arith.mulf", "math.fma"):
            if moving[:2] == [0, 1]:
                self.found[y] = _scalars("product", [(xs[0], xs[1])], *xs[2:])
        elif op.name == "arith.divf":
            if 1 in moving:
                self.found[y] = _scalars("quotient", [(xs[1], y)], xs[0])
        elif _is_curved(op):
            first = len(self._pending)
            self.found[y] = _scalars(
                "chain", [(xs[k], self._slope(op, k, needed - 1)) for k in moving]
            )
            # A power's slope has the next lower power, which is y / x. That is 0 / 0 at zero, so
            # it is used only once the lower power is sure to be infinite there.
            exponent = self.b.known(xs[1]) if op.name == "math.powf" else None
            if exponent is not None and exponent < 1:
                for lower, _ in self._pending[first:]:
                    if lower.name == "math.powf":
                        self.found[lower.result] = _scalars("quotient", [(xs[0], lower.result)], y)


def _of_scalar(b: Builder, active: set[ir.Value], op: ir.Operation, orders: Orders) -> Recurrences:
    if op.name not in rules.RULES or not _is_curved(op) or op.result not in active:
        return {}
    exponent = b.known(op.operands[1]) if op.name == "math.powf" else None
    if exponent is None or exponent not in range(2, _MOST_MULTIPLIED + 1):
        return _Closure(b, active, op, orders).found
    block, found = b.block(), {}
    with b.before(op):
        with b.at(block):
            power = _multiplied_out(b, op.operands[0], int(exponent))
        for product in walk.ops(block):
            b.move(product)
            active.add(product.result)
            found[product.result] = _scalars("product", [(*walk.operands(product),)])
    b.replace(op, [power])
    return found


def _split(b: Builder, op: ir.Operation, inner: Recurrences) -> Recurrences:
    """Give each value of a generic's body that is part of a recurrence a tensor of its own."""
    parsed = generic.parse(b, op)
    work = parsed.generic
    sources = dict(zip(parsed.arguments, work.inputs, strict=True))

    def source(scalar: Input) -> Input:
        return sources.get(scalar[0], scalar)

    if work.kind == "add" and len(parsed.code) == 1 and parsed.code[0].name == "arith.mulf":
        assert work.init is not None
        start = work.init, affine.identity(work.rank)
        return {op.result: inner[parsed.term].reading(source)._replace(extra=start)}

    def computing(value: ir.Value) -> generic.Generic:
        needed, code = {value}, []
        for each in reversed(parsed.code):
            if each.result in needed and each.result not in sources:
                code.append(each)
                needed.update(walk.operands(each))
        given = [x for x in sources if x in needed]

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            mapping = dict(zip(given, elements, strict=True))
            generic.evaluate(b, code[::-1], mapping, at)
            return mapping[value]

        inputs = [sources[x] for x in given]
        return generic.Generic(work.extents, inputs, body)

    wanted = {*inner, *(x for each in inner.values() for x, _ in each.inputs)}
    with b.before(op):
        for each in parsed.code:
            if each.result in wanted:
                b.location = each.location
                made = generic.emit(b, computing(each.result))
                sources[each.result] = made, affine.identity(len(work.extents))
        b.location = op.location
        last = replace(
            computing(parsed.term), kind=work.kind, reductions=work.reductions, init=work.init
        )
        b.replace(op, [tensor.cast(b, generic.emit(b, last), shape_of(op.result))])
    return {sources[y][0]: each.reading(source) for y, each in inner.items()}


def find(
    b: Builder, code: Sequence[ir.Operation], active: set[ir.Value], orders: Orders
) -> Recurrences:
    """Add the slopes that some code needs, and give its recurrences. Recompute `active` after."""
    found: Recurrences = {}
    for op in code:
        if op.name == "linalg.generic":
            if inner := find(b, walk.ops(walk.body(op)), active, orders):
                found |= _split(b, op, inner)
        elif len(op.regions):
            for block in walk.blocks(op):
                found |= find(b, walk.ops(block), active, orders)
        else:
            found |= _of_scalar(b, active, op, orders)
    return found
