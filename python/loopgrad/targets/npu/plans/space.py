"""The plans worth trying for a kernel on an NPU."""

from __future__ import annotations

from loopgrad.schedule.knobs import Knobs, powers_of_two
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import contiguous_dimensions
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.npu.plans import meaning
from loopgrad.targets.npu.plans.defaults import round_up, tile_capacity, tile_plan, vector_plan
from loopgrad.targets.npu.plans.meaning import BURST, SIDE
from loopgrad.targets.npu.target import Npu


def knobs(shape: KernelShape, npu: Npu) -> Knobs:
    product = meaning.cube_product(shape)
    if product is None:

        def vector(share: float, doubles: bool, choice: int, spreads: bool) -> Plan:
            room = max(BURST, int(share * tile_capacity(shape, npu, doubles)) // BURST * BURST)
            return vector_plan(shape, npu, room, doubles, choice, spreads)

        rows = range(max(1, len(contiguous_dimensions(shape)) - 1))
        shares, either = [n / 16 for n in (1, 2, 3, 4, 6, 8, 12, 16, 20, 24)], [False, True]
        return Knobs(
            {"share": shares, "doubles": either, "choice": rows, "spreads": either}, vector
        )

    def cube(m: int, n: int, k: int, depth: int, doubles: bool) -> Plan | None:
        plan = tile_plan(
            shape, dict(zip(product[2:], (m, n, k), strict=True)), product.k, doubles, depth
        )
        return None if depth > k or meaning.problem(plan, shape, npu) else plan

    def sizes(d: int) -> list[int]:
        whole = round_up(shape.size([d]), SIDE)
        series = {factor * n for n in powers_of_two(SIDE, 1024) for factor in (1, 3, 5)}
        return sorted({min(n, whole) for n in series if n <= 1024})

    choices = dict(zip("mnk", map(sizes, product[2:]), strict=True))
    return Knobs({**choices, "depth": powers_of_two(SIDE, 256), "doubles": [False, True]}, cube)
