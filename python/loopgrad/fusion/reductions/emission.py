"""Building a group's loops over tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F32, F64, DType
from loopgrad.fusion.reductions.groups import Cut, Group, cut_through, is_partial
from loopgrad.fusion.reductions.inlining import Inlined
from loopgrad.fusion.reductions.intermediates import Intermediates, Step
from loopgrad.ir import affine, control, functions, generic, marks, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import elementwise, layout


class Tile(NamedTuple):
    value: ir.Value
    order: tuple[int, ...]
    """For each of its axes, that of the whole tensor."""

    def read(self, access: affine.Access) -> generic.Input:
        return self.value, tuple(access[axis] for axis in self.order)


_Tiles = dict[tuple[ir.Value, Cut, bool], Tile]
"""By the whole tensor, its cut, and whether it is a copy with the rows last."""


def even_size(total: Index, wanted: int, lanes: int = 1) -> int:
    """A block size near the wanted one. If it can, it divides the total and fills its vectors."""
    if not isinstance(total, int):
        return wanted
    if total <= wanted:
        return max(total, 1)

    def waste(size: int) -> float:
        unused = math.log(math.ceil(size / lanes) * lanes / size)
        return 4 * unused + abs(math.log(size / wanted))

    near = (n for n in range(wanted // 2 + 1, wanted * 3 // 2 + 1) if total % n == 0)
    return min(near, key=waste, default=wanted)


def _with_last(rank: int, axis: int | None) -> tuple[int, ...]:
    return tuple(sorted(range(rank), key=lambda k: k == axis))


class Emitter:
    def __init__(
        self, b: Builder, graph: Intermediates, group: Group, sizes: Sequence[int], rows_last: bool
    ) -> None:
        """With `rows_last`, the rows are the last axis of each tile, and so fill the vectors."""
        self._b, self._graph, self._group = b, graph, group
        self._sizes, self._rows_last = sizes, rows_last
        steps = Inlined(graph, group).steps.items()
        self._steps = [(x, cut) for value, x in steps for each, cut in group.steps if each == value]
        self._sinks = list(group.sinks)
        # Batches come first. A reduced level comes last, where its running results are smallest.
        self._levels = sorted(range(len(sizes)), key=lambda k: (self._is_reduced(k), not k))
        self._blocks: dict[int, tensor.Range] = {}
        """For each level that has been entered, its current block."""
        module = functions.module_of(graph.step(self._sinks[0]).op)
        self._has_doubles = marks.NO_F64_ARRAYS not in module.attributes

    def _is_reduced(self, level: int) -> bool:
        return all(is_partial(self._graph, x, cut[level]) for x, cut in self._group.sinks.items())

    def emit(self) -> list[ir.Value]:
        """The sinks' results."""
        b, graph, given = self._b, self._graph, _Tiles()
        for step, cut in self._steps:
            for key in self._given(step, cut):
                if key not in given:
                    source, inner, is_copied = key
                    order = _with_last(len(shape_of(source)), inner[0] if is_copied else None)
                    given[key] = Tile(layout.rearrange(b, source, order), order)
        found = []
        for sink, total in zip(self._sinks, self._nest(self._levels, given), strict=True):
            work = graph.step(sink).work
            if work.kind and work.init is not None and self._runs(sink):
                total = self._combine(work.kind, total, work.init)
            if element_of(total) != element_of(sink):
                total = elementwise.alike(b, lambda x: b.convert(x, F32), total)
            found.append(tensor.cast(b, total, shape_of(sink)))
        return found

    def _runs(self, value: ir.Value) -> bool:
        return any(is_partial(self._graph, value, d) for d in self._group.sinks.get(value, ()))

    def _work(self, step: Step) -> generic.Generic:
        return replace(step.work, init=None) if self._runs(step.op.result) else step.work

    def _key(self, step: Step, cut: Cut, source: generic.Input) -> tuple[ir.Value, Cut, bool]:
        value, inner = source[0], cut_through(source[1], cut)
        assert inner is not None
        # A product's plan packs such an input by itself.
        is_copied = (
            self._rows_last
            and step.op.name == "linalg.generic"
            and not step.is_product
            and (value, inner) not in self._group.steps
            and inner[0] is not None
            and any(n != 1 for n in shape_of(value)[inner[0] + 1 :])
            and not step.is_spanned_by(source[1])
        )
        return value, inner, is_copied

    def _given(self, step: Step, cut: Cut) -> list[tuple[ir.Value, Cut, bool]]:
        keys = (self._key(step, cut, x) for x in replace(step, work=self._work(step)).sources)
        return [key for key in keys if key[:2] not in self._group.steps]

    def _extents(self, work: generic.Generic, cut: Cut) -> list[Index]:
        sizes = {cut[level]: block.size for level, block in self._blocks.items()}
        return [n if (size := sizes.get(d)) is None else size for d, n in enumerate(work.extents)]

    # The loops.

    def _total_type(self, sink: ir.Value) -> DType:
        """The partial sums of blocks are added in f64."""
        is_long = self._runs(sink) and self._graph.step(sink).work.kind == "add"
        return (
            F64 if is_long and self._has_doubles and element_of(sink) == F32 else element_of(sink)
        )

    def _combine(self, kind: str, total: ir.Value, part: ir.Value) -> ir.Value:
        b = self._b
        return elementwise.alike(
            b, lambda x, y: generic.combine(b, kind, x, b.convert(y, element_of(x))), total, part
        )

    def _start(self, sink: ir.Value, level: int, inner: Sequence[int]) -> ir.Value:
        b, work, cut = self._b, self._graph.step(sink).work, self._group.sinks[sink]
        extents = self._extents(work, cut)[: work.rank]
        runs = any(is_partial(self._graph, sink, cut[k]) for k in (level, *inner))
        element = self._total_type(sink) if runs else element_of(sink)
        if work.kind and is_partial(self._graph, sink, cut[level]):
            return generic.fill(
                b, b.constant(generic.neutral(work.kind, element), element), extents
            )
        return tensor.empty(b, extents, element)

    def _window(self, value: ir.Value, axis: int, block: tensor.Range) -> tensor.Window:
        return tensor.replace_axis(tensor.whole(tensor.extents(self._b, value)), axis, block)

    def _nest(self, levels: Sequence[int], given: _Tiles) -> list[ir.Value]:
        """The sinks' results within the blocks that have been entered."""
        if not levels:
            return self._tiles(dict(given))
        b, ix, (level, *inner) = self._b, self._b.index, levels
        total, size = self._group.extents[level], self._sizes[level]
        is_even = size == 1 or (isinstance(total, int) and total % size == 0)
        starts = [self._start(sink, level, inner) for sink in self._sinks]

        def narrowed(tile: Tile, axis: int | None, block: tensor.Range) -> Tile:
            if axis is None:
                return tile
            window = self._window(tile.value, tile.order.index(axis), block)
            return Tile(tensor.extract_slice(b, tile.value, window), tile.order)

        def step(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            first = ix.mul(number, size)
            block = tensor.Range(first, size if is_even else ix.min(ix.sub(total, first), size))
            self._blocks[level] = block
            parts = self._nest(
                inner, {k: narrowed(x, k[1][level], block) for k, x in given.items()}
            )
            del self._blocks[level]
            found = []
            for sink, part, whole, start in zip(self._sinks, parts, carried, starts, strict=True):
                b.extents[whole] = tensor.extents(b, start)
                kind, d = self._graph.step(sink).work.kind, self._group.sinks[sink][level]
                if kind and is_partial(self._graph, sink, d):
                    found.append(self._combine(kind, whole, part))
                else:
                    window = self._window(whole, d or 0, block)
                    found.append(tensor.insert_slice(b, part, whole, window))
            return found

        results = control.loop(b, (0, ix.ceil_divide(total, size), 1), starts, step)
        marks.as_over_tiles(results[0].owner.operation)
        for result, start in zip(results, starts, strict=True):
            b.extents[result] = tensor.extents(b, start)
        return results

    # The body.

    def _tiles(self, tiles: _Tiles) -> list[ir.Value]:
        b, place = self._b, self._b.location
        for step, cut in self._steps:
            value = step.op.result
            b.location = step.op.location
            is_generic = step.is_formula or step.op.name == "linalg.generic"
            tiles[value, cut, False] = (self._generic if is_generic else self._view)(
                step, cut, tiles
            )
        b.location = place
        return [self._upright(tiles[x, cut, False]) for x, cut in self._group.sinks.items()]

    def _upright(self, tile: Tile) -> ir.Value:
        axes = [tile.order.index(axis) for axis in range(len(tile.order))]
        return layout.rearrange(self._b, tile.value, axes)

    def _view(self, step: Step, cut: Cut, tiles: _Tiles) -> Tile:
        b, (source,) = self._b, step.sources
        key = self._key(step, cut, source)
        tile = tiles[key]
        if step.op.name == "diff.stop_gradient":
            stopped = b.value(step.op.name, [tile.value])
            b.extents[stopped] = tensor.extents(b, tile.value)
            return Tile(stopped, tile.order)
        window, extents = tensor.window_of(step.op), tensor.extents(b, tile.value)
        parts = tuple(
            tensor.Range(0, n) if axis in key[1] else window[axis]
            for axis, n in zip(tile.order, extents, strict=True)
        )
        kept = [axis for axis, part in enumerate(window) if part.size is not None]
        order = tuple(kept.index(axis) for axis in tile.order if axis in kept)
        return Tile(tensor.extract_slice(b, tile.value, parts), order)

    def _generic(self, step: Step, cut: Cut, tiles: _Tiles) -> Tile:
        b, work = self._b, self._work(step)
        is_turned = self._rows_last and (step.is_formula or step.op.result in self._graph)
        order = _with_last(work.rank, cut[0] if is_turned else None)
        firsts = {cut[level]: block.start for level, block in self._blocks.items()}

        def read(source: generic.Input) -> generic.Input:
            is_tiled = is_tensor(source[0])
            return tiles[self._key(step, cut, source)].read(source[1]) if is_tiled else source

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            def position(d: int) -> Index:
                return b.index.add(0 if is_(extents[d], 1) else at(d), firsts.get(d, 0))

            return work.body(elements, position)

        extents, init = self._extents(work, cut), None
        if work.init is not None:
            start = tiles[self._key(step, cut, (work.init, affine.identity(work.rank)))]
            init = layout.rearrange(b, start.value, [start.order.index(axis) for axis in order])
        inputs = list(map(read, work.inputs))
        moved = generic.Generic(extents, inputs, body).reorder(
            order, range(work.rank, len(extents))
        )
        return Tile(generic.emit(b, replace(moved, kind=work.kind, init=init)), order)
