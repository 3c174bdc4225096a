"""Finding a counted loop's stacks, and the later loop that reads them from the last row back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir

from loopgrad.autodiff.residuals import invariant_extents
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, mixed
from loopgrad.ir.types import TypeInfo, info, is_tape, is_tensor, shape_of

_T = TypeVar("_T")
_Form = dict[ir.Value | None, int]
"""A sum of values with their factors. The key None has the constant."""
_READS = ("tensor.extract", "tensor.extract_slice")


@dataclass(frozen=True)
class Collector:
    """A tensor that a loop carries and writes to, but never reads."""

    number: int
    versions: list[ir.Value]
    """Its values inside the loop."""
    writes: list[ir.Operation]


@dataclass(frozen=True)
class Stack(Collector):
    """A collector of which each step writes one row, which only the step's transpose reads."""

    reads: list[ir.Operation]
    extents: list[Index]
    """Those of a row."""
    axis: int
    """The one that counts the steps. Only the axes of `vmap` come before it."""

    @property
    def row(self) -> TypeInfo:
        whole = info(self.versions[0])
        return whole._replace(shape=(*whole.shape[: self.axis], *whole.shape[self.axis + 1 :]))

    def with_steps(self, row: Sequence[_T], steps: _T) -> tuple[_T, ...]:
        """Something for each axis of the stack, given that for each axis of a row."""
        return (*row[: self.axis], steps, *row[self.axis :])


@dataclass(frozen=True)
class Tape:
    """A tape on which each step pushes one entry, which the step's transpose pops."""

    number: int
    number_in_backward: int
    push: ir.Operation
    pop: ir.Operation

    @property
    def row(self) -> TypeInfo:
        return info(self.pop.results[1])


@dataclass(frozen=True)
class Pair:
    """Two loops with the step 1 and as many trips. The backward one counts from 0."""

    forward: ir.Operation
    backward: ir.Operation
    stacks: list[Stack]
    tapes: list[Tape]
    outputs: list[Collector]
    """The forward loop's other collectors."""

    @property
    def state(self) -> list[int]:
        """The numbers of the carried values that a step may read."""
        collected = {each.number for each in (*self.stacks, *self.outputs)}
        collected |= {tape.number for tape in self.tapes}
        return [k for k in range(len(self.forward.results)) if k not in collected]

    @property
    def rows(self) -> list[TypeInfo]:
        """What a step stores."""
        return [*(stack.row for stack in self.stacks), *(tape.row for tape in self.tapes)]

    def fixed_extents(self, b: Builder, value: ir.Value) -> list[Index] | None:
        """The extents of a step's value, if they are known before the forward loop starts."""
        return invariant_extents(b, value, self.forward, lambda x: walk.is_inside(x, self.forward))

    def trips(self, b: Builder) -> Index:
        with b.before(self.forward):
            return b.index.trip_count(*control.controls(self.forward))


def window_of(op: ir.Operation) -> tensor.Window:
    """The window of a read or a write, of an element or of a slice."""
    if op.name in ("tensor.extract", "tensor.insert"):
        return tuple(map(tensor.Range, walk.operands(op)[1 + (op.name == "tensor.insert") :]))
    return tensor.window_of(op)


def _form(*weighted: tuple[int, Index]) -> _Form:
    found: Counter[ir.Value | None] = Counter()
    pending = list(weighted)
    while pending:
        weight, x = pending.pop()
        number = x if isinstance(x, int) else walk.constant(x)
        op = None if number is not None else walk.definer(x)
        if number is not None:
            found[None] += weight * int(number)
        elif op is not None and op.name in ("arith.addi", "arith.subi"):
            sign = 1 if op.name == "arith.addi" else -1
            pending += [(weight, op.operands[0]), (sign * weight, op.operands[1])]
        else:
            found[x] += weight
    return {x: factor for x, factor in found.items() if factor}


def _trips(loop: ir.Operation) -> _Form:
    """A form that is the trip count of a loop with the step 1, or else not positive."""
    lower, upper, _ = control.controls(loop)
    form = _form((1, upper), (-1, lower))
    while list(form.values()) == [1] and (only := next(iter(form))) is not None:
        clamp = walk.definer(only, "arith.maxsi")
        if clamp is None or walk.constant(clamp.operands[1]) != 0:
            break
        form = _form((1, clamp.operands[0]))
    return form


def _undoes(op: ir.Operation, loop: ir.Operation) -> bool:
    """Whether an op counts from 0, for as many trips as a loop has."""
    if op.name != "scf.for":
        return False
    lower, _, step = map(walk.constant, control.controls(op))
    return (lower, step) == (0, 1) and _trips(op) == _trips(loop)


