"""The numbers that a cost model sees of a plan on a GPU."""

from __future__ import annotations

import math

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.device.space import Tiles
from loopgrad.targets.gpu.plans.meaning import WARP, Blocking
from loopgrad.targets.gpu.target import Gpu


def of(plan: Plan, shape: KernelShape, gpu: Gpu) -> dict[str, float]:
    blocking, tiles = Blocking(shape, plan), Tiles(plan, shape, gpu.cores)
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
