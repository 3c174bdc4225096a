"""Raising one nest: the generics, the loop over blocks, and the tests that go around them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable

from mlir import ir

from loopgrad.dtypes import BOOL, F64
from loopgrad.ir import control, functions, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.loops import remarks
from loopgrad.loops.dependence import roles
from loopgrad.loops.raising import gains, planning, writing
from loopgrad.loops.raising.emission import Block, Emitter
from loopgrad.loops.raising.evaluation.evaluator import Evaluator
from loopgrad.loops.raising.planning import Plan
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term

_LARGE = 1 << 19
"""The most elements of a temporary. With a larger one, the nest runs in blocks of rows."""
_BLOCK = 1 << 16
"""The elements of the largest temporary of such a block, which should stay in the cache."""
_TOO_LARGE = "it would store too much"

_Later = Callable[[], list[ir.Value]]


def _is_static(dims: Iterable[Term]) -> bool:
    return all(d.extent.op == "const" for d in dims)


def _large_temporaries(plan: Plan) -> list[list[Term]]:
    """The dimensions of the temporaries that may be large, and larger than any operand."""
    operands = [set(itertools.chain(*axes)) for axes in plan.windows.values()]
    for read in (x for x in plan.mapped if x.args[0].op != "table"):
        axes = (x.dims for x in plan.mapped[read].indices if x.dims)
        operands += map(set, itertools.product(*axes))
    limit = max([_LARGE, *(points(x) for x in operands if _is_static(x))])

    def is_large(dims: list[Term]) -> bool:
        return points(dims) > limit if _is_static(dims) else not any(x >= {*dims} for x in operands)

    return list(filter(is_large, plan.temporaries()))


class Nest:
    """Evaluates and plans a nest, or raises a `Refusal`. Below `least` points it does not pay."""

    def __init__(self, b: Builder, loop: ir.Operation, *, is_derived: bool, least: int) -> None:
        self._b, self._loop, self._a = b, loop, Algebra()
        self._inits, self._is_derived = walk.operands(loop)[3:], is_derived
        evaluator = Evaluator(b, self._a, is_derived)
        every = zip(walk.results(loop), evaluator.nest(loop), strict=True)
        results = {k: x for k, (value, x) in enumerate(every) if walk.uses(value)}
        assert self._a.outermost is not None
        self._dim, self._masked_calls = self._a.outermost, evaluator.masked_calls
        gains.require_variation(results.values(), self._dim)

        is_careful = marks.CAREFUL in functions.module_of(loop).attributes
        plan = functools.partial(
            planning.plan, self._a, results, evaluator.checks, is_careful=is_careful
        )
        self._plan = plan(is_derived=is_derived)
        self._rows: list[list[Term]] = []
        """If the nest runs in blocks, the other dimensions of each large temporary."""
        if _large_temporaries(self._plan):
            if evaluator.is_peeled:
                raise Refusal(_TOO_LARGE)
            self._plan = plan(is_derived=is_derived, blocked=self._dim)
            self._plan_blocks()
        gains.require_gain(self._a, self._plan, loop, self._dim, least)

    def _plan_blocks(self) -> None:
        for dims in _large_temporaries(self._plan):
            row = [d for d in dims if d is not self._dim]
            varying = sum(d.extent.op != "const" for d in row)
            static = points(d for d in row if d.extent.op == "const")
            if len(row) == len(dims) or varying > 1 or static > _LARGE // 2:
                raise Refusal(_TOO_LARGE)
            self._rows.append(row)

    def suits_lanes(self) -> bool:
        """Whether the loops would run faster as they are, on threads and across SIMD lanes."""
        suits = gains.suits_lanes(self._plan, self._masked_calls, is_derived=self._is_derived)
        loops = [self._loop] if suits else []
        if gains.is_run_time_row(self._plan):  # A kernel would keep lanes from a loop around it.
            loops += [x for x in walk.enclosing(self._loop) if x.name == "scf.for"]
        return any(roles.analyze(loop).is_independent for loop in loops)

    # Emission.

    def _as_written(self) -> list[ir.Value]:
        return walk.results(marks.as_fallback(self._b.clone(self._loop, {})))

    def _unless_fine(self, is_fine: ir.Value, results: _Later) -> list[ir.Value]:
        """The results, after the loops have had their say if the plan's condition fails."""
        b = self._b
        if self._plan.may_differ:
            return control.branch(b, is_fine, results, self._as_written)
        # All that this copy computes, apart from its checks, is dead code.
        control.branch(b, b.negate(is_fine), lambda: self._as_written()[:0])
        return results()

    def _results(self, e: Emitter) -> tuple[ir.Value, _Later]:
        """The plan's condition, and then the carried values after some iterations."""
        b, plan, values = self._b, self._plan, list(e.carried)
        for number, term in plan.scalars.items():
            values[number] = b.convert(e.scalar(term), element_of(values[number]))
        steps = {number: writing.prepare(e, number) for number in plan.writes}

        def results() -> list[ir.Value]:
            for number, step in steps.items():
                values[number] = tensor.cast(b, step(values[number]), shape_of(values[number]))
            return values

        return e.scalar(plan.is_fine), results

    def _block_size(self, e: Emitter) -> Index:
        """The rows of a block. If it can, it divides their number, so that all blocks are alike."""
        ix, count = self._b.index, self._dim.extent.number
        sizes = (ix.product(map(e.extent, row)) for row in self._rows)
        most = ix.max(ix.divide(_BLOCK, functools.reduce(ix.max, sizes, 1)), 1)
        if not isinstance(most, int):
            return most
        most = max(most, min(16, most * _LARGE // _BLOCK))  # A register tile needs a few rows.
        near = sorted(range(-(-most // 3), 2 * most + 1), key=lambda n: abs(math.log(n / most)))
        return next((n for n in near if count is not None and count % n == 0), most)

    def _in_blocks(self, outer: Emitter) -> tuple[ir.Value, _Later]:
        """As `_results`, for all iterations, in a loop over blocks of them."""
        b, ix, plan, dim = self._b, self._b.index, self._plan, self._dim
        total, rows = outer.extent(dim), self._block_size(outer)
        is_even = isinstance(total, int) and isinstance(rows, int) and total % rows == 0

        def step(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            start = ix.mul(number, rows)
            size = rows if is_even else ix.min(ix.sub(total, start), rows)
            for value, init in zip(carried[1:], self._inits, strict=True):
                if is_tensor(value):
                    b.extents[value] = tensor.extents(b, init)
            e = Emitter(b, self._a, plan, carried[1:], Block(dim, start, size, outer))
            is_fine, results = self._results(e)
            return [b.both(carried[0], is_fine), *results()]

        self._a.needs_points |= bool(plan.scalars)  # A counter gets its last value in each block.
        bounds = 0, ix.ceil_divide(total, rows), 1
        is_fine, *results = control.loop(b, bounds, [b.constant(True, BOOL), *self._inits], step)
        return outer.scalar(plan.is_fine) if plan.is_fine.number else is_fine, lambda: results

    def replace(self) -> None:
        """Replace the loop. After a `Refusal`, the function is as it was."""
        b, a, loop = self._b, self._a, self._loop
        with b.before(loop):
            raised = b.block()
            with b.at(raised):
                e = Emitter(b, a, self._plan, self._inits)
                work = self._in_blocks if self._rows else self._results
                b.op("scf.yield", self._unless_fine(*work(e)))
            if marks.NO_F64_ARRAYS in functions.module_of(loop).attributes:
                values = (
                    x for op in walk.find(raised, "linalg.generic") for x in walk.operands(op)
                )
                if any(is_tensor(x) and info(x).element == F64 for x in values):
                    raise Refusal("the hardware has no arrays of float64")
            e = Emitter(b, a, self._plan, self._inits)
            tests = [b.compare("ge", e.scalar(x), 0) for x in a.precondition()]
            applies = functools.reduce(b.both, tests, b.constant(True, BOOL))
            results = control.branch(b, applies, lambda: b.splice(raised), self._as_written)
        for op in (loop, *walk.find(walk.body(loop), "scf.for")):
            remarks.record(op, "kernel")
        b.replace(loop, results)
