"""Turning a `while` that only counts, such as `while i < n: ...; i += 1`, into a counted loop."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info
from loopgrad.loops.dependence import counters
from loopgrad.loops.dependence.accesses import versions
from loopgrad.loops.dependence.forms import Forms, alternatives, is_integer, next_value
from loopgrad.loops.dependence.polynomials import Polynomial, at_least

_LARGEST_STEP = 2**20


class Count(NamedTuple):
    counter: int
    """The number of the loop's argument."""
    step: int
    span: Polynomial
    """The loop goes on while the counter has moved by less than this."""


def count_of(forms: Forms, loop: ir.Operation) -> Count | None:
    """How a loop counts, if nothing else ends it and it may be an element loop."""
    block, again = walk.blocks(loop)
    test = walk.definer(walk.terminator(block).operands[0], "arith.cmpi")
    if test is None or len(again.operations) > 1:
        return None
    carried, passed = walk.arguments(block), walk.operands(walk.terminator(again))
    if len(set(passed).intersection(walk.arguments(again))) != len(carried):
        return None
    if any(info(x).kind != "scalar" and not versions(loop, k) for k, x in enumerate(carried)):
        return None
    if not walk.find(block, "tensor.extract", "tensor.extract_slice", *tensor.INSERTIONS):
        return None
    for k, counter in enumerate(carried):
        is_tested = is_integer(counter) and next_value(counter) in walk.operands(test)
        step = forms.step(counter) if is_tested and element_of(counter) == INDEX else None
        if step is None or not 0 < abs(step.number or 0) <= _LARGEST_STEP:
            continue
        fact = forms.condition(test.result)
        if len(fact) != 1 or len(fact[0]) != 1 or fact[0][0].is_equality:
            continue
        sign = 1 if step.offset > 0 else -1
        moved = (forms.of(counter) + step - forms.of(loop.operands[k])) * sign
        span = fact[0][0].form + moved + 1
        if forms.is_invariant(span, loop) and counters.can_emit(forms, span, loop):
            return Count(k, step.offset, span)
    return None


def _guard(forms: Forms, loop: ir.Operation, count: Count) -> ir.Operation | None:
    """The branch around a loop, if it does no more than skip a loop that has no iterations."""
    branch = loop.parent.operation
    if branch.name != "scf.if" or [len(x.operations) for x in walk.blocks(branch)] != [2, 1]:
        return None
    if loop.block != walk.body(branch) or not walk.definer(branch.operands[0], "arith.cmpi"):
        return None
    is_first_test = forms.condition(branch.operands[0]) == at_least(count.span, 1)
    return branch if is_first_test and counters.can_emit(forms, count.span, branch) else None


def make_counted(b: Builder, forms: Forms, loop: ir.Operation, count: Count) -> None:
    """Replace a loop, whose first iteration always runs, and any branch that only guards it."""
    (block, again), ix = walk.blocks(loop), b.index
    sources = [x.arg_number for x in walk.operands(walk.terminator(again))]
    inits = dict(zip(sources, walk.operands(loop), strict=True))
    guard, given = _guard(forms, loop, count), dict(inits)
    outputs = []
    for taken, skipped in map(alternatives, walk.results(guard)) if guard else ():
        outputs.append(taken)
        is_result = walk.definer(taken) == loop
        if not is_result or given.setdefault(taken.result_number, skipped) != skipped:
            guard, given = None, inits
            break
    place = guard or loop
    span = counters.emit(b, forms, count.span, place)
    with b.before(loop), b.at(ir.InsertionPoint(place)):
        if guard and len(count.span.terms) > 1:
            is_exact = b.compare("eq", ix.compare("gt", span, 0), guard.operands[0])
            b.check(is_exact, OverflowError, "this loop's number of steps does not fit in 64 bits")
        trips: Index = ix.ceil_divide(ix.max(span, 0 if guard else 1), abs(count.step))
        types = walk.types(walk.results(loop))
        firsts = [given[k] if k in given else tensor.blank(b, x) for k, x in enumerate(types)]

        def step(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            values = [carried[k] for k in sources]
            moved = ix.mul(index, count.step)
            values[count.counter] = ix.value(ix.add(loop.operands[count.counter], moved))
            return b.splice(block, values)[1:]

        results = control.loop(b, (0, trips, 1), firsts, step)
    b.replace(place, [results[x.result_number] for x in outputs] if guard else results)
