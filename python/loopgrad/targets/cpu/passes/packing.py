"""Repacking, once, the matrices that products read in every iteration of a loop or every call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.ir import affine, control, functions, packed, tensor, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke
from loopgrad.ir.index import static
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info, shape_of, tensor_type
from loopgrad.runtime.frozen import Layout, Packing
from loopgrad.schedule.shape import KernelShape, shape_of_kernel
from loopgrad.targets import registry
from loopgrad.targets.cpu.plans.defaults import panel_vectors
from loopgrad.targets.cpu.target import Cpu

_Copies = dict[tuple[tuple[ir.Value, Access], tuple[int, ...]], list[tuple[ir.Operation, ir.Value]]]
"""For a matrix and a shape of panels: each loop that has a packed copy before it, and that copy."""


def _outermost_loop_without(op: ir.Operation, value: ir.Value) -> ir.Operation | None:
    found = None
    for outer in walk.enclosing(op):
        if walk.is_inside(value, outer) or outer.name == "scf.if":
            break
        found = outer if outer.name in control.LOOPS else found
    return found


def _dense(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[k + 1 :]) for k in range(len(sizes)))


def _frozen_view(b: Builder, value: ir.Value, frozen: dict[ir.Value, int]) -> Packing | None:
    """The frozen argument that a tensor is a view of, and where in that its elements are."""
    sizes, op = tuple(n or 0 for n in shape_of(value)), walk.definer(value)
    if value in frozen:
        return frozen[value], Layout(sizes, _dense(sizes), 0)
    if op is None or op.name not in tensor.VIEWS or 0 in sizes:
        return None
    if (found := _frozen_view(b, op.operands[0], frozen)) is None:
        return None
    number, (outer, strides, offset) = found
    if op.name in tensor.RESHAPES:
        return (number, Layout(sizes, _dense(sizes), offset)) if strides == _dense(outer) else None
    steps = []
    for part, stride in zip(tensor.window_of(op), strides, strict=True):
        start, step = b.index.fold(part.start), b.index.fold(part.step)
        if not (isinstance(start, int) and isinstance(step, int)):
            return None
        offset += start * stride
        if part.size is not None:
            steps.append(step * stride)
    return number, Layout(sizes, tuple(steps), offset)


def _seen_through(layout: Layout, access: Access, sizes: Sequence[int]) -> Layout:
    flat = affine.combine(zip(layout.strides, access, strict=True), layout.offset)
    factors = dict(flat.terms)
    return Layout(tuple(sizes), tuple(factors.get(d, 0) for d in range(len(sizes))), flat.offset)


def _split_columns(b: Builder, op: ir.Operation, first: int) -> list[ir.Operation]:
    """One kernel for the first columns, and one for the rest."""
    whole, made = kernel.parse(op), []
    column, sizes = whole.rank - 1, whole.extents[: whole.rank]
    with b.before(op):
        results = [tensor.empty(b, sizes, element_of(each)) for each in walk.results(op)]
        for start, count in ((0, first), (first, whole.extents[column] - first)):
            copy, extents = b.clone(op, {}), list(whole.extents)
            extents[column], moved = count, list(affine.identity(len(extents)))
            moved[column] = moved[column]._replace(offset=start)
            inputs = [(x, affine.compose(how, moved)) for x, how in whole.inputs]
            shape, own = static(extents[: whole.rank]), affine.identity(whole.rank)
            outputs = [(tensor_type(shape, element_of(each)), own) for each in results]
            part = replace(kernel.parse(copy), extents=extents, inputs=inputs, outputs=outputs)
            made.append(kernel.emit(b, part))
            b.discard(copy)
            window = tensor.replace_axis(tensor.whole(sizes), column, tensor.Range(start, count))
            pairs = zip(walk.results(made[-1]), results, strict=True)
            results = [tensor.insert_slice(b, x, target, window) for x, target in pairs]
    b.replace(op, results)
    return made


def _has_sliding_filters(shape: KernelShape, number: int) -> bool:
    """Whether an operand is a convolution's filters, which a plan would transpose for each row."""
    column, operand = shape.reduced[0] - 1, shape.operands[number]
    taps, rows = (
        [d for d in dims if shape.extents[d] != 1] for dims in (shape.reduced, range(column))
    )
    return len(taps) > 1 and len(rows) > 1 and operand.is_scattered_along(column)


def _is_matrix(shape: KernelShape, number: int, value: ir.Value) -> bool:
    """Whether an operand is the right side of a product, and a copy of it would be no larger."""
    column, operand = shape.reduced[0] - 1, shape.operands[number]
    moving = [d for d in range(len(shape.extents)) if operand.moves_along(d)]
    return (
        moving[:1] == [column]
        and shape.is_inner(operand)
        and all(d in moving or shape.extents[d] == 1 for d in shape.reduced)
        and shape.footprint(operand) <= info(value).bytes()
    )


def _copy(
    b: Builder,
    copies: _Copies,
    loop: ir.Operation,
    source: tuple[ir.Value, Access],
    sizes: tuple[int, ...],
) -> ir.Value:
    """A packed copy of a matrix, made before a loop. The loop's kernels share it."""
    known = copies.setdefault((source, sizes), [])
    if (panels := next((x for user, x in known if user == loop), None)) is None:
        with b.before(loop):
            target = tensor_type(sizes, element_of(source[0])), affine.identity(len(sizes))
            panels = kernel.copy(b, sizes, source, target).result
        known.append((loop, panels))
    return panels


