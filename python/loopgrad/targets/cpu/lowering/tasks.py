"""Lowering a loop with `loop.threads`, whose body becomes a task for the runtime's threads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import dynamic, mixed, static
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, scalar_type
from loopgrad.targets.cpu.lowering import abi, pointers
from loopgrad.targets.cpu.lowering.outlining import Captures
from loopgrad.targets.cpu.lowering.pointers import pointer_type

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering


def lower(f: FunctionLowering, op: ir.Operation) -> None:
    if any(info(value).kind != "memref" for value in walk.results(op)):
        raise InvalidIR(op, "a loop whose iterations are tasks can carry only buffers")
    first, end, step = map(f.index, control.controls(op))
    captured = Captures(f, op, with_extents=True)
    passed = [*dynamic([first, step]), *captured.values]

    def task(b: Builder, call: ir.Value, slots: ir.Value, iteration: ir.Value) -> None:
        b.location = op.location
        inner, given = f.in_function(b, f.library, call), pointers.unpack(b, slots, passed)
        start, stride = mixed(static([first, step]), given)
        captured.bind_in(inner, given)
        index = b.index.add(start, b.index.mul(b.convert(iteration, INDEX), stride))
        inner.define(walk.body(op).arguments[0], b.index.value(index))
        inner.block(walk.body(op))

    function = f.library.define_task([pointer_type(), pointer_type(), scalar_type(I64)], task)
    address, count = f.library.address_of(f.b, function), f.b.index.trip_count(first, end, step)
    f.runtime.run_tasks(address, pointers.pack(f.b, passed), count)
    f.runtime.count_work(abi.POLL_PERIOD // 16)  # Each task starts a count of its own.
