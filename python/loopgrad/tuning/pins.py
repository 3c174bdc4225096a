"""Listing a program's kernels and choices, and pinning them by hand."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from mlir import ir

from loopgrad.choices import chooser, settings
from loopgrad.driver import pipeline
from loopgrad.driver.options import CompileOptions
from loopgrad.errors import Error
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import span_of
from loopgrad.ir.sched import kernel
from loopgrad.schedule import plan
from loopgrad.schedule.identity import identify
from loopgrad.store import choice_queries, queries
from loopgrad.store.plans import Plans
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import LocalBench
from loopgrad.tuning.results import Choice, Kernel
from loopgrad.tuning.workers import Failure


def kernels(traced: str, target_name: str) -> list[Kernel]:
    options, found = CompileOptions.named(target_name), dict[str, Kernel]()
    only_choices = Plans(choices=options.plans.choices)
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, dataclasses.replace(options, plans=only_choices))
        borrowers = options.plans.apply(module.operation, options.hardware, options.threads)
        for op in kernel.in_module(module.operation):
            (key, shape), chosen = identify(op), plan.from_attribute(op.attributes["plan"])
            if key in found or not shape.extents or 0 in shape.extents:
                continue
            source = "pinned" if key in options.plans.pinned else "tuned"
            if options.plans.by_key.get(key) != chosen:
                source = "nearby" if op in borrowers else "default"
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


def choices(traced: str, target_name: str) -> list[Choice]:
    options = CompileOptions.named(target_name)
    with compiling(), chooser.watching() as made:
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, options)

    def listed(each: chooser.Choice) -> Choice:
        source = each.source
        if source == "stored" and options.plans.choices.get(each.key) != each.taken.knobs:
            source = "nearby"
        elif source == "stored":
            source = "pinned" if each.key in options.plans.pinned else "tuned"
        words = {settings.show_knobs(x.knobs): x.words for x in each.candidates}
        knobs = settings.show_knobs(each.taken.knobs)
        return Choice(each.key, each.span, knobs, source, words, options.machine)

    return [*map(listed, made.values())]


def pin_choice(chosen: Choice, text: str | None) -> str:
    knobs = settings.parse_knobs(chosen.knobs if text is None else text)
    if (shown := settings.show_knobs(knobs)) not in chosen.candidates:
        offered = "; ".join(chosen.candidates)
        raise ValueError(f"the choice {chosen.key} has no candidate {shown}; it has {offered}")
    choice_queries.set_choices(chosen._context, {chosen.key: (knobs, 1.0)}, pinned=True)
    return shown


def unpin(chosen: Kernel | Choice) -> None:
    if isinstance(chosen, Choice):
        choice_queries.set_choices(chosen._context, {chosen.key: None}, pinned=True)
    else:
        queries.set_plans(chosen._context[0], {chosen.key: None}, pinned=True)
