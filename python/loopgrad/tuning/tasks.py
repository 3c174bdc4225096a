"""A kernel taken out of its program, so that it can be built and timed anywhere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.driver import pipeline
from loopgrad.driver.options import CompileOptions
from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import affine, control, marks, memref, traits, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.context import compiling
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info, scalar_type
from loopgrad.runtime.executable import Executable
from loopgrad.schedule.identity import identify
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.schedule.traffic import byte_strides
from loopgrad.targets import registry
from loopgrad.targets.interface import Machine, PlanSpace, Rates, Target

_SYMBOL = "kernel"
_MARGIN = 64  # Guard elements on each side of an array, which a candidate must not write.
_NUMPY_SKEW = 16  # A large NumPy array starts this many bytes into a cache line.


class Array(NamedTuple):
    dtype: str
    size: int
    is_output: bool
    skew: int
    """How many bytes into a cache line it starts."""


class Scalar(NamedTuple):
    dtype: str
    value: int | None = None
    """The value of an extent or a stride. Any other scalar has None, and gets a random value."""


class Task(NamedTuple):
    key: str
    shape: KernelShape
    text: str
    """A module whose function takes a count and the arguments, and runs the kernel that often."""
    arguments: tuple[Array | Scalar, ...]
    hardware: Target
    threads: int
    is_in_task: bool = False
    """Whether the program runs it inside a task, where it has one thread."""

    @property
    def own_threads(self) -> int:
        return 1 if self.is_in_task else self.threads

    def own_rates(self, rates: Rates) -> Rates:
        return Rates._make(each * self.own_threads / self.threads for each in rates)

    @property
    def default(self) -> Plan:
        return self.hardware.default_plan(replace(self.shape, typical=()), self.threads)

    @property
    def options(self) -> CompileOptions:
        return CompileOptions(registry.name_for(self.hardware), self.hardware, self.own_threads)

    @property
    def machine(self) -> Machine:
        return self.hardware.machine(self.threads)

    def space(self, rates: Rates) -> PlanSpace:
        return self.hardware.plan_space(self.shape, self.own_threads, self.own_rates(rates))

    @property
    def is_simulated(self) -> bool:
        return self.hardware.is_simulated


def reads_by_index(op: ir.Operation) -> bool:
    """Whether it gathers or scatters. Random data would give it indices that are out of range."""
    return "memref.load" in traits.body_names(op) or kernel.scatters(op)


def _skew(value: ir.Value) -> int:
    root, start = memref.origin(value)
    is_argument = isinstance(root, ir.BlockArgument) and root.owner.owner.name == "func.func"
    return ((_NUMPY_SKEW if is_argument else 0) + start * element_of(value).itemsize) % 64


class _Isolator:
    def __init__(self, b: Builder, entry: ir.Block, shape: KernelShape) -> None:
        self.b, self.entry, self.shape = b, entry, shape
        self.arguments: list[Array | Scalar] = []
        self.extents = [
            self.scalar(INDEX, shape.size([d])) if n is None else n
            for d, n in enumerate(shape.extents)
        ]
        # A dynamic stride is timed as that of a dense array, and is passed as an argument.
        self.steps = [
            [
                known or n // x.itemsize
                for known, n in zip(x.strides, byte_strides(shape, x), strict=True)
            ]
            for x in shape.operands
        ]
        self.buffers: dict[int, tuple[ir.Value, int]] = {}

    def scalar(self, element: DType, value: int | None = None) -> ir.Value:
        passed = element.computed_as
        self.arguments.append(Scalar(passed.name, value))
        return self.b.convert(
            self.entry.add_argument(scalar_type(passed), self.b.location), element
        )

    def _buffer(self, number: int, like: ir.Value) -> tuple[ir.Value, int]:
        """A flat array for all the operands that share one, and where their offsets count from."""
        shape, ends = self.shape, []
        for operand, steps in zip(shape.operands, self.steps, strict=True):
            moves = [step * (shape.size([d]) - 1) for d, step in enumerate(steps)]
            if operand.array == number:
                ends += [operand.offset + sum(pick(0, n) for n in moves) for pick in (min, max)]
        first = _MARGIN * (1 + math.ceil(-min(ends) / _MARGIN))
        element, view = element_of(like), walk.definer(like, "device.view")
        if view is not None:  # The code depends on what is known of its alignment.
            first += view.attributes["alignment"].value // element.itemsize
        size = first + max(ends) + _MARGIN
        is_output = shape.operands[number].is_output
        self.arguments.append(Array(element.name, size, is_output, _skew(like)))
        return self.entry.add_argument(memref.dense_type((size,), element), self.b.location), first

    def operand(self, number: int, like: ir.Value) -> Input:
        if info(like).kind == "scalar":
            return self.outer(like), ()
        operand = self.shape.operands[number]
        if operand.array not in self.buffers:
            self.buffers[operand.array] = self._buffer(operand.array, like)
        buffer, first = self.buffers[operand.array]
        moving = [d for d in range(len(self.extents)) if operand.moves_along(d)]
        strides: list[Index] = [
            operand.strides[d] or self.scalar(INDEX, self.steps[number][d]) for d in moving
        ]
        extents = [self.extents[d] for d in moving]
        view = memref.restride(self.b, buffer, first + operand.offset, extents, strides)
        return view, affine.access(moving)

    def outer(self, value: ir.Value) -> ir.Value:
        known = walk.constant(value)
        return (
            self.scalar(element_of(value)) if known is None else self.b.constant(known, value.type)
        )


def isolate(op: ir.Operation, hardware: Target, threads: int, typical: Sequence[int] = ()) -> Task:
    """Make a task of a kernel. If an extent is dynamic, `typical` has those to time it with."""
    (key, shape), work, module = identify(op), kernel.parse(op), ir.Module.create()
    shape = replace(shape, typical=tuple(typical))
    function = add_function(module.operation, _SYMBOL, [scalar_type(INDEX)])
    entry = walk.body(function)
    with Builder(entry) as b:
        parts = _Isolator(b, entry, shape)
        views = [parts.operand(k, x) for k, (x, _) in enumerate([*work.inputs, *work.outputs])]
        values = {value: parts.outer(value) for value in walk.free_values([work.block])}
        block = b.block(walk.types(walk.arguments(work.block)))
        values.update(zip(walk.arguments(work.block), walk.arguments(block), strict=True))
        with b.at(block):
            for each in walk.ops(work.block):
                copy = b.clone(each, values)
                if each.name in traits.INTEGER_DIVISIONS:  # Its check for zero is not copied.
                    with b.before(copy):
                        divisor = copy.operands[1]
                        copy.operands[1] = b.select(b.compare("eq", divisor, 0), 1, divisor)
        count = len(work.inputs)
        alone = kernel.Kernel(parts.extents, work.reductions, views[:count], views[count:], block)

        def run(*_: object) -> list[ir.Value]:
            kernel.emit(b, alone)
            return []

        control.loop(b, (0, entry.arguments[0], 1), [], run)
        finish_function(b, function, [])
    around = (each.attributes for each in walk.enclosing(op))
    is_in_task = any(marks.THREADS in each or marks.DEFERRED in each for each in around)
    return Task(key, shape, str(module), tuple(parts.arguments), hardware, threads, is_in_task)


def build(task: Task, plan: Plan) -> Executable:
    with compiling():
        module = ir.Module.parse(task.text)
        (op,) = kernel.in_module(module.operation)
        op.attributes["plan"] = plan.to_attribute()
        return pipeline.finish(module.operation, _SYMBOL, task.options)
