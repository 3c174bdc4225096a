"""The pass that makes equal run-time extents one value."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import interface
from loopgrad.ir.passes import Pass, structured_functions


class UnifyExtents(Pass):
    """Give all run-time extents that are equal one value, so that later passes see them as such.

    It follows the symbols in a function's attribute `loopgrad.symbols` through slices, loops,
    branches and tapes. Comparisons that their ranges decide are folded. Run `--simplify` after it.
    """

    name = "unify-extents"

    def run(self, module: ir.Operation) -> None:
        for function in filter(interface.symbols, structured_functions(module)):
            from loopgrad.transforms.extents.rewriting import unify  # Most code has no symbols.

            unify(function)
