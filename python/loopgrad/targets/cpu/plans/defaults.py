"""A good plan for any kernel, from its shape and the hardware description alone."""

from __future__ import annotations

import functools
import math

from loopgrad.ir.index import ceil_div
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape, Operand, transposed_dimension
from loopgrad.targets.cpu.plans import streaming
from loopgrad.targets.cpu.plans.meaning import MAX_PARTS, MOST_STREAMS
from loopgrad.targets.cpu.target import Cpu

# Independent sums that hide the latency of an addition, at two additions a cycle.
_CHAINS = 8
# A kernel with no more points than this is unrolled whole, so that its arrays stay in registers.
_TINY = 16
# A body with this many results fills the registers by itself, as a butterfly of an FFT does.
_WIDE_OUTPUTS = 8
# Packing a panel whose vectors are whole already pays when each is then used this often.
_STAGE_REUSE = 24
# Transposing in registers copies the body once for each lane, so it must be about this short.
_TRANSPOSED_OPS = 8
# The cycles of work below which waking other threads costs more than it saves.
PARALLEL_CYCLES = 8_000
_TASK_CYCLES = PARALLEL_CYCLES // 2  # The least work of a task of run-time size.
_BYTES_PER_CYCLE = 24  # To or from the second cache. A line is read before it is written.
# The terms in one partial sum. Summing in two levels keeps the rounding error of a long sum small.
SUM_BLOCK = 1 << 14
_MAX_STAGED_BYTES = 1 << 20
_MOST_TILED_SUMS = 64  # The groups of results in a tile, where each sum has a run-time length.
_BATCHED_TILE = 64  # Where both factors are packed, the most rows of each.

_PARTIAL_BYTES = 256 << 10  # A streamed product's totals stay in the second cache.


