"""The pass that lowers a program's tasks to the `gpu` dialect."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR, Pass, option, run_upstream
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, integer_attr, scalar_type
from loopgrad.schedule import plan
from loopgrad.schedule.shape import shape_of_kernel
from loopgrad.targets import registry
from loopgrad.targets.common import powers
from loopgrad.targets.device import host_ops, loop_placement, ops
from loopgrad.targets.device.bodies import Body
from loopgrad.targets.device.layout import Layout
from loopgrad.targets.gpu.lowering.kernels import KernelLowering
from loopgrad.targets.gpu.lowering.memory import Block, Memory, memory_type
from loopgrad.targets.gpu.lowering.tensor_cores import TensorLowering
from loopgrad.targets.gpu.plans import meaning as meaning
from loopgrad.targets.gpu.plans.meaning import VECTOR_BYTES, WARP, Blocking
from loopgrad.targets.gpu.target import Gpu
from loopgrad.transforms.dead_code import remove_dead_code

# The kinds of access to memory, and the earlier kinds after which each needs a barrier.
_READ, _STORE, _KERNEL = "read", "store by the first thread", "kernel"
_WAITS_FOR = {_READ: {_STORE, _KERNEL}, _STORE: {_READ, _KERNEL}, _KERNEL: {_READ, _STORE, _KERNEL}}


def _number(b: Builder, name: str, limit: int) -> ir.Value:
    axis = {"dimension": ir.Attribute.parse("#gpu<dim x>")}
    return b.index.assume(b.value(name, [], scalar_type(INDEX), axis), 0, limit - 1)


def _stops(block: ir.Block) -> bool:
    return any(op.name == "device.stop" for op in walk.ops(block))


class _Task:
    """All threads of a block run a task's scalar code, so they agree on every branch."""

    def __init__(self, b: Builder, block: Block, is_grid: bool) -> None:
        self._b, self._block, self._is_grid = b, block, is_grid
        self._unsynchronized: set[str] = set()
        self._may_fail = False

    def run(self, entry: ir.Block, code: list[ir.Operation]) -> None:
        """`code` is the block's original ops. A task with checks starts by reading the status."""
        stops = (x for op in code for x in loop_placement.inside(op) if x.name == "device.stop")
        self._may_fail = len(list(stops)) > 1
        self._lower(entry, code)

    def _synchronize(self, among: set[str] = _WAITS_FOR[_KERNEL]) -> None:
        if self._unsynchronized & among and not self._is_grid:
            self._block.barrier()
            self._unsynchronized = set()

    def _access(self, kind: str) -> None:
        self._synchronize(_WAITS_FOR[kind])
        self._unsynchronized.add(kind)

    def _kernel(self, op: ir.Operation) -> None:
        b, body = self._b, Body(self._b, op)
        blocking = Blocking(body.shape, body.plan)
        self._access(_KERNEL)
        kind = TensorLowering if blocking.product else KernelLowering
        number = _number(b, "gpu.block_id", 1 << 31) if self._is_grid else None
        kind(body, blocking, self._block).run(number)

    def _store(self, op: ir.Operation, is_last: bool) -> None:
        """Before a stop, all threads write the same, and none waits for another."""
        b, block = self._b, self._block
        if not is_last:
            self._access(_STORE)
        is_chosen = b.index.compare("eq", 0 if is_last else block.thread, 0)
        control.branch(b, is_chosen, functools.partial(block.heap.store, *walk.operands(op)))

    def _structured(self, op: ir.Operation) -> None:
        touching = ("device.store", "sched.kernel")
        blocks = [inner for inner in walk.blocks(op) if not _stops(inner)]
        writes = any(
            x.name in touching and not _stops(x.block)
            for inner in blocks
            for x in walk.nested(inner)
        )
        if op.name in control.LOOPS:
            self._synchronize(_WAITS_FOR[_KERNEL if writes else _READ])
        before, after = self._unsynchronized, set(self._unsynchronized)
        for inner in walk.blocks(op):
            self._unsynchronized = set(before)
            self._lower(inner, walk.ops(inner))
            if op.name in control.LOOPS and writes:
                with self._b.before(walk.terminator(inner)):
                    self._synchronize()
            after |= self._unsynchronized
        self._unsynchronized = after

    def _lower(self, block: ir.Block, code: list[ir.Operation]) -> None:
        b, is_last = self._b, _stops(block)
        for op in code[:-1]:
            with b.before(op):
                if op.name in control.STRUCTURED:
                    self._structured(op)
                elif op.name == "device.load":
                    self._access(_READ)
                    found = self._block.heap.load(op.operands[0], element_of(op.result))
                    if self._may_fail:  # No thread may write the status before all have read it.
                        self._may_fail = False
                        self._synchronize()
                    b.replace(op, [found])
                elif op.name == "device.store":
                    self._store(op, is_last)
                    b.discard(op)
                elif op.name == "sched.kernel":
                    self._kernel(op)
                    b.discard(op)


