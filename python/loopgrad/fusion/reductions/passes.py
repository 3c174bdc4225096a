"""The passes of this package. They import the rest only for a function that has a use for it."""

from __future__ import annotations

from mlir import ir

from loopgrad.fusion.reductions.limits import FORCED, KIND, Limits
from loopgrad.ir import functions, marks
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.transforms.normalize import require_normal_form


def tile_reductions(function: ir.Operation, choices: str, *, is_derived: bool) -> None:
    """Tile a simplified function. `is_derived` says that reverse mode is about to be applied."""
    module, may_be_forced = functions.module_of(function), KIND in choices or "all:" in choices
    # A check for NaN names the op and the iteration in which it fails.
    if marks.CHECKS_FINITE in module.attributes:
        return
    if not (FORCED if may_be_forced else Limits()).applies_to(function):
        return
    from loopgrad.choices.chooser import Chooser
    from loopgrad.fusion.reductions import tiling

    chooser = Chooser(module, choices)
    if not chooser.is_off(KIND):
        limits = FORCED if chooser.is_forced(KIND) else Limits()
        tiling.tile(function, chooser, limits, is_derived=is_derived)


class TileReductions(Pass):
    """Compute large intermediates a tile at a time, in a loop with the reductions that read them.

    An intermediate qualifies if it is much larger than what it is computed from, as the scores of
    attention and the differences of all pairs are. The loop runs over blocks of rows, and over
    batches. A reduction along one of those axes becomes a running sum or extremum. Reductions that
    cannot share a loop each compute their tiles again, also inside a loop over time.

    The iterations are independent, so later passes share them among threads. `--differentiate` does
    the same to a function just before it applies reverse mode, which then stores no tile either.
    """

    name = "tile-reductions"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        for function in structured_functions(module):
            tile_reductions(function, self.choices, is_derived=False)
