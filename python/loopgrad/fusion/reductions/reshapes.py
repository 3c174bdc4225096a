"""Moving reshapes from large intermediates to the small tensors around them.

PyTorch merges the batch axes around each product, so its scores are reshaped twice. No tile can be
followed through a reshape, but a generic can as well run over the unmerged axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.fusion.reductions.groups import cut_through
from loopgrad.fusion.reductions.limits import Expanded, unreshaped
from loopgrad.ir import affine, generic, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of
from loopgrad.ops import layout


class _Split(NamedTuple):
    axis: int
    extents: Sequence[Index]
    """Of the axes that it becomes."""

    def of(self, extents: Sequence[Index]) -> list[Index]:
        return [*extents[: self.axis], *self.extents, *extents[self.axis + 1 :]]


def _is_only_reader(value: ir.Value) -> bool:
    """Whether nothing else needs the tensor that some reshapes start from."""
    while (op := walk.definer(value)) is not None and op.name in tensor.RESHAPES:
        if len(walk.uses(value := op.operands[0])) > 1:
            return False
    return True


def _split_between(b: Builder, coarse: ir.Value, fine: ir.Value) -> _Split | None:
    few, many = tensor.extents(b, coarse), tensor.extents(b, fine)
    count = len(many) - len(few) + 1
    for axis in range(len(few)) if count > 1 else ():
        if b.index.equal((split := _Split(axis, many[axis : axis + count])).of(few), many):
            return split
    return None


class _Mover:
    def __init__(self, b: Builder, expanded: Expanded) -> None:
        self._b, self._expanded = b, expanded

    def split(self, value: ir.Value, split: _Split) -> ir.Value:
        b, source = self._b, unreshaped(value)
        extents = split.of(tensor.extents(b, value))
        if (scalar := tensor.filler(b, value)) is not None:
            return generic.fill(b, scalar, extents)
        if b.index.equal(tensor.extents(b, source), extents):
            return source
        op = walk.definer(value, "linalg.generic")
        if op is not None and value in self._expanded and len(walk.uses(value)) == 1:
            if (found := self.refined(op, split)) is not None:
                return found
        return layout.reshape(b, source, extents)

    def refined(self, op: ir.Operation, split: _Split) -> ir.Value | None:
        """A generic with one dimension split, if each input takes that plainly."""
        b, d, count = self._b, split.axis, len(split.extents)
        work = generic.parse(b, op).generic
        cuts = [cut_through(access, (d,)) for _, access in work.inputs]
        if None in cuts or marks.LOOP_SUM in op.attributes:
            return None
        moved = affine.access(k if k <= d else k + count - 1 for k in range(len(work.extents)))
        inputs = []
        for (value, access), cut in zip(work.inputs, cuts, strict=True):
            access = affine.compose(access, moved)
            if cut and (axis := cut[0]) is not None:
                value = self.split(value, split._replace(axis=axis))
                access = (*access[:axis], *affine.access(range(d, d + count)), *access[axis + 1 :])
            inputs.append((value, access))

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            def position(k: int) -> Index:
                if k != d:
                    return at(k if k < d else k + count - 1)
                found: Index = 0
                for inner, n in enumerate(split.extents, d):
                    found = b.index.add(b.index.mul(found, n), at(inner))
                return found

            return work.body(elements, position)

        is_kept = d < work.rank
        init = self.split(work.init, split) if work.init and is_kept else work.init
        reductions = work.reductions + (0 if is_kept else count - 1)
        extents = split.of(work.extents)
        return generic.emit(b, generic.Generic(extents, inputs, body, work.kind, reductions, init))

    def move(self, value: ir.Value) -> list[ir.Value]:
        """Remove one reshape. Gives the new ones that its users' results have got."""
        b, source, found = self._b, unreshaped(value), []
        is_own = walk.definer(source, "linalg.generic") is not None and _is_only_reader(value)
        if is_own and (split := _split_between(b, source, value)) is not None:
            with b.before(value.owner.operation):
                b.location = source.location
                if (new := self.refined(source.owner.operation, split)) is not None:
                    value.replace_all_uses_with(tensor.cast(b, new, shape_of(value)))
        elif (split := _split_between(b, value, source)) is not None:
            users = [user for user, _ in walk.uses(value) if user.name == "linalg.generic"]
            for user in dict.fromkeys(users):
                inputs = generic.parse(b, user).generic.inputs
                d = next((how[split.axis].plain for x, how in inputs if x == value), None)
                with b.before(user):
                    new = None if d is None else self.refined(user, split._replace(axis=d))
                    if new is not None:
                        new = layout.reshape(b, new, tensor.extents(b, user.result))
                        user.result.replace_all_uses_with(
                            tensor.cast(b, new, shape_of(user.result))
                        )
                        found.append(new)
        return found


def move_reshapes(b: Builder, entry: ir.Block, expanded: Expanded) -> bool:
    """Says whether there were any. The code that this replaces is left dead."""
    mover, is_changed = _Mover(b, expanded), False
    pending = [op.result for op in walk.find(entry, *tensor.RESHAPES)]
    for value in pending:
        is_last = any(user.name not in tensor.RESHAPES for user, _ in walk.uses(value))
        if is_last and value != unreshaped(value) and value in expanded:
            pending += mover.move(value)
            is_changed = True
    return is_changed
