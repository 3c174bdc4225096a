"""The rewrites of this package, applied to the function that a derivative is taken of."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.kinks.squares import may_have_roots, smooth_squares
from loopgrad.autodiff.kinks.ties import has_ties, smooth_ties
from loopgrad.ir import walk
from loopgrad.transforms.simplify import simplify

_REWRITES = (smooth_squares, may_have_roots), (smooth_ties, has_ties)
"""Each with a quick test for the ops that it starts from."""


def smooth(function: ir.Operation, wrt: Sequence[int]) -> None:
    """Remove the kinks that do not show in the results. Every value stays as it is."""
    entry = walk.body(function)
    for rewrite, applies in _REWRITES:
        if applies(entry):
            inputs = [entry.arguments[k] for k in wrt]
            active = active_values(entry, inputs, walk.operands(walk.terminator(entry)))
            if rewrite(function, active):
                simplify(function)
