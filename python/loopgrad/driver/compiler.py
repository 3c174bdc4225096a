"""From a call of a program to something that runs it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from mlir import ir

from loopgrad.driver import layouts
from loopgrad.driver.loading import Code, text_of
from loopgrad.driver.options import CompileOptions
from loopgrad.errors import CompileError, Error
from loopgrad.frontend import entry
from loopgrad.frontend.boundary.guards import Binder
from loopgrad.frontend.transforms import checkpoints, imported
from loopgrad.hardware import detect
from loopgrad.hardware.description import Cpu
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import compile_error
from loopgrad.runtime.profile import Observation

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
    target: CompileOptions,
    history: dict[str, Any],
    observations: list[Observation] | None = None,
) -> tuple[entry.Traced, Code]:
    with compiling():
        traced = trace(program, args, kwargs, history)
        module = traced.module
        if large := layouts.large_arguments(module):
            inputs = inputs_for(traced.bind, program, args, kwargs)
            layouts.mark(module, dict(layouts.layouts_of(inputs, large)))
        return traced, Code(module, text_of(module), traced.exceptions, target, observations)


def runnable(target_name: str) -> CompileOptions:
    target = CompileOptions.named(target_name)
    if not isinstance(target.hardware, Cpu):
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
    return traced.bind, traced.wrap(layouts.dispatching(code, observations))


def check_mlir(program: Any) -> None:
    with compiling():
        imported.load(program)
