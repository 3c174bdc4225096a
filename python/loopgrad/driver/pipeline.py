"""The passes between each stage and the next. Importing this registers those of no family."""

from __future__ import annotations

import itertools
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff.careful.detection import DetectNanDerivatives
from loopgrad.autodiff.careful.nesting import CarefulDerivatives
from loopgrad.autodiff.differentiate import Differentiate
from loopgrad.autodiff.finite import CheckFinite
from loopgrad.autodiff.recomputation.plan_tapes import PlanTapes
from loopgrad.choices import record
from loopgrad.driver.options import CompileOptions
from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.fusion.batching import BatchProducts
from loopgrad.fusion.convolutions.algorithms import GatherTaps, UseWinograd
from loopgrad.fusion.fuse import Fuse
from loopgrad.fusion.layouts import ChooseLayouts
from loopgrad.fusion.reductions.passes import SkipMaskedTiles, TileReductions
from loopgrad.fusion.row_blocks import ShareRowBlocks
from loopgrad.fusion.selections import DropCompactions
from loopgrad.fusion.updates import BlockUpdates
from loopgrad.fusion.windows import MergeWindows
from loopgrad.ir import interface, marks, memref, packed, walk
from loopgrad.ir.passes import run_pipeline, span_of
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import describe
from loopgrad.loops import remarks
from loopgrad.loops.canonical.canonicalize import CanonicalizeLoops
from loopgrad.loops.marking import MarkParallelLoops
from loopgrad.loops.raising.raise_loops import RaiseLoops
from loopgrad.loops.versioning import VersionLoops
from loopgrad.loops.wavefronts.skew import SkewLoops
from loopgrad.runtime.executable import Check, Executable
from loopgrad.runtime.ports import Port
from loopgrad.schedule import identity
from loopgrad.schedule.counters import CountResiduals
from loopgrad.store.plans import LoadPlans
from loopgrad.transforms.extents.unify import UnifyExtents
from loopgrad.transforms.fft.expand import ExpandFft
from loopgrad.transforms.halves import WidenHalves
from loopgrad.transforms.simplify import Simplify

STAGES = ("input", "differentiated", "scheduled", "target")


def _differentiating(module: ir.Operation, options: CompileOptions) -> list[str]:
    is_careful = marks.CAREFUL in module.attributes
    passes = ["symbol-dce", *options.backend.checking(), CanonicalizeLoops.name]
    passes.append(f"{RaiseLoops.name}{{lanes={int(options.backend.has_lanes)}}}")
    passes.append(VersionLoops.name)
    passes.append(CarefulDerivatives.name if is_careful else DetectNanDerivatives.name)
    if marks.CHECKS_FINITE in module.attributes:
        passes.append(CheckFinite.name)
    settings = f"{options.target_option} memory={options.memory} profile={int(options.is_profiled)}"
    return [*passes, f"{Differentiate.name}{{{settings} {options.choices_option}}}"]


def _planning(module: ir.Operation, options: CompileOptions) -> list[str]:
    """The passes from the stage "input" to kernels with default plans."""
    passes = _differentiating(module, options)
    passes += [f"{each.name}{{{options.choices_option}}}" for each in (GatherTaps, PlanTapes)]
    if options.is_profiled:
        passes.append(CountResiduals.name)
    winograd = f"{UseWinograd.name}{{{options.choices_option}}}"
    blocking = f"{BlockUpdates.name}{{{options.choices_option}}}"
    return [
        *passes,
        BatchProducts.name,
        f"{SkewLoops.name}{{vector_bytes={options.hardware.simd_bytes}}}",
        UnifyExtents.name,
        f"{Simplify.name}{{speculate=1}}",
        DropCompactions.name,
        f"{TileReductions.name}{{{options.choices_option}}}",
        *([] if options.hardware.has_device else [SkipMaskedTiles.name]),
        f"{ChooseLayouts.name}{{{options.choices_option}}}",
        MergeWindows.name,
        *([] if options.hardware.has_device else [ShareRowBlocks.name, blocking]),
        MarkParallelLoops.name,
        *options.backend.preparing(),
        Fuse.name,
        *([] if options.hardware.has_device else [winograd]),
        f"{ExpandFft.name}{{native={int(not options.hardware.has_device)}}}",
        f"{WidenHalves.name}{{native={int(options.backend.adds_halves)}}}",
        *options.backend.planning(),
    ]


