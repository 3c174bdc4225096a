"""Tracing `lg.taylor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.outlining import aval_of, flatten, outline, seeds_for
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.transforms import conjugation, object_arguments
from loopgrad.frontend.transforms.tangents import tangent_of
from loopgrad.ir import functions, generic, tensor
from loopgrad.ir.diff.taylor import Curves, Taylor
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.staging import taylor as programs


def _ones_like(value: ir.Value, is_imaginary: bool) -> ir.Value:
    b = current().b
    one = b.constant(0 if is_imaginary else 1, element_of(value))
    if not is_tensor(value):
        return one
    return tensor.cast(b, generic.fill(b, one, tensor.extents(b, value)), shape_of(value))


@traces(programs.Taylor)
def _taylor(program: programs.Taylor, args: Sequence[Any], _: dict[str, Any]) -> Any:
    (x, direction), trace, b = args, current(), current().b
    x, constants = object_arguments.split(x)
    points = flatten(aval := aval_of(x, "the point of taylor"), x)
    if not points or not all(info(value).is_differentiable for value in points):
        raise CompileError(
            "the point of taylor must hold floating-point numbers, and nothing else",
            "pass floats such as `1.0` and float arrays, alone or in containers and objects",
        )
    ones = map(_ones_like, points, conjugation.imaginary(aval))
    seeds = ones if direction is None else seeds_for(direction, x, "direction")
    curves = {k: [seed] for k, seed in enumerate(seeds)}
    outlined = outline(
        lambda inputs, rest: trace.call(
            program.function, [object_arguments.joined(inputs[0], rest[0])], {}
        ),
        (x,),
        (constants, object_arguments.owners_of(program.function)),
        role="a function that is differentiated",
        orders=program.order,
        may_draw=True,
        keeps_real=True,
    )
    found: Curves = {}
    if program.order:
        diff_op = Taylor(
            outlined.function, outlined.operands, curves, outlined.floats, program.order
        )
        results, found = diff_op.emit(b)
    else:
        results = functions.inline(b, outlined.function, outlined.operands)
    outlined.advance(results)
    value, aval = outlined.rebuild(results)[0], outlined.output_aval.parts[0]
    rows = ([curve[k] for curve in found.values()] for k in range(program.order))
    return trace.register([value, *(tangent_of(aval, value, row) for row in rows)])
