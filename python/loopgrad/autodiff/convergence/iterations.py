"""A loop that stops on a tolerance, and its tests, as data."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits
from loopgrad.autodiff.convergence.norms import Norm
from loopgrad.ir import walk
from loopgrad.ir.types import is_tape


class Role(enum.Enum):
    """What further steps would do to a result."""

    LIMIT = enum.auto()
    """It converges with the tested residual."""
    TOTAL = enum.auto()
    """It builds up over the steps, and may or may not converge."""
    LOG = enum.auto()
    """It gets an entry for each step."""


class Gauges(NamedTuple):
    """The ops that give what a test needs to judge a derivative."""

    size: ir.Operation
    slope: ir.Operation
    """For the norm of the residual's tangent."""
    tol: ir.Operation


@dataclass
class Test:
    """A comparison of a residual with a tolerance."""

    comparison: exits.Comparison
    norm: Norm | None
    """None if the residual is compared as it is, with its sign."""
    is_recurrent: bool = False
    """Whether each residual is made from the last, as a term of a series or a decaying level is."""
    is_stationary: bool = False
    """Whether its first derivative may be zero at the solution, as an objective's is."""
    hidden: list[ir.Value] = field(default_factory=list)
    """Without a norm, further values whose elements count as residuals where they are small."""
    gauges: Gauges = field(init=False)

    @property
    def flag(self) -> ir.Operation:
        return self.comparison.flag

    @property
    def residuals(self) -> list[ir.Value]:
        if self.norm is not None:
            return self.norm.residuals
        return [
            self.comparison.quantity,
            *[self.comparison.threshold] * self.comparison.is_equality,
        ]


@dataclass
class Iteration:
    """A `while` that stops on a tolerance, with the branches around it that skip it on one.

    Adding carried values replaces a loop or a branch, so those ops are found from the tests.
    """

    tests: list[Test]
    entry_tests: list[tuple[Test, int]]
    """The tests before the first step, each with the number of the loop's test that it is like."""
    guard_levels: list[int]
    """How far out each branch is that an entry test decides, the innermost being 0."""
    increments: list[ir.Operation]
    """The increments of the counters that stand still in the further steps."""
    is_solver: bool
    """Whether it is known not to be waiting for an event."""
    may_run_out: bool
    """Whether its limit on the steps holds for the further ones too."""
    is_unrolled: bool = False
    """Whether each test is a step of its own, and the loop may hold several solves in turn."""
    is_grouped: bool = False
    result_count: int = 0
    """How many results `outermost` had in the user's program."""
    active_results: dict[int, Role] = field(default_factory=dict)
    """The results that have a derivative, with their roles."""

    @property
    def loop(self) -> ir.Operation:
        return next(op for op in walk.enclosing(self.tests[0].flag) if op.name == "scf.while")

    @property
    def guards(self) -> list[ir.Operation]:
        around = list(walk.enclosing(self.loop))
        return [around[level] for level in self.guard_levels]

    @property
    def outermost(self) -> ir.Operation:
        """The op whose results the user's run and the longer one are compared by."""
        op = [self.loop, *self.guards][-1]
        return op.parent.operation if self.is_grouped else op

    @property
    def every_test(self) -> list[Test]:
        return [*self.tests, *(test for test, _ in self.entry_tests)]

    def within(self, copy: ir.Operation) -> Iteration:
        """The same for a copy of `outermost`, whose flags and gauges its tests then have."""
        old, new = (
            [op for block in walk.blocks(x) for op in walk.nested(block)]
            for x in (self.outermost, copy)
        )
        copies = dict(zip(old, new, strict=True))

        def moved(test: Test) -> Test:
            comparison = test.comparison._replace(flag=copies.get(test.flag, test.flag))
            made = replace(test, comparison=comparison)
            made.gauges = Gauges._make(copies.get(op, op) for op in test.gauges)
            return made

        entry_tests = [(moved(test), number) for test, number in self.entry_tests]
        return replace(self, tests=[*map(moved, self.tests)], entry_tests=entry_tests)


def exit_comparisons(loop: ir.Operation) -> list[exits.Comparison]:
    following = {each.current: each.next for each in dataflow.carried_values(loop)}
    if not following or any(map(is_tape, following)):
        return []
    found = exits.comparisons(walk.terminator(walk.body(loop)).operands[0], False, following)
    return [each for each in found if walk.is_inside(each.flag.result, loop)]
