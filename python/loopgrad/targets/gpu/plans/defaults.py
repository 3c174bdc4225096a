"""A GPU's default plan for a kernel, from its shape and the description alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import Product, any_product, contiguous_dimensions
from loopgrad.schedule.shape import SMALL_POINTS, TINY_POINTS, KernelShape
from loopgrad.targets.gpu.plans import meaning
from loopgrad.targets.gpu.plans.meaning import FRAGMENT, VECTOR_BYTES, WARP
from loopgrad.targets.gpu.target import Gpu

WHOLE = 1 << 30
_THREADS = 256
_TERMS_EACH = 8  # The least that a thread adds up before it shares a sum with others.
MAX_CODE = 4000  # Ops in all copies of the body.


def _at_most(limit: int, extent: int) -> int:
    """The least power of two that covers an extent, up to a limit that is a power of two."""
    return max(1, min(limit, 1 << (max(extent, 1) - 1).bit_length()))


def thread_plan(
    shape: KernelShape,
    threads: Mapping[int, int],
    unroll: Mapping[int, int],
    vector: int = 0,
    lanes: int = 1,
    chunks: Mapping[int, int] = {},
    stage: Sequence[int] = (),
) -> Plan:
    """`chunks` has the tiles of the reduced dimensions that no threads share."""
    every = range(len(shape.extents))
    across = [d for d in shape.reduced if threads.get(d, 1) > 1]

    def tile(d: int) -> int:
        group = unroll.get(d, 1) * (lanes if d == vector else 1)
        if d < shape.rank or d in across:
            return threads.get(d, 1) * group
        return chunks.get(d, group if stage else -(-(shape.extents[d] or WHOLE) // group) * group)

    factors, parallel = tuple(unroll.get(d, 1) for d in every), (*shape.kept, *across)
    return Plan(
        tuple(every),
        tuple(map(tile, every)),
        factors,
        vector,
        lanes,
        parallel,
        tuple(sorted(stage)),
    )


def tensor_plan(
    shape: KernelShape, product: Product, warps: Sequence[int], fragments: Sequence[int], depth: int
) -> Plan:
    every, (m, n, k) = range(len(shape.extents)), product[2:]
    unroll = {m: fragments[0], n: fragments[1]}
    tiles = {m: warps[0] * unroll[m] * FRAGMENT[0], n: warps[1] * unroll[n] * FRAGMENT[1], k: depth}
    sizes, factors = (tuple(each.get(d, 1) for d in every) for each in (tiles, unroll))
    return Plan(
        tuple(every), sizes, factors, n, WARP, tuple(shape.kept), tuple(sorted(product[:2]))
    )


def body_ops(shape: KernelShape) -> int:
    return shape.inner_ops + shape.outer_ops + len(shape.operands)


def _for_a_cpu(shape: KernelShape, product: Product, lanes: int) -> Plan:
    """A few threads with wide tiles. A factor is staged only if that gives it whole vectors."""
    _, right, m, n, k = product
    has_vectors = shape.operands[right].strides[n] == 1 and not (shape.extents[n] or 1) % lanes
    threads = {m: _at_most(16, -(-shape.size([m]) // 4))}
    chunks, stage = ({}, []) if has_vectors else ({k: _at_most(128, shape.size([k]))}, [right])
    return thread_plan(shape, threads, {m: 4, n: 2}, n, lanes, chunks, stage)


def _products(shape: KernelShape, product: Product, gpu: Gpu) -> Iterator[Plan]:
    """From the largest tile that leaves every core work, down to the smallest."""
    m, n, k = product[2:]
    rows, columns, depth = (shape.size([d]) for d in product[2:])
    is_light = body_ops(shape) < 16

    def fills(side: int) -> bool:
        return min(rows, columns) >= side and shape.size(shape.kept) >= gpu.cores * side**2

    if meaning.can_use_tensor_cores(shape, gpu):
        if is_light and fills(128):
            yield tensor_plan(shape, product, (2, 4), (4, 4), 32)
        warps = _at_most(2, -(-rows // 32)), _at_most(2, -(-columns // 32))
        yield tensor_plan(
            shape, product, warps, (_at_most(2, -(-rows // 16)), 4 if is_light else 2), 32
        )
    if min(rows, columns, depth) < 8 or shape.size(range(len(shape.extents))) <= SMALL_POINTS:
        return
    if gpu.cpu_vector_bytes and is_light:
        yield _for_a_cpu(shape, product, gpu.cpu_vector_bytes // shape.itemsize)
    sides = []
    if is_light and shape.itemsize == 4 and fills(128):
        sides.append(8)
    if body_ops(shape) < 48 and fills(32):
        sides.append(4)
    for side in [*sides, 2, 1]:
        lanes = min(side, VECTOR_BYTES // shape.itemsize)
        for most in (_THREADS, _THREADS // 4):
            wide = _at_most(16, -(-columns // side))
            threads = {m: _at_most(min(64, most // wide), -(-rows // side)), n: wide}
            chunks = {k: _at_most(8 if side == 8 else 16, depth)}
            yield thread_plan(
                shape, threads, {m: side, n: side // lanes}, n, lanes, chunks, product[:2]
            )


def _transposed_inputs(shape: KernelShape, vector: int) -> tuple[int, list[int]] | None:
    """Another dimension along which some inputs are contiguous, and those inputs."""
    for d in contiguous_dimensions(shape):
        inputs = [
            k
            for k, x in enumerate(shape.operands)
            if x.strides[d] == 1 and x.is_scattered_along(vector)
        ]
        inputs = [k for k in inputs if not shape.operands[k].is_output]
        if inputs and not shape.reduced and min(shape.size([d]), shape.size([vector])) >= WARP:
            return d, inputs[:2]
    return None


def _vector_dimension(shape: KernelShape) -> int:
    found = contiguous_dimensions(shape)
    written = [d for d in found if any(x.is_output and x.strides[d] == 1 for x in shape.operands)]
    return next(iter([*([] if shape.reduced else written), *found]), 0)


def streaming_plan(shape: KernelShape, most: int, lanes: int, unroll: int, sharing: int) -> Plan:
    """Threads go along the contiguous dimension first. At most `sharing` of them share a sum."""
    vector, threads = _vector_dimension(shape), dict[int, int]()
    others = sorted(contiguous_dimensions(shape), key=lambda d: (d != vector, d < shape.rank, -d))
    for d in others:
        steps, room = (
            -(-shape.size([d]) // (lanes * unroll if d == vector else 1)),
            most // math.prod(threads.values()),
        )
        if d >= shape.rank:
            room = min(room, sharing // math.prod(n for e, n in threads.items() if e >= shape.rank))
        elif d == vector:
            room = max(min(room, WARP), room // sharing)
        threads[d] = _at_most(room, steps)
    return thread_plan(shape, threads, {vector: unroll}, vector, lanes)


def _candidates(shape: KernelShape, gpu: Gpu) -> Iterator[Plan]:
    every = range(len(shape.extents))
    points, vector = shape.size(every), _vector_dimension(shape)
    if points <= TINY_POINTS and None not in shape.extents:
        if points * body_ops(shape) <= MAX_CODE // 4:
            yield thread_plan(shape, {}, {d: max(1, shape.size([d])) for d in every})
        yield thread_plan(shape, {}, {})
    if product := any_product(shape):
        yield from _products(shape, product, gpu)
    most = _at_most(1 << gpu.max_threads.bit_length() - 1, _THREADS)
    if points > SMALL_POINTS and (transposed := _transposed_inputs(shape, vector)):
        yield thread_plan(
            shape,
            {vector: WARP, transposed[0]: max(1, most // WARP)},
            {transposed[0]: 4},
            vector,
            stage=transposed[1],
        )
    lanes = min(4, VECTOR_BYTES // max((x.itemsize for x in shape.operands), default=8))
    if points <= SMALL_POINTS or (shape.extents[vector] or 1) % lanes or body_ops(shape) > 64:
        lanes = 1
    # Threads share a sum where that makes their reads contiguous, or there are too few results.
    wanted = most if points <= SMALL_POINTS else 4 * most * gpu.cores
    sharing = (
        most
        if vector >= shape.rank and points > SMALL_POINTS
        else wanted // max(1, shape.size(shape.kept))
    )
    sharing = _at_most(_at_most(most, sharing), shape.size(shape.reduced) // _TERMS_EACH)
    yield streaming_plan(shape, most, lanes, 1, sharing)
    yield streaming_plan(shape, WARP, 1, 1, 1)


def default_plan(shape: KernelShape, gpu: Gpu) -> Plan:
    return next(plan for plan in _candidates(shape, gpu) if not meaning.problem(plan, shape, gpu))
