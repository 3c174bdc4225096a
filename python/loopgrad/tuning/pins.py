"""Listing a program's kernels, and pinning a plan to one by hand."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from mlir import ir

from loopgrad.driver import pipeline
from loopgrad.driver.options import CompileOptions
from loopgrad.errors import Error
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import span_of
from loopgrad.ir.sched import kernel
from loopgrad.schedule import plan
from loopgrad.schedule.identity import identify
from loopgrad.store import queries
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import LocalBench
from loopgrad.tuning.results import Kernel
from loopgrad.tuning.workers import Failure


def kernels(traced: str, target_name: str) -> list[Kernel]:
    options, found = CompileOptions.named(target_name), dict[str, Kernel]()
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, options)
        for op in kernel.in_module(module.operation):
            (key, shape), chosen = identify(op), plan.from_attribute(op.attributes["plan"])
            if key in found or not shape.extents or 0 in shape.extents:
                continue
            source = "pinned" if key in options.plans.pinned else "tuned"
            source = source if options.plans.by_key.get(key) == chosen else "default"
            task = (
                None
                if tasks.reads_by_index(op)
                else tasks.isolate(op, options.hardware, options.threads)
            )
            place = span_of(op.location)
            found[key] = Kernel(
                key,
                place,
                shape.extents,
                len(shape.reduced),
                str(chosen),
                source,
                (options.machine, shape, task),
            )
    return list(found.values())


def pin(chosen: Kernel, text: str | None, fields: Mapping[str, Any]) -> str:
    """Pin a plan, and return it whole. If it can run here, its results are checked first."""
    machine, shape, task = chosen._context
    new = plan.changed(plan.changed(plan.parse(chosen.plan), text or {}), fields)
    if problem := machine.plan_problem(new, shape):
        raise ValueError(f"that plan does not suit the kernel {chosen.key}: {problem}")
    if task is not None and task.hardware.runs_here():
        with contextlib.closing(LocalBench(task.hardware, task.threads)) as bench:
            try:
                failure = bench.measure(task, [new], 1, None, math.inf).timings[0].failure
            except Failure as error:
                failure = str(error)
        if failure:
            raise Error(f"that plan fails on the kernel {chosen.key}: {failure}")
    queries.set_plans(machine, {chosen.key: (new, 1.0)}, pinned=True)
    return str(new)


def unpin(chosen: Kernel) -> None:
    queries.set_plans(chosen._context[0], {chosen.key: None}, pinned=True)
