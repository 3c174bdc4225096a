"""Tracing `lg.taylor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad import _tree
from loopgrad._programs import taylor as programs
from loopgrad.errors import CompileError
from loopgrad.frontend.outlining import form_of, outline, put_together, seeds_for, take_apart
from loopgrad.frontend.programs import traces
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import Traced, to_ir
from loopgrad.ir import functions, generic, tensor
from loopgrad.ir.taylor import Curves, Taylor
from loopgrad.ir.types import element_of, info, is_tensor, shape_of


def _ones_like(value: ir.Value) -> ir.Value:
    b = current().b
    one = b.constant(1, element_of(value))
    if not is_tensor(value):
        return one
    return tensor.cast(b, generic.fill(b, one, tensor.extents(b, value)), shape_of(value))


@traces(programs.Taylor)
def _taylor(program: programs.Taylor, args: Sequence[Any], _: dict[str, Any]) -> Any:
    (x, direction), trace, b = args, current(), current().b
    points = take_apart(form_of(x, "the point of taylor"), x)
    if not points or not all(info(value).is_float for value in points):
        raise CompileError(
            "the point of taylor must hold floating-point numbers, and nothing else",
            "pass floats such as `1.0` and float arrays, alone or in tuples, lists and dicts",
        )
    seeds = map(_ones_like, points) if direction is None else seeds_for(direction, x, "direction")
    curves = {k: [seed] for k, seed in enumerate(seeds)}
    outlined = outline(
        lambda inputs, _: trace.call(program.function, inputs, {}),
        (x,),
        role="a function that is differentiated",
        orders=program.order,
    )
    found: Curves = {}
    if program.order:
        request = Taylor(
            outlined.function, outlined.operands, curves, outlined.floats, program.order
        )
        results, found = request.emit(b)
    else:
        results = functions.inline(b, outlined.function, outlined.operands)
    value, form = outlined.rebuild(results)[0], outlined.output_form.parts[0]
    # The count of a list and the flag of an optional value are structure, which all orders share.
    numbers = {to_ir(leaf) for leaf in _tree.leaves(value) if isinstance(leaf, Traced)}

    def derivative(k: int) -> Any:
        parts = take_apart(form, value)
        for n, part in enumerate(parts):
            if n in found:
                parts[n] = found[n][k]
                if None in shape_of(part):
                    b.extents[parts[n]] = tensor.extents(b, part)
            elif part in numbers:
                parts[n] = generic.zeros_like(b, part)
        return put_together(form, value, parts)

    return trace.register([value, *map(derivative, range(program.order))])
