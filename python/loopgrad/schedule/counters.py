"""The passes that make a program count its own work, for `profile`."""

from __future__ import annotations

import itertools

from mlir import ir

from loopgrad.ir import control, kernel, memref, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.types import DTYPES, info, itemsize, named
from loopgrad.runtime.profile import counter_name


def _count(b: Builder, amount: Index, *name: object) -> None:
    b.op(
        "sched.count", [b.index.value(amount)], [], {"name": ir.StringAttr.get(counter_name(*name))}
    )


def _bytes(b: Builder, value: ir.Value) -> Index:
    described = info(value)
    sizes = memref.extents_of(b, value) if described.kind == "memref" else tensor.extents(b, value)
    return b.index.product([itemsize(described.element), *sizes])


def _shown(value: ir.Value) -> str:
    described = info(value)
    extents = ",".join("?" if n is None else str(n) for n in described.shape)
    return DTYPES[described.element].name + (f"[{extents}]" if described.shape else "")


def _count_residual(b: Builder, op: ir.Operation, kind: str, value: ir.Value) -> None:
    def count() -> None:
        _count(b, 1, kind, _shown(value), "count")
        _count(b, _bytes(b, value), kind, _shown(value), "bytes")

    is_conditional = op.name == "diff.push" and len(op.operands) > 2
    with b.at(ir.InsertionPoint.after(op)):
        b.location = op.location
        control.branch(b, op.operands[2] if is_conditional else b.constant(True, "i1"), count)


def _time_kernel(b: Builder, op: ir.Operation, number: int) -> None:
    work = kernel.parse(op)
    shown = "x".join(str(n) if isinstance(n, int) else "?" for n in work.extents) or "1"
    name = "kernel", f"{number} {shown}{' reduced' if work.reductions else ''}"
    flops = sum(
        info(each.result).is_float and each.name not in ("memref.load", "arith.select")
        for each in work.code
    )
    with b.before(op):
        arrays = dict.fromkeys(x for x, _ in (*work.inputs, *work.outputs))
        _count(b, 1, *name, "calls")
        for d, extent in enumerate(work.extents):
            if not isinstance(extent, int):
                _count(b, extent, *name, f"extent {d}")
        _count(b, b.index.product([flops, *work.extents]), *name, "flops")
        _count(
            b, b.index.sum(_bytes(b, x) for x in arrays if info(x).kind == "memref"), *name, "bytes"
        )
        # Two readings in a row measure what a reading costs.
        first, second = (b.value("sched.clock", [], named("index")) for _ in range(2))
    with b.at(ir.InsertionPoint.after(op)):
        b.location = op.location
        _count(
            b, b.arith("subi", b.value("sched.clock", [], named("index")), second), *name, "time"
        )
        _count(b, b.arith("subi", second, first), *name, "overhead")


class CountResiduals(Pass):
    """Count, at run time, the values that gradients store and recompute."""

    name = "count-residuals"

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in list(walk.nested(walk.body(function))):
            if op.name == "diff.push":
                _count_residual(b, op, "stored", op.operands[1])
            elif traits.STORED in op.attributes:
                _count_residual(b, op, "stored", op.operands[0])
            elif traits.RECOMPUTED in op.attributes:
                for value in walk.results(op):
                    if info(value).is_float and info(value).kind != "tape":
                        _count_residual(b, op, "recomputed", value)


class TimeKernels(Pass):
    """Time each kernel at run time, and count its calls, arithmetic, bytes and dynamic extents."""

    name = "time-kernels"

    def run(self, module: ir.Operation) -> None:
        numbers = itertools.count(1)
        for function in structured_functions(module):
            found = kernel.kernels(walk.body(function))
            with Builder(walk.body(function), function.location) as b:
                for op in found:
                    if len(op.results):
                        raise InvalidIR(op, "this kernel is on tensors: run --plan-buffers first")
                    _time_kernel(b, op, next(numbers))
