"""Loads and stores for the copies of a loop body: scalar, whole vectors, masked, or strided."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import dynamic
from loopgrad.ir.types import element_of, info, integers_attr, vector_type
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import (
    Copy,
    Group,
    Item,
    Items,
    Linear,
    Replicated,
    copies,
    is_irregular,
    is_vector,
    lanes_of,
    mask_of,
    replicate,
)


def shuffle(b: Builder, left: ir.Value, right: ir.Value, picks: Sequence[int]) -> ir.Value:
    type_ = vector_type(len(picks), element_of(left))
    return b.value("vector.shuffle", [left, right], type_, {"mask": integers_attr(picks)})


def transpose(b: Builder, rows: list[ir.Value]) -> list[ir.Value]:
    """The columns of a matrix with no more columns than rows. Both numbers are powers of two."""
    found, lanes, count = rows, len(rows), info(rows[0]).size()
    while len(found) > count:
        both = range(2 * count * lanes // len(found))
        found = [shuffle(b, *p, both) for p in zip(found[::2], found[1::2], strict=True)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(found[::2], found[1::2], strict=True))
        found = [shuffle(b, *p, range(odd, 2 * lanes, 2)) for odd in (0, 1) for p in pairs]
    return found


class _Straddled(NamedTuple):
    """A vector that lies across two aligned ones, in an array on the stack.

    If every access to such an array is aligned, LLVM keeps it in registers. A shift is then a
    shuffle, and not a load that has to wait for two stores.
    """

    memory: ir.Value
    start: int
    lanes: int
    element: DType

    @staticmethod
    def find(array: Array, offset: int, lanes: int) -> _Straddled | None:
        memory, start, count = pointers.in_frame(array.pointer, array.element) or (None, 0, 0)
        if memory is None or count % lanes or not (start + offset) % lanes:
            return None
        is_inside = 0 < start + offset < count - lanes
        return _Straddled(memory, start + offset, lanes, array.element) if is_inside else None

    def _halves(self, b: Builder) -> Iterator[tuple[int, ir.Value, ir.Value]]:
        """For each aligned vector: its start relative to this one, its address, and its value."""
        for shift in (-(self.start % self.lanes), -self.start % self.lanes):
            address = pointers.advance(b, self.memory, self.start + shift, self.element)
            yield shift, address, pointers.load(b, address, self.element, self.lanes)

    def load(self, b: Builder) -> ir.Value:
        (shift, _, low), (_, _, high) = self._halves(b)
        return shuffle(b, low, high, range(-shift, self.lanes - shift))

    def store(self, b: Builder, value: ir.Value) -> None:
        lanes = self.lanes
        for shift, address, old in self._halves(b):
            picks = [k + shift if 0 <= k + shift < lanes else lanes + k for k in range(lanes)]
            pointers.store(b, shuffle(b, value, old, picks), address)


def copy_shifted(b: Builder, source: Array, target: Array, vector_bytes: int) -> bool:
    """Copy a dense array by vectors, if those straddle aligned ones. Says whether it did."""
    lanes, element = vector_bytes // source.element.itemsize, source.element
    size = None if dynamic(source.extents) else math.prod(source.extents)
    if not size or size % lanes or not any(_Straddled.find(x, 0, lanes) for x in (source, target)):
        return False
    for offset in range(0, size, lanes):
        if place := _Straddled.find(source, offset, lanes):
            value = place.load(b)
        else:
            value = pointers.load(
                b, pointers.advance(b, source.pointer, offset, element), element, lanes
            )
        if place := _Straddled.find(target, offset, lanes):
            place.store(b, value)
        else:
            pointers.store(b, value, pointers.advance(b, target.pointer, offset, element))
    return True


def _straddled(array: Array, offset: Item, copy: Copy) -> _Straddled | None:
    if not isinstance(offset, Linear) or offset.terms or offset.per_lane != 1 or mask_of(copy):
        return None
    return _Straddled.find(array, offset.offset, lanes_of(copy))


class Accesses:
    def __init__(self, items: Items, has_fast_masked_stores: bool) -> None:
        self._b, self._items = items.b, items
        self._has_fast_masked_stores = has_fast_masked_stores
        self.avoid_masks = False
        """Whether a masked access with a known mask becomes a narrower plain access.

        That takes more instructions. But LLVM can keep the values in registers, and the processor
        can forward such a store to the next load, which is what counts for tiny arrays.
        """

    def _offset(self, array: Array, indices: Sequence[Item], lanes: int) -> Item:
        b, items, total, irregular = self._b, self._items, Linear(), []

        def times(start: ir.Value, stride: ir.Value) -> ir.Value:
            return items.once(("times", start, stride), lambda: b.arith("muli", start, stride))

        for index, stride in zip(indices, array.strides, strict=True):
            form = None if is_irregular(index) else items.linear(index)
            if form is not None and isinstance(stride, int):
                total = total.plus(form, stride)
            elif form is not None and not form.per_lane:
                moved = times(items.value(Linear(form.terms)), stride)
                total = total.plus(Linear(((moved, 1), (stride, form.offset))))
            else:
                step = items.value(b.index.value(stride), lanes)
                irregular.append(times(items.value(index, lanes), step))
        if not irregular:
            return total
        found = items.value(total, lanes)
        for part in irregular:
            found = b.arith("addi", found, part)
        return found

    def _address(self, array: Array, offset: Item, lanes: int = 0) -> ir.Value:
        """A pointer for a scalar or for consecutive lanes. Otherwise a vector of pointers."""
        b, items, element = self._b, self._items, array.element
        if not isinstance(offset, Linear):
            return pointers.advance(b, array.pointer, offset, element)
        base = array.pointer
        if offset.terms:
            moving = Linear(offset.terms)
            base = items.once(
                ("address", base, moving, element),
                lambda: pointers.advance(b, array.pointer, items.value(moving), element),
            )
        first = pointers.advance(b, base, offset.offset, element)
        if offset.per_lane in (0, 1):
            return first
        return pointers.advance(b, first, items.lane_numbers(lanes, offset.per_lane), element)

    def _reverse(self, vector: ir.Value) -> ir.Value:
        return shuffle(self._b, vector, vector, range(info(vector).size())[::-1])

    def _vector_access(
        self, array: Array, offset: Item, copy: Copy
    ) -> tuple[ir.Value, ir.Value | None, bool, int | None]:
        """How to access a vector: the address, the mask, whether reversed, and a narrower width."""
        lanes, mask = lanes_of(copy), mask_of(copy)
        step = offset.per_lane if isinstance(offset, Linear) else None
        if mask is not None and mask.lanes and step == 1 and self.avoid_masks:
            return self._address(array, offset), None, False, mask.lanes
        bits = None if mask is None else mask.value
        if isinstance(offset, Linear) and step == -1:
            offset = Linear(offset.terms, offset.offset - lanes + 1, 1)
            bits = None if bits is None else self._reverse(bits)
        return self._address(array, offset, lanes), bits, step == -1, None

    def _load(self, array: Array, offset: Item, copy: Copy) -> ir.Value:
        b, lanes = self._b, lanes_of(copy)
        if not is_vector(offset):
            return pointers.load(b, self._address(array, offset), array.element)
        if isinstance(offset, Linear) and offset.per_lane == 2 and mask_of(copy) is None:
            return self._load_alternate(array, offset, lanes)
        if straddled := _straddled(array, offset, copy):
            return straddled.load(b)
        address, mask, backward, narrow = self._vector_access(array, offset, copy)
        found = pointers.load(b, address, array.element, narrow or lanes, mask)
        if narrow:
            return shuffle(self._b, found, b.like(0, found), [min(k, narrow) for k in range(lanes)])
        return self._reverse(found) if backward else found

    def prefetch(
        self, array: Array, indices: Sequence[Replicated], groups: Sequence[Group], ahead: int
    ) -> None:
        """Start fetching what lies this many elements beyond each copy's first. It cannot fail."""
        for copy in copies(groups):
            offset = self._offset(array, [index.at(copy) for index in indices], lanes_of(copy))
            if isinstance(offset, Linear):
                address = self._address(array, Linear(offset.terms, offset.offset + ahead))
                pointers.prefetch(self._b, address)

    def _halves(self, array: Array, offset: Linear, lanes: int) -> list[ir.Value]:
        """The addresses of two vectors that cover every other element, and end at the last."""
        return [
            self._address(array, Linear(offset.terms, offset.offset + k)) for k in (0, lanes - 1)
        ]

    def _load_alternate(self, array: Array, offset: Linear, lanes: int) -> ir.Value:
        """Every other element, such as the real parts of complex numbers."""
        low, high = (
            pointers.load(self._b, x, array.element, lanes)
            for x in self._halves(array, offset, lanes)
        )
        return shuffle(self._b, low, high, [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)])

    def _store_alternate(self, value: ir.Value, array: Array, offset: Linear, lanes: int) -> None:
        for half, address in enumerate(self._halves(array, offset, lanes)):
            spread = shuffle(self._b, value, value, [(half * lanes + k) // 2 for k in range(lanes)])
            numbers = self._items.lane_numbers(lanes)
            mask = self._b.compare("eq", self._b.arith("andi", numbers, 1), half)
            pointers.store(self._b, spread, address, mask)

    def _load_transposed(
        self, array: Array, first: Linear, count: int, rows: int, lanes: int
    ) -> list[ir.Value]:
        """Strided vectors at `count` consecutive offsets. Loads rows, and transposes them."""
        b = self._b
        starts = (Linear(first.terms, first.offset + k * first.per_lane) for k in range(rows))
        found = [pointers.load(b, self._address(array, x), array.element, count) for x in starts]
        return transpose(b, found + [b.like(0, found[0])] * (lanes - rows))

    def _transposed_loads(
        self, array: Array, offsets: list[Linear], rows: int, lanes: int
    ) -> dict[Item, Item]:
        """Load the strided vectors for which a transpose of rows is cheaper than a gather."""
        wanted = set(offsets)
        found: dict[Item, Item] = {}
        for first in sorted(offsets, key=lambda offset: offset.offset):
            run = [first._replace(offset=first.offset + k) for k in range(lanes)]
            count = len(list(itertools.takewhile(wanted.__contains__, run)))
            is_alternate = first.per_lane == 2 and rows == lanes
            if count > (0 if self.avoid_masks and not is_alternate else 1):
                run = run[: 1 << (count.bit_length() - 1)]
                vectors = self._load_transposed(array, first, len(run), rows, lanes)
                found.update(zip(run, vectors, strict=True))
                wanted.difference_update(run)
        return found

    def load(
        self, array: Array, indices: Sequence[Replicated], groups: Sequence[Group]
    ) -> Replicated:
        lanes = lanes_of(groups)
        offsets = replicate(
            groups, lambda c: self._offset(array, [i.at(c) for i in indices], lanes)
        )

        def rows(copy: Copy) -> int | None:
            """The lanes to load, if the vector is strided and they are known."""
            offset, mask = offsets.at(copy), mask_of(copy)
            if isinstance(offset, Linear) and abs(offset.per_lane) > 1:
                return lanes if mask is None else mask.lanes
            return None

        strided: dict[int, list[Linear]] = {}
        for copy in copies(groups):
            if count := rows(copy):
                strided.setdefault(count, []).append(offsets.at(copy))
        transposed = {
            count: self._transposed_loads(array, each, count, lanes)
            for count, each in strided.items()
        }

        def one(copy: Copy) -> Item:
            count, offset = rows(copy), offsets.at(copy)
            found = transposed[count].get(offset) if count else None
            return self._load(array, offset, copy) if found is None else found

        return replicate(groups, one)

    def store(self, item: Item, array: Array, indices: Sequence[Item], copy: Copy) -> None:
        b, items, lanes = self._b, self._items, lanes_of(copy)
        offset = self._offset(array, indices, lanes)
        if not (is_vector(item) or is_vector(offset)):
            return pointers.store(b, items.value(item), self._address(array, offset))
        if isinstance(offset, Linear) and offset.per_lane == 2 and mask_of(copy) is None:
            if self._has_fast_masked_stores:
                return self._store_alternate(items.value(item, lanes), array, offset, lanes)
        if straddled := _straddled(array, offset, copy):
            return straddled.store(b, items.value(item, lanes))
        # If every lane writes the one element, a scatter does so in order, as the loop would.
        offset = offset if is_vector(offset) else items.value(offset, lanes)
        address, mask, backward, narrow = self._vector_access(array, offset, copy)
        value = items.value(item, lanes)
        value = shuffle(self._b, value, value, range(narrow)) if narrow else value
        pointers.store(b, self._reverse(value) if backward else value, address, mask)
