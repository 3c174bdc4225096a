"""The loop over the diagonals of one strip.

Each row of the strip is a lane, and runs a few columns behind the one above it. The last diagonals
are small carried arrays. A neighbour in an earlier row is such a diagonal shifted by some lanes,
whose first lanes come from the *edges*: the rows above the strip.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mlir import ir

from loopgrad.ir import control, generic, tensor, traits
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.tensor import Range
from loopgrad.ir.types import element_of
from loopgrad.loops.wavefronts import tiles
from loopgrad.loops.wavefronts.arrays import Array
from loopgrad.loops.wavefronts.recurrence import Recurrence
from loopgrad.loops.wavefronts.terms import Term, Variable, neighbours, under
from loopgrad.loops.wavefronts.tiles import Span
from loopgrad.loops.wavefronts.vectors import Vectors

_BLOCK = 128
"""The most steps whose tiles are moved at once, so that those stay small and in the cache."""

Computed = dict[Term, ir.Value]


@dataclass(eq=False)
class _History:
    """The diagonals of a variable that a step reads."""

    variable: Variable
    definition: Term
    length: int = 0
    """How many there are."""
    edges: int = 0
    """How many rows above the strip are read with them."""


@dataclass(frozen=True)
class Carried:
    """What the loops over strips, blocks and steps carry. Each leaves empty what it does not."""

    tables: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """By the outer loop's argument."""
    edges: dict[Variable, ir.Value] = field(default_factory=dict)
    """Of the arrays whose rows are not kept."""
    states: Computed = field(default_factory=dict)
    diagonals: dict[tuple[_History, int], ir.Value] = field(default_factory=dict)
    blocks: dict[Variable, ir.Value] = field(default_factory=dict)
    """A table's cells that are not yet written to it."""

    def loop(
        self, b: Builder, trips: Index, step: Callable[[ir.Value, Carried], Carried]
    ) -> Carried:
        groups = vars(self)

        def unpacked(values: list[ir.Value]) -> Carried:
            source = iter(values)
            return Carried(**{name: {x: next(source) for x in own} for name, own in groups.items()})

        def packed(carried: Carried) -> list[ir.Value]:
            return [vars(carried)[name][x] for name, own in groups.items() for x in own]

        ends = control.loop(
            b, (0, trips, 1), packed(self), lambda k, xs: packed(step(k, unpacked(xs)))
        )
        return unpacked(ends)


