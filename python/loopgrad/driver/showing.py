"""A traced call's program at each stage, as text."""

from __future__ import annotations

import functools
from typing import Any

from mlir import ir

from loopgrad.driver import compiler, generality, pipeline
from loopgrad.driver.loading import text_of
from loopgrad.driver.options import CompileOptions
from loopgrad.ir.context import compiling
from loopgrad.ir.passes import run_pipeline, textual_pipeline
from loopgrad.staging.assumptions import History
from loopgrad.staging.extents import GENERAL
from loopgrad.targets import registry


def trace_to_text(
    program: Any, args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> str:
    """The traced module, with its locations."""
    build = functools.partial(compiler.trace, program, args, kwargs, history)
    with compiling():
        return text_of(generality.most_general(build, history.extents, GENERAL, program).module)


def _check_stage(stage: str) -> None:
    if stage not in pipeline.STAGES:
        raise ValueError(f"the stage must be one of {', '.join(pipeline.STAGES)}, not {stage!r}")


def pipeline_to(traced: str, stage: str, target_name: str) -> str:
    _check_stage(stage)
    with compiling():
        module, options = ir.Module.parse(traced), CompileOptions.named(target_name)
        return textual_pipeline(pipeline.passes_to(module.operation, stage, options))


def text_at(traced: str, stage: str, target_name: str, *, locations: bool) -> str:
    _check_stage(stage)
    if locations:
        if stage != "input":
            raise ValueError('only the stage "input" can be shown with its locations')
        return traced
    with compiling():
        module = ir.Module.parse(traced)
        return pipeline.text_at(module.operation, stage, CompileOptions.named(target_name))


def source_of(traced: str, language: str, target_name: str) -> str:
    hardware = registry.resolve(target_name).for_source(language)
    options = CompileOptions.of(hardware, hardware.default_threads())
    with compiling():
        module = ir.Module.parse(traced)
        pipeline.plan(module.operation, options)
        run_pipeline(module.operation, options.backend.lowering())
        return options.backend.source(module.operation, language)
