"""Reading the scalars of a nest, and the elements of its tensors, as terms.

A branch becomes a select. A read of what another cell has written becomes a neighbour. Any other
read is of a tensor as it was before the row began, so only true dependences order the cells.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.loops.wavefronts import LEAST_ROWS
from loopgrad.loops.wavefronts.placements import NO_FIXED_DISTANCE, Placement, Subscripts
from loopgrad.loops.wavefronts.scalars import Scalars
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Terms, Variable, difference, parts

_UNROLLED_TERMS = 9


class Reader:
    """The terms for the values of one nest.

    Code that runs once a row, such as `d[i, 0] = d[i - 1, 0] + 1`, is read as part of the cell that
    needs it. That cell's column is then known, and is passed as `at`.
    """

    def __init__(self, b: Builder, outer: ir.Operation, inner: ir.Operation, guards: bool) -> None:
        self.b, self.outer, self.inner, self.t = b, outer, inner, Terms()
        self.guards, self.scalars = guards, Scalars(self.t, guards)
        self._scalars: dict[tuple[ir.Value, Term | None], Term] = {}
        self._elements: dict[tuple[ir.Value, Subscripts, Term | None, Term], Term] = {}
        self._counters: dict[ir.Value, Term] = {}
        self._positive = {outer.operands[1], inner.operands[1]}
        """The trip counts. The nest is skewed only when those that it is given are positive."""
        self.placements: dict[Variable, Placement] = {}
        self.accumulators: dict[ir.Value, Term] = {}
        """The inner loop's arguments for the numbers that both loops carry, with their states."""
        self.first = self.t.number(0)
        """The column of the inner loop's first iteration."""
        self.rows, self.end = self.t.counter(None), self.t.counter(None)
        """The number of rows, and the column past the inner loop's last. `start_at` sets them."""
        self.has_row = self.is_active = self.t.true
        self.fixed_columns: set[Term] = set()
        """The columns that are written or read by code that runs once a row."""

    def start_at(self, first: Term) -> None:
        """Number the columns from `first`, and start to mask. Terms read before are not kept."""
        t, self.first = self.t, first
        self.rows = self.scalar(self.outer.operands[1])
        self.end = t.sum((1, first), (1, self.scalar(self.inner.operands[1])))
        self.has_row = t.compare("lt", t.row, self.rows)
        self.is_active = t.both(self.has_row, t.within(t.column, first, self.end))
        self._scalars.clear()
        self._elements.clear()

    def mask(self, block: ir.Block, at: Term | None = None) -> Term:
        """Whether a block of the nest runs for a cell."""
        t, op = self.t, block.owner.operation
        if op == self.inner:
            return self.is_active
        if op == self.outer:
            return t.both(self.has_row, t.true if at is None else t.compare("eq", t.column, at))
        if op.name == "scf.for":
            return self.mask(op.block, at)
        taken = self.scalar(op.operands[0], at)
        return t.both(self.mask(op.block, at), taken if block == walk.body(op) else t.negate(taken))

    def around(self, op: ir.Operation) -> Iterator[ir.Operation]:
        """The ops around one in the nest, but for the outer loop."""
        return itertools.takewhile(lambda x: x != self.outer, walk.enclosing(op))

    # Scalars.

    def scalar(self, value: ir.Value, at: Term | None = None) -> Term:
        if (value, at) not in self._scalars:
            is_inside = walk.is_inside(value, self.outer)
            self._scalars[value, at] = self._inside(value, at) if is_inside else self._given(value)
        return self._scalars[value, at]

    def index(self, x: Index, at: Term | None = None) -> Term:
        return self.t.number(x) if isinstance(x, int) else self.scalar(x, at)

    def _given(self, value: ir.Value) -> Term:
        t, op, element = self.t, walk.definer(value), element_of(value)
        if (known := self.b.known(value)) is not None:
            return t.number(known, element)
        if op is not None and element == INDEX:
            name, operands = op.name, walk.operands(op)
            if name == "arith.maxsi" and value in self._positive and self.b.known(operands[1]) == 0:
                return self.scalar(operands[0])
            if name in ("arith.addi", "arith.subi"):
                return self.scalars.apply(op, list(map(self.scalar, operands)), t.true)
            if name == "tensor.dim" and (axis := self.b.known(operands[1])) is not None:
                extent = tensor.extents(self.b, operands[0])[int(axis)]
                if isinstance(extent, int) or walk.definer(extent, "tensor.dim") is None:
                    return self.index(extent)
                value = extent
        return t.make("given", element, data=value)

    def _inside(self, value: ir.Value, at: Term | None) -> Term:
        t, op = self.t, walk.definer(value)
        if op is None:
            return self._argument(value)
        name, operands = op.name, walk.operands(op)
        if name == "scf.if":
            arms = (self.scalar(x, at) for x in _yielded(op, value.result_number))
            return t.select(self.scalar(operands[0], at), *arms)
        if name == "scf.for" and op != self.inner:
            return self._summed(op, value.result_number, at)
        if name == "tensor.dim" and (axis := self.b.known(operands[1])) is not None:
            return self.extent(operands[0], int(axis))
        if name == "diff.stop_gradient" and not self.guards:
            return self.scalar(operands[0], at)
        if name != "tensor.extract" and not traits.is_arithmetic(name):
            raise NotAWavefront("a row uses the last value of its inner loop")
        mask = self.mask(op.block, at)
        if name == "tensor.extract":
            subscripts = tuple(self.scalar(x, at) for x in operands[1:])
            read = self._unclamped if self.inner in self.around(op) else self.element
            return read(operands[0], subscripts, at, mask)
        return self.scalars.apply(op, [self.scalar(x, at) for x in operands], mask)

    def _argument(self, value: ir.Value) -> Term:
        t, is_outer = self.t, value.owner == walk.body(self.outer)
        if not is_outer and value.owner != walk.body(self.inner):
            if value not in self._counters:
                raise NotAWavefront("a loop in a cell is not a sum")
            return self._counters[value]
        if value.arg_number == 0:
            return t.row if is_outer else t.sum((1, t.column), (-1, self.first))
        if is_outer:
            raise NotAWavefront("a number passes from one row to the next")
        if value in self.accumulators:
            return self.accumulators[value]
        before = t.neighbour(Variable(value), 0, 1)
        start = self.scalar(self.inner.operands[value.arg_number + 2], self.first)
        return t.select(t.compare("eq", t.column, self.first), start, before)

    def _summed(self, loop: ir.Operation, number: int, at: Term | None) -> Term:
        """A result of a loop within a cell, such as the squared distance of two feature vectors."""
        t, block = self.t, walk.body(loop)
        lower, upper, step, *starts = (self.scalar(x, at) for x in walk.operands(loop))
        index, total = block.arguments[0], block.arguments[number + 1]
        update = walk.definer(walk.terminator(block).operands[number])
        if update is None or generic.KINDS.get(update.name) != "add" or update.operands[0] != total:
            raise NotAWavefront("a loop in a cell is not a sum")
        if (lower, step) != (t.number(0), t.number(1)):
            raise NotAWavefront("a loop in a cell has a step")
        counter = self._counters.setdefault(index, t.counter(upper))
        term = self.scalar(update.operands[1], at)
        return self._reduced("add", starts[number], term, [counter], loop.location)

    def _reduced(
        self, kind: str, start: Term, term: Term, counters: list[Term], location: ir.Location
    ) -> Term:
        if any(x.data.counters for x in counters):
            raise NotAWavefront("the length of a reduction varies")
        total = self.t.make("reduction", term.element, [term, *counters], kind, location)
        return self._combined(kind, start, total)

    def _combined(self, kind: str, start: Term, term: Term) -> Term:
        if start.name == "number" and start.data == generic.neutral(kind, term.element):
            return term
        return self.t.make(generic.combiner(kind, term.element), term.element, (start, term), ())

    # Tensors.

    def extent(self, value: ir.Value, axis: int) -> Term:
        op, size = walk.definer(value), shape_of(value)[axis]
        if size is not None or not walk.is_inside(value, self.outer):
            return self.index(tensor.extents(self.b, value)[axis])
        if op is None:
            return self.extent(value.owner.owner.operands[value.arg_number + 2], axis)
        if op == self.inner:
            return self.extent(op.operands[value.result_number + 3], axis)
        if op.name == "scf.if":
            one, other = (self.extent(x, axis) for x in _yielded(op, value.result_number))
            return self.t.select(self.scalar(op.operands[0]), one, other)
        if op.name in ("tensor.empty", "tensor.extract_slice"):
            return self.index(tensor.extents(self.b, value)[axis])
        if op.name == "linalg.generic":
            return self.extent(op.operands[-1], axis)
        return self.extent(op.operands[op.name in tensor.INSERTIONS], axis)

    def element(self, value: ir.Value, subscripts: Subscripts, at: Term | None, mask: Term) -> Term:
        key = value, subscripts, at, mask
        if key not in self._elements:
            self._elements[key] = self._element(*key)
        return self._elements[key]

    def _element(self, value: ir.Value, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, op = self.t, walk.definer(value)
        if (filler := tensor.filler(self.b, value)) is not None:
            return self.scalar(filler, at)
        if op is not None and op.name == "tensor.empty":
            return t.number(0, element_of(value))
        if not walk.is_inside(value, self.outer):
            return t.make("load", element_of(value), where, value)
        if op is None:
            return self._carried(value, where, at, mask)
        if op == self.inner:
            return self._after_row(value.result_number, where, at, mask)
        if op.name == "scf.if":
            taken = self.scalar(op.operands[0], at)
            masks = t.both(mask, taken), t.both(mask, t.negate(taken))
            arms = zip(_yielded(op, value.result_number), masks, strict=True)
            return t.select(taken, *(self.element(x, where, at, own) for x, own in arms))
        if op.name == "tensor.insert":
            return self._inserted(op, where, at, mask)
        if op.name == "tensor.insert_slice":
            return self._inserted_slice(op, where, at, mask)
        if op.name == "linalg.generic":
            return self._computed(op, where, at, mask)
        if op.name == "tensor.extract_slice":
            where = self._through(tensor.window_of(op), where, at)
        elif op.name == "diff.stop_gradient" and self.guards:
            raise NotAWavefront("a gradient is stopped inside it")
        return self.element(op.operands[0], where, at, mask)

    def _through(self, window: tensor.Window, where: Subscripts, at: Term | None) -> Subscripts:
        found, inside = [], iter(where)
        for start, size, step in window:
            if not isinstance(step := self.b.index.fold(step), int):
                raise NotAWavefront("a slice has a run-time step")
            moved = [] if size is None else [(step, next(inside))]
            found.append(self.t.sum((1, self.index(start, at)), *moved))
        return tuple(found)

    def _unclamped(self, value: ir.Value, where: Subscripts, at: Term | None, mask: Term) -> Term:
        """A cell's read. One such as `u[max(i - 1, 0), j]` is a choice among fixed distances."""
        t = self.t
        ranges = {t.row: (t.number(0), self.rows), t.column: (self.first, self.end)}
        for axis, index in enumerate(where):
            if (side := {"arith.maxsi": -1, "arith.minsi": 1}.get(index.name)) is None:
                continue
            limit, moving = sorted(index.operands, key=lambda x: bool(x.counters))
            ends = {
                x: t.shifted(ranges[x][1], -1) if side * factor > 0 else ranges[x][0]
                for x, factor in parts(moving)[0].items()
                if x in ranges and abs(factor) == 1
            }
            gap = difference(t.replaced(moving, ends), limit) if len(ends) == 1 else None
            if gap is not None and not limit.counters and 0 < side * gap < LEAST_ROWS:
                found = self._unclamped(
                    value, (*where[:axis], moving, *where[axis + 1 :]), at, mask
                )
                for back in (t.shifted(moving, -side * (k + 1)) for k in range(side * gap)):
                    own = self._unclamped(
                        value, (*where[:axis], back, *where[axis + 1 :]), at, mask
                    )
                    found = t.select(t.compare("eq", back, limit), own, found)
                return found
        return self.element(value, where, at, mask)

    def planes(self, argument: ir.Value) -> dict[Variable, Placement]:
        return {x: place for x, place in self.placements.items() if x.argument == argument}

    def locate(
        self, argument: ir.Value, where: Subscripts, at: Term | None
    ) -> tuple[Variable, int, int] | None:
        """The variable that has an element, and how far up and left. None if no earlier row has."""
        if not (planes := self.planes(argument)):
            raise NotAWavefront("a subscript or a bound depends on what it writes")
        for variable, place in planes.items():
            if found := place.distance(self.t, where, at or self.t.column):
                self.fixed_columns.update([self.t.shifted(at, -found[1])] if at else [])
                return variable, *found
        return None

    def _carried(self, value: ir.Value, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, (variable, up, left) = self.t, self.locate(value, where, at) or (None, 0, 0)
        if value.owner == walk.body(self.inner):
            if variable and up == 0 and left > 0:
                return t.neighbour(variable, 0, left)
            return self.element(self.inner.operands[value.arg_number + 2], where, at, mask)
        if variable and (place := self.placements[variable]).rows is None:
            # A ring's planes are numbered from the row's own, so they move by one in each row.
            turns = any(x.name == "ring" for x in place.subscripts)
            plane = (variable.plane + turns) % len(self.planes(value))
            return t.neighbour(Variable(value, plane), 1, left)
        if variable and up > 0:
            return t.neighbour(variable, up, left)
        is_rolling = any(place.rows is None for place in self.planes(value).values())
        if is_rolling or not any(t.row in x.counters for x in where):
            raise NotAWavefront(NO_FIXED_DISTANCE)
        return t.make("load", element_of(value), where, value)

    def _after_row(self, number: int, where: Subscripts, at: Term | None, mask: Term) -> Term:
        argument = walk.body(self.inner).arguments[number + 1]
        variable, up, left = self.locate(argument, where, at) or (None, 0, 0)
        if variable and up == 0 and left > 0:
            return self.t.neighbour(variable, 0, left)
        if up == 0 and left < 0:
            raise NotAWavefront("a row is read again after its inner loop")
        start = self.element(self.inner.operands[number + 3], where, at, mask)
        if variable is None or up:
            return start
        return self.t.select(self.is_active, self.written(variable), start)

    def written(self, variable: Variable) -> Term:
        """What an iteration of the inner loop leaves in a scalar, or in its element of a plane."""
        value = walk.terminator(walk.body(self.inner)).operands[variable.argument.arg_number - 1]
        if not is_tensor(value):
            return self.scalar(value)
        return self.element(value, self.placements[variable].subscripts, None, self.is_active)

    @property
    def iteration(self) -> list[Term]:
        """All that an iteration of the inner loop computes."""
        arguments = walk.arguments(walk.body(self.inner))[1:]
        return [
            self.written(x) for each in arguments for x in self.planes(each) or [Variable(each)]
        ]

    def _inserted(self, op: ir.Operation, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, (value, target, *indices) = self.t, walk.operands(op)
        hits, column = t.true, at
        for index, wanted in zip((self.scalar(x, at) for x in indices), where, strict=True):
            if gap := difference(index, wanted):
                return self.element(target, where, at, mask)
            if gap is None:
                hits = t.both(hits, t.compare("eq", wanted, index))
                sign = parts(wanted)[0].get(t.column, 0)
                solved = t.sum((1, t.column), (sign, index), (-sign, wanted))
                if at is None and abs(sign) == 1 and not solved.counters - {t.row}:
                    column = None if walk.is_inside(op.result, self.inner) else solved
        if hits is t.true:
            return self.scalar(value, at)
        return t.select(hits, self.scalar(value, column), self.element(target, where, at, mask))

    def _inserted_slice(
        self, op: ir.Operation, where: Subscripts, at: Term | None, mask: Term
    ) -> Term:
        t, hits, inside = self.t, self.t.true, []
        for (start, size, step), wanted in zip(tensor.window_of(op), where, strict=True):
            if self.index(step) is not t.number(1):
                raise NotAWavefront("it writes a slice with a step")
            gap = difference(wanted, self.index(start, at))
            if size is None and gap is not None:
                if gap:
                    return self.element(op.operands[1], where, at, mask)
                continue
            index = t.sum((1, wanted), (-1, self.index(start, at)))
            hits = t.both(hits, t.compare("ult", index, self.index(1 if size is None else size)))
            inside += [] if size is None else [index]
        part = self.element(op.operands[0], tuple(inside), at, t.both(mask, hits))
        return t.select(hits, part, self.element(op.operands[1], where, at, mask))

    def _is_fed(self, value: ir.Value) -> bool:
        """Whether a value is computed from a tensor that the nest carries."""
        seen, pending = {value}, [value]
        while pending:
            if walk.is_inside(value := pending.pop(), self.outer):
                if (op := walk.definer(value)) is None and is_tensor(value):
                    return True
                pending += (new := set(walk.reads(op) if op else ()) - seen)
                seen |= new
        return False

    def _computed(self, op: ir.Operation, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, parsed = self.t, generic.parse(self.b, op)
        work, kind = parsed.generic, parsed.generic.kind

        def read(value: ir.Value, access: affine.Access, point: Subscripts) -> Term:
            if not is_tensor(value):
                return self.scalar(value, at)
            place = (t.sum(*((f, point[d]) for d, f in x.terms), plus=x.offset) for x in access)
            return self.element(value, tuple(place), at, mask)

        def body(*point: Term) -> Term:
            local = {x: read(*y, point) for x, y in zip(parsed.arguments, work.inputs, strict=True)}
            for each in parsed.code:
                given = (x for x in walk.operands(each) if not is_tensor(x))
                operands = [local.get(x) or self.scalar(x, at) for x in given]
                if each.name == "linalg.index":
                    local[each.result] = point[each.attributes["dim"].value]
                elif each.name == "tensor.extract":
                    local[each.result] = self.element(each.operands[0], (*operands,), at, mask)
                elif traits.is_arithmetic(each.name):
                    local[each.result] = self.scalars.apply(each, operands, mask)
                else:
                    raise NotAWavefront(f"it holds {each.name}")
            return local.get(parsed.term) or self.scalar(parsed.term, at)

        if kind is None:
            return body(*where)
        if any(x.counters and x.name != "counter" for index in where for x in parts(index)[0]):
            raise NotAWavefront("a reduction would be repeated for each cell")
        start, sizes = read(work.init, affine.identity(work.rank), where), work.extents[work.rank :]
        # Taken two at a time, ties would not share a derivative evenly.
        if not dynamic(sizes) and math.prod(sizes) <= _UNROLLED_TERMS and self._is_fed(op.result):
            if kind == "add" or not self.guards:
                for point in itertools.product(*map(range, sizes)):
                    start = self._combined(kind, start, body(*where, *map(t.number, point)))
                return start
        counters = [t.counter(self.index(n)) for n in sizes]
        term = body(*where, *counters)
        term = term if kind == "add" else self.scalars.guard(term, mask)
        return self._reduced(kind, start, term, counters, op.location)


def _yielded(branch: ir.Operation, number: int) -> list[ir.Value]:
    return [walk.terminator(block).operands[number] for block in walk.blocks(branch)]
