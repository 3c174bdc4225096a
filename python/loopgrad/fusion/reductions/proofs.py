"""The test that the columns which a mask hides change no result.

A mask alone does not show that. A hidden score times a NaN is NaN, and in a row that sees nothing
the hidden scores are all that there is. So the body is evaluated on intervals, with the mask at its
hiding values, and each hidden term must turn out to be neutral.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.fusion.reductions.columns import Body, Columns
from loopgrad.fusion.reductions.formulas import uniform_element
from loopgrad.fusion.reductions.intervals import Interval, Intervals, Unbounded
from loopgrad.ir import generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor


class Proof:
    def __init__(
        self,
        b: Builder,
        body: Body,
        columns: Columns,
        hidden: Interval,
        bounds: Callable[[ir.Value], tuple[ir.Value, ir.Value]],
        count: Callable[[list[Index]], ir.Value],
    ) -> None:
        """`bounds` gives the extremes of a value that is computed anyway, and `count` the product
        of some extents."""
        self._b, self._body, self._columns = b, body, columns
        self._bounds, self._count, self._intervals = bounds, count, Intervals(b)
        self._known: dict[ir.Value, Interval] = {columns.mask: hidden}
        self.bases: dict[ir.Value, ir.Value | None] = {}
        """For each result that is needed whole, what its hidden columns equal. None is zeros."""

    def holds(self) -> ir.Value:
        """Emit the test. Raises `Unbounded` if there is none."""
        for value, d in self._columns.dims.items():
            if d >= self._body.parsed[value].generic.rank:
                self._require_neutral(value)
            elif value in self._columns.escaping:
                self.bases[value] = self._base(value)
        return self._intervals.holds()

    def _require_neutral(self, sink: ir.Value) -> None:
        b, kind, term = self._b, self._body.parsed[sink].generic.kind, self._term(sink)
        assert kind is not None
        neutral = generic.neutral(kind, element_of(sink))
        if element_of(sink) == BOOL:
            self._intervals.require(term.low if kind == "and" else b.negate(term.high))
        elif kind not in ("max", "min"):
            self._intervals.require_number(term, neutral)
        elif not element_of(sink).is_float:
            raise Unbounded
        elif b.known(term[kind == "max"]) != neutral:
            low, high = self._bounds(sink)
            pair = (term.high, low) if kind == "max" else (high, term.low)
            self._intervals.require(b.compare("le", *pair))

    def _base(self, value: ir.Value) -> ir.Value | None:
        """Require that hidden columns add nothing to a chain of sums, and give its start."""
        if value not in self._columns.dims:
            return value
        parsed = self._body.parsed[value]
        work = parsed.generic
        if work.kind == "add" and work.init is not None:
            self._intervals.require_number(self._term(value), 0)
            return self._base(work.init)
        last = walk.definer(parsed.term, "arith.addf")
        if work.kind is None and last is not None and last.operands[0] in parsed.arguments:
            total, access = work.inputs[parsed.arguments.index(last.operands[0])]
            if total.type == value.type and [x.plain for x in access] == [*range(work.rank)]:
                self._intervals.require_number(self._scalars(value)(last.operands[1]), 0)
                return self._base(total)
        self._intervals.require_number(self._of(value), 0)
        return None

    def _of(self, value: ir.Value) -> Interval:
        """The interval of a tensor's hidden elements, or of all if it has no columns."""
        if value not in self._known:
            self._known[value] = self._evaluate(value)
        return self._known[value]

    def _evaluate(self, value: ir.Value) -> Interval:
        b, intervals, d = self._b, self._intervals, self._columns.dims.get(value)
        if (known := uniform_element(b, value)) is not None:
            constant = b.constant(known, element_of(value))
            return intervals.between(constant, constant)
        work = None if d is None else self._body.parsed[value].generic
        if work is None or d is None or d >= work.rank or self._body.is_mask(value):
            if element_of(value) == BOOL:
                return intervals.either()
            return intervals.between(*self._bounds(value))
        if work.kind is None:
            return self._term(value)
        if work.kind != "add" or work.init is None or not element_of(value).is_float:
            raise Unbounded
        total = intervals.sum(self._term(value), self._count(list(work.extents[work.rank :])))
        is_plain = tensor.known_element(b, work.init) == 0
        return total if is_plain else intervals.add(total, self._of(work.init))

    def _term(self, value: ir.Value) -> Interval:
        return self._scalars(value)(self._body.parsed[value].term)

    def _scalars(self, value: ir.Value) -> Callable[[ir.Value], Interval]:
        """The intervals of the scalars in a generic's body."""
        parsed = self._body.parsed[value]
        inputs = dict(zip(parsed.arguments, parsed.generic.inputs, strict=True))

        @functools.cache
        def interval(scalar: ir.Value) -> Interval:
            if scalar in inputs:
                return self._of(inputs[scalar][0])
            op = walk.definer(scalar)
            if op is None or op not in parsed.code or op.name == "arith.constant":
                if walk.constant(scalar) is None:
                    raise Unbounded
                return self._of(scalar)
            if any(map(is_tensor, walk.operands(op))):
                raise Unbounded
            return self._intervals.apply(op, lambda k: interval(op.operands[k]))

        return interval
