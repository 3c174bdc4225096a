"""What a plan means on a GPU. docs/targets.md has the table."""

from __future__ import annotations

import math
from typing import NamedTuple

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import plain_product
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.gpu.target import Gpu

WARP = 32
"""The threads of a warp. A plan with this many `lanes` uses the tensor cores."""
FRAGMENT = 16, 8, 16
"""The `m`, `n` and `k` of one tensor core instruction."""
RADIX = 16
"""How many partial sums a thread combines at each level of a tree."""
VECTOR_BYTES = 16
_MAX_COPIES = 256


class Staged(NamedTuple):
    """A tile of an input in shared memory."""

    offset: int
    strides: dict[int, int]
    """In elements, for the dimensions that it moves along. The last is 1."""


class Blocking:
    """How a plan spreads a tile over a block's threads and shared memory."""

    def __init__(self, shape: KernelShape, plan: Plan) -> None:
        self.shape, self.plan, every = shape, plan, range(len(shape.extents))
        self.product = plain_product(shape) if plan.lanes == WARP else None
        widths = {plan.vector: plan.lanes}
        if self.product:
            widths = dict(zip(self.product[2:], FRAGMENT, strict=True))
        self.widths = [widths.get(d, 1) for d in every]
        self.groups = [plan.unroll[d] * self.widths[d] for d in every]
        """The positions that a thread, or with tensor cores a warp, has at once."""
        self.across = [d for d in shape.reduced if d in plan.parallel]
        self.threads = [
            plan.tiles[d] // self.groups[d] if d < shape.rank or d in self.across else 1
            for d in every
        ]
        self.thread_count = math.prod(self.threads) * (WARP if self.product else 1)
        self.partials = math.prod(self.threads[d] for d in self.across)
        """How many threads share each sum."""
        self.results = math.prod(self.groups[: shape.rank]) // (WARP if self.product else 1)
        """How many results each thread has."""
        self.staged: dict[int, Staged] = {}
        self.staged_bytes = 0
        for number in plan.stage:
            self._stage(number)

    def _stage(self, number: int) -> None:
        operand, plan = self.shape.operands[number], self.plan
        inner = self.product.k if self.product else plan.vector
        moving = [d for d in plan.order if operand.moves_along(d)]
        moving.sort(key=lambda d: (d == inner, d < self.shape.rank))
        strides, size = {}, 1
        for d in reversed(moving):
            strides[d], size = size, size * plan.tiles[d]
            # Rows that threads cross start in different banks.
            if d == moving[-1] and (self.product or operand.strides[d] != 1) and len(moving) > 1:
                size += VECTOR_BYTES // operand.itemsize
        self.staged[number] = Staged(self.staged_bytes, dict(reversed(strides.items())))
        self.staged_bytes += -(-size * operand.itemsize // VECTOR_BYTES) * VECTOR_BYTES

    @property
    def slots(self) -> int:
        """The partial sums in shared memory for each sum: all threads', then each level's."""
        count, level = 0, self.partials
        while level > 1:
            count, level = count + level, -(-level // RADIX)
        return count * self.thread_count // self.partials * self.results

    @property
    def shared_bytes(self) -> int:
        return self.staged_bytes + 8 * self.shape.sums * self.slots

    @property
    def has_barriers(self) -> bool:
        return bool(self.plan.stage) or self.partials > 1


def can_use_tensor_cores(shape: KernelShape, gpu: Gpu) -> bool:
    product = plain_product(shape)
    return gpu.tensor_cores and product is not None and shape.operands[product.left].itemsize == 2


def _tensor_problem(blocking: Blocking, gpu: Gpu) -> str | None:
    plan, product = blocking.plan, blocking.product
    if product is None or not can_use_tensor_cores(blocking.shape, gpu):
        return f"{WARP} lanes are for 16-bit products on tensor cores"
    if set(plan.stage) != set(product[:2]) or blocking.across:
        return "tensor cores need just both factors staged, and no parallel reduced dimension"
    if any(size > 1 for d, size in enumerate(plan.tiles) if d not in product[2:]):
        return "with tensor cores, the other dimensions have tiles of 1"
    return None


def problem(plan: Plan, shape: KernelShape, gpu: Gpu) -> str | None:
    if not all(plan.tiles) or plan.lanes > WARP:
        return f"on a GPU every dimension has a tile, and there are at most {WARP} lanes"
    if not all(
        shape.is_inner(x) and any(x.strides[d] != 0 for d in plan.order)
        for x in map(shape.operands.__getitem__, plan.stage)
    ):
        return "only an array that is read at each point can be staged"
    blocking = Blocking(shape, plan)
    if plan.lanes == WARP and (found := _tensor_problem(blocking, gpu)):
        return found
    if any(size % group for size, group in zip(plan.tiles, blocking.groups, strict=True)):
        return f"the tiles must be multiples of what a thread has at once, {blocking.groups}"
    if blocking.partials & (blocking.partials - 1):
        return "the threads that share a sum must be a power of two"
    if blocking.results > _MAX_COPIES:
        return f"a thread can have at most {_MAX_COPIES} results"
    if blocking.thread_count > gpu.max_threads:
        return f"it has {blocking.thread_count:,} threads, and a block can have {gpu.max_threads:,}"
    if blocking.shared_bytes > gpu.shared_bytes:
        return (
            f"it shares {blocking.shared_bytes:,} bytes, and a block can share {gpu.shared_bytes:,}"
        )
    return None
