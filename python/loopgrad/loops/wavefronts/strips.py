"""A recurrence as a loop over strips of rows, which carries what the outer loop did."""

from __future__ import annotations

from dataclasses import replace

from mlir import ir

from loopgrad.ir import control, generic, tensor
from loopgrad.ir.tensor import Range
from loopgrad.loops.wavefronts import tiles
from loopgrad.loops.wavefronts.diagonals import Carried, Computed, Diagonals
from loopgrad.loops.wavefronts.domains import Domain
from loopgrad.loops.wavefronts.tiles import Span
from loopgrad.loops.wavefronts.vectors import Vectors


def _combine_rows(diagonals: Diagonals, before: Computed, lanes: Computed) -> Computed:
    """The accumulators and the first failure after a strip, from those before it."""
    b, failure = diagonals.b, diagonals.failure

    def row(lane: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        old = dict(zip(before, carried, strict=True))
        own = {x: tensor.extract(b, value, [lane]) for x, value in lanes.items()}
        new = diagonals.found.accumulators.combine(b, old, own)
        if failure in old:
            new[failure] = b.select(b.compare("eq", old[failure], 0), own[failure], old[failure])
        return [new[x] for x in before]

    ends = control.loop(b, (0, diagonals.lanes, 1), list(before.values()), row) if before else []
    return dict(zip(before, ends, strict=True))


def _strip(
    diagonals: Diagonals,
    by_row: Vectors,
    by_column: Computed,
    rows: Span,
    columns: Span,
    given: Carried,
) -> Carried:
    """Its `states` are the accumulators, as scalars."""
    b, found, failure = diagonals.b, diagonals.found, diagonals.failure
    starts, before = found.accumulators.starts, dict(given.states)
    if found.checks.failures:
        before[failure] = b.constant(0, failure.element)
    firsts = {
        x: generic.fill(
            b, b.constant(starts[x], x.element) if x in starts else before[x], [rows.size]
        )
        for x in diagonals.states
    }
    by_row.store(diagonals.roots, {diagonals.t.row})
    ends = diagonals.run(by_row, by_column, rows, columns, replace(given, states=firsts))
    after = _combine_rows(diagonals, before, ends.states)
    # A row depends only on earlier cells, so the first row's first failure is that of the loops.
    for number, (check, _) in enumerate(found.checks.failures, 1):
        b.clone(check, {check.operands[0]: b.compare("ne", after[failure], number)})
    return replace(ends, states=after)


def emit(domain: Domain) -> list[ir.Value]:
    """Returns what stands for the results of the outer loop."""
    b, found, lanes, v = domain.b, domain.found, domain.lanes, domain.before_nest()
    reader, diagonals = found.reader, Diagonals(found, lanes, domain.has_spare_lanes)
    v.store(diagonals.roots, set())
    height, fixed = v.index(reader.rows), domain.fixed_columns(v)
    by_column = None if fixed is None else diagonals.by_column(v, fixed)
    rolling = [(x, fixed) for x in found.arrays if fixed and not x.keeps_rows]
    kept = [x.variable.argument for x in found.arrays if x.keeps_rows]
    numbers = {
        x: reader.inner.operands[own.arg_number + 2] for own, x in reader.accumulators.items()
    }

    def strip(number: ir.Value, carried: Carried) -> Carried:
        rows = Span(b.index.mul(number, lanes), lanes, (0, height))
        by_row = v.reading(carried.tables).along(lanes, reader.t.row, rows.start, 1)
        columns = fixed or domain.columns_of(by_row)
        own = diagonals.by_column(v, columns) if by_column is None else by_column
        return _strip(diagonals, by_row, own, rows, columns, carried)

    starts = Carried(
        tables={x: v.tensors[x] for x in kept},
        edges={x.variable: diagonals.edge(v, x, -1, columns) for x, columns in rolling},
        states={x: v.tensors[argument] for x, argument in numbers.items()},
    )
    ends = starts.loop(b, domain.strips(v), strip)
    results = v.tensors | ends.tables | {numbers[x]: value for x, value in ends.states.items()}
    last = Span(b.index.sub(height, 1), None)
    for x, columns in rolling:
        window, argument = (Range(diagonals.padding, columns.size),), x.variable.argument
        row = tensor.extract_slice(b, ends.edges[x.variable], window)
        results[argument] = tiles.write(v, row, results[argument], x.place, last, columns)
    return list(results.values())
