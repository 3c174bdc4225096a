"""Making fewer passes over an array that is assembled or updated slice by slice."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, control, generic, interface, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, info, shape_of
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

# Below this many elements, a kernel saved costs more to compile than it gains.
_MIN_ELEMENTS = 1024

_Box = tuple[range, ...]


def _size(box: _Box) -> int:
    return math.prod(map(len, box))


def _window(box: _Box) -> tensor.Window:
    return tuple(tensor.Range(side.start, len(side)) for side in box)


def box_of(op: ir.Operation) -> _Box | None:
    """The part that an insert_slice writes, if that is constant and has no gaps."""
    if len(op.operands) > 2 or not info(op.result).is_static:
        return None
    window = tensor.window_of(op)
    if any(part.step != 1 for part in window):
        return None
    return tuple(range(p.start, p.start + (1 if p.size is None else p.size)) for p in window)


def _without(box: _Box, hole: _Box) -> Iterator[_Box]:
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


def _overwrites(user: ir.Operation, number: int) -> Iterator[_Box]:
    """The boxes that a chain of insertions overwrites, from one use on, before any read."""
    while user.name == "tensor.insert_slice" and number == 1 and (box := box_of(user)):
        yield box
        following = walk.uses(user.result)
        if len(following) != 1:
            return
        user, number = following[0]


def _fill_for(b: Builder, value: ir.Value, scalar: ir.Value, holes: Sequence[_Box]) -> ir.Value:
    """A new fill like `value`. The holes are left uninitialized if that saves half the work."""
    sizes = tensor.extents(b, value)
    if holes and info(value).size() >= _MIN_ELEMENTS:
        rest = [tuple(map(range, sizes))]
        for hole in holes:
            rest = [part for box in rest for part in _without(box, hole)]
        if len(rest) <= 2 * len(sizes) and 2 * sum(map(_size, rest)) <= info(value).size():
            made = tensor.empty(b, sizes, element_of(value))
            for box in rest:
                border = generic.fill(b, scalar, [len(side) for side in box])
                made = tensor.insert_slice(b, border, made, _window(box))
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
                holes = list(_overwrites(user, number))
                user.operands[number] = _fill_for(b, op.result, scalar, holes)


class _Update(NamedTuple):
    """`target[box] += factor * source`."""

    op: ir.Operation
    box: _Box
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
    (part, target, *_), box = walk.operands(op), box_of(op)
    parsed = _pointwise(b, part)
    if box is None or parsed is None or parsed.code[0].name != "arith.addf":
        return None
    terms = [value for value, _ in parsed.generic.inputs]
    old = walk.definer(terms[0], "tensor.extract_slice") if len(terms) == 2 else None
    if old is None or old.operands[0] != target or tensor.window_of(old) != _window(box):
        return None
    private = all(len(walk.uses(value)) == 1 for value in (part, terms[0]))
    return _Update(op, box, *_scaled(b, terms[1])) if private else None


def _run_ending_at(b: Builder, op: ir.Operation) -> list[_Update]:
    """Consecutive updates that add one array at different shifts."""
    run: list[_Update] = []
    found = _update(b, op)
    while found is not None and found.op.block == op.block:
        if run and (found.source != run[0].source or len(walk.uses(found.op.result)) > 2):
            break
        run.insert(0, found)
        found = _update(b, walk.definer(found.op.operands[1]))
    return run


def _covers(boxes: Iterable[_Box], whole: _Box) -> bool:
    rest = [whole]
    for box in boxes:
        rest = [part for each in rest for part in _without(each, box)]
    return not rest


def _merge_shifts(b: Builder, run: Sequence[_Update], *, is_argument: bool) -> bool:
    """Replace a run of updates by one stencil over a padded copy of their source."""
    sides = list(zip(*(update.box for update in run), strict=True))
    hull = tuple(range(min(s.start for s in side), max(s.stop for s in side)) for side in sides)
    source, target, sizes = run[0].source, run[0].op.operands[1], shape_of(run[0].source)
    if not _MIN_ELEMENTS <= _size(hull) <= 1.5 * _size(run[0].box):
        return False
    if is_argument and not _covers((update.box for update in run), hull):
        return False
    margins = [len(side) - (n or 0) for side, n in zip(hull, sizes, strict=True)]
    inner = tuple(range(m, len(side)) for m, side in zip(margins, hull, strict=True))
    padded_sizes = [m + len(side) for m, side in zip(margins, hull, strict=True)]
    extents, own = [len(side) for side in hull], affine.identity(len(hull))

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
        zeros = generic.fill(b, b.constant(-0.0, element_of(source)), padded_sizes)
        padded = tensor.insert_slice(b, source, zeros, _window(inner))
        parts = [tensor.extract_slice(b, padded, shifted(update)) for update in run]
        inputs = [
            (value, own) for value in (tensor.extract_slice(b, target, _window(hull)), *parts)
        ]
        summed = generic.emit(b, generic.Generic(extents, inputs, total))
        run[-1].op.result.replace_all_uses_with(
            tensor.insert_slice(b, summed, target, _window(hull))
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
