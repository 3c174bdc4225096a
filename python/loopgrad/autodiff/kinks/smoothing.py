"""The rewrites of this package, applied to the function that a derivative is taken of."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.kinks.formulas import KINKS
from loopgrad.autodiff.kinks.roots import SIGNING
from loopgrad.autodiff.kinks.squares import smooth_squares
from loopgrad.autodiff.kinks.ties import smooth_ties
from loopgrad.ir import walk
from loopgrad.transforms.simplify import simplify

_REWRITES = (smooth_squares, (*SIGNING, "math.sqrt", "math.powf")), (smooth_ties, KINKS)
"""Each with the ops that it starts from."""


def smooth(function: ir.Operation, wrt: Sequence[int]) -> None:
    """Remove the kinks that do not show in the results. Every value stays as it is."""
    entry = walk.body(function)
    for rewrite, starts in _REWRITES:
        if walk.find(entry, *starts):
            inputs = [entry.arguments[k] for k in wrt]
            active = active_values(entry, inputs, walk.operands(walk.terminator(entry)))
            if rewrite(function, active):
                simplify(function)
