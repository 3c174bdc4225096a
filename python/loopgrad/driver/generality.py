"""Compiling for all values of the extents that change, and falling back to fixed ones.

Code with symbolic extents or stacked lists is only ever an optimization. Whatever it refuses or
fails at is done again without them, so results and errors are those of code for the very call.
"""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from mlir import ir

from loopgrad.driver import recompiles
from loopgrad.driver.loading import LOOK_EVERY_SECONDS
from loopgrad.errors import BudgetError, CompileError, first_line
from loopgrad.frontend.boundary.long_lists import holds_arrays
from loopgrad.frontend.entry import ENTRY, TracedCall
from loopgrad.frontend.tracer.trace import CannotUnroll, TooLarge
from loopgrad.ir import control, traits, walk
from loopgrad.ir.types import shape_of
from loopgrad.staging.assumptions import Assumption, Failure, Narrow, Retry
from loopgrad.staging.dynamic import BrokenDeclaration
from loopgrad.staging.extents import (
    FIXED,
    SHORT,
    Axis,
    ExtentHistory,
    ExtentPolicy,
    Generality,
    Observed,
    Symbolic,
)
from loopgrad.staging.identity import label_of
from loopgrad.store import plans
from loopgrad.targets.interface import Machine

_Built = TypeVar("_Built")
_Run = Callable[[list[Any]], Any]
_Choice = tuple[frozenset[Axis], frozenset[str]]
"""The symbolic extents and the stacked lists of an attempt."""

_WITHOUT_SYMBOLS = Generality(Symbolic.NONE)
_ONCE = ("diff.grad", "diff.jvp", "diff.vjp", "diff.checkpoint")
"""The ops that run their function once, or a few times."""
_HALO = 8  # A stencil's kernels may be this much shorter than their arrays, or longer.
_MAX_COPIED_BYTES = 64 << 20  # Copying more into C order takes about as long as a compile.


def _repeats_work(module: ir.Operation) -> bool:
    """Whether a kernel or a loop of run-time size is inside a loop."""
    functions, visited = walk.functions(module), set()

    def visit(block: ir.Block, is_inside: bool) -> bool:
        return any(visit_op(op, is_inside) for op in walk.ops(block))

    def visit_op(op: ir.Operation, is_inside: bool) -> bool:
        if op.name == "linalg.generic":
            return is_inside and any(None in shape_of(x) for x in walk.operands(op))
        if is_inside and op.name == "scf.for" and control.static_trips(op) is None:
            return True
        for name in walk.symbols(op).values() if traits.is_call(op) else ():
            key = name, is_inside or op.name not in _ONCE
            if key not in visited:
                visited.add(key)
                if visit(walk.body(functions[name]), key[1]):
                    return True
        return any(visit(x, is_inside or op.name in control.LOOPS) for x in walk.blocks(op))

    return visit(walk.body(functions[ENTRY]), False)


def _sized_branches(module: ir.Operation) -> int:
    """How many branches give an array of run-time size."""
    branches = walk.find(walk.body(module), "scf.if")
    return sum(any(None in shape_of(x) for x in walk.results(op)) for op in branches)


def trace_for_speed(trace: Callable[[], TracedCall], policy: ExtentPolicy) -> TracedCall:
    """Trace, and again if code that also served short extents would be much slower."""
    traced, history = trace(), policy.history
    if policy.is_exported or not policy.symbolic:
        return traced
    if not history.repeats and _repeats_work(traced.module.operation):
        history.repeats = True
        traced = trace()
    # A branch may be for short arrays alone, as that of `np.convolve` for one under its kernel.
    if not history.branches and (count := _sized_branches(traced.module.operation)):
        history.branches = True
        traced = trace()
        if _sized_branches(traced.module.operation) == count:
            history.branches = False
            traced = trace()
    return traced


def _steps(most: Generality) -> Iterator[Generality]:
    """Unrolling a long list is slow, so its extents are given up first."""
    for stacks in (True, False) if most.stacks_lists else (False,):
        yield from (Generality(x, stacks) for x in reversed(Symbolic) if x <= most.symbolic)


def _choice(policy: ExtentPolicy, within: Generality) -> _Choice:
    axes = frozenset(x for x, needs in policy.symbolic.items() if needs <= within.symbolic)
    return axes, frozenset(policy.stacked if within.stacks_lists else ())


def _failure(assumption: Assumption, what: str, error: Exception) -> Failure:
    if isinstance(error, CompileError):
        return Failure(assumption, f"{what}: {error.message}", next(reversed(error.trace), None))
    return Failure(assumption, f"{what}: {first_line(error)}")


def _learn(
    program: Any, policy: ExtentPolicy, refusals: Sequence[tuple[ExtentPolicy, Exception]]
) -> None:
    history, failures = policy.history, []
    if refusals:
        first, error = refusals[0]
        if axes := {x for x in first.symbolic if x in policy.extents} - policy.symbolic.keys():
            policy.refuse(axes)
            what = "it needs a fixed extent"
            failures.append(_failure(Assumption.SYMBOLIC_EXTENTS, what, error))
        if lists := first.stacked - policy.stacked:
            history.unstacked |= lists
            what = "it needs a list's items one by one"
            failures.append(_failure(Assumption.STACKED_LISTS, what, refusals[-1][1]))
    for shown in list(policy.short.values())[:1]:
        detail = f"{shown} is shorter than {SHORT}, so code that knows its extent is much faster"
        failures.append(Failure(Assumption.SYMBOLIC_EXTENTS, detail))
    if failures:
        recompiles.log_fallback(label_of(program), failures)
    history.record(Observed(policy.extents, is_fixed=not policy.symbolic))


