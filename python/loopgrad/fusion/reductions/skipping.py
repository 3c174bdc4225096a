"""Narrowing each tile of a loop to the columns that its mask does not hide."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import BOOL, I32
from loopgrad.fusion.reductions.columns import Body, Columns
from loopgrad.fusion.reductions.groups import cut_through
from loopgrad.fusion.reductions.intervals import Interval, Unbounded
from loopgrad.fusion.reductions.proofs import Proof
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder, Number
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor, scalar_type, shape_of
from loopgrad.ops import evaluation, reduce

_HIDING = -1e4
"""An additive mask hides a column if it is no more than this, or than half its least element."""
_ALIGNMENT = 16

_Range = tuple[Number, Number]


def _guesses(mask: ir.Value) -> list[_Range]:
    """The values by which a mask may hide."""
    if element_of(mask) == BOOL:
        return [(False, False), (True, True)]
    return [(-math.inf, _HIDING), (0, 0)] if element_of(mask).is_float else []


def _is_promising(b: Builder, body: Body, columns: Columns, guess: _Range) -> bool:
    """Whether hidden columns would change nothing if all numbers were between 1 and 2."""

    def typical(value: ir.Value) -> tuple[ir.Value, ir.Value]:
        if not element_of(value).is_float:
            raise Unbounded
        return b.constant(1, element_of(value)), b.constant(2, element_of(value))

    with b.at(b.block()):  # This code is only evaluated.
        hidden = Interval(*(b.constant(x, element_of(columns.mask)) for x in guess))
        try:
            holds = Proof(b, body, columns, hidden, typical, lambda _: b.index.value(8)).holds()
            order, _ = evaluation.inputs_of([holds], lambda _: None)
            return bool(evaluation.evaluate(order, lambda _: None)[holds])
        except (Unbounded, evaluation.Unknown):
            return False


class _Narrowing:
    def __init__(self, b: Builder, loop: ir.Operation, body: Body, columns: Columns) -> None:
        self._b, self._loop, self._body, self._columns = b, loop, body, columns
        self._parts: dict[ir.Value, ir.Value] = {}
        """The new result of each generic along the columns."""

    def _extreme(self, kind: str, value: ir.Value) -> ir.Value:
        return reduce.reduce(self._b, kind, value, range(len(shape_of(value))))

    def _hiding(self, guess: _Range) -> tuple[Interval, ir.Value, Callable[[ir.Value], ir.Value]]:
        """The values that hide, a summary of each column, and the test that one of those shows."""
        b, (mask, axis, *_) = self._b, self._columns
        extents = tensor.extents(b, mask)
        rows = [k for k in range(len(extents)) if k != axis]
        low, high = (b.constant(x, element_of(mask)) for x in guess)
        if low != high:
            tops = reduce.reduce(b, "max", mask, rows)
            high = b.arith("minimumf", b.arith("mulf", self._extreme("min", tops), 0.5), high)
            return Interval(low, high), tops, lambda x: b.negate(b.compare("le", x, high))
        inputs = [(mask, affine.identity(len(extents)))]
        # Booleans are slow to accumulate in vectors.
        work = generic.Generic(
            extents, inputs, lambda xs, _: b.convert(b.compare("ne", xs[0], low), I32)
        )
        counts = generic.emit(b, work.reorder([axis], rows))
        return Interval(low, high), counts, lambda x: b.compare("ne", x, 0)

    def _window(
        self, summary: ir.Value, shows: Callable[[ir.Value], ir.Value], skips: ir.Value
    ) -> tensor.Range:
        """From the first column that is shown to the last, or all unless `skips`."""
        b, ix, total = self._b, self._b.index, self._columns.extent

        def end(kind: str, otherwise: Index) -> Index:
            def term(xs: list[ir.Value], at: generic.Position) -> ir.Value:
                return b.select(shows(xs[0]), ix.value(at(0)), ix.value(otherwise))

            work = generic.Generic([total], [(summary, affine.identity(1))], term, kind, 1)
            start = generic.fill(b, ix.value(otherwise), [])
            return tensor.extract(b, generic.emit(b, replace(work, init=start)), [])

        first = ix.select(skips, ix.mul(ix.divide(end("min", total), _ALIGNMENT), _ALIGNMENT), 0)
        last = ix.mul(ix.ceil_divide(ix.add(end("max", -1), 1), _ALIGNMENT), _ALIGNMENT)
        size = ix.max(ix.sub(ix.select(skips, ix.min(last, total), total), first), 0)
        # This changes nothing, but it shows later estimates how long a window can be.
        return tensor.Range(first, b.arith("minsi", ix.value(size), ix.value(total)))

    def _within(self, value: ir.Value, axis: int, window: tensor.Range) -> tensor.Window:
        return tensor.replace_axis(tensor.whole(tensor.extents(self._b, value)), axis, window)

    def _narrowed(self, value: ir.Value, d: int, window: tensor.Range) -> ir.Value:
        b, work = self._b, self._body.parsed[value].generic

        def part(source: ir.Value, access: affine.Access) -> ir.Value:
            (axis,) = cut_through(access, (d,)) or (None,)
            if source in self._parts or axis is None:
                return self._parts.get(source, source)
            return tensor.extract_slice(b, source, self._within(source, axis, window))

        def body(xs: list[ir.Value], at: generic.Position) -> ir.Value:
            return work.body(xs, lambda k: b.index.add(at(k), window.start) if k == d else at(k))

        assert window.size is not None
        extents = [window.size if k == d else n for k, n in enumerate(work.extents)]
        inputs = [(part(x, access), access) for x, access in work.inputs]
        init = work.init and part(work.init, affine.identity(work.rank))
        return generic.emit(b, replace(work, extents=extents, inputs=inputs, body=body, init=init))

    def _bounds(self, value: ir.Value) -> tuple[ir.Value, ir.Value]:
        b = self._b
        if not is_tensor(value):
            return value, value
        if walk.is_inside(value, self._loop):
            return self._extreme("min", value), self._extreme("max", value)
        with b.before(self._loop):
            return self._extreme("min", value), self._extreme("max", value)

    def _count(self, extents: list[Index]) -> ir.Value:
        return self._b.index.value(self._b.index.product(extents))

    def run(self, guess: _Range, skips: ir.Value) -> ir.Value:
        """Rewrite the body. Gives the flag that says whether that has changed no result."""
        b, columns = self._b, self._columns
        *code, end = walk.ops(self._body.block)
        early = _leading_to(columns.mask, code)
        first = next(op for op in code if op not in early)
        with b.before(first):
            for op in early:
                b.move(op)
            hidden, summary, shows = self._hiding(guess)
            window = self._window(summary, shows, skips)
        with b.before(end):
            proof = Proof(
                b, self._body, columns, hidden, functools.cache(self._bounds), self._count
            )
            is_whole = b.index.compare("eq", window.size or 0, columns.extent)
            holds = b.either(is_whole, proof.holds())
        found = []
        for value, d in columns.dims.items():
            op = value.owner.operation
            with b.before(first if op in early else op):
                part = self._parts[value] = self._narrowed(value, d, window)
                if value in proof.bases:
                    base = proof.bases[value] or generic.zeros_like(b, value)
                    part = tensor.insert_slice(b, part, base, self._within(base, d, window))
                if value in proof.bases or d >= len(shape_of(value)):
                    found.append((value, tensor.cast(b, part, shape_of(value))))
        for old, new in found:
            old.replace_all_uses_with(new)
        return holds


def _leading_to(value: ir.Value, code: list[ir.Operation]) -> list[ir.Operation]:
    needed, found = {value}, list[ir.Operation]()
    for op in reversed(code):
        if not needed.isdisjoint(walk.results(op)):
            needed.update(walk.reads(op))
            found.insert(0, op)
    return found


def _afresh(b: Builder, start: ir.Value) -> ir.Value:
    """An initial value that a second run would otherwise make the first one copy."""
    if is_tensor(start) and (scalar := tensor.filler(b, start)) is not None:
        return generic.fill(b, scalar, tensor.extents(b, start))
    op = walk.definer(start, "tensor.empty")
    return start if op is None else b.clone(op, {}).result


def _skip(b: Builder, loop: ir.Operation, body: Body, columns: Columns, guess: _Range) -> None:
    """Run the loop on narrowed tiles. If that may have changed a result, run it on whole ones."""
    uses = [walk.uses(result) for result in walk.results(loop)]
    attempt, retry = b.block([scalar_type(BOOL)]), b.block(walk.types(walk.results(loop)))
    true, false = (b.constant(x, BOOL) for x in (True, False))
    with b.before(loop):
        control.close(b, retry, [false])
        around = control.while_op(b, [true], attempt, retry)
        with b.at(attempt):
            for k in range(3, len(loop.operands)):
                loop.operands[k] = _afresh(b, loop.operands[k])
            b.move(loop)
    for users, result in zip(uses, walk.results(around), strict=True):
        for user, k in users:
            user.operands[k] = result
    holds = _Narrowing(b, loop, body, columns).run(guess, attempt.arguments[0])
    with b.before(walk.terminator(body.block)):
        holds = b.both(body.block.add_argument(true.type, loop.location), holds)
    *results, held = walk.results(control.extend(b, loop, [true], [[holds]])[0])
    with b.at(attempt):
        b.op("scf.condition", [b.both(attempt.arguments[0], b.negate(held)), *results])


def skip_masked_columns(b: Builder, loop: ir.Operation) -> bool:
    """Narrow an innermost loop over tiles, if it has a mask that may allow that. Says if it has."""
    body = Body(b, walk.body(loop))
    for columns in body.candidates():
        for guess in _guesses(columns.mask):
            if _is_promising(b, body, columns, guess):
                _skip(b, loop, body, columns, guess)
                return True
    return False
