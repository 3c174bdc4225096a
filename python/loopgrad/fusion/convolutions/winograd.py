"""Winograd's minimal filtering F(2 x 2, 3 x 3): 16 products for each tile of 4 results, not 36.

A block of tiles is transformed, multiplied and transformed back while it is in the cache. A result
depends only on its own window, and the coefficients are 1 and 1/2, so it rounds about as the direct
sum does. But the differences would turn an infinity into NaN, so huge operands are summed directly.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion.convolutions.forms import TAPS, Layer
from loopgrad.ir import affine, control, marks, tensor
from loopgrad.ir.affine import Expr
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import info

SIDE = 4
POINTS = SIDE * SIDE
_HUGE = 2.0**40  # No sum of products of smaller numbers overflows, even in float32.

_Line = Callable[[Builder, Sequence[ir.Value]], list[ir.Value]]
"""A transform along one axis."""


class Block(NamedTuple):
    """Some whole images, or some rows of tiles of one. Each divides the layer's number."""

    images: int
    rows: int

    def tiles(self, layer: Layer) -> int:
        return self.images * self.rows * layer.width // 2

    def count(self, layer: Layer) -> int:
        return layer.images // self.images * (layer.height // 2 // self.rows)


def _of_image(b: Builder, d: Sequence[ir.Value]) -> list[ir.Value]:
    pairs = ("subf", 0, 2), ("addf", 1, 2), ("subf", 2, 1), ("subf", 1, 3)
    return [b.arith(name, d[j], d[k]) for name, j, k in pairs]


def _of_filter(b: Builder, g: Sequence[ir.Value]) -> list[ir.Value]:
    ends = b.arith("addf", g[0], g[2])
    halves = (b.arith("mulf", b.arith(name, ends, g[1]), 0.5) for name in ("addf", "subf"))
    return [g[0], *halves, g[2]]


def _to_result(b: Builder, m: Sequence[ir.Value]) -> list[ir.Value]:
    even, odd = (b.arith(name, m[1], m[2]) for name in ("addf", "subf"))
    return [b.arith("addf", m[0], even), b.arith("subf", odd, m[3])]


def _of_cotangent(b: Builder, t: Sequence[ir.Value]) -> list[ir.Value]:
    """The transpose of `_to_result`."""
    return [t[0], b.arith("addf", *t), b.arith("subf", *t), b.value("arith.negf", [t[1]])]


def _to_filter(b: Builder, m: Sequence[ir.Value]) -> list[ir.Value]:
    """The transpose of `_of_filter`."""
    even, odd = (b.arith("mulf", b.arith(name, m[1], m[2]), 0.5) for name in ("addf", "subf"))
    return [b.arith("addf", m[0], even), odd, b.arith("addf", even, m[3])]


def _square(side: int) -> list[tuple[int, int]]:
    return list(itertools.product(range(side), range(side)))


def _transform(
    b: Builder, line: _Line, extents: Sequence[int], side: int, at: Callable[[int, int], Input]
) -> list[ir.Value]:
    """One kernel that applies a transform along both axes of a square of inputs."""

    def body(*given: ir.Value) -> list[ir.Value]:
        columns = [line(b, given[q::side]) for q in range(side)]
        return [x for row in zip(*columns, strict=True) for x in line(b, row)]

    return kernel.compute(b, extents, [at(p, q) for p, q in _square(side)], body)


