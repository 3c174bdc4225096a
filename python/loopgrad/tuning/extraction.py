"""Task extraction: running a program once, to find its kernels and the time that each takes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import time
from dataclasses import dataclass
from typing import Any, NoReturn

from mlir import ir

from loopgrad.driver import compiler, loading, pipeline, recompiles
from loopgrad.driver.loading import Code
from loopgrad.driver.options import CompileOptions
from loopgrad.driver.specialization import bind_first_call, family_of
from loopgrad.errors import Span
from loopgrad.frontend import entry
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import span_of
from loopgrad.ir.sched import kernel
from loopgrad.runtime.passing import copy_with_layout
from loopgrad.runtime.profile import Observation
from loopgrad.schedule.identity import identify
from loopgrad.schedule.plan import Plan, from_attribute
from loopgrad.staging.assumptions import Retry
from loopgrad.targets import registry
from loopgrad.targets.interface import Target
from loopgrad.tuning import tasks
from loopgrad.tuning.tasks import Task

_TINY = 64  # A kernel with so few points lives in registers, where it cannot be timed alone.


@dataclass
class KernelGroup:
    """The kernels of a program that share one key."""

    key: str
    span: Span | None
    plan: Plan
    calls: int
    seconds: float
    """The time of all calls together."""
    task: Task | None
    note: str = ""
    """Why the group is not tuned, if it is not."""

    @property
    def seconds_each(self) -> float:
        return self.seconds / self.calls


class _Ran(Exception):
    """Aborts a call once the code has run, before lists and dicts in the arguments are updated."""


def _timing_only(options: CompileOptions) -> contextlib.AbstractContextManager[None]:
    """Let a simulator count cycles without computing, since nothing here reads the results."""
    if options.hardware.is_simulated:
        return options.hardware.open_device().only_timing()
    return contextlib.nullcontext()


def _apportion_loop_time(seen: Observation, counts: dict[int, dict[str, int]]) -> None:
    """Kernels in resident loops are not timed. Divide those loops' time among them by bytes."""
    spent = sum(x["time"] for (_, row), x in seen.rows()["kernel"].items() if row.startswith("0 "))
    inside = [x for x in counts.values() if "time" not in x]
    total = sum(x["bytes"] for x in inside)
    for each in inside:
        each["time"] = spent * each["bytes"] // max(1, total)


class Program:
    """A call that can be repeated. It never changes the user's arguments."""

    def __init__(self, program: Any, args: tuple[Any, ...], options: CompileOptions) -> None:
        # The kernels must be those that the function runs, which may broadcast dynamically.
        history = family_of(program, options.name).history.for_one_call()
        while True:
            traced, self.code = compiler.load(program, args, {}, options, history)
            try:
                traced.wrap(self._run_first)(bind_first_call(traced, program, args, {}))
            except Retry:
                recompiles.log(traced.label, traced.explainer()(program, args, {}))
            except _Ran:
                return

    def inputs(self) -> list[Any]:
        """The inputs for one run, with a fresh copy of each that the program writes."""
        written = {k for k, port in enumerate(self.code.arguments) if port.update}
        return [copy_with_layout(x) if k in written else x for k, x in enumerate(self._inputs)]

    def _run_first(self, inputs: list[Any]) -> NoReturn:
        self._inputs, start = inputs, time.perf_counter()
        with _timing_only(self.code.options):
            self.code.run(self.inputs())
        if self.code.careful is not None:  # This call needs careful derivatives, so tune those.
            self.code = self.code.careful
            self._run_first(inputs)
        self.seconds = self.warm_seconds = time.perf_counter() - start
        """Of the first call, and of a later one as `extract_tasks` finds."""
        raise _Ran

    @functools.cached_property
    def key(self) -> str:
        """A hash of the module without its source lines, and of this call's sizes."""
        with compiling():
            text = str(ir.Module.parse(self.code.text))
        sizes = [x if isinstance(x, int) else getattr(x, "shape", ()) for x in self._inputs]
        return hashlib.sha256(repr((text, sizes)).encode()).hexdigest()[:12]

    def with_options(self, **changes: Any) -> Code:
        code, options = self.code, dataclasses.replace(self.code.options, **changes)
        with compiling():
            return Code(ir.Module.parse(code.text), code.text, code.label, code.externals, options)

    def extract_tasks(self, hardware: Target, threads: int) -> list[KernelGroup]:
        """The program's kernels on `hardware`, the slowest first as timed on this machine."""
        there = dataclasses.replace(
            CompileOptions.of(hardware, threads), memory=self.code.options.memory
        )
        # Any plan runs anywhere, so another machine's kernels can be counted on this one.
        host = hardware if hardware.runs_here() else registry.host()
        here = CompileOptions(
            registry.name_for(host), host, self.code.options.threads, is_profiled=True
        )
        seen: list[Observation] = []
        with compiling():
            module = ir.Module.parse(self.code.text)
            pipeline.plan(module.operation, there)
            timed = module.operation.clone().operation
            executable = pipeline.finish(timed, entry.ENTRY, here)
        function = self.code.link(executable, here)
        with _timing_only(here):
            loading.observing(function, executable, seen)(self.inputs())
        counts = {int(row.split()[0]): x for (_, row), x in seen[0].rows()["kernel"].items()}
        _apportion_loop_time(seen[0], counts)
        self.warm_seconds = seen[0].profile(None).seconds
        with compiling():
            equal: dict[str, list[tuple[ir.Operation, dict[str, int]]]] = {}
            for number, op in enumerate(kernel.in_module(module.operation), 1):
                if number in counts:
                    equal.setdefault(identify(op).key, []).append((op, counts[number]))
            found = [_group_of(key, listed, there) for key, listed in equal.items()]
        return sorted(found, key=lambda group: -group.seconds)


def _group_of(
    key: str, equal: list[tuple[ir.Operation, dict[str, int]]], options: CompileOptions
) -> KernelGroup:
    def total(column: str) -> int:
        return sum(counts[column] for _, counts in equal)

    op, calls = equal[0][0], total("calls")
    seconds = max(0, total("time") - total("overhead")) / 1e9
    group = KernelGroup(
        key, span_of(op.location), from_attribute(op.attributes["plan"]), calls, seconds, None
    )
    shape = identify(op).shape
    if None in shape.extents:
        means = (
            round(total(f"extent {d}") / calls) if n is None else n
            for d, n in enumerate(shape.extents)
        )
        shape = dataclasses.replace(shape, typical=tuple(means))
    if key in options.plans.pinned:
        group.note = "pinned"
    elif shape.size(range(len(shape.extents))) <= _TINY:
        group.note = "too small to time"
    elif tasks.reads_by_index(op):
        group.note = "reads by index"
    else:
        group.task = tasks.isolate(op, options.hardware, options.threads, shape.typical)
    return group
