"""Combining the lanes' terms into shared memory, where several lanes may name one element."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.ir import control, generic
from loopgrad.ir.types import info, scalar_type, vector_type
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.places import Offset, Place

_MAX_UNROLLED = 64  # A full group makes its updates from registers, if they are no more.


def _kind(place: Place) -> str:
    assert place.buffer.combiner is not None, "only a reduction is combined into"
    return place.buffer.combiner


class SharedSums:
    """`entry` is in front of the loop, and `finish` must be called behind it."""

    def __init__(self, items: Items, width: int, entry: ir.InsertionPoint) -> None:
        self._b, self._items, self._width, self._entry = items.b, items, width, entry
        self._waiting: dict[ir.Value, list[tuple[Place, ir.Value]]] = {}
        """For each mask, the updates that will be made one lane at a time."""
        self._endings: list[Callable[[], object]] = []

    def neutral(self, place: Place) -> ir.Value:
        type_ = vector_type(self._width, place.element)
        return self._b.constant(masks.neutral(_kind(place), place.element), type_)

    def _combine_at(
        self, place: Place, address: ir.Value, terms: ir.Value, mask: ir.Value | None = None
    ) -> None:
        old = pointers.load(self._b, address, place.element)
        pointers.store(self._b, masks.reduce(self._b, _kind(place), old, terms, mask), address)

    def update(self, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        if place.offset.per_lane == 0:
            self._combine_at(place, place.first_address(self._items), terms, mask)
        else:
            self._waiting.setdefault(mask, []).append((place, terms))

    def flush(self) -> None:
        """Make the updates that wait. None may wait beyond its block."""
        for mask, updates in self._waiting.items():
            self._one_by_one(mask, updates)
        self._waiting.clear()

    def _one_by_one(self, mask: ir.Value, updates: list[tuple[Place, ir.Value]]) -> None:
        """One loop over the lanes serves all the updates. Those of a row share its position."""
        b = self._b

        def row_of(place: Place) -> Offset:
            return place.offset._replace(linear=place.offset.linear._replace(offset=0))

        rows = list(dict.fromkeys(row_of(place) for place, _ in updates))

        def one(*given: ir.Value) -> None:
            starts = dict(zip(rows, given, strict=False))
            for (place, _), term in zip(updates, given[len(rows) :], strict=True):
                row = pointers.advance(b, place.pointer, starts[row_of(place)], place.element)
                address = pointers.advance(b, row, place.offset.linear.offset, place.element)
                old = pointers.load(b, address, place.element)
                pointers.store(b, generic.combine(b, _kind(place), old, term), address)

        positions = [row.vector(self._items, self._width) for row in rows]
        vectors = positions + [terms for _, terms in updates]

        def all_lanes() -> None:
            for lane in range(self._width):
                one(*(masks.lane_of(b, x, b.index.value(lane)) for x in vectors))

        def some_lanes() -> None:
            masks.for_each(b, mask, vectors, one)

        if self._width * len(updates) > _MAX_UNROLLED:
            return some_lanes()
        control.branch(b, masks.any_of(b, b.negate(mask)), some_lanes, all_lanes)

    def accumulate(self, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        """Update an element that is the same in all iterations, by way of a vector of totals.

        Its address is valid only behind the checks in the loop, so that is where it is taken.
        """
        b, width, element = self._b, self._width, place.element
        totals, target = pointers.reserve(b, width, element), pointers.reserve(b, 1, I64)
        with b.at(self._entry):
            pointers.store(b, self.neutral(place), totals)
            pointers.store(b, b.constant(0, I64), target)
        old = pointers.load(b, totals, element, width)
        pointers.store(b, b.select(mask, generic.combine(b, _kind(place), old, terms), old), totals)
        pointers.store_slot(b, target, 0, place.first_address(self._items))

        def combine() -> None:
            address = pointers.load_slot(b, target, 0, pointer_type())
            self._combine_at(place, address, pointers.load(b, totals, element, width))

        def is_used() -> ir.Value:
            return b.compare("ne", pointers.load_slot(b, target, 0, scalar_type(I64)), 0)

        self._endings.append(lambda: control.branch(b, is_used(), combine))

    def replicate(self, shared: Place, memory: ir.Value) -> Place:
        """Give each lane a sum of its own, in `memory`, for a whole dense array."""
        b, width, element = self._b, self._width, shared.element

        def each(code: Callable[[ir.Value, ir.Value], None]) -> None:
            def step(k: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
                own = pointers.advance(b, memory, b.arith("muli", k, width), element)
                code(pointers.advance(b, shared.pointer, k, element), own)
                return []

            control.loop(b, (0, info(shared.buffer.value).size(), 1), [], step)

        def combine(address: ir.Value, own: ir.Value) -> None:
            self._combine_at(shared, address, pointers.load(b, own, element, width))

        each(lambda _, own: pointers.store(b, self.neutral(shared), own))
        self._endings.append(lambda: each(combine))
        return shared._replace(pointer=memory)

    def finish(self) -> None:
        for ending in self._endings:
            ending()
