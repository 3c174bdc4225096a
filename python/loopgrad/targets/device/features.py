"""The numbers that a model sees of a plan on a GPU or an NPU.

Most are ratios to what the hardware has, so that what is learned on one chip holds on another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loopgrad.costmodel.model import Features
from loopgrad.hardware.devices import Accelerator, Gpu, Npu
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape, Operand
from loopgrad.targets.cpu.plans.features import flops, moved_bytes
from loopgrad.targets.gpu.plans.meaning import WARP, Blocking
from loopgrad.targets.npu.plans import meaning as cube

_Named = dict[str, float]


class _Tiles:
    def __init__(self, plan: Plan, shape: KernelShape, cores: int) -> None:
        self.shape, self.every = shape, range(len(shape.extents))
        extents = [max(1, shape.size([d])) for d in self.every]
        self.spans = [*map(min, plan.tiles, extents)]
        self.counts = [-(-n // span) for n, span in zip(extents, self.spans, strict=True)]
        self.tasks, self.steps = (
            math.prod(self.counts[d] for d in x) for x in (shape.kept, shape.reduced)
        )
        self.waves = -(-self.tasks // cores)
        self.common = {
            "points": math.prod(extents),
            "terms": shape.size(shape.reduced),
            "intensity": flops(shape) / max(1, moved_bytes(shape)),
            "tile": math.prod(self.spans),
            "steps": self.steps,
            "waves": self.waves,
            "balance": self.tasks / (self.waves * cores),
            "filling": math.prod(extents)
            / math.prod(x * y for x, y in zip(self.spans, self.counts, strict=True)),
            "traffic": sum(map(self.traffic, shape.operands)) / max(1, moved_bytes(shape)),
            "staged": 1 + len(plan.stage),
        }

    def tile_bytes(self, operand: Operand) -> int:
        return operand.itemsize * math.prod(
            self.spans[d] for d in self.every if operand.moves_along(d)
        )

    def traffic(self, operand: Operand) -> int:
        return (
            self.tile_bytes(operand)
            * self.tasks
            * (self.steps if self.shape.is_inner(operand) else 1)
        )


def _gpu(plan: Plan, shape: KernelShape, gpu: Gpu) -> _Named:
    blocking, tiles = Blocking(shape, plan), _Tiles(plan, shape, gpu.cores)
    groups, inner = blocking.groups, [x for x in shape.operands if shape.is_inner(x)]
    loads = sum(
        math.prod(
            plan.unroll[d] if x.strides[d] == 1 else groups[d]
            for d in tiles.every
            if x.moves_along(d)
        )
        for x in inner
    )
    return tiles.common | {
        "threads": blocking.thread_count,
        "warp_use": blocking.thread_count / (WARP * -(-blocking.thread_count // WARP)),
        "contiguous": blocking.threads[plan.vector] * groups[plan.vector] * shape.itemsize,
        "threads_along_vector": blocking.threads[plan.vector],
        "lanes": plan.lanes,
        "results": blocking.results,
        "registers": blocking.results // (1 if blocking.product else plan.lanes) + loads,
        "unrolled_terms": math.prod(plan.unroll[shape.rank :]),
        "reuse": math.prod(groups) / max(1, loads),
        "partials": blocking.partials,
        "depth": math.prod(tiles.spans[shape.rank :]),
        "shared": 1 / 1024 + blocking.shared_bytes / gpu.shared_bytes,
        "cores": gpu.cores,
    }


def _npu(plan: Plan, shape: KernelShape, npu: Npu) -> _Named:
    product = cube.cube_product(shape) if cube.uses_cube(plan) else None
    cores = npu.cube_cores if product else npu.vector_cores
    tiles, points = _Tiles(plan, shape, cores), math.prod(plan.tiles)
    rate = min(npu.core_bandwidth, npu.total_bandwidth / min(cores, tiles.tasks))
    inner = sum(tiles.tile_bytes(x) for x in shape.operands if shape.is_inner(x))
    moving, work = (
        inner / rate,
        points * max(1, shape.inner_ops) * shape.itemsize / npu.vector_bytes,
    )
    held, depth = inner * (1 + bool(plan.stage)) / npu.ub_bytes, 1
    if product:
        slowness = npu.cube_f32_cycles if shape.operands[product.left].itemsize == 4 else 1
        work, depth = slowness * points / cube.SIDE**3, cube.SIDE * plan.unroll[product.k]
        held = cube.cube_bytes(plan, shape, product)["l1"] / npu.l1_bytes
    local = inner / npu.local_bandwidth * bool(product)
    step = max(moving, work, local, (moving + work + npu.global_latency) / 2)
    step = step if plan.stage else moving + work + local + npu.global_latency
    outer = sum(tiles.tile_bytes(x) for x in shape.operands if not shape.is_inner(x)) / rate
    cycles = tiles.waves * (tiles.steps * step + outer) + moving + 2 * npu.global_latency
    least = max(
        moved_bytes(shape) / min(npu.total_bandwidth, cores * rate),
        work * tiles.common["points"] / points / cores,
    )
    return tiles.common | {
        "on_cube": 1 + bool(product),
        "held": held,
        "depth": depth,
        "work_per_transfer": work / moving,
        "work_per_latency": work / max(1, npu.global_latency),
        "transfer_per_latency": moving / max(1, npu.global_latency),
        "estimate": cycles / least,
    }


def plan_features(plans: Sequence[Plan], shape: KernelShape, hardware: Accelerator) -> Features:
    """There must be a plan. Each feature is the logarithm of a positive number."""
    rows = [
        _gpu(x, shape, hardware) if isinstance(hardware, Gpu) else _npu(x, shape, hardware)
        for x in plans
    ]
    values = np.log2(np.maximum([[*row.values()] for row in rows], 2.0**-12))
    return Features(
        tuple(f"{hardware.family}_{name}" for name in rows[0]), values.astype(np.float32)
    )
