"""The pass that chooses how convolutions and their gradients are computed."""

from __future__ import annotations

import math
from collections.abc import Hashable

from mlir import ir

from loopgrad.choices.chooser import Chooser
from loopgrad.ir import marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

WINOGRAD = "winograd"
_LEAST_TERMS = 1 << 22


def _is_over_taps(op: ir.Operation) -> bool:
    return marks.OVER_TAPS in op.attributes


class GatherTaps(Pass):
    """Compute the gradient of a convolution by its input as one convolution.

    Reverse mode gives a loop over the taps, each of which adds to a shifted window. The choice
    `gather-taps` pads the cotangent with zeros instead, so that each element is written once.
    A zero times an infinite tap is NaN, so this applies only where a NaN leads to careful code.
    """

    name = "gather-taps"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        if not marks.reruns_on_nan(module):
            return
        for function in structured_functions(module):
            found = walk.find(walk.body(function), "scf.for")
            if loops := [op for op in found if _is_over_taps(op) and not _is_over_taps(op.parent)]:
                from loopgrad.fusion.convolutions import gathering

                chooser = Chooser(module, self.choices)
                with Builder(walk.body(function), function.location) as b:
                    for op in loops:
                        gathering.plan(b, op, chooser)
                remove_dead_code(function)


def _may_convolve(op: ir.Operation, least_terms: int) -> bool:
    extents = walk.integers(op, "static_extents")
    return len(extents) >= 7 and extents.count(3) >= 2 and math.prod(extents) >= least_terms


class UseWinograd(Pass):
    """Compute 3 x 3 convolutions and their gradients with 4/9 of the products. Run after `--fuse`.

    The choice `winograd` applies to kernels with a stride of 1, the channels last, and an even
    height and width. Its knob is the most tiles of 2 x 2 results that are in the cache at once.
    Layers of one shape share a function. Its many kernels take long to compile, so it is only
    ever tuned, pinned or forced.
    """

    name = "use-winograd"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        chooser, defined = Chooser(module, self.choices), dict[Hashable, ir.Operation]()
        if chooser.is_off(WINOGRAD) or marks.CAREFUL in module.attributes:
            return
        least = 1 if chooser.is_forced(WINOGRAD) else _LEAST_TERMS
        for function in structured_functions(module):
            every = walk.find(walk.body(function), "sched.kernel")
            if found := [op for op in every if _may_convolve(op, least)]:
                from loopgrad.fusion.convolutions import minimal_filtering

                with Builder(walk.body(function), function.location) as b:
                    for op in found:
                        minimal_filtering.plan(b, op, chooser, defined)
