"""Rewriting the kernels of a tiled loop as deferred loops."""

from __future__ import annotations

import functools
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

_STAYS = -1, 0, 0  # How a loop moves along an operand of which each iteration takes all.


def deferred_loop(b: Builder, counts: Sequence[Index], body: Callable[..., object]) -> None:
    """One loop, or a nest of two. `body` takes their indices."""
    if not counts:
        body()
        return
    block = b.block([scalar_type(INDEX)])
    with b.at(block):
        deferred_loop(b, counts[1:], functools.partial(body, block.arguments[0]))
        b.op("scf.yield")
    control.for_op(b, (0, counts[0], 1), [], block).attributes[marks.DEFERRED] = ir.UnitAttr.get()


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
        deferred_loop(b, [1], lambda _: b.clone(op, {}))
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
        deferred_loop(b, [1], lambda _: kernel.copy(b, extents, (source, access), (own, access)))
    op.operands[walk.integers(op, "operandSegmentSizes")[0] + number] = own
    with b.at(ir.InsertionPoint.after(op)):
        b.op("memref.dealloc", [own])


def _block_counts(b: Builder, work: Kernel, cut: Cut) -> list[Index]:
    return [b.index.ceil_divide(work.extents[x.dimension], x.rows) for x in cut.levels]


def _mark_part(view: ir.Value, moves: Sequence[Sequence[int]]) -> ir.Value:
    """`moves` has the axis, the advance and the size for each loop."""
    numbers, source = [n for each in moves for n in each], view.owner.operands[0]
    if len(moves) > 1:
        pitch = None if moves[0] is _STAYS else memref.layout(source.type)[0][moves[0][0]]
        numbers.append(memref.origin(source)[1] % pitch if pitch and pitch > 0 else -1)
    view.owner.attributes[marks.PART] = integers_attr(numbers)
    return view


def _in_blocks(b: Builder, work: Kernel, cut: Cut, partials: Sequence[ir.Value] = ()) -> None:
    """Emit a kernel block by block. With `partials`, each block's results go to a row of those."""
    ix, sources = b.index, work.inputs if partials else operands_of(work)
    parts = [[level.parts[k] for level in cut.levels] for k in range(len(sources))]
    windows = [
        tensor.whole(memref.extents_of(b, view)) if any(own) else ()
        for (view, _), own in zip(sources, parts, strict=True)
    ]

    def block_at(*numbers: ir.Value) -> None:
        extents, starts = list(work.extents), dict[int, Index]()
        for (d, rows, *_), number in zip(cut.levels, numbers, strict=True):
            starts[d], total = ix.mul(number, rows), extents[d]
            divides = rows == 1 or (isinstance(total, int) and total % rows == 0)
            extents[d] = rows if divides else ix.min(rows, ix.sub(total, starts[d]))

        def narrowed(source: Input, own: list[Part | None], window: tensor.Window) -> Input:
            moves = list[Sequence[int]]([_STAYS] * len(own))
            for level, ((d, rows, *_), part) in enumerate(zip(cut.levels, own, strict=True)):
                if part is not None:
                    axis, factor, halo = part
                    size = ix.add(ix.mul(ix.sub(extents[d], 1), factor), 1 + halo)
                    taken = tensor.Range(ix.mul(starts[d], factor), size)
                    window = tensor.replace_axis(window, axis, taken)
                    moves[level] = axis, rows * factor, (rows - 1) * factor + 1 + halo
            return _mark_part(memref.subview(b, source[0], window), moves), source[1]

        views = [narrowed(*x) if x[2] else x[0] for x in zip(sources, parts, windows, strict=True)]
        window = (*map(tensor.Range, numbers), *tensor.whole(work.extents[: work.rank]))
        for partial in partials:
            moves = [(axis, 1, 1) for axis in range(len(numbers))]
            view = _mark_part(memref.subview(b, partial, window), moves)
            views.append((view, affine.identity(work.rank)))
        for op in work.code:
            if op.name == "sched.index" and (d := op.attributes["dimension"].value) in starts:
                with b.before(op):
                    b.replace(op, [b.arith("addi", b.clone(op, {}).result, ix.value(starts[d]))])
        count = len(work.inputs)
        kernel.emit(b, replace(work, extents=extents, inputs=views[:count], outputs=views[count:]))

    deferred_loop(b, _block_counts(b, work, cut), block_at)


def _reduce_like(b: Builder, model: ir.Operation, term: ir.Value, init: ir.Value) -> ir.Value:
    return b.value(
        model.name, [term, init], None, {k: model.attributes[k] for k in model.attributes}
    )


def _in_two_levels(b: Builder, work: Kernel, cut: Cut) -> None:
    """Reduce each block from the neutral values, and then the blocks' results."""
    sums, old = [op for op in work.code if op.name == "sched.reduce"], walk.arguments(work.block)
    blocks = _block_counts(b, work, cut)
    kept, types = work.extents[: work.rank], [element_of(op.result) for op in sums]
    partials = [memref.allocate(b, "memref.alloc", [*blocks, *kept], each) for each in types]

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
    by_block = affine.access([*range(work.rank, work.rank + len(blocks)), *range(work.rank)])
    inputs = [*(work.inputs[k] for k in outer), *((each, by_block) for each in partials)]
    total = Kernel([*kept, *blocks], len(blocks), inputs, work.outputs, second)
    deferred_loop(b, [1], lambda _: kernel.emit(b, total))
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
