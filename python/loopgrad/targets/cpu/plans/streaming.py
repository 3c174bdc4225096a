"""Recognizing a skinny product, whose time goes into reading its large factor from memory."""

from __future__ import annotations

from loopgrad.schedule.shape import KernelShape, Operand
from loopgrad.targets.cpu.target import Cpu

LONG_ROW_BYTES = 2048
# A matrix whose elements are each used no more often than this is read faster by rows than packed.
_MOST_USES = 48
_MOST_USES_OF_ANY_SIZE = 16
_LEAST_TERMS = 128
_PAGE_BYTES = 4096
_FAR_BYTES = 16 << 20  # More than this is unlikely to stay in any cache.


def large_factor(shape: KernelShape, hardware: Cpu) -> Operand | None:
    if len(shape.reduced) != 1 or shape.is_costly or shape.size(shape.reduced) < _LEAST_TERMS:
        return None
    matrix = max(filter(shape.is_inner, shape.operands), key=shape.footprint, default=None)
    if matrix is None or matrix.strides.count(1) != 1:  # A convolution's windows overlap.
        return None
    along, reuse = matrix.strides.index(1), shape.reuse(matrix)
    uses, size = shape.size(reuse), shape.footprint(matrix)
    has_long_rows = shape.size([along]) * matrix.itemsize >= LONG_ROW_BYTES
    if None in shape.extents:
        # The matrix may have any size, and streaming a small one costs little.
        is_wide = along < shape.rank and (has_long_rows or shape.extents[along] is None)
        is_skinny = 1 < uses <= _MOST_USES_OF_ANY_SIZE and all(shape.extents[d] for d in reuse)
        return matrix if shape.is_open_ended and is_wide and is_skinny else None
    # With one use, the columns are wide enough to go down, unless all rows share their cache sets.
    collides = not (matrix.strides[-1] or 1) * matrix.itemsize % _PAGE_BYTES and size > _FAR_BYTES
    is_skinny = uses <= _MOST_USES and (uses > 1 or collides)
    return matrix if has_long_rows and is_skinny and size > 2 * hardware.l2_bytes else None
