"""The passes that turn fixed points, reversible loops and custom solvers into plain code."""

from __future__ import annotations

from loopgrad.autodiff.expander import LowerComposites
from loopgrad.autodiff.solvers import (  # noqa: F401  They fill the tables.
    fixed_point,
    implicit,
    reversible,
)


class LowerFixedPoints(LowerComposites):
    """Turn each `diff.fixed_point` into a `while` loop, after expanding all derivative ops.

    What the step computes from its parameters alone goes in front of the loop.
    """

    name = "lower-fixed-points"
    ops = ("diff.fixed_point",)


class LowerReversible(LowerComposites):
    """Turn each `diff.reversible` into a `for` loop, after expanding all derivative ops.

    A check of the expected values follows the loop. Each `diff.undo` becomes its inverse's code.
    """

    name = "lower-reversible"
    ops = ("diff.reversible", "diff.undo")


class LowerCustomSolvers(LowerComposites):
    """Replace each `diff.linear_solve` by its solver, after expanding all derivative ops.

    Each `diff.root` becomes the point that it is given.
    """

    name = "lower-custom-solvers"
    ops = ("diff.root", "diff.linear_solve")
