"""Moving work out of the loops that it does not depend on."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, shape_of


def can_run_early(b: Builder, op: ir.Operation) -> bool:
    """Whether the operation is safe without the checks that come before it."""
    name = op.name
    if traits.is_arithmetic(name):
        return name not in traits.TRAPPING
    if not all(info(value).is_static for value in (*walk.operands(op), *walk.results(op))):
        return False
    if name == "linalg.generic":
        return traits.is_pure(op) and traits.body_names(op).isdisjoint(
            {"tensor.extract", *traits.TRAPPING}
        )
    if name == "tensor.extract":
        source, *indices = walk.operands(op)
        window = tuple(map(tensor.Range, indices))
    elif name == "tensor.extract_slice":
        source, window = op.operands[0], tensor.window_of(op)
    else:
        return name in tensor.RESHAPES or name == "tensor.empty"
    return all(
        isinstance(start := b.index.fold(part.start), int)
        and isinstance(part.step, int)
        and 0 <= start < (size or 0)
        for part, size in zip(window, shape_of(source), strict=True)
    )


def hoist_invariants(b: Builder, loop: ir.Operation, *, speculate: bool) -> None:
    """Hoist from a loop's first block. Without `speculate`, only if that certainly runs.

    A derivative would multiply hoisted code's partials by zero when the loop does not run, and
    those can be infinite.
    """
    certain = loop.name == "scf.while" or bool(control.static_trips(loop))
    block = walk.body(loop)
    varying = set(walk.arguments(block))
    # These are as cheap to make as to copy, so they stay. Hoisted code gets its own.
    blanks: dict[ir.Value, ir.Operation] = {}
    copies: dict[ir.Value, ir.Value] = {}

    def outside(value: ir.Value) -> ir.Value:
        if value in blanks and value not in copies:
            for operand in walk.operands(blanks[value]):
                outside(operand)
            b.clone(blanks[value], copies)
        return copies.get(value, value)

    for op in walk.ops(block)[:-1]:
        results = walk.results(op)
        if (
            op.name in control.STRUCTURED
            or not varying.isdisjoint(walk.reads(op))
            or not can_run_early(b, op)
            or not (certain or speculate or not info(results[0]).is_float)
        ):
            varying.update(results)
        elif op.name == "tensor.empty" or tensor.filler(b, results[0]) is not None:
            blanks[results[0]] = op
        else:
            with b.before(loop):
                for number, operand in enumerate(walk.operands(op)):
                    op.operands[number] = outside(operand)
                b.move(op)
