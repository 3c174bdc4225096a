"""Turning a function into its derivative."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.autodiff import finite
from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.careful.nesting import is_careful
from loopgrad.autodiff.convergence import stand_ins
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.independent.choice import Chooser
from loopgrad.autodiff.independent.fitting import find_fitting
from loopgrad.autodiff.independent.selections import fold_afterwards
from loopgrad.autodiff.prepare import expand_into_loops, sink_reshapes
from loopgrad.autodiff.reverse import Reverse
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.diff.derivative_ops import DerivativeOp


def derive(
    function: ir.Operation,
    diff_op: DerivativeOp,
    reverser: Callable[[Builder, set[ir.Value], bool], Reverse] = Reverse,
    prepare: Callable[[list[ir.Value]], None] = lambda seeds: None,
    memory: int | None = None,
) -> Forward | Reverse:
    """Rewrite a copy of a derivative op's callee to take the op's operands and give its results.

    `prepare` may rewrite the function, once that has its arguments for the seeds. `memory` is the
    budget in bytes, if there is one.
    """
    entry, is_forward = walk.body(function), diff_op.name == "diff.jvp"
    end, place = walk.terminator(entry), function.location
    inputs = [entry.arguments[k] for k in diff_op.wrt]
    seeds = [entry.add_argument(seed.type, place) for seed in diff_op.seeds]
    prepare(seeds)

    def outputs() -> list[ir.Value]:  # Rewriting a loop renames its results.
        return [end.operands[k] for k in diff_op.of]

    def find_active() -> set[ir.Value]:
        return active_values(entry, inputs, [*outputs(), *stand_ins.sources(watched)])

    watched = stand_ins.find(entry) if is_forward else []
    with Builder(entry, place) as b:
        sink_reshapes(b, entry)
    active = find_active()
    with Builder(entry, place) as b:
        expanded = expand_into_loops(b, entry, active, is_reverse=not is_forward)
    if expanded:
        active = find_active()
    stage = finite.Stage.after(function, not is_forward) if finite.is_checked(function) else None
    fitting = None
    if stage is not None:
        finite.name_iterations(function)
    elif not is_forward:
        with Builder(entry, place) as b:
            fitting = None if memory is None else find_fitting(b, entry, active, memory)
            is_changed = fold_afterwards(b, entry, active) if fitting is None else bool(fitting)
        active = find_active() if is_changed else active
    code = walk.ops(entry)[:-1]
    with Builder(entry, place) as b, b.before(end):
        b.location = place
        mode = (
            Forward(b, active, dict(zip(inputs, seeds, strict=True)))
            if is_forward
            else reverser(b, active, is_careful(function))
        )
        if stage is not None:
            mode.locate = stage.mark
        elif isinstance(mode, Reverse):  # A checked one reports the first NaN in the usual order.
            mode.independent = Chooser(active, fitting)
        if isinstance(mode, Forward):
            stand_ins.announce(mode, watched)
            mode.run(code)
            stand_ins.resolve(mode, watched)
            finish_function(b, function, [*walk.operands(end), *map(mode.of, outputs())])
            mode.finish()
        else:
            for value, seed in zip(outputs(), seeds or [b.like(1, end.operands[0])], strict=False):
                mode.cotangents.add(value, seed)
            mode.run(code)
            found = [mode.cotangents.take(value) for value in inputs]
            finish_function(b, function, [*walk.operands(end), *found])
        b.discard(end)
    if stage is not None:
        finite.check_stage(function, stage.order)
        finite.name_iterations(function)
    return mode
