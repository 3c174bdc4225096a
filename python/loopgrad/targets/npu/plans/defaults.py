"""An NPU's default plan for a kernel, from its shape and the description alone."""

from __future__ import annotations

import math
from collections.abc import Mapping

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.products import Product, contiguous_dimensions
from loopgrad.schedule.shape import SMALL_POINTS, KernelShape
from loopgrad.targets.npu.plans import meaning
from loopgrad.targets.npu.plans.meaning import BURST, SIDE
from loopgrad.targets.npu.target import Npu

_LEAST_TILE = 1024  # Points. A transfer's latency outweighs the work on fewer.
_TEMPORARIES = 3


def tile_plan(
    shape: KernelShape, tiles: Mapping[int, int], vector: int, doubles: bool, depth: int = 0
) -> Plan:
    """`depth` is the cube's step along `k`, which is then `vector`."""
    every = range(len(shape.extents))
    unroll = tuple(depth // SIDE if depth and d == vector else 1 for d in every)
    arrays = (k for k, x in enumerate(shape.operands) if any(map(x.moves_along, every)))
    stage = tuple(k for k in arrays if doubles and not shape.operands[k].is_output)
    sizes, lanes = tuple(tiles.get(d, 1) for d in every), SIDE if depth else 1
    return Plan(tuple(every), sizes, unroll, vector, lanes, tuple(shape.kept), stage)


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _tile_count(shape: KernelShape, tiles: Mapping[int, int]) -> int:
    return math.prod(-(-shape.size([d]) // tiles.get(d, 1)) for d in shape.kept)


def _cube_default(shape: KernelShape, product: Product, npu: Npu) -> Plan:
    m, n, k = product[2:]
    most = {m: 128, n: 256, k: 256}
    tiles = {d: min(limit, round_up(shape.size([d]), SIDE)) for d, limit in most.items()}

    def halve(*among: int) -> None:
        d = max(among, key=tiles.__getitem__)
        tiles[d] = round_up(tiles[d] // 2, SIDE)

    while _tile_count(shape, tiles) < npu.cube_cores and max(tiles[m], tiles[n]) > 2 * SIDE:
        halve(m, n)
    while True:
        for depth in (64, 32, 16):
            plan = tile_plan(shape, tiles, k, True, min(depth, tiles[k]))
            if not meaning.problem(plan, shape, npu):
                return plan
        halve(m, n, k)


def tile_capacity(shape: KernelShape, npu: Npu, doubles: bool) -> int:
    """About how many points a tile can have."""
    arrays = (x for x in shape.operands if shape.is_inner(x) and any(s != 0 for s in x.strides))
    temporaries = min(_TEMPORARIES, max(0, shape.inner_ops - 1)) + shape.sums
    each = sum(x.itemsize for x in arrays) * (1 + doubles) + temporaries * shape.itemsize
    return npu.ub_bytes // max(4, each) // BURST * BURST


def vector_plan(
    shape: KernelShape, npu: Npu, room: int, doubles: bool, choice: int = 0, spreads: bool = True
) -> Plan:
    """Tiles of at most `room` points. `choice` picks the rows, from the likeliest."""
    column, *others = contiguous_dimensions(shape) or [0]
    if not shape.extents:
        return tile_plan(shape, {}, 0, False)
    size = {d: max(1, shape.size([d])) for d in (column, *others)}
    transposed = [
        d
        for d in others
        if any(x.strides[d] == 1 and x.is_scattered_along(column) for x in shape.operands)
    ]
    tiles = {
        column: min(
            size[column], max(BURST, math.isqrt(room) // BURST * BURST) if transposed else room
        )
    }
    others.sort(key=lambda d: (d not in transposed, -min(size[d], room // tiles[column])))
    row = others[choice % len(others)] if others else None

    def spread(d: int, unit: int) -> None:
        """Shrink a tile so that all cores get equally many."""
        count, parts = _tile_count(shape, tiles), -(-size[d] // tiles[d])
        parts = max(parts, round_up(count, npu.vector_cores) // (count // parts or 1))
        depth = math.prod(size[e] if e >= shape.rank else tiles.get(e, 1) for e in size if e != d)
        tiles[d] = min(tiles[d], round_up(max(-(-size[d] // parts), _LEAST_TILE // depth), unit))

    is_large = spreads and shape.size(range(len(shape.extents))) > SMALL_POINTS
    if row is not None and row < shape.rank:
        tiles[row] = max(1, min(size[row], room // tiles[column]))
    for d, unit in ((row, 1), (column, BURST)):
        if is_large and d is not None and d < shape.rank:
            spread(d, unit)
    if row is not None and row >= shape.rank:
        tiles[row] = max(1, min(size[row], room // tiles[column]))
    return tile_plan(shape, tiles, column, doubles)


def default_plan(shape: KernelShape, npu: Npu) -> Plan:
    if product := meaning.cube_product(shape):
        return _cube_default(shape, product, npu)
    doubles = shape.size(range(len(shape.extents))) > tile_capacity(shape, npu, False)
    return vector_plan(shape, npu, tile_capacity(shape, npu, doubles), doubles)
