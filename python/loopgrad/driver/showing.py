"""A traced call's program at each stage, as text."""

from __future__ import annotations

import dataclasses
from typing import Any

from mlir import ir

from loopgrad.driver import compiler, pipeline
from loopgrad.driver.backends import GpuBackend
from loopgrad.driver.loading import text_of
from loopgrad.driver.options import CompileOptions
from loopgrad.errors import Error
from loopgrad.hardware.devices import Gpu
from loopgrad.ir import walk
from loopgrad.ir.context import compiling
from loopgrad.staging.assumptions import History
from loopgrad.targets.gpu.lowering.source import LANGUAGES
from loopgrad.transforms.dead_code import remove_dead_code


def trace_to_text(
    program: Any, args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> str:
    """The traced module, with its locations."""
    with compiling():
        module = compiler.trace(program, args, kwargs, history).module
        for function in walk.functions(module.operation).values():
            remove_dead_code(function)
        return text_of(module)


def text_at(traced: str, stage: str, target_name: str) -> str:
    if stage not in pipeline.STAGES:
        raise ValueError(f"the stage must be one of {', '.join(pipeline.STAGES)}, not {stage!r}")
    with compiling():
        module = ir.Module.parse(traced)
        return pipeline.text_at(module.operation, stage, CompileOptions.named(target_name))


def source_of(traced: str, language: str, target_name: str) -> str:
    if language not in LANGUAGES:
        raise ValueError(f"the language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    target = CompileOptions.named(target_name)
    if not isinstance(hardware := target.hardware, Gpu):
        raise Error(f'only a GPU\'s kernels can be written as C, and "{target_name}" is not one')
    if language == "hip" and hardware.tensor_cores:
        target = CompileOptions.of(hardware := dataclasses.replace(hardware, tensor_cores=False), 1)
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, target)
        return GpuBackend(target, hardware).source(module.operation, language)
