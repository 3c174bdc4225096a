"""The pass that chooses between storing a loop's values and computing them again."""

from __future__ import annotations

from mlir import ir

from loopgrad.choices.chooser import Chooser
from loopgrad.ir import marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import describe, info, tape_entry
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

SEGMENTS, VALUES = "checkpoint", "recompute"
"""The kinds of choice."""
LEAST_ROW = 1 << 10  # A step that stores fewer bytes waits for its arithmetic, and not for memory.
TYPICAL_EXTENT = 256


def _may_gain(loop: ir.Operation, least_row: int, least_tape: int) -> bool:
    """Whether a loop may store so many bytes, by the types of its initial values."""
    inits = walk.operands(loop)[3:]
    empty = [info(x) for x in inits if walk.definer(x, "tensor.empty")]
    entries = [describe(tape_entry(x.type)) for x in inits if walk.definer(x, "diff.tape")]
    stacks = [each for each in empty if len(each.shape) > 1]
    stacks += [each._replace(shape=(None, *each.shape)) for each in entries if each.shape]
    if not stacks or marks.is_skewed(loop) or marks.is_fallback(loop):
        return False
    rows = sum(each._replace(shape=each.shape[1:]).bytes(TYPICAL_EXTENT) for each in stacks)
    return rows >= least_row and sum(each.bytes(least_tape) for each in stacks) >= least_tape


class PlanTapes(Pass):
    """Compute again what a counted loop stores for its backward loop, where that is faster.

    The choice `checkpoint` cuts the loop into segments whose stacks stay in the cache, and replays
    each just before it is undone. Its knob is a segment's size in KiB. If only the run knows how
    large the stacks are, a loop whose stacks fit the cache is one segment, and is not replayed.

    Failing that, the choice `recompute` stores fewer values of each step, and lets the backward
    loop compute the others, even with functions such as `exp`. Its knob is the price of one such
    function, in quarters of a stored element.
    """

    name = "plan-tapes"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        chooser = Chooser(module, self.choices)
        is_forced = chooser.is_forced(SEGMENTS) or chooser.is_forced(VALUES)
        least = (1, 1) if is_forced else (LEAST_ROW, chooser.chip.l2_bytes)
        if chooser.is_off(SEGMENTS) and chooser.is_off(VALUES):
            return
        for function in structured_functions(module):
            loops = walk.find(walk.body(function), "scf.for")
            if bodies := [walk.body(op) for op in loops if _may_gain(op, *least)]:
                _plan(function, bodies, chooser)


def _plan(function: ir.Operation, bodies: list[ir.Block], chooser: Chooser) -> None:
    """Loops are given by their blocks, which outlast the ops that a rewrite replaces."""
    from loopgrad.autodiff.recomputation import pairs, segments, values

    is_changed = False
    with Builder(walk.body(function), function.location) as b:
        for block in reversed(bodies):  # Inner loops are copied with the outer ones.
            if (pair := pairs.find(block.owner.operation)) is not None:
                is_changed |= segments.plan(b, pair, chooser) or values.plan(b, pair, chooser)
    if is_changed:
        remove_dead_code(function)
