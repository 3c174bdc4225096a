"""A nest of two loops as a system of uniform recurrences.

Each variable has a value in every cell (row, column), which a term defines from its neighbours. A
table's or a rolling row's variable is defined beside the inner loop's range too, by what the tensor
holds there. So the boundary needs no treatment of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import ceil_div
from loopgrad.ir.types import element_of, is_tape, is_tensor
from loopgrad.loops.wavefronts import LEAST_ROWS, accumulators, arrays, checks
from loopgrad.loops.wavefronts.accumulators import Accumulators
from loopgrad.loops.wavefronts.arrays import Array
from loopgrad.loops.wavefronts.checks import Checks
from loopgrad.loops.wavefronts.placements import NO_FIXED_DISTANCE
from loopgrad.loops.wavefronts.reading import Reader
from loopgrad.loops.wavefronts.terms import (
    Neighbour,
    NotAWavefront,
    Term,
    Variable,
    difference,
    neighbours,
    under,
)

_READABLE = {
    *"tensor.extract tensor.extract_slice tensor.insert tensor.insert_slice tensor.empty".split(),
    *"tensor.dim tensor.cast scf.for scf.if scf.yield cf.assert diff.stop_gradient".split(),
    *"linalg.generic linalg.index linalg.yield".split(),
}
# These bound the depth of recursion in reading a nest.
_MAX_OPS, _MAX_ROW_OPS = 600, 150
# The diagonals that a step needs are all kept in registers.
_MAX_DISTANCE = LEAST_ROWS - 1


@dataclass
class Recurrence:
    reader: Reader
    arrays: list[Array]
    definitions: dict[Variable, Term]
    """Of the arrays, and of the inner loop's values that a neighbour reads."""
    accumulators: Accumulators
    checks: Checks
    margins: tuple[int, int] | None
    """How many columns matter on each side of the inner loop's range. None if all of them do."""
    skew: int = 1
    """How many cells each row is behind the one above it."""

    @property
    def terms(self) -> list[Term]:
        failures = (fails for _, fails in self.checks.failures)
        return [*self.definitions.values(), *self.accumulators.updates.values(), *failures]

    @property
    def is_ragged(self) -> bool:
        """Whether the inner loop's range varies with the row."""
        return bool(self.reader.first.counters or self.reader.end.counters)

    def _old_reads(self) -> Iterator[tuple[int, int]]:
        """How far down and right the cells read what later ones overwrite."""
        t = self.reader.t
        for load in (x for x in under(self.terms) if x.name == "load" and t.column in x.counters):
            for place in self.reader.planes(load.data).values():
                gaps = list(map(difference, load.operands, place.subscripts))
                if place.rows is None or any(gaps[number] for number in place.others):
                    continue
                down, right = (x.sign * (gaps[x.number] or 0) for x in (place.rows, place.columns))
                if None in gaps or right < -down * _MAX_DISTANCE:
                    raise NotAWavefront(NO_FIXED_DISTANCE)
                yield down, right

    def least_skew(self) -> int:
        """A cell comes after those that it reads new, and no later than those it reads old."""
        flows = (ceil_div(1 - x.left, x.up) for x in neighbours(self.terms) if x.up)
        return max(
            [1, *flows, *(ceil_div(-right, down) for down, right in self._old_reads() if down)]
        )


def _find_accumulators(reader: Reader) -> None:
    results = walk.results(reader.inner)
    for _, argument, following in arrays.carries(reader.outer):
        if not is_tensor(argument):
            number = results.index(following) if following in results else None
            if number is None or reader.inner.operands[number + 3] != argument:
                raise NotAWavefront("a number passes from one row to the next")
            if len(walk.uses(argument)) > 1:
                raise NotAWavefront("a row reads a number that passes through every cell")
            own = walk.body(reader.inner).arguments[number + 1]
            reader.accumulators[own] = reader.t.state(element_of(own))


def _own_element(reader: Reader, array: Array) -> Term:
    t, where, axis = reader.t, array.place.subscripts, array.place.columns.number
    exists = t.compare("ult", where[axis], reader.extent(array.variable.argument, axis))
    return reader.element(array.following, where, None, t.both(reader.has_row, exists))


def _define(reader: Reader, definitions: dict[Variable, Term], others: list[Term]) -> None:
    """Add the inner loop's values that are read as neighbours."""
    while wanted := [
        x.variable
        for x in neighbours([*definitions.values(), *others])
        if x.variable not in definitions
    ]:
        for variable in wanted:
            if place := reader.placements.get(variable):
                result = reader.inner.results[variable.argument.arg_number - 1]
                definitions[variable] = reader.element(
                    result, place.subscripts, None, reader.has_row
                )
            else:
                definitions[variable] = reader.written(variable)