class Diagonals:
    def __init__(self, found: Recurrence, lanes: int, has_spare_lanes: bool) -> None:
        self.found, self.b, self.t = found, found.reader.b, found.reader.t
        self.lanes, self.skew = lanes, found.skew
        self.lag = self.skew * (lanes - 1)
        """How many columns the last row is behind the first."""
        self._tables = [x for x in found.arrays if x.keeps_rows]
        self.states = dict(found.accumulators.updates)
        """What each lane carries besides the diagonals, with its next value."""
        self.failure, update = found.checks.first_failure(self.t)
        if found.checks.failures:
            self.states[self.failure] = update
        self._histories = self._shared_histories(has_spare_lanes)
        self._kept = list(dict.fromkeys(self._histories.values()))
        self.roots = [*(x.definition for x in self._kept), *self.states.values()]
        """What a step computes."""
        for x in neighbours(self.roots):
            history = self._histories[x.variable]
            history.length = max(history.length, x.delay(self.skew))
            history.edges = max(history.edges, x.up)
        self.padding = max(self.lag, *(x.length for x in self._kept))
        """How many elements an edge has before its first column."""
        terms = under(self.roots)
        self._tiles = tiles.group(self.t, terms)
        self._neighbours = [x for x in terms if x.name == "neighbour"]
        # With generics of their own, these are what a derivative stores: the costly ones so as not
        # to repeat them, and the comparisons because they are smaller than their operands.
        self._residuals = [
            x
            for x in (terms if found.reader.guards else ())
            if x.counters == self.t.cell and (traits.is_costly(x.name) or x.name == "arith.cmpf")
        ]

    def _shared_histories(self, has_spare_lanes: bool) -> dict[Variable, _History]:
        """A value of the inner loop shares the history of an array that has the same definition."""
        t, found = self.t, self.found
        made = {
            x.variable: _History(x.variable, found.definitions[x.variable]) for x in found.arrays
        }
        twins = {history.definition: history for history in made.values()}
        for variable, term in found.definitions.items():
            made.setdefault(variable, twins.get(term) or _History(variable, term))
        for array in found.arrays:
            if has_spare_lanes and not array.keeps_rows:
                # The lanes past the last row pass that row on, to the strip's last lane.
                history = made[array.variable]
                last = t.neighbour(array.variable, 1, 0)
                history.definition = t.select(found.reader.has_row, history.definition, last)
        return made

    def _blocks(self, columns: Index) -> tuple[Index, Index]:
        """How many blocks a strip has, and how many steps each."""
        index = self.b.index
        steps = index.add(columns, self.lag)
        if not self._tiles and not self._tables:
            return 1, steps
        count = index.ceil_divide(steps, _BLOCK)
        return count, index.min(index.ceil_divide(steps, count), _BLOCK)

    def _steps(self, columns: Index) -> Index:
        return self.b.index.product(self._blocks(columns))

    def edge(self, v: Vectors, array: Array, row: Index, columns: Span) -> ir.Value:
        """A row of an array, padded so that every step can read it."""
        index, ahead = self.b.index, self.skew * self._histories[array.variable].edges
        length = index.add(self._steps(columns.size), self.padding + ahead)
        wider = Span(index.sub(columns.start, self.padding), index.add(columns.size, self.padding))
        return tiles.read(
            v, v.tensor(array.variable.argument), array.place, Span(row, None), wider, length
        )

    def by_column(self, v: Vectors, columns: Span) -> dict[Term, ir.Value]:
        """The stored terms that vary only with the column, from the last that a lane reaches."""
        index, steps = self.b.index, self._steps(columns.size)
        last = index.add(columns.start, index.sub(steps, 1))
        backwards = v.along(index.add(steps, self.lag), self.t.column, last, -1)
        return {x: backwards.values[x] for x in backwards.store(self.roots, {self.t.column})}

    def _shifted(self, diagonal: ir.Value, edges: Sequence[ir.Value], step: Index) -> ir.Value:
        """The diagonal of a step, moved down by one lane for each edge that continues it."""
        b, lanes = self.b, self.lanes
        if not edges:
            return diagonal
        # The diagonal is at a multiple of the vectors' length, so the shift stays in registers.
        room = tensor.empty(b, [2 * lanes], element_of(diagonal))
        longer = tensor.insert_slice(b, diagonal, room, (Range(lanes, lanes),))
        for up, edge in enumerate(edges, 1):
            cell = tensor.extract(b, edge, [b.index.add(step, self.padding + self.skew * up)])
            longer = tensor.insert(b, cell, longer, [lanes - up])
        return tensor.extract_slice(b, longer, (Range(lanes - len(edges), lanes),))

    def run(
        self, by_row: Vectors, by_column: Computed, rows: Span, columns: Span, given: Carried
    ) -> Carried:
        """Run a strip. It is given its tables, its rolling edges and its first states."""
        b, index = self.b, self.b.index
        count, size = self._blocks(columns.size)
        capacity = size if isinstance(size, int) else _BLOCK
        above = {
            x.variable: [
                self.edge(by_row, x, index.sub(rows.start, up + 1), columns)
                for up in range(self._histories[x.variable].edges)
            ]
            for x in self._tables
        }
        everywhere = columns.start, index.add(columns.start, columns.size)

        def block(number: Index, carried: Carried) -> Carried:
            first, v = index.mul(number, size), by_row.reading(carried.tables)
            start = index.add(columns.start, first)
            tiled = [
                y for x in self._tiles for y in x.read(v, rows, Span(start, capacity), self.skew)
            ]

            def advance(k: ir.Value, before: Carried) -> Carried:
                step = index.add(first, k)
                cells = self._inputs(v, by_column, columns, step)
                for term, (value, ahead, lane) in tiled:
                    window = Range(index.add(k, ahead)), Range(lane, self.lanes)
                    cells.values[term] = tensor.extract_slice(b, value, window)
                return self._advance(cells, above, before, step, k)

            blanks = {
                x: tensor.empty(b, [capacity, self.lanes], element_of(x.argument))
                for x in carried.blocks
            }
            after = replace(carried, tables={}, blocks=blanks).loop(b, size, advance)
            tables, pending = dict(carried.tables), {}
            passed = Span(index.sub(start, self.lag), size, everywhere)
            for x in self._tables:
                own, table = x.variable, x.variable.argument
                cells, pending[own] = tiles.complete_rows(
                    b, carried.blocks[own], after.blocks[own], size, self.skew
                )
                tables[table] = tiles.write(v, cells, tables[table], x.place, rows, passed)
            return replace(after, tables=tables, blocks=pending)

        def zeros(x: _History, sizes: list[int]) -> ir.Value:
            return generic.fill(b, b.constant(0, x.definition.element), sizes)

        starts = replace(
            given,
            diagonals={(x, k): zeros(x, [self.lanes]) for x in self._kept for k in range(x.length)},
            blocks={
                x.variable: zeros(self._histories[x.variable], [self.lanes, self.lag])
                for x in self._tables
            },
        )
        return block(0, starts) if is_(count, 1) else starts.loop(b, count, block)

    def _inputs(self, by_row: Vectors, by_column: Computed, columns: Span, step: Index) -> Vectors:
        b, index = self.b, self.b.index
        v = by_row.along(self.lanes, self.t.column, index.add(columns.start, step), -self.skew)
        for term, value in by_column.items():
            *others, length = tensor.extents(b, value)
            window = Range(index.sub(index.sub(length, self.lag + 1), step), self.lanes, self.skew)
            v.values[term] = tensor.extract_slice(b, value, (*tensor.whole(others), window))
        return v

    def _advance(
        self,
        cells: Vectors,
        above: dict[Variable, list[ir.Value]],
        before: Carried,
        step: Index,
        row: Index,
    ) -> Carried:
        """Compute the diagonal of a step. Each table's goes to a row of its block."""
        b, lanes = self.b, self.lanes
        cells.values.update(before.states)
        for term in self._neighbours:
            history, delay = self._histories[term.data.variable], term.data.delay(self.skew)
            edges = above.get(history.variable) or [before.edges.get(history.variable)]
            diagonal, then = before.diagonals[history, delay - 1], b.index.sub(step, delay)
            cells.values[term] = self._shifted(diagonal, edges[: term.data.up], then)
        values = cells.compute([*self.roots, *self._residuals])
        new = dict(zip(self._kept, values, strict=False))
        # The last row replaces a rolling edge, which later steps read only ahead of this place.
        place, window = b.index.add(step, self.padding - self.lag), (Range(row), Range(0, lanes))
        return Carried(
            edges={
                x: tensor.insert(
                    b, tensor.extract(b, new[self._histories[x]], [lanes - 1]), y, [place]
                )
                for x, y in before.edges.items()
            },
            states=dict(zip(self.states, values[len(new) :], strict=False)),
            diagonals={
                (x, k): before.diagonals.get((x, k - 1), new[x]) for x, k in before.diagonals
            },
            blocks={
                x: tensor.insert_slice(b, new[self._histories[x]], y, window)
                for x, y in before.blocks.items()
            },
        )
