"""Running scalar code for several iterations at once, by unrolling and across SIMD lanes.

An unrolled or vector loop is a `Group` of copies of its body. A value in the body is `Replicated`:
it has an item for each combination of copies of the groups that it depends on. So work that the
copies share is done once. An item is a scalar, a vector, or a `Linear` index, which is kept as a
formula until it is needed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, wrapped
from loopgrad.ir.types import element_of, shape_of, vector_type


class Linear(NamedTuple):
    """The sum of each `factor * scalar`, `offset`, and `per_lane` times the number of the lane."""

    terms: tuple[tuple[ir.Value, int], ...] = ()
    offset: int = 0
    per_lane: int = 0

    def plus(self, other: Linear, weight: int = 1) -> Linear:
        terms = self.terms
        if other.terms:
            sums = dict(terms)
            for scalar, factor in other.terms:
                sums[scalar] = wrapped(sums.get(scalar, 0) + weight * factor)
            terms = tuple([term for term in sums.items() if term[1]])
        return Linear(
            terms,
            wrapped(self.offset + weight * other.offset),
            wrapped(self.per_lane + weight * other.per_lane),
        )

    @property
    def constant(self) -> int | None:
        return None if self.terms or self.per_lane else self.offset


Item: TypeAlias = "ir.Value | Linear"


class Mask(NamedTuple):
    """Selects the first lanes of a vector."""

    value: ir.Value
    lanes: int | None = None
    """How many, if that is known."""


@dataclass(frozen=True, eq=False)
class Group:
    masks: Sequence[Mask | None]
    """One for each copy: the lanes that are inside the loop's range, or None if all are."""
    lanes: int = 0
    """Zero if the copies are scalar."""


Copy = dict[Group, int]


class Replicated(NamedTuple):
    groups: tuple[Group, ...]
    items: dict[tuple[int, ...], Item]

    def at(self, copy: Copy) -> Item:
        return self.items[tuple(map(copy.__getitem__, self.groups))]


def uniform(item: Item) -> Replicated:
    return Replicated((), {(): item})


def copies(groups: Sequence[Group]) -> Iterator[Copy]:
    for numbers in itertools.product(*(range(len(group.masks)) for group in groups)):
        yield dict(zip(groups, numbers, strict=True))


def replicate(groups: Sequence[Group], make: Callable[[Copy], Item]) -> Replicated:
    return Replicated(tuple(groups), {tuple(copy.values()): make(copy) for copy in copies(groups)})


def mask_of(copy: Copy) -> Mask | None:
    return next((group.masks[number] for group, number in copy.items() if group.lanes), None)


def lanes_of(copy: Copy | Sequence[Group]) -> int:
    return max([group.lanes for group in copy]) if copy else 0


def is_irregular(item: Item) -> bool:
    """Whether an item is a vector that has no formula."""
    return not isinstance(item, Linear) and bool(shape_of(item))


def is_vector(item: Item) -> bool:
    return bool(item.per_lane if isinstance(item, Linear) else shape_of(item))


class Items:
    """Turns items into IR values, making each once in a block."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._made: dict[Hashable, ir.Value] = {}

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        outside = len(self._made)
        with self.b.at(block):
            yield
        while len(self._made) > outside:
            self._made.popitem()

    def once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        if (found := self._made.get(key)) is None:
            found = self._made[key] = make()
        return found

    def linear(self, item: Item | int) -> Linear:
        """An index that is not irregular, as a formula."""
        if isinstance(item, Linear):
            return item
        item = self.b.index.fold(item)
        return Linear(offset=item) if isinstance(item, int) else Linear(((item, 1),))

    def lane_numbers(self, lanes: int, step: int = 1) -> ir.Value:
        def make() -> ir.Value:
            type_ = vector_type(lanes, I64)
            numbers = ir.DenseElementsAttr.get(np.arange(lanes, dtype=np.int64) * step, type=type_)
            return self.b.convert(
                self.b.value("arith.constant", [], type_, {"value": numbers}), INDEX
            )

        return self.once(("lanes", lanes, step), make)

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
            return self.once(("steps", item, lanes), lambda: b.arith("addi", start, steps))
        scalar = (
            self.once(("sum", item), lambda: self._sum(item)) if isinstance(item, Linear) else item
        )
        if not lanes or shape_of(scalar):
            return scalar
        type_, known = vector_type(lanes, element_of(scalar)), b.known(scalar)
        if known is not None:
            return b.constant(known, type_)
        return self.once(
            ("all", scalar, lanes), lambda: b.value("vector.broadcast", [scalar], type_)
        )

    def index(self, item: Item) -> Index:
        known = self.linear(item).constant
        return self.value(item) if known is None else known
