"""Rewriting the kernels of a tiled loop as deferred loops."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import affine, control, generic, marks, memref, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import element_of, integers_attr, scalar_type
from loopgrad.targets.cpu.tiling.rows import Cut, Part, operands_of


def deferred_loop(b: Builder, count: Index, body: Callable[[ir.Value], object]) -> None:
    block = b.block([scalar_type(INDEX)])
    with b.at(block):
        body(block.arguments[0])
        b.op("scf.yield")
    control.for_op(b, (0, count, 1), [], block).attributes[marks.DEFERRED] = ir.UnitAttr.get()


def _behind(work: Kernel, wanted: Sequence[ir.Value], known: Container[ir.Value]) -> set[ir.Value]:
    """The values of a kernel's body that some are computed from."""
    needed = set(wanted)
    for op in reversed(work.code):
        if op.result in needed and op.result not in known:
            needed.update(walk.operands(op))
    return needed


def _evaluate(
    b: Builder, work: Kernel, wanted: Sequence[ir.Value], values: dict[ir.Value, ir.Value]
) -> list[ir.Value]:
    """Copy the code of a kernel's body that leads from the keys of `values` to some others."""
    needed = _behind(work, wanted, values)
    for op in work.code:
        if op.result in needed and op.result not in values:
            b.clone(op, values)
    return [values.get(value, value) for value in wanted]


def defer_whole(b: Builder, op: ir.Operation) -> None:
    with b.before(op):
        deferred_loop(b, 1, lambda _: b.clone(op, {}))
    b.discard(op)


def snapshot(b: Builder, op: ir.Operation, number: int) -> None:
    """Let a kernel read its own copy of an input, so that the next step can overwrite that."""
    source = kernel.parse(op).inputs[number][0]
    with b.before(op):
        extents = memref.extents_of(b, source)
        own, access = (
            memref.allocate(b, "memref.alloc", extents, element_of(source)),
            affine.identity(len(extents)),
        )
        deferred_loop(b, 1, lambda _: kernel.copy(b, extents, (source, access), (own, access)))
    op.operands[walk.integers(op, "operandSegmentSizes")[0] + number] = own
    with b.at(ir.InsertionPoint.after(op)):
        b.op("memref.dealloc", [own])


def _in_blocks(b: Builder, work: Kernel, cut: Cut, partials: Sequence[ir.Value] = ()) -> None:
    """Emit a kernel block by block. With `partials`, each block's results go to a row of those."""
    ix, d, total = b.index, cut.dimension, work.extents[cut.dimension]
    sources = work.inputs if partials else operands_of(work)
    shapes = [
        memref.extents_of(b, view) if part else []
        for (view, _), part in zip(sources, cut.parts, strict=False)
    ]
    kept = work.extents[: work.rank]

    def block_of(number: ir.Value) -> None:
        start = ix.mul(number, cut.rows)
        divides = cut.rows == 1 or (isinstance(total, int) and total % cut.rows == 0)
        rows = cut.rows if divides else ix.min(cut.rows, ix.sub(total, start))

        def narrowed(source: Input, part: Part | None, extents: list[Index]) -> Input:
            if part is None:
                return source
            size = ix.add(ix.mul(ix.sub(rows, 1), part.factor), 1 + part.halo)
            taken = tensor.Range(ix.mul(start, part.factor), size)
            view = memref.subview(
                b, source[0], tensor.replace_axis(tensor.whole(extents), part.axis, taken)
            )
            most = (cut.rows - 1) * part.factor + 1 + part.halo
            view.owner.attributes[marks.PART] = integers_attr(
                [part.axis, cut.rows * part.factor, most]
            )
            return view, source[1]

        views = list(map(narrowed, sources, cut.parts, shapes))
        for partial in partials:
            view = memref.subview(b, partial, (tensor.Range(number), *tensor.whole(kept)))
            view.owner.attributes[marks.PART] = integers_attr([0, 1, 1])
            views.append((view, affine.identity(work.rank)))
        for op in work.code:
            if op.name == "sched.index" and op.attributes["dimension"].value == d:
                with b.before(op):
                    b.replace(op, [b.arith("addi", b.clone(op, {}).result, ix.value(start))])
        extents, count = [*work.extents[:d], rows, *work.extents[d + 1 :]], len(work.inputs)
        kernel.emit(b, replace(work, extents=extents, inputs=views[:count], outputs=views[count:]))

    deferred_loop(b, ix.ceil_divide(total, cut.rows), block_of)


def _reduce_like(b: Builder, model: ir.Operation, term: ir.Value, init: ir.Value) -> ir.Value:
    return b.value(
        model.name, [term, init], None, {k: model.attributes[k] for k in model.attributes}
    )


