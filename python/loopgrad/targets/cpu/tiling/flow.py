"""Which buffers and scalars of a loop depend on its large arrays, and which it needs at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.diff import foreign
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import info

VIEWS = (
    *(f"memref.{name}" for name in "subview cast collapse_shape expand_shape".split()),
    "memref.reinterpret_cast",
    "memref.extract_strided_metadata",
)
DESCRIPTIONS = (*VIEWS, "memref.dim")
"""The ops that take a buffer, and touch none of its elements."""
_ENDS = "scf.yield", "scf.condition"


def is_buffer(value: ir.Value) -> bool:
    return info(value).kind == "memref"


def code_of(
    op: ir.Operation, enters: Callable[[ir.Operation], bool] = lambda _: True
) -> Iterator[ir.Operation]:
    """The ops inside a structured op, and inside those of its structured ops that it `enters`."""
    for block in walk.blocks(op):
        for inner in walk.ops(block):
            yield inner
            if inner.name in control.STRUCTURED and enters(inner):
                yield from code_of(inner, enters)


def targets_of(op: ir.Operation) -> Sequence[ir.Value]:
    """The buffers that an op without loops writes."""
    if op.name == "sched.kernel":
        return [target for target, _ in kernel.parse(op).outputs]
    if op.name in ("memref.store", "memref.copy"):
        return [op.operands[1]]
    return foreign.operands(op)[1] if op.name == foreign.NAME else []


class Flow:
    """Speed depends on what this finds, but no result does: the runtime checks each access."""

    def __init__(self, loop: ir.Operation, is_large: Callable[[ir.Value], bool]) -> None:
        self.loop, self._code = loop, list(code_of(loop))
        self._aliases: dict[ir.Value, ir.Value] = {}
        for op in self._code:
            if op.name == "scf.for":
                for carry in control.carries(op):
                    init = op.operands[carry.sources[0][1]]
                    if is_buffer(init):
                        self._aliases.update(dict.fromkeys(carry.targets, init))
        steps = [
            ([*map(self.root, walk.reads(op))], [*map(self.root, targets_of(op))], walk.results(op))
            for op in self._code
            if op.name not in (*control.STRUCTURED, *DESCRIPTIONS, *_ENDS, "diff.push", "diff.pop")
        ]
        carried = (x for block in walk.blocks(loop) for x in walk.arguments(block) if is_buffer(x))
        chosen = (x for op in self._code if op.name == "scf.if" for x in walk.results(op))
        self.written = {x for _, targets, _ in steps for x in targets}
        """The roots whose content may change from step to step."""
        self.written.update(carried, filter(is_buffer, chosen))
        self.pending = set(filter(is_large, self.written))
        """The roots and scalars that depend on the large arrays, so that their work is deferred."""
        steps += [
            ([self.root(source.operands[k]) for source, k in carry.sources], carry.targets, [])
            for carry in self._carries(self._code)
        ]
        count = -1
        while count != (count := len(self.pending)):
            for sources, targets, results in steps:
                if not self.pending.isdisjoint(sources):
                    self.pending.update(targets, results)

    def _carries(self, code: Sequence[ir.Operation]) -> list[control.Carry]:
        structured = [self.loop, *(op for op in code if op.name in control.STRUCTURED)]
        return [carry for op in structured for carry in control.carries(op)]

    def root(self, value: ir.Value) -> ir.Value:
        """The buffer that a value is a view of. A scalar is its own root."""
        while is_buffer(value):
            if (op := walk.definer(value)) is not None and op.name in VIEWS:
                value = op.operands[0]
            elif value in self._aliases:
                value = self._aliases[value]
            else:
                break
        return value

    def is_pending(self, value: ir.Value) -> bool:
        return self.root(value) in self.pending

    def touches_pending(self, op: ir.Operation) -> bool:
        return any(is_buffer(x) and self.is_pending(x) for x in walk.reads(op))

    def demanded(self, enters: Callable[[ir.Operation], bool]) -> set[ir.Value]:
        """The scalars that do more than end up in memory. They steer the code, or are checked."""
        found = set(control.controls(self.loop))
        inputs: dict[ir.Value, list[ir.Value]] = {}
        code = list(code_of(self.loop, enters))
        for op in code:
            if traits.is_arithmetic(op.name):
                inputs.update(dict.fromkeys(walk.results(op), walk.operands(op)))
            elif op.name in control.STRUCTURED and enters(op):
                found.update(control.controls(op))
            elif op.name == "memref.store":
                found.update(walk.operands(op)[0 if not self.is_pending(op.operands[1]) else 2 :])
            elif op.name not in _ENDS:
                found.update(walk.reads(op))
        for carry in self._carries([op for op in code if op.name in control.STRUCTURED]):
            sources = [source.operands[k] for source, k in carry.sources]
            inputs.update(dict.fromkeys(carry.targets, sources))
        waiting = list(found)
        while waiting:
            fresh = set(inputs.get(waiting.pop(), ())) - found
            found |= fresh
            waiting += fresh
        return found