def most_general(
    build: Callable[[ExtentPolicy], _Built],
    history: ExtentHistory,
    most: Generality,
    program: Any,
    *,
    is_exported: bool = False,
) -> _Built:
    """Call `build` with less and less generality until it succeeds, and remember what failed."""
    refusals: list[tuple[ExtentPolicy, Exception]] = []
    for step in _steps(most):
        tried = [_choice(each, each.generality) for each, _ in refusals]
        if refusals and _choice(refusals[0][0], step) in tried:
            continue
        if is_exported and tried and tried[0][0] and not _choice(refusals[0][0], step)[0]:
            continue  # An artifact with fixed extents is not what was asked for.
        policy = ExtentPolicy(history, step, is_exported=is_exported)
        try:
            built = build(policy)
        except BrokenDeclaration:
            raise
        except Exception as error:
            refusals.append((policy, error))
            if not (policy.symbolic or policy.stacked):
                break
        else:
            _learn(program, policy, refusals)
            return built
    # That a list is too long to unroll is of no use to someone whose loop over it was refused.
    errors = [error for _, error in refusals]
    if refusals[0][0].stacked and isinstance(errors[-1], TooLarge | CannotUnroll):
        errors = [error for each, error in refusals if each.stacked]
    raise errors[-1]


class _StoredExtents:
    """The fixed extents of the kernels that have tuned or pinned plans."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._revision, self._next_look = machine, -1, 0.0
        self._extents: frozenset[int] = frozenset()

    def now(self) -> frozenset[int]:
        if self._revision != plans.revision or time.monotonic() > self._next_look:
            self._revision, self._extents = plans.revision, plans.stored(self._machine).extents
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
        return self._extents


def _may_have_plans(stored: frozenset[int], shape: tuple[int, ...], axis: int) -> bool:
    """Whether a kernel that comes from this axis may have one of the stored extents.

    Only a compile with fixed extents can tell for certain, and that is all that a wrong yes costs.
    """
    extent = shape[axis]
    near = _HALO if extent >= SHORT else 2
    sizes = {extent, extent // 2, math.prod(shape)}
    return any(n % extent == 0 or any(abs(n - size) <= near for size in sizes) for n in stored)


def _may_be_from_stacking(error: Exception) -> bool:
    """Whether unrolled code might not raise it. That takes too long to compile for every error."""
    is_about_extents = isinstance(error, ValueError) and re.search("run.time", str(error))
    return bool(is_about_extents) or isinstance(error, OverflowError | BudgetError | MemoryError)


def watched(run: _Run, traced: TracedCall, text: str, machine: Machine) -> _Run:
    """Wrap general code, so that it raises `Narrow` for a call that is better off without it."""
    has_symbols = bool(traced.generality.symbolic)
    has_lists = any(map(holds_arrays, traced.stacked.values()))
    positions = [x for each in traced.symbols for x in each] if has_symbols else []
    arrays = sorted({number for number, axis in positions if axis is not None})
    numbers, stored = sorted({number for number, _ in positions}), _StoredExtents(machine)

    def narrow(to: Generality, assumption: Assumption, detail: str) -> Narrow:
        return Narrow(to, Failure(assumption, detail))

    @functools.lru_cache(maxsize=1024)
    def may_have_plans(extents: frozenset[int], sizes: tuple[Any, ...]) -> bool:
        from loopgrad.driver.derived_extents import derived_extents  # Most users store no plan.

        given = dict(zip(numbers, sizes, strict=True))
        shapes = (((given[k],), 0) if at is None else (given[k], at) for k, at in positions)
        if any(_may_have_plans(extents, *each) for each in shapes):
            return True
        derived = derived_extents(text, [*map(given.get, range(numbers[-1] + 1))])
        return any(n % size == 0 for size in derived if size >= SHORT for n in extents)

    def call(inputs: list[Any]) -> Any:
        if positions and (extents := stored.now()):
            sizes = tuple([getattr(inputs[k], "shape", inputs[k]) for k in numbers])
            if may_have_plans(extents, sizes):
                detail = "a tuned or pinned plan may be for this very shape"
                raise narrow(_WITHOUT_SYMBOLS, Assumption.STORED_PLANS, detail)
        for k in arrays:
            given = inputs[k]
            if type(given) is np.ndarray and given.nbytes > _MAX_COPIED_BYTES:
                if not given.flags.c_contiguous:
                    detail = "an argument that is not in C order is too large to copy"
                    raise narrow(_WITHOUT_SYMBOLS, Assumption.LAYOUT, detail)
        try:
            return run(inputs)
        except Retry:
            raise
        except Exception as error:
            unstacks = has_lists and _may_be_from_stacking(error)
            if not (has_symbols or unstacks):
                raise
            detail = f"code for all sizes raised {type(error).__name__}, so that is checked"
        raise narrow(FIXED if unstacks else _WITHOUT_SYMBOLS, Assumption.SYMBOLIC_EXTENTS, detail)

    return call if has_symbols or has_lists else run
