"""Carried tensors that are scratch space: an iteration reads only what it has written itself."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, tensor, walk
from loopgrad.loops.dependence.accesses import accesses, merged, passed_to, versions
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.polynomials import Polynomial, any_of, at_least, below, within

_Box = tuple[tuple[Polynomial, Polynomial], ...]
"""For each axis, the first position and the one past the last."""

_MOST_VERSIONS = 200


class _Written:
    """The boxes that are certainly written between a loop's argument and each later version."""

    def __init__(self, forms: Forms, start: ir.Value) -> None:
        self._forms = forms
        self._boxes: dict[ir.Value, list[_Box]] = {start: []}

    def before(self, version: ir.Value) -> list[_Box]:
        if version not in self._boxes:
            self._boxes[version] = self._derive(version)
        return self._boxes[version]

    def _derive(self, version: ir.Value) -> list[_Box]:
        maker, of = walk.definer(version), self._forms.of
        op = maker or version.owner.owner.operation
        if op.name == "tensor.cast":
            return self.before(op.operands[0])
        if op.name in tensor.INSERTIONS:
            points = tuple(map(tensor.Range, walk.operands(op)[2:]))
            window = points if op.name == "tensor.insert" else tensor.window_of(op)
            box = tuple((of(x), of(x) + of(1 if n is None else n)) for x, n, _ in window)
            is_dense = all(of(part.step).number == 1 for part in window)
            return self.before(op.operands[1]) + [box] * is_dense
        sources = [user.operands[k] for user, k in merged(version)]
        if op.name not in control.LOOPS:
            first, second = map(self.before, sources)
            return [box for box in first if box in second]
        if op.name == "scf.while":
            if maker is not None or version.owner != walk.body(op):
                return [box for box in self.before(sources[0]) if self._is_fixed(box, op)]
            return self.before(sources[0]) if versions(op, version.arg_number) else []
        number = version.arg_number - 1 if maker is None else version.result_number
        if versions(op, number) is None:
            return []
        index, *carried = walk.arguments(walk.body(op))
        each = _Written(self._forms, carried[number]).before(sources[1])
        end = of(index if maker is None else op.operands[1])
        return self.before(sources[0]) + [x for box in each if (x := self._swept(box, op, end))]

    def _is_fixed(self, box: _Box, loop: ir.Operation) -> bool:
        return all(self._forms.is_invariant(form, loop) for limits in box for form in limits)

    def _swept(self, box: _Box, loop: ir.Operation, end: Polynomial) -> _Box | None:
        """The union of an iteration's box over the indices below `end`, if that is a box."""
        lower, _, step = map(self._forms.of, control.controls(loop))
        moving = [k for k, limits in enumerate(box) if not self._is_fixed((limits,), loop)]
        if len(moving) != 1 or step.number != 1:
            return None
        (axis,), (index,) = moving, self._forms.of(walk.body(loop).arguments[0]).variables
        low, high = box[axis]
        slope, base = low.divide(index)
        if not self._is_fixed(((slope, base),), loop):
            return None
        if slope == high - low:
            limits = base + slope * lower, base + slope * end
        elif slope.number == -1 and (high - low).number == 1:
            limits = base - end + 1, base - lower + 1
        else:
            return None
        is_sound = slope.number == -1 or not self._forms.is_possible(loop, below(slope, 0))
        return (*box[:axis], limits, *box[axis + 1 :]) if is_sound else None


def _reads_own_writes(forms: Forms, loop: ir.Operation, number: int) -> bool:
    found = accesses(forms, loop, number)
    if found is None or len(found) > _MOST_VERSIONS:
        return False
    written = _Written(forms, walk.body(loop).arguments[number + 1])
    for op, version, is_write, place in found:
        if not is_write:
            outside = [
                any_of(
                    *(
                        any_of(below(x, low), at_least(x, high))
                        for x, (low, high) in zip(place, box, strict=True)
                    )
                )
                for box in written.before(version)
            ]
            inside = (within(x, 0, forms.extent(version, axis)) for axis, x in enumerate(place))
            if not outside or forms.is_possible(op, *inside, *outside):
                return False
    return True


def is_scratch(forms: Forms, loop: ir.Operation, number: int) -> bool:
    """Whether neither a later iteration nor later code reads what an iteration has written."""
    loops, reached = {(loop, number): None}, [loop.results[number]]
    for value in reached:
        for op, k in walk.uses(value):
            if op.name == "scf.for":
                loops[op, k - 3] = None
                following = [op.results[k - 3]]
            elif op.name in ("scf.yield", "scf.condition", "scf.while"):
                following = passed_to(op, k)
            else:
                return False
            reached += [x for x in following if x not in reached]
    return all(_reads_own_writes(forms, *each) for each in loops)
