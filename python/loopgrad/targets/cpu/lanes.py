"""Scalar code run for several iterations at once.

An unrolled or vector loop is a Group of copies of its body. A value inside has an item for each
combination of copies of the groups that it depends on, so work that they share is done once. An
item is a scalar, a vector, or a Linear index that is kept as a formula until it is needed.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from mlir import ir

from loopgrad.ir.builder import Builder
from loopgrad.ir.index import LOWEST, Index
from loopgrad.ir.types import element_of, integers_attr, shape_of, vector_type
from loopgrad.targets.cpu import pointers
from loopgrad.targets.cpu.pointers import Array


def _wrap(number: int) -> int:
    return (number - LOWEST) % 2**64 + LOWEST


class Linear(NamedTuple):
    """The sum of each `factor * scalar`, `offset`, and `per_lane` times the number of the lane."""

    terms: tuple[tuple[ir.Value, int], ...] = ()
    offset: int = 0
    per_lane: int = 0

    def plus(self, other: Linear, weight: int = 1) -> Linear:
        terms = dict(self.terms)
        for scalar, factor in other.terms:
            terms[scalar] = _wrap(terms.get(scalar, 0) + weight * factor)
        return Linear(
            tuple(term for term in terms.items() if term[1]),
            _wrap(self.offset + weight * other.offset),
            _wrap(self.per_lane + weight * other.per_lane),
        )

    @property
    def constant(self) -> int | None:
        return None if self.terms or self.per_lane else self.offset


Item: TypeAlias = "ir.Value | Linear"


@dataclass(frozen=True, eq=False)
class Group:
    masks: Sequence[ir.Value | None]
    """One for each copy: the lanes that are inside the loop's range, or None if all are."""
    lanes: int = 0
    """Zero if the copies are scalar."""


Copy = dict[Group, int]


class Spread(NamedTuple):
    groups: tuple[Group, ...]
    items: dict[tuple[int, ...], Item]

    def at(self, copy: Copy) -> Item:
        return self.items[tuple(copy[group] for group in self.groups)]


def uniform(item: Item) -> Spread:
    return Spread((), {(): item})


def copies(groups: Sequence[Group]) -> Iterator[Copy]:
    for numbers in itertools.product(*(range(len(group.masks)) for group in groups)):
        yield dict(zip(groups, numbers, strict=True))


def spread(groups: Sequence[Group], make: Callable[[Copy], Item]) -> Spread:
    return Spread(tuple(groups), {tuple(copy.values()): make(copy) for copy in copies(groups)})


def mask_of(copy: Copy) -> ir.Value | None:
    return next((group.masks[number] for group, number in copy.items() if group.lanes), None)


def lanes_of(copy: Copy | Sequence[Group]) -> int:
    return max((group.lanes for group in copy), default=0)


def is_irregular(item: Item) -> bool:
    """Whether an item is a vector that has no formula."""
    return not isinstance(item, Linear) and bool(shape_of(item))


def is_vector(item: Item) -> bool:
    return bool(item.per_lane if isinstance(item, Linear) else shape_of(item))