def _stacked(b: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    """Equal tensors as a stack of matrices, whose columns are their last axis."""
    described, extents = info(parts[0]), tensor.extents(b, parts[0])
    stack = tensor.empty(b, [len(parts), *extents], described.element)
    for k, part in enumerate(parts):
        stack = tensor.insert_slice(b, part, stack, (tensor.Range(k), *tensor.whole(extents)))
    return tensor.reshape(b, stack, [len(parts), b.index.product(extents[:-1]), extents[-1]])


def _from_stack(
    b: Builder, line: _Line, stack: ir.Value, side: int, extents: Sequence[int]
) -> list[ir.Value]:
    rows, rest = tensor.reshape(b, stack, [side * side, *extents]), affine.identity(len(extents))
    return _transform(b, line, extents, side, lambda p, q: (rows, (Expr((), side * p + q), *rest)))


def _summed(
    b: Builder,
    extents: Sequence[int],
    reductions: int,
    inputs: Sequence[Input],
) -> ir.Value:
    """The sums of products of two inputs. They start from a third, if there is one."""

    def body(x: ir.Value, y: ir.Value, *start: ir.Value) -> list[ir.Value]:
        return [kernel.reduce(b, "add", b.arith("mulf", x, y), start[0] if start else b.like(0, x))]

    return kernel.compute(b, extents, inputs, body, reductions)[0]


class _Emitter:
    def __init__(self, b: Builder, layer: Layer, block: Block) -> None:
        self.b, self.layer, self.block = b, layer, block
        self.grid = block.images, block.rows, layer.width // 2

    def _origin(self, number: Index) -> tuple[Index, Index]:
        """The first image and the first row of tiles of a block."""
        ix, (images, rows) = self.b.index, self.block
        each = self.layer.height // 2 // rows
        row = 0 if each == 1 else ix.mul(ix.remainder(number, each), rows)
        return ix.mul(ix.divide(number, each), images), row

    def _tiles(self, x: ir.Value, number: Index, line: _Line, side: int) -> ir.Value:
        """The transformed tiles of one block of an image or of a cotangent."""
        b, (image, row), (images, rows) = self.b, self._origin(number), self.block
        window = tensor.Range(image, images), tensor.Range(b.index.mul(row, 2), 2 * rows + side - 2)
        part = tensor.extract_slice(b, x, (*window, *tensor.whole(tensor.extents(b, x)[2:])))

        def at(p: int, q: int) -> Input:
            return part, (affine.dim(0), Expr(((1, 2),), p), Expr(((2, 2),), q), affine.dim(3))

        return _stacked(b, _transform(b, line, [*self.grid, info(x).shape[3] or 0], side, at))

    def _over_blocks(
        self, start: ir.Value, step: Callable[[Index, ir.Value], ir.Value]
    ) -> ir.Value:
        if (count := self.block.count(self.layer)) == 1:
            return step(0, start)
        return control.loop(self.b, (0, count, 1), [start], lambda k, x: [step(k, x[0])])[0]

    def result(self, image: ir.Value, filters: ir.Value) -> ir.Value:
        b, layer, (images, rows, columns) = self.b, self.layer, self.grid
        sizes = layer.channels, layer.filters
        spread = _stacked(b, _from_stack(b, _of_filter, filters, TAPS, sizes))

        def step(number: Index, result: ir.Value) -> ir.Value:
            tiles = self._tiles(image, number, _of_image, SIDE)
            factors = (tiles, affine.access([0, 1, 3])), (spread, affine.access([0, 3, 2]))
            sums = _summed(b, [POINTS, self.block.tiles(layer), *sizes[::-1]], 1, factors)
            first, row = self._origin(number)
            parts = _from_stack(b, _to_result, sums, SIDE, [*self.grid, layer.filters])
            for (p, q), part in zip(_square(2), parts, strict=True):
                ranges = (first, images), (row, rows), (p,), (0, columns), (q,), (0, layer.filters)
                result = tensor.insert_slice(
                    b, part, result, tuple(tensor.Range(*x) for x in ranges)
                )
            return result

        split = [layer.images, layer.height // 2, 2, columns, 2, layer.filters]
        found = self._over_blocks(tensor.empty(b, split, layer.element), step)
        if found.owner.name == "scf.for":
            found.owner.attributes[marks.THREADS] = ir.UnitAttr.get()
        return tensor.reshape(b, found, layer.result_shape)

    def by_filter(self, image: ir.Value, cotangent: ir.Value) -> ir.Value:
        b, layer = self.b, self.layer
        extents = POINTS, layer.channels, layer.filters

        def step(number: Index, total: ir.Value) -> ir.Value:
            inputs = [
                (self._tiles(image, number, _of_image, SIDE), affine.access([0, 3, 1])),
                (self._tiles(cotangent, number, _of_cotangent, 2), affine.access([0, 3, 2])),
                (total, affine.identity(3)),
            ]
            return _summed(b, [*extents, self.block.tiles(layer)], 1, inputs)

        (zeros,) = kernel.compute(b, extents, [], lambda: [b.constant(0, layer.element)])
        parts = _from_stack(b, _to_filter, self._over_blocks(zeros, step), SIDE, extents[1:])
        return tensor.reshape(b, _stacked(b, parts), layer.filter_shape)


def _is_huge(b: Builder, x: ir.Value) -> ir.Value:
    size = info(x).size()

    def body(element: ir.Value) -> list[ir.Value]:
        is_huge = b.compare("gt", b.value("math.absf", [element]), _HUGE)
        return [
            kernel.reduce(b, "max", b.select(is_huge, b.like(1, element), 0), b.like(0, element))
        ]

    (flag,) = kernel.compute(
        b, [size], [(tensor.reshape(b, x, [size]), affine.identity(1))], body, 1
    )
    return b.compare("gt", tensor.extract(b, flag, []), 0)


def _direct(b: Builder, layer: Layer, image: ir.Value, other: ir.Value, lanes: int) -> ir.Value:
    """The sum as it was written. It seldom runs, so its plan is one that compiles quickly."""
    if layer.is_by_filter:
        (p, q, c, o, n, i, j), extents = range(7), (*layer.filter_shape, *layer.result_shape[:3])
    else:
        (n, i, j, o, p, q, c), extents = range(7), (*layer.result_shape, *layer.filter_shape[:3])
    sliding = (affine.combine((1, affine.dim(d)) for d in pair) for pair in ((i, p), (j, q)))
    inputs = [
        (image, (affine.dim(n), *sliding, affine.dim(c))),
        (other, affine.access((n, i, j, o) if layer.is_by_filter else (p, q, c, o))),
    ]
    found = _summed(b, extents, 3, inputs)
    found.owner.attributes["plan"] = kernel.plain_plan(len(extents), o, lanes)
    return found


def convolve(
    b: Builder, layer: Layer, block: Block, vector_bytes: int, operands: Sequence[ir.Value]
) -> list[ir.Value]:
    """The layer's result, or its filter's cotangent."""
    emitter, lanes = _Emitter(b, layer, block), vector_bytes // layer.element.itemsize
    fast = emitter.by_filter if layer.is_by_filter else emitter.result
    return control.branch(
        b,
        b.either(*(_is_huge(b, x) for x in operands)),
        lambda: [_direct(b, layer, operands[0], operands[1], lanes)],
        lambda: [fast(*operands)],
    )