def _loading_plans(options: CompileOptions) -> str:
    return f"{LoadPlans.name}{{{options.target_option} threads={options.threads}}}"


def _finishing(stage: str, options: CompileOptions) -> list[str]:
    """The passes from kernels with their final plans to the stage "scheduled" or "target"."""
    return options.backend.lowering() if stage == "target" else options.backend.showing_plans()


def passes_to(module: ir.Operation, stage: str, options: CompileOptions) -> list[str]:
    """The passes with which loopgrad-opt takes a module from "input" to a stage."""
    if stage == "input":
        return []
    if stage == "differentiated":
        return _differentiating(module, options)
    return [*_planning(module, options), _loading_plans(options), *_finishing(stage, options)]


def plan(module: ir.Operation, options: CompileOptions) -> list[str]:
    """Take a module in normal form to kernels with plans.

    Returns their extents and its choices' keys, which say what in the store bears on it.
    """
    if options.is_profiled:
        module.attributes[marks.PROFILED] = ir.UnitAttr.get()
    run_pipeline(module, _planning(module, options), is_stock=True)
    extents = sorted({identity.extents_name(op) for op in kernel.in_module(module)})
    # `--load-plans` would read the store again, and the cache's entry is made for this reading.
    options.plans.apply(module, options.hardware, options.threads)
    return [*extents, *record.keys(module)]


def text_at(module: ir.Operation, stage: str, options: CompileOptions) -> str:
    """Take a module in normal form from "input" to a stage."""
    if stage == "differentiated":
        run_pipeline(module, _differentiating(module, options))
    elif stage != "input":
        plan(module, options)
        run_pipeline(module, _finishing(stage, options))
    return options.backend.text(module) if stage == "target" else str(module)


def _port(type_: ir.Type, element: DType | None) -> Port:
    described = describe(type_)
    shape = [-1 if n is None else n for n in described.shape]
    element = element or (I64 if described.element == INDEX else described.element)
    port = Port(element, None if described.kind == "scalar" else shape)
    is_strided = described.kind == "memref" and isinstance(type_.layout, ir.StridedLayoutAttr)
    return port._replace(strides=memref.layout(type_)[0]) if is_strided else port


def finish(module: ir.Operation, symbol: str, options: CompileOptions) -> Executable:
    """Compile one function of a module whose kernels have plans. The module is used up."""
    function = walk.functions(module)[symbol]
    known, packings = function.attributes, packed.packings(function)
    signature = known[marks.SIGNATURE if marks.SIGNATURE in known else "function_type"].value
    arguments, results = (
        [*map(_port, types, itertools.chain(elements, itertools.repeat(None)))]
        for types, elements in zip(
            (signature.inputs, signature.results), interface.elements(module), strict=True
        )
    )
    for number, update, result in interface.written(function):
        arguments[number] = arguments[number]._replace(update=update, result=result)
        if result >= 0:  # Results that were dropped before it have changed its number.
            results[result] = results[result]._replace(element=arguments[number].element)
    for number in interface.lightly_used(function):
        arguments[number] = arguments[number]._replace(is_lightly_used=True)
    code, places = options.backend.emit(module, symbol)
    # So the compile cache keeps these too.
    places = [*places, *remarks.recorded(module), *record.entries(module)]
    checks = [Check(x.name_str, span_of(x)) for x in map(ir.Location.from_attr, places)]
    return Executable(code, symbol, arguments, results, checks, packings=tuple(packings))


def build(module: ir.Operation, symbol: str, options: CompileOptions) -> Executable:
    """Compile one function of a module in normal form. The module is used up."""
    kernels = tuple(plan(module, options))
    made = finish(module, symbol, options)
    return replace(made, kernels=kernels, plans=options.plans.digest(kernels))