def _collector(loop: ir.Operation, number: int) -> Collector | None:
    block = walk.body(loop)
    versions, writes, end = [block.arguments[number + 1]], [], walk.terminator(block)
    sources = [end.operands[number]]
    for version in versions:
        for user, position in walk.uses(version):
            found = []
            if user.name in tensor.INSERTIONS and position == 1:
                writes.append(user)
                found = [user.result]
            elif user.name in ("scf.for", "scf.yield") and user != end:
                owner = user if user.name == "scf.for" else user.parent.operation
                if owner.name == "scf.while":
                    return None
                carry = next(x for x in control.carries(owner) if (user, position) in x.sources)
                sources += [source.operands[k] for source, k in carry.sources]
                found = carry.targets
            elif user.name != "tensor.dim" and (user, position) != (end, number):
                return None
            versions += [each for each in found if each not in versions]
    return Collector(number, versions, writes) if set(sources) <= set(versions) else None


def _axis_at(op: ir.Operation, row: _Form) -> int | None:
    """The axis along which a read or a write is at one given position."""
    single = ((k, x) for k, x in enumerate(window_of(op)) if x.size is None or is_(x.size, 1))
    return next((k for k, part in single if _form((1, part.start)) == row), None)


def _as_stack(loop: ir.Operation, each: Collector) -> tuple[Stack, ir.Operation] | None:
    """A collector as a stack, and the loop that reads it."""
    init, block = loop.operands[each.number + 3], walk.body(loop)
    reads = [user for user, _ in walk.uses(loop.results[each.number])]
    if not (reads and all(op.name in _READS for op in reads) and each.writes):
        return None
    empty = walk.definer(init, "tensor.empty")
    backward = next((op for op in walk.enclosing(reads[0]) if op.block == loop.block), None)
    if empty is None or backward is None or not _undoes(backward, loop):
        return None
    written = _form((1, block.arguments[0]), (-1, loop.operands[0]))
    read = _form((1, backward.operands[1]), (-1, 1), (-1, walk.body(backward).arguments[0]))
    if (axis := _axis_at(each.writes[0], written)) is None:
        return None
    is_stack = (
        all(_axis_at(op, written) == axis for op in each.writes)
        and all(backward in walk.enclosing(op) and _axis_at(op, read) == axis for op in reads)
        and not any(op.name == "tensor.dim" for x in each.versions for op, _ in walk.uses(x))
    )
    extents = mixed(shape_of(init), walk.operands(empty))
    del extents[axis]
    stack = Stack(each.number, each.versions, each.writes, reads, extents, axis)
    return (stack, backward) if is_stack else None


def _passes_through(loop: ir.Operation, number: int, name: str) -> ir.Operation | None:
    """The op with this name that each step applies to a carried tape, if it does nothing else."""
    block = walk.body(loop)
    op, *others = (user for user, _ in walk.uses(block.arguments[number + 1]))
    if others or op.name != name or op.block != block:
        return None
    return op if walk.uses(op.results[0]) == [(walk.terminator(block), number)] else None


def _as_tape(loop: ir.Operation, number: int) -> tuple[Tape, ir.Operation] | None:
    """A carried tape, and the loop that empties it."""
    uses, push = walk.uses(loop.results[number]), _passes_through(loop, number, "diff.push")
    if len(uses) != 1 or push is None or len(push.operands) > 2:
        return None
    ((backward, position),) = uses
    if backward.block != loop.block or not _undoes(backward, loop):
        return None
    pop = _passes_through(backward, position - 3, "diff.pop")
    return None if pop is None else (Tape(number, position - 3, push, pop), backward)


def find(loop: ir.Operation) -> Pair | None:
    if walk.constant(loop.operands[2]) != 1:
        return None
    stacks, tapes, outputs, backward = [], [], [], None
    for number, result in enumerate(walk.results(loop)):
        each = _collector(loop, number) if is_tensor(result) else None
        found: tuple[Stack | Tape, ir.Operation] | None = None
        if each is not None:
            found = _as_stack(loop, each)
        elif is_tape(result):
            found = _as_tape(loop, number)
        if found is not None and (backward is None or backward == found[1]):
            store, backward = found
            if isinstance(store, Tape):
                tapes.append(store)
            else:
                stacks.append(store)
        elif each is not None:
            outputs.append(each)
    return None if backward is None else Pair(loop, backward, stacks, tapes, outputs)
