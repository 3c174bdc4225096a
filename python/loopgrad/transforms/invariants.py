"""Loop-invariant code motion."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, shape_of


def is_speculatable(b: Builder, op: ir.Operation) -> bool:
    """Whether the op is safe to run ahead of the checks and branches that guard it."""
    name = op.name
    if traits.is_arithmetic(name):
        return traits.is_speculatable_arithmetic(name)
    if not all(info(value).is_static for value in (*walk.operands(op), *walk.results(op))):
        return False
    if name == "linalg.generic":
        return traits.is_effect_free(op) and not traits.body_can_trap(op)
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


def _is_array_work(op: ir.Operation) -> bool:
    """Whether an op on tensors of any size is safe wherever the checks before it have been made."""
    if op.name == "linalg.generic":
        return traits.is_effect_free(op) and not traits.body_can_trap(op)
    return op.name in ("tensor.empty", *tensor.VIEWS)


def _is_sized(op: ir.Operation) -> bool:
    return any(None in shape_of(x) for x in (*walk.operands(op), *walk.results(op)))


def hoist_invariants(b: Builder, loop: ir.Operation, *, speculate: bool) -> None:
    """Hoist from a loop's first block. Without `speculate`, floats move only if that block runs.

    A derivative would multiply hoisted code's partials by zero when the loop does not run, and
    those partials can be infinite.
    """
    always_runs = loop.name == "scf.while" or bool(control.static_trips(loop))
    block = walk.body(loop)
    varying = set(walk.arguments(block))
    # Empty and filled tensors are as cheap to make as to copy, so they stay in the loop. Hoisted
    # code that reads one gets a clone of it.
    fills: dict[ir.Value, ir.Operation] = {}
    copies: dict[ir.Value, ir.Value] = {}

    def outside(value: ir.Value) -> ir.Value:
        if value in fills and value not in copies:
            for operand in walk.operands(fills[value]):
                outside(operand)
            b.clone(fills[value], copies)
        return copies.get(value, value)

    is_unchecked = always_runs  # Whether an op is certain to run, so that its size is valid.
    for op in walk.ops(block)[:-1]:
        results = walk.results(op)
        is_unchecked = is_unchecked and not traits.may_raise(op)
        if (
            op.name in control.STRUCTURED
            or not varying.isdisjoint(walk.reads(op))
            or not (
                is_speculatable(b, op) or (is_unchecked and _is_array_work(op) and _is_sized(op))
            )
            or not (always_runs or speculate or not info(results[0]).is_float)
        ):
            varying.update(results)
        elif op.name == "tensor.empty" or tensor.filler(b, results[0]) is not None:
            fills[results[0]] = op
        else:
            with b.before(loop):
                for number, operand in enumerate(walk.operands(op)):
                    op.operands[number] = outside(operand)
                b.move(op)
