"""The intermediates that are not even stored as tiles, such as the differences of all pairs.

They are the largest of their group, and take an op or two from given tensors. Each reader computes
them for itself, so reverse mode makes no tile for their cotangents either.
"""

from __future__ import annotations

from dataclasses import replace

from mlir import ir

from loopgrad.fusion.reductions.groups import Group
from loopgrad.fusion.reductions.intermediates import Intermediates, Step
from loopgrad.fusion.reductions.limits import size_of
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.index import is_
from loopgrad.ir.types import shape_of

_MOST_OPS = 3
_POSITIONAL = {"linalg.index", "tensor.extract"}


def _takes_whole_axes(step: Step) -> bool:
    """Whether a slice only fixes some indices, at constants."""
    parts = zip(tensor.window_of(step.op), shape_of(step.op.operands[0]), strict=True)
    return all(
        isinstance(start, int) and (size is None or (n is not None and is_(size, n) and is_(by, 1)))
        for (start, size, by), n in parts
    )


class Inlined:
    def __init__(self, graph: Intermediates, group: Group) -> None:
        values = graph.in_order({value for value, _ in group.steps})
        least = min(size_of(x) for x in values if x in graph)
        self.steps: dict[ir.Value, Step] = {}
        """Each step of the group. A generic has the inlined ones inside it."""
        self._inlined: dict[ir.Value, Step] = {}
        for value in values:
            step = graph.step(value)
            whole, is_generic = self._with_inlined(step), step.op.name == "linalg.generic"
            self.steps[value] = whole if is_generic else step
            if is_generic:
                is_cheap = not (step.work.kind or step.is_costly) and size_of(value) > least
            else:
                is_slice = step.op.name == "tensor.extract_slice"
                is_cheap = is_slice and step.op.operands[0] in self and _takes_whole_axes(step)
            is_short = len(whole.names) <= _MOST_OPS and _POSITIONAL.isdisjoint(whole.names)
            is_free = not any(x in self.steps for x, _ in whole.sources)
            if value in graph and is_cheap and is_short and is_free:
                self._inlined[value] = whole

    def __contains__(self, value: ir.Value) -> bool:
        return value in self._inlined

    def _with_inlined(self, step: Step) -> Step:
        work, inputs, names = step.work, list[generic.Input](), list(step.names)
        inner = [
            self._inlined.get(x) if step.points <= size_of(x) else None for x, _ in work.inputs
        ]
        for (value, access), each in zip(work.inputs, inner, strict=True):
            if each is None:
                inputs.append((value, access))
            else:
                inputs += [(x, affine.compose(how, access)) for x, how in each.work.inputs]
                names += each.names

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            given = iter(elements)
            found = [
                x.work.body([next(given) for _ in x.work.inputs], at) if x else next(given)
                for x in inner
            ]
            return work.body(found, at)

        return replace(step, work=replace(work, inputs=inputs, body=body), names=names)
