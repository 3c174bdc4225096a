"""A product on the cube: from global memory through `l1` and `l0a` and `l0b`, into `l0c`.

Sizes are padded to the cube's. Padding along `k` is zero. Along `m` and `n` it may hold anything,
since those results are never written out.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import F32
from loopgrad.ir import control
from loopgrad.ir.index import Index
from loopgrad.schedule.products import Product
from loopgrad.targets.device.bodies import Body, repeat
from loopgrad.targets.npu import ops
from loopgrad.targets.npu.ops import Side
from loopgrad.targets.npu.plans.meaning import SIDE, cube_bytes
from loopgrad.targets.npu.target import Npu


class CubeLowering:
    def __init__(self, body: Body, product: Product, npu: Npu) -> None:
        self.b, self._body, self._product, self._npu = body.b, body, product, npu
        self._factors = [body.inputs[body.arguments[k]] for k in product[:2]]
        self._element, self._is_staged = self._factors[0].element, bool(body.plan.stage)
        self._tiles = body.plan.tiles
        self._starts: dict[int, Index] = {}

    def _size(self, d: int) -> Index:
        """The current tile's extent along a dimension."""
        ix, body = self.b.index, self._body
        return (
            self._tiles[d]
            if body.is_even(d)
            else ix.min(ix.sub(body.extents[d], self._starts[d]), self._tiles[d])
        )

    def _padded(self, size: Index) -> Index:
        ix = self.b.index
        return ix.mul(ix.max(ix.ceil_divide(size, SIDE), 1), SIDE)

    def _buffer(self, space: str, size: int) -> ir.Value:
        return ops.buffer(self.b, space, size, self._element, is_staged=self._is_staged)

    def _panels(self) -> list[ir.Value]:
        b, tiles, (m, n, k) = self.b, self._tiles, self._product[2:]
        panels, depth = [self._buffer("l1", tiles[d] * tiles[k]) for d in (m, n)], self._size(k)

        def clear() -> None:
            for panel in panels:
                b.op("npu.clear", [panel])

        control.branch(b, b.index.compare("ne", depth, self._padded(depth)), clear)
        for panel, place, (row, column) in zip(
            panels, self._factors, ((m, k), (k, n)), strict=True
        ):
            source = Side(place.at(b, self._starts), place.strides[row], place.strides[column])
            ops.dma(
                b,
                source,
                Side(panel, tiles[column], 1),
                self._size(row),
                self._size(column),
                self._element,
            )
        return panels

    def _multiply(self, sums: ir.Value, rows: Index, columns: Index) -> None:
        b, ix, tiles, (m, n, k) = self.b, self.b.index, self._tiles, self._product[2:]
        (left, right), depth = self._panels(), self._padded(self._size(k))
        step = SIDE * self._body.plan.unroll[k]
        done = ix.sum(self._starts[d] for d in self._body.shape.reduced)

        def part(first: Index, _: object) -> None:
            is_whole = isinstance(depth, int) and not depth % step
            size = step if is_whole else ix.min(ix.sub(depth, first), step)
            a, c = self._buffer("l0a", tiles[m] * step), self._buffer("l0b", step * tiles[n])
            ops.dma(b, Side(left, tiles[k], 1, first), Side(a, size, 1), rows, size, self._element)
            source = Side(right, tiles[n], 1, ix.mul(first, tiles[n]))
            ops.dma(b, source, Side(c, columns, 1), size, columns, self._element)
            is_later = ix.compare("gt", ix.add(done, first), 0)
            b.op("npu.cube", [a, c, sums, *map(ix.value, (rows, columns, size)), is_later])

        repeat(b, (0, depth, step), [], part)

    def _tile(self, number: Index) -> None:
        b, body, (m, n, _) = self.b, self._body, self._product[2:]
        self._starts = body.tile_at(number)
        has_room = (
            2 * cube_bytes(body.plan, body.shape, self._product)["l0c"] <= self._npu.l0c_bytes
        )
        sums = ops.buffer(
            b, "l0c", self._tiles[m] * self._tiles[n], F32, is_staged=self._is_staged and has_room
        )
        rows, columns = (self._padded(self._size(d)) for d in (m, n))

        def over(rest: Sequence[int]) -> None:
            if not rest:
                return self._multiply(sums, rows, columns)

            def step(start: Index, _: object) -> None:
                self._starts[rest[0]] = start
                over(rest[1:])

            # A sum of no terms is a product of zeros.
            repeat(b, (0, b.index.max(body.extents[rest[0]], 1), self._tiles[rest[0]]), [], step)

        over(body.plan.order[body.work.rank :])
        ((_, place),) = body.outputs
        target = Side(place.at(b, self._starts), place.strides[m], place.strides[n])
        ops.dma(b, Side(sums, columns, 1), target, self._size(m), self._size(n), place.element)

    def run(self) -> None:
        count = self.b.index.product(map(self._body.tile_count, self._body.shape.kept))
        ops.over_tiles(self.b, count, self._tile)
