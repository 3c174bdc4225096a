"""The work of some groups, with their intermediates stored and with each size of tile."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.fusion.reductions.emission import even_size
from loopgrad.fusion.reductions.formulas import has_ordering
from loopgrad.fusion.reductions.groups import Group, cut_through
from loopgrad.fusion.reductions.intermediates import Intermediates, Step, typical
from loopgrad.fusion.reductions.limits import TYPICAL_EXTENT, bytes_of, size_of
from loopgrad.ir import control, traits, walk
from loopgrad.ir.types import element_of, shape_of

_ROWS = (4, 8, 16, 32, 64, 128, 256)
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
        if self._is_derived and (step.is_costly or readers[0].is_costly):
            return True
        return readers[0].points > step.points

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

    def untiled(self) -> Candidate:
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

    def _tiled(self, group: Group, rows: int, rows_last: bool) -> tuple[Work, float]:
        """A group's work, and the bytes of the tiles that one task holds."""
        graph, sizes = self._graph, self.sizes(group, rows, rows_last)
        tiles = math.prod(
            map(math.ceil, (typical(n) / k for n, k in zip(group.extents, sizes, strict=True)))
        )
        runs, forward_runs = _runs(graph.step(next(iter(group.sinks))).op), 1 + self._is_derived
        inside = {value for value, _ in group.steps}
        is_masked = any(graph.is_formula(x) and has_ordering(x) for x in inside)
        shown = _SHOWN if is_masked and not self._chip.is_device else 1
        steps, held, moved, given, extra = [], [], 0.0, {}, 0.0
        for value, cut in group.steps:
            step, count = graph.step(value), runs * tiles * shown * group.share(cut, sizes)
            fill = _fill(sizes[0], self._lanes) if rows_last else self._last_fill(step)
            steps.append((step, step.points * count / fill))
            if value in self.stored:
                readers = sum(x.op.result in inside for x in self._readers[value])
                moved += count * self._passes_over(value, readers, forward_runs)
                held.append(bytes_of(value) * group.share(cut, sizes))
            for source, access in step.sources:
                inner = cut_through(access, cut)
                if inner is not None and source not in inside:
                    part = group.share(inner, sizes)
                    given[source, inner] = bytes_of(source) * part
                    if (
                        rows_last
                        and graph.limits.is_large(source.type)
                        and step.is_spanned_by(access)
                    ):
                        extra += _GATHER_OPS * step.points * count
                    elif not rows_last and step.is_product and inner[0] is None:
                        extra += _PACKING_OPS * size_of(source) * part * runs * tiles * shown
        passes = forward_runs + 2 * self._is_derived
        live = sum(held if self._is_derived else sorted(held)[-2:]) * (1 + self._is_derived / 2)
        working_set = live + sum(given.values()) * (1 + self._is_derived)
        moved += sum(given.values()) * runs * tiles * shown * passes
        kernels = runs * tiles * (len(held) + len(group.sinks)) * passes
        work = self._arithmetic(steps, forward_runs)
        work = work._replace(flops=work.flops + extra * passes)
        if self._chip.is_device:
            return work._replace(traffic=[Traffic(moved, working_set)], launches=kernels), live
        traffic = [Traffic(moved, working_set, is_private=True)]
        work = work._replace(
            traffic=traffic, launches=runs * forward_runs, tasks=tiles, calls=kernels
        )
        return work, live * min(tiles, self._chip.cores)

    def candidates(self) -> list[Candidate]:
        """The knobs are the rows of a tile, and whether those are its last axis."""
        found = [self.untiled()]
        for rows in _DEVICE_ROWS if self._chip.is_device else _ROWS:
            for rows_last in (False, True):
                work, held = zip(
                    *(self._tiled(x, rows, rows_last) for x in self._groups), strict=True
                )
                words = f"compute the intermediate arrays {rows} rows at a time"
                words += ", with the rows across vectors" if rows_last else ""
                found.append(Candidate((rows, int(rows_last)), words, work, max(held)))
        return found