def _in_two_levels(b: Builder, work: Kernel, cut: Cut) -> None:
    """Reduce each block from the neutral values, and then the blocks' results."""
    sums, old = [op for op in work.code if op.name == "sched.reduce"], walk.arguments(work.block)
    blocks = b.index.ceil_divide(work.extents[cut.dimension], cut.rows)
    kept, types = work.extents[: work.rank], [element_of(op.result) for op in sums]
    partials = [memref.allocate(b, "memref.alloc", [blocks, *kept], each) for each in types]

    first = b.block(walk.types(old))
    with b.at(first):
        values = dict(zip(old, walk.arguments(first), strict=True))
        terms = _evaluate(b, work, [op.operands[0] for op in sums], values)
        neutrals = map(generic.neutral, map(kernel.reduction_kind, sums), types)
        found = zip(sums, terms, map(b.constant, neutrals, types), strict=True)
        b.op("sched.yield", [_reduce_like(b, *each) for each in found])
    _in_blocks(b, replace(work, block=first), cut, partials)

    outer = [k for k, (_, access) in enumerate(work.inputs) if not work.is_reduced(access)]
    second = b.block(walk.types([*(old[k] for k in outer), *(op.result for op in sums)]))
    with b.at(second):
        given = walk.arguments(second)
        values = dict(zip((old[k] for k in outer), given, strict=False))
        inits = _evaluate(b, work, [op.operands[1] for op in sums], values)
        for op, term, init in zip(sums, given[len(outer) :], inits, strict=True):
            values[op.result] = _reduce_like(b, op, term, init)
        b.op("sched.yield", _evaluate(b, work, walk.operands(walk.terminator(work.block)), values))
    by_block = affine.access([work.rank, *range(work.rank)])
    inputs = [*(work.inputs[k] for k in outer), *((each, by_block) for each in partials)]
    total = Kernel([*kept, blocks], 1, inputs, work.outputs, second)
    deferred_loop(b, 1, lambda _: kernel.emit(b, total))
    for each in partials:
        b.op("memref.dealloc", [each])


def defer_rows(b: Builder, op: ir.Operation, cut: Cut) -> None:
    work = kernel.parse(op)
    with b.before(op):
        (_in_blocks if cut.dimension < work.rank else _in_two_levels)(b, work, cut)
    b.discard(op)


def _at_each_point(
    b: Builder, work: Kernel, wanted: Sequence[ir.Value], targets: Sequence[Input]
) -> None:
    """Scalar loops that store some of the body's values."""

    def nest(point: list[Index]) -> Sequence[ir.Value]:
        if len(point) < len(work.extents):
            return control.loop(
                b, (0, work.extents[len(point)], 1), [], lambda i, _: nest([*point, i])
            )
        values = {
            op.result: b.index.value(point[op.attributes["dimension"].value])
            for op in work.code
            if op.name == "sched.index"
        }
        used = _behind(work, wanted, values)
        for argument, (value, access) in zip(walk.arguments(work.block), work.inputs, strict=True):
            if argument in used:
                place = [expr.evaluate(b, point) for expr in access]
                is_scalar = value.type == argument.type
                values[argument] = value if is_scalar else memref.load(b, value, place)
        for value, (target, access) in zip(
            _evaluate(b, work, wanted, values), targets, strict=True
        ):
            memref.store(b, value, target, [expr.evaluate(b, point) for expr in access])
        return []

    nest([])


def as_scalar_loops(b: Builder, op: ir.Operation) -> None:
    """For a kernel without reductions, so that each of its points can be in another tile."""
    work = kernel.parse(op)
    with b.before(op):
        _at_each_point(b, work, walk.operands(walk.terminator(work.block)), work.outputs)
    b.discard(op)


def gather_ahead(b: Builder, op: ir.Operation, loads: Sequence[ir.Operation]) -> None:
    """Move some loads of a kernel to scalar loops, which fill new inputs."""
    work, wanted = kernel.parse(op), [each.result for each in loads]
    access = affine.identity(len(work.extents))
    with b.before(op):
        filled = [memref.allocate(b, "memref.alloc", work.extents, element_of(x)) for x in wanted]
        inputs = [(each, access) for each in filled]
        _at_each_point(b, work, wanted, inputs)
        old = [*walk.arguments(work.block), *wanted]
        block = b.block(walk.types(old))
        with b.at(block):
            values = dict(zip(old, walk.arguments(block), strict=True))
            results = walk.operands(walk.terminator(work.block))
            b.op("sched.yield", _evaluate(b, work, results, values))
        kernel.emit(b, replace(work, inputs=[*work.inputs, *inputs], block=block))
        for each in filled:
            b.op("memref.dealloc", [each])
    b.discard(op)
