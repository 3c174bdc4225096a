"""The pass that gives products on the cube kernels of their own."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F32
from loopgrad.fusion.parts import Part, sums_of, yielded
from loopgrad.ir import affine, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.schedule.products import any_product, plain_product, suits_matrix_unit
from loopgrad.schedule.shape import shape_of_kernel
from loopgrad.targets.device.splitting import reductions_on_tensors
from loopgrad.targets.npu.plans import meaning


def _dimensions(work: Kernel) -> dict[ir.Value, set[int]]:
    pairs = zip(walk.arguments(work.block), work.inputs, strict=True)
    found = {x: affine.dimensions(access) for x, (_, access) in pairs}
    for op in work.code:
        own = [op.attributes["dimension"].value] if op.name == "sched.index" else []
        found[op.result] = set(own).union(*(found.get(x, ()) for x in walk.operands(op)))
    return found


def _stored_factors(term: ir.Operation) -> list[ir.Value]:
    """Both as 16-bit floats if both are widened from one such type, or else as they are."""
    widened = [walk.definer(x, "arith.extf") for x in walk.operands(term)]
    narrow = [op.operands[0] for op in widened if op is not None]
    is_narrow = (
        len(narrow) == 2 and len({x.type for x in narrow}) == 1 and element_of(narrow[0]).is_half
    )
    return narrow if is_narrow else walk.operands(term)


def _stored(b: Builder, work: Kernel, value: ir.Value, dimensions: list[int]) -> generic.Input:
    part = Part(b, work, affine.renumbering(dimensions, len(work.extents)))
    (found,) = part.emit([work.extents[d] for d in dimensions], 0, lambda: [part.value(value)])
    return found, affine.access(dimensions)


def _isolate(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    work = kernel.parse(op)
    shape, (total, *others) = shape_of_kernel(work, walk.results(op)), sums_of(work)
    term, moving = walk.definer(total.operands[0], "arith.mulf"), _dimensions(work)
    if (
        others
        or term is None
        or kernel.reduction_kind(total) != "add"
        or element_of(total.result) != F32
    ):
        return None
    factors, roles = _stored_factors(term), plain_product(shape) or any_product(shape)
    if roles is None or not suits_matrix_unit(shape, roles) or meaning.cube_product(shape):
        return None
    own = [moving.get(x, set()).intersection(roles[2:]) for x in factors]
    if sorted(map(sorted, own)) != sorted(map(sorted, ({roles.m, roles.k}, {roles.n, roles.k}))):
        return None
    count, rank, given = len(work.extents), work.rank, {}
    inputs = dict(zip(walk.arguments(work.block), work.inputs, strict=True))
    for factor in factors:
        if factor not in inputs or not is_tensor(inputs[factor][0]):
            given[factor] = _stored(b, work, factor, sorted(moving[factor]))
    alone = Part(b, work, affine.identity(count), given)
    zero = b.constant(0, F32)
    (sums,) = alone.emit(
        work.extents, work.reductions, lambda: [alone.reduce(total, alone.value(term.result), zero)]
    )
    after = Part(b, work, affine.renumbering(range(rank), count))

    def results() -> list[ir.Value]:
        found = after.read((sums, affine.identity(rank)))
        after.define(total.result, b.arith("addf", after.value(total.operands[1]), found))
        return [*map(after.value, yielded(work))]

    return after.emit(work.extents[:rank], 0, results, work.outputs)


class IsolateProducts(Pass):
    """Give each product that suits an NPU's cube a kernel to itself.

    Cube cores have no vector unit, so the work on its factors and on its result goes into others.
    """

    name = "isolate-products"

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in reductions_on_tensors(function):
            with b.before(op):
                if found := _isolate(b, op):
                    b.replace(op, found)