def _pack(
    b: Builder, op: ir.Operation, hardware: Cpu, frozen: dict[ir.Value, int], copies: _Copies
) -> None:
    work = kernel.parse(op)
    if not (work.reductions and work.rank and len(op.results)) or work.uses_positions:
        return
    shape, column = shape_of_kernel(work, walk.results(op)), work.rank - 1
    if None in shape.extents[column:] or 0 in shape.extents or work.plan is not None:
        return
    columns, lanes = shape.size([column]), hardware.vector_bytes // shape.itemsize
    for number, (value, access) in enumerate(work.inputs):
        operand = shape.operands[number]
        if 2 * columns <= lanes or not _is_matrix(shape, number, value):
            continue
        view = _frozen_view(b, value, frozen)
        loop = None if None in shape.extents else _outermost_loop_without(op, value)
        if loop is None and _has_sliding_filters(shape, number):
            loop = op  # Its own loop over rows.
        if view is None and loop is None:
            continue
        width = lanes * panel_vectors(hardware, shape.size(range(column)))
        large = shape.footprint(operand) > hardware.l1_bytes
        if view and large and columns > width and columns % width:
            for part in _split_columns(b, op, columns - columns % width):
                _pack(b, part, hardware, frozen, copies)
            return
        width = width if (large or view) and columns % width == 0 else columns
        if width == columns and not (view or operand.is_scattered_along(column)):
            continue

        # The columns split into panels, whose number becomes the first dimension.
        split = list(affine.access(range(1, len(work.extents) + 1)))
        split[column] = affine.Expr(((0, width), (column + 1, 1)))
        extents = [columns // width, *work.extents]
        extents[column + 1] = width
        axes = [0, *(d + 1 for d in shape.reduced), column + 1]
        sizes = tuple(extents[d] for d in axes)
        to_panels = affine.compose(tuple(split), affine.renumbering(axes, len(extents)))
        source = affine.compose(access, to_panels)
        if view is not None:
            type_ = tensor_type(sizes, element_of(value))
            panels = packed.add_argument(
                op, type_, (view[0], _seen_through(view[1], source, sizes))
            )
        else:
            panels = _copy(b, copies, loop, (value, source), sizes)
        inputs = [(x, affine.compose(how, split)) for x, how in work.inputs]
        inputs[number] = panels, affine.access(axes)
        # A sum of products, such as the tangent of one, would else transpose the others each step.
        for k, (other, how) in enumerate(work.inputs) if loop is not None else ():
            is_transposed = _is_matrix(shape, k, other) and shape.operands[k].is_scattered_along(
                column
            )
            if k != number and is_transposed and (around := _outermost_loop_without(op, other)):
                transposed = other, affine.compose(how, to_panels)
                inputs[k] = _copy(b, copies, around, transposed, sizes), affine.access(axes)
        outputs = [(type_, affine.compose(how, split)) for type_, how in work.outputs]
        with b.before(op):
            made = kernel.emit(b, replace(work, extents=extents, inputs=inputs, outputs=outputs))
        b.replace(op, walk.results(made))
        return


def _pack_in_callers(copy: ir.Operation, callee: ir.Operation, every: list[ir.Operation]) -> None:
    """Move the packing of an argument out of a function that runs each segment of a replay."""
    matrix = copy.operands[0]
    calls = [op for each in every for op in invoke.under(each) if functions.callee(op) == callee]
    if not calls or any(matrix.arg_number < op.attributes["owned"].value for op in calls):
        return
    for op in calls:
        given, around = op.operands[matrix.arg_number], [op, *walk.enclosing(op)]
        outermost = [each for each in around if not walk.is_inside(given, each)][-1]
        with Builder(around[-1].block, op.location) as b:
            with b.before(outermost):
                operands = [*walk.operands(op), b.clone(copy, {matrix: given}).result]
            with b.before(op):
                attributes = {name: op.attributes[name] for name in op.attributes}
                made = b.op(op.name, operands, walk.types(walk.results(op)), attributes)
            b.replace(op, walk.results(made))
    copy.result.replace_all_uses_with(
        functions.add_argument(callee, copy.result.type, copy.location)
    )
    copy.erase()


class PackWeights(Pass):
    """Copy a matrix that a loop multiplies by into panels, once, in front of the loop.

    Each panel is as wide as a register tile, and is read in order. Packing undoes the transpose
    of a matrix. A channels-last convolution's filters are packed too, in front of the kernel.
    The panels of a frozen argument become a further argument, which the runtime makes and keeps.
    Those of a replayed loop are made by its callers.
    """

    name = "pack-weights"
    target: str = option("cpu", "The hardware description to plan for")

    def run(self, module: ir.Operation) -> None:
        hardware, every = registry.resolve_as(Cpu, self.target), structured_functions(module)
        for function in every:
            arguments = walk.arguments(walk.body(function))
            frozen = {arguments[k]: k for k in packed.frozen(function) if 0 <= k < len(arguments)}
            copies: _Copies = {}
            with Builder(walk.body(function), function.location) as b:
                for op in kernel.kernels(walk.body(function)):
                    _pack(b, op, hardware, frozen, copies)
            for ((matrix, _), _), made in copies.items():
                for _, panels in made if matrix in arguments else ():
                    _pack_in_callers(panels.owner.operation, function, every)
