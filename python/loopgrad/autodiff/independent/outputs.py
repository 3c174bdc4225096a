"""Outputs whose cotangent follows from each element alone, as in a mean of squared errors.

An iteration can compute such a seed from the element or the row that it has just written. So the
loop need not run to its end first.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from mlir import ir

from loopgrad.autodiff.independent.choice import Chooser
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import info


def _is_row(b: Builder, write: ir.Operation) -> bool:
    """Whether a `tensor.insert_slice` takes one position or all of each axis."""
    pairs = zip(tensor.window_of(write), tensor.whole(tensor.extents(b, write.result)), strict=True)
    return all(x.size is None or tensor.same_window(b, (x,), (whole,)) for x, whole in pairs)


def final_writes(
    b: Builder, loop: ir.Operation, number: int, independent: Chooser
) -> list[ir.Operation] | None:
    """The insertions into a carried tensor, if each iteration makes all, at distinct places.

    They may also be the final writes of one independent loop inside.
    """
    block, found = walk.body(loop), []
    state, start = walk.terminator(block).operands[number], block.arguments[number + 1]
    last = walk.definer(state)
    if last is not None and last.name == "scf.for" and last.block == block:
        k, facts = state.result_number, independent[last]
        is_output = facts is not None and facts.kinds[k] == "disjoint" and k not in facts.read
        is_alone = is_output and last.operands[k + 3] == start
        return final_writes(b, last, k, independent) if is_alone else None
    if last is not None and last.name == "tensor.insert_slice" and last.block == block:
        return [last] if last.operands[1] == start and _is_row(b, last) else None
    while (op := walk.definer(state, "tensor.insert")) is not None and op.block == block:
        found.append(op)
        state = op.operands[1]
    places = itertools.combinations((walk.operands(op)[2:] for op in found), 2)
    are_distinct = all(
        any(b.index.decide("ne", x, y) for x, y in zip(*pair, strict=True)) for pair in places
    )
    return found if are_distinct and state == start else None


class PointwiseSeed:
    """The cotangent of a loop's result, as element-wise work on that result and on other values."""

    def __init__(self, b: Builder, result: ir.Value, seed: ir.Value) -> None:
        self._b, self._result, self._seed = b, result, seed
        loop = result.owner.operation
        code = walk.ops(loop.block)
        self._steps: dict[ir.Value, generic.Generic] = {}
        """The element-wise work that depends on the result."""
        is_checked = False
        for op in code[code.index(loop) + 1 :]:
            is_checked = is_checked or traits.may_raise(op)
            if op.name == "linalg.generic" and self._is_step(op, is_checked):
                self._steps[op.result] = generic.parse(b, op).generic
        needed = [seed]
        for value in needed:
            inputs = self._steps[value].inputs if value in self._steps else ()
            needed += [x for x, _ in inputs if x not in needed]
        self.inputs = [x for x in needed if not self._follows(x)]
        """The other values. The seed can be used only if all of them are known before the loop."""

    def _follows(self, value: ir.Value) -> bool:
        return value == self._result or value in self._steps

    def _is_step(self, op: ir.Operation, is_checked: bool) -> bool:
        """A check after the loop may be the one that makes two run-time extents agree."""
        operands = walk.operands(op)
        if not any(map(self._follows, operands)) or traits.body_can_trap(op):
            return False
        work = generic.parse(self._b, op).generic
        own = affine.identity(work.rank)
        return (
            work.kind is None
            and all(access == own for x, access in work.inputs if self._follows(x))
            and (not is_checked or all(info(x).is_static for x in operands))
        )

    def _evaluate(
        self,
        written: ir.Value,
        read: Callable[[generic.Input], ir.Value],
        at: generic.Position,
        rank: int,
    ) -> ir.Value:
        """The seed at one place, given the result's element and a way to read the other values."""
        found = {self._result: written}

        def element(source: generic.Input) -> ir.Value:
            if not self._follows(source[0]):
                return read(source)
            if source[0] not in found:
                work = self._steps[source[0]]
                found[source[0]] = work.body(list(map(element, work.inputs)), at)
            return found[source[0]]

        return element((self._seed, affine.identity(rank)))

    def _for_row(self, row: ir.Value, window: tensor.Window) -> ir.Value:
        b, rank = self._b, len(window)
        point = {d: part.start for d, part in enumerate(window) if part.size is None}
        kept = [d for d in range(rank) if d not in point]
        extents = [1 if part.size is None else part.size for part in window]
        read = [(self._seed, affine.identity(rank))]
        for value, _ in read:
            read += self._steps[value].inputs if value in self._steps else ()
        sources = list(dict.fromkeys(x for x in read if not self._follows(x[0])))

        def sliced(source: generic.Input) -> generic.Input:
            if not source[1]:
                return source
            part, access = generic.footprint(b, source[1], extents, point)
            inside = affine.compose(access, affine.renumbering(kept, rank))
            return tensor.extract_slice(b, source[0], part), inside

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            given = dict(zip(sources, elements[1:], strict=True))

            def position(d: int) -> Index:
                return point[d] if d in point else at(kept.index(d))

            return self._evaluate(elements[0], given.__getitem__, position, rank)

        inputs = [(row, affine.identity(len(kept))), *map(sliced, sources)]
        return generic.emit(b, generic.Generic(tensor.window_extents(window), inputs, body))

    def at(self, write: ir.Operation) -> ir.Value:
        """The seed for the element or the row that an insertion writes."""
        written, _, *place = walk.operands(write)
        if write.name == "tensor.insert_slice":
            return self._for_row(written, tensor.window_of(write))
        read = functools.partial(generic.element_at, self._b, point=place)
        return self._evaluate(written, read, place.__getitem__, len(place))


class OutputSeeds:
    """The writes whose cotangents are pointwise seeds, until they have been transposed."""

    def __init__(self) -> None:
        self._seeds: dict[ir.Value, PointwiseSeed] = {}
        self._states: set[ir.Value] = set()
        """The outputs as the loops around those writes carry them."""

    def add(self, write: ir.Operation, seed: PointwiseSeed, outermost: ir.Operation) -> None:
        self._seeds[write.result], state = seed, write.operands[1]
        while (op := walk.definer(state)) is not None:
            state = op.operands[1]
        while walk.is_inside(state, outermost):
            self._states.add(state)
            state = state.owner.owner.operation.operands[state.arg_number + 2]

    def carried_by(self, loop: ir.Operation) -> list[int]:
        """The numbers of a counted loop's values that are such outputs."""
        carried = walk.arguments(walk.body(loop))[1:] if self._seeds else ()
        return [k for k, value in enumerate(carried) if value in self._states]

    def take(self, op: ir.Operation) -> ir.Value | None:
        """Emit the cotangent of what an op writes, if it is one of the writes."""
        if self._seeds and op.name in tensor.INSERTIONS and op.result in self._seeds:
            return self._seeds.pop(op.result).at(op)
        return None
