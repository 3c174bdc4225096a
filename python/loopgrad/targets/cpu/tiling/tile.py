"""Choosing how to tile one loop in time, and rewriting it."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.choices.chooser import Chooser
from loopgrad.ir import control, marks, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import static
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import info, integers_attr, shape_of
from loopgrad.loops.time_loops import KIND
from loopgrad.targets.cpu.tiling import kernels, rows, scalars
from loopgrad.targets.cpu.tiling.costs import Step
from loopgrad.targets.cpu.tiling.flow import Flow, code_of
from loopgrad.targets.cpu.tiling.survey import Fate, Item, Survey, gathered

_MOST_SCALAR_POINTS = 64  # A kernel on so few sources is deferred one source at a time.
_LEAST_POINTS, _LEAST_ROW = 1 << 21, 256  # Of an array of run-time size, for tiles to be used.


def _builder(op: ir.Operation) -> Builder:
    function = [op, *walk.enclosing(op)][-1].parent.operation
    return Builder(walk.body(function), op.location)


def _split_points(survey: Survey) -> None:
    """Take apart the kernels whose points may lie anywhere in the large arrays."""
    flow, items = survey.flow, survey.items()
    stores = (item.op for item in items if item.op.name in ("memref.load", "memref.store"))
    roots = (flow.root(op.operands[op.name == "memref.store"]) for op in stores)
    scattered = {x for x in roots if x in flow.pending and not survey.sizes.is_large(x)}
    with _builder(survey.loop) as b:
        for op, fate, *_ in (item for item in items if item.op.name == "sched.kernel"):
            work = kernel.parse(op)
            is_tiny = not work.reductions and None not in static(work.extents)
            is_tiny = is_tiny and survey.sizes.count(work.extents) <= _MOST_SCALAR_POINTS
            is_scattered = any(flow.root(x) in scattered for x, _ in rows.buffers_of(work))
            if is_tiny and (fate is Fate.GATHER or (fate is Fate.WHOLE and is_scattered)):
                kernels.as_scalar_loops(b, op)
            elif fate is Fate.GATHER:
                kernels.gather_ahead(b, op, gathered(work, flow))
    entered = (op for op in code_of(survey.loop, survey.enters) if marks.is_parallel(op))
    with _builder(survey.loop) as b:
        for op in reversed([op for op in entered if survey.enters(op)]):
            scalars.in_order(b, op)


def _carry_in_memory(survey: Survey) -> None:
    inner = (op for op in code_of(survey.loop, survey.enters) if op.name in control.STRUCTURED)
    ops, demanded = (
        [survey.loop, *filter(survey.enters, inner)],
        survey.flow.demanded(survey.enters),
    )
    with _builder(survey.loop) as b:
        for op, carry in scalars.late_carries(ops, survey.flow.pending, demanded):
            scalars.through_memory(b, op, carry)


def _defer(survey: Survey) -> None:
    flow, items = survey.flow, [item for item in survey.items() if item.fate is not Fate.AT_ONCE]
    code = list(code_of(survey.loop, survey.enters))
    with _builder(survey.loop) as b:
        elements = [item.op for item in items if item.op.name in ("memref.load", "memref.store")]
        others = [item for item in items if item.op.name not in ("memref.load", "memref.store")]
        scalars.defer_elements(b, code, elements)
        for op, _, _, _, cut in others:
            if op.name != "sched.kernel":
                op.attributes[marks.DEFERRED] = ir.UnitAttr.get()
            elif cut is None:
                kernels.defer_whole(b, op)
            else:
                for number, (value, _) in enumerate(kernel.parse(op).inputs):
                    if cut.parts[number] is None and _is_overwritten(flow, value):
                        kernels.snapshot(b, op, number)
                kernels.defer_rows(b, op, cut)


def _is_overwritten(flow: Flow, value: ir.Value) -> bool:
    """Whether each step writes the same buffer again."""
    root = flow.root(value)
    is_fresh = walk.definer(root, "memref.alloc") is not None and walk.is_inside(root, flow.loop)
    return root in flow.written and not is_fresh


def _grid(survey: Survey, items: list[Item]) -> ir.Value | None:
    """The largest array that the kernels cut into rows, as the code in front of the loop has it."""
    loop, found = survey.loop, []
    inits = {x: each.sources[0] for each in control.carries(loop) for x in each.targets}
    for item in (item for item in items if item.cut is not None):
        for view, _ in rows.buffers_of(kernel.parse(item.op)):
            root = survey.flow.root(view)
            if root in inits and inits[root][0] == loop:
                root = loop.operands[inits[root][1]]
            if len(shape_of(root)) == len(shape_of(view)) and not walk.is_inside(root, loop):
                found.append(root)
    return max(found, key=lambda x: info(x).size(survey.sizes.extent), default=None)


def _version_for_large(loop: ir.Operation, grid: ir.Value) -> ir.Operation:
    """A copy of the loop that runs in its place if an array turns out to be large."""
    with _builder(loop) as b, b.before(loop):
        ix, extents = b.index, memref.extents_of(b, grid)
        tests = [ix.compare("ge", ix.product(extents), _LEAST_POINTS)]
        if None in shape_of(grid)[1:]:
            tests.append(ix.compare("ge", ix.product(extents[1:]), _LEAST_ROW))
        copies: list[ir.Operation] = []

        def copy() -> list[ir.Value]:
            copies.append(b.clone(loop, {}))
            return walk.results(copies[-1])

        b.replace(loop, control.branch(b, functools.reduce(b.both, tests), copy, copy))
    return copies[0]


def _structure(items: list[Item]) -> object:
    """What tells this loop from others, whatever its sizes."""
    cut = (kernel.parse(item.op) for item in items if item.cut is not None)
    bodies = [
        ([len(how) for _, how in rows.operands_of(work)], [op.name for op in work.code])
        for work in cut
    ]
    return bodies, sum(item.fate is Fate.AT_ONCE for item in items)


def tile(loop: ir.Operation, chooser: Chooser) -> bool:
    """Tile a loop, if that is chosen. False if it is no time loop, though an inner one may be."""
    survey = Survey(loop)
    if not survey.is_time_loop():
        return False
    items, is_forced = survey.items(), chooser.is_forced(KIND)
    if (grid := _grid(survey, items)) is None:
        return False
    candidates = Step(survey, items).candidates(chooser.chip, is_forced=is_forced)
    structure = _structure(items), str(info(grid).element)
    knobs = chooser.choose(KIND, structure, shape_of(grid), loop.location, candidates).knobs
    if not knobs:
        return True
    if not (info(grid).is_static or is_forced):
        loop = _version_for_large(loop, grid)
    for rewrite in (_split_points, _carry_in_memory, _defer):
        rewrite(Survey(loop))
    loop.attributes[marks.TILED] = integers_attr(knobs)
    return True
