"""Repacking, once and outside a loop, the matrices that its products read in every iteration."""

from __future__ import annotations

from dataclasses import replace

from mlir import ir

from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.ir import affine, control, kernel, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option
from loopgrad.ir.types import element_of, info, tensor_type
from loopgrad.plans.shape import shape_of_kernel
from loopgrad.schedule.defaults import panel_vectors


def _outermost_loop_without(op: ir.Operation, value: ir.Value) -> ir.Operation | None:
    found = None
    for outer in walk.enclosing(op):
        if walk.is_inside(value, outer) or outer.name == "scf.if":
            break
        found = outer if outer.name in control.LOOPS else found
    return found


def _pack(b: Builder, op: ir.Operation, hardware: Hardware) -> None:
    work = kernel.parse(op)
    if not (work.reductions and work.rank and len(op.results)) or work.uses_positions:
        return
    shape, column = shape_of_kernel(work, walk.results(op)), work.rank - 1
    if None in shape.extents or work.plan is not None:
        return
    columns, lanes = shape.size([column]), hardware.vector_bytes // shape.itemsize
    for number, (value, access) in enumerate(work.inputs):
        operand, loop = shape.operands[number], _outermost_loop_without(op, value)
        moving = [d for d in range(len(work.extents)) if operand.moves_along(d)]
        is_matrix = (
            column in moving and shape.is_inner(operand) and len(moving) == 1 + work.reductions
        )
        repeats = shape.footprint(operand) > info(value).bytes()
        if loop is None or not is_matrix or moving[0] != column or repeats or 2 * columns <= lanes:
            continue
        width = lanes * panel_vectors(hardware, shape.size(range(column)))
        large = shape.footprint(operand) > hardware.l1_bytes
        width = width if large and columns % width == 0 else columns
        if width == columns and not operand.is_scattered_along(column):
            continue

        # The columns split into panels, whose number becomes the first dimension.
        split = list(affine.access(range(1, len(work.extents) + 1)))
        split[column] = affine.Expr(((0, width), (column + 1, 1)))
        extents = [columns // width, *work.extents]
        extents[column + 1] = width
        axes = [0, *(d + 1 for d in shape.reduced), column + 1]
        sizes = tuple(extents[d] for d in axes)
        source = affine.compose(
            affine.compose(access, split), affine.renumbering(axes, len(extents))
        )
        with b.before(loop):
            target = tensor_type(sizes, element_of(value)), affine.identity(len(axes))
            packed = kernel.copy(b, sizes, (value, source), target).result
        inputs = [(x, affine.compose(how, split)) for x, how in work.inputs]
        inputs[number] = packed, affine.access(axes)
        outputs = [(type_, affine.compose(how, split)) for type_, how in work.outputs]
        with b.before(op):
            made = kernel.emit(b, replace(work, extents=extents, inputs=inputs, outputs=outputs))
        b.replace(op, walk.results(made))
        return


class PackWeights(Pass):
    """Copy a matrix that a loop multiplies by into panels, once, in front of the loop.

    Each panel is as wide as a register tile, and is read in order. A transposed matrix is turned.
    """

    name = "pack-weights"
    target: str = option("cpu", "The hardware description to plan for")

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        hardware = detect.resolve_as(Hardware, self.target)
        for op in kernel.kernels(walk.body(function)):
            _pack(b, op, hardware)
