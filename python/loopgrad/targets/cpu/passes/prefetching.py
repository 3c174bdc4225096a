"""Fetching the row that a loop's next iteration will touch, while it works on this one's."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import enums, marks, memref, tensor, walk
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import info, integer_attr
from loopgrad.loops.dependence.forms import Forms
from loopgrad.targets import registry
from loopgrad.targets.cpu.lowering.nests import iterations
from loopgrad.targets.cpu.target import Cpu

_LEAST_ROW = 2048
"""In bytes. The processor follows shorter rows by itself, in either direction."""
_CACHES = 4
"""An array of so many second-level caches is taken to be far away."""


def _row(view: ir.Value) -> ir.Operation | None:
    """The subview at a run-time offset that a view is a part of."""
    op = walk.definer(memref.origin(view)[0], "memref.subview")
    return op if op is not None and len(op.operands) == 2 else None


def _advance(forms: Forms, row: ir.Operation, loop: ir.Operation) -> int:
    """The elements by which a subview moves in each iteration of a loop, or 0 if that varies."""
    counter, step = walk.body(loop).arguments[0], walk.constant(loop.operands[2])
    source, total = row.operands[0], 0
    for part, stride in zip(tensor.window_of(row), memref.layout(source.type)[0], strict=True):
        terms, _ = forms.linear(part.start) or ({}, 0)
        total += terms.get(counter, 0) * (stride or 0)
    return total * int(step or 0)


def _is_in_vectors(access: ir.Operation) -> bool:
    loop = access.parent.operation
    return loop.name == "sched.loop" and enums.get(loop, "mapping") == "vector"


def _mark(loop: ir.Operation, cache: int) -> None:
    forms, seen = Forms(), set()
    for nest in (op for op in walk.ops(walk.body(loop)) if op.name == "sched.nest"):
        for access in walk.find(walk.body(nest), "memref.load", "memref.store"):
            view = access.operands[access.name == "memref.store"]
            if (row := _row(view)) is None or row in seen or not _is_in_vectors(access):
                continue
            size, whole = info(row.result).bytes(), info(row.operands[0])
            is_far = not whole.is_static or whole.bytes() >= _CACHES * cache
            if is_far and _LEAST_ROW <= size <= cache // _CACHES:
                is_one_pass = iterations(walk.body(nest)) <= 2 * info(view).size()
                if is_one_pass and (ahead := _advance(forms, row, loop)):
                    access.attributes[marks.PREFETCH] = integer_attr(ahead)
                    seen.add(row)


class PrefetchRows(Pass):
    """Mark the loads and stores that should prefetch the same place in the next iteration's row.

    A backward loop reads a large stack from its last row to its first, and each row forwards. The
    processor's own prefetcher then starts afresh on every row.
    """

    name = "prefetch-rows"
    target: str = option("cpu", "The hardware description whose cache the rows must fit")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            for loop in walk.find(walk.body(function), "scf.for"):
                if marks.INDEPENDENT not in loop.attributes:
                    _mark(loop, registry.resolve_as(Cpu, self.target).l2_bytes)
