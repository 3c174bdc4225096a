"""The passes that turn fixed points and reversible loops into plain loops."""

from __future__ import annotations

from loopgrad.autodiff.expander import LowerComposites
from loopgrad.autodiff.solvers import fixed_point, reversible  # noqa: F401  They fill the tables.


class LowerFixedPoints(LowerComposites):
    """Turn each `diff.fixed_point` into a `while` loop, after expanding all derivative requests.

    What the step computes from its parameters alone goes in front of the loop.
    """

    name = "lower-fixed-points"
    ops = ("diff.fixed_point",)


class LowerReversible(LowerComposites):
    """Turn each `diff.reversible` into a `for` loop, after expanding all derivative requests.

    A check of the expected values follows the loop. Each `diff.undo` becomes its inverse's code.
    """

    name = "lower-reversible"
    ops = ("diff.reversible", "diff.undo")
