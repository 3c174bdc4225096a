"""The forward transform of a complex tensor of rank 3, along its middle axis.

Each *column* (a position along the last axis) is transformed alike, so a kernel's vectors run along
the rows, and no butterfly moves data between lanes. Where the rows are short, a transposition makes
them long.
"""

from __future__ import annotations

import numpy as np

from loopgrad.ir import affine, tensor
from loopgrad.ir.affine import Expr, dim
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of
from loopgrad.transforms.fft import factoring, tensors
from loopgrad.transforms.fft.butterflies import Complex, butterfly, multiply, roots

_VECTOR_BYTES = 64
_TYPICAL_EXTENT = 64  # The guess at an extent that is known only at run time.
_LARGEST_MATRIX = 64  # Up to this prime, a product with the whole matrix beats a convolution.


def _shape(b: Builder, x: Complex) -> tuple[Index, int, Index]:
    outer, n, inner = tensor.extents(b, x.re)
    assert isinstance(n, int)
    return outer, n, inner


def _typical(extent: Index) -> int:
    return extent if isinstance(extent, int) else _TYPICAL_EXTENT


def _lanes(x: Complex) -> int:
    return _VECTOR_BYTES // element_of(x.re).itemsize


def _stockham_pass(b: Builder, x: Complex, done: int, radix: int) -> Complex:
    """Join the transforms of length `done` of each `radix` subsequences into one."""
    outer, n, inner = _shape(b, x)
    row = b.index.mul(n // (done * radix), inner)
    x = tensors.reshape(b, x, [outer, done, radix, row])
    sources: list[tensors.Source] = [
        (x, (dim(0), dim(1), Expr((), j), dim(2))) for j in range(radix)
    ]
    if done > 1:
        twiddles = tensors.table(b, roots(np.outer(range(1, radix), range(done)), done * radix), x)
        sources += [(twiddles, (Expr((), j), dim(1))) for j in range(radix - 1)]

    def body(*given: Complex) -> list[Complex]:
        xs = list(given[:radix])
        for j, twiddle in enumerate(given[radix:], 1):
            xs[j] = multiply(b, xs[j], twiddle)
        return butterfly(b, xs)

    found = tensors.empty(b, [outer, radix, done, row], x)
    for k, part in enumerate(tensors.compute(b, [outer, done, row], sources, body)):
        found = tensors.insert(b, part, found, tensor.Range(k))
    return tensors.reshape(b, found, [outer, n, inner])


def _in_passes(b: Builder, x: Complex) -> Complex:
    done = 1
    for radix in factoring.radices(_shape(b, x)[1]):
        x = _stockham_pass(b, x, done, radix)
        done *= radix
    return x


def _four_step(b: Builder, x: Complex, first: int) -> Complex:
    """Transform a matrix of `first` rows, transpose it with twiddle factors, and transform that."""
    (outer, n, inner), ix = _shape(b, x), b.index
    second = n // first
    x = forward(b, tensors.reshape(b, x, [outer, first, ix.mul(second, inner)]), may_split=False)
    twiddles = tensors.table(b, roots(np.outer(range(second), range(first)), n), x)
    sources = [
        (tensors.reshape(b, x, [outer, first, second, inner]), affine.access([0, 2, 1, 3])),
        (twiddles, affine.access([1, 2])),
    ]
    (x,) = tensors.compute(
        b, [outer, second, first, inner], sources, lambda *xs: [multiply(b, *xs)]
    )
    x = forward(b, tensors.reshape(b, x, [outer, second, ix.mul(first, inner)]), may_split=False)
    return tensors.reshape(b, x, [outer, n, inner])


def _transposed(b: Builder, x: Complex) -> Complex:
    """With the first two axes swapped."""
    first, second, inner = tensor.extents(b, x.re)
    sources = [(x, affine.access([1, 0, 2]))]
    return tensors.compute(b, [second, first, inner], sources, lambda z: [z])[0]


def _rows_as_columns(b: Builder, x: Complex) -> Complex:
    outer, n, inner = _shape(b, x)
    x = _in_passes(b, tensors.reshape(b, _transposed(b, x), [1, n, b.index.mul(outer, inner)]))
    return _transposed(b, tensors.reshape(b, x, [n, outer, inner]))


def _by_matrix(b: Builder, x: Complex) -> Complex:
    outer, n, inner = _shape(b, x)
    matrix = tensors.table(b, roots(np.outer(range(n), range(n)), n), x)

    def body(z: Complex, root: Complex) -> list[Complex]:
        terms = multiply(b, z, root)
        return [Complex(*(kernel.reduce(b, "add", term, b.like(0, term)) for term in terms))]

    sources = [(x, affine.access([0, 3, 2])), (matrix, affine.access([3, 1]))]
    return tensors.compute(b, [outer, n, inner, n], sources, body, reductions=1)[0]


def _weighted(b: Builder, x: Complex, weights: Complex) -> Complex:
    """The first rows of `x`, each times its weight."""
    (outer, _, inner), (count,) = _shape(b, x), tensor.extents(b, weights.re)
    sources = [(x, affine.identity(3)), (weights, affine.access([1]))]
    return tensors.compute(b, [outer, count, inner], sources, lambda *xs: [multiply(b, *xs)])[0]


def _bluestein(b: Builder, x: Complex) -> Complex:
    """Since `2jk = j² + k² - (k - j)²`, the transform is a convolution with a chirp."""
    _, n, inner = _shape(b, x)
    length = factoring.convolution_length(2 * n - 1, _typical(inner), _lanes(x))
    chirp, wrapped = roots(np.arange(n) ** 2, 2 * n), np.zeros(length, complex)
    wrapped[:n], wrapped[:-n:-1] = chirp.conj(), chirp[1:].conj()
    weights, response = (
        tensors.table(b, data, x) for data in (chirp, np.fft.fft(wrapped) / length)
    )
    x = forward(b, tensors.padded(b, _weighted(b, x, weights), length))
    return _weighted(b, backward(b, _weighted(b, x, response)), weights)


def forward(b: Builder, x: Complex, *, may_split: bool = True) -> Complex:
    """Without `may_split`, a length of small primes takes plain passes, however short the rows."""
    outer, n, inner = _shape(b, x)
    largest = max(factoring.primes(n), default=1)
    if largest > factoring.LARGEST_RADIX:
        if largest < n:
            return _four_step(b, x, largest)
        return _by_matrix(b, x) if n <= _LARGEST_MATRIX else _bluestein(b, x)
    if may_split:
        cost, first = factoring.best_split(n, _typical(inner), _lanes(x))
        if factoring.transposed_cost(n, _typical(outer) * _typical(inner), _lanes(x)) < cost:
            return _rows_as_columns(b, x)
        if first > 1:
            return _four_step(b, x, first)
    return _in_passes(b, x)


def backward(b: Builder, x: Complex) -> Complex:
    return forward(b, x.swapped()).swapped()
