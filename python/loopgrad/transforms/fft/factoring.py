"""How to factor a length: into radices, and into two transforms whose rows fill vectors."""

from __future__ import annotations

import functools
import math

from loopgrad.ir.index import ceil_div

LARGEST_RADIX = 13
"""A larger prime has no butterfly."""
_COMPOSITE_RADIX = 10  # The largest whose butterfly about fits in the registers.
_TRANSPOSE = 1.5  # In passes.


def primes(n: int) -> list[int]:
    """The prime factors, from the largest."""
    found, p = [], 2
    while p * p <= n:
        if n % p:
            p += 1
        else:
            found.append(p)
            n //= p
    return [n, *reversed(found)] if n > 1 else found


@functools.lru_cache(maxsize=1024)
def radices(n: int) -> tuple[int, ...]:
    """The radix of each pass. The first has no twiddle factors, so it is the largest."""
    found: list[int] = []
    for p in primes(n):
        place = next((k for k, r in enumerate(found) if r * p <= _COMPOSITE_RADIX), None)
        if place is None:
            found.append(p)
        else:
            found[place] *= p
    return tuple(sorted(found, reverse=True))


def _waste(row: int, lanes: int) -> float:
    return ceil_div(row, lanes) * lanes / row


def passes_cost(n: int, columns: int, lanes: int) -> float:
    """The number of passes, each weighted by how many vector lanes its rows leave idle."""
    own = radices(n)
    return sum(_waste(columns * math.prod(own[k + 1 :]), lanes) for k in range(len(own)))


def transposed_cost(n: int, rows: int, lanes: int) -> float:
    """As `passes_cost`, for making columns of the rows first, and rows of them afterwards."""
    return passes_cost(n, rows, lanes) + 2 * _TRANSPOSE


def best_split(n: int, columns: int, lanes: int) -> tuple[float, int]:
    """The cost of the best way to write `n` as two factors, and the first. With 1, it is whole."""

    def cost(first: int) -> float:
        if first == 1:
            return passes_cost(n, columns, lanes)
        second = n // first
        halves = (first, second), (second, first)
        return _TRANSPOSE + sum(passes_cost(own, other * columns, lanes) for own, other in halves)

    return min(
        ((cost(d), d) for d in range(math.isqrt(n), 0, -1) if n % d == 0), key=lambda each: each[0]
    )


def convolution_length(least: int, columns: int, lanes: int) -> int:
    """The length with the fastest transform among those of at least `least`."""
    lengths = [odd << (ceil_div(least, odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15, 25)]
    return min(lengths, key=lambda n: n * (best_split(n, columns, lanes)[0] + 1))