def _margins(found: Recurrence, read: list[Neighbour]) -> tuple[int, int] | None:
    reader = found.reader
    if not all(array.place.rows for array in found.arrays):
        return None
    left, right = (max([0, *(sign * x.left for x in read)]) for sign in (1, -1))
    for column in reader.fixed_columns:
        before, after = difference(reader.first, column), difference(column, reader.end)
        if before is not None and 0 <= before <= _MAX_DISTANCE:
            left = max(left, before)
        elif after is not None and -1 <= after < _MAX_DISTANCE:
            right = max(right, after + 1)
        else:
            return None
    return None if found.is_ragged and reader.fixed_columns else (left, right)


def _read_only_margins(found: Recurrence, array: Array, left: int, right: int) -> None:
    """Define a table beside the cells by loads of those few columns, and not of whole rows."""
    reader, t, following = found.reader, found.reader.t, array.following
    old = found.definitions[array.variable]
    if walk.definer(following) != reader.inner or old.operands[:1] != (reader.is_active,):
        return
    start, margin = reader.inner.operands[following.result_number + 3], None
    columns = [t.shifted(reader.first, -1 - k) for k in range(left)]
    for column in [*columns, *(t.shifted(reader.end, k) for k in range(right))]:
        where = array.place.in_column(t, column)
        value = reader.element(start, where, column, reader.mask(reader.inner.block, column))
        margin = t.select(t.compare("eq", t.column, column), value, margin or value)
    new = t.select(reader.is_active, old.operands[1], margin or old.operands[1])
    found.definitions.update({x: new for x, term in found.definitions.items() if term is old})


def _trim_tables(found: Recurrence, left: int, right: int) -> None:
    reader, read = found.reader, neighbours(found.terms)
    cells = under(reader.iteration)
    loaded = {x.data for x in cells if x.name == "load" and x.counters >= reader.t.cell}
    for array in found.arrays:
        if array.variable.argument not in loaded:
            _read_only_margins(found, array, left, right)
        if all(x.up <= 1 for x in read if x.variable == array.variable):
            result = reader.outer.results[array.variable.argument.arg_number - 1]
            array.keeps_rows = not arrays.is_read_in_last_row(reader, result, array.place)


def _check_ops(outer: ir.Operation, inner: ir.Operation) -> None:
    code = list(walk.nested(walk.body(outer)))
    if any(op.name not in _READABLE and not traits.is_arithmetic(op.name) for op in code):
        raise NotAWavefront("it holds a `while`, a call or output")
    if any(map(is_tape, [*walk.results(outer), *walk.results(inner)])):
        raise NotAWavefront("it carries a tape")
    if len(code) > min(_MAX_OPS, _MAX_ROW_OPS + len(list(walk.nested(walk.body(inner))))):
        raise NotAWavefront("its body is too long")


def _read_in_order(reader: Reader, block: ir.Block) -> None:
    """Read a cell's arithmetic, so that each finds its operands read."""
    for op in walk.ops(block):
        for arm in walk.blocks(op) if op.name == "scf.if" else ():
            _read_in_order(reader, arm)
        if traits.is_arithmetic(op.name):
            reader.scalar(op.result)


def recognize(b: Builder, outer: ir.Operation, inner: ir.Operation, guards: bool) -> Recurrence:
    """With `guards`, the cells and the branches that do not run add nothing to a derivative."""
    _check_ops(outer, inner)
    reader = Reader(b, outer, inner, guards)
    _find_accumulators(reader)
    arrays.place_cells(reader)
    carried = arrays.find(reader)
    _read_in_order(reader, walk.body(inner))
    definitions = {array.variable: _own_element(reader, array) for array in carried}
    tests = checks.find(reader)
    failures = [fails for _, fails in tests.failures]
    updates = [reader.written(Variable(x)) for x in reader.accumulators]
    _define(reader, definitions, [*failures, *updates])
    read = neighbours([*definitions.values(), *failures, *updates])
    if not any(x.up for x in read) or all(x.up for x in read):
        raise NotAWavefront  # One of the loops is independent.
    if any(max(x.up, abs(x.left)) > _MAX_DISTANCE for x in read):
        raise NotAWavefront("it reads an element far from the one it writes")
    totals = accumulators.recognize(reader, [*definitions.values(), *failures])
    found = Recurrence(reader, carried, definitions, totals, tests, None)
    found.skew, found.margins = found.least_skew(), _margins(found, neighbours(found.terms))
    if found.margins is not None and not found.is_ragged:
        _trim_tables(found, *found.margins)
    return found
