"""`vmap` of a function that draws from a generator made outside it: a loop over the batch."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.outlining import Outlined
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import control, functions, tensor
from loopgrad.ir.types import describe, is_tensor, shape_of
from loopgrad.ops import layout


def _place(stack: ir.Value, number: ir.Value) -> tensor.Window:
    return tensor.Range(number), *tensor.whole(tensor.extents(current().b, stack)[1:])


def emit(outlined: Outlined, stacks: Sequence[ir.Value], shared: Sequence[int]) -> list[ir.Value]:
    """The stacked results. Each batch element draws after the one before it, as in Python."""
    b, count = current().b, len(outlined.threaded)
    types = [describe(each) for each in outlined.types[:-count]]
    if shared or not all(each.is_static for each in types):
        raise CompileError(
            "a mapped function that draws from a random generator made outside it must give "
            "results of fixed shapes, each with an axis in `out_axes`",
            "map over seeds, and make a generator from each with `np.random.default_rng(seed)`",
        )
    captured = outlined.operands[outlined.count :]
    size = tensor.extents(b, stacks[0])[0]

    def step(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        elements = [layout.read(b, stack, _place(stack, number)) for stack in stacks]
        operands = [*elements, *carried[-count:], *captured[count:]]
        found = functions.inline(b, outlined.function, operands)
        parts = [tensor.extract(b, x, []) if is_tensor(x) and not shape_of(x) else x for x in found]
        pairs = zip(carried[:-count], parts, strict=False)
        return [
            *(layout.write(b, x, _place(x, number), part) for x, part in pairs),
            *found[-count:],
        ]

    blanks = [tensor.empty(b, [size, *each.shape], each.element) for each in types]
    results = control.loop(b, (0, size, 1), [*blanks, *captured[:count]], step)
    outlined.advance(results)
    return results[:-count]
