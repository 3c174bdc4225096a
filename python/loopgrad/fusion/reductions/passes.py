"""The passes of this package. They import the rest only for a function that has a use for it."""

from __future__ import annotations

from mlir import ir

from loopgrad.fusion.reductions.limits import FORCED, KIND, Limits
from loopgrad.ir import functions, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.transforms.normalize import require_normal_form
from loopgrad.transforms.simplify import simplify


def tile_reductions(function: ir.Operation, choices: str, *, is_derived: bool) -> None:
    """Tile a simplified function. `is_derived` says that reverse mode is about to be applied."""
    module = functions.module_of(function)
    may_be_forced = f"{KIND}:" in choices or "all:" in choices
    # A check for NaN names the op and the iteration in which it fails.
    if marks.CHECKS_FINITE in module.attributes:
        return
    if not (FORCED if may_be_forced else Limits()).applies_to(function):
        return
    from loopgrad.choices.chooser import Chooser

    chooser = Chooser(module, choices)
    if not chooser.is_off(KIND):
        from loopgrad.fusion.reductions import tiling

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


class SkipMaskedTiles(Pass):
    """Narrow each tile of `--tile-reductions` to the columns that a mask does not hide.

    The mask is boolean, additive or a factor, and is a formula of the positions or is given. Each
    iteration finds the first and the last column that it shows. Interval arithmetic on the values
    at hand then tests that the other columns would have changed nothing. If that fails, as it does
    for a hidden NaN or for a row that sees no column, the loop runs again on whole tiles.

    Run it after `--differentiate`. It treats a backward loop as any other.
    """

    name = "skip-masked-tiles"

    def run(self, module: ir.Operation) -> None:
        # Careful derivatives depend on the signs of zeros, of which intervals know nothing.
        if marks.CAREFUL in module.attributes:
            return
        for function in structured_functions(module):
            entry = walk.body(function)
            loops = filter(marks.is_over_tiles, walk.find(entry, "scf.for"))
            if inner := [x for x in loops if not walk.find(walk.body(x), "scf.for", "scf.while")]:
                from loopgrad.fusion.reductions.skipping import skip_masked_columns

                with Builder(entry, function.location) as b:
                    is_changed = [skip_masked_columns(b, loop) for loop in inner]
                if any(is_changed):
                    simplify(function)
