"""Running a reversible loop that must end at known values, and checking that it does.

Each leaf is checked as a whole, and then each element at its own scale. A small element may be off
only by the rounding errors of larger ones, and only if those reach it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.autodiff.solvers import steps
from loopgrad.autodiff.solvers.formulas import Term, terms, value_of
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.dtypes import F32, F64
from loopgrad.errors import DriftError
from loopgrad.ir import control, generic, marks, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.ops import creation
from loopgrad.staging.tolerances import differs, epsilon, greatest, size, tiny

_DRIFTED = (
    "the state that the inverse of reversible rebuilds has drifted past tol, or is not finite; "
    "check that the inverse undoes the step, and that neither amplifies rounding errors"
)
_ZERO, _ONE = np.float64(0), np.float64(1)
_NUDGE = 64
"""By how many rounding errors a second run perturbs large elements in each step, with a margin."""
_LEAST_SAMPLES = 16
"""A loop with fewer steps is run again several times, since one nudge can cancel by chance."""


def _leaf_scales(start: Sequence[Any], peaks: Sequence[Any], firsts: Sequence[Any], n: Any) -> Any:
    """For each leaf, `peaks` has its largest size in the loop, and `firsts` that after one step."""
    sizes = [size(x) for x in start]
    # The start can be 0, so later sizes count. But after exponential growth they would excuse a
    # start that is all error, so they count only up to what steady growth could reach.
    at_rest = [own <= 1e-3 * first for own, first in zip(sizes, firsts, strict=True)]
    push = greatest(np.where(*pair, _ZERO) for pair in zip(at_rest, firsts, strict=True))
    largest = greatest(sizes)
    reach = greatest([largest, n * push, _ONE])
    return [
        np.maximum(own, np.minimum(peak, np.where(rests, reach, largest)))
        for own, peak, rests in zip(sizes, peaks, at_rest, strict=True)
    ]


def _pattern(b: Builder, model: ir.Value, seed: ir.Value) -> Term:
    """Numbers from -1 to 1 that look random, with the extents and the type of `model`."""
    element, extents = element_of(model), tensor.extents(b, model)
    phase: Any = Term(b, b.convert(seed, F32))
    for axis in range(len(extents)):
        position = Term(b, creation.iota(b, extents, axis, F32))
        phase = np.sin(phase + position) * 1e4 + position
    return Term(b, value_of(b, np.sin(1e4 * np.sin(phase + 1)), element))


def _typed(b: Builder, term: Any, model: ir.Value) -> ir.Value:
    return steps.same_type(b, value_of(b, term, element_of(model)), model)


def _noise(
    b: Builder,
    step: Callable[[Values], Values],
    state: Values,
    count: ir.Value,
    spared: dict[int, Any],
) -> list[Any]:
    """How far rounding errors move each element of the leaves in `spared`, at any time.

    The loop runs twice in lockstep, and one run gets such errors in each step. An element gets none
    of its own while its magnitude is below its entry in `spared`.
    """
    leaves, models = list(spared), [state[k] for k in spared]
    amplitude = _NUDGE * epsilon(Term(b, x).dtype for x in models)

    def swap(_: ir.Value, pair: Values) -> Values:  # One copy of the step serves both runs.
        return [*pair[len(state) :], *step(pair[: len(state)])]

    def trial(number: ir.Value, gaps: Values) -> Values:
        seeds = {k: b.arith("addi", b.arith("muli", number, len(state)), k) for k in leaves}
        nudges = {k: amplitude * _pattern(b, state[k], seeds[k]) for k in leaves}

        def both(index: ir.Value, carried: Values) -> Values:
            plain, moved, gaps = steps.split(carried, state, state, leaves)
            sign = _pattern(b, b.constant(0, F32), index)
            for k in leaves:
                x, factor = terms(b, [moved[k], value_of(b, sign, element_of(moved[k]))])
                nudged = np.where(np.abs(x) < spared[k], x, x + x * (nudges[k] * factor))
                moved[k] = _typed(b, nudged, moved[k])
            pair = control.loop(b, (0, 2, 1), [*plain, *moved], swap)
            for n, k in enumerate(leaves):
                gap, x, y = terms(b, [gaps[n], pair[k], pair[len(state) + k]])
                gaps[n] = _typed(b, np.maximum(gap, np.abs(y - x)), gaps[n])
            return [*pair, *gaps]

        return control.loop(b, (0, count, 1), [*state, *state, *gaps], both)[2 * len(state) :]

    trials = b.index.add(1, b.index.divide(_LEAST_SAMPLES, b.index.max(count, 1)))
    zeros = [steps.same_type(b, generic.zeros_like(b, x), x) for x in models]
    return terms(b, control.loop(b, (0, trials, 1), zeros, trial))


def _run(
    b: Builder,
    step: Callable[[Values], Values],
    state: Values,
    count: ir.Value,
    floats: list[int],
    fine: list[int],
) -> list[Values]:
    """The last state, the largest and the last sampled size of each leaf in `floats`, and the
    largest magnitude of each element of those in `fine`."""

    def body(index: ir.Value, carried: Values) -> Values:
        now, peaks, _, highs = steps.split(carried, state, floats, floats, fine)

        def measure() -> Values:
            sizes = [value_of(b, size(Term(b, now[k])), F64) for k in floats]
            higher = [
                _typed(b, np.maximum(high, np.abs(Term(b, now[k]))), now[k])
                for k, high in zip(fine, terms(b, highs), strict=True)
            ]
            return [*steps.combine(b, "maximumf", peaks, sizes), *sizes, *higher]

        seen = carried[len(state) :]
        if floats:  # Only when the steps left are a power of two, so that it costs nothing.
            left = b.arith("subi", count, index)
            is_due = b.compare("eq", b.arith("andi", left, b.arith("subi", left, 1)), 0)
            seen = control.branch(b, is_due, measure, lambda: carried[len(state) :])
        return [*step(now), *seen]

    zeros = [b.constant(0, F64)] * len(floats)
    lows = [steps.same_type(b, generic.zeros_like(b, state[k]), state[k]) for k in fine]
    results = control.loop(b, (0, count, 1), [*state, *zeros, *zeros, *lows], body)
    if results:  # Undoing a sum cancels its rounding errors only if it was added up in order.
        marks.keep_order(results[0].owner.operation)
    return steps.split(results, state, floats, floats, fine)


def checked_loop(
    b: Builder,
    step: Callable[[Values], Values],
    state: Values,
    count: ir.Value,
    expected: dict[int, ir.Value],
    primal: int,
    tolerance: ir.Value,
) -> Values:
    """Emit `count` steps from `state`, and raise unless the leaves in `expected` end there.

    The leaves after the first `primal` are derivatives.
    """
    floats = sorted(k for k, value in expected.items() if info(value).is_float)
    fine = [k for k in floats if k < primal]
    if len(fine) == 1 and not is_tensor(state[fine[0]]):  # A lone number is its own scale.
        fine = []
    end, peaks, firsts, highs = _run(b, step, state, count, floats, fine)

    def require(condition: Any) -> None:
        b.check(value_of(b, condition), DriftError, _DRIFTED)

    for k in sorted(expected.keys() - floats):
        require(differs(*terms(b, [expected[k], end[k]])) == 0)
    if not floats:
        return end
    start = {k: Term(b, expected[k]) for k in floats}
    drifts = {k: np.abs(Term(b, end[k]) - start[k]) for k in floats}
    n, tol = terms(b, [b.convert(count, F64), tolerance])
    found = _leaf_scales(list(start.values()), terms(b, peaks), terms(b, firsts), n)
    scales, whole = dict(zip(floats, found, strict=True)), greatest(found)
    eps = epsilon(x.dtype for x in start.values())
    rounding = 16 * eps * np.sqrt(n)
    for k, x in start.items():
        # A leaf that stays 0, as many derivatives do, still picks up the others' rounding errors.
        noise = np.where(size(x) == 0, rounding, _ZERO) if k < primal else eps**0.5
        drift, own = size(drifts[k]), tol * np.maximum(scales[k], tiny(x))
        require(np.isfinite(drift) & (drift <= np.maximum(own, np.minimum(noise, tol) * whole)))
    if not fine:
        return end

    def like(number: Any, k: int) -> Any:
        """A scalar in the type of a leaf, so that no array is widened."""
        return Term(b, value_of(b, number, element_of(state[k])))

    owns, allowed, suspects = {}, {}, {}
    for k, high in zip(fine, terms(b, highs), strict=True):
        owns[k] = np.maximum(np.abs(start[k]), np.minimum(high, like(scales[k], k)))
        allowed[k] = np.maximum(like(tol, k) * owns[k], tiny(start[k]))
        suspects[k] = drifts[k] > allowed[k]
    worst = greatest(size(np.where(suspects[k], drifts[k], 0)) for k in fine)
    # Damping amplifies rounding errors. In float64 they must still stay far below `tol`.
    require(worst <= np.maximum(rounding, tol * min(1, 1e4 * eps**0.5)) * whole)

    def look_closer() -> None:
        # A suspect gets no errors of its own, which would excuse it if undoing amplifies them.
        spared = {k: np.where(suspects[k], 4 * owns[k], 0) for k in fine}
        # So allow separately for the errors that suspects pass on to much smaller elements.
        passed = np.minimum(rounding, tol / 8) * greatest(map(size, spared.values()))
        for k, gap in zip(fine, _noise(b, step, state, count, spared), strict=True):
            is_unexplained = suspects[k] & (gap <= allowed[k])
            require(size(np.where(is_unexplained, drifts[k], 0)) <= passed)

    control.branch(b, value_of(b, worst > 0), look_closer)
    return end
