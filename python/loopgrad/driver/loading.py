"""Compiling and loading a traced module, and again when an assumption about its code fails."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable
from typing import Any

from mlir import ir

from loopgrad.autodiff.checkpointing import budgets
from loopgrad.driver import cache, recompiles
from loopgrad.driver.options import CompileOptions
from loopgrad.frontend import entry
from loopgrad.ir import interface, marks, traits, walk
from loopgrad.ir.context import compiling
from loopgrad.ir.diff import output
from loopgrad.runtime.careful import with_fallback
from loopgrad.runtime.executable import Exceptions, Executable, Externals, Function
from loopgrad.runtime.passing import passing
from loopgrad.runtime.ports import Update
from loopgrad.runtime.profile import Observation
from loopgrad.staging.assumptions import Assumption, Failure
from loopgrad.staging.identity import Label
from loopgrad.store import plans
from loopgrad.support.sizes import budget_bytes, show_bytes
from loopgrad.targets.interface import Target

Call = Callable[[list[Any]], list[Any]]

_WARM_AFTER_NANOSECONDS = 200_000_000
LOOK_EVERY_SECONDS = 0.05  # How often to look for plans that other processes have stored.


def default_budget(hardware: Target) -> int:
    """LOOPGRAD_MEMORY, or an eighth of the available memory, rounded down to three bits.

    That is how much memory the runtime keeps between calls. Larger tapes would need fresh pages in
    each call, which takes longer than a replay.
    """
    if chosen := os.environ.get("LOOPGRAD_MEMORY"):
        return max(1, budget_bytes(chosen, "LOOPGRAD_MEMORY") or 0)
    budget = hardware.memory_bytes() // 8
    unit = 1 << max(0, budget.bit_length() - 3)  # So the compile cache's key stays the same.
    return budget // unit * unit


def text_of(module: ir.Module) -> str:
    return str(module.operation.get_asm(enable_debug_info=True, assume_verified=True))


def executable_for(
    text: str, options: CompileOptions, module: ir.Module | None = None
) -> Executable:
    """A traced module's code, from the compile cache if it is there. `module` is used up."""
    key = cache.key_for(text, *options.cache_key)
    executable = cache.load(key)
    if executable is None or executable.plans != options.plans.digest(executable.kernels):
        from loopgrad.driver import pipeline  # The passes take long to import.

        module = ir.Module.parse(text) if module is None else module
        executable = pipeline.build(module.operation, entry.ENTRY, options)
        cache.store(key, executable)
    return executable


def link(
    executable: Executable, options: CompileOptions, exceptions: Exceptions, memory_limit: int = 0
) -> Function:
    return options.hardware.load(executable, options.threads, exceptions, memory_limit)


def observing(function: Function, executable: Executable, seen: list[Observation]) -> Call:
    """Wrap a function so that each call appends its measurements to `seen`."""
    # A call on a CPU that is not profiled is spared this import.
    from loopgrad.runtime.device.function import Function as DeviceFunction

    writes = any(port.update == Update.IN_PLACE for port in executable.arguments)

    def observe(inputs: list[Any]) -> list[Any]:
        outputs: list[Any] = []
        for _ in range(2):  # A short first run would mostly show cold caches and fresh pages.
            outputs.clear()  # The second run then gets the first one's memory.
            start = time.perf_counter_ns()
            outputs, counters, used = function.observe(inputs)
            if (spent := time.perf_counter_ns() - start) > _WARM_AFTER_NANOSECONDS or writes:
                break
        seen.append(Observation(executable.checks, spent, counters, used))
        return outputs

    def watch(inputs: list[Any]) -> list[Any]:
        assert isinstance(function, DeviceFunction)
        outputs, spent, counters, used, device = function.watch(inputs)
        seen.append(Observation(executable.checks, spent, counters, used, device))
        return outputs

    return passing(watch if isinstance(function, DeviceFunction) else observe, executable.arguments)


def has_plain_derivatives(module: ir.Operation) -> bool:
    """Whether a module has derivatives that are not careful ones yet."""
    has_derivatives = bool(walk.find(walk.body(module), *traits.DIFFERENTIATING))
    return has_derivatives and marks.CAREFUL not in module.attributes


