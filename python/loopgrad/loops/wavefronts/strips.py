"""A recurrence as a loop over strips of rows, which carries what the outer loop did."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, generic, tensor
from loopgrad.ir.tensor import Range
from loopgrad.ir.types import is_tensor
from loopgrad.loops.wavefronts import tiles
from loopgrad.loops.wavefronts.diagonals import Diagonals, Values
from loopgrad.loops.wavefronts.domains import Domain
from loopgrad.loops.wavefronts.terms import Term
from loopgrad.loops.wavefronts.tiles import Span
from loopgrad.loops.wavefronts.vectors import Vectors

States = dict[Term, ir.Value]


def _combine_rows(diagonals: Diagonals, before: States, lanes: States) -> States:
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
    by_column: States,
    rows: Span,
    columns: Span,
    given: dict[ir.Value, ir.Value],
    edges: Values,
) -> list[ir.Value]:
    """Takes and gives what the outer loop carries, then the edges of the rolling arrays."""
    b, found, failure = diagonals.b, diagonals.found, diagonals.failure
    reader, starts = found.reader, found.accumulators.starts
    numbers = {
        x: reader.inner.operands[own.arg_number + 2] for own, x in reader.accumulators.items()
    }
    before = {x: given[variable] for x, variable in numbers.items()}
    if found.checks.failures:
        before[failure] = b.constant(0, failure.element)
    firsts = [
        generic.fill(b, b.constant(starts[x], x.element) if x in starts else before[x], [rows.size])
        for x in diagonals.states
    ]
    by_row.store(diagonals.roots, {reader.t.row})
    arrays, states = diagonals.run(by_row, by_column, rows, columns, edges, firsts)
    after = _combine_rows(diagonals, before, states)
    # A row depends only on earlier cells, so the first row's first failure is that of the loops.
    for number, (check, _) in enumerate(found.checks.failures, 1):
        b.clone(check, {check.operands[0]: b.compare("ne", after[failure], number)})
    following = given | {argument: after[x] for x, argument in numbers.items()}
    left = b.index.sub(by_row.index(reader.rows), rows.start)
    rows = Span(rows.start, b.index.min(rows.size, left))  # The lanes past these hold nothing.
    for x in (array for array in found.arrays if array.keeps_rows):
        block, table = tiles.rows_of(b, arrays[x.variable], diagonals.skew), x.variable.argument
        following[table] = tiles.write(by_row, block, following[table], x.place, rows, columns)
    return [*following.values(), *(arrays[x] for x in edges)]


def emit(domain: Domain) -> list[ir.Value]:
    """Returns what stands for the results of the outer loop."""
    b, found, lanes, v = domain.b, domain.found, domain.lanes, domain.before_nest()
    diagonals = Diagonals(found, lanes, domain.has_spare_lanes)
    v.store(diagonals.roots, set())
    fixed = domain.fixed_columns(v)
    by_column = None if fixed is None else diagonals.by_column(v, fixed)
    rolling = [(x, fixed) for x in found.arrays if fixed and not x.keeps_rows]
    edges = {x.variable: diagonals.edge(v, x, -1, columns) for x, columns in rolling}
    kept = {x.variable.argument for x in found.arrays if x.keeps_rows}
    starts = {x: value for x, value in v.tensors.items() if x in kept or not is_tensor(x)}

    def strip(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        rows = Span(b.index.mul(number, lanes), lanes)
        given = dict(zip(starts, carried, strict=False))
        by_row = v.along(lanes, found.reader.t.row, rows.start, 1)
        by_row.tensors.update(given)
        columns = fixed or domain.columns_of(by_row)
        own = diagonals.by_column(v, columns) if by_column is None else by_column
        above = dict(zip(edges, carried[len(starts) :], strict=True))
        return _strip(diagonals, by_row, own, rows, columns, given, above)

    results = control.loop(b, (0, domain.strips(v), 1), [*starts.values(), *edges.values()], strip)
    ends = v.tensors | dict(zip(starts, results, strict=False))
    last = Span(b.index.sub(v.index(found.reader.rows), 1), None)
    for (x, columns), edge in zip(rolling, results[len(starts) :], strict=True):
        row = tensor.extract_slice(b, edge, (Range(diagonals.padding, columns.size),))
        argument = x.variable.argument
        ends[argument] = tiles.write(v, row, ends[argument], x.place, last, columns)
    return list(ends.values())
