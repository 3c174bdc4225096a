"""The three kinds of `diff.fft`, each by a complex transform of a tensor of rank 3.

A real signal of even length is a complex one of half that length, whose parts are its even and odd
elements. One pass over the spectrum then takes the two apart.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mlir import ir

from loopgrad.ir import affine, tensor
from loopgrad.ir.affine import Expr, dim
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff.fft import Fft
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of
from loopgrad.transforms.fft import algorithms, tensors
from loopgrad.transforms.fft.butterflies import Complex, add, multiply, roots, scale


def _row(number: int) -> affine.Access:
    """For a kernel over the outer and the inner axis."""
    return dim(0), Expr((), number), dim(1)


def _rows(first: int, step: int = 1) -> affine.Access:
    return dim(0), Expr(((1, step),), first), dim(2)


def _untangled(b: Builder, z: Complex, half: int, target: Complex, *, transposed: bool) -> Complex:
    """`target`, with each row from 1 below `half` made from that of `z` and its mirror image."""
    if half == 1:
        return target
    outer, _, inner = tensor.extents(b, z.re)
    factors = -0.5j * roots(np.arange(1, half), 2 * half)
    twiddles = tensors.table(b, factors.conj() if transposed else factors, z)

    def body(x: Complex, y: Complex, twiddle: Complex) -> list[Complex]:
        even = Complex(b.arith("addf", x.re, y.re), b.arith("subf", x.im, y.im))
        odd = Complex(b.arith("subf", x.re, y.re), b.arith("addf", x.im, y.im))
        return [add(b, scale(b, even, 0.5), multiply(b, odd, twiddle))]

    sources = [(z, _rows(1)), (z, _rows(half - 1, -1)), (twiddles, affine.access([1]))]
    (found,) = tensors.compute(b, [outer, half - 1, inner], sources, body)
    return tensors.insert(b, found, target, tensor.Range(1, half - 1))


def _sum_and_difference(b: Builder, x: ir.Value, y: ir.Value) -> list[ir.Value]:
    return [b.arith("addf", x, y), b.arith("subf", x, y)]


def _forward_even(b: Builder, x: ir.Value, half: int) -> Complex:
    outer, _, inner = tensor.extents(b, x)
    pairs = tensor.reshape(b, x, [outer, half, 2, inner]), affine.access([1, 2, 0, 3])
    (both,) = kernel.compute(b, [2, outer, half, inner], [pairs], lambda y: [y])
    whole = tensor.whole([outer, half, inner])
    parts = (tensor.extract_slice(b, both, (tensor.Range(k), *whole)) for k in range(2))
    z = algorithms.forward(b, Complex(*parts))
    found = _untangled(b, z, half, tensors.empty(b, [outer, half + 1, inner], z), transposed=False)

    def ends(first: Complex) -> list[Complex]:
        return [Complex(y, b.like(0, y)) for y in _sum_and_difference(b, *first)]

    first, last = tensors.compute(b, [outer, inner], [(z, _row(0))], ends)
    found = tensors.insert(b, first, found, tensor.Range(0))
    return tensors.insert(b, last, found, tensor.Range(half))


def _backward_even(b: Builder, y: Complex, half: int) -> ir.Value:
    outer, _, inner = tensor.extents(b, y.re)
    z = _untangled(b, y, half, tensors.empty(b, [outer, half, inner], y), transposed=True)
    ends = [(y.re, _row(0)), (y.re, _row(half))]
    first = kernel.compute(b, [outer, inner], ends, lambda *xs: _sum_and_difference(b, *xs))
    z = algorithms.backward(b, tensors.insert(b, Complex(*first), z, tensor.Range(0)))
    found = tensor.empty(b, [outer, half, 2, inner], element_of(y.re))
    (z,) = tensors.compute(b, [outer, half, inner], [(z, affine.identity(3))], lambda x: [x])
    for k, part in enumerate(z):
        window = tensor.replace_axis(tensor.whole([outer, half, 2, inner]), 2, tensor.Range(k))
        found = tensor.insert_slice(b, part, found, window)
    return tensor.reshape(b, found, [outer, 2 * half, inner])


def _with_real_mean(b: Builder, y: Complex, count: int) -> Complex:
    """The first rows of a spectrum, with an imaginary part of exactly zero in the first."""
    outer, _, inner = tensor.extents(b, y.re)
    (y,) = tensors.compute(b, [outer, count, inner], [(y, affine.identity(3))], lambda x: [x])
    window = tensor.Range(0, outer), tensor.Range(0), tensor.Range(0, inner)
    return y._replace(
        im=tensor.insert_slice(b, tensors.zeros(b, [outer, inner], y.im), y.im, window)
    )


def transform(b: Builder, work: Fft, parts: Sequence[ir.Value]) -> Sequence[ir.Value]:
    assert work.length is not None
    half, is_odd = divmod(work.length, 2)
    if work.inputs == 1 and is_odd:
        z = Complex(parts[0], tensors.zeros(b, tensor.extents(b, parts[0]), parts[0]))
        return _with_real_mean(b, algorithms.forward(b, z), half + 1)
    if work.inputs == 1:
        return _forward_even(b, parts[0], half)
    if work.results == 1 and is_odd:
        z = tensors.padded(b, _with_real_mean(b, Complex(*parts), half + 1), work.length)
        return [algorithms.backward(b, z).re]
    if work.results == 1:
        return [_backward_even(b, Complex(*parts), half)]
    return algorithms.forward(b, Complex(*parts))
