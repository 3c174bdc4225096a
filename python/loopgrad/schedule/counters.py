"""The passes that make a program count its own work, for `profile`."""

from __future__ import annotations

import itertools

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, control, marks, memref, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.sched import kernel, profile
from loopgrad.ir.types import info

_NOT_ARITHMETIC = "memref.load", "arith.select"
_RESIDENT_LOOP = 0, "loop"
"""The number and the label under which resident loops are counted."""


def _bytes(b: Builder, value: ir.Value) -> Index:
    described = info(value)
    sizes = memref.extents_of(b, value) if described.kind == "memref" else tensor.extents(b, value)
    return b.index.product([described.element.itemsize, *sizes])


def _count_residual(b: Builder, op: ir.Operation, kind: str, value: ir.Value) -> None:
    def count() -> None:
        profile.count_residual(b, kind, value.type, "count", 1)
        profile.count_residual(b, kind, value.type, "bytes", _bytes(b, value))

    is_conditional = op.name == "diff.push" and len(op.operands) > 2
    with b.at(ir.InsertionPoint.after(op)):
        b.location = op.location
        control.branch(b, op.operands[2] if is_conditional else b.constant(True, BOOL), count)


def _touched(b: Builder, work: kernel.Kernel, array: ir.Value, access: affine.Access) -> Index:
    """A device's view does not know its dynamic extents."""
    if info(array).is_static or walk.definer(array, "device.view") is None:
        return _bytes(b, array)
    extents = (work.extents[d] for d in affine.dimensions(access))
    return b.index.product([info(array).element.itemsize, *extents])


def _time(b: Builder, op: ir.Operation, name: tuple[int, str]) -> None:
    with b.before(op):
        # Two readings in a row measure what a reading costs.
        first, second = (profile.clock(b) for _ in range(2))
    with b.at(ir.InsertionPoint.after(op)):
        b.location = op.location
        spent = b.arith("subi", profile.clock(b), second)
        profile.count_kernel(b, *name, "time", spent)
        profile.count_kernel(b, *name, "overhead", b.arith("subi", second, first))


def _time_kernel(b: Builder, op: ir.Operation, number: int) -> None:
    work = kernel.parse(op)
    shown = "x".join(str(n) if isinstance(n, int) else "?" for n in work.extents) or "1"
    name = number, f"{shown} reduced" if work.reductions else shown
    flops = [0, 0]  # For each result, and for each point.
    for each, inner in work.staged_code():
        flops[inner] += info(each.result).is_float and each.name not in _NOT_ARITHMETIC
    with b.before(op):
        arrays = {x: how for x, how in (*work.inputs, *work.outputs) if info(x).kind == "memref"}
        profile.count_kernel(b, *name, "calls", 1)
        for d, extent in enumerate(work.extents):
            if not isinstance(extent, int):
                profile.count_kernel(b, *name, "extent", extent, d)
        per_result = b.index.add(flops[0], b.index.product([flops[1], *work.extents[work.rank :]]))
        results = b.index.product(work.extents[: work.rank])
        profile.count_kernel(b, *name, "flops", b.index.mul(results, per_result))
        touched = b.index.sum(_touched(b, work, *x) for x in arrays.items())
        profile.count_kernel(b, *name, "bytes", touched)
    if marks.is_deferred(op) and marks.is_deferred(lines := op.parent.operation):
        _time(b, lines, name)  # One line of a plane takes less time than reading the clock.
    elif not marks.is_resident(op):
        _time(b, op, name)


def _time_foreign_call(b: Builder, op: ir.Operation, number: int) -> None:
    name = number, "foreign call"
    with b.before(op):
        profile.count_kernel(b, *name, "calls", 1)
    _time(b, op, name)


class CountResiduals(Pass):
    """Count, at run time, the values that gradients store and recompute."""

    name = "count-residuals"

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in list(walk.nested(walk.body(function))):
            if op.name == "diff.push":
                _count_residual(b, op, "stored", op.operands[1])
            elif marks.STORED in op.attributes:
                _count_residual(b, op, "stored", op.operands[0])
            elif marks.RECOMPUTED in op.attributes:
                for value in walk.results(op):
                    if info(value).is_float and info(value).kind != "tape":
                        _count_residual(b, op, "recomputed", value)


class TimeKernels(Pass):
    """Time each kernel at run time, and count its calls, arithmetic, bytes and dynamic extents.

    A loop that is resident on a device is timed as a whole, and its kernels are only counted.
    Foreign calls are timed too, and numbered after the kernels.
    """

    name = "time-kernels"

    def run(self, module: ir.Operation) -> None:
        numbers = itertools.count(1)
        for function in structured_functions(module):
            found = kernel.kernels(walk.body(function))
            loops = [
                op for op in walk.nested(walk.body(function)) if marks.RESIDENT in op.attributes
            ]
            with Builder(walk.body(function), function.location) as b:
                for op in loops:
                    with b.before(op):
                        profile.count_kernel(b, *_RESIDENT_LOOP, "calls", 1)
                    _time(b, op, _RESIDENT_LOOP)
                for op in found:
                    if len(op.results):
                        raise InvalidIR(op, "this kernel is on tensors: run --plan-buffers first")
                    _time_kernel(b, op, next(numbers))
        for function in structured_functions(module):
            found = walk.find(walk.body(function), foreign.NAME, "device.foreign")
            with Builder(walk.body(function), function.location) as b:
                for op in found:
                    _time_foreign_call(b, op, next(numbers))
