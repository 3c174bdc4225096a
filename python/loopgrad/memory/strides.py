"""Which arguments are better used in the caller's layout than copied into C order."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.ir import control, packed, tensor, walk
from loopgrad.ir.index import static
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import Shape, info, is_tensor
from loopgrad.runtime.ports import LARGE_BYTES

_UNKNOWN = 16  # The guess at a trip count or an extent that only the run knows.
_MAX_SWEEPS = 4  # Over all of an argument. With more, a copy into C order pays for itself.
_SMALL_PART = 1 / 64


def _repeats(op: ir.Operation) -> int:
    trips = (control.static_trips(x) for x in walk.enclosing(op) if x.name in control.LOOPS)
    return math.prod(_UNKNOWN if n is None else n for n in trips)


def _accesses(value: ir.Value, versions: dict[ir.Value, int], unknown: int) -> int:
    """Estimate the reads and writes of a tensor's elements. Later versions are not counted."""
    total = 0
    for op, number in walk.uses(value):
        if op.name == "tensor.extract_slice":
            total += _accesses(op.result, versions, unknown)
        elif op.name == "sched.kernel":
            extents = static(kernel.parse(op).extents)
            total += _repeats(op) * math.prod(unknown if n is None else n for n in extents)
        elif op.name == "tensor.insert_slice" and op.result in versions and number == 1:
            total += _repeats(op) * info(op.operands[0]).size(unknown=unknown)
        elif op.name in ("tensor.extract", "tensor.insert"):
            is_copied = op.name == "tensor.insert" and op.result not in versions
            total += _repeats(op) * (info(value).size(unknown=unknown) if is_copied else 1)
        elif not (value in versions and op.name.startswith(("scf.", "func."))):
            total += _repeats(op) * info(value).size(unknown=unknown)
    return total


def _sweeps(function: ir.Operation, number: int, versions: dict[ir.Value, int], n: int) -> float:
    """The accesses per element of an argument, taking each dynamic extent to be `n`."""
    argument = walk.body(function).arguments[number]
    own = [value for value, owner in versions.items() if owner == number] or [argument]
    if any(op.name in tensor.RESHAPES for value in own for op, _ in walk.uses(value)):
        return math.inf  # That needs C order.
    return sum(_accesses(value, versions, n) for value in own) / info(argument).size()


def lightly_used(
    function: ir.Operation, versions: dict[ir.Value, int], copied: set[int]
) -> list[int]:
    """The large arguments that are used too little to repay a copy, and are not `copied` anyway."""
    excluded, arguments = copied.union(packed.frozen(function)), walk.arguments(walk.body(function))
    return [
        number
        for number, value in enumerate(arguments[: len(arguments) - len(packed.packings(function))])
        if is_tensor(value) and info(value).is_static and info(value).bytes() >= LARGE_BYTES
        if number not in excluded and _sweeps(function, number, versions, _UNKNOWN) <= _MAX_SWEEPS
    ]


def is_worth(
    function: ir.Operation, number: int, versions: dict[ir.Value, int], strides: Shape
) -> bool:
    """Whether to use a lightly used argument in place, when it has these strides.

    Kernels are slow on strides that only the run knows, so they must touch a small part of it.
    """
    size = info(walk.body(function).arguments[number]).size()
    return None not in strides or _sweeps(function, number, versions, size) <= _SMALL_PART
