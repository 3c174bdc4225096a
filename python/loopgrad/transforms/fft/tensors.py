"""Kernels and views on complex tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir
from numpy.typing import NDArray

from loopgrad.ir import affine, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of
from loopgrad.transforms.fft.butterflies import Complex

Source = tuple[Complex, affine.Access]


def _paired(parts: Sequence[ir.Value]) -> list[Complex]:
    return list(map(Complex, parts[::2], parts[1::2]))


def compute(
    b: Builder,
    extents: Sequence[Index],
    sources: Sequence[Source],
    body: Callable[..., Sequence[Complex]],
    reductions: int = 0,
) -> list[Complex]:
    """As `kernel.compute`, on complex numbers."""
    inputs = [(part, access) for x, access in sources for part in x]

    def in_parts(*parts: ir.Value) -> list[ir.Value]:
        return [part for y in body(*_paired(parts)) for part in y]

    return _paired(kernel.compute(b, extents, inputs, in_parts, reductions))


def table(b: Builder, data: NDArray[Any], like: Complex) -> Complex:
    dtype = element_of(like.re).numpy
    return Complex(b.array(data.real.astype(dtype)), b.array(data.imag.astype(dtype)))


def empty(b: Builder, extents: Sequence[Index], like: Complex) -> Complex:
    return Complex(*(tensor.empty(b, extents, element_of(part)) for part in like))


def zeros(b: Builder, extents: Sequence[Index], like: ir.Value) -> ir.Value:
    return kernel.compute(b, extents, [], lambda: [b.constant(0, element_of(like))])[0]


def reshape(b: Builder, x: Complex, extents: Sequence[Index]) -> Complex:
    return Complex(*(tensor.reshape(b, part, extents) for part in x))


def insert(b: Builder, x: Complex, target: Complex, place: tensor.Range) -> Complex:
    """`target`, with `x` at a place along axis 1."""
    window = tensor.replace_axis(tensor.whole(tensor.extents(b, target.re)), 1, place)
    pairs = zip(x, target, strict=True)
    return Complex(*(tensor.insert_slice(b, part, whole, window) for part, whole in pairs))


def padded(b: Builder, x: Complex, length: int) -> Complex:
    """A tensor of rank 3, with zeros at the end of axis 1."""
    outer, size, inner = tensor.extents(b, x.re)
    rest = [outer, b.index.sub(length, size), inner]
    found = insert(b, x, empty(b, [outer, length, inner], x), tensor.Range(0, size))
    blank = Complex(*(zeros(b, rest, part) for part in x))
    return insert(b, blank, found, tensor.Range(size, rest[1]))
