"""How much a kernel computes and how many bytes it moves, whatever its plan."""

from __future__ import annotations

from dataclasses import replace

from loopgrad.schedule.shape import KernelShape, Operand


def byte_strides(shape: KernelShape, operand: Operand) -> list[int]:
    """A dynamic stride is assumed to be that of a dense array."""
    known = [abs(s) * shape.size([d]) for d, s in enumerate(operand.strides) if s is not None]
    reach, found = max([1, *known]), []
    for d, stride in reversed(list(enumerate(operand.strides))):
        found.append(reach if stride is None else abs(stride))
        reach *= shape.size([d]) if stride is None else 1
    return [stride * operand.itemsize for stride in reversed(found)]


def distinct(shape: KernelShape) -> list[int]:
    """The operands' numbers, without those that read an earlier one's array in the same way."""
    alike = [replace(operand, offset=0) for operand in shape.operands]
    return [k for k, operand in enumerate(alike) if alike.index(operand) == k]


def flops(shape: KernelShape) -> int:
    return shape.size(shape.kept) * (shape.size(shape.reduced) * shape.inner_ops + shape.outer_ops)


def moved_bytes(shape: KernelShape) -> int:
    """What a kernel must read and write at the least."""
    total = 0
    for operand in map(shape.operands.__getitem__, distinct(shape)):
        strides = enumerate(byte_strides(shape, operand))
        reach = operand.itemsize + sum(s * (shape.size([d]) - 1) for d, s in strides)
        total += min(reach, shape.footprint(operand))
    return total
