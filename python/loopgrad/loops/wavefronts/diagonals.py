"""The loop over the diagonals of one strip.

Each row of the strip is a lane, and runs a few columns behind the one above it. The last diagonals
are small carried arrays. A neighbour in an earlier row is such a diagonal shifted by some lanes,
whose first lanes come from the *edges*: the rows above the strip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import control, generic, tensor, traits
from loopgrad.ir.index import Index
from loopgrad.ir.tensor import Range
from loopgrad.ir.types import element_of
from loopgrad.loops.wavefronts import tiles
from loopgrad.loops.wavefronts.arrays import Array
from loopgrad.loops.wavefronts.recurrence import Recurrence
from loopgrad.loops.wavefronts.terms import Term, Variable, neighbours, under
from loopgrad.loops.wavefronts.tiles import Span
from loopgrad.loops.wavefronts.vectors import Vectors

Values = dict[Variable, ir.Value]


@dataclass(eq=False)
class _History:
    """The diagonals of a variable that a step reads."""

    variable: Variable
    definition: Term
    length: int = 0
    """How many there are."""
    edges: int = 0
    """How many rows above the strip are read with them."""


class Diagonals:
    def __init__(self, found: Recurrence, lanes: int, has_spare_lanes: bool) -> None:
        self.found, self.b, self.t = found, found.reader.b, found.reader.t
        self.lanes, self.skew = lanes, found.skew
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
        self.padding = max(self.skew * (lanes - 1), *(x.length for x in self._kept))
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

    def steps(self, columns: Index) -> Index:
        return self.b.index.add(columns, self.skew * (self.lanes - 1))

    def edge(self, v: Vectors, array: Array, row: Index, columns: Span) -> ir.Value:
        """A row of an array, padded so that every step can read it."""
        index, ahead = self.b.index, self.skew * self._histories[array.variable].edges
        length = index.add(self.steps(columns.size), self.padding + ahead)
        wider = Span(index.sub(columns.start, self.padding), index.add(columns.size, self.padding))
        return tiles.read(
            v, v.tensor(array.variable.argument), array.place, Span(row, None), wider, length
        )

    def by_column(self, v: Vectors, columns: Span) -> dict[Term, ir.Value]:
        """The stored terms that vary only with the column, from the last that a lane reaches."""
        index, steps = self.b.index, self.steps(columns.size)
        last = index.add(columns.start, index.sub(steps, 1))
        backwards = v.along(self.steps(steps), self.t.column, last, -1)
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

    def _keep(self, array: Array, diagonal: ir.Value, output: ir.Value, step: ir.Value) -> ir.Value:
        b, lanes = self.b, self.lanes
        if array.keeps_rows:
            return tensor.insert_slice(b, diagonal, output, (Range(step), Range(0, lanes)))
        # The last row replaces the edge, which later steps read only ahead of this place.
        place = b.index.add(step, self.padding - self.skew * (lanes - 1))
        return tensor.insert(b, tensor.extract(b, diagonal, [lanes - 1]), output, [place])

    def run(
        self,
        by_row: Vectors,
        by_column: dict[Term, ir.Value],
        rows: Span,
        columns: Span,
        rolling: Values,
        starts: Sequence[ir.Value],
    ) -> tuple[Values, dict[Term, ir.Value]]:
        """Gives each `rolling` array's next edge or a table's diagonals, and the last states."""
        b, index, lanes, arrays = self.b, self.b.index, self.lanes, self.found.arrays
        steps, outputs, edges = self.steps(columns.size), dict(rolling), {}
        for array in (x for x in arrays if x.keeps_rows):
            history = self._histories[array.variable]
            outputs[array.variable] = tensor.empty(b, [steps, lanes], history.definition.element)
            above = (index.sub(rows.start, up + 1) for up in range(history.edges))
            edges[array.variable] = [self.edge(by_row, array, row, columns) for row in above]
        tiled = [
            pair for tile in self._tiles for pair in tile.read(by_row, rows, columns, self.skew)
        ]

        def inputs(step: ir.Value) -> Vectors:
            v = by_row.along(lanes, self.t.column, index.add(columns.start, step), -self.skew)
            window = Range(index.sub(index.sub(steps, 1), step), lanes, self.skew)
            for term, value in by_column.items():
                others = tensor.whole(tensor.extents(b, value)[:-1])
                v.values[term] = tensor.extract_slice(b, value, (*others, window))
            for term, (value, ahead, lane) in tiled:
                place = Range(index.add(step, ahead)), Range(lane, lanes)
                v.values[term] = tensor.extract_slice(b, value, place)
            return v

        def advance(step: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            v, given = inputs(step), iter(carried)
            written = {x: next(given) for x in outputs}
            diagonals = {x: [next(given) for _ in range(x.length)] for x in self._kept}
            v.values.update(zip(self.states, given, strict=True))
            for term in self._neighbours:
                history, delay = self._histories[term.data.variable], term.data.delay(self.skew)
                above = edges.get(history.variable) or [written.get(history.variable)]
                diagonal, then = diagonals[history][delay - 1], index.sub(step, delay)
                v.values[term] = self._shifted(diagonal, above[: term.data.up], then)
            values = v.compute([*self.roots, *self._residuals])
            new = dict(zip(self._kept, values, strict=False))
            for x in arrays:
                diagonal = new[self._histories[x.variable]]
                written[x.variable] = self._keep(x, diagonal, written[x.variable], step)
            aged = [each for x in self._kept for each in [new[x], *diagonals[x]][: x.length]]
            return [*written.values(), *aged, *values[len(new) : len(self.roots)]]

        blanks = [
            generic.fill(b, b.constant(0, x.definition.element), [lanes])
            for x in self._kept
            for _ in range(x.length)
        ]
        ends = control.loop(b, (0, steps, 1), [*outputs.values(), *blanks, *starts], advance)
        states = ends[len(outputs) + len(blanks) :]
        return dict(zip(outputs, ends, strict=False)), dict(zip(self.states, states, strict=True))
