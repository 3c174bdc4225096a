"""Moving loads out of the inner loops that do not change their addresses.

LLVM cannot, since a load's mask changes as lanes leave the loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.targets.cpu.lowering.lanes import Item, Items
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.memory import Memory
from loopgrad.targets.cpu.spmd.lowering.places import Place


class _Preheader(NamedTuple):
    place: ir.InsertionPoint
    depth: int
    """The number of open blocks there."""
    mask: ir.Value
    items: Items


class Hoisting:
    def __init__(self, b: Builder, library: Library, width: int) -> None:
        self._b, self._library, self._width = b, library, width
        self.open_blocks: list[ir.Block] = []
        """The blocks that are being emitted, from the outermost."""
        self._preheaders: list[_Preheader] = []

    @contextmanager
    def loop(self, mask: ir.Value) -> Iterator[None]:
        """Around the emission of an inner loop, which the lanes of `mask` reach."""
        self._preheaders.append(_Preheader(self._b.ip, len(self.open_blocks), mask, Items(self._b)))
        yield
        self._preheaders.pop()

    def load(self, place: Place, whole: Place) -> Item | None:
        """An element of `whole`, a dense and constant buffer, if it can be loaded ahead of a loop.

        The loop might never have read it, so the lanes whose addresses are outside are masked.
        """
        b, (linear, *others), width = self._b, place.offset[:3], self._width
        needed = [place.pointer, *(x for x, _ in linear.terms), *filter(None, others)]
        blocks = set(
            map(walk.block_of, needed + [n for n in whole.extents if isinstance(n, ir.Value)])
        )
        usable = (x for x in self._preheaders if blocks.isdisjoint(self.open_blocks[x.depth :]))
        if (ahead := next(usable, None)) is None:
            return None
        with b.at(ahead.place):
            size = ahead.items.value(b.index.value(whole.size(ahead.items)), width)
            inside = b.compare("ult", place.offset.vector(ahead.items, width), size)
            memory = Memory(ahead.items, self._library, width, ahead.place, speculative=True)
            return memory.load(place, masks.within(b, ahead.mask, inside), whole)
