"""The numbers that a cost model sees of a plan on an NPU. One is an estimate of its cycles."""

from __future__ import annotations

import math

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.schedule.traffic import moved_bytes
from loopgrad.targets.device.space import Tiles
from loopgrad.targets.npu.plans import meaning
from loopgrad.targets.npu.target import Npu


def of(plan: Plan, shape: KernelShape, npu: Npu) -> dict[str, float]:
    product = meaning.cube_product(shape) if meaning.uses_cube(plan) else None
    cores = npu.cube_cores if product else npu.vector_cores
    tiles, points = Tiles(plan, shape, cores), math.prod(plan.tiles)
    rate = min(npu.core_bandwidth, npu.total_bandwidth / min(cores, tiles.tasks))
    inner = sum(tiles.tile_bytes(x) for x in shape.operands if shape.is_inner(x))
    moving, work = (
        inner / rate,
        points * max(1, shape.inner_ops) * shape.itemsize / npu.vector_bytes,
    )
    held, depth = inner * (1 + bool(plan.stage)) / npu.ub_bytes, 1
    if product:
        slowness = npu.cube_f32_cycles if shape.operands[product.left].itemsize == 4 else 1
        work, depth = slowness * points / meaning.SIDE**3, meaning.SIDE * plan.unroll[product.k]
        held = meaning.cube_bytes(plan, shape, product)["l1"] / npu.l1_bytes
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