def careful_module(text: str) -> ir.Module:
    """A traced module, marked for `--careful-derivatives`."""
    module = ir.Module.parse(text)
    module.operation.attributes[marks.CAREFUL] = ir.UnitAttr.get()
    return module


class Code:
    """A traced module's machine code. Create it inside `compiling()`. It consumes the module."""

    def __init__(
        self,
        module: ir.Module,
        text: str,
        label: Label,
        externals: Externals,
        options: CompileOptions,
        observations: list[Observation] | None = None,
    ) -> None:
        self.text, self.label, self.externals = text, label, externals
        self._observations = observations
        self.has_output = output.is_inside(module.operation)
        function = walk.functions(module.operation)[entry.ENTRY]
        self.layouts = tuple(interface.strides(function).items())
        # Whole tapes run faster and compile sooner, so the default budget applies only once a call
        # has outgrown it.
        is_unbounded = not options.memory and budgets.is_unbounded(module.operation)
        self._default_budget = default_budget(options.hardware) if is_unbounded else 0
        self._has_fallback = has_plain_derivatives(module.operation)
        self.careful: Code | None = None
        """The same module with careful derivatives, once a call has needed those."""
        self._revision, self._next_look = -1, 0.0
        self._load(options, module)

    def _load(self, options: CompileOptions, module: ir.Module | None = None) -> None:
        executable = executable_for(self.text, options, module)
        self.memory_limit = 0 if options.memory else self._default_budget
        function, seen = self.link(executable, options, self.memory_limit), self._observations
        call = function.call if seen is None else observing(function, executable, seen)
        self._call: Call = with_fallback(call, self._run_carefully) if self._has_fallback else call
        self.options, self._kernels, self._plans = options, executable.kernels, executable.plans
        self.arguments = executable.arguments

    def link(self, executable: Executable, options: CompileOptions, limit: int = 0) -> Function:
        """Load any code that was compiled from this module."""
        linked = dataclasses.replace(executable, callbacks=self.externals.callbacks)
        return link(linked, options, self.externals.exceptions, limit)

    def _log(self, assumption: Assumption, detail: str) -> None:
        recompiles.log(self.label, [Failure(assumption, detail)])

    def _run_carefully(self, inputs: list[Any]) -> list[Any]:
        with compiling():
            if self.careful is None:
                detail = "a derivative was NaN, so careful derivatives check it for 0 * inf"
                self._log(Assumption.NO_NAN_DERIVATIVE, detail)
                module = careful_module(self.text)
                text = module.operation.get_asm(enable_debug_info=True)
                self.careful = Code(
                    module, text, self.label, self.externals, self.options, self._observations
                )
        return self.careful.with_stored_plans()(inputs)

    def run(self, inputs: list[Any]) -> list[Any]:
        """Call the code with its present plans. Recompile if it outgrows the default budget."""
        is_limited = self._default_budget and not self.options.memory
        try:
            return self._call(inputs)
        except MemoryError:
            if not is_limited:
                raise
        with compiling():
            if not self.options.memory:
                budget = show_bytes(self._default_budget)
                detail = f"a gradient's tapes outgrew the default budget of {budget}"
                self._log(Assumption.TAPES_FIT, detail)
                self._load(dataclasses.replace(self.options, memory=self._default_budget))
        return self._call(inputs)

    def _refresh(self) -> None:
        revision, now = plans.revision, plans.stored(self.options.machine)
        if now.digest(self._kernels) != self._plans:
            self._log(Assumption.STORED_PLANS, "a tuned or pinned plan or choice changed")
            with compiling():
                self._load(dataclasses.replace(self.options, plans=now))
        self._revision, self._next_look = revision, time.monotonic() + LOOK_EVERY_SECONDS

    def _run_with_stored_plans(self, inputs: list[Any]) -> list[Any]:
        if self._revision != plans.revision or time.monotonic() > self._next_look:
            self._refresh()
        return self.run(inputs) if self._default_budget else self._call(inputs)

    def with_stored_plans(self) -> Call:
        """Returns a call that first recompiles if the stored plans of its kernels have changed."""
        return self._run_with_stored_plans if self._kernels or self._default_budget else self._call
