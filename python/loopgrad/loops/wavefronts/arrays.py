"""The tensors that a nest carries: tables, and rolling rows that each row replaces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from mlir import ir

from loopgrad.ir import tensor, walk
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.loops.wavefronts.placements import Placement, placement
from loopgrad.loops.wavefronts.reading import Reader
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Variable, difference, parts

_MAX_PLANES = 4
_SEVERAL = "a cell writes more than its own element of an array"


@dataclass
class Array:
    """One plane of a tensor that the outer loop carries."""

    variable: Variable
    place: Placement
    keeps_rows: bool
    """Whether any row but the last is needed."""

    @property
    def following(self) -> ir.Value:
        """The tensor after a row."""
        argument = self.variable.argument
        return walk.terminator(argument.owner).operands[argument.arg_number - 1]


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


def carries(loop: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
    """Each carried value's start, block argument and next value."""
    block = walk.body(loop)
    following = walk.operands(walk.terminator(block))
    return zip(walk.operands(loop)[3:], walk.arguments(block)[1:], following, strict=True)


def _subscripts(reader: Reader, write: ir.Operation) -> tuple[Term, ...]:
    return tuple(map(reader.scalar, walk.operands(write)[2:]))


def place_cells(reader: Reader) -> None:
    """Number the columns so that a column's subscripts are the same in every row."""
    t, writes = reader.t, {}
    for _, argument, following in carries(reader.inner):
        if is_tensor(argument):
            if not (found := _writes(following, argument)):
                raise NotAWavefront(_SEVERAL)
            writes[argument] = found
    first = t.number(0)
    for index in _subscripts(reader, next(iter(writes.values()))[0]):
        atoms = parts(index)[0]
        if sign := atoms.pop(t.column, 0):
            first = t.sum(*((sign * factor, x) for x, factor in atoms.items() if x.counters))
    if t.column in first.counters:
        raise NotAWavefront
    reader.start_at(first)
    for argument, found in writes.items():
        for plane, where in enumerate(dict.fromkeys(_subscripts(reader, x) for x in found)):
            place = placement(t, where)
            if place is None:
                raise NotAWavefront
            if not all(_are_planes(place, other) for other in reader.planes(argument).values()):
                raise NotAWavefront(_SEVERAL)
            reader.placements[Variable(argument, plane)] = place


def _are_planes(one: Placement, other: Placement) -> bool:
    """Whether two placements differ by constants, and only in the axes that choose a plane."""
    gaps = list(map(difference, one.subscripts, other.subscripts))
    return None not in gaps and {k for k, gap in enumerate(gaps) if gap} <= set(one.others)


def _table_planes(reader: Reader, argument: ir.Value, following: ir.Value) -> list[Placement]:
    """Those of the inner loop's tensor that a table passes through."""
    inner = zip(carries(reader.inner), walk.results(reader.inner), strict=True)
    for (start, own, _), result in inner:
        if is_tensor(own) and None not in (_writes(start, argument), _writes(following, result)):
            return [place for place in reader.planes(own).values() if place.rows]
    return []


def _rolling_planes(reader: Reader, argument: ir.Value) -> list[Placement]:
    """All of a tensor that has no axis for the rows. Its cells are those of the first like it."""
    t, shape = reader.t, shape_of(argument)
    rolling = [x for x in reader.placements.values() if x.rows is None]
    like = next((x for x in rolling if len(x.subscripts) == len(shape)), None)
    if like is None or not like.others:
        return [like] if like else []
    axis, *more = like.others
    chosen, count = like.subscripts[axis], shape[axis]
    if more or count is None or count > _MAX_PLANES:
        return []
    if chosen.name == "ring":
        planes = [t.ring(k, count) for k in range(count)] if chosen.data[1] == count else []
    else:
        planes = list(map(t.number, range(count)))
    where = ((*like.subscripts[:axis], x, *like.subscripts[axis + 1 :]) for x in planes)
    return [replace(like, subscripts=each) for each in where]


def _check_row_writes(reader: Reader, argument: ir.Value, following: ir.Value) -> None:
    """Outside its inner loop, a row may write only to its own cells."""
    t, (axis, sign, offset) = reader.t, reader.placements[Variable(argument)].columns
    for write in (op for op in _writes(following, argument) or () if op != reader.inner):
        where = _subscripts(reader, write)
        found = reader.locate(argument, where, t.sum((sign, where[axis]), (-sign, offset)))
        if found is None or found[1:] != (0, 0):
            raise NotAWavefront("a row writes to another row of the table")


def find(reader: Reader) -> list[Array]:
    """Place the tensors that the outer loop carries, once the inner loop's have their places."""
    found = []
    for start, argument, following in carries(reader.outer):
        if is_tensor(argument):
            planes = _table_planes(reader, argument, following) or _rolling_planes(reader, argument)
            if not planes:
                raise NotAWavefront("an array is changed other than by writing its cells")
            own = {Variable(argument, k): place for k, place in enumerate(planes)}
            reader.placements.update(own)
            found += [Array(x, place, place.rows is not None) for x, place in own.items()]
            axis = planes[0].columns.number
            if planes[0].rows:
                _check_row_writes(reader, argument, following)
            elif reader.extent(start, axis) is not reader.extent(following, axis):
                raise NotAWavefront("a rolling row changes its length")
    return found


def is_read_in_last_row(reader: Reader, result: ir.Value, place: Placement) -> bool:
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
