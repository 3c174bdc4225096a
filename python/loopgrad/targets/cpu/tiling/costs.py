"""The ways to tile a loop in time, and the work of each."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip
from loopgrad.ir import control, traits, walk
from loopgrad.ir.index import ceil_div
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, shape_of
from loopgrad.loops.time_loops import least_bytes
from loopgrad.support.sizes import show_bytes
from loopgrad.targets.cpu.tiling import rows
from loopgrad.targets.cpu.tiling.flow import is_buffer, targets_of
from loopgrad.targets.cpu.tiling.survey import Fate, Item, Survey

_STEPS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
_BLOCKS = 16 << 10, 64 << 10, 256 << 10
_TINY_BLOCK = 256  # For arrays that are tiled only because that is forced.
_TYPICAL_TRIPS = 48
_ROWS_PER_CALL = 3  # Starting a kernel on so many rows in a loop takes as long as one call.
_TURN_CALLS = 8  # Planning a block, and starting its streams, takes as long as so many calls.
_STATEMENT_CALLS = 12  # Queueing and placing a statement takes as long as so many calls.


@dataclass
class _Stretch:
    """Ops between two that wait for all that is deferred."""

    moved: float = 0
    first_touches: dict[ir.Value, float] = field(default_factory=dict)
    """The bytes that each buffer would move if it then stayed in the cache."""


class Step:
    """The work in one step of a loop."""

    def __init__(self, survey: Survey, items: list[Item]) -> None:
        self._survey, self._sizes, self._flow = survey, survey.sizes, survey.flow
        self._stretches = [_Stretch()]
        self._buffers: dict[ir.Value, int] = {}
        """The bytes of each root, other than the stacks and tapes of which a step has one row."""
        self._counts = Counter[str]()
        self._itemsize, self._skew = 4, 0.0
        self.rows, self._row_bytes = 0, 0
        """Those of the kernel that has the most points."""
        self._most_points, self._columns, self._wraps_columns = 0, 1, False
        for item in items:
            self._add(item)

    @property
    def _least_block(self) -> int:
        return self._row_bytes // (1 if self._wraps_columns else self._columns)

    def _is_streamed(self, view: ir.Value) -> bool:
        """Whether each step has its own part of a buffer, which is then never in a cache."""
        root = self._flow.root(view)
        if walk.definer(root, "diff.pop") is not None:
            return True
        return len(shape_of(root)) > len(shape_of(view)) and (
            self._sizes.bytes(root) > 2 * element_of(root).itemsize * self._sizes.largest
        )

    def _add(self, item: Item) -> None:
        op, counts = item.op, self._counts
        waits = item.fate is Fate.AT_ONCE and self._flow.touches_pending(op)
        if waits and item.is_conditional and op.name != "sched.kernel":
            return  # It mostly reports on a few steps, or stands in for kernels whose test failed.
        if waits and self._stretches[-1].moved:
            self._stretches.append(_Stretch())
        if item.fate is not Fate.AT_ONCE:
            counts["statements"] += item.times
        if op.name in ("sched.kernel", "memref.copy", "diff.push"):
            self._add_traffic(item)
        if op.name == "sched.kernel":
            self._add_kernel(item)
        if waits:
            self._stretches.append(_Stretch())

    def _add_traffic(self, item: Item) -> None:
        op, stretch = item.op, self._stretches[-1]
        targets, moved = targets_of(op), dict[ir.Value, int]()
        for view in filter(is_buffer, walk.operands(op)):
            root, size = self._flow.root(view), self._sizes.bytes(view)
            size *= 2 if view in targets else 1  # A line is read before it is written.
            if self._is_streamed(view):
                self._counts["streamed"] += size * item.times
            else:
                moved[root] = max(moved.get(root, 0), size)
                self._buffers[root] = self._sizes.bytes(root)
            if op.name == "diff.push":
                self._counts["streamed"] += size * item.times
        stretch.moved += sum(moved.values()) * item.times
        for root, size in moved.items():
            # Slices of one buffer may be different fields, so all of a large one counts.
            whole = self._buffers[root] * (2 if root in map(self._flow.root, targets) else 1)
            touched = whole if self._sizes.is_large(root) and 16 * size > whole else size
            stretch.first_touches[root] = max(stretch.first_touches.get(root, 0), touched)

    def _add_kernel(self, item: Item) -> None:
        work, counts, sizes = kernel.parse(item.op), self._counts, self._sizes
        points = sizes.count(work.extents)
        for op in work.code:
            kind = "functions" if traits.is_costly(op.name) else "flops"
            counts[kind] += points * item.times
        counts["kernels"] += item.times
        if item.fate is Fate.GATHER:
            counts["statements"] += 2 * points * item.times
        if (cut := item.cut) is None:
            return
        extent = sizes.count([work.extents[cut.dimension]])
        columns = sizes.count([work.extents[cut.inner.dimension]] if cut.inner else [])
        counts["calls"] += ceil_div(extent, cut.rows) * columns * item.times // _ROWS_PER_CALL
        self._wraps_columns |= self._joins_far_columns(work, cut)
        counts["loops"] += item.times
        reached = defaultdict[ir.Value, list[int]](list)
        for (view, _), part in zip(rows.operands_of(work), cut.parts, strict=True):
            if part is not None and self._flow.is_pending(view):
                start = rows.frame_of(view).starts[part.axis]
                reached[self._flow.root(view)] += [start, start + part.halo]
        if 4 * points > sizes.largest // 32:
            spread = max((max(each) - min(each) for each in reached.values()), default=0)
            starts = [start for each in reached.values() for start in each]
            if starts and 8 * (shift := max(starts) - min(starts)) > extent:
                spread = 2 * shift  # Less than that is mostly the margin of a padded buffer.
            # A kernel that reads no neighbours mostly shifts its rows, or overwrites what did.
            self._skew += item.times * (ceil_div(spread, 2 * cut.rows) or 0.25) * cut.rows
        if points > self._most_points:
            self._most_points, self.rows, self._columns = points, extent, columns
            self._itemsize = max(element_of(x).itemsize for x, _ in rows.buffers_of(work))
            self._row_bytes = max(1, points * self._itemsize // extent)

    def _joins_far_columns(self, work: kernel.Kernel, cut: rows.Cut) -> bool:
        """Whether it ties the two ends of a plane together, which then has no strips."""
        shares = []
        for (view, _), part in zip(rows.operands_of(work), cut.parts, strict=True):
            if part is not None and part.axis + 2 < len(shape_of(view)):
                extent, start = (each[part.axis + 1] for each in rows.frame_of(view))
                shares += [(start or 0) / extent] if extent and extent > 1 else []
        return max(shares, default=0) - min(shares, default=0) > 0.5

    def _work(self, trips: int, traffic: list[Traffic], **more: float) -> Work:
        counts, streamed = self._counts, self._counts["streamed"]
        traffic = [*traffic, Traffic(streamed, streamed * trips)]
        return Work(
            flops=counts["flops"] * trips,
            functions=counts["functions"] * trips,
            traffic=[each._replace(bytes=each.bytes * trips) for each in traffic],
            itemsize=self._itemsize,
            **more,
        )

    def _tiled(self, trips: int, steps: int, block: int, chip: Chip) -> Candidate:
        counts, held = self._counts, sum(self._buffers.values())
        block_rows, bands = ceil_div(block, self._row_bytes), max(2, chip.cores)
        lag = self._skew * steps
        share = min(1.0, (block_rows + lag + self._skew) / self.rows)
        # The rows at each cut are fetched again. If the seams meet, little is left to the tiles.
        seams = 2 * lag * bands / self.rows
        moved = sum(each.moved for each in self._stretches)
        first = sum(sum(each.first_touches.values()) for each in self._stretches)
        far = min(moved, first * (1 + seams) / steps + moved * max(0.0, min(1.0, seams - 1)))
        traffic, near, strip = [], moved - far, 1.0
        if self._columns > 1 and block < self._row_bytes and not self._wraps_columns:
            # Seams have no strips, and each strip fetches the lines beside it again.
            lines = max(1.0, self._columns * block / self._row_bytes)
            outside, beside = near * min(1.0, seams / 2), near * min(1.0, 1 / lines)
            traffic.append(Traffic(outside, held * share, is_private=True))
            far, near = far + beside, max(0.0, near - outside - beside)
            strip = min(1.0, (lines + 2) / self._columns)
        traffic.append(Traffic(far, held))
        # Half of the rest comes from the kernel just before, and half from the last sweep.
        for part in (min(share, (block_rows + self._skew) / self.rows), share):
            traffic.append(Traffic(near / 2, held * part * strip, is_private=True))
        turns = counts["loops"] * self.rows / block_rows / strip * _TURN_CALLS
        serial = counts["statements"] * _STATEMENT_CALLS * chip.cores
        work = self._work(
            trips,
            traffic,
            launches=3 * len(self._stretches) * trips / steps,
            tasks=bands,
            calls=(counts["calls"] + turns + serial) * trips,
        )
        what = f"{steps} steps at a time" if steps > 1 else "the kernels of a step together"
        words = f"run {what}, on blocks of {show_bytes(max(block, self._least_block))}"
        return Candidate((steps, block), words, [work], held, needs_tuning=held < least_bytes(chip))

    def candidates(self, chip: Chip, *, is_forced: bool) -> list[Candidate]:
        held, known = sum(self._buffers.values()), control.static_trips(self._survey.loop)
        trips = _TYPICAL_TRIPS if known is None else max(1, known)
        moved = Traffic(sum(each.moved for each in self._stretches), held)
        as_written = self._work(trips, [moved], launches=self._counts["kernels"] * trips)
        found = [Candidate((), "run each kernel over all of its arrays", [as_written], held)]
        waits = len(self._stretches) > 1
        blocks = [_TINY_BLOCK] * is_forced + [
            size for size in _BLOCKS if is_forced or size == _BLOCKS[0] or size > self._least_block
        ]
        for steps in _STEPS:
            fits = steps <= trips and not waits and 2 * self._skew * steps < self.rows
            if steps == 1 or fits or is_forced:
                made = [self._tiled(trips, 1 if waits else steps, size, chip) for size in blocks]
                found += [each._replace(knobs=(steps, each.knobs[1])) for each in made]
        return found