def lanes_for(shape: KernelShape, hardware: Cpu, d: int) -> int:
    return min(hardware.vector_bytes // shape.itemsize, 1 << (shape.size([d]) - 1).bit_length())


def _can_stage(shape: KernelShape, operand: Operand) -> bool:
    known = shape.is_open_ended or all(shape.extents[d] is not None for d in shape.reduced)
    return bool(shape.reduced) and shape.is_inner(operand) and known


def _strided_load(shape: KernelShape, operand: Operand, d: int, lanes: int) -> float:
    """The cost of a vector that is strided in memory, where a plain load costs 1."""
    transposed = transposed_dimension(operand.strides, d)
    if transposed is None or operand.is_output or shape.size([transposed]) < 2:
        return (3 if operand.is_output else 2) * lanes
    return lanes / min(lanes, shape.size([transposed])) + math.log2(lanes)


def cycles_per_point(shape: KernelShape, hardware: Cpu, d: int | None) -> float:
    """A rough cost of vectorizing one dimension, or none."""
    terms = shape.size(shape.reduced)
    lanes = 1 if d is None else lanes_for(shape, hardware, d)
    filled = 1 if d is None else shape.size([d]) / ceil_div(shape.size([d]), lanes)
    inner, outer, packing = float(shape.inner_ops), float(shape.outer_ops), 0.0
    for operand in shape.operands:
        cost = 1.0
        if d is not None and operand.is_scattered_along(d):
            if d < shape.rank and _can_stage(shape, operand):
                once = _strided_load(shape, operand, d, lanes) + 1
                packing += once / filled / shape.size(shape.reuse(operand))
            elif operand.strides[d] == 2 and 1 not in operand.strides:
                # Two vectors and a shuffle, as for a part of a complex argument or result.
                cost = 3 if hardware.has_fast_masked_stores or not operand.is_output else 2 * lanes
            elif not shape.reduced and shape.inner_ops <= _TRANSPOSED_OPS:
                cost = _strided_load(shape, operand, d, lanes)
            else:
                cost = (3 if operand.is_output else 2) * lanes
        if shape.is_inner(operand):
            inner += cost
        else:
            outer += cost if d is None or d < shape.rank else 1
    if d is not None and d >= shape.rank:
        # Each run of this dimension ends by adding up the lanes.
        return (inner / filled + 12 * shape.sums / shape.size([d]) + outer / terms) / 2
    return ((inner + outer / terms) / filled + packing) / 2


def _vector_dimension(shape: KernelShape, hardware: Cpu) -> int | None:
    every = range(len(shape.extents))
    candidates = [d for d in reversed(every) if shape.extents[d] != 1]
    if None not in shape.extents and shape.size(every) <= _TINY and not shape.is_costly:
        # A masked store cannot be forwarded to the next load, so only whole vectors are used.
        candidates = [d for d in candidates if shape.size([d]) % lanes_for(shape, hardware, d) == 0]
        candidates = [d for d in candidates if shape.size([d]) >= 4]
    if (matrix := streaming.large_factor(shape, hardware)) is not None:
        along, uses = matrix.strides.index(1), shape.size(shape.reuse(matrix))
        if along < shape.rank:
            return along
        if 2 * uses * shape.itemsize >= hardware.vector_bytes:  # Do not transpose it.
            candidates = [d for d in candidates if not matrix.is_scattered_along(d)]
    return min([*candidates, None], key=lambda d: cycles_per_point(shape, hardware, d))


def panel_vectors(hardware: Cpu, rows: int) -> int:
    """How many vectors wide a product's register tile is, when it has this many rows in all."""
    return _CHAINS if rows == 1 else hardware.vector_registers // 8


def _even(total: int, most: int) -> int:
    """The smallest group size that splits `total` into as few groups as `most` does."""
    return ceil_div(total, ceil_div(total, max(1, most)))


class _Planner:
    def __init__(self, shape: KernelShape, hardware: Cpu, threads: int) -> None:
        self.shape, self.hardware, self.threads = shape, hardware, threads
        count = len(shape.extents)
        self.vector = _vector_dimension(shape, hardware)
        self.lanes = 1 if self.vector is None else lanes_for(shape, hardware, self.vector)
        self.order = list(range(count))
        self.tiles, self.unroll = [0] * count, [1] * count
        self.parallel: list[int] = []
        self.stage: list[int] = []
        self.rows: int | None = None
        """In a product, the dimension whose iterations share each vector that is loaded."""
        self.columns: int | None = None
        """The same for the other factor, if both give vectors: the last axis is then a batch."""

    def steps(self, d: int) -> int:
        """The scalars or vectors along a dimension."""
        return ceil_div(self.shape.size([d]), self.lanes if d == self.vector else 1)

    def group(self, d: int) -> int:
        """The iterations of a dimension that run at once."""
        return self.unroll[d] * (self.lanes if d == self.vector else 1)

    def _place_last(self, *dimensions: int | None) -> None:
        for d in dimensions:
            if d is not None:
                self.order.remove(d)
                self.order.insert(
                    self.shape.rank - 1 if d < self.shape.rank else len(self.order), d
                )

    def _shared_rows(self, d: int, but: int | None = None) -> int | None:
        """The longest dimension along which an operand indexed by `d` is reused."""
        shape = self.shape
        streams = [x for x in shape.operands if shape.is_inner(x) and x.moves_along(d)]
        found = [row for x in streams for row in shape.reuse(x) if row != but]
        return max(found, key=lambda row: (shape.size([row]), row), default=None)

    def _shared_columns(self, d: int, rows: int) -> int | None:
        """The longest dimension along which an operand indexed by `d` and `rows` is reused."""
        shape = self.shape
        streams = [x for x in shape.operands if shape.is_inner(x) and x.moves_along(d)]
        found = [column for x in streams if x.moves_along(rows) for column in shape.reuse(x)]
        return max(found, key=lambda column: (shape.size([column]), column), default=None)

    def _tile_product(self, d: int, budget: int) -> None:
        """Choose the results that stay in registers, with vectors along the kept dimension `d`."""
        shape, registers = self.shape, self.hardware.vector_registers
        self.rows = self._shared_rows(d) if budget > 1 else None
        self.columns = None if self.rows is None else self._shared_columns(d, self.rows)
        rows = 1 if self.rows is None else shape.size([self.rows])
        if self.columns is None:
            across, widest = d, min(panel_vectors(self.hardware, rows), budget)
        else:
            across, widest = self.columns, min(3 if registers < 32 else 4, budget)
        steps = self.steps(across)
        self.unroll[across] = width = _even(steps, widest) if steps < 4 * widest else widest
        if self.rows is not None:
            # Any term but a product, such as a squared difference, needs a register of its own.
            each = shape.sums + (shape.inner_ops > 2 * shape.sums and not shape.product)
            room = (registers - width - (2 if self.columns is None else 1)) // each
            self.unroll[self.rows] = _even(rows, min(12, room // width))
            self._place_last(self.columns, self.rows, d)

    def choose_registers(self) -> None:
        shape, d = self.shape, self.vector
        every = range(len(shape.extents))
        self._place_last(d)
        if None not in shape.extents and math.prod(map(self.steps, every)) <= _TINY:
            is_wide = sum(x.is_output for x in shape.operands) >= _WIDE_OUTPUTS
            if not (shape.is_costly or is_wide) or math.prod(map(self.steps, every)) <= 2:
                # Unrolling a short sum would only reorder it.
                self.unroll = [self.steps(k) if k < shape.rank else 1 for k in every]
                return
        if d is not None and not shape.reduced and shape.inner_ops <= _TRANSPOSED_OPS:
            inputs = (x for x in shape.operands if not x.is_output)
            transposes = (transposed_dimension(x.strides, d) for x in inputs)
            if (transposed := next((k for k in transposes if k is not None), None)) is not None:
                self.unroll[transposed] = min(self.lanes, shape.size([transposed]))
                self._place_last(transposed, d)
        if d is None or not shape.reduced:
            return
        budget = max(1, _CHAINS // shape.sums) if shape.inner_ops < 8 else 1
        if d < shape.rank:
            self._tile_product(d, budget)
        elif budget > 1:
            self.rows = self._shared_rows(d)
            other = None if self.rows is None else self._shared_rows(d, but=self.rows)
            for row, most in ((self.rows, 4), (other, self.hardware.vector_registers // 8)):
                if row is not None:
                    self.unroll[row] = _even(shape.size([row]), most)
            self._place_last(self.rows, other)
        last, chains = self.order[-1], math.prod(self.unroll)
        if self.steps(last) >= 16:
            self.unroll[last] = max(1, min(4, budget // chains))

    def stream(self) -> bool:
        """Sum along a few rows of a large matrix at a time, so that each is read from end to end.

        A register tile that went down its columns would use a few lines of each page in turn.
        """
        shape, d, matrix = (
            self.shape,
            self.vector,
            streaming.large_factor(self.shape, self.hardware),
        )
        if d is None or d >= shape.rank or matrix is None or self.columns is not None:
            return False
        uses, size, group = shape.size(shape.reuse(matrix)), shape.size([d]), self.group(d)
        batch = [k for k in shape.kept if k != d and matrix.moves_along(k) and shape.size([k]) > 1]
        for k in batch:
            self.tiles[k] = self.group(k)
        self.tiles[-1] = 8 if uses == 1 else 32 if uses <= 16 else MOST_STREAMS
        widest = _PARTIAL_BYTES // (8 * uses * shape.sums)
        shares = ceil_div(self.threads, shape.size(batch))
        parts = ceil_div(ceil_div(size, widest), shares) * shares
        row = min(widest, streaming.LONG_ROW_BYTES // matrix.itemsize)
        width = max(ceil_div(size, parts), row // 2) if shape.extents[d] else row
        self.tiles[d] = ceil_div(width, group) * group
        self._place_last(d, self.rows)  # The rows of the other factor share what is in the cache.
        if self.threads > 1:
            self.parallel = [
                k for k in (*batch, d) if (shape.extents[k] or math.inf) > self.tiles[k]
            ]
        return True

    def choose_staging(self) -> None:
        """Pack the panel of a product that the vectors come from, unless it is compact already."""
        shape, d = self.shape, self.vector
        if d is None or d >= shape.rank:
            return
        for number, operand in enumerate(shape.operands):
            if operand.is_output or not operand.moves_along(d) or not _can_stage(shape, operand):
                continue
            row_stride = operand.strides[self.order[-1]]
            sparse = row_stride is None or abs(row_stride) > self.group(d)
            reuse = shape.size(shape.reuse(operand))
            large = shape.footprint(operand) > self.hardware.l1_bytes and reuse >= _STAGE_REUSE
            if operand.is_scattered_along(d) or (sparse and large):
                self.stage.append(number)
                for k in filter(operand.moves_along, shape.kept):
                    self.tiles[k] = self._panel_tile(k)
        if self.stage:
            line = shape.itemsize * sum(
                math.prod(self.tiles[k] or shape.size([k]) for k in shape.kept if x.moves_along(k))
                for x in (shape.operands[number] for number in self.stage)
            )
            self._tile_sums(max(1, min(self.hardware.l2_bytes // 2, _MAX_STAGED_BYTES) // line))

    def _panel_tile(self, d: int) -> int:
        """A panel is one register tile wide, unless that would end the other factor's reuse."""
        if self.columns is None or d not in (self.rows, self.columns):
            return self.group(d)
        if self.shape.extents[d] is not None and self.shape.size([d]) <= _BATCHED_TILE:
            return 0
        return ceil_div(_even(self.shape.size([d]), _BATCHED_TILE), self.group(d)) * self.group(d)

    def _tile_sums(self, most: int) -> None:
        """Tile the reduced dimensions to at most this many terms."""
        shape = self.shape
        if shape.size(shape.reduced) <= most and None not in shape.extents[shape.rank :]:
            return
        for d in reversed(self.order[shape.rank :]):
            if shape.size([d]) > most or shape.extents[d] is None:
                size = most if shape.extents[d] is None else _even(shape.size([d]), most)
                self.tiles[d] = ceil_div(size, self.group(d)) * self.group(d)
            most = max(1, most // (shape.extents[d] or self.tiles[d] or 1))
        # The partial sums of a tile are staged too.
        for d in shape.kept:
            if not self.tiles[d] and self.stage and self.columns is not None:
                self.tiles[d] = self._panel_tile(d)
            elif not self.tiles[d]:
                self.tiles[d] = self.group(d) * (64 if self.stage and d == self.rows else 1)

    def _task_tile(self, d: int, cycles: float) -> int:
        """The iterations of a dimension that are worth a task, if all of them take `cycles`."""
        size = math.ceil(_TASK_CYCLES * self.shape.size([d]) / cycles)
        return ceil_div(size, self.group(d)) * self.group(d)

    def _share_open_sum(self, cycles: float) -> bool:
        """Split a sum of run-time length, if it has few results. A short one is then one part."""
        shape = self.shape
        # Many rows are shared out whole, since a piece of each would be far from the next.
        splittable = (
            d for d in self.order[shape.rank :] if (shape.extents[d] or math.inf) > MAX_PARTS
        )
        if (d := next(splittable, None)) is None or None in shape.extents[: shape.rank]:
            return False
        if None not in shape.extents[shape.rank :] or (
            shape.extents[d] and cycles < PARALLEL_CYCLES
        ):
            return False
        if MAX_PARTS * shape.size(shape.kept) * shape.sums * shape.itemsize > _MAX_STAGED_BYTES:
            return False
        least = ceil_div(shape.extents[d] or 0, MAX_PARTS * self.group(d)) * self.group(d)
        self.tiles[d], self.parallel = max(self._task_tile(d, cycles), least), [d]
        return True

    def _share_open_results(self, cycles: float) -> None:
        """Tile a run-time extent so that a call has more than one task only if that pays."""
        shape = self.shape
        if (d := next((d for d in self.order[: shape.rank] if not shape.extents[d]), None)) is None:
            return
        if any(self.tiles[k] for k in shape.reduced):
            return
        size, group = self._task_tile(d, cycles), self.group(d)
        if staged := sum(shape.footprint(shape.operands[number]) for number in self.stage):
            # A task's panels must stay in the first cache.
            fitting = self.hardware.l1_bytes // 2 * shape.size([d]) // staged
            size = min(size, max(group, fitting // group * group))
        self.tiles[d], self.parallel = size, [d]

    def choose_threads(self) -> None:
        shape = self.shape
        every = range(len(shape.extents))
        per_point = cycles_per_point(shape, self.hardware, self.vector)
        per_point /= 2 if self.rows is not None else 1
        cycles, terms = per_point * shape.size(every), shape.size(shape.reduced)
        # Streaming counts too. A serial kernel among threaded ones drags their data between caches.
        moved = sum(shape.footprint(x) * (1 + x.is_output) for x in shape.operands)
        cycles = max(cycles, moved / _BYTES_PER_CYCLE)
        worthwhile = self.threads > 1 and cycles >= PARALLEL_CYCLES
        groups = math.prod(ceil_div(shape.size([d]), self.group(d)) for d in shape.kept)
        first = next((d for d in self.order[shape.rank :] if shape.extents[d] != 1), None)
        if first is not None and groups < 4 and None not in shape.extents and not self.stage:
            # Too few results to share out. The split must not depend on the number of threads.
            if cycles >= PARALLEL_CYCLES and shape.size([first]) >= 8 * self.group(first):
                room = _MAX_STAGED_BYTES // (shape.size(shape.kept) * shape.sums * shape.itemsize)
                chunks = max(1, min(1024, room, max(8, terms // SUM_BLOCK)))
                size = ceil_div(shape.size([first]), chunks)
                self.tiles[first] = ceil_div(size, self.group(first)) * self.group(first)
                self.parallel = [first]
                return
        if shape.is_open_ended and not self.stage and (groups < 4 or not worthwhile):
            if self._share_open_sum(cycles):
                return
        if shape.reduced and not self.stage:
            self._tile_sums(SUM_BLOCK)
            if shape.is_open_ended and None in shape.extents[shape.rank :] and shape.rank:
                # Most such sums are far shorter than a block, and so is a task of one result.
                d = self.order[0]
                self.tiles[d] = min(self._task_tile(d, cycles), _MOST_TILED_SUMS * self.group(d))
        if not worthwhile:
            if shape.is_open_ended and self.threads > 1:
                self._share_open_results(cycles)
            return
        # Every thread gets the same number of tasks, unless there is too little work for them all.
        tasks, wanted = 1, min(4 * self.threads, int(2 * cycles // PARALLEL_CYCLES))
        wanted -= wanted % self.threads if wanted > self.threads else 0
        for d in sorted(self.order[: shape.rank], key=lambda k: not self.tiles[k]):
            size, group = shape.size([d]), self.group(d)
            if not self.tiles[d]:
                # Each further task packs its own panel, so packed kernels are split less.
                if tasks >= (2 * self.threads if self.stage else wanted) or size <= group:
                    continue
                parts = ceil_div(wanted, tasks)
                if self.stage:
                    parts = self.threads // math.gcd(tasks, self.threads)
                self.tiles[d] = ceil_div(ceil_div(size, parts), group) * group
            if size > self.tiles[d] or shape.extents[d] is None:
                self.parallel.append(d)
                tasks *= ceil_div(size, self.tiles[d])


@functools.lru_cache(maxsize=4096)
def default_plan(shape: KernelShape, hardware: Cpu, threads: int) -> Plan:
    count = len(shape.extents)
    if 0 in shape.extents:
        return Plan(tuple(range(count)), (0,) * count, (1,) * count)
    planner = _Planner(shape, hardware, threads)
    planner.choose_registers()
    if not planner.stream():
        planner.choose_staging()
        planner.choose_threads()
    return Plan(
        tuple(planner.order),
        tuple(planner.tiles),
        tuple(planner.unroll),
        planner.vector or 0,
        planner.lanes,
        tuple(planner.parallel),
        tuple(planner.stage),
    )
