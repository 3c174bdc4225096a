"""The work of some groups, with their intermediates stored and with each size of tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.fusion.reductions.emission import even_size
from loopgrad.fusion.reductions.formulas import has_ordering
from loopgrad.fusion.reductions.groups import Cut, Group, cut_through
from loopgrad.fusion.reductions.inlining import Inlined
from loopgrad.fusion.reductions.intermediates import Intermediates, Step, typical
from loopgrad.fusion.reductions.limits import FORCED, TYPICAL_EXTENT, bytes_of, size_of
from loopgrad.ir import control, traits, walk
from loopgrad.ir.index import ceil_div
from loopgrad.ir.types import element_of, shape_of

_ROWS = (4, 8, 16, 32, 64, 128)
_DEVICE_ROWS = (4, 256, 1024, 4096)
_DEVICE_TILE_BYTES = 64 << 20
_TYPICAL_TRIPS = 16
_SHOWN = 0.55  # The share of the columns that a triangular mask leaves.
_GATHER_OPS = 16  # For an element that is strided along the vectors.
_PACKING_OPS = 8  # For an element that a product transposes.


def wanted_bytes(chip: Chip) -> int:
    """Of the largest tile."""
    return _DEVICE_TILE_BYTES if chip.is_device else chip.l2_bytes // 2


def _runs(op: ir.Operation) -> int:
    loops = (x for x in walk.enclosing(op) if x.name in control.LOOPS)
    return math.prod(control.static_trips(x) or _TYPICAL_TRIPS for x in loops)


def _fill(extent: int, lanes: int) -> float:
    return extent / (math.ceil(extent / lanes) * lanes) if extent else 1


class Costs:
    """For groups that share intermediates. If they will be differentiated, that counts too."""

    def __init__(
        self, graph: Intermediates, groups: Sequence[Group], chip: Chip, is_derived: bool
    ) -> None:
        self._graph, self._groups, self._chip, self._is_derived = graph, groups, chip, is_derived
        self._sinks = [sink for group in groups for sink in group.sinks]
        self.intermediates = graph.cone(self._sinks)
        self._readers: dict[ir.Value, list[Step]] = {x: [] for x in self.intermediates}
        for value in (*self.intermediates, *self._sinks):
            for source in dict.fromkeys(graph.inputs(value)):
                self._readers[source].append(graph.step(value))
        self._inlined = [Inlined(graph, group) for group in groups]
        self.stored = set(filter(self._is_stored, self.intermediates))
        self._itemsize = max(4, *(element_of(x).itemsize for x in self.intermediates))
        self._lanes = max(1, chip.vector_bytes // self._itemsize)

    def _is_stored(self, value: ir.Value) -> bool:
        """Whether fusion would leave it in memory, or a derivative would keep it."""
        step, readers = self._graph.step(value), self._readers[value]
        if step.op.name != "linalg.generic":
            return False
        if step.work.kind or len(readers) > 1 or readers[0].op.block != step.op.block:
            return True
        if self._is_derived and (step.is_costly or not readers[0].is_linear):
            return True
        return readers[0].points > step.points

    def _is_masked(self, values: Iterable[ir.Value]) -> bool:
        """Whether `--skip-masked-tiles` is likely to narrow the tiles of some steps."""
        is_triangle = any(self._graph.is_formula(x) and has_ordering(x) for x in values)
        return is_triangle and not self._chip.is_device

    def _has_given_mask(self, values: Iterable[ir.Value]) -> bool:
        """Beside products, an input over all pairs is mostly a triangle too."""
        graph, steps = self._graph, list(map(self._graph.step, values))
        has_mask = any(
            graph.limits.is_large(x.type) and step.is_spanned_by(access)
            for step in steps
            if not step.work.kind
            for x, access in step.sources
            if x not in graph and not graph.is_formula(x)
        )
        return has_mask and any(x.is_product for x in steps) and not self._chip.is_device

    def least_bytes(self) -> int:
        """The run-time size from which to tile. Products gain nothing while a cache holds them."""
        values = [value for group in self._groups for value, _ in group.steps]
        has_products = any(self._graph.step(x).is_product for x in values)
        if has_products and not self._is_masked(values) and self._graph.limits != FORCED:
            return max(self._graph.limits.bytes, self._chip.last_bytes)
        return self._graph.limits.bytes

    def sizes(self, group: Group, rows: int, rows_last: bool) -> list[int]:
        rows = even_size(group.extents[0], rows, self._lanes if rows_last else 1)
        wanted = group.sizes(self._graph, rows, wanted_bytes(self._chip))
        return [rows, *map(even_size, group.extents[1:], wanted[1:])]

    def _arithmetic(self, steps: Iterable[tuple[Step, float]], forward_runs: int) -> Work:
        """Each step comes with the number of its points that run, in whole vectors."""
        flops = products = functions = 0.0
        passes = forward_runs + 2 * self._is_derived
        for step, points in steps:
            if step.is_product:
                # The derivative of a product that ends a group does not need its result.
                is_needed = step.op.result in self._graph
                products += 2 * points * (passes if is_needed else passes - forward_runs + 1)
            else:
                flops += points * passes * (len(step.names) + bool(step.work.kind))
                functions += points * forward_runs * sum(map(traits.is_costly, step.names))
        return Work(flops, products, functions, itemsize=self._itemsize)

    def _last_fill(self, step: Step) -> float:
        """The share of the lanes that are busy, if the axes are in the program's order."""
        touched = (
            x for x in (step.op.result, *self._graph.inputs(step.op.result)) if x in self._graph
        )
        axes = ([n or TYPICAL_EXTENT for n in shape_of(x) if n != 1] for x in touched)
        return min((_fill(each[-1], self._lanes) for each in axes if each), default=1)

    def _passes_over(self, value: ir.Value, readers: int, forward_runs: int) -> float:
        """The bytes that a stored intermediate moves. Its cotangent is stored too."""
        return bytes_of(value) * (1 + readers) * (forward_runs + 2 * self._is_derived)

    def _untiled(self) -> Candidate:
        steps = [self._graph.step(x) for x in (*self.intermediates, *self._sinks)]
        runs = {step.op.result: _runs(step.op) for step in steps}
        points = ((x, x.points * runs[x.op.result] / self._last_fill(x)) for x in steps)
        if self._is_derived:
            held = sum(bytes_of(x) * runs[x] for x in self.stored) + max(map(bytes_of, self.stored))
        else:
            held = sum(sorted(map(bytes_of, self.stored))[-2:])
        moved = sum(
            runs[x] * self._passes_over(x, sum(runs[y.op.result] for y in readers) // runs[x], 1)
            for x, readers in self._readers.items()
            if x in self.stored
        )
        launches = sum(runs[x] for x in (*self.stored, *self._sinks)) * (1 + 2 * self._is_derived)
        work = self._arithmetic(points, 1)._replace(
            traffic=[Traffic(moved, held)], launches=launches
        )
        return Candidate((), "store the intermediate arrays whole", [work], held)

    def _given(
        self, step: Step, cut: Cut, group: Group, sizes: Sequence[int]
    ) -> Iterator[tuple[ir.Value, Cut, float]]:
        """What a step reads from outside its loop, with the cut and the elements of one tile."""
        for source, access in step.sources:
            inner = cut_through(access, cut)
            if inner is not None and (source, inner) not in group.steps:
                yield source, inner, size_of(source) * group.share(inner, sizes)

    def _shuffles(
        self, step: Step, source: ir.Value, inner: Cut, rows: int, rows_last: bool
    ) -> int:
        """The ops that bring each element of a given tile into vectors."""
        if rows_last:
            is_mask = any(x == source and step.is_spanned_by(how) for x, how in step.sources)
            return _GATHER_OPS * is_mask
        if inner[0] is not None or step.is_product:
            return _PACKING_OPS * (inner[0] is None)
        *others, last = shape_of(source) or (None,)
        return rows * _GATHER_OPS if others and 1 < (last or 0) < self._lanes else 0

    def _tiled(self, number: int, rows: int, rows_last: bool) -> tuple[Work, float]:
        """A group's work, and the bytes of the tiles that it holds at once."""
        group, inlined = self._groups[number], self._inlined[number]
        sizes, forward_runs = self.sizes(group, rows, rows_last), 1 + self._is_derived
        tiles = math.prod(map(ceil_div, map(typical, group.extents), sizes))
        runs, passes = (
            _runs(next(iter(group.sinks)).owner.operation),
            forward_runs + 2 * self._is_derived,
        )
        is_masked = self._is_masked(inlined.steps) or self._has_given_mask(inlined.steps)
        count = runs * tiles * (_SHOWN if is_masked else 1)
        steps, held, given = [], [], {}
        moved = shuffles = starts = 0.0
        for value, cut in (x for x in group.steps if x[0] not in inlined):
            step, share = inlined.steps[value], group.share(cut, sizes)
            fill = _fill(sizes[0], self._lanes) if rows_last else self._last_fill(step)
            steps.append((step, step.points * share * count / fill))
            if value in self.stored:
                readers = sum(x.op.result in inlined.steps for x in self._readers[value])
                moved += self._passes_over(value, readers, forward_runs) * share / fill
                held.append(bytes_of(value) * share)
                starts += size_of(value) * share / sizes[0] if rows_last else 0
            for source, inner, size in self._given(step, cut, group, sizes):
                given[source, inner] = size * element_of(source).itemsize
                shuffles += size * self._shuffles(step, source, inner, sizes[0], rows_last)
        live = 1.5 * sum(held) if self._is_derived else sum(sorted(held)[-2:])
        working_set = live + sum(given.values()) * (1 + self._is_derived)
        traffic = Traffic((moved + sum(given.values()) * passes) * count, working_set)
        kernels = runs * tiles * (len(held) + len(group.sinks)) * passes
        work = self._arithmetic(steps, forward_runs)
        work = work._replace(flops=work.flops + shuffles * count * passes)
        if self._chip.is_device:
            return work._replace(traffic=[traffic], launches=kernels), live
        work = work._replace(traffic=[traffic._replace(is_private=True)], tasks=tiles)
        work = work._replace(
            launches=runs * forward_runs, calls=kernels, rows=starts * count * passes
        )
        return work, live * min(tiles, self._chip.cores)

    def candidates(self) -> list[Candidate]:
        """The knobs are the rows of a tile, and whether those are its last axis."""
        found = [self._untiled()]
        every = _DEVICE_ROWS if self._chip.is_device else _ROWS
        for rows, rows_last in itertools.product(every, (False, True)):
            parts = [self._tiled(k, rows, rows_last) for k in range(len(self._groups))]
            words = f"compute the intermediate arrays {rows} rows at a time"
            words += ", with the rows across vectors" if rows_last else ""
            work, held = [x for x, _ in parts], max(x for _, x in parts)
            found.append(Candidate((rows, int(rows_last)), words, work, held))
        return found
