"""From a call of a program to something that runs it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from mlir import ir

from loopgrad.driver import pipeline
from loopgrad.driver.backends import GpuBackend
from loopgrad.driver.loading import Code
from loopgrad.driver.target import Target
from loopgrad.errors import CompileError, Error
from loopgrad.frontend import checkpoints, entry, imported
from loopgrad.frontend.guards import Binder
from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.hardware.devices import Gpu
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import compile_error
from loopgrad.runtime.profile import Observation
from loopgrad.targets.gpu.source import LANGUAGES
from loopgrad.transforms.dead_code import remove_dead_code

Specialization = tuple[Binder, Callable[[list[Any]], Any]]
"""A function that collects a call's inputs if they suit, and one from those to the result."""


def trace(program: Any, args: Any, kwargs: Any, history: dict[str, Any]) -> entry.Traced:
    traced = entry.trace(program, args, kwargs, history)
    checkpoints.outline_marked(traced.module.operation)
    try:
        traced.module.operation.verify()
    except ir.MLIRError as error:
        raise compile_error(error) from None
    return traced


def _text(module: ir.Module) -> str:
    return str(module.operation.get_asm(enable_debug_info=True, assume_verified=True))


def inputs_for(
    bind: Binder, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """The inputs for code that was just compiled for this very call."""
    if (inputs := bind(program, args, kwargs)) is None:
        raise CompileError(
            "a global or an attribute of this function changes each time it is read",
            "read it once, and pass it as an argument",
        )
    return inputs


def load(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: Target,
    history: dict[str, Any],
    observations: list[Observation] | None = None,
) -> tuple[entry.Traced, Code]:
    with compiling():
        traced = trace(program, args, kwargs, history)
        module = traced.module
        return traced, Code(module, _text(module), traced.exceptions, target, observations)


def runnable(target_name: str) -> Target:
    target = Target.named(target_name)
    if not isinstance(target.hardware, Hardware):
        detect.open_device(target.hardware)
    elif not detect.runs_here(target.hardware):
        raise Error(
            f'code for "{target_name}" cannot run on this machine; `lower` can still show it'
        )
    return target


def specialize(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target_name: str,
    history: dict[str, Any],
    observations: list[Observation] | None = None,
) -> Specialization:
    """With `observations`, the code counts its work, and each call adds to that list."""
    target = dataclasses.replace(runnable(target_name), is_profiled=observations is not None)
    traced, code = load(program, args, kwargs, target, history, observations)
    return traced.bind, traced.wrap(code.following_the_store())


def trace_to_text(program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """The traced module, with its locations."""
    with compiling():
        module = trace(program, args, kwargs, {}).module
        for function in walk.functions(module.operation).values():
            remove_dead_code(function)
        return _text(module)


def text_at(traced: str, stage: str, target_name: str) -> str:
    if stage not in pipeline.STAGES:
        raise ValueError(f"the stage must be one of {', '.join(pipeline.STAGES)}, not {stage!r}")
    with compiling():
        module = ir.Module.parse(traced)
        return pipeline.text_at(module.operation, stage, Target.named(target_name))


def source_of(traced: str, language: str, target_name: str) -> str:
    if language not in LANGUAGES:
        raise ValueError(f"the language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    target = Target.named(target_name)
    if not isinstance(hardware := target.hardware, Gpu):
        raise Error(f'only a GPU\'s kernels can be written as C, and "{target_name}" is not one')
    if language == "hip" and hardware.tensor_cores:
        target = Target.of(hardware := dataclasses.replace(hardware, tensor_cores=False), 1)
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, target)
        return GpuBackend(target, hardware).source(module.operation, language)


def check_mlir(program: Any) -> None:
    with compiling():
        imported.load(program)
