"""The pass that splits long sums, so that they fill an accelerator."""

from __future__ import annotations

from mlir import ir

from loopgrad.fusion.parts import Part, sums_of, yielded
from loopgrad.ir import affine, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import static
from loopgrad.ir.passes import Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import element_of
from loopgrad.schedule.products import any_product, suits_matrix_unit
from loopgrad.schedule.shape import SMALL_POINTS, shape_of_kernel
from loopgrad.targets.device.target import Accelerator, accelerator_named

_LEAST_TERMS = 2048  # In a part of a sum.
_RESULTS_PER_TILE = 32  # Where they are contiguous, and the terms are not.


def reductions_on_tensors(function: ir.Operation) -> list[ir.Operation]:
    return [
        op
        for op in kernel.kernels(walk.body(function))
        if len(op.results) and kernel.parse(op).reductions
    ]


def _parts_wanted(op: ir.Operation, hardware: Accelerator) -> int:
    shape = shape_of_kernel(kernel.parse(op), walk.results(op))
    if None in shape.extents or shape.size(range(len(shape.extents))) <= SMALL_POINTS:
        return 1
    if (product := any_product(shape)) and suits_matrix_unit(shape, product):
        return 1
    tiles, terms = shape.size(shape.kept), shape.size(shape.reduced)
    if not any(x.strides[d] == 1 for x in shape.operands for d in shape.reduced):
        width = min(tiles, _RESULTS_PER_TILE)
        tiles, terms = -(-tiles // width), terms * width // 4
    return min(hardware.tiles_to_fill // tiles, terms // _LEAST_TERMS)


def _split_sums(b: Builder, work: Kernel, parts: int) -> list[ir.Value] | None:
    rank, extents, sums = work.rank, [n or 0 for n in static(work.extents)], sums_of(work)
    every = affine.identity(len(extents))
    d = next((d for d in range(rank, len(extents)) if extents[d] >= parts), None)
    d = max(range(rank, len(extents)), key=extents.__getitem__) if d is None else d
    chunk = -(-extents[d] // min(parts, extents[d]))
    unit = 32 if chunk > 256 else 1
    chunk = -(-chunk // unit) * unit
    parts, left = divmod(extents[d], chunk)
    if parts < 2:
        return None

    def resized(size: int) -> list[int]:
        return [*extents[:d], size, *extents[d + 1 :]]

    def totals(part: Part) -> list[ir.Value]:
        neutrals = (generic.neutral(kernel.reduction_kind(x), element_of(x.result)) for x in sums)
        starts = (b.constant(n, x.result.type) for n, x in zip(neutrals, sums, strict=True))
        return [
            part.reduce(x, part.value(x.operands[0]), n) for x, n in zip(sums, starts, strict=True)
        ]

    # The parts are a new first dimension.
    moved = [affine.dim(k + 1) for k in range(len(extents))]
    moved[d] = affine.combine([(chunk, affine.dim(0)), (1, moved[d])])
    first = Part(b, work, tuple(moved))
    partials = first.emit([parts, *resized(chunk)], work.reductions, lambda: totals(first))
    rest: list[ir.Value] = []
    if left:
        tail = Part(b, work, (*every[:d], affine.Expr(((d, 1),), parts * chunk), *every[d + 1 :]))
        rest = tail.emit(resized(left), work.reductions, lambda: totals(tail))
    last = Part(b, work, affine.renumbering(range(rank), len(extents)))

    def results() -> list[ir.Value]:
        for k, op in enumerate(sums):
            start = last.value(op.operands[1])
            if rest:
                start = generic.combine(
                    b, kernel.reduction_kind(op), start, last.read((rest[k], every[:rank]))
                )
            term = last.read((partials[k], (affine.dim(rank), *every[:rank])))
            last.define(op.result, last.reduce(op, term, start))
        return [*map(last.value, yielded(work))]

    return last.emit([*extents[:rank], parts], 1, results, work.outputs)


class SplitSums(Pass):
    """Split a long sum with few results into parts for all cores, and a kernel that adds those."""

    name = "split-sums"
    target: str = option("opencl-generic", "The accelerator's description")

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        hardware = accelerator_named(self.target)
        for op in reductions_on_tensors(function):
            if (parts := _parts_wanted(op, hardware)) > 1:
                with b.before(op):
                    if found := _split_sums(b, kernel.parse(op), parts):
                        b.replace(op, found)