def _blocking(op: ir.Operation, gpu: Gpu) -> Blocking:
    work = kernel.parse(op)
    shape, chosen = (
        shape_of_kernel(work, [x for x, _ in work.outputs]),
        plan.from_attribute(work.plan),
    )
    if problem := meaning.problem(chosen, shape, gpu):
        raise InvalidIR(op, f"this plan does not suit {gpu.name}: {problem}")
    return Blocking(shape, chosen)


def _expand_integer_powers(function: ir.Operation) -> None:
    found = walk.find(walk.body(function), "math.ipowi")
    with Builder(walk.body(function), function.location) as b:
        for op in found:
            with b.before(op):
                b.replace(op, powers.integer_power(b, *walk.operands(op)))


def runs_alone(function: ir.Operation) -> bool:
    """Whether a `gpu.func` is one block. Unless ptxas is told, it may spill to fit more blocks."""
    return "known_grid_size" in function.attributes


def _to_gpu_function(function: ir.Operation, container: ir.Operation, threads: int) -> None:
    entry = walk.body(function)
    end, parameters = walk.terminator(entry), walk.types(walk.arguments(entry)[:-1])
    ir.Operation.create("gpu.return", ip=ir.InsertionPoint(end))
    end.erase()
    attributes = {
        "sym_name": function.attributes["sym_name"],
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(parameters, [])),
        "gpu.kernel": ir.UnitAttr.get(),
        "known_block_size": ir.DenseI32ArrayAttr.get([threads, 1, 1]),
        "workgroup_attributions": integer_attr(1),
        "workgroup_attrib_attrs": ir.Attribute.parse(f"[{{llvm.align = {VECTOR_BYTES}}}]"),
    }
    if not ops.is_grid(function):
        attributes["known_grid_size"] = ir.DenseI32ArrayAttr.get([1, 1, 1])
    made = ir.Operation.create(
        "gpu.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(walk.body(container))
    )
    entry.append_to(made.regions[0])
    function.erase()


def _lower(function: ir.Operation, container: ir.Operation, gpu: Gpu) -> int:
    """Returns the bytes that its threads share."""
    entry, place = walk.body(function), function.location
    blockings = [_blocking(op, gpu) for op in kernel.kernels(entry)]
    threads = max((each.thread_count for each in blockings), default=1)
    if any(each.product for each in blockings):  # Tensor cores need whole warps.
        threads += -threads % WARP
    size = max([VECTOR_BYTES, *(each.shared_bytes for each in blockings)])
    # The heap comes first among the parameters, and the shared memory after them.
    words, heap = walk.arguments(entry), entry.add_argument(memory_type("global"), place)
    for word in words:
        word.replace_all_uses_with(entry.add_argument(word.type, place))
    for _ in words:
        entry.erase_argument(0)
    shared, code = entry.add_argument(memory_type("workgroup", size), place), walk.ops(entry)
    with Builder(entry, place) as b:
        with b.prologue():
            thread = _number(b, "gpu.thread_id", threads) if threads > 1 else 0
        block = Block(Memory(b, heap), Memory(b, shared), thread, threads)
        _Task(b, block, ops.is_grid(function)).run(entry, code)
    _expand_integer_powers(function)
    remove_dead_code(function)
    _to_gpu_function(function, container, threads)
    return size


_CONTAINER = "tasks"
"""The name of the `gpu.module`."""


class LowerToGpu(Pass):
    """Lower each task to a `gpu.func`, by its kernels' plans.

    A function takes the device's memory as one array of bytes, and then the task's words.
    """

    name = "lower-to-gpu"
    target: str = option("opencl-generic", "The GPU's description")

    def run(self, module: ir.Operation) -> None:
        gpu, layout = registry.resolve_as(Gpu, self.target), Layout.read(module)
        tasks = ops.require_tasks(module)
        if not tasks:
            return
        name = {"sym_name": ir.StringAttr.get(_CONTAINER)}
        end = ir.InsertionPoint(walk.body(module))
        container = ir.Operation.create("gpu.module", attributes=name, regions=1, ip=end).operation
        ir.Block.create_at_start(container.regions[0])
        layout.areas["shared"] = max(_lower(each, container, gpu) for each in tasks.values())
        host_ops.move_tasks(module, _CONTAINER)
        run_upstream(container, "cse")
        layout.write(module)


def functions_in(module: ir.Operation) -> list[ir.Operation]:
    containers = (op for op in walk.ops(walk.body(module)) if op.name == "gpu.module")
    return [op for each in containers for op in walk.ops(walk.body(each)) if op.name == "gpu.func"]