class Items:
    """Turns items into IR values and memory accesses, making each value once in a block."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._made: ChainMap[Hashable, ir.Value] = ChainMap()

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        self._made = self._made.new_child()
        with self.b.at(block):
            yield
        self._made = self._made.parents

    def _once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def linear(self, item: Item | int) -> Linear:
        """An index that is not irregular, as a formula."""
        if isinstance(item, Linear):
            return item
        item = self.b.index.fold(item)
        return Linear(offset=item) if isinstance(item, int) else Linear(((item, 1),))

    def lane_numbers(self, lanes: int, step: int = 1) -> ir.Value:
        def make() -> ir.Value:
            type_ = vector_type(lanes, "i64")
            numbers = ir.DenseElementsAttr.get(np.arange(lanes, dtype=np.int64) * step, type=type_)
            return self.b.convert(
                self.b.value("arith.constant", [], type_, {"value": numbers}), "index"
            )

        return self._once(("lanes", lanes, step), make)

    def _sum(self, item: Linear) -> ir.Value:
        b = self.b
        if not item.terms:
            return b.index.value(item.offset)
        if item.offset:
            return b.arith("addi", self.value(Linear(item.terms)), item.offset)
        (scalar, factor), rest = item.terms[-1], item.terms[:-1]
        term = scalar if factor == 1 else b.arith("muli", scalar, factor)
        return b.arith("addi", self.value(Linear(rest)), term) if rest else term

    def value(self, item: Item, lanes: int = 0) -> ir.Value:
        """An item as a scalar, or as a vector if `lanes` is given."""
        b = self.b
        if isinstance(item, Linear) and item.per_lane:
            start = self.value(item._replace(per_lane=0), lanes)
            steps = self.lane_numbers(lanes, item.per_lane)
            return self._once(("steps", item, lanes), lambda: b.arith("addi", start, steps))
        scalar = (
            self._once(("sum", item), lambda: self._sum(item)) if isinstance(item, Linear) else item
        )
        if not lanes or shape_of(scalar):
            return scalar
        type_, known = vector_type(lanes, element_of(scalar)), b.known(scalar)
        if known is not None:
            return b.constant(known, type_)
        return self._once(
            ("all", scalar, lanes), lambda: b.value("vector.broadcast", [scalar], type_)
        )

    def _offset(self, array: Array, indices: Sequence[Item], lanes: int) -> Item:
        b, total, irregular = self.b, Linear(), []
        for index, stride in zip(indices, array.strides, strict=True):
            form = None if is_irregular(index) else self.linear(index)
            if form is not None and isinstance(stride, int):
                total = total.plus(form, stride)
            elif form is not None and not form.per_lane:
                start = self.value(Linear(form.terms))
                moved = self._once(("times", start, stride), lambda: b.arith("muli", start, stride))  # noqa: B023
                total = total.plus(Linear(((moved, 1), (stride, form.offset))))
            else:
                step = self.value(b.index.value(stride), lanes)
                irregular.append(b.arith("muli", self.value(index, lanes), step))
        if not irregular:
            return total
        found = self.value(total, lanes)
        for part in irregular:
            found = b.arith("addi", found, part)
        return found

    def _address(self, array: Array, offset: Item, lanes: int) -> ir.Value:
        """A pointer for a scalar or for consecutive lanes. Otherwise a vector of pointers."""
        b, element = self.b, array.element
        if not isinstance(offset, Linear):
            return pointers.advance(b, array.pointer, offset, element)
        base = array.pointer
        if offset.terms:
            moving = Linear(offset.terms)
            key = "address", base, moving, element
            base = self._once(
                key, lambda: pointers.advance(b, array.pointer, self.value(moving), element)
            )
        first = pointers.advance(b, base, offset.offset, element)
        if offset.per_lane in (0, 1):
            return first
        return pointers.advance(b, first, self.lane_numbers(lanes, offset.per_lane), element)

    def _reverse(self, vector: ir.Value) -> ir.Value:
        return self._shuffle(vector, vector, range(shape_of(vector)[0] or 0)[::-1])

    def _place(
        self, array: Array, indices: Sequence[Item], copy: Copy
    ) -> tuple[ir.Value, int, ir.Value | None, bool]:
        """The address, the lanes and the mask of an access, and whether its lanes are reversed."""
        lanes, mask = lanes_of(copy), mask_of(copy)
        offset = self._offset(array, indices, lanes)
        backward = isinstance(offset, Linear) and offset.per_lane == -1
        if backward:
            offset = Linear(offset.terms, offset.offset - lanes + 1, 1)
            mask = None if mask is None else self._reverse(mask)
        if not is_vector(offset):
            lanes, mask = 0, None
        return self._address(array, offset, lanes), lanes, mask, backward

    def _load(self, array: Array, indices: Sequence[Item], copy: Copy) -> ir.Value:
        address, lanes, mask, backward = self._place(array, indices, copy)
        found = pointers.load(self.b, address, array.element, lanes, mask)
        return self._reverse(found) if backward else found

    def _shuffle(self, left: ir.Value, right: ir.Value, picks: Sequence[int]) -> ir.Value:
        type_ = vector_type(len(picks), element_of(left))
        return self.b.value("vector.shuffle", [left, right], type_, {"mask": integers_attr(picks)})

    def _load_turned(self, array: Array, first: Linear, count: int, lanes: int) -> list[ir.Value]:
        """Strided vectors at `count` consecutive offsets: load a row for each lane, and transpose."""
        starts = (Linear(first.terms, first.offset + k * first.per_lane) for k in range(lanes))
        addresses = (self._address(array, start, 0) for start in starts)
        found = [pointers.load(self.b, address, array.element, count) for address in addresses]
        while len(found) > count:
            both = range(2 * count * lanes // len(found))
            found = [
                self._shuffle(*pair, both) for pair in zip(found[::2], found[1::2], strict=True)
            ]
        for _ in range(count.bit_length() - 1):
            pairs = list(zip(found[::2], found[1::2], strict=True))
            found = [self._shuffle(*p, range(odd, 2 * lanes, 2)) for odd in (0, 1) for p in pairs]
        return found

    def load_all(self, array: Array, indices: Sequence[Spread], groups: Sequence[Group]) -> Spread:
        """A load for each copy. Gathers of neighbouring elements become loads and shuffles."""
        lanes = lanes_of(groups)
        turned: dict[Linear, ir.Value] = {}

        def place(copy: Copy) -> list[Item]:
            return [index.at(copy) for index in indices]

        whole = (copy for copy in copies(groups) if lanes and mask_of(copy) is None)
        offsets = {tuple(c.values()): self._offset(array, place(c), lanes) for c in whole}
        strided = [x for x in offsets.values() if isinstance(x, Linear) and abs(x.per_lane) > 1]
        wanted = set(strided)
        for first in sorted(strided, key=lambda offset: offset.offset):
            run = [first._replace(offset=first.offset + k) for k in range(lanes)]
            count = len(list(itertools.takewhile(wanted.__contains__, run)))
            if count > 1:
                run = run[: 1 << (count.bit_length() - 1)]
                turned.update(
                    zip(run, self._load_turned(array, first, len(run), lanes), strict=True)
                )
                wanted.difference_update(run)

        def load(copy: Copy) -> ir.Value:
            offset = offsets.get(tuple(copy.values()))
            found = turned.get(offset) if isinstance(offset, Linear) else None
            return self._load(array, place(copy), copy) if found is None else found

        return spread(groups, load)

    def store(self, item: Item, array: Array, indices: Sequence[Item], copy: Copy) -> None:
        if is_vector(item) and not any(map(is_vector, indices)):
            # Every lane writes the one element. A scatter does so in order, as the loop would.
            lanes = lanes_of(copy)
            offset = self.value(self._offset(array, indices, lanes), lanes)
            address = pointers.advance(self.b, array.pointer, offset, array.element)
            return pointers.store(self.b, self.value(item, lanes), address, mask_of(copy))
        address, lanes, mask, backward = self._place(array, indices, copy)
        value = self.value(item, lanes)
        pointers.store(self.b, self._reverse(value) if backward else value, address, mask)

    def index(self, item: Item) -> Index:
        known = self.linear(item).constant
        return self.value(item) if known is None else known
