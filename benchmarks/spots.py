"""Single calls for which NumPy has tuned native code, and some gradients, beside NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import loopgrad as lg
from thresholds import at_least
from timing import assert_close, compare

_MOST_ROUNDS = 3
_Function = Callable[..., Any]
_Shape = tuple[int, ...]


class _Case(NamedTuple):
    name: str
    function: _Function
    shapes: list[_Shape]
    gradient: _Function | None = None
    """If the gradient is what is timed: the one that is written by hand."""
    uses_blas: bool = False


def _both_products(a: Any, x: Any, y: Any) -> Any:
    return np.concatenate([a @ x, y @ a])


def _masked_means(data: Any, levels: Any) -> Any:
    means = np.zeros_like(levels)
    for k in range(len(levels)):
        means[k] = data[data > levels[k] / 2].mean()
    return means


def _centres(points: Any, scores: Any) -> Any:
    labels, centres = (scores * 4 + 4).astype(np.int64), np.zeros_like(points[:8])
    for k in range(8):
        centres[k] = points[labels == k].mean(axis=0)
    return centres


def _product(x: Any) -> Any:
    return np.prod(1 + x / 1000)


def _product_by_hand(x: Any) -> Any:
    factors = 1 + x / 1000
    return np.prod(factors) / 1000 / factors


def _places(table: Any, u: Any) -> Any:
    return (np.abs(u) * (len(table) - 1)).astype(np.int64)


def _gather(table: Any, u: Any) -> Any:
    return np.sum(table[_places(table, u)] ** 2)


def _gather_by_hand(table: Any, u: Any) -> Any:
    places = _places(table, u)
    return np.bincount(places, 2 * table[places], len(table))


def _sorted_sum(x: Any, weights: Any) -> Any:
    return np.sum(np.sort(x) ** 2 * np.sort(weights))


def _sorted_sum_by_hand(x: Any, weights: Any) -> Any:
    order, found = np.argsort(x), np.empty_like(x)
    found[order] = 2 * x[order] * np.sort(weights)
    return found


def _masked_energy(x: Any) -> Any:
    return np.mean(x[x > 0] ** 2)


def _masked_energy_by_hand(x: Any) -> Any:
    mask = x > 0
    return x * mask * (2 / np.count_nonzero(mask))


def _recurrence(w: Any, inputs: Any, votes: Any) -> Any:
    state = np.zeros_like(inputs[0])
    for t in range(np.sum(votes > 0)):
        state = np.tanh(w @ state / 16 + inputs[t])
    return np.sum(state**2)


def _recurrence_by_hand(w: Any, inputs: Any, votes: Any) -> Any:
    steps = np.sum(votes > 0)
    states, slopes = np.zeros((2, steps + 1, len(w)), w.dtype)
    for t in range(steps):
        states[t + 1] = np.tanh(w @ states[t] / 16 + inputs[t])
    cotangent = 2 * states[-1]
    for t in reversed(range(steps)):
        slopes[t] = cotangent * (1 - states[t + 1] ** 2) / 16
        cotangent = slopes[t] @ w
    return slopes.T @ states


def _ufunc(function: Any, offset: int = 0) -> _Case:
    return _Case(
        f"`{function.__name__}`",
        (lambda x: function(x + offset)) if offset else (lambda *args: function(*args)),
        [(50_000,)] * function.nin,
    )


_CASES = [
    # Half of the time of these two goes into the call from Python.
    _Case("`sort`", lambda x: np.sort(x), [(1000,)]),
    _Case("`argmax`", lambda x: np.argmax(x), [(1000,)]),
    *(_Case("`sort`", lambda x: np.sort(x), [s]) for s in [(10**4,), (10**6,), (20_000, 10)]),
    _Case("`x[argsort(x)]`", lambda x: np.take(x, np.argsort(x)), [(10**5,)]),
    _Case("`median`", lambda x: np.median(x), [(10**5,)]),
    _Case("`unique`", lambda x: np.unique(np.floor(x * 1000)), [(10**5,)]),
    _Case("`a @ b`", lambda a, b: a @ b, [(8, 30_000), (30_000, 2000)], uses_blas=True),
    _Case("`a @ x`", lambda a, x: a @ x, [(4000, 4000), (4000,)], uses_blas=True),
    _Case("`y @ a`", lambda y, a: y @ a, [(4000,), (4000, 4000)], uses_blas=True),
    _Case("`a @ x` and `y @ a`", _both_products, [(4000, 4000), (4000,), (4000,)], uses_blas=True),
    _Case("`data[mask].mean()` in a loop", _masked_means, [(50_000,), (20,)]),
    _Case("`points[mask].mean(axis=0)` in a loop", _centres, [(20_000, 16), (20_000,)]),
    _Case("`argmax`", lambda x: np.argmax(x), [(10**5,)]),
    _Case("`argmax(axis=0)`", lambda x: np.argmax(x, axis=0), [(1000, 1000)]),
    _Case("`argmin(axis=1)`", lambda x: np.argmin(x, axis=1), [(1000, 1000)]),
    *map(_ufunc, [np.tan, np.cbrt, np.arcsin, np.arccos, np.arctan, np.arctan2, np.arcsinh]),
    _ufunc(np.arccosh, offset=2),
    _ufunc(np.arctanh),
    _Case("Gradient of `prod`", _product, [(10**5,)], _product_by_hand),
    _Case("Gradient of a gather", _gather, [(10**4,), (10**5,)], _gather_by_hand),
    _Case("Gradient of a masked mean", _masked_energy, [(10**5,)], _masked_energy_by_hand),
    _Case("Gradient of `sort`", _sorted_sum, [(2000,), (2000,)], _sorted_sum_by_hand),
    _Case(
        "Gradient of weights, in a loop of run-time length",
        _recurrence,
        [(256, 256), (400, 256), (400,)],
        _recurrence_by_hand,
        uses_blas=True,
    ),
]


def _cells(case: _Case, dtype: Any, rounds: int) -> tuple[str, float]:
    rng = np.random.default_rng(0)
    args = [1.998 * rng.random(shape, dtype) - 0.999 for shape in case.shapes]
    ours = (lg.grad if case.gradient else lg.jit)(case.function, dynamic=False)
    theirs = case.gradient or case.function
    assert_close(ours(*args), theirs(*args))
    found = compare(lambda: ours(*args), lambda: theirs(*args), rounds, settle=case.uses_blas)
    return f"{found.ours * 1e6:,.1f} | {found.speedup:.2f}", found.speedup


def run(rounds: int) -> bool:
    print("| Call | Shapes | `float64`, µs | Speed-up | `float32`, µs | Speed-up |")
    print("|---|---|--:|--:|--:|--:|")
    met = []
    for case in _CASES:
        cells, speedups = zip(
            *(_cells(case, dtype, min(rounds, _MOST_ROUNDS)) for dtype in (np.float64, np.float32)),
            strict=True,
        )
        shapes = ", ".join("x".join(map(str, shape)) for shape in case.shapes)
        print(f"| {case.name} | {shapes} | {' | '.join(cells)} |")
        met.append(at_least(f"the speed-up of {case.name} on {shapes}", min(speedups), 0.9))
    return all(met)
