"""The loops of these modules, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from typing import Any

import numpy as np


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


def is_among(elements: Any, tests: Any) -> Any:
    """By a search. Both have one type, and there is a test."""
    tests = np.sort(tests)
    return tests[np.minimum(np.searchsorted(tests, elements), len(tests) - 1)] == elements


def is_among_integers(elements: Any, tests: Any) -> Any:
    """As `is_among`, for int64. A table is faster, if it is not much larger than the arrays."""
    low, high = tests.min(), tests.max()
    if float(high) - float(low) > 8 * (elements.size + len(tests)) or max(-(low + 1), high) > 2**52:
        return is_among(elements, tests)
    table = np.zeros(high - low + 1, np.bool_)
    table[tests - low] = True
    nearest = np.clip(elements, low, high)
    return table[nearest - low] & (nearest == elements)
