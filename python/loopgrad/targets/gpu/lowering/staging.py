"""Copying the tiles of staged inputs into shared memory, with all threads and in global order."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control
from loopgrad.ir.index import Index, is_
from loopgrad.targets.device.bodies import Place
from loopgrad.targets.gpu.lowering.memory import can_pack, lane
from loopgrad.targets.gpu.lowering.points import Points, alignment_of
from loopgrad.targets.gpu.plans.meaning import VECTOR_BYTES, Staged


def _copy(points: Points, source: Place, staged: Staged, thread: Index) -> None:
    b, ix, body, block = points.b, points.b.index, points.body, points.block
    tiles, product = body.plan.tiles, points.blocking.product
    *slower, fastest = sorted(staged.strides, key=lambda d: is_(source.strides[d], 1))
    extent, lanes = body.extents[fastest], 1
    if is_(source.strides[fastest], 1) and isinstance(extent, int) and can_pack(source.element):
        lanes = math.gcd(
            extent, tiles[fastest], max(points.lanes, VECTOR_BYTES // source.element.itemsize)
        )
    strides = [staged.strides.get(d, 0) for d in range(len(tiles))]
    target = Place(staged.offset, strides, source.element, VECTOR_BYTES)

    def step(number: Index, _: list[ir.Value]) -> list[ir.Value]:
        local, point, is_in_range = dict[int, Index](), dict[int, Index](), b.constant(True, BOOL)
        for d in (fastest, *reversed(slower)):
            width = lanes if d == fastest else 1
            local[d] = ix.mul(ix.remainder(number, tiles[d] // width), width)
            number, point[d] = (
                ix.divide(number, tiles[d] // width),
                ix.add(points.axes[d].start, local[d]),
            )
            if not body.is_even(d):
                if product and d == product.k:  # A tensor core adds all of a fragment's terms.
                    is_in_range = ix.compare("lt", point[d], body.extents[d])
                point[d] = ix.min(point[d], ix.sub(body.extents[d], width))
        alignment = alignment_of(source, fastest, lanes) if lanes > 1 else 1
        value = block.heap.load(source.at(b, point), source.element, lanes, alignment)
        value, address = (
            value if b.known(is_in_range) else b.select(is_in_range, value, 0),
            target.at(b, local),
        )
        if strides[fastest] == 1 or lanes == 1:
            block.shared.store(
                value, address, alignment_of(target, fastest, lanes) if lanes > 1 else 1
            )
        else:
            apart = strides[fastest] * source.element.itemsize
            for k in range(lanes):
                block.shared.store(lane(b, value, k), ix.add(address, k * apart))
        return []

    count, threads = (
        math.prod(tiles[d] for d in staged.strides) // lanes,
        points.blocking.thread_count,
    )
    if count % threads:
        control.loop(b, (thread, count, threads), [], step)
    else:
        control.loop(b, (0, count, threads), [], lambda k, _: step(ix.add(k, thread), []))


def fill(points: Points, thread: Index) -> None:
    if staged := points.blocking.staged:
        points.block.barrier()
        for number, each in staged.items():
            _copy(points, points.body.inputs[points.body.arguments[number]], each, thread)
        points.block.barrier()
