"""Divergence analysis: how the values in a loop's body differ from one lane to the next."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import F32, INDEX
from loopgrad.ir import control, enums, marks, memref, tensor, traits, walk
from loopgrad.ir.index import Index, wrapped
from loopgrad.ir.sched import journal, profile
from loopgrad.ir.types import element_of, info, is_tape
from loopgrad.loops.dependence import partials
from loopgrad.targets.cpu.lowering.nests import operations
from loopgrad.targets.cpu.spmd.analysis import alignment, trips

Step = int | None
"""What a value gains from each lane to the next: 0 if it is uniform, and None if it is irregular.

The step of a view is that of its first element's position in its buffer.
"""
RUN_TIME_STEP = 1 << 48
"""Stands for the step of an address that is evenly spaced, by a distance that is not constant."""

RESHAPES = ("memref.cast", "memref.collapse_shape", "memref.expand_shape")
_MAX_STAGED_BYTES = 512
_MAX_NEST_OPERATIONS = 3000
_MAX_NARROW_TERMS = 128
_LARGE = "it has operations on arrays that are large, or whose size is not constant"
_REASONS = {
    "diff.foreign": "it calls a library",
    "diff.invoke": "it calls a function that is not inlined",
}


class Unsupported(Exception):
    """The loop cannot run across lanes. The message says why, in words for the user."""


@dataclass(eq=False)
class Buffer:
    """Memory that the loop's body uses."""

    value: ir.Value
    is_private: bool = False
    """Each iteration has its own."""
    combiner: str | None = None
    """The kind of reduction by which all iterations combine into it."""
    is_replicated: bool = False
    """Each lane combines into a copy of its own, and the copies are joined after the loop."""
    keeps_errors: bool = False
    """The lanes' own sums for it are compensated, and a load from them gives zero."""
    row: Sequence[Index] = ()
    """If each iteration works on a copy of its own row, the leading indices that name the row."""
    loads: list[ir.Operation] = field(default_factory=list)
    stores: list[ir.Operation] = field(default_factory=list)

    @property
    def is_per_lane(self) -> bool:
        """Whether the memory that the loop uses has a vector for each element."""
        return self.is_private or self.is_replicated or bool(self.row)

    @property
    def row_length(self) -> int:
        return math.prod(n or 0 for n in info(self.value).shape[len(self.row) :])


def accessed(op: ir.Operation) -> tuple[ir.Value, list[ir.Value]]:
    """The view and the indices of a load or a store."""
    view, *indices = walk.operands(op)[op.name == "memref.store" :]
    return view, indices


def is_data(value: ir.Value) -> bool:
    """Whether it is a scalar. Views and tapes are resolved while compiling, and never passed."""
    return info(value).kind == "scalar"


