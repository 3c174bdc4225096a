"""Combining the lanes' terms into shared memory, where several lanes may name one element."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL, I64
from loopgrad.ir import control, generic
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, scalar_type, vector_type
from loopgrad.targets.common.compensation import Compensated
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.places import Offset, Place

_MAX_UNROLLED = 64  # A full group makes its updates from registers, if they are no more.


def _kind(place: Place) -> str:
    assert place.buffer.combiner is not None, "only a reduction is combined into"
    return place.buffer.combiner


def may_overflow(b: Builder, totals: ir.Value) -> ir.Value:
    """Whether the lanes' totals are not finite, or might not be once they are added up."""
    limit = float(element_of(totals).finfo.max) / (2 * info(totals).size())
    return masks.any_of(b, b.negate(b.compare("lt", b.value("math.absf", [totals]), limit)))


class SharedSums:
    """`entry` is in front of the loop, and `finish` belongs behind it."""

    def __init__(self, items: Items, width: int, entry: ir.InsertionPoint) -> None:
        self._b, self._items, self._width, self._entry = items.b, items, width, entry
        self._waiting: dict[ir.Value, list[tuple[Place, ir.Value]]] = {}
        """For each mask, the updates that will be made one lane at a time."""
        self._shared: dict[ir.Value, Place] = {}
        """For the memory of the lanes' own sums, the array that they are for."""
        self._totals: list[tuple[Place, ir.Value, int]] = []
        """Each such memory, with its array and its number of elements."""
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

    # Each lane's own totals: a vector for each element, and another if they keep their errors.

    def _vectors(self, place: Place, own: ir.Value) -> list[ir.Value]:
        """The addresses of an element's vectors."""
        count = 1 + place.buffer.keeps_errors
        return [
            pointers.advance(self._b, own, k * self._width, place.element) for k in range(count)
        ]

    def _load(self, place: Place, own: ir.Value) -> list[ir.Value]:
        vectors = self._vectors(place, own)
        return [pointers.load(self._b, x, place.element, self._width) for x in vectors]

    def _start(self, place: Place, own: ir.Value) -> None:
        for address in self._vectors(place, own):
            pointers.store(self._b, self.neutral(place), address)

    def _add(self, place: Place, own: ir.Value, terms: ir.Value, mask: ir.Value) -> None:
        b = self._b
        if place.buffer.keeps_errors:
            terms = b.select(mask, terms, -0.0)
            news = [*Compensated(*self._load(place, own)).plus_quickly(b, terms)]
        else:
            (old,) = self._load(place, own)
            news = [b.select(mask, generic.combine(b, _kind(place), old, terms), old)]
        for new, vector in zip(news, self._vectors(place, own), strict=True):
            pointers.store(b, new, vector)

    def _end(self, place: Place, own: ir.Value, address: ir.Value) -> None:
        b, totals = self._b, self._load(place, own)
        if not place.buffer.keeps_errors:
            return self._combine_at(place, address, totals[0])
        old = pointers.load(b, address, place.element)
        pointers.store(b, Compensated(*totals).across_lanes(b).plus(b, old).rounded(b), address)

    def accumulate(self, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        """Update an element that is the same in all iterations, by way of a vector of totals.

        Its address is valid only behind the checks in the loop, so that is where it is taken.
        """
        b, address = self._b, place.first_address(self._items)
        own = pointers.reserve(b, self._width * (1 + place.buffer.keeps_errors), place.element)
        target = pointers.reserve(b, 1, I64)
        with b.at(self._entry):
            self._start(place, own)
            pointers.store(b, b.constant(0, I64), target)
        self._add(place, own, terms, mask)
        self._totals.append((place, own, 1))
        pointers.store_slot(b, target, 0, address)

        def combine() -> None:
            self._end(place, own, pointers.load_slot(b, target, 0, pointer_type()))

        def is_used() -> ir.Value:
            return b.compare("ne", pointers.load_slot(b, target, 0, scalar_type(I64)), 0)

        self._endings.append(lambda: control.branch(b, is_used(), combine))

    def _element(self, memory: ir.Value, k: Index) -> tuple[ir.Value, ir.Value]:
        """The addresses of an element of a replicated array: in the lanes' memory, and shared."""
        b, shared = self._b, self._shared[memory]
        size, k = self._width * (1 + shared.buffer.keeps_errors), b.index.value(k)
        own = pointers.advance(b, memory, b.arith("muli", k, size), shared.element)
        return own, pointers.advance(b, shared.pointer, k, shared.element)

    def replicate(self, shared: Place, memory: ir.Value) -> Place:
        """Give each lane a sum of its own, in `memory`, for a whole dense array."""
        self._shared[memory] = shared
        self._totals.append((shared, memory, info(shared.buffer.value).size()))

        def each(code: Callable[[ir.Value, ir.Value], None]) -> None:
            def step(k: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
                code(*self._element(memory, k))
                return []

            control.loop(self._b, (0, info(shared.buffer.value).size(), 1), [], step)

        each(lambda own, _: self._start(shared, own))
        self._endings.append(lambda: each(functools.partial(self._end, shared)))
        return shared._replace(pointer=memory)

    def add_to_replica(self, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        """Update a replicated array that keeps its errors. All lanes name the same element."""
        position = self._items.index(place.offset.linear)
        self._add(place, self._element(place.pointer, position)[0], terms, mask)

    def may_overflow(self) -> ir.Value:
        """Whether that is so for one of the lanes' own sums that keep their errors."""
        b, found = self._b, self._b.constant(False, BOOL)

        def step(
            place: Place, memory: ir.Value, k: ir.Value, seen: list[ir.Value]
        ) -> list[ir.Value]:
            own = pointers.advance(b, memory, b.arith("muli", k, 2 * self._width), place.element)
            return [b.either(seen[0], may_overflow(b, self._load(place, own)[0]))]

        for place, memory, count in self._totals:
            if place.buffer.keeps_errors:
                each = functools.partial(step, place, memory)
                (found,) = control.loop(b, (0, count, 1), [found], each)
        return found

    def finish(self) -> None:
        """Combine the lanes' own totals into the shared arrays."""
        for ending in self._endings:
            ending()
