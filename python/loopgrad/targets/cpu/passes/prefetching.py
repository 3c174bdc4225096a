"""Fetching the row that a loop's next iteration will touch, while it works on this one's."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.ir import enums, interface, marks, memref, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import info, integer_attr
from loopgrad.loops.dependence.forms import Forms
from loopgrad.schedule.plan import from_attribute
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


def _views_of_row(view: ir.Value) -> list[ir.Operation]:
    """The subviews that lead to a view from a row of run-time size, that row's own first."""
    if (op := walk.definer(view, "memref.subview")) is None or info(view).is_static:
        return []
    first = tensor.window_of(op)[0]
    if first.size is None and not isinstance(first.start, int):
        return [op]
    return [*outer, op] if (outer := _views_of_row(op.operands[0])) else []


def _in_next_row(b: Builder, views: list[ir.Operation], step: int, cache: int) -> ir.Value:
    """The same view of the next row. It is of this row where there is nothing to gain."""
    stack, (first, *rest) = views[0].operands[0], tensor.window_of(views[0])
    count = memref.extents_of(b, stack)[0]
    size = b.index.product([info(stack).element.itemsize, *tensor.window_extents(tuple(rest))])
    following = b.index.value(b.index.add(first.start, step, exact=False))
    tests = (
        b.compare("ult", following, b.index.value(count)),
        b.index.compare("ge", size, _LEAST_ROW),
        b.index.compare("le", size, cache // _CACHES),
        b.index.compare("ge", b.index.mul(size, count), _CACHES * cache),
    )
    chosen = b.index.select(functools.reduce(b.both, tests), following, first.start)
    mapping = {views[0].result: memref.subview(b, stack, (tensor.Range(chosen), *rest))}
    for op in views[1:]:
        b.clone(op, mapping)
    return mapping[views[-1].result]


def _add_loads(b: Builder, loop: ir.Operation, cache: int) -> None:
    """As `_mark`, for rows of run-time size. Each gets an unused load, whose mark is 0."""
    forms, counter = Forms(), walk.body(loop).arguments[0]
    seen: set[tuple[ir.Block, ir.Value]] = set()
    for nest in walk.find(walk.body(loop), "sched.nest"):
        if next(op for op in walk.enclosing(nest) if op.name != "scf.if") != loop:
            continue
        rank = len(from_attribute(nest.attributes["plan"]).order)
        for access in filter(
            _is_in_vectors, walk.find(walk.body(nest), "memref.load", "memref.store")
        ):
            view, *indices = walk.operands(access)[access.name == "memref.store" :]
            views = _views_of_row(view) if len(indices) == rank else []
            if not views or (key := (nest.block, views[0].result)) in seen:
                continue
            terms, _ = forms.linear(tensor.window_of(views[0])[0].start) or ({}, 0)
            if step := terms.get(counter, 0) * int(walk.constant(loop.operands[2]) or 0):
                seen.add(key)
                with b.before(nest):
                    ahead = _in_next_row(b, views, step, cache)
                with b.before(access):
                    memref.load(b, ahead, indices).owner.attributes[marks.PREFETCH] = integer_attr(
                        0
                    )


class PrefetchRows(Pass):
    """Mark the loads and stores that should prefetch the same place in the next iteration's row.

    A backward loop reads a large stack from its last row to its first, and each row forwards. The
    processor's own prefetcher then starts afresh on every row.
    """

    name = "prefetch-rows"
    target: str = option("cpu", "The hardware description whose cache the rows must fit")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            loops = walk.find(walk.body(function), "scf.for")
            loops = [loop for loop in loops if marks.INDEPENDENT not in loop.attributes]
            cache = registry.resolve_as(Cpu, self.target).l2_bytes
            for loop in loops:
                _mark(loop, cache)
            if loops and interface.symbols(function):
                with Builder(walk.body(function), function.location) as b:
                    for loop in loops:
                        if not any(map(marks.is_parallel, (loop, *walk.enclosing(loop)))):
                            _add_loads(b, loop, cache)
