"""A nest of two loops as a system of uniform recurrences.

Each variable has a value in every cell (row, column), which a term defines from its neighbours. A
table's or a rolling row's variable is defined beside the inner loop's range too, by what the tensor
holds there. So the boundary needs no treatment of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from loopgrad.ir import tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.loops.wavefronts import LEAST_ROWS, accumulators, checks
from loopgrad.loops.wavefronts.accumulators import Accumulators
from loopgrad.loops.wavefronts.checks import Checks
from loopgrad.loops.wavefronts.reading import Placement, Reader, placement
from loopgrad.loops.wavefronts.terms import (
    Neighbour,
    NotAWavefront,
    Term,
    difference,
    neighbours,
    parts,
    under,
)

_READABLE = (
    *(
        f"tensor.{name}"
        for name in "extract extract_slice insert insert_slice empty dim cast".split()
    ),
    *(
        "scf.for",
        "scf.if",
        "scf.yield",
        "cf.assert",
        "linalg.generic",
        "linalg.index",
        "linalg.yield",
    ),
    "diff.stop_gradient",
)
# The diagonals that a step needs are all kept in registers.
_MAX_DISTANCE = LEAST_ROWS - 1


@dataclass
class Array:
    """A tensor that the outer loop carries: a table, or a rolling row."""

    variable: ir.Value
    place: Placement
    keeps_rows: bool
    """Whether any row but the last is needed."""


@dataclass
class Recurrence:
    reader: Reader
    arrays: list[Array]
    definitions: dict[ir.Value, Term]
    """Of the arrays, and of the inner loop's values that a neighbour reads."""
    accumulators: Accumulators
    checks: Checks
    margins: tuple[int, int] | None
    """How many columns matter on each side of the inner loop's range. None if all of them do."""

    @property
    def terms(self) -> list[Term]:
        failures = (fails for _, fails in self.checks.failures)
        return [*self.definitions.values(), *self.accumulators.updates.values(), *failures]

    @property
    def is_ragged(self) -> bool:
        """Whether the inner loop's range varies with the row."""
        return bool(self.reader.first.counters or self.reader.end.counters)

    @property
    def skew(self) -> int:
        """How many cells each row must be behind the one above it."""
        above = (x for x in neighbours(self.terms) if x.up)
        return max([1, *(-((x.left - 1) // x.up) for x in above)])


def _writes(value: ir.Value, start: ir.Value) -> list[ir.Operation] | None:
    """The insertions and loops that lead from `start` to a tensor. None if other ops do too."""
    found, pending, seen = [], [value], {value, start}
    while pending:
        if (value := pending.pop()) == start:
            continue
        op = walk.definer(value)
        if op is None or op.name not in ("tensor.insert", "scf.if", "scf.for"):
            return None
        if op.name == "scf.if":
            sources = [walk.terminator(x).operands[value.result_number] for x in walk.blocks(op)]
        else:
            found.append(op)
            sources = [op.operands[1 if op.name == "tensor.insert" else value.result_number + 3]]
        pending += [x for x in dict.fromkeys(sources) if x not in seen]
        seen.update(sources)
    return found


def _carries(loop: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
    """Each carried value's start, block argument and next value."""
    block = walk.body(loop)
    following = walk.operands(walk.terminator(block))
    return zip(walk.operands(loop)[3:], walk.arguments(block)[1:], following, strict=True)


def _subscripts(reader: Reader, write: ir.Operation) -> tuple[Term, ...]:
    return tuple(map(reader.scalar, walk.operands(write)[2:]))


def _place_cells(reader: Reader) -> None:
    """Number the columns so that a column's subscripts are the same in every row."""
    t, writes = reader.t, {}
    for _, argument, following in _carries(reader.inner):
        if is_tensor(argument):
            if not (found := _writes(following, argument)):
                raise NotAWavefront("a cell writes more than one element of an array")
            writes[argument] = found
    first = t.number(0)
    for index in _subscripts(reader, next(iter(writes.values()))[0]):
        atoms = parts(index)[0]
        if sign := atoms.pop(t.column, 0):
            first = t.sum(*((sign * factor, x) for x, factor in atoms.items() if x.counters))
    if t.column in first.counters:
        raise NotAWavefront("the element that a cell writes does not step with the inner loop")
    reader.start_at(first)
    for argument, found in writes.items():
        subscripts, *others = {_subscripts(reader, write) for write in found}
        if others:
            raise NotAWavefront("a cell writes more than one element of an array")
        place = placement(t, subscripts)
        if place is None or (place.rows is None and len(subscripts) > 1):
            raise NotAWavefront("the element that a cell writes does not step with the loops")
        reader.placements[argument] = place


def _place_table(reader: Reader, argument: ir.Value, following: ir.Value) -> Placement:
    t, writes = reader.t, _writes(following, argument) or []
    owners = (
        own
        for (start, own, _), result in zip(
            _carries(reader.inner), walk.results(reader.inner), strict=True
        )
        if is_tensor(own) and None not in (_writes(start, argument), _writes(following, result))
    )
    place = reader.placements.get(next(owners, None))
    if place is None or place.rows is None or not writes:
        raise NotAWavefront("a table is changed other than by writing its cells")
    for write in (op for op in writes if op != reader.inner):
        own, (axis, sign, offset) = _subscripts(reader, write), place.columns
        column = t.sum((sign, own[axis]), (-sign, offset))
        if reader.distance(place, own, column) != (0, 0):
            raise NotAWavefront("a row writes to another row of the table")
    return place


def _is_read_in_last_row(reader: Reader, result: ir.Value, place: Placement) -> bool:
    """Whether nothing else of a table is used after the nest."""
    t, rows = reader.t, place.rows
    assert rows is not None
    last = t.sum((rows.sign, t.shifted(reader.rows, -1)), (1, rows.offset))

    def stays_there(user: ir.Operation) -> bool:
        if user.name == "tensor.extract_slice":
            start, size, _ = tensor.window_of(user)[rows.number]
            return size is None and reader.index(start) is last
        if user.name == "tensor.extract":
            return reader.scalar(user.operands[rows.number + 1]) is last
        return bool(user.name == "tensor.dim")

    return all(stays_there(user) for user, _ in walk.uses(result))


def _arrays(reader: Reader) -> list[Array]:
    found = []
    rolling = next((x for x in reader.placements.values() if x.rows is None), None)
    if any(x.rows is None and x != rolling for x in reader.placements.values()):
        raise NotAWavefront("its rolling rows are written at different places")
    for start, argument, following in _carries(reader.outer):
        if not is_tensor(argument):
            continue
        if len(shape_of(argument)) == 1 and rolling is not None:
            if reader.extent(start, 0) is not reader.extent(following, 0):
                raise NotAWavefront("a rolling row changes its length")
            place = rolling
        else:
            place = _place_table(reader, argument, following)
        reader.placements[argument] = place
        found.append(Array(argument, place, place.rows is not None))
    return found


def _find_accumulators(reader: Reader) -> None:
    results = walk.results(reader.inner)
    for _, argument, following in _carries(reader.outer):
        if not is_tensor(argument):
            number = results.index(following) if following in results else None
            if number is None or reader.inner.operands[number + 3] != argument:
                raise NotAWavefront("a number passes from one row to the next")
            if len(walk.uses(argument)) > 1:
                raise NotAWavefront("a row reads a number that passes through every cell")
            own = walk.body(reader.inner).arguments[number + 1]
            reader.accumulators[own] = reader.t.state(element_of(own))


def _own_element(reader: Reader, array: Array) -> Term:
    t, place = reader.t, array.place
    following = walk.terminator(walk.body(reader.outer)).operands[array.variable.arg_number - 1]
    axis = place.columns.number
    exists = t.compare("ult", place.subscripts[axis], reader.extent(array.variable, axis))
    return reader.element(following, place.subscripts, None, t.both(reader.has_row, exists))


def _define(reader: Reader, definitions: dict[ir.Value, Term], others: list[Term]) -> None:
    """Add the inner loop's values that are read as neighbours."""
    while wanted := [
        x.variable
        for x in neighbours([*definitions.values(), *others])
        if x.variable not in definitions
    ]:
        for variable in wanted:
            if is_tensor(variable):
                result = reader.inner.results[variable.arg_number - 1]
                where = reader.placements[variable].subscripts
                definitions[variable] = reader.element(result, where, None, reader.has_row)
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
    reader, t, variable = found.reader, found.reader.t, array.variable
    following = walk.terminator(walk.body(reader.outer)).operands[variable.arg_number - 1]
    old = found.definitions[variable]
    if walk.definer(following) != reader.inner or old.operands[:1] != (reader.is_active,):
        return
    start, margin = reader.inner.operands[following.result_number + 3], None
    columns = [t.shifted(reader.first, -1 - k) for k in range(left)]
    for column in [*columns, *(t.shifted(reader.end, k) for k in range(right))]:
        where = tuple(t.replaced(x, {t.column: column}) for x in array.place.subscripts)
        value = reader.element(start, where, column, reader.mask(reader.inner.block, column))
        margin = t.select(t.compare("eq", t.column, column), value, margin or value)
    new = t.select(reader.is_active, old.operands[1], margin or old.operands[1])
    found.definitions.update({x: new for x, term in found.definitions.items() if term is old})


def _trim_tables(found: Recurrence, left: int, right: int) -> None:
    reader, read = found.reader, neighbours(found.terms)
    cells = under(reader.iteration)
    loaded = {x.data for x in cells if x.name == "load" and x.counters >= reader.t.cell}
    for array in found.arrays:
        if array.variable not in loaded:
            _read_only_margins(found, array, left, right)
        if all(x.up <= 1 for x in read if x.variable == array.variable):
            result = reader.outer.results[array.variable.arg_number - 1]
            array.keeps_rows = not _is_read_in_last_row(reader, result, array.place)


def recognize(b: Builder, outer: ir.Operation, inner: ir.Operation, guards: bool) -> Recurrence:
    """With `guards`, the cells and the branches that do not run add nothing to a derivative."""
    for op in walk.nested(walk.body(outer)):
        if op.name not in _READABLE and not traits.is_arithmetic(op.name):
            raise NotAWavefront("it holds a `while`, a call or output")
    carried = [*walk.results(outer), *walk.results(inner)]
    if any(info(x).kind not in ("scalar", "tensor") for x in carried):
        raise NotAWavefront("it carries a tape")
    reader = Reader(b, outer, inner, guards)
    _find_accumulators(reader)
    _place_cells(reader)
    arrays = _arrays(reader)
    definitions = {array.variable: _own_element(reader, array) for array in arrays}
    tests = checks.find(reader)
    failures = [fails for _, fails in tests.failures]
    updates = list(map(reader.written, reader.accumulators))
    _define(reader, definitions, [*failures, *updates])
    read = neighbours([*definitions.values(), *failures, *updates])
    if not any(x.up for x in read) or all(x.up for x in read):
        raise NotAWavefront  # One of the loops is independent.
    if any(max(x.up, abs(x.left)) > _MAX_DISTANCE for x in read):
        raise NotAWavefront("it reads an element far from the one it writes")
    totals = accumulators.recognize(reader, [*definitions.values(), *failures])
    found = Recurrence(reader, arrays, definitions, totals, tests, None)
    found.margins = _margins(found, neighbours(found.terms))
    if found.margins is not None and not found.is_ragged:
        _trim_tables(found, *found.margins)
    return found
