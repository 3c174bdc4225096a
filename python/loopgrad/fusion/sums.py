"""Sums of products that a loop only adds to, such as the gradient of a weight matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import info

MIN_ELEMENTS = 256  # A smaller matrix stays in registers or the first cache.

Stacked = tuple[ir.Value, int]
"""A value at some iterations: a tensor, and the axis along which they are stacked."""


def adds_to(b: Builder, op: ir.Operation, total: ir.Value) -> bool:
    """Whether an op that uses a tensor once is a generic that only adds to it."""
    if op.name != "linalg.generic":
        return False
    parsed = generic.parse(b, op)
    work = parsed.generic
    if work.kind:
        return bool(work.kind == "add" and work.init == total)
    adds = [each.name for each in parsed.code] == ["arith.addf"] and len(work.inputs) == 2
    return adds and all(access == affine.identity(work.rank) for _, access in work.inputs)


def term(
    b: Builder, op: ir.Operation, position: int, varies: Callable[[ir.Value], bool]
) -> generic.Generic | None:
    """What a generic adds to its operand, if that is a product much larger than what varies."""
    size, block = info(op.result).size(), op.block
    if not generic.reduced_dimensions(op):
        op = walk.definer(op.operands[1 - position], "linalg.generic")
        if op is None or op.block != block or len(walk.uses(op.result)) > 1:
            return None
        if generic.reduced_dimensions(op) and tensor.known_element(b, op.operands[-1]) != 0:
            return None
    parsed = generic.parse(b, op)
    work = parsed.generic
    factors = [info(value) for value, _ in work.inputs if varies(value)]
    worthwhile = (
        work.kind in (None, "add")
        and not parsed.gathers
        and not any(map(varies, walk.free_values([walk.body(op)])))
        and all(isinstance(n, int) for n in work.extents)
        and all(
            factor.is_static and (factor.shape or factor.kind == "scalar") for factor in factors
        )
        and size >= max(MIN_ELEMENTS, 2 * sum(factor.size() for factor in factors))
    )
    return work if worthwhile and len(factors) > 1 else None


def batched(
    work: generic.Generic, at: int, count: Index, stacked: Callable[[ir.Value], Stacked | None]
) -> generic.Generic:
    """A generic over `count` iterations, which become its dimension `at`.

    `stacked` gives None for an input that is the same in all of them.
    """
    moved = affine.access(d + (d >= at) for d in range(len(work.extents)))
    inputs = []
    for value, access in work.inputs:
        access = affine.compose(access, moved)
        if (found := stacked(value)) is not None:
            value, axis = found
            access = (*access[:axis], affine.dim(at), *access[axis:])
        inputs.append((value, access))
    return replace(
        work,
        extents=[*work.extents[:at], count, *work.extents[at:]],
        inputs=inputs,
        body=lambda elements, place: work.body(elements, lambda d: place(d + (d >= at))),
    )
