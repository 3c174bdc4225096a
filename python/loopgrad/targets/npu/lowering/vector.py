"""A kernel on the vector unit, a tile of rows and columns at a time.

A value that changes along the tile is a buffer in `ub`, as large as the dimensions that it changes
along. Any other is computed by the scalar unit.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F32, INDEX, DType
from loopgrad.ir import generic, walk
from loopgrad.ir.index import Index
from loopgrad.ir.sched.kernel import reduction_kind
from loopgrad.ir.types import element_of, integers_attr
from loopgrad.targets.device.bodies import Body, Place, dimension_of, place_of, repeat
from loopgrad.targets.npu import ops
from loopgrad.targets.npu.lowering import scalar
from loopgrad.targets.npu.ops import Side

_BLOCK_TILES, _MOST_LEVELS = 16, 3
"""A long float32 sum keeps its digits by adding tiles in blocks, and those in blocks again."""


class _Item(NamedTuple):
    value: ir.Value
    """A buffer or a scalar."""
    along: frozenset[int] = frozenset()
    is_temporary: bool = False


class VectorLowering:
    """Fills a section's block."""

    def __init__(self, body: Body, section: ir.Block) -> None:
        self.b, self._body, self._section = body.b, body, section
        plan = body.plan
        self._tiled = sorted(
            (d for d, n in enumerate(plan.tiles) if n > 1), key=lambda d: d == plan.vector
        )
        self._is_staged = bool(plan.stage)
        self._starts: dict[int, Index] = {}
        self._sizes: dict[int, Index] = {}
        self._items: dict[ir.Value, _Item] = {}
        self._scalars: dict[ir.Value, ir.Value] = {}
        self._spare: dict[object, list[ir.Value]] = defaultdict(list)
        self._yielded = {value for value, _ in body.outputs}
        self._uses = Counter(x for op in body.code.values() for x in walk.operands(op))
        self._rounded = [
            op.result
            for op in body.sums
            if reduction_kind(op) == "add" and element_of(op.result) == F32
        ]
        self._cut = body.block_of_sum(plan.tiles, _BLOCK_TILES) if self._rounded else None
        self._epilogue: set[ir.Value] = set()
        """The epilogue: the sums, and what is computed from them."""
        for value, op in body.code.items():
            if op.name == "sched.reduce" or not self._epilogue.isdisjoint(walk.operands(op)):
                self._epilogue.add(value)

    # Buffers.

    def _along(self, value: ir.Value) -> frozenset[int]:
        return self._body.dimensions(value).intersection(self._tiled)

    def _is_scalar(self, value: ir.Value) -> bool:
        return not self._along(value) and value not in self._epilogue

    def _is_inner(self, value: ir.Value) -> bool:
        return not self._body.dimensions(value).isdisjoint(self._body.shape.reduced)

    def _size(self, along: Iterable[int]) -> int:
        return math.prod(self._body.plan.tiles[d] for d in along)

    def _dedicated(
        self, along: frozenset[int], element: DType, *, is_staged: bool = False
    ) -> _Item:
        """A new buffer. One that another pipe accesses too must not be a reused temporary."""
        return _Item(
            ops.buffer(self.b, "ub", self._size(along), element, is_staged=is_staged), along
        )

    def _temporary(self, along: frozenset[int], element: DType) -> _Item:
        if spare := self._spare[along, element]:
            return _Item(spare.pop(), along, True)
        with self.b.at(ir.InsertionPoint.at_block_begin(self._section)):
            return self._dedicated(along, element)._replace(is_temporary=True)

    def _free(self, item: _Item) -> None:
        if item.is_temporary:
            self._spare[item.along, element_of(item.value)].append(item.value)

    def _target_for(self, value: ir.Value) -> _Item:
        if value in self._yielded:
            return self._dedicated(self._along(value), element_of(value), is_staged=self._is_staged)
        return self._temporary(self._along(value), element_of(value))

    def _item(self, value: ir.Value) -> _Item:
        if self._is_scalar(value):
            return _Item(scalar.compute(self._body, value, self._starts, self._scalars))
        return self._items[value]

    def _used(self, op: ir.Operation, *, in_loop: bool) -> None:
        """Free what an op was the last to read. The next iteration reads outer values again."""
        for value in walk.operands(op):
            if self._is_inner(value) or not in_loop:
                self._uses[value] -= 1
                if not self._uses[value] and value in self._items:
                    self._free(self._items[value])

    # Instructions.

    def _strides(self, item: _Item, over: Sequence[int]) -> list[int]:
        inner = self._size(self._tiled[1:]) if len(item.along) == 2 else 1
        steps = {d: inner if d == self._tiled[0] else 1 for d in item.along}
        found = [steps.get(d, 0) for d in over]
        return [0] * (2 - len(found)) + found

    def _extents(self, over: Sequence[int]) -> list[Index]:
        return [*[1] * (2 - len(over)), *(self._sizes[d] for d in over)]

    def _run(
        self,
        function: str,
        target: _Item,
        inputs: Sequence[_Item],
        also: Iterable[int] = (),
        settings: Mapping[str, ir.Attribute] = {},
    ) -> _Item:
        """An instruction over the target's dimensions, and `also` those that it folds."""
        over = [d for d in self._tiled if d in {*target.along, *also}]
        strides = [n for item in (target, *inputs) for n in self._strides(item, over)]
        operands = [
            target.value,
            *map(self.b.index.value, self._extents(over)),
            *(x.value for x in inputs),
        ]
        attributes = {"function": ir.StringAttr.get(function), "strides": integers_attr(strides)}
        self.b.op("npu.vector", operands, [], {**attributes, **settings})
        return target

    def _move(self, item: _Item, place: Place, over: Sequence[int], *, inwards: bool) -> None:
        steps: list[Index] = [*[0] * (2 - len(over)), *(place.strides[d] for d in over)]
        sides = [
            Side(place.at(self.b, self._starts), *steps),
            Side(item.value, *self._strides(item, over)),
        ]
        source, target = sides if inwards else reversed(sides)
        rows, columns = self._extents(over)
        ops.dma(self.b, source, target, rows, columns, place.element)

    def _gather(self, op: ir.Operation) -> _Item:
        b, (view, *indices) = self.b, walk.operands(op)
        place, along = place_of(view), self._along(op.result)
        addresses, step = self._dedicated(along, INDEX), self._temporary(along, INDEX)
        self._run("copy", addresses, [_Item(b.index.value(place.address))])
        for index, stride in zip(indices, place.strides, strict=True):
            factor = _Item(b.index.value(b.index.mul(stride, place.element.itemsize)))
            self._run("arith.muli", step, [self._item(index), factor])
            self._run("arith.addi", addresses, [addresses, step])
        self._free(step)
        return self._run("gather", self._dedicated(along, place.element), [addresses])

    def _compute(self, value: ir.Value, op: ir.Operation, in_loop: bool) -> _Item:
        if op.name == "sched.index":
            start = _Item(self.b.index.value(self._starts[dimension_of(op)]))
            return self._run("iota", self._target_for(value), [start])
        if op.name == "memref.load":
            found = self._gather(op)
            self._used(op, in_loop=in_loop)
            return found
        inputs = [*map(self._item, walk.operands(op))]
        self._used(op, in_loop=in_loop)  # An instruction may write over its input.
        settings = {name: op.attributes[name] for name in op.attributes if name == "predicate"}
        return self._run(op.name, self._target_for(value), inputs, (), settings)

    def _phase(self, *, is_inner: bool = False, is_epilogue: bool = False) -> None:
        """All transfers come before the instructions, so that one pair of flags serves them."""
        body = self._body

        def belongs(value: ir.Value) -> bool:
            is_now = (self._is_inner(value), value in self._epilogue) == (is_inner, is_epilogue)
            return is_now and not self._is_scalar(value) and value not in self._items

        for value in filter(belongs, body.inputs):
            item = self._dedicated(self._along(value), element_of(value), is_staged=self._is_staged)
            self._move(
                item, body.inputs[value], [d for d in self._tiled if d in item.along], inwards=True
            )
            self._items[value] = item
        for value in filter(belongs, body.code):
            self._items[value] = self._compute(value, body.code[value], is_inner)

    # Loops.

    def _enter(self, d: int, start: Index) -> None:
        ix, size = self.b.index, self._body.plan.tiles[d]
        self._starts[d] = start
        self._sizes[d] = (
            size if self._body.is_even(d) else ix.min(ix.sub(self._body.extents[d], start), size)
        )

    def _terms(self, rest: Sequence[int], totals: Mapping[ir.Value, _Item]) -> None:
        """Add to each sum's total its terms along the remaining dimensions."""
        body = self._body
        if rest:
            span = 0, body.extents[rest[0]]
            return self._blocks(rest, span, self._block_sizes(rest[0]), totals)
        self._phase(is_inner=True)
        folded = [d for d in self._tiled if d in body.shape.reduced]
        for op in body.sums:
            function = generic.combiner(reduction_kind(op), element_of(op.result))
            term = self._item(op.operands[0])
            self._run(function, totals[op.result], [term], folded, {"folds": ir.UnitAttr.get()})

    def _blocks(
        self,
        rest: Sequence[int],
        span: tuple[Index, Index],
        sizes: Sequence[int],
        totals: Mapping[ir.Value, _Item],
    ) -> None:
        """Go over a span of the first dimension, in nested blocks of these sizes, then in tiles."""
        b, d = self.b, rest[0]

        def tile(start: Index, _: object) -> None:
            outer = dict(self._scalars)
            self._enter(d, start)
            self._terms(rest[1:], totals)
            self._scalars = outer

        def block(start: Index, _: object) -> None:
            own = {value: self._temporary(self._along(value), F32) for value in self._rounded}
            for item in own.values():
                self._run("copy", item, [_Item(b.constant(-0.0, F32))])
            end = b.index.min(b.index.add(start, sizes[0]), span[1])
            self._blocks(rest, (start, end), sizes[1:], {**totals, **own})
            for value, item in own.items():
                self._run("arith.addf", totals[value], [totals[value], item])

        step, size = (block, sizes[0]) if sizes else (tile, self._body.plan.tiles[d])
        repeat(b, (*span, size), [], step)

    def _block_sizes(self, d: int) -> list[int]:
        if self._cut is None or self._cut[0] != d:
            return []
        sizes, extent = [self._cut[1]], self._body.extents[d]
        while len(sizes) < _MOST_LEVELS:
            if isinstance(extent, int) and extent <= 2 * _BLOCK_TILES * sizes[0]:
                break
            sizes.insert(0, _BLOCK_TILES * sizes[0])
        return sizes

    def _tile(self, number: Index) -> None:
        body = self._body
        for d, start in body.tile_at(number).items():
            self._enter(d, start)
        self._phase()
        for op in body.sums:
            self._items[op.result] = self._run(
                "copy", self._target_for(op.result), [self._item(op.operands[1])]
            )
        if body.sums:
            self._terms(body.plan.order[body.work.rank :], self._items)
            self._phase(is_epilogue=True)
        ready = []
        for value, _ in body.outputs:
            item, op = self._item(value), body.code.get(value)
            if op is None or op.name == "memref.load" or self._is_scalar(value):
                item = self._run("copy", self._target_for(value), [item])
            ready.append(item)
        for item, (_, place) in zip(ready, body.outputs, strict=True):
            self._move(item, place, [d for d in self._tiled if d < body.work.rank], inwards=False)

    def run(self) -> None:
        count = self.b.index.product(map(self._body.tile_count, self._body.shape.kept))
        ops.over_tiles(self.b, count, self._tile)
