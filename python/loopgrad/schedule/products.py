"""Seeing a kernel as a matrix product, whatever its body is."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from loopgrad.schedule.shape import KernelShape

_LEAST_EXTENT, _LEAST_POINTS = 8, 16**3


class Product(NamedTuple):
    """Two inputs, and the dimensions: `m` indexes only the left, `n` the right, and `k` both."""

    left: int
    right: int
    m: int
    n: int
    k: int


def _roles(shape: KernelShape, left: int, right: int) -> Product | None:
    def longest(among: range, *moves: bool) -> int | None:
        pair = shape.operands[left], shape.operands[right]
        found = [d for d in among if tuple(x.moves_along(d) for x in pair) == moves]
        return max(reversed(found), key=lambda d: shape.size([d]), default=None)

    m, n = longest(shape.kept, True, False), longest(shape.kept, False, True)
    k = longest(shape.reduced, True, True)
    if m is None or n is None or k is None:
        return None
    return Product(left, right, m, n, k) if m < n else Product(right, left, n, m, k)


def plain_product(shape: KernelShape) -> Product | None:
    """The kernel as a matrix product, if its terms are plain products that a matrix unit adds."""
    return _roles(shape, *shape.product[:2]) if shape.product else None


def any_product(shape: KernelShape) -> Product | None:
    """The kernel as a matrix product, if it reuses two inputs as one does."""
    inputs = [k for k, operand in enumerate(shape.operands) if not operand.is_output]
    found = (_roles(shape, *pair) for pair in itertools.combinations(inputs, 2))
    return plain_product(shape) or next(filter(None, found), None)


def suits_matrix_unit(shape: KernelShape, product: Product) -> bool:
    """Whether padding to a matrix unit's 16 x 16 x 16 leaves enough of the work useful."""
    is_fixed = all(shape.extents[d] for d in shape.reduced if d != product.k)
    is_thick = min(shape.size([d]) for d in product[2:]) >= _LEAST_EXTENT
    return is_fixed and is_thick and shape.size(product[2:]) >= _LEAST_POINTS


def contiguous_dimensions(shape: KernelShape) -> list[int]:
    """The dimensions of more than one position, by how many bytes are contiguous along each."""

    def weight(d: int) -> tuple[int, int]:
        along = (x for x in shape.operands if x.strides[d] in (1, -1))
        return sum(shape.footprint(x) + x.is_output for x in along), d

    return sorted((d for d, n in enumerate(shape.extents) if n != 1), key=weight, reverse=True)
