"""Tracing and compiling one call of a program into a specialization."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from mlir import ir

from loopgrad.driver import generality, layouts
from loopgrad.driver.loading import Code, text_of
from loopgrad.driver.options import CompileOptions
from loopgrad.driver.specialization import Specialization, bind_first_call, environment_for
from loopgrad.errors import CompileError, Error
from loopgrad.frontend import entry
from loopgrad.frontend.transforms import checkpoints
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import compile_error
from loopgrad.runtime.executable import Externals
from loopgrad.runtime.foreign import transcript
from loopgrad.runtime.profile import Observation
from loopgrad.staging.assumptions import History
from loopgrad.staging.dynamic import UNDECLARED
from loopgrad.staging.extents import GENERAL, ExtentPolicy, Generality, Symbolic
from loopgrad.staging.identity import label_of
from loopgrad.transforms.dead_code import remove_dead_code


def _evaluate(module: ir.Module, inputs: list[Any]) -> list[Any] | None:
    """Run a part of a trace on the host. If that fails, so will the whole, at the user's line."""
    options = CompileOptions.named("cpu")
    code = Code(module, text_of(module), label_of(_evaluate), Externals({}, {}), options)
    try:
        return code.run([x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in inputs])
    except Exception:
        return None


def trace(
    program: Any, args: Any, kwargs: Any, history: History, policy: ExtentPolicy
) -> entry.TracedCall:
    once = functools.partial(entry.trace, program, args, kwargs, history, policy, _evaluate)
    traced = generality.trace_for_speed(once, policy)
    checkpoints.outline_marked(traced.module.operation)
    try:
        traced.module.operation.verify()
    except ir.MLIRError as error:
        raise compile_error(error) from None
    for function in walk.functions(traced.module.operation).values():
        remove_dead_code(function)
    return traced


def load(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: CompileOptions,
    history: History,
    observations: list[Observation] | None = None,
    most: Generality = GENERAL,
) -> tuple[entry.TracedCall, Code]:
    def build(policy: ExtentPolicy) -> tuple[entry.TracedCall, Code]:
        traced = trace(program, args, kwargs, history, policy)
        module = traced.module
        if policy.stacked and traced.bind(program, args, kwargs) is None:
            raise CompileError("this writes to an array that may be in a list", "write to a copy")
        if large := layouts.large_arguments(module):
            inputs = bind_first_call(traced, program, args, kwargs)
            layouts.mark(module, dict(layouts.layouts_of(inputs, large)))
        text = text_of(module)
        externals = Externals(traced.exceptions, traced.callbacks)
        return traced, Code(module, text, traced.label, externals, options, observations)

    # An accelerator leaves to its host whatever has a run-time size, which is far slower.
    if options.hardware.has_device and history.extents.declaration == UNDECLARED:
        most = most._replace(symbolic=Symbolic.NONE)
    with compiling():
        return generality.most_general(build, history.extents, most, program)


def runnable(target_name: str) -> CompileOptions:
    options = CompileOptions.named(target_name)
    if options.hardware.has_device:
        options.hardware.open_device()
    elif not options.hardware.runs_here():
        raise Error(
            f'code for "{target_name}" cannot run on this machine; `lower` can still show it'
        )
    return options


def specialize(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target_name: str,
    history: History,
    observations: list[Observation] | None = None,
    most: Generality = GENERAL,
) -> Specialization:
    """With `observations`, the code counts its work, and each call adds to that list."""
    options = dataclasses.replace(runnable(target_name), is_profiled=observations is not None)
    traced, code = load(program, args, kwargs, options, history, observations, most)
    run = traced.wrap(layouts.dispatching(code, traced.places, observations))
    run = generality.watched(run, traced, code.text, options.machine)
    return Specialization(
        bind=traced.bind,
        run=transcript.recording(run) if code.has_output else run,
        explain=traced.explainer(),
        run_guards=traced.run_guards,
        paths=[place.path for place in traced.places],
        environment=environment_for(target_name),
        generality=traced.generality,
    )


def check_mlir(program: Any) -> None:
    from loopgrad.frontend.transforms import imported

    with compiling():
        imported.load(program)
