"""Computing on all elements under a mask, where a program first selects some.

`x[mask]` gathers by the *places* that `nonzero` gives. A *selected* tensor has an element for each
place, along some axis. Its *full* form has one for each element of the mask, and those under a
false element mean nothing.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, generic, interface, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import ordering
from loopgrad.transforms.simplify import simplify

_MOST_WORK = 100
"""In scalar ops for each element of the mask. More would be wasteful if the mask is sparse."""
_COSTLY_OP, _LOAD = 30, 4


class _NeedsCompaction(Exception):
    pass


class _Step(NamedTuple):
    """An op that runs over the places."""

    work: generic.Generic
    dimension: int
    """The one that does."""
    code: list[ir.Operation]
    is_indexed: bool = False
    """Whether the op indexes its first input by the places, so that this input is full already."""

    @property
    def cost(self) -> int:
        others = (n for d, n in enumerate(self.work.extents) if d != self.dimension)
        width = math.prod(n if isinstance(n, int) else _MOST_WORK for n in others)
        ops = sum(_COSTLY_OP if traits.is_costly(op.name) else 1 for op in self.code)
        return width * (ops + _LOAD * width * self.is_indexed)  # Wide rows are cheap to gather.


def _uncast(index: ir.Value) -> ir.Value:
    cast = walk.definer(index, "arith.index_cast")
    return index if cast is None else cast.operands[0]


def _gather(parsed: generic.Parsed, dimension: int) -> _Step:
    read, access = walk.definer(parsed.term, "tensor.extract"), []
    if read is None or len(parsed.arguments) != 1:
        raise _NeedsCompaction
    source, *indices = walk.operands(read)
    for index in indices:
        if _uncast(index) == parsed.arguments[0]:
            access.append(dimension)
        elif (position := _position(walk.definer(index))) not in (None, dimension):
            access.append(position)
        else:
            raise _NeedsCompaction
    inputs = [(source, affine.access(access))]
    return _Step(
        replace(parsed.generic, inputs=inputs, body=lambda xs, _: xs[0]), dimension, [], True
    )


def _position(op: ir.Operation | None) -> int | None:
    """The dimension whose index an op gives."""
    return op.attributes["dim"].value if op is not None and op.name == "linalg.index" else None


def _formula(parsed: generic.Parsed, dimension: int) -> _Step:
    if any(traits.of(op.name).can_trap or _position(op) == dimension for op in parsed.code):
        raise _NeedsCompaction
    return _Step(parsed.generic, dimension, parsed.code)


def _scatter(b: Builder, loop: ir.Operation, places: ir.Value) -> _Step:
    """A loop that sets a vector at each place. Its step gives the new values."""
    block, extents = walk.body(loop), tensor.extents(b, places)
    (index, *carried), (*code, end) = walk.arguments(block), walk.ops(block)
    bounds, inits = walk.operands(loop)[:3], walk.operands(loop)[3:]
    store = walk.definer(end.operands[0], "tensor.insert") if len(carried) == 1 else None
    if store is None or len(store.operands) != 3 or not b.index.equal(bounds, [0, *extents, 1]):
        raise _NeedsCompaction
    new, target, place = walk.operands(store)
    read = walk.definer(_uncast(place), "tensor.extract")
    if read is None or walk.operands(read) != [places, index] or target != carried[0]:
        raise _NeedsCompaction
    tensors, numbers, formula = list(inits), dict[ir.Value, int](), []
    positions = {index, place, read.result}
    for op in code:
        given = walk.operands(op)
        if op == store or not positions.isdisjoint(walk.results(op)):
            continue
        if op.name == "tensor.extract" and given == [target, place]:
            numbers[op.result] = 0
        elif op.name == "tensor.extract" and given[1:] == [index] and given[0] != target:
            numbers[op.result] = len(tensors)
            tensors.append(given[0])
        elif traits.is_speculatable_arithmetic(op.name) and positions.isdisjoint(given):
            formula.append(op)
        else:
            raise _NeedsCompaction
    if new in positions:
        raise _NeedsCompaction

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        values = {value: elements[number] for value, number in numbers.items()}
        generic.evaluate(b, formula, values, at)
        return values.get(new, new)

    inputs = [(value, affine.identity(1)) for value in tensors]
    return _Step(generic.Generic(extents, inputs, body), 0, formula, True)


class _Selection:
    """All that is computed from the places of one mask."""

    def __init__(self, b: Builder, nonzero: ir.Operation) -> None:
        self._b, self._block, self._places = b, nonzero.block, nonzero.result
        (self._mask,), _ = foreign.operands(nonzero)
        self._steps: dict[ir.Operation, _Step] = {}
        self._ends: list[ir.Operation] = []
        """The reductions and the scatters, whose results are not selected."""
        self._full: dict[tuple[ir.Value, int], ir.Value] = {}

    def _runs_as_often(self, op: ir.Operation) -> bool:
        """In a loop, an op might use a small selection many times."""
        outer = op.parent.operation
        return op.block == self._block or (outer.name == "scf.if" and self._runs_as_often(outer))

    def _step(self, op: ir.Operation, value: ir.Value, axis: int) -> _Step:
        if op.name == "scf.for":
            return _scatter(self._b, op, self._places)
        if op.name == "linalg.generic":
            parsed = generic.parse(self._b, op)
            for source, access in parsed.generic.inputs:
                if source == value and (d := access[axis].plain) is not None:
                    return (_gather if value == self._places else _formula)(parsed, d)
        raise _NeedsCompaction

    def _follow(self, value: ir.Value, axis: int) -> None:
        """Find the steps that use a selected tensor, and those that use theirs."""
        for user, _ in walk.uses(value):
            op = user.parent.operation if user.name == "tensor.extract" else user
            if not self._runs_as_often(op):
                raise _NeedsCompaction
            if op not in self._steps:
                step = self._steps[op] = self._step(op, value, axis)
                if sum(each.cost for each in self._steps.values()) > _MOST_WORK:
                    raise _NeedsCompaction
                if op.name == "scf.for" or step.dimension >= step.work.rank:
                    self._ends.append(op)
                else:
                    self._follow(op.result, step.dimension)

    def _full_form(self, value: ir.Value, axis: int) -> ir.Value:
        """Of a selected tensor, or of one that is the same all along the axis, such as a fill."""
        if (value, axis) not in self._full:
            op = walk.definer(value, "linalg.generic")
            if op is None or op in self._ends:
                raise _NeedsCompaction
            step = self._steps.get(op) or _formula(generic.parse(self._b, op), axis)
            if step.dimension != axis:
                raise _NeedsCompaction
            work = self._widened(step)
            with self._b.before(op):
                self._full[value, axis] = generic.emit(self._b, work)
        return self._full[value, axis]

    def _widened(self, step: _Step) -> generic.Generic:
        work, d = step.work, step.dimension
        inputs, extents, init = list(work.inputs), list(work.extents), work.init
        if not self._b.index.equal([extents[d]], tensor.extents(self._b, self._places)):
            raise _NeedsCompaction
        for k, (value, access) in list(enumerate(inputs))[step.is_indexed :]:
            axes = [axis for axis, expr in enumerate(access) if d in affine.dimensions((expr,))]
            if axes and [access[axis].plain for axis in axes] != [d]:
                raise _NeedsCompaction
            inputs[k] = self._full_form(value, axes[0]) if axes else value, access
        (extents[d],) = tensor.extents(self._b, self._mask)
        init = self._full_form(init, d) if init is not None and d < work.rank else init
        return replace(work, extents=extents, inputs=inputs, init=init)

    def _masked(self, op: ir.Operation) -> ir.Value:
        b, step = self._b, self._steps[op]
        work = self._widened(step)

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            term = work.body(elements[:-1], at)
            if work.kind is None:
                return b.select(elements[-1], term, elements[0])
            return b.select(elements[-1], term, generic.neutral(work.kind, element_of(term)))

        inputs = [*work.inputs, (self._mask, affine.access([step.dimension]))]
        with b.before(op):
            found = generic.emit(b, replace(work, inputs=inputs, body=body))
            return tensor.cast(b, found, shape_of(op.result))

    def drop(self, in_place: set[ir.Value]) -> None:
        """Replace the ends, so that the rest is dead. A failure leaves only dead code."""
        self._follow(self._places, 0)
        if any(op.result in in_place for op in self._ends):
            raise _NeedsCompaction
        for op, found in [(op, self._masked(op)) for op in self._ends]:
            op.result.replace_all_uses_with(found)


def _drop(function: ir.Operation, nonzero: ir.Operation) -> None:
    written = (interface.contents(function, each) for each in interface.written(function))
    in_place = set().union(*written)
    with (
        Builder(walk.body(function), function.location) as b,
        contextlib.suppress(_NeedsCompaction),
    ):
        _Selection(b, nonzero).drop(in_place)


class DropCompactions(Pass):
    """Compute on all elements under a mask, where `x[mask]` only leads to reductions and updates.

    `x[mask].mean()` then becomes one kernel that selects each term or zero, and so does its
    gradient. This runs after differentiation, so an element that is not selected has no derivative
    that could be NaN. A selection is left compact if it is used in any other way, or if so much is
    computed from it that a sparse mask would waste time.
    """

    name = "drop-compactions"

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            calls = walk.find(walk.body(function), foreign.NAME)
            masks = [op for op in calls if ordering.routine_of(op) == "nonzero"]
            for op in reversed(masks):
                _drop(function, op)
            if masks:
                simplify(function)
