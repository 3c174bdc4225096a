"""What one step of a loop costs, as it will once its generics are fused."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.autodiff.recomputation.pairs import Pair, window_of
from loopgrad.autodiff.recomputation.plan_tapes import TYPICAL_EXTENT
from loopgrad.choices.candidates import Sizes, Traffic, Work
from loopgrad.ir import affine, control, generic, tensor, traits, walk
from loopgrad.ir.types import info, is_tensor, shape_of

_SLOW = dict.fromkeys(("arith.divf", "math.sqrt", "math.rsqrt"), 8)  # As so many additions.
_SCALAR = 16  # A scalar op takes as long as one on a vector of so many elements.
_FREE = ("arith.constant", "scf.yield", "diff.stop_gradient", "diff.push", *traits.CHECKS)


def bytes_of(values: Iterable[ir.Value]) -> int:
    return sum(info(x).bytes(TYPICAL_EXTENT) for x in values)


def operations(code: Iterable[ir.Operation]) -> tuple[int, int]:
    """The cheap operations and the costly functions in some scalar code."""
    names = [op.name for op in code if traits.is_arithmetic(op.name)]
    functions = sum(map(traits.is_costly, names))
    return sum(_SLOW.get(name, 1) for name in names) - functions, functions


def _points(op: ir.Operation) -> int:
    extents: dict[int | None, int | None] = {}
    accesses = affine.from_attribute(op.attributes["indexing_maps"]) or ()
    for value, access in zip(walk.operands(op), accesses, strict=True):
        extents.update(zip((expr.plain for expr in access), shape_of(value), strict=True))
    extents.pop(None, None)
    return math.prod(TYPICAL_EXTENT if n is None else n for n in extents.values())


def _is_stored(op: ir.Operation) -> bool:
    """Whether a generic is likely to end a kernel, rather than be computed where it is read."""
    users = [user for user, _ in walk.uses(op.result)]
    return bool(generic.reduced_dimensions(op)) or any(x.name != "linalg.generic" for x in users)


def _under_views(value: ir.Value) -> ir.Value:
    """The array that a value is a large part of."""
    while (op := walk.definer(value)) is not None and op.name in tensor.VIEWS:
        if 2 * bytes_of([value]) < bytes_of([op.operands[0]]):
            break
        value = op.operands[0]
    return value


def _is_shifted_update(op: ir.Operation) -> bool:
    """Whether a slice is assigned from other slices of its array, and so by way of a copy."""
    return sum(user.name == "tensor.extract_slice" for user, _ in walk.uses(op.operands[1])) > 1


@dataclass
class Step:
    flops: float = 0
    product_flops: float = 0
    functions: float = 0
    moved: float = 0
    """The bytes that its kernels load and store, without the rows of stacks."""
    launches: float = 0
    rows: Set[ir.Value] = frozenset()
    """What it reads from stacks."""
    loaded: set[ir.Value] = field(default_factory=set)
    touched: set[ir.Value] = field(default_factory=set)
    """The arrays that are its working set."""
    is_understood: bool = True
    """Whether all of it was counted. Then it has no effects either, but checks and pushes."""

    def add(self, code: Iterable[ir.Operation], runs: int = 1) -> None:
        for op in code:
            if op.name == "linalg.generic":
                self._add_generic(op, runs)
            elif op.name in ("scf.for", "scf.if"):
                trips = control.static_trips(op) if op.name == "scf.for" else 1
                for block in walk.blocks(op):
                    self.add(walk.ops(block), runs * (TYPICAL_EXTENT if trips is None else trips))
            elif traits.is_arithmetic(op.name):
                flops, functions = operations([op])
                self.flops += runs * _SCALAR * flops
                self.functions += runs * _SCALAR * functions
            elif op.name == "tensor.insert_slice" and _is_shifted_update(op):
                self.launches += runs
                self.moved += runs * 2 * bytes_of([op.operands[0]])
            elif op.name in ("tensor.extract", "tensor.insert"):
                self.flops += runs * _SCALAR
            elif not (op.name in _FREE or op.name.startswith("tensor.")):
                self.is_understood = False

    def _add_generic(self, op: ir.Operation, runs: int) -> None:
        code, points = walk.ops(walk.body(op)), runs * _points(op)
        flops, functions = operations(code)
        gathers = sum(inner.name == "tensor.extract" for inner in code)
        if generic.reduced_dimensions(op) and len(op.operands) > 2 and flops == 2:
            self.product_flops += points * flops
        else:
            self.flops += points * (flops + _SCALAR * gathers)
        self.functions += points * functions
        if _is_stored(op):
            self.launches += runs
            is_read = any(user.name == op.name for user, _ in walk.uses(op.result))
            self.moved += runs * (1 + is_read) * bytes_of([op.result])
            self.touched.add(op.result)
        for value in filter(is_tensor, walk.operands(op)[:-1]):
            is_made_here = walk.block_of(value) == op.block and walk.definer(value, op.name)
            if not (is_made_here or value in self.loaded or value in self.rows):
                self.moved += runs * bytes_of([value])
                self.loaded.add(value)
                self.touched.add(_under_views(value))

    def work(self, steps: float, itemsize: int, others: Sequence[Traffic]) -> Work:
        own = Traffic(steps * self.moved, bytes_of(self.touched))
        return Work(
            flops=steps * self.flops,
            product_flops=steps * self.product_flops,
            functions=steps * self.functions,
            traffic=[own, *others],
            launches=steps * max(1, self.launches),
            itemsize=itemsize,
        )


def steps_of(pair: Pair) -> tuple[Step, Step]:
    """A step of the forward loop, and one of the backward loop."""
    rows = {op.result for stack in pair.stacks for op in stack.reads}
    steps = Step(), Step(rows=rows | {tape.pop.results[1] for tape in pair.tapes})
    for step, loop in zip(steps, (pair.forward, pair.backward), strict=True):
        step.add(walk.ops(walk.body(loop)))
    return steps


def row_bytes(pair: Pair) -> int:
    return sum(row.bytes(TYPICAL_EXTENT) for row in pair.rows)


def output_bytes(pair: Pair) -> int:
    """What a step writes to its other collectors."""
    windows = (window_of(op) for each in pair.outputs for op in each.writes)
    sizes = (
        math.prod(n if isinstance(n, int) else TYPICAL_EXTENT for n in tensor.window_extents(x))
        for x in windows
    )
    return itemsize_of(pair) * sum(sizes)


def itemsize_of(pair: Pair) -> int:
    return max(pair.rows, key=lambda row: row.bytes(TYPICAL_EXTENT)).element.itemsize


def signature(pair: Pair) -> tuple[object, Sizes]:
    """The structure and the sizes by which a pair's choices are stored."""
    code = walk.find(walk.body(pair.forward), "math", "linalg.generic", "scf")
    rows = pair.rows
    structure = [op.name for op in code], [(x.element.name, len(x.shape)) for x in rows]
    size = row_bytes(pair) if all(row.is_static for row in rows) else None
    return structure, (control.static_trips(pair.forward), size)
