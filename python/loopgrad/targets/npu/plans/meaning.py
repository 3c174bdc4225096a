"""What a plan means on an NPU. docs/targets.md has the table."""

from __future__ import annotations

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import Product, plain_product, suits_matrix_unit
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.npu.target import Npu

SIDE = 16
"""The side of the cube unit's product. A plan with this many `lanes` uses the cube."""
BURST = 32


def uses_cube(plan: Plan) -> bool:
    return plan.lanes == SIDE


def cube_product(shape: KernelShape) -> Product | None:
    """The kernel as a matrix product, if the cube can run all of it."""
    product = plain_product(shape)
    return product if product and shape.product[2] and suits_matrix_unit(shape, product) else None


def cube_bytes(plan: Plan, shape: KernelShape, product: Product) -> dict[str, int]:
    """What a plan for the cube needs of each scratchpad."""
    m, n, k = (plan.tiles[d] for d in product[2:])
    size = shape.operands[product.left].itemsize * (2 if plan.stage else 1)
    step = SIDE * plan.unroll[product.k]
    return {
        "l1": (m + n) * k * size,
        "l0a": m * step * size,
        "l0b": n * step * size,
        "l0c": 4 * m * n,
    }


def _cube_problem(plan: Plan, shape: KernelShape, npu: Npu) -> str | None:
    if (product := cube_product(shape)) is None:
        return f"{SIDE} lanes are for plain products on the cube"
    if any(size % SIDE if d in product[2:] else size > 1 for d, size in enumerate(plan.tiles)):
        return f"the tiles of dimensions {[*product[2:]]} must be multiples of {SIDE}, and others 1"
    for space, size in cube_bytes(plan, shape, product).items():
        if size > npu.capacities[space]:
            return f"it needs {size:,} bytes of {space}, which has {npu.capacities[space]:,}"
    return None


def problem(plan: Plan, shape: KernelShape, npu: Npu) -> str | None:
    """A vector plan's tiles may be too large, since lowering halves them until they fit."""
    if not all(plan.tiles) or plan.lanes not in (1, SIDE):
        return f"on an NPU every dimension has a tile, and lanes is 1 or {SIDE}"
    if uses_cube(plan):
        return _cube_problem(plan, shape, npu)
    if sum(size > 1 for d, size in enumerate(plan.tiles) if d != plan.vector) > 1:
        return "besides the vector dimension, only one can have a tile of more than 1"
    return None
