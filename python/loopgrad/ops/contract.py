"""Sums of products: einsum, which matmul, dot and outer are cases of."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from mlir import ir

from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import elementwise, reduce, scalar

Labels = Sequence[Hashable]
"""A name for each axis. Axes with the same name share an index; an extent of 1 is broadcast."""
Operand = tuple[ir.Value, Labels]
_Value = TypeVar("_Value")

_TYPICAL_EXTENT = 64
"""What an extent known only at run time counts as, when ordering products."""


def contract(b: Builder, operands: Sequence[Operand], output: Labels) -> ir.Value:
    """The product of the operands, summed over the labels that `output` lacks, in one kernel."""
    sizes: dict[Hashable, list[Index]] = {label: [] for label in output}
    for value, labels in operands:
        for label, size in zip(labels, tensor.extents(b, value), strict=True):
            sizes.setdefault(label, []).extend([] if is_(size, 1) else [size])
    shown = " and ".join(elementwise.show_shape(shape_of(value)) for value, _ in operands)
    problem = f"shapes {shown} are not aligned"
    extents = [elementwise.agree(b, found, problem) if found else 1 for found in sizes.values()]
    number = {label: d for d, label in enumerate(sizes)}

    def axis(label: Hashable, size: int | None) -> affine.Expr:
        is_broadcast = size == 1 and not is_(extents[number[label]], 1)
        return affine.Expr() if is_broadcast else affine.dim(number[label])

    inputs = [(value, tuple(map(axis, labels, shape_of(value)))) for value, labels in operands]
    reductions = len(sizes) - len(output)
    work = generic.Generic(
        extents,
        inputs,
        lambda elements, _: functools.reduce(functools.partial(scalar.multiply, b), elements),
        reduce.kind_for("add", element_of(operands[0][0])) if reductions else None,
        reductions,
    )
    return elementwise.compute(b, work)


def matmul(b: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    """NumPy's matmul, of operands that each have at least one axis."""
    sizes = tensor.extents(b, left), tensor.extents(b, right)
    shown = " and ".join(map(elementwise.show_shape, sizes))
    inner = [sizes[0][-1], sizes[1][-2:][0]]
    elementwise.agree(b, inner, f"matmul: shapes {shown} are not aligned")

    def labels(rank: int, matrix: str) -> list[Hashable]:
        return [*range(2 - rank, 0), *matrix] if rank > 1 else ["k"]

    first, second = labels(len(sizes[0]), "ik"), labels(len(sizes[1]), "kj")
    batch = range(2 - max(map(len, sizes)), 0)
    output = [*batch, *(label for label in "ij" if label in first + second)]
    return contract(b, [(left, first), (right, second)], output)


def einsum(b: Builder, operands: Sequence[Operand], output: Labels) -> ir.Value:
    """As `contract`, but two operands at a time."""
    return in_pairs(operands, output, functools.partial(contract, b), shape_of)


def in_pairs(
    operands: Sequence[tuple[_Value, Labels]],
    output: Labels,
    multiply: Callable[[Sequence[tuple[_Value, Labels]], Labels], _Value],
    shape: Callable[[_Value], Sequence[object]],
) -> _Value:
    """Contract two operands at a time, the pair with the smallest result first."""
    left = list(operands)
    while len(left) > 2:
        shapes = [(shape(value), labels) for value, labels in left]
        pairs = itertools.combinations(range(len(left)), 2)
        first, second = min(pairs, key=lambda pair: math.prod(_kept(shapes, pair, output).values()))
        labels = list(_kept(shapes, (first, second), output))
        left[first] = multiply([left[first], left[second]], labels), labels
        del left[second]
    return multiply(left, output)


def _kept(
    shapes: Sequence[tuple[Sequence[object], Labels]], pair: Sequence[int], output: Labels
) -> dict[Hashable, int]:
    """The labels of a pair that are needed after its product, with an estimate of their extents."""
    others = (labels for k, (_, labels) in enumerate(shapes) if k not in pair)
    needed = {*output, *itertools.chain(*others)}
    sizes: dict[Hashable, int] = {}
    for shape, labels in (shapes[k] for k in pair):
        for label, size in zip(labels, shape, strict=True):
            if label in needed:
                estimate = size if isinstance(size, int) else _TYPICAL_EXTENT
                sizes[label] = max(sizes.get(label, 1), estimate)
    return sizes
