"""Which tensors are worth tiling. These tests are quick, and most programs get no further."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from loopgrad.ir import tensor, walk
from loopgrad.ir.types import describe, info, is_tensor

_MOST_DEPTH = 32
KIND = "tile-reductions"
TYPICAL_EXTENT = 4096
"""The guess at a run-time extent. It is high, since stored pairs grow with its square."""


def size_of(value: ir.Value) -> int:
    return info(value).size(TYPICAL_EXTENT)


def bytes_of(value: ir.Value) -> int:
    return info(value).bytes(TYPICAL_EXTENT)


class Limits(NamedTuple):
    bytes: int = 2 << 20
    """A smaller intermediate stays in a cache anyway."""
    ratio: int = 8
    """How many times larger an intermediate must be than what it is computed from."""
    extent: int = 32
    """The shortest axis that is cut into blocks of rows."""

    def is_large(self, type_: ir.Type) -> bool:
        """One run-time extent is mostly that of a batch. Two may be those of all pairs."""
        found = describe(type_)
        if found.kind != "tensor" or len(found.shape) < 2:
            return False
        return found.bytes(TYPICAL_EXTENT if found.shape.count(None) > 1 else 1) >= self.bytes

    def expands(self, op: ir.Operation) -> bool:
        """Whether a generic makes a large tensor from much smaller ones."""
        if not self.is_large(op.result.type):
            return False
        sizes = [size_of(x) for x in walk.operands(op)[:-1] if is_tensor(x)]
        return bool(sizes) and self.ratio * max(sizes) <= size_of(op.result)

    def applies_to(self, function: ir.Operation) -> bool:
        if not any(map(self.is_large, walk.types_under(function))):
            return False
        return any(map(self.expands, walk.find(walk.body(function), "linalg.generic")))


FORCED = Limits(bytes=256, ratio=2, extent=2)
"""With these, a test can tile small arrays."""


def unreshaped(value: ir.Value) -> ir.Value:
    while (op := walk.definer(value)) is not None and op.name in tensor.RESHAPES:
        value = op.operands[0]
    return value


class Expanded:
    """The large tensors that come from much smaller ones. It is a first guess at intermediates."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._known: dict[ir.Value, bool] = {}

    def __contains__(self, value: ir.Value) -> bool:
        return self._holds(value, _MOST_DEPTH)

    def _holds(self, value: ir.Value, depth: int) -> bool:
        op = walk.definer(value := unreshaped(value))
        if op is None or not depth or not self.limits.is_large(value.type):
            return False
        if op.name == "tensor.extract_slice":
            return self._holds(op.operands[0], depth - 1)
        if op.name == "linalg.generic" and value not in self._known:
            sources = (self._holds(x, depth - 1) for x in walk.operands(op)[:-1])
            self._known[value] = self.limits.expands(op) or any(sources)
        return self._known.get(value, False)
