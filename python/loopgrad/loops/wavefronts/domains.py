"""The rows and columns that a nest's strips cover, and when strips can and should replace it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.index import Index
from loopgrad.loops.wavefronts import costs, tiles
from loopgrad.loops.wavefronts.recurrence import Recurrence
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, parts, under
from loopgrad.loops.wavefronts.tiles import Span
from loopgrad.loops.wavefronts.vectors import Vectors
from loopgrad.ops import reduce

_FAR = 2**60  # No column of a tensor is as far from zero.


class Domain:
    def __init__(self, found: Recurrence, vector_bytes: int, rows: int = 0) -> None:
        """With `rows`, a strip has that many, and is used whether or not it gains."""
        self.found, self.reader, self.b = found, found.reader, found.reader.b
        reader, t = self.reader, self.reader.t
        self._extents = {
            x: reader.extent(x.argument, place.columns.number)
            for x, place in reader.placements.items()
        }
        self._bounds = list(found.checks.bounds)
        """Subscripts that must stay below these extents. An array must have all its cells."""
        for variable, place in reader.placements.items():
            subscripts = ((k, x) for k, x in enumerate(place.subscripts) if x.name != "ring")
            self._bounds += [(x, reader.extent(variable.argument, axis)) for axis, x in subscripts]
        if any(extent.counters for _, extent in self._bounds):
            raise NotAWavefront("a rolling row changes its length")
        sizes = reader.rows, t.sum((1, reader.end), (-1, reader.first))
        height, width = (x.data if x.name == "number" else None for x in sizes)
        self._costs = None if rows else costs.estimate(found, vector_bytes, height, width)
        self.lanes = rows if self._costs is None else self._costs.rows
        self.has_spare_lanes = height is None or height % self.lanes != 0

    def before_nest(self) -> Vectors:
        """Computes what is the same in all cells. Its `tensors` are all that the nest carries."""
        outer = self.reader.outer
        starts = zip(walk.arguments(walk.body(outer))[1:], walk.operands(outer)[3:], strict=True)
        return Vectors(self.b, self.reader.t, dict(starts))

    def strips(self, v: Vectors) -> Index:
        return self.b.index.ceil_divide(v.extent(self.reader.rows), self.lanes)

    def _covered(self, v: Vectors) -> list[tuple[Index, Index]]:
        places = self.reader.placements
        return [tiles.covered(v, places[x].columns, v.index(n)) for x, n in self._extents.items()]

    def _with_margins(self, start: Index, end: Index) -> Span:
        index, (left, right) = self.b.index, self.found.margins or (0, 0)
        size = index.max(index.add(index.sub(end, start), left + right), 0)
        return Span(index.sub(start, left), size)

    def fixed_columns(self, v: Vectors) -> Span | None:
        """The columns of every strip, unless each has its own."""
        index, reader = self.b.index, self.reader
        if self.found.margins is None:
            starts, ends = zip(*self._covered(v), strict=True)
            start, end = functools.reduce(index.min, starts), functools.reduce(index.max, ends)
            return self._with_margins(start, end)
        if self.found.is_ragged:
            return None
        return self._with_margins(v.index(reader.first), v.index(reader.end))

    def _ranges(self, by_row: Vectors) -> tuple[Index, Index, Index]:
        """The least and the last column of the inner loop in a strip's rows, and its iterations."""
        b, reader, t = self.b, self.reader, self.reader.t
        runs = t.both(reader.has_row, t.compare("lt", reader.first, reader.end))
        trips = t.sum((1, reader.end), (-1, reader.first))
        terms = (reader.first, _FAR), (reader.end, -_FAR), (trips, 0)
        values = by_row.compute([t.select(runs, x, t.number(other)) for x, other in terms])
        kinds = "min", "max", "add"
        start, end, cells = (reduce.reduce(b, *x, [0]) for x in zip(kinds, values, strict=True))
        return start, end, cells

    def columns_of(self, by_row: Vectors) -> Span:
        start, end, _ = self._ranges(by_row)
        return self._with_margins(self.b.index.min(start, end), end)

    def _measure(self, v: Vectors) -> list[Index]:
        """As `_ranges` for all rows, and then the sum of the strips' numbers of columns."""
        b, index, reader, fixed = self.b, self.b.index, self.reader, self.fixed_columns(v)
        if fixed is not None and not self.found.is_ragged:
            start, end = v.index(reader.first), v.index(reader.end)
            cells = index.mul(v.extent(reader.rows), index.sub(end, start))
            return [start, end, cells, index.mul(self.strips(v), fixed.size)]

        def strip(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            by_row = v.along(self.lanes, reader.t.row, index.mul(number, self.lanes), 1)
            start, end, cells = self._ranges(by_row)
            size = (fixed or self._with_margins(index.min(start, end), end)).size
            own = map(index.value, (start, end, cells, size))
            return list(map(b.arith, ("minsi", "maxsi", "addi", "addi"), carried, own))

        v.store([reader.first, reader.end], set())
        starts = [b.constant(n, INDEX) for n in (_FAR, -_FAR, 0, 0)]
        return list(control.loop(b, (0, self.strips(v), 1), starts, strip))

    def _in_bounds(
        self, v: Vectors, counters: set[Term], first: Index, last: Index
    ) -> list[ir.Value]:
        """Test the subscripts that step with one counter, or none, at both ends of its range."""
        index, t, tests = self.b.index, self.reader.t, []
        for subscript, extent in dict.fromkeys(self._bounds):
            if subscript.counters == counters:
                steps = [(parts(subscript)[0][x], x) for x in counters]
                offset = v.index(t.sum((1, subscript), *((-sign, x) for sign, x in steps)))
                for at in (first, last):
                    place = index.add(index.mul(at, sum(f for f, _ in steps)), offset, exact=False)
                    tests += [
                        index.compare("ge", place, 0),
                        index.compare("lt", place, v.index(extent)),
                    ]
        return tests

    def _all(self, tests: list[ir.Value], then: Callable[[], ir.Value]) -> ir.Value:
        """Whether all tests hold, and also one that may be made only if they do."""
        b, never = self.b, [self.b.constant(False, BOOL)]
        passed = functools.reduce(b.both, tests, b.constant(True, BOOL))
        return control.branch(b, passed, lambda: [then()], lambda: never)[0]

    def _suits_rows(self, v: Vectors) -> ir.Value:
        last = self.b.index.sub(v.index(self.reader.rows), 1)
        tests = self._in_bounds(v, set(), 0, 0) + self._in_bounds(v, {self.reader.t.row}, 0, last)
        for term in (x for x in under(self.found.terms) if x.name == "reduction" and self._costs):
            size = self.b.index.product(v.extent(x.data) for x in term.operands[1:])
            tests.append(self.b.index.compare("le", size, costs.LONGEST_REDUCTION))
        return self._all(tests, lambda: self._suits_columns(v))

    def _suits_columns(self, v: Vectors) -> ir.Value:
        b, index = self.b, self.b.index
        start, end, cells, columns = self._measure(v)
        tests = self._in_bounds(v, {self.reader.t.column}, start, index.sub(end, 1))
        tests.append(index.compare("lt", start, end))
        if self._costs is not None:
            strips = self.strips(v)
            steps = index.add(columns, index.mul(strips, self.found.skew * (self.lanes - 1)))
            tests.append(index.compare("ge", self._costs.gains(index, cells, strips, steps), 0))
        return functools.reduce(b.both, tests)

    def applies(self) -> ir.Value:
        """Whether the nest has cells, all within their arrays, and enough of them to gain."""
        b, reader, outer, v = self.b, self.reader, self.reader.outer, self.before_nest()
        limits = [x for pair in self._bounds for x in pair]
        # The lanes without a cell load too, from the nearest place that exists.
        loads = (x.data for x in under(self.found.terms + limits) if x.name == "load")
        sources = dict.fromkeys([*loads, *(array.variable.argument for array in self.found.arrays)])
        sizes = [n for x in sources for n in tensor.extents(b, v.tensor(x))]
        trips = [
            x for x in (outer.operands[1], reader.inner.operands[1]) if not walk.is_inside(x, outer)
        ]
        tests = [b.index.compare("gt", n, 0) for n in dict.fromkeys([*trips, *sizes])]
        return self._all(tests, lambda: self._suits_rows(v))
