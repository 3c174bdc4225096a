"""The loops of these modules, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.routines import precedes


def for_rows(function: Any, rows: Any, results: Any) -> None:
    """Fill all but the first of the results."""
    for k in range(1, len(rows)):
        results[k] = function(rows[k])


def for_elements(function: Any, inputs: Any, outputs: Any) -> None:
    for k in range(len(outputs[0])):
        found = function(*[x[k].item() for x in inputs])
        for output, value in zip(outputs, found, strict=True):
            output[k] = value


def on_part(function: Any, x: Any, mask: Any, y: Any) -> None:
    part = x[mask]
    if len(part):
        y[mask] = function(part)


def reduce_at(reduce: Any, a: Any, starts: Any, results: Any) -> None:
    for k in range(len(starts)):
        end = starts[k + 1] if k + 1 < len(starts) else len(a)
        results[k] = reduce(a[starts[k] : max(end, starts[k] + 1)])


def clenshaw(recurrence: Any, c: Any, x: Any, total: Any) -> Any:
    """The sum of c[k] P[k](x). `total` is a zero like the result."""
    later = total
    for k in range(len(c) - 1, -1, -1):
        total, later = c[k] + recurrence(k, x)[0] * total - recurrence(k + 1, x)[1] * later, total
    return total


def basis(recurrence: Any, x: Any, rows: Any) -> None:
    """Fill each row with P[k](x). The first is 1 already."""
    for k in range(len(rows) - 1):
        factor, back = recurrence(k, x)
        rows[k + 1] = factor * rows[k] - (back * rows[k - 1] if k else np.zeros_like(rows[k]))


def long_division(rest: Any, divisor: Any, quotient: Any) -> None:
    for k in range(len(rest) - len(divisor) + 1):
        quotient[k] = rest[k] / divisor[0]
        rest[k : k + len(divisor)] -= quotient[k] * divisor


def with_roots(roots: Any, coefficients: Any) -> None:
    for k in range(len(roots)):
        coefficients[1:] -= roots[k] * coefficients[:-1]


def _move_forward(keys: Any, order: Any, low: int, high: int, pivot: Any, or_equal: bool) -> int:
    """Bring the keys that precede the pivot to the front of a range. Returns where they end.

    Each key is swapped whether it precedes or not, since a branch on it could not be predicted.
    """
    end = low
    for i in range(low, high):
        key, place = keys[i], order[i]
        keys[i], order[i] = keys[end], order[end]
        keys[end], order[end] = key, place
        end += int(~precedes(pivot, key) if or_equal else precedes(key, pivot))
    return end


def _pivot(keys: Any, low: int, high: int, rank: Any, state: int) -> Any:
    """Of three keys from a range, the one that is likeliest to lie near the rank."""
    size = high - low
    x, y, z = keys[low + state % size], keys[low + size // 2], keys[high - 1 - state % size]
    if precedes(y, x):
        x, y = y, x
    if 4 * (rank - low) < size:
        return z if precedes(z, x) else x
    if 4 * (high - rank) < size:
        return z if precedes(y, z) else y
    return x if precedes(z, x) else y if precedes(y, z) else z


def select_order(a: Any, ranks: Any) -> Any:
    """Positions that partition a vector at each of some rising ranks, by Hoare's selection."""
    keys, order, start, end, state = a.copy(), np.arange(len(a)), 0, len(a), 1
    for k in range(len(ranks)):
        rank, following = ranks[k], ranks[min(k + 1, len(ranks) - 1)]
        low, high = start, end if rank < end else len(a)
        end = high  # The nearest cut that is known to lie beyond the following rank.
        while low <= rank and high - low > 1:
            state = state * 48271 % (2**31 - 1)
            pivot = _pivot(keys, low, high, rank, state)
            middle = _move_forward(keys, order, low, high, pivot, False)
            if rank < middle:
                high = middle
                end = middle if following < middle else end
            else:
                is_least = middle == low
                low = _move_forward(keys, order, low, high, pivot, True) if is_least else middle
        start = int(rank) + 1
    return order
