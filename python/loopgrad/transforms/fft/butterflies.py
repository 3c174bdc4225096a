"""Roots of unity, and short transforms as straight-line scalar code."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from numpy.typing import ArrayLike, NDArray

from loopgrad.ir.builder import Builder


class Complex(NamedTuple):
    """The parts of a complex scalar or tensor."""

    re: ir.Value
    im: ir.Value

    def swapped(self) -> Complex:
        return Complex(self.im, self.re)


def roots(powers: ArrayLike, n: int) -> NDArray[Any]:
    """`exp(-2πi * powers / n)`. Quarter turns are taken out in integers, so those are exact."""
    quarters = 4 * (np.asarray(powers, np.int64) % n)
    whole = (quarters + n // 2) // n
    angles = (quarters - whole * n) * (-np.pi / (2 * n))
    return np.asarray(np.exp(1j * angles) * np.array([1, -1j, -1, 1j])[whole % 4])


def add(b: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(b.arith("addf", x.re, y.re), b.arith("addf", x.im, y.im))


def subtract(b: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(b.arith("subf", x.re, y.re), b.arith("subf", x.im, y.im))


def scale(b: Builder, x: Complex, factor: float) -> Complex:
    return Complex(b.arith("mulf", x.re, factor), b.arith("mulf", x.im, factor))


def multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(
        b.arith("subf", b.arith("mulf", x.re, y.re), b.arith("mulf", x.im, y.im)),
        b.arith("addf", b.arith("mulf", x.re, y.im), b.arith("mulf", x.im, y.re)),
    )


def _times_minus_i(b: Builder, x: Complex) -> Complex:
    return Complex(x.im, b.value("arith.negf", [x.re]))


def _rotate(b: Builder, x: Complex, power: int, n: int) -> Complex:
    """`x * roots(power, n)`, for a power below `n`."""
    if 8 * power % n:
        root = complex(roots(power, n))
        return multiply(b, x, Complex(b.like(root.real, x.re), b.like(root.imag, x.re)))
    quarters, eighths = divmod(8 * power // n, 2)
    if eighths:
        x = scale(b, Complex(b.arith("addf", x.re, x.im), b.arith("subf", x.im, x.re)), 0.5**0.5)
    for _ in range(quarters):
        x = _times_minus_i(b, x)
    return x


def _total(b: Builder, terms: Iterable[Complex]) -> Complex:
    return functools.reduce(functools.partial(add, b), terms)


def _of_odd_prime(b: Builder, xs: Sequence[Complex]) -> list[Complex]:
    """Elements `j` and `-j` share a cosine and a sine, and so do the results `k` and `-k`."""
    n, half = len(xs), range(1, len(xs) // 2 + 1)
    sums = {j: add(b, xs[j], xs[-j]) for j in half}
    differences = {j: subtract(b, xs[j], xs[-j]) for j in half}
    found = [_total(b, [xs[0], *sums.values()])] * n
    for k in half:
        own = roots(k * np.arange(n), n).tolist()
        even = _total(b, [xs[0], *(scale(b, sums[j], own[j].real) for j in half)])
        odd = _total(b, [scale(b, differences[j], own[j].imag) for j in half])
        found[k] = Complex(b.arith("subf", even.re, odd.im), b.arith("addf", even.im, odd.re))
        found[-k] = Complex(b.arith("addf", even.re, odd.im), b.arith("subf", even.im, odd.re))
    return found


def butterfly(b: Builder, xs: Sequence[Complex]) -> list[Complex]:
    """The forward transform of a few scalars."""
    n = len(xs)
    if n == 2:
        return [add(b, *xs), subtract(b, *xs)]
    radix = next(p for p in range(2, n + 1) if n % p == 0)
    if radix == n:
        return _of_odd_prime(b, xs)
    found, rest = list(xs), n // radix
    parts = [butterfly(b, xs[j::radix]) for j in range(radix)]
    for k in range(rest):
        found[k::rest] = butterfly(b, [_rotate(b, x[k], j * k, n) for j, x in enumerate(parts)])
    return found
