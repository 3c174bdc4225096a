"""The pass that gives a kernel a second plan, for when its rows turn out to be short."""

from __future__ import annotations

import functools
from dataclasses import replace

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import optional
from loopgrad.schedule.plan import Plan, from_attribute
from loopgrad.schedule.shape import KernelShape, shape_of_kernel
from loopgrad.targets import registry
from loopgrad.targets.cpu.plans.meaning import problem
from loopgrad.targets.interface import Target

_LONGEST, _TYPICAL = 64, 32
"""The most elements in a short row, and how many its plan is made for."""


def _row_lengths(work: kernel.Kernel, shape: KernelShape) -> list[ir.Value]:
    """The run-time extents along which some operand's elements are neighbours."""
    rows = (d for x in shape.operands for d, stride in enumerate(x.strides) if stride in (1, -1))
    return [*dict.fromkeys(work.extents[d] for d in rows if shape.extents[d] is None)]


def _plan_for(shape: KernelShape, short: list[int], hardware: Target, threads: int) -> Plan | None:
    extents = tuple(_TYPICAL if d in short else n for d, n in enumerate(shape.extents))
    guess = replace(shape, extents=extents, is_open_ended=None in extents)
    plan = hardware.default_plan(guess, threads)
    # A buffer for staging needs a bound on each extent.
    bounded = tuple(n or _LONGEST * (d in short) for d, n in enumerate(plan.tiles))
    return next((x for x in (plan, replace(plan, tiles=bounded)) if not problem(x, shape)), None)


class PlanShortRows(Pass):
    """Choose between two plans at run time, for a kernel whose rows have a run-time length.

    The default plan takes such a row to be long. For short ones it would pack, split sums and wake
    threads to no purpose. Run this after `--choose-plans`.
    """

    name = "plan-short-rows"
    target: str = option("cpu", "The hardware description to plan for")
    threads: int = option(0, "The number of threads; 0 stands for this machine's")

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in kernel.kernels(walk.body(function)):
            extents = optional(walk.integers(op, "static_extents"))
            if None in extents and sum(n != 1 for n in extents) > 1 and "plan" in op.attributes:
                if not (marks.is_deferred(op) or any(map(marks.is_parallel, walk.enclosing(op)))):
                    self._split(b, op)

    def _split(self, b: Builder, op: ir.Operation) -> None:
        work, hardware = kernel.parse(op), registry.resolve(self.target)
        shape = shape_of_kernel(work, [target for target, _ in work.outputs])
        if not (shape.is_open_ended and (lengths := _row_lengths(work, shape))):
            return
        short = [d for d, n in enumerate(work.extents) if shape.extents[d] is None and n in lengths]
        plan = _plan_for(shape, short, hardware, self.threads or hardware.default_threads())
        if plan is None or plan == from_attribute(work.plan):
            return

        def with_plan(attribute: ir.Attribute) -> None:
            b.clone(op, {}).attributes["plan"] = attribute

        with b.before(op):
            tests = (b.index.compare("le", n, _LONGEST) for n in lengths)
            arms = (functools.partial(with_plan, x) for x in (plan.to_attribute(), work.plan))
            control.branch(b, functools.reduce(b.both, tests), *arms)
        b.discard(op)