class Divergence:
    """The facts about one `scf.for` that is marked as independent. It may raise `Unsupported`."""

    def __init__(self, loop: ir.Operation) -> None:
        self.loop, block = loop, walk.body(loop)
        if (step := walk.constant(loop.operands[2])) is None:
            raise Unsupported("its step is not a constant")
        counter, *carried = walk.arguments(block)
        self.steps: dict[ir.Value, Step] = {counter: int(step)}
        """It leaves out the values from outside the loop, which are uniform."""
        self.divergent: set[ir.Operation] = set()
        """The branches and loops in which lanes may go different ways."""
        self.aligned: dict[ir.Operation, Sequence[ir.Value]] = {}
        """The divergent loops that lanes enter so as to end together, with their countdowns."""
        self.buffers: dict[ir.Value, Buffer] = {}
        """The buffer behind each view."""
        self.same: dict[ir.Value, ir.Value] = {}
        """For each view or tape that an op passes on, the one that it is."""
        self._ragged: set[ir.Value] = set()
        self._accesses: dict[ir.Operation, None] = {}
        for value in (*walk.operands(loop), *walk.free_values([block])):
            if info(value).kind == "memref":
                self.buffers[value] = Buffer(value)
            elif not is_data(value):
                raise Unsupported("it uses a tape from outside")
        if (roles := partials.roles_of(loop)) is None:
            raise Unsupported("it is not known to be independent")
        self.roles = roles
        for value, init, role in zip(carried, walk.operands(loop)[3:], roles, strict=True):
            if is_data(value):
                self.steps[value] = None
            else:
                self._pass(init, value)
                self.buffers[init].combiner = None if role.kind == "disjoint" else role.kind
        self._block(block)
        for op in self._accesses:
            self._record(op)
        checks = _first_checks(block, frozenset()) if walk.find(block, *traits.CHECKS) else ()
        self.failing = {op for check in checks for op in (check, *walk.enclosing(check))}
        """The checks that can fail, and the ops around them."""

    def step(self, value: Index) -> Step:
        return 0 if isinstance(value, int) else self.steps.get(value, 0)

    def varies(self, *values: Index) -> bool:
        return any(self.step(value) != 0 for value in values)

    def address_step(self, view: ir.Value, indices: Iterable[Index]) -> Step:
        total = self.step(view)
        for index, stride in zip(indices, memref.layout(view.type)[0], strict=True):
            step = self.step(index)
            if total is None or step is None:
                return None
            is_known = total != RUN_TIME_STEP and not (step and stride is None)
            total = total + step * (stride or 0) if is_known else RUN_TIME_STEP
        return total

    def is_constant(self, buffer: Buffer) -> bool:
        """Whether the loop writes neither a shared buffer nor another view of its memory."""
        root = memref.origin(buffer.value)[0]
        written = (each.value for each in self.buffers.values() if each.stores)
        return all(memref.origin(value)[0] != root for value in written)

    def is_invariant(self, value: ir.Value, known: Sequence[ir.Value] = ()) -> bool:
        """Whether a value is the same each time, given that those in `known` are."""
        if value in known or not walk.is_inside(value, self.loop):
            return True
        op = walk.definer(self.same.get(value, value))
        if op is None or not (traits.is_arithmetic(op.name) or op.name == "memref.subview"):
            return False
        return not self.varies(value) and all(
            self.is_invariant(each, known) for each in walk.operands(op)
        )

    # Values.

    def _block(self, block: ir.Block) -> None:
        for op in walk.ops(block):
            name = op.name
            if traits.is_arithmetic(name):
                self.steps[op.results[0]] = self._arithmetic(op)
            elif name.startswith("memref."):
                self._memory(op)
            elif name in control.STRUCTURED or name == "sched.loop":
                self._structured(op)
            elif name == "sched.nest":
                if not _is_small_nest(op):
                    raise Unsupported(_LARGE)
                self._block(walk.body(op))
            elif name == "sched.stage":
                self._stage(op)
            elif name in ("diff.tape", "diff.push", "diff.pop", "diff.trim"):
                self._tape(op)
            elif name == journal.NAME:
                if walk.is_inside(op.operands[0], self.loop):
                    raise Unsupported("it writes to an argument through a view")
            elif not name.endswith((".yield", ".condition")):
                if name not in (*traits.CHECKS, profile.CLOCK, *profile.COUNTS):
                    raise Unsupported(_REASONS.get(name, "it keeps checkpoints"))

    def _arithmetic(self, op: ir.Operation) -> Step:
        given = walk.operands(op)
        steps = [self.steps.get(value, 0) for value in given]
        if all(step == 0 for step in steps):
            return 0
        if op.name not in ("arith.addi", "arith.subi", "arith.muli"):
            return None
        if op.result in self.aligned.get(op.parent.operation, ()):
            return 0
        left, right = steps
        if left is None or right is None or element_of(op.result) != INDEX:
            return None
        if op.name != "arith.muli":
            return wrapped(left + right if op.name == "arith.addi" else left - right)
        factor = walk.constant(given[1] if left else given[0])
        return None if factor is None else wrapped((left or right) * int(factor))

    def _pass(self, source: ir.Value, target: ir.Value) -> None:
        """A view or a tape must be the same one on all paths."""
        source = self.same.get(source, source)
        if self.same.setdefault(target, source) != source:
            raise Unsupported("it replaces an array by another in a loop or a branch")
        if source in self.buffers:
            self.buffers[target], self.steps[target] = self.buffers[source], self.step(source)
        if source in self._ragged:
            self._ragged.add(target)

    def _flow(
        self, sources: Sequence[ir.Value], targets: Sequence[ir.Value], *, diverges: bool = False
    ) -> bool:
        """Returns whether one of the targets was thought to be uniform, and is not."""
        has_changed = False
        for source, target in zip(sources, targets, strict=True):
            if not is_data(target):
                self._pass(source, target)
            elif (diverges or self.varies(source)) and not self.varies(target):
                self.steps[target], has_changed = None, True
        return has_changed

    def _run(self, block: ir.Block) -> list[ir.Value]:
        self._block(block)
        return walk.operands(walk.terminator(block))

    def _structured(self, op: ir.Operation) -> None:
        if marks.THREADS in op.attributes:
            raise Unsupported("the work inside it is shared among threads")
        if op.name == "sched.loop" and _is_long_narrow_sum(op):
            raise Unsupported(_LARGE)
        results = walk.results(op)
        if op.name == "scf.if":
            if self.varies(op.operands[0]):
                self.divergent.add(op)
            for block in walk.blocks(op):
                passed = self._run(block)
                self._join_tapes(op, passed)
                self._flow(passed, results, diverges=op in self.divergent)
        elif op.name == "scf.while":
            self._while(op)
        else:
            self._counted(op)
        if any(walk.is_inside(self.same[x], op) for x in results if not is_data(x)):
            raise Unsupported("it makes an array in a loop or a branch, and uses it afterwards")

    def _join_tapes(self, branch: ir.Operation, passed: Sequence[ir.Value]) -> None:
        """A lane takes only one arm, so the tapes that the arms make for a result can be one."""
        for value, result in zip(passed, walk.results(branch), strict=True):
            made = self.same.get(value, value)
            is_own = self.same.get(result, result) == result
            if is_tape(value) and is_own and walk.is_inside(made, branch):
                self.same |= {x: result for x, root in self.same.items() if root == made}
                self.same[made] = self.same[result] = result

    def _counted(self, op: ir.Operation) -> None:
        (lower, *rest), inits = trips.counted_parts(op)
        counter, *carried = walk.arguments(walk.body(op))
        self.steps[counter] = None if self.varies(*rest[1:]) else self.step(lower)
        self.aligned.pop(op, None)
        if diverges := self.varies(lower, *rest):
            self.divergent.add(op)
            if countdowns := alignment.reversed_counters(op):
                self.aligned[op], self.steps[counter] = countdowns, None
        self._flow(inits, carried, diverges=diverges)
        while self._flow(self._run(walk.body(op)), carried):
            pass
        self._flow(carried, walk.results(op))

    def _while(self, op: ir.Operation) -> None:
        before, after = walk.blocks(op)
        inits, carried = walk.operands(op), walk.arguments(before)
        number = alignment.countdown(op)
        if number is not None and self.varies(inits[number]):
            self.aligned[op], self.steps[carried[number]] = [carried[number]], 0
            self.divergent.add(op)
            for value in carried:
                if is_data(value) and value != carried[number]:
                    self.steps[value] = None
            inits[number] = carried[number]
        self._flow(inits, carried)
        while True:
            condition, *passed = self._run(before)
            self._flow(passed, walk.arguments(after))
            if not self._flow(self._run(after), carried):
                break
        if self.varies(condition):
            self.divergent.add(op)
        self._flow(passed, walk.results(op), diverges=op in self.divergent)

    # Memory.

    def _private(self, value: ir.Value) -> None:
        self.buffers.setdefault(value, Buffer(value, is_private=True))

    def _stage(self, op: ir.Operation) -> None:
        if info(op.result).bytes() > _MAX_STAGED_BYTES:
            raise Unsupported(_LARGE)
        self._private(op.result)
        self._pass(op.result, walk.body(op).arguments[0])
        self._block(walk.body(op))

    def _view(self, value: ir.Value, source: ir.Value, step: Step, *, is_ragged: bool) -> None:
        self.buffers[value], self.steps[value] = self.buffers[source], step
        if is_ragged:
            self._ragged.add(value)

    def _memory(self, op: ir.Operation) -> None:
        name, given = op.name, walk.operands(op)
        if name in ("memref.load", "memref.store", "memref.copy"):
            self._accesses[op] = None
            if name == "memref.load":
                buffer = self.buffers[given[0]]
                is_shared = not (buffer.is_private or buffer.combiner)
                is_uniform = is_shared and not self.varies(*given)
                self.steps[op.result] = 0 if is_uniform else None
        elif name in ("memref.alloc", "memref.alloca"):
            self._private(op.result)
            if self.varies(*given):
                self._ragged.add(op.result)
                if self.varies(*given[info(op.result).shape[0] is None :]):
                    raise Unsupported("the shape of one of its arrays varies")
        elif name == "memref.get_global":
            self.buffers.setdefault(op.result, Buffer(op.result))
        elif name == "memref.dim":
            self.steps[op.result] = None if given[0] in self._ragged else 0
        elif name == "memref.subview":
            window = tensor.window_of(op)
            if self.varies(*(part.step for part in window)):
                raise Unsupported("the step of one of its slices varies")
            step = self.address_step(given[0], (part.start for part in window))
            sizes = (part.size for part in window if part.size is not None)
            self._view(op.result, given[0], step, is_ragged=self.varies(*sizes))
        elif name != "memref.dealloc":
            self._reshape(op)

    def _reshape(self, op: ir.Operation) -> None:
        source, *numbers = walk.operands(op)
        if op.name not in (*RESHAPES, "memref.extract_strided_metadata", "memref.reinterpret_cast"):
            raise Unsupported(f"it holds '{op.name}'")
        is_ragged = source in self._ragged or self.varies(*numbers)
        if is_ragged and len(info(op.results[0]).shape) > 1:
            raise Unsupported("the shape of one of its arrays varies")
        if op.name == "memref.reinterpret_cast":
            offsets, sizes, _ = list(op.attributes["operandSegmentSizes"])[1:]
            if self.varies(*numbers[:offsets], *numbers[offsets + sizes :]):
                raise Unsupported("the step of one of its slices varies")
        self._view(op.results[0], source, self.step(source), is_ragged=is_ragged)
        for extent in walk.results(op)[2 : 2 + len(info(source).shape)]:
            self.steps[extent] = None if is_ragged else 0

    def _tape(self, op: ir.Operation) -> None:
        if not info(op.results[0]).is_static:
            raise Unsupported("its gradient stores arrays whose shape is not constant")
        if op.name == "diff.push" and len(op.operands) > 2:
            raise Unsupported("it keeps checkpoints")
        if op.name != "diff.tape":
            self._pass(op.operands[0], op.results[0])
        if op.name == "diff.pop" and is_data(op.results[1]):
            self.steps[op.results[1]] = None
        elif op.name == "diff.pop":
            self._private(op.results[1])
        elif op.name == "diff.push" and not is_data(op.operands[1]):
            self._accesses[op] = None

    def _record(self, op: ir.Operation) -> None:
        given = walk.operands(op)
        if op.name in ("memref.store", "memref.copy"):
            self.buffers[given[1]].stores.append(op)
        if op.name != "memref.store":
            self.buffers[given[op.name == "diff.push"]].loads.append(op)


def _is_small_nest(nest: ir.Operation) -> bool:
    """The plan of any other depends on the number of threads, and the choice of lanes must not."""
    loops = walk.find(walk.body(nest), "sched.loop")
    if any(trips.static_range(x) is None or enums.get(x, "mapping") == "parallel" for x in loops):
        return False
    return operations(nest) <= _MAX_NEST_OPERATIONS


def _is_long_narrow_sum(loop: ir.Operation) -> bool:
    """Whether a kernel's loop needs its partial sums for accuracy. A lane would have only one."""
    if all(element_of(total) != F32 for total in walk.results(loop)):
        return False
    is_long = trips.typical_trips(loop) > _MAX_NARROW_TERMS
    return is_long and enums.get(loop, "mapping") != "serial"


def _first_checks(block: ir.Block, known: frozenset[ir.Value]) -> Iterator[ir.Operation]:
    """The checks under a block, without those whose condition an earlier one has passed."""
    for op in walk.ops(block):
        if op.name in traits.CHECKS and op.operands[0] not in known:
            known |= {op.operands[0]}
            yield op
        for inner in walk.blocks(op) if op.name in control.STRUCTURED else ():
            yield from _first_checks(inner, known)
