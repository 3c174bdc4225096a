"""Cheap scalar code for subscripts that are read from arrays, as in a sparse product."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, traits, walk
from loopgrad.ir.index import Index
from loopgrad.ir.types import info
from loopgrad.targets.cpu.lowering import abi, pointers

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_LESS, _BELOW = 2, 6  # arith's predicates slt and ult.
_PREFETCHED_BYTES = 2048


def _comparison(value: ir.Value, predicate: int) -> list[ir.Value]:
    """The two sides, if a value is a comparison of integers with this predicate."""
    op = walk.definer(value, "arith.cmpi")
    return walk.operands(op) if op and op.attributes["predicate"].value == predicate else []


def _is_loaded(index: ir.Value, depth: int = 4) -> bool:
    op = walk.definer(index)
    if op is None or op.name == "memref.load":
        return op is not None
    is_plain = depth > 0 and traits.is_arithmetic(op.name)
    return is_plain and any(_is_loaded(x, depth - 1) for x in walk.operands(op))


def _wrapped(op: ir.Operation | None) -> list[ir.Value]:
    """The index and the extent, if an op is `index + extent if index < 0 else index`."""
    if op is None or op.name != "arith.select":
        return []
    sign, moved, index = walk.operands(op)
    test, addition = _comparison(sign, _LESS), walk.definer(moved, "arith.addi")
    if test[:1] != [index] or walk.constant(test[1]) != 0 or addition is None:
        return []
    return walk.operands(addition) if addition.operands[0] == index else []


def wrap_and_check(f: FunctionLowering, op: ir.Operation) -> ir.Operation | None:
    """Lower the wrapping of a loaded index together with its bounds check, if that comes next.

    The usual index then costs one comparison. Returns the check's comparison, which is now known to
    hold. For any other op, this does nothing.
    """
    if not (parts := _wrapped(op)) or not _is_loaded(parts[0]):
        return None
    code = walk.ops(op.block)
    later = code[code.index(op) + 1 :]
    check = next(x for x in later if not (traits.is_arithmetic(x.name) or x.name == "memref.load"))
    if check.name != "cf.assert" or _comparison(check.operands[0], _BELOW) != [op.result, parts[1]]:
        return None
    b, bound = f.b, check.operands[0].owner.operation
    index, extent = map(f.scalar, parts)

    def as_written() -> list[ir.Value]:
        for each in (op, bound, check):
            f.lower(each)
        return [f.scalar(op.result)]

    is_inside = b.compare("ult", index, b.arith("maxsi", extent, 0))
    (found,) = control.branch(b, abi.rarely(b, b.negate(is_inside)), as_written, lambda: [index])
    f.define(op.result, found)
    f.define(bound.result, b.constant(True, BOOL))
    return bound


def _shift(index: ir.Value, loop: ir.Operation) -> list[ir.Value] | None:
    """What an index adds to a loop's counter, before it is wrapped. None if it is no such sum."""
    index = (_wrapped(walk.definer(index)) or [index])[0]
    addition = walk.definer(index, "arith.addi")
    terms = [index] if addition is None else walk.operands(addition)
    fixed = [x for x in terms if not walk.is_inside(x, loop)]
    return fixed if [x for x in terms if x not in fixed] == [walk.body(loop).arguments[0]] else None


def _streams(loop: ir.Operation) -> dict[ir.Value, list[ir.Value]]:
    """The arrays that every iteration reads along their last axis, with the `_shift` of each."""
    found = {}
    for op in walk.ops(walk.body(loop)):
        if op.name == "memref.load" and len(op.operands) > 1:
            array, *_, index = walk.operands(op)
            if (shift := _shift(index, loop)) is not None and not walk.is_inside(array, loop):
                found[array] = shift
    return found


def is_segment(loop: ir.Operation) -> bool:
    """Whether a loop reads along an array, between bounds that are read from another.

    It is likely to be short, and cannot be longer than that array allows.
    """
    return any(map(_is_loaded, control.controls(loop))) and bool(_streams(loop))


def prefetch_segments(f: FunctionLowering, loop: ir.Operation, counter: Index) -> None:
    """In the body of a segment's loop, prefetch the segments that follow it in large vectors.

    Each segment ends with a mispredicted branch, so the processor never gets far ahead by itself.
    """
    b, cached = f.b, f.library.hardware.l2_bytes
    for value, shift in _streams(loop).items():
        described, array = info(value), f.arrays[value]
        if len(described.shape) == 1 and described.bytes(unknown=cached) >= cached:
            ahead = _PREFETCHED_BYTES // array.element.itemsize
            index = b.index.sum([*map(f.index, shift), counter, ahead])
            offset = b.index.mul(index, array.strides[0], exact=False)
            pointers.prefetch(b, pointers.advance(b, array.pointer, offset, array.element))
