"""The pass that keeps sorting and searching on the device."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.passes import Pass, option
from loopgrad.ir.types import shape_of
from loopgrad.ops import creation, ordering, reduce, scalar


def _at(b: Builder, matrix: ir.Value, at: generic.Position, place: ir.Value) -> ir.Value:
    return tensor.extract(b, matrix, [at(0), b.convert(place, INDEX)])


def _exchanged(b: Builder, keys: ir.Value, order: ir.Value, flip: ir.Value) -> ir.Value:
    """One step of the network: order each place `i` with the place `i ^ flip`, if there is one."""
    extents = tensor.extents(b, keys)

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        (own, bits, length), place = elements, b.index.value(at(1))
        partner = b.arith("xori", place, bits)
        partner = b.select(b.compare("lt", partner, length), partner, place)
        other = _at(b, order, at, partner)
        x, y = _at(b, keys, at, own), _at(b, keys, at, other)
        is_tied = b.either(b.compare("eq", x, y), b.both(scalar.isnan(b, x), scalar.isnan(b, y)))
        is_lower = b.either(b.compare("lt", x, y), scalar.isnan(b, y))
        is_first = b.select(is_tied, b.compare("lt", own, other), is_lower)
        return b.select(b.arith("xori", is_first, b.compare("lt", place, partner)), other, own)

    inputs = [(order, affine.identity(2)), (flip, ()), (b.index.value(extents[1]), ())]
    return generic.emit(b, generic.Generic(extents, inputs, body))


def _argsort(b: Builder, keys: ir.Value) -> ir.Value:
    """Batcher's bitonic network, each step of which is one kernel for all rows."""
    ix, extents = b.index, tensor.extents(b, keys)

    def step(carried: list[ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
        # Two sorted runs are merged by one step that mirrors, and then steps at halving distances.
        order, run, distance = carried
        mirror = b.arith("subi", b.arith("addi", run, run), 1)
        order = _exchanged(
            b, keys, order, b.select(b.compare("eq", distance, run), mirror, distance)
        )
        is_merged = b.compare("eq", distance, 1)
        run = b.select(is_merged, b.arith("addi", run, run), run)
        distance = b.select(is_merged, run, b.arith("shrui", distance, 1))
        return b.compare("lt", run, ix.value(extents[1])), [order, run, distance]

    return control.repeat(b, [creation.iota(b, extents, 1), ix.value(1), ix.value(1)], step)[0]


def _nonzero(b: Builder, mask: ir.Value, out: ir.Value) -> ir.Value:
    def step(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        def record() -> list[ir.Value]:
            found, places = carried
            grown = tensor.insert(b, b.convert(index, I64), places, [found])
            return [b.arith("addi", found, 1), grown]

        return control.branch(b, tensor.extract(b, mask, [index]), record, lambda: carried)

    return control.loop(b, (0, *tensor.extents(b, mask), 1), [b.index.value(0), out], step)[1]


def _expanded(b: Builder, routine: str, op: ir.Operation) -> ir.Value:
    (keys, *_), (out,) = foreign.operands(op)
    if routine == "nonzero":
        return _nonzero(b, keys, out)
    if routine in ("argmax", "argmin"):
        return reduce.position_of(b, routine.removeprefix("arg"), keys, ordering.key_type_of(op), 1)
    order = _argsort(b, keys)
    if routine.startswith("arg"):
        return order
    inputs = [(order, affine.identity(2))]
    work = generic.Generic(tensor.extents(b, keys), inputs, lambda xs, at: _at(b, keys, at, xs[0]))
    return generic.emit(b, work)


class ExpandOrdering(Pass):
    """Replace the calls of a CPU's native `sort`, `argmax` and `nonzero` by generics and loops.

    A sort or a partition becomes a sorting network, so all elements are moved in parallel.
    """

    name = "expand-ordering"
    masks: int = option(0, "1 to expand `nonzero` too; use it after --drop-compactions")

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in walk.find(walk.body(function), foreign.NAME):
            if (routine := ordering.routine_of(op)) and (self.masks or routine != "nonzero"):
                with b.before(op):
                    found = _expanded(b, routine, op)
                    b.replace(op, [tensor.cast(b, found, shape_of(op.results[0]))])
