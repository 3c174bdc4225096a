"""Closed forms of the integers that a loop advances by a fixed or a steadily changing step."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.polynomials import Polynomial

_DEEPEST = 8


def _is_defined_before(value: ir.Value, op: ir.Operation) -> bool:
    block, maker = walk.block_of(value), walk.definer(value)
    for outer in (op, *walk.enclosing(op)):
        if outer.block == block:
            return maker is None or maker.is_before_in_block(outer)
    return False


def _can_compute(value: ir.Value | None, op: ir.Operation, fuel: int = _DEEPEST) -> bool:
    if value is None or _is_defined_before(value, op):
        return value is not None
    maker = walk.definer(value)
    if maker is None or not fuel or not traits.is_speculatable_arithmetic(maker.name):
        return False
    # An atom's form may rely on a branch around its value, so only unguarded code is copied.
    around = list(walk.enclosing(maker))
    if op not in around or any(x.name == "scf.if" for x in around[: around.index(op)]):
        return False
    return all(_can_compute(x, op, fuel - 1) for x in walk.operands(maker))


def can_emit(forms: Forms, form: Polynomial, op: ir.Operation) -> bool:
    """Whether a form can be computed in front of an op."""
    return all(_can_compute(forms.atoms[x].value, op) for x in form.variables)


def emit(b: Builder, forms: Forms, form: Polynomial, op: ir.Operation) -> Index:
    """Compute a form in front of an op, where `can_emit` allows it."""
    copies: dict[ir.Value, ir.Value] = {}

    def computed(value: ir.Value) -> ir.Value:
        if value not in copies and not _is_defined_before(value, op):
            for operand in walk.operands(value.owner.operation):
                computed(operand)
            b.clone(value.owner.operation, copies)
        return copies.get(value, value)

    total: Index = 0
    with b.before(op):
        for monomial, factor in form.terms.items():
            term: Index = factor
            for x in monomial:
                atom = b.convert(computed(forms.atoms[x].value), INDEX)
                term = b.index.mul(term, atom, exact=False)
            total = b.index.add(total, term, exact=False)
    return total


def _step(forms: Forms, loop: ir.Operation, number: int) -> tuple[Polynomial, Polynomial] | None:
    """A counter's step in the first iteration, and by how much it grows in each."""
    index, *carried = walk.arguments(walk.body(loop))
    if (step := forms.step(carried[number])) is None:
        return None
    (x,), (lower, _, stride) = forms.of(index).variables, map(forms.of, control.controls(loop))
    slope, rest = step.divide(x)
    if not (forms.is_invariant(slope, loop) and forms.is_invariant(rest, loop)):
        return None
    return rest + slope * lower, slope * stride


def has_closed_form(forms: Forms, loop: ir.Operation, number: int) -> bool:
    parts = _step(forms, loop, number)
    return parts is not None and all(can_emit(forms, part, loop) for part in parts)


class ClosedForm:
    """Computes a counter's value after any number of iterations."""

    def __init__(self, b: Builder, forms: Forms, loop: ir.Operation, number: int) -> None:
        parts = _step(forms, loop, number)
        assert parts is not None, "see `has_closed_form`"
        self._b, self._init = b, loop.operands[number + 3]
        self._first, self._growth = (emit(b, forms, part, loop) for part in parts)

    def after(self, trips: Index) -> ir.Value:
        b, ix = self._b, self._b.index
        total = ix.mul(self._first, trips, exact=False)
        if not isinstance(self._growth, int) or self._growth:
            pairs = ix.divide(ix.mul(trips, ix.sub(trips, 1), exact=False), 2)
            total = ix.add(total, ix.mul(self._growth, pairs, exact=False), exact=False)
        total = ix.add(b.convert(self._init, INDEX), total, exact=False)
        return b.convert(ix.value(total), element_of(self._init))


def last_value(b: Builder, forms: Forms, loop: ir.Operation, value: ir.Value) -> ir.Value | None:
    """A value in the last iteration, computed in front of the loop. None if it cannot be."""
    if not walk.is_inside(value, loop):
        return value
    if element_of(value) != INDEX:
        return None
    parts = forms.of(value).divide(*forms.of(walk.body(loop).arguments[0]).variables)
    if not all(forms.is_invariant(x, loop) and can_emit(forms, x, loop) for x in parts):
        return None
    slope, rest = (emit(b, forms, part, loop) for part in parts)
    ix, (lower, upper, step) = b.index, control.controls(loop)
    with b.before(loop):
        moved = ix.mul(ix.sub(ix.trip_count(lower, upper, step), 1), step, exact=False)
        product = ix.mul(slope, ix.add(lower, moved, exact=False), exact=False)
        return ix.value(ix.add(rest, product, exact=False))
