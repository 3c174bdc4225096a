"""From a call of a program to something that runs it."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from mlir import ir

from loopgrad._sizes import budget_bytes
from loopgrad.autodiff.replay import budgets
from loopgrad.driver import cache, pipeline
from loopgrad.driver.pipeline import Target
from loopgrad.errors import Error
from loopgrad.frontend import checkpoints, entry, imported
from loopgrad.frontend.guards import Binder
from loopgrad.hardware import detect
from loopgrad.ir import _compiler, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import compile_error
from loopgrad.runtime import _native
from loopgrad.runtime.profile import Observation
from loopgrad.transforms.dead_code import remove_dead_code

_Call = Callable[[list[Any]], list[Any]]
_WARM_AFTER_NANOSECONDS = 200_000_000

Specialization = tuple[Binder, Callable[[list[Any]], Any]]
"""A function that collects a call's inputs if they suit, and one from those to the result."""


def _trace(program: Any, args: Any, kwargs: Any, history: dict[str, Any]) -> entry.Traced:
    traced = entry.trace(program, args, kwargs, history)
    checkpoints.outline_marked(traced.module.operation)
    try:
        traced.module.operation.verify()
    except ir.MLIRError as error:
        raise compile_error(error) from None
    return traced


def _text(module: ir.Module) -> str:
    return str(module.operation.get_asm(enable_debug_info=True, assume_verified=True))


def default_budget() -> int:
    """LOOPGRAD_MEMORY, or an eighth of the available memory, rounded down to three bits.

    That is what the runtime keeps between calls. Larger tapes would get fresh pages in each call,
    which takes longer than a replay.
    """
    if chosen := os.environ.get("LOOPGRAD_MEMORY"):
        return max(1, budget_bytes(chosen, "LOOPGRAD_MEMORY") or 0)
    share = _native.machine_bytes() // 8
    unit = 1 << max(0, share.bit_length() - 3)  # The compile cache must find it the same next time.
    return share // unit * unit


@dataclasses.dataclass
class _Loader:
    """Compiles a traced module, or finds it in the cache."""

    text: str
    exceptions: Mapping[str, type[BaseException]]
    observations: list[Observation] | None

    def load(self, module: ir.Module, target: Target, memory_limit: int = 0) -> _Call:
        settings = target.hardware, target.threads, target.memory, target.is_profiled
        key = cache.key_for(self.text, *settings)
        executable = cache.load(key)
        if executable is None:
            executable = pipeline.build(module.operation, entry.ENTRY, target)
            cache.store(key, executable)
        library = _compiler.Library(executable.code, executable.symbol)
        function = executable.bind(
            library.address, library, target.threads, self.exceptions, memory_limit
        )
        if (observations := self.observations) is None:
            return function.call

        def observe(inputs: list[Any]) -> list[Any]:
            for _ in range(2):  # A short first run would mostly show cold caches and fresh pages.
                start = time.perf_counter_ns()
                outputs, counters, used = function.observe(inputs)
                if (spent := time.perf_counter_ns() - start) > _WARM_AFTER_NANOSECONDS:
                    break
            observations.append(Observation(executable.checks, spent, counters, used))
            return outputs

        return observe

    def with_default_budget(self, module: ir.Module, target: Target) -> _Call:
        """Whole tapes are faster, and quicker to compile. So a budget waits until it is needed."""
        share = default_budget()
        call = first = self.load(module, target, share)

        def run(inputs: list[Any]) -> list[Any]:
            nonlocal call
            if call is first:
                try:
                    return first(inputs)
                except MemoryError:
                    pass
                with compiling():
                    if call is first:
                        budgeted = dataclasses.replace(target, memory=share)
                        call = self.load(ir.Module.parse(self.text), budgeted)
            return call(inputs)

        return run


def specialize(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target_name: str,
    history: dict[str, Any],
    observations: list[Observation] | None = None,
) -> Specialization:
    """With `observations`, the code counts its work, and each call adds to that list."""
    target = dataclasses.replace(Target.named(target_name), is_profiled=observations is not None)
    if not detect.runs_here(target.hardware):
        raise Error(
            f'code for "{target_name}" cannot run on this machine; `lower` can still show it'
        )
    with compiling():
        traced = _trace(program, args, kwargs, history)
        loader = _Loader(_text(traced.module), traced.exceptions, observations)
        load = (
            loader.with_default_budget
            if budgets.is_unbounded(traced.module.operation)
            else loader.load
        )
        return traced.bind, traced.wrap(load(traced.module, target))


def trace_to_text(program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """The traced module, with its locations."""
    with compiling():
        module = _trace(program, args, kwargs, {}).module
        for function in walk.functions(module.operation).values():
            remove_dead_code(function)
        return _text(module)


def text_at(traced: str, stage: str, target_name: str) -> str:
    if stage not in pipeline.STAGES:
        raise ValueError(f"the stage must be one of {', '.join(pipeline.STAGES)}, not {stage!r}")
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.run_to(module.operation, stage, Target.named(target_name))
        return str(module)


def check_mlir(program: Any) -> None:
    with compiling():
        imported.load(program)
