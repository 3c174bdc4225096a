"""The passes that split kernels for an accelerator."""

from __future__ import annotations

from mlir import ir

from loopgrad.fusion.parts import Part, sums_of, yielded
from loopgrad.hardware import detect
from loopgrad.hardware.devices import Accelerator, Npu
from loopgrad.ir import affine, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import static
from loopgrad.ir.passes import Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import HALVES, element_of, is_tensor
from loopgrad.schedule.products import any_product, plain_product
from loopgrad.schedule.shape import SMALL_POINTS, shape_of_kernel
from loopgrad.targets.npu.plans import meaning

_LEAST_TERMS = 2048  # In a part of a sum.
_TILES_PER_CORE = 4
_RESULTS_PER_TILE = 32  # Where they are contiguous, and the terms are not.


def _on_tensors(function: ir.Operation) -> list[ir.Operation]:
    return [
        op
        for op in kernel.kernels(walk.body(function))
        if len(op.results) and kernel.parse(op).reductions
    ]


def _parts_wanted(op: ir.Operation, hardware: Accelerator) -> int:
    shape = shape_of_kernel(kernel.parse(op), walk.results(op))
    if None in shape.extents or shape.size(range(len(shape.extents))) <= SMALL_POINTS:
        return 1
    if (product := any_product(shape)) and meaning.suits_cube(shape, product):
        return 1
    cores = hardware.vector_cores if isinstance(hardware, Npu) else _TILES_PER_CORE * hardware.cores
    tiles, terms = shape.size(shape.kept), shape.size(shape.reduced)
    if not any(x.strides[d] == 1 for x in shape.operands for d in shape.reduced):
        width = min(tiles, _RESULTS_PER_TILE)
        tiles, terms = -(-tiles // width), terms * width // 4
    return min(cores // tiles, terms // _LEAST_TERMS)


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
        neutrals = (generic.neutral(x.attributes["kind"].value, element_of(x.result)) for x in sums)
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
                    b, op.attributes["kind"].value, start, last.read((rest[k], every[:rank]))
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
        hardware = detect.accelerator(self.target)
        for op in _on_tensors(function):
            if (parts := _parts_wanted(op, hardware)) > 1:
                with b.before(op):
                    if found := _split_sums(b, kernel.parse(op), parts):
                        b.replace(op, found)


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
        len(narrow) == 2 and len({x.type for x in narrow}) == 1 and element_of(narrow[0]) in HALVES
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
        or total.attributes["kind"].value != "add"
        or element_of(total.result) != "f32"
    ):
        return None
    factors, roles = _stored_factors(term), plain_product(shape) or any_product(shape)
    if roles is None or not meaning.suits_cube(shape, roles) or meaning.cube_product(shape):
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
    zero = b.constant(0, "f32")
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
        for op in _on_tensors(function):
            with b.before(op):
                if found := _isolate(b, op):
                    b.replace(op, found)
