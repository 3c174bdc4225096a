"""The pass that turns a kernel and its plan into a loop nest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

from mlir import ir

from loopgrad.dtypes import F64, INDEX, DType
from loopgrad.ir import _compiler, affine, enums, generic, marks, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, static
from loopgrad.ir.passes import InvalidIR, Pass
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info, integer_attr, integers_attr, scalar_type
from loopgrad.loops import remarks
from loopgrad.schedule.plan import from_attribute
from loopgrad.schedule.shape import strides_of, transposed_dimension
from loopgrad.targets.cpu.passes import summation
from loopgrad.targets.cpu.plans.meaning import MAX_PARTS, MOST_STREAMS

_Point = dict[int, Index]
_Box = dict[int, tuple[Index, Index]]
"""The start and the end of each dimension."""
_Values = list[ir.Value]


class _Staged:
    """A dense buffer that holds a value for each point of a tile, along some of its dimensions."""

    def __init__(self, b: Builder, memory: ir.Value, dimensions: Sequence[int], box: _Box) -> None:
        self._b, self._memory = b, memory
        self._starts = {d: box[d][0] for d in dimensions}

    def _indices(self, point: _Point) -> list[Index]:
        return [self._b.index.sub(point[d], start) for d, start in self._starts.items()]

    def load(self, point: _Point) -> ir.Value:
        return memref.load(self._b, self._memory, self._indices(point))

    def store(self, point: _Point, value: ir.Value) -> None:
        memref.store(self._b, value, self._memory, self._indices(point))


class _Nest:
    def __init__(self, b: Builder, op: ir.Operation) -> None:
        self.b, self.op, self.work = b, op, kernel.parse(op)
        self.plan = summation.with_factors_in_order(self.work, from_attribute(self.work.plan))
        self.kept = self.plan.order[: self.work.rank]
        self.reduced = self.plan.order[self.work.rank :]
        self.code = {each.result: each for each in self.work.code}
        self.sums = [each for each in self.code.values() if each.name == "sched.reduce"]
        self.kinds = [kernel.reduction_kind(each) for each in self.sums]
        self.compensated = summation.compensated(self.work, self.plan)
        self.inputs = dict(zip(walk.arguments(self.work.block), self.work.inputs, strict=True))
        self.staged: dict[ir.Value, _Staged] = {}
        self.tiles: list[Index] = list(self.plan.tiles)

    # Loops.

    def _loop(
        self,
        mapping: str,
        bounds: tuple[Index, Index],
        body: Callable[[Index, _Values], _Values | None],
        inits: Sequence[ir.Value] = (),
        **numbers: int,
    ) -> _Values:
        b, step = self.b, numbers.get("step", 1)
        length = b.index.span((1, bounds[1]), (-1, bounds[0]))
        if length[0] > 0 and length[1] <= step:
            return body(bounds[0], list(inits)) or []
        block = b.block([scalar_type(INDEX), *walk.types(inits)])
        index, *carried = walk.arguments(block)
        b.index.assume(index, 0, b.index.range(bounds[1])[1] - 1)
        with b.at(block):
            b.op("sched.yield", body(index, carried) or ())
        kinds = [enums.attribute("sched.kind", kind) for kind in self.kinds[: len(inits)]]
        attributes = {n: integer_attr(numbers.get(n, 1)) for n in ("lanes", "unroll", "step")}
        attributes |= {
            "mapping": enums.attribute("sched.mapping", mapping),
            "kinds": ir.ArrayAttr.get(kinds),
        }
        if inits and mapping != "serial" and self.compensated:
            attributes[marks.COMPENSATED] = integers_attr(self.compensated)
        operands = [*map(b.index.value, bounds), *inits]
        return walk.results(b.adopt("sched.loop", operands, walk.types(inits), [block], attributes))

    def _points(
        self,
        dimensions: Sequence[int],
        box: _Box,
        point: _Point,
        body: Callable[[_Point, _Values], _Values | None],
        inits: Sequence[ir.Value] = (),
        *,
        unroll: Mapping[int, int] | None = None,
    ) -> _Values:
        """Loops over the points of a tile. `unroll` overrides the plan's factors."""
        if not dimensions:
            return body(point, list(inits)) or []
        d, *rest = dimensions
        lanes = self.plan.lanes if d == self.plan.vector else 1
        factor = self.plan.unroll[d] if unroll is None else unroll.get(d, 1)
        return self._loop(
            "vector" if lanes > 1 else "unrolled" if factor > 1 else "serial",
            box[d],
            lambda i, carried: self._points(
                rest, box, point | {d: i}, body, carried, unroll=unroll
            ),
            inits,
            lanes=lanes,
            unroll=factor,
        )

    def _is_tiled(self, d: int) -> bool:
        size, extent = self.plan.tiles[d], self.work.extents[d]
        return size > 0 and not (isinstance(extent, int) and extent <= size)

    def _tile_at(self, d: int, start: Index) -> tuple[Index, Index]:
        size, extent = self.tiles[d], self.work.extents[d]
        end = self.b.index.add(start, size)
        is_known = isinstance(size, int) and isinstance(extent, int)
        divides = is_(size, 1) or (is_known and extent % size == 0)
        return start, end if divides else self.b.index.min(end, extent)

    def _tiles(self, dimensions: Sequence[int], box: _Box, body: Callable[[_Box], None]) -> None:
        """Serial loops over tiles."""
        if not dimensions:
            return body(box)
        d, *rest = dimensions
        self._loop(
            "serial",
            box[d],
            lambda start, _: self._tiles(rest, box | {d: self._tile_at(d, start)}, body),
            step=self.plan.tiles[d],
        )

    def _stretch(self, d: int) -> None:
        """Widen the tiles of a run-time extent, so that there is one or an even number, all alike.

        A short last task would cost the waking of a thread, and save nothing.
        """
        ix, extent, plan = self.b.index, self.work.extents[d], self.plan
        if not isinstance(extent, int):
            pairs = ix.min(ix.divide(extent, 2 * plan.tiles[d]), MAX_PARTS // 2)
            group = plan.unroll[d] * (plan.lanes if d == plan.vector else 1)
            groups = ix.ceil_divide(ix.ceil_divide(extent, ix.max(ix.mul(pairs, 2), 1)), group)
            self.tiles[d] = ix.mul(ix.max(groups, 1), group)

    def _shared_tiles(
        self, dimensions: Sequence[int], box: _Box, body: Callable[[_Box, Index], None]
    ) -> None:
        """One parallel loop over the tiles of several dimensions. The body also gets its index."""
        ix, sizes = self.b.index, self.tiles
        counts = [ix.ceil_divide(self.work.extents[d], sizes[d]) for d in dimensions]

        def task(number: Index, _: _Values) -> None:
            tile, rest = dict(box), number
            for d, count in reversed(list(zip(dimensions, counts, strict=True))):
                place = rest if d == dimensions[0] else ix.remainder(rest, count)
                rest = rest if d == dimensions[0] else ix.divide(rest, count)
                tile[d] = self._tile_at(d, ix.mul(place, sizes[d]))
            body(tile, number)

        self._loop("parallel", (0, ix.product(counts)), task)

    # Values.

    def _read(self, source: generic.Input, point: _Point) -> ir.Value:
        value, access = source
        if info(value).kind == "scalar":
            return value
        return memref.load(self.b, value, self._indices(access, point))

    def _next_tile(self, source: generic.Input) -> int:
        """How far an input's next rows are, if a sum runs along a few of its rows at a time."""
        plan = self.plan
        if not (
            self.reduced and self._is_tiled(d := self.reduced[-1]) and plan.tiles[d] <= MOST_STREAMS
        ):
            return 0
        strides, _ = strides_of(source, static(self.work.extents))
        has_vectors = plan.lanes > 1 and plan.vector in self.kept and strides[plan.vector] == 1
        if has_vectors and strides[d] is None:  # Then look further along the same row.
            return 2 * plan.unroll[plan.vector] * plan.lanes
        return plan.tiles[d] * (strides[d] or 0) if has_vectors else 0

    def _indices(self, access: affine.Access, point: _Point) -> list[Index]:
        full = [point.get(d, 0) for d in range(len(self.work.extents))]
        return [expr.evaluate(self.b, full) for expr in access]

    def _evaluate(self, wanted: Sequence[ir.Value], point: _Point, totals: _Values) -> _Values:
        """Some of the body's values at a point, given the results of its reductions."""
        values = {op.result: total for op, total in zip(self.sums, totals, strict=False)}
        needed = set(wanted)
        for result, op in reversed(self.code.items()):
            if result in needed and result not in values:
                needed.update(walk.operands(op))
        for argument, source in self.inputs.items():
            if argument in needed:
                staged = self.staged.get(argument)
                values[argument] = staged.load(point) if staged else self._read(source, point)
                if not staged and (ahead := self._next_tile(source)):
                    values[argument].owner.attributes[marks.PREFETCH] = integer_attr(ahead)
        for result, op in self.code.items():
            if result in needed and op.name == "sched.index":
                values[result] = self.b.index.value(point[op.attributes["dimension"].value])
            elif result in needed and result not in values:
                self.b.clone(op, values)
        return [values.get(value, value) for value in wanted]

    def _starts(self, point: _Point) -> _Values:
        return self._evaluate([op.operands[1] for op in self.sums], point, [])

    def _neutrals(self) -> _Values:
        types = [element_of(op.result) for op in self.sums]
        return [
            self.b.constant(generic.neutral(k, t), t)
            for k, t in zip(self.kinds, types, strict=True)
        ]

    def _combine(self, totals: _Values, terms: _Values) -> _Values:
        found = map(functools.partial(generic.combine, self.b), self.kinds, totals, terms)
        return list(map(generic.with_either_zero, found))

    def _total_types(self, *, wide: bool) -> list[DType]:
        """The element type of each reduction's total. If `wide`, f32 sums are kept in f64."""
        return [
            F64 if wide and summation.is_blocked(op) else element_of(op.result) for op in self.sums
        ]

    def _converted(self, totals: _Values, *, wide: bool) -> _Values:
        return list(map(self.b.convert, totals, self._total_types(wide=wide)))

    def _reduce(self, box: _Box, point: _Point, starts: _Values) -> _Values:
        blocks = summation.blocks(self.work, self.plan)
        return self._in_blocks(blocks, box, point, starts) if self.sums else []

    def _in_blocks(
        self, blocks: Sequence[summation.Block], box: _Box, point: _Point, starts: _Values
    ) -> _Values:
        """Reduce each block from the neutral values, and combine the blocks' results."""
        ix, terms = self.b.index, [op.operands[0] for op in self.sums]

        def step(here: _Point, totals: _Values) -> _Values:
            return self._combine(totals, self._evaluate(terms, here, []))

        if not blocks:
            return self._points(self.reduced, box, point, step, starts)
        (d, size, wide), *inner = blocks
        shortest, longest = ix.span((1, box[d][1]), (-1, box[d][0]))
        divides = size == 1 or (shortest == longest and longest % size == 0)

        def add_block(start: Index, totals: _Values) -> _Values:
            end = ix.add(start, size) if divides else ix.min(ix.add(start, size), box[d][1])
            parts = self._in_blocks(inner, box | {d: (start, end)}, point, self._neutrals())
            return self._combine(totals, self._converted(parts, wide=wide))

        starts = self._converted(starts, wide=wide)
        totals = self._loop("serial", box[d], add_block, starts, step=size)
        return self._converted(totals, wide=False)

    def _finish(self, point: _Point, totals: _Values) -> None:
        results = self._evaluate(walk.operands(walk.terminator(self.work.block)), point, totals)
        for value, (target, access) in zip(results, self.work.outputs, strict=True):
            memref.store(self.b, value, target, self._indices(access, point))

    # Staging.

    def _vector_last(self, dimensions: Sequence[int]) -> list[int]:
        return sorted(dimensions, key=lambda d: self.plan.lanes > 1 and d == self.plan.vector)

    def _stage(
        self,
        dimensions: Sequence[int],
        box: _Box,
        element: DType,
        fill: Callable[[_Point], ir.Value] | None,
        sizes: Sequence[Index] | None = None,
        unroll: Mapping[int, int] | None = None,
    ) -> _Staged:
        b = self.b
        if sizes is None:
            sizes = [
                self.plan.tiles[d] if self._is_tiled(d) else self.work.extents[d]
                for d in dimensions
            ]
        if not all(isinstance(n, int) for n in sizes):
            raise InvalidIR(self.op, "a dimension with a dynamic extent must be tiled to be staged")
        type_ = memref.dense_type(tuple(sizes), element)
        block = b.block([type_])
        with b.at(block):
            if fill is not None:
                inside = _Staged(b, block.arguments[0], dimensions, box)
                self._points(
                    dimensions,
                    box,
                    {},
                    lambda at, _: inside.store(at, fill(at)),
                    unroll=unroll or {},
                )
            b.op("sched.yield")
        return _Staged(b, b.adopt("sched.stage", [], [type_], [block]).result, dimensions, box)

    def _with_inputs_staged(self, box: _Box, body: Callable[[_Point], None]) -> None:
        for number, (argument, source) in enumerate(self.inputs.items()):
            if number in self.plan.stage and info(source[0]).kind != "scalar":
                moving = [d for d in self.plan.order if d in affine.dimensions(source[1])]
                if not all(isinstance(self.tiles[d], int) for d in moving):
                    continue  # A stretched tile would outgrow the buffer.
                fill = functools.partial(self._read, source)
                strides, _ = strides_of(source, static(self.work.extents))
                transposed = transposed_dimension(strides, self.plan.vector)
                self.staged[argument] = self._stage(
                    self._vector_last(moving),
                    box,
                    element_of(argument),
                    fill,
                    unroll={} if transposed is None else {transposed: self.plan.lanes},
                )
        self._points(self.kept, box, {}, lambda point, _: body(point))
        self.staged = {}

    # The three forms of nest.

    def _tile(self, box: _Box) -> None:
        """Compute one tile of the results."""
        tiled = [d for d in self.reduced if self._is_tiled(d)]
        if not tiled or not self.sums:
            return self._with_inputs_staged(
                box, lambda at: self._finish(at, self._reduce(box, at, self._starts(at)))
            )
        layout = self._vector_last(self.kept)
        wide = summation.has_wide_partials(self.work, self.plan)

        def start(number: int, at: _Point) -> ir.Value:
            return self._converted(self._starts(at), wide=wide)[number]

        partial = [
            self._stage(layout, box, element, functools.partial(start, number))
            for number, element in enumerate(self._total_types(wide=wide))
        ]

        def add_part(tile: _Box, at: _Point) -> None:
            parts = self._converted(self._reduce(tile, at, self._neutrals()), wide=wide)
            totals = self._combine([each.load(at) for each in partial], parts)
            for each, total in zip(partial, totals, strict=True):
                each.store(at, total)

        def finish(at: _Point, _: _Values) -> None:
            self._finish(at, self._converted([each.load(at) for each in partial], wide=False))

        self._tiles(
            tiled, box, lambda t: self._with_inputs_staged(t, functools.partial(add_part, t))
        )
        self._points(layout, box, {}, finish, unroll={})

    def _shared_sum(self, d: int, box: _Box) -> None:
        """Threads share the tiles of a reduced dimension. Their parts are combined in order."""
        if any(self._is_tiled(k) for k in self.plan.order if k != d):
            raise InvalidIR(self.op, "a parallel reduced dimension must be the only tiled one")
        self._stretch(d)
        count = self.b.index.ceil_divide(self.work.extents[d], self.tiles[d])
        most = count if isinstance(count, int) else MAX_PARTS
        layout = self._vector_last(self.kept)
        sizes = [most, *(self.work.extents[k] for k in layout)]
        parts = [
            self._stage([d, *layout], box, element_of(op.result), None, sizes) for op in self.sums
        ]

        def task(tile: _Box, number: Index) -> None:
            def keep(at: _Point) -> None:
                for part, total in zip(
                    parts, self._reduce(tile, at, self._neutrals()), strict=True
                ):
                    part.store(at | {d: number}, total)

            self._with_inputs_staged(tile, keep)

        def collect(at: _Point, _: _Values) -> None:
            def step(number: Index, totals: _Values) -> _Values:
                found = [part.load(at | {d: number}) for part in parts]
                return self._combine(totals, self._converted(found, wide=True))

            # Several chains keep the rounding error small where there are many parts.
            chains = 8 if most > 64 else 1
            starts = self._converted(self._starts(at), wide=True)
            totals = self._loop("unrolled", (0, count), step, starts, unroll=chains)
            self._finish(at, self._converted(totals, wide=False))

        self._shared_tiles([d], box, task)
        self._points(layout, box, {}, collect, unroll={})

    def emit(self) -> None:
        box: _Box = {d: (0, n) for d, n in enumerate(self.work.extents)}
        shared = [d for d in self.plan.parallel if self._is_tiled(d)]
        serial = [d for d in self.kept if self._is_tiled(d) and d not in shared]
        if any(is_(self.work.extents[d], 0) for d in self.kept):
            return
        if sums := [d for d in shared if d in self.reduced]:
            self._shared_sum(sums[0], box)
        elif shared:
            is_staged = self.plan.stage or any(map(self._is_tiled, self.reduced))
            if len(shared) == 1 and not (is_staged or serial):
                self._stretch(shared[0])
            self._shared_tiles(shared, box, lambda tile, _: self._tiles(serial, tile, self._tile))
        else:
            self._tiles(serial, box, self._tile)


def _nest(b: Builder, op: ir.Operation) -> ir.Operation:
    block = b.block()
    with b.at(block):
        _Nest(b, op).emit()
    return b.adopt("sched.nest", [], [], [block], {"plan": op.attributes["plan"]})


def _remark(op: ir.Operation) -> None:
    """A kernel that was raised from a nest has the location of the outermost loop."""
    plan = from_attribute(op.attributes["plan"])
    for what, has in (("threads", plan.parallel), ("vectors", plan.lanes > 1)):
        if has:
            remarks.record(op, f"kernel with {what}")


class ApplyPlans(Pass):
    """Replace each kernel by the loop nest that its plan gives.

    Where a reduced dimension is tiled, each tile is summed from zero and then added to a staged
    partial result, and the epilogue runs in loops of its own. Whatever the plan, a long f32 sum is
    added up in blocks, which keeps its rounding error small.
    """

    name = "apply-plans"

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        # Copying the nest of an equal kernel is several times faster than making it.
        made: dict[Hashable, tuple[ir.Operation, _Values]] = {}
        is_profiled = remarks.are_wanted(function)
        for op in kernel.kernels(walk.body(function)):
            if len(op.results) or "plan" not in op.attributes:
                raise InvalidIR(op, "run --plan-buffers and --choose-plans first")
            if is_profiled:
                _remark(op)
            reads = walk.reads(op)
            key = _compiler.fingerprint(op), *walk.types(reads)
            with b.before(op):
                if key in made:
                    nest, its_reads = made[key]
                    b.clone(nest, dict(zip(its_reads, reads, strict=True))).location = op.location
                else:
                    made[key] = _nest(b, op), reads
            b.discard(op)
