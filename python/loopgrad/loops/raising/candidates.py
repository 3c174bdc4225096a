"""Quick tests that rule out most loops, such as those over time, before any is evaluated."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.ir import control, generic, traits, walk
from loopgrad.ir.types import info, is_tensor, shape_of

_LARGE_ARRAY = 4096
"""A loop whose body works on arrays of this size has vectors and threads already."""
_PASSIVE = ("scf.yield", "arith.select", "arith.cmpf", "arith.cmpi", "tensor.dim")
_UPDATES = ("arith.subf", "arith.extf", "scf.for", *generic.KINDS)


def _may_reduce(argument: ir.Value) -> bool:
    """Whether a carried float is used only as a sum's, a maximum's or a last value's would be."""
    users = [user for user, _ in walk.uses(argument) if user.name not in _PASSIVE]
    direct = [user for user in users if user.block == argument.owner]
    return len(direct) <= 1 and all(user.name in _UPDATES for user in users)


def _may_be_raised(argument: ir.Value) -> bool:
    if not is_tensor(argument):
        return not info(argument).is_float or _may_reduce(argument)
    uses = [(user, k) for user, k in walk.uses(argument) if user.name not in _PASSIVE]
    for user, number in uses:
        if user.name == "scf.for" and any(user in walk.enclosing(other) for other, _ in uses):
            return False  # The inner loop makes the next state from this one.
        if user.name == "linalg.generic":
            if generic.reduced_dimensions(user) and number < len(user.operands) - 1:
                return False  # It is reduced, as the state of `h = w @ h` is.
            if len(uses) > 1 or not _may_reduce(walk.body(user).arguments[number]):
                return False
    return True


def _largest_array(loop: ir.Operation, *, own: bool = False) -> int:
    """The most elements of an array that the body computes with, or of one of its `own`."""
    values = (x for op in walk.find(walk.body(loop), "linalg.generic") for x in walk.operands(op))
    return max((info(x).size(64) for x in values if not own or _is_own(x, loop)), default=0)


def _is_own(value: ir.Value, loop: ir.Operation) -> bool:
    """A matrix that all iterations multiply by is not: raised, they are one product."""
    return len(shape_of(value)) != 2 or walk.is_inside(value, loop)


def _range(value: ir.Value, depth: int = 6) -> tuple[float, float]:
    """Bounds on an index, from constants and from the loops around it."""
    op, known = walk.definer(value), walk.constant(value)
    if known is not None:
        return known, known
    if depth and op is None and not value.arg_number:
        if (loop := value.owner.owner.operation).name == "scf.for":
            lower, upper = (_range(x, depth - 1) for x in control.controls(loop)[:2])
            return lower[0], upper[1] - 1
    if depth and op is not None and op.name in ("arith.addi", "arith.subi", "arith.maxsi"):
        (low, high), (least, most) = (_range(x, depth - 1) for x in walk.operands(op))
        if op.name == "arith.maxsi":
            return max(low, least), max(high, most)
        return (low + least, high + most) if op.name == "arith.addi" else (low - most, high - least)
    return -math.inf, math.inf


def _most_points(loop: ir.Operation, enough: int) -> float:
    trips = _range(loop.operands[1])[1] - _range(loop.operands[0])[0]
    if trips >= enough:
        return enough
    inner = (_most_points(x, enough) for x in walk.find(walk.body(loop), "scf.for"))
    # A generic can have more points than any of its operands has elements.
    return trips * max(1, _largest_array(loop) ** 2, *inner)


def obstacle(loop: ir.Operation, least: int) -> str | None:
    """Why a loop cannot be raised, if that is plain to see."""
    body = walk.body(loop)
    for op in walk.find(body, "scf.while", "diff", "func", "memref"):
        if op.name not in ("diff.stop_gradient", *traits.CHECKS):
            return (
                "it holds a loop that can end early"
                if op.name == "scf.while"
                else "it holds a call"
            )
    if not all(map(_may_be_raised, walk.arguments(body)[1:])):
        return "an iteration uses what an earlier one computed"
    if _largest_array(loop, own=True) >= _LARGE_ARRAY:
        return "its body works on whole arrays already"
    return "it is too short to gain from vectors" if _most_points(loop, least) < least else None
