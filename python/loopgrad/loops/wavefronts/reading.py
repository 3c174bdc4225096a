"""Reading the scalars of a nest, and the elements of its tensors, as terms.

A branch becomes a select. A read of what another cell has written becomes a neighbour. Any other
read is of a tensor as it was before the row began, so only true dependences order the cells.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Terms, difference, parts

Subscripts = tuple[Term, ...]

_PREDICATES = dict(enumerate(("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule")))


class Axis(NamedTuple):
    """An axis whose subscript is `sign * counter + offset`."""

    number: int
    sign: int
    offset: Term


@dataclass(frozen=True)
class Placement:
    """Where in a tensor the element of each cell is. A rolling row has no axis for the rows."""

    subscripts: Subscripts
    rows: Axis | None
    columns: Axis


def placement(t: Terms, subscripts: Subscripts) -> Placement | None:
    """None unless one axis steps with the columns, at most one with the rows, and no others."""
    axes: dict[Term, Axis] = {}
    for number, index in enumerate(subscripts):
        moving = {x: factor for x, factor in parts(index)[0].items() if x.counters}
        for counter, sign in moving.items():
            if len(moving) > 1 or counter not in t.cell or counter in axes or abs(sign) != 1:
                return None
            axes[counter] = Axis(number, sign, t.sum((1, index), (-sign, counter)))
    return Placement(subscripts, axes.get(t.row), axes[t.column]) if t.column in axes else None


class Reader:
    """The terms for the values of one nest.

    Code that runs once a row, such as `d[i, 0] = d[i - 1, 0] + 1`, is read as part of the cell that
    needs it. That cell's column is then known, and is passed as `at`.
    """

    def __init__(self, b: Builder, outer: ir.Operation, inner: ir.Operation, guards: bool) -> None:
        self.b, self.outer, self.inner, self.t = b, outer, inner, Terms()
        self.guards, self._forms = guards, Forms()
        self._guarded: dict[Term, Term] = {}
        """For a term, the mask outside which no derivative leaves it."""
        self._scalars: dict[tuple[ir.Value, Term | None], Term] = {}
        self._elements: dict[tuple[ir.Value, Subscripts, Term | None, Term], Term] = {}
        self._counters: dict[ir.Value, Term] = {}
        self._positive = {outer.operands[1], inner.operands[1]}
        """The trip counts. The nest is skewed only when those that it is given are positive."""
        self.placements: dict[ir.Value, Placement] = {}
        """By the block argument that carries a tensor."""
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
                return self._apply(op, list(map(self.scalar, operands)), t.true)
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
            return self.element(operands[0], subscripts, at, mask)
        return self._apply(op, [self.scalar(x, at) for x in operands], mask)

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
        before = t.neighbour(value, element_of(value), 0, 1)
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
        t, element = self.t, term.element
        if any(x.data.counters for x in counters):
            raise NotAWavefront("the length of a reduction varies")
        total = t.make("reduction", element, [term, *counters], kind, location)
        if start.name == "number" and start.data == generic.neutral(kind, element):
            return total
        return t.make(generic.combiner(kind, element), element, (start, total), ())

    def _apply(self, op: ir.Operation, operands: list[Term], mask: Term) -> Term:
        t, name, element = self.t, op.name, element_of(op.result)
        if name == "arith.constant":
            return t.number(op.attributes["value"].value, element)
        if name == "arith.select":
            # In `d[i - 1] if i > 0 else 0`, the subscript never counts from the end.
            test, _, index = operands
            wraps = test.data == "lt" and test.operands == (index, t.number(0))
            return (
                index if wraps and self.is_never(op.operands[0], True, op) else t.select(*operands)
            )
        if operands[0].element == INDEX and (found := self._on_indices(op, *operands)):
            return found
        attributes = tuple((key, op.attributes[key]) for key in op.attributes)
        if name in traits.INTEGER_DIVISIONS and not _is_positive_number(operands[1]):
            operands[1] = self._safe_divisor(operands[1], name, operands[0])
        is_guarded = self.guards and element.is_float and not _is_linear(name, operands)
        if is_guarded:
            operands = [self._guard(x, mask) for x in operands]
        made = t.make(name, element, operands, attributes, op.location)
        if is_guarded or all(self._is_guarded(x, mask) for x in operands):
            self._guarded[made] = mask
        return made

    def _on_indices(self, op: ir.Operation, x: Term, y: Term | None = None) -> Term | None:
        t, name = self.t, op.name
        if y is None:
            return None
        if name in ("arith.addi", "arith.subi"):
            return t.sum((1, x), (1 if name == "arith.addi" else -1, y))
        if name == "arith.muli" and "number" in (x.name, y.name):
            return t.sum((x.data, y) if x.name == "number" else (y.data, x))
        if name == "arith.cmpi" and op.attributes["predicate"].value in _PREDICATES:
            return t.compare(_PREDICATES[op.attributes["predicate"].value], x, y)
        return None

    def is_never(self, test: ir.Value, outcome: bool, op: ir.Operation) -> bool:
        """Whether the loops and branches around an op rule out one outcome of a test."""
        return not self._forms.is_possible(op, self._forms.condition(test, outcome))

    def _safe_divisor(self, divisor: Term, name: str, dividend: Term) -> Term:
        """1 where a division would trap. The loop does not get there, or fails a check first."""
        t, element = self.t, divisor.element
        traps = t.compare("eq", divisor, t.number(0, element))
        if name.endswith("si"):
            is_least = t.compare("eq", dividend, t.number(element.lowest, element))
            traps = t.either(
                traps, t.both(is_least, t.compare("eq", divisor, t.number(-1, element)))
            )
        return t.select(traps, t.number(1, element), divisor)

    def _is_guarded(self, x: Term, mask: Term) -> bool:
        return x.name == "number" or not x.element.is_float or self._guarded.get(x) is mask

    def _guard(self, x: Term, mask: Term) -> Term:
        """An operand that is constant where its op does not run, so that 0 * inf goes nowhere."""
        if self._is_guarded(x, mask):
            return x
        return self.t.make("guard", x.element, (mask, x))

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

    def distance(
        self, place: Placement, where: Subscripts, at: Term | None
    ) -> tuple[int, int] | None:
        """How far up and left an element is. None if it is in no cell of this or an earlier row."""
        t, own = self.t, place.subscripts
        if at is not None:
            own = tuple(t.replaced(x, {t.column: at}) for x in own)
        gaps: list[int | None] = [difference(x, y) for x, y in zip(own, where, strict=True)]
        up, left = (
            0 if axis is None else _times(axis.sign, gaps[axis.number])
            for axis in (place.rows, place.columns)
        )
        others = (gap for gap, x in zip(gaps, place.subscripts, strict=True) if not x.counters)
        if any(others) or (up is not None and up < 0):
            return None
        if up is None or left is None or None in gaps:
            raise NotAWavefront("it reads an element at no fixed distance from the one it writes")
        if at is not None:
            self.fixed_columns.add(t.shifted(at, -left))
        return up, left

    def _carried(self, value: ir.Value, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, element, place = self.t, element_of(value), self.placements.get(value)
        if place is None:
            raise NotAWavefront("a subscript or a bound depends on what it writes")
        up, left = self.distance(place, where, at) or (-1, 0)
        if value.owner == walk.body(self.inner):
            if up == 0 and left > 0:
                return t.neighbour(value, element, 0, left)
            return self.element(self.inner.operands[value.arg_number + 2], where, at, mask)
        if place.rows is None or up > 0:
            return t.neighbour(value, element, up or 1, left)
        if not any(t.row in x.counters for x in where):
            raise NotAWavefront("it reads an element at no fixed distance from the one it writes")
        return t.make("load", element, where, value)

    def _after_row(self, number: int, where: Subscripts, at: Term | None, mask: Term) -> Term:
        argument = walk.body(self.inner).arguments[number + 1]
        up, left = self.distance(self.placements[argument], where, at) or (-1, 0)
        if up == 0 and left > 0:
            return self.t.neighbour(argument, element_of(argument), 0, left)
        if up == 0 and left < 0:
            raise NotAWavefront("a row is read again after its inner loop")
        start = self.element(self.inner.operands[number + 3], where, at, mask)
        return start if up else self.t.select(self.is_active, self.written(argument), start)

    def written(self, argument: ir.Value) -> Term:
        """What an iteration of the inner loop leaves in a scalar, or in its element of a tensor."""
        value = walk.terminator(walk.body(self.inner)).operands[argument.arg_number - 1]
        if not is_tensor(value):
            return self.scalar(value)
        return self.element(value, self.placements[argument].subscripts, None, self.is_active)

    @property
    def iteration(self) -> list[Term]:
        """All that an iteration of the inner loop computes."""
        return list(map(self.written, walk.arguments(walk.body(self.inner))[1:]))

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
            index = t.sum((1, wanted), (-1, self.index(start, at)))
            hits = t.both(hits, t.compare("ult", index, self.index(1 if size is None else size)))
            inside += [] if size is None else [index]
        part = self.element(op.operands[0], tuple(inside), at, t.both(mask, hits))
        return t.select(hits, part, self.element(op.operands[1], where, at, mask))

    def _computed(self, op: ir.Operation, where: Subscripts, at: Term | None, mask: Term) -> Term:
        t, parsed = self.t, generic.parse(self.b, op)
        work = parsed.generic
        counters = [t.counter(self.index(n)) for n in work.extents[work.rank :]]
        point = [*where, *counters]

        def read(value: ir.Value, access: affine.Access) -> Term:
            if not is_tensor(value):
                return self.scalar(value, at)
            place = (t.sum(*((f, point[d]) for d, f in x.terms), plus=x.offset) for x in access)
            return self.element(value, tuple(place), at, mask)

        local = {x: read(*each) for x, each in zip(parsed.arguments, work.inputs, strict=True)}

        def known(values: Sequence[ir.Value]) -> list[Term]:
            return [local.get(x) or self.scalar(x, at) for x in values]

        for each in parsed.code:
            operands = walk.operands(each)
            if each.name == "linalg.index":
                local[each.result] = point[each.attributes["dim"].value]
            elif each.name == "tensor.extract":
                local[each.result] = self.element(operands[0], (*known(operands[1:]),), at, mask)
            elif traits.is_arithmetic(each.name):
                local[each.result] = self._apply(each, known(operands), mask)
            else:
                raise NotAWavefront(f"it holds {each.name}")
        (term,) = known([parsed.term])
        if work.kind is None:
            return term
        if any(x.counters and x.name != "counter" for index in where for x in parts(index)[0]):
            raise NotAWavefront("a reduction would be repeated for each cell")
        if self.guards and work.kind != "add":
            term = self._guard(term, mask)
        start = read(work.init, affine.identity(work.rank))
        return self._reduced(work.kind, start, term, counters, op.location)


def _yielded(branch: ir.Operation, number: int) -> list[ir.Value]:
    return [walk.terminator(block).operands[number] for block in walk.blocks(branch)]


def _times(sign: int, gap: int | None) -> int | None:
    return None if gap is None else sign * gap


def _is_positive_number(x: Term) -> bool:
    return x.name == "number" and x.element != BOOL and bool(x.data > 0)


def _is_linear(name: str, operands: Sequence[Term]) -> bool:
    """Whether an op's derivatives are finite constants, so that a zero stays zero through it."""
    factors = {"arith.mulf": operands, "arith.divf": operands[1:]}.get(name, ())
    return traits.is_linear(name) or any(
        x.name == "number" and 0 < abs(x.data) < float("inf") for x in factors
    )
