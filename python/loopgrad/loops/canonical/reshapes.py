"""Carrying an array in the shape that a loop writes it in, as through `flat = a.ravel()`."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, is_tensor, shape_of

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")


def _source(value: ir.Value) -> ir.Value:
    """The tensor that a value is a reshape of, or else the value."""
    while (op := walk.definer(value)) is not None and op.name in _RESHAPES:
        value = op.operands[0]
    return value


def reshaped(loop: ir.Operation) -> int | None:
    """A carried tensor that each iteration reshapes, inserts into and reshapes back."""
    for k, last in enumerate(walk.operands(walk.terminator(walk.body(loop)))):
        if is_tensor(last) and (inner := _source(last)) != last:
            maker, carried = walk.definer(inner), walk.body(loop).arguments[k + 1]
            is_written = maker is not None and maker.name in (*tensor.INSERTIONS, "scf.for")
            is_static = info(last).is_static and info(inner).is_static
            if is_written and is_static and walk.is_inside(inner, loop):
                if all(user.name in _RESHAPES for user, _ in walk.uses(carried)):
                    return k
    return None


def carry_reshaped(b: Builder, loop: ir.Operation, number: int) -> None:
    block = walk.body(loop)
    carried, end = block.arguments[number + 1], walk.terminator(block)
    inner, inits = _source(end.operands[number]), walk.operands(loop)[3:]
    reshapes = walk.find(block, *_RESHAPES)
    flat = block.add_argument(inner.type, loop.location)
    with b.after(flat):
        carried.replace_all_uses_with(tensor.reshape(b, flat, shape_of(carried)))
    for op in reshapes:
        if (source := _source(op.result)).type == op.result.type and info(source).is_static:
            op.result.replace_all_uses_with(source)
    end.operands[number] = carried
    with b.before(loop):
        first = tensor.reshape(b, inits[number], shape_of(inner))
    loop, (last,) = control.extend(b, loop, [first], [[inner]])
    with b.after(last):
        loop.results[number].replace_all_uses_with(tensor.reshape(b, last, shape_of(carried)))
