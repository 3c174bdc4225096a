"""Whether a nest that can be raised would run faster for it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.loops.raising.planning import Plan
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.arrays import Array
from loopgrad.loops.raising.symbolic.bounds import form, points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, conjuncts, in_order, under

_SCATTERED = 4
"""A scatter runs as a scalar loop, so the nest must have this many points for each of its own."""
_SHORT = 16
"""Inside another loop, a nest of run-time size runs as it was written if it has fewer points."""
_CACHED = 1 << 14
"""A temporary of no more elements costs little."""
_MASKED_CALLS = 2
_BROADCASTS = 3
_TINY = 4
"""As the coordinates of a point are."""


def require_variation(results: Iterable[Term | Array], dim: Term) -> None:
    """Refuse a loop that repeats one computation. It is a loop over time, and often a short one."""
    roots: list[Term] = []
    for result in results:
        writes = () if isinstance(result, Term) else result.writes
        if any(dim in write.dims for write in writes):
            return
        roots += [result] if isinstance(result, Term) else [x for w in writes for x in w.terms]
    if not any(dim in x.dims and (x.is_data or x.type.is_float) for x in under(roots)):
        raise Refusal("all its iterations do the same")


def require_gain(a: Algebra, plan: Plan, loop: ir.Operation, dim: Term, least: int) -> None:
    """Refuse a nest that is better as it is. `dim` is that of its outermost loop."""
    writes = list(itertools.chain(*plan.writes.values()))
    largest = max(plan.boxes, key=a.most_points)
    work = a.most_points(largest)
    if any(a.most_points(x.dims) * _SCATTERED > work for x in writes if x not in plan.windows):
        raise Refusal("it writes to scattered elements")
    if work < least:
        raise Refusal("it is too short to gain from vectors")
    around = next((x for x in walk.enclosing(loop) if x.name in control.LOOPS), None)
    symbols = [x.data for x in under([dim.extent]) if x.op == "outer"]
    changing = [x for x in symbols if around is not None and walk.is_inside(x, around)]
    if any(walk.definer(x, "tensor.extract") is not None for x in changing):
        raise Refusal("its bounds come from an array")
    if around is not None and (changing or a.precondition() or is_run_time_row(plan)):
        count = functools.reduce(a.times, (d.extent for d in in_order(largest)), a.const(1))
        if not a.assume(a.shifted(count, -min(least, _SHORT))):
            raise Refusal("it is too short to gain from vectors")


def is_run_time_row(plan: Plan) -> bool:
    """Whether a nest is one loop of run-time length, such as over a point's coordinates."""
    return all(len(box) < 2 and all(d.extent.op != "const" for d in box) for box in plan.boxes)


def _is_triangle(condition: Term) -> bool:
    """Whether a condition on positions leaves out much of its box, as `j < i` does."""
    if condition.op != "nonneg" or condition.is_data or len(condition.dims) != 2:
        return False
    parts = form(condition.args[0])[0]
    sizes = sorted(abs(parts.get(d, 0)) * points([d]) for d in condition.dims)
    return 2 * sizes[0] >= sizes[1]


def _has_run_time_stride(index: Term) -> bool:
    """As `i * n + j` has. No indexing map can express that, so a generic would gather."""
    products = (x for x in under([index]) if x.op == "arith.muli" and x.dims)
    return any(factor.is_invariant for x in products for factor in x.args)


def _repeats_divisions(plan: Plan, total: Term) -> bool:
    """Whether the derivative of a sum over pairs would take each root or quotient many times.

    It has a sum of its own for each float that is read for one member of a pair.
    """
    box = total.dims.union(total.bound)
    parts = under([total], lambda x: x is total or x not in plan.stored)
    is_slow = any(x.op in ("arith.divf", "math.sqrt") and x.args[-1].dims == box for x in parts)
    broadcasts = sum(x.op == "read" and x.type.is_float and len(x.dims) == 1 for x in parts)
    return is_slow and len(box) == 2 and broadcasts > _BROADCASTS


def suits_lanes(plan: Plan, masked_calls: int, *, is_derived: bool) -> bool:
    """Whether the loops themselves, on threads and across SIMD lanes, would beat the generics.

    They do for a loop over pairs that is no product. It keeps in registers what several sums share,
    and it does not visit the other half of a triangle. Lanes also skip a costly branch that none of
    them takes.
    """
    work = max(map(points, plan.boxes))
    if work <= _CACHED:
        return False
    if masked_calls > _MASKED_CALLS:
        return True
    if any(len(x.dims) > 1 and points(x.dims) * _TINY >= work for x in plan.reused):
        return True
    gathers = (x for x in plan.terms if x.op == "read" and x not in plan.mapped)
    if any(_has_run_time_stride(index) for x in gathers for index in x.args[1:]):
        return True
    sums = [x for x in plan.stored if x.op == "reduce" and points([*x.dims, *x.bound]) == work]
    if is_derived and any(_repeats_divisions(plan, x) for x in sums):
        return True
    return any(len(x.args) == 2 and any(map(_is_triangle, conjuncts(x.args[0]))) for x in sums)
