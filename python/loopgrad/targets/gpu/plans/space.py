"""The plans worth trying for a kernel on a GPU."""

from __future__ import annotations

import functools
import math

from loopgrad.schedule.knobs import Knobs, powers_of_two
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import any_product
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.gpu.plans import meaning
from loopgrad.targets.gpu.plans.defaults import (
    MAX_CODE,
    WHOLE,
    body_ops,
    streaming_plan,
    tensor_plan,
    thread_plan,
)
from loopgrad.targets.gpu.plans.meaning import VECTOR_BYTES, Blocking
from loopgrad.targets.gpu.target import Gpu


def _if_useful(shape: KernelShape, gpu: Gpu, plan: Plan) -> Plan | None:
    if meaning.problem(plan, shape, gpu):
        return None
    blocking = Blocking(shape, plan)
    copies = blocking.results * math.prod(plan.unroll[shape.rank :])
    tiled = [d for d, size in enumerate(plan.tiles) if shape.extents[d] and size < WHOLE]
    is_wasteful = any(plan.tiles[d] >= 2 * max(shape.size([d]), blocking.widths[d]) for d in tiled)
    return None if is_wasteful or copies * body_ops(shape) > MAX_CODE else plan


def knobs(shape: KernelShape, gpu: Gpu) -> Knobs:
    keep, product = functools.partial(_if_useful, shape, gpu), any_product(shape)
    widest = (64 if gpu.api == "opencl" else VECTOR_BYTES) // max(4, shape.itemsize)
    lanes = powers_of_two(1, widest)
    if product is None:
        sharings = powers_of_two(1, min(gpu.max_threads, shape.size(shape.reduced)))
        choices = {"most": powers_of_two(1, gpu.max_threads), "lanes": lanes}
        choices |= {"unroll": [1, 2, 4, 8], "sharing": sharings}
        return Knobs(choices, lambda **chosen: keep(streaming_plan(shape, **chosen)))
    if meaning.can_use_tensor_cores(shape, gpu):
        choices = {name: [1, 2, 4] for name in ("warps_m", "warps_n", "m")}

        def on_tensor_cores(warps_m: int, warps_n: int, m: int, n: int, depth: int) -> Plan | None:
            return keep(tensor_plan(shape, product, (warps_m, warps_n), (m, n), depth))

        return Knobs(choices | {"n": [1, 2, 4, 8], "depth": [16, 32, 64]}, on_tensor_cores)

    def tiled(**x: int) -> Plan | None:
        left, right, m, n, k = product
        threads, unroll = {m: x["threads_m"], n: x["threads_n"]}, {m: x["m"], n: x["n"], k: x["k"]}
        stage = [(), (right,), (left, right)][x["stage"]]
        if x["m"] * x["n"] * x["lanes"] < min(8, shape.size(shape.kept) // 4096):
            return None  # Too few results for each thread.
        chunks = {k: x["depth"]} if stage else {}
        return keep(thread_plan(shape, threads, unroll, n, x["lanes"], chunks, stage))

    choices = {name: powers_of_two(1, 32) for name in ("threads_m", "threads_n")}
    choices |= {"m": [1, 2, 4, 6, 8], "n": [1, 2, 4], "k": [1, 2, 4], "lanes": lanes}
    return Knobs(choices | {"depth": powers_of_two(8, 256), "stage": [0, 1, 2]}, tiled)
