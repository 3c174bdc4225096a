"""Making fewer passes over an array that is assembled or updated slice by slice."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion.frames import Box, Frame, framed
from loopgrad.ir import affine, control, generic, interface, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, info, shape_of
from loopgrad.loops import time_loops
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

# Below this many elements, a kernel saved costs more to compile than it gains.
_MIN_ELEMENTS = 1024


def _size(box: Box) -> int:
    return math.prod(map(len, box))


def box_of(op: ir.Operation) -> Box | None:
    """The part that an insert_slice writes, if that is constant and has no gaps."""
    if len(op.operands) > 2 or not info(op.result).is_static:
        return None
    window = tensor.window_of(op)
    if any(part.step != 1 for part in window):
        return None
    return tuple(range(p.start, p.start + (1 if p.size is None else p.size)) for p in window)


def _without(box: Box, hole: Box) -> Iterator[Box]:
    """Boxes that make up `box` without `hole`."""
    common = [
        range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(box, hole, strict=True)
    ]
    if not all(common):
        yield box
        return
    for axis, (side, cut) in enumerate(zip(box, common, strict=True)):
        for rest in filter(None, (range(side.start, cut.start), range(cut.stop, side.stop))):
            yield (*common[:axis], rest, *box[axis + 1 :])


def _holes(user: ir.Operation, number: int, frame: Frame) -> Iterator[Box]:
    """The boxes that a chain of insertions overwrites, from one use on, before any read."""
    while user.name == "tensor.insert_slice" and number == 1:
        if (found := framed(tensor.window_of(user))) is None or found[1] != frame:
            return
        yield found[0]
        following = walk.uses(user.result)
        if len(following) != 1 or frame.is_symbolic:  # Its length decides how holes overlap.
            return
        user, number = following[0]


def _fill_for(
    b: Builder, value: ir.Value, scalar: ir.Value, use: tuple[ir.Operation, int]
) -> ir.Value:
    """A new fill like `value`. What `use` overwrites is left out if that saves half the work."""
    sizes = tensor.extents(b, value)
    if (found := framed(tensor.whole(sizes))) and _size(found[0]) >= _MIN_ELEMENTS:
        whole, frame = found
        rest = [whole]
        for hole in _holes(*use, frame):
            rest = [part for box in rest for part in _without(box, hole)]
        if len(rest) <= 2 * len(sizes) and 2 * sum(map(_size, rest)) <= _size(whole):
            made = tensor.empty(b, sizes, element_of(value))
            for box in rest:
                border = generic.fill(b, scalar, frame.extents(b, box))
                made = tensor.insert_slice(b, border, made, frame.window(b, box))
            return made
    return generic.fill(b, scalar, sizes)


def _earliest_need(fill: ir.Operation, insertion: ir.Operation) -> ir.Operation:
    """The op before which a fill must exist, for the inserted part to be computed in place."""
    maker = walk.definer(insertion.operands[0])
    if maker is None or maker.block != insertion.block:
        return insertion
    return fill if fill.block == maker.block and maker.is_before_in_block(fill) else maker


def _rematerialize_fill(b: Builder, op: ir.Operation, scalar: ir.Value) -> None:
    """Give each op that would update a filled tensor its own fill, which is cheaper than a copy."""
    for user, number in walk.uses(op.result):
        inserts = user.name.startswith("tensor.insert") and number == 1
        if inserts or user.name in (*control.LOOPS, "scf.yield"):
            with b.before(_earliest_need(op, user) if inserts else user):
                b.location = op.location
                user.operands[number] = _fill_for(b, op.result, scalar, (user, number))
        elif user.name == "tensor.insert_slice" and len(walk.uses(op.result)) > 1:
            # Otherwise a grid's top row could be a copy of its first column, and so need all rows.
            if info(user.result).size(unknown=_MIN_ELEMENTS) >= time_loops.LEAST_POINTS:
                with b.before(user):
                    b.location = op.location
                    user.operands[number] = generic.fill(b, scalar, tensor.extents(b, op.result))


class _Update(NamedTuple):
    """`target[box] += factor * source`."""

    op: ir.Operation
    box: Box
    frame: Frame
    source: ir.Value
    factor: float


def _pointwise(b: Builder, value: ir.Value) -> generic.Parsed | None:
    """The generic that gives a value, if that is one scalar op on corresponding elements."""
    op = walk.definer(value, "linalg.generic")
    if op is None:
        return None
    parsed = generic.parse(b, op)
    own = affine.identity(parsed.generic.rank)
    aligned = all(access == own for _, access in parsed.generic.inputs)
    return parsed if aligned and len(parsed.code) == 1 and not parsed.generic.kind else None


def _scaled(b: Builder, value: ir.Value) -> tuple[ir.Value, float]:
    """Factor a value into another value and a finite constant."""
    parsed = _pointwise(b, value)
    if parsed is not None and len(parsed.arguments) == 1:
        op, source = parsed.code[0], parsed.generic.inputs[0][0]
        factors = [n for n in map(b.known, walk.operands(op)) if n is not None and math.isfinite(n)]
        if op.name == "arith.negf" or (op.name == "arith.mulf" and factors):
            return source, factors[0] if factors else -1
    return value, 1


def _update(b: Builder, op: ir.Operation | None) -> _Update | None:
    if op is None or op.name != "tensor.insert_slice" or not info(op.result).is_float:
        return None
    (part, target, *_), window = walk.operands(op), tensor.window_of(op)
    found = framed(window) if len(window) == len(shape_of(part)) else None
    if found is None or not (found[1].is_symbolic or info(target).is_static):
        return None
    if (parsed := _pointwise(b, part)) is None or parsed.code[0].name != "arith.addf":
        return None
    terms = [value for value, _ in parsed.generic.inputs]
    old = walk.definer(terms[0], "tensor.extract_slice") if len(terms) == 2 else None
    if old is None or old.operands[0] != target or tensor.window_of(old) != window:
        return None
    private = all(len(walk.uses(value)) == 1 for value in (part, terms[0]))
    return _Update(op, *found, *_scaled(b, terms[1])) if private else None


def _run_ending_at(b: Builder, op: ir.Operation) -> list[_Update]:
    """Consecutive updates that add one array at different shifts."""
    run: list[_Update] = []
    found = _update(b, op)
    while found is not None and found.op.block == op.block:
        if run and (found.source != run[0].source or len(walk.uses(found.op.result)) > 2):
            break
        if run and (found.frame, [*map(len, found.box)]) != (run[0].frame, [*map(len, run[0].box)]):
            break
        run.insert(0, found)
        found = _update(b, walk.definer(found.op.operands[1]))
    return run


def _covers(boxes: Iterable[Box], whole: Box) -> bool:
    rest = [whole]
    for box in boxes:
        rest = [part for each in rest for part in _without(each, box)]
    return not rest


def _merge_shifts(b: Builder, run: Sequence[_Update], *, is_argument: bool) -> bool:
    """Replace a run of updates by one stencil over a padded copy of their source."""
    sides = list(zip(*(update.box for update in run), strict=True))
    hull = tuple(range(min(s.start for s in side), max(s.stop for s in side)) for side in sides)
    source, target, frame = run[0].source, run[0].op.operands[1], run[0].frame
    if not _MIN_ELEMENTS <= _size(hull) <= 1.5 * _size(run[0].box):
        return False
    if is_argument and (frame.is_symbolic or not _covers((x.box for x in run), hull)):
        return False
    margins = [len(side) - len(own) for side, own in zip(hull, run[0].box, strict=True)]
    inner = tuple(range(m, len(side)) for m, side in zip(margins, hull, strict=True))
    padded_sizes = [m + len(side) for m, side in zip(margins, hull, strict=True)]
    extents, own = frame.extents(b, hull), affine.identity(len(hull))

    def shifted(update: _Update) -> tensor.Window:
        starts = (m + h.start - s.start for m, h, s in zip(margins, hull, update.box, strict=True))
        return tuple(map(tensor.Range, starts, extents))

    def total(elements: list[ir.Value], _: generic.Position) -> ir.Value:
        found = elements[0]
        for update, term in zip(run, elements[1:], strict=True):
            scaled = term if update.factor == 1 else b.arith("mulf", term, update.factor)
            found = b.arith("addf", found, scaled)
        return found

    with b.before(run[-1].op):
        # Adding a negative zero changes nothing, not even the sign of a zero.
        zeros = generic.fill(
            b, b.constant(-0.0, element_of(source)), frame.indices(b, padded_sizes)
        )
        padded = tensor.insert_slice(b, source, zeros, frame.window(b, inner))
        parts = [tensor.extract_slice(b, padded, shifted(update)) for update in run]
        inputs = [
            (value, own)
            for value in (tensor.extract_slice(b, target, frame.window(b, hull)), *parts)
        ]
        summed = generic.emit(b, generic.Generic(extents, inputs, total))
        run[-1].op.result.replace_all_uses_with(
            tensor.insert_slice(b, summed, target, frame.window(b, hull))
        )
    return True


def held_by_arguments(function: ir.Operation) -> set[ir.Value]:
    """The successive contents of the arguments that a function writes."""
    return {x for each in interface.written(function) for x in interface.contents(function, each)}


def _merge_all_shifts(b: Builder, entry: ir.Block) -> None:
    merged: set[ir.Operation] = set()
    held = held_by_arguments(entry.owner.operation)
    for op in reversed(walk.find(entry, "tensor.insert_slice")):
        if op not in merged:
            run = _run_ending_at(b, op)
            if len(run) > 1 and _merge_shifts(b, run, is_argument=op.result in held):
                merged.update(update.op for update in run)


def _rematerialize_fills(b: Builder, entry: ir.Block) -> None:
    for op in walk.find(entry, "linalg.generic"):
        if (scalar := tensor.filler(b, op.result)) is not None:
            _rematerialize_fill(b, op, scalar)


class MergeWindows(Pass):
    """Make fewer passes over arrays that are written slice by slice.

    Adding one array to several shifted slices of another, as the gradient of a stencil does,
    becomes one stencil. An array that is filled and then mostly overwritten has only the rest
    filled. Run it after the last `--simplify`, which would merge the fills again.
    """

    name = "merge-windows"

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        for function in structured_functions(module):
            entry = walk.body(function)
            for step in (_merge_all_shifts, _rematerialize_fills):
                with Builder(entry, function.location) as b:
                    step(b, entry)
                remove_dead_code(function)
