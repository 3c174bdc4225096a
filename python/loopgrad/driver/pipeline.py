"""The passes between each stage and the next. Importing this registers all of them."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from loopgrad.autodiff.differentiate import Differentiate
from loopgrad.autodiff.finite import CheckFinite
from loopgrad.fusion.batching import BatchProducts
from loopgrad.fusion.fuse import Fuse
from loopgrad.fusion.windows import MergeWindows
from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.ir import traits, walk
from loopgrad.ir.passes import run_pipeline, span_of
from loopgrad.ir.types import DTYPES, describe
from loopgrad.memory.bufferize import PlanBuffers
from loopgrad.runtime.executable import Check, Executable, Port
from loopgrad.schedule.choose import ChoosePlans
from loopgrad.schedule.counters import CountResiduals, TimeKernels
from loopgrad.schedule.nest import ApplyPlans
from loopgrad.schedule.packing import PackWeights
from loopgrad.targets.cpu import codegen
from loopgrad.targets.cpu.lower import CHECKS, TO_LLVM, LowerToCpu
from loopgrad.transforms.simplify import Simplify

STAGES = ("input", "differentiated", "scheduled", "target")


@dataclass(frozen=True)
class Target:
    name: str
    hardware: Hardware
    threads: int
    memory: int = 0
    """The budget of the gradients that have none, or 0 if they store all that they need."""
    is_profiled: bool = False

    @staticmethod
    def named(name: str) -> Target:
        return Target(name, detect.resolve(name), detect.thread_count())


def passes(stage: str, target: Target, checks_finite: bool = False) -> list[str]:
    """The passes that lead to a stage from the one before."""
    where = f'target="{target.name}"'
    return {
        "input": [],
        "differentiated": [
            "symbol-dce",
            *[CheckFinite.name] * checks_finite,
            f"{Differentiate.name}{{{where} memory={target.memory}}}",
        ],
        "scheduled": [
            *[CountResiduals.name] * target.is_profiled,
            BatchProducts.name,
            f"{Simplify.name}{{speculate=1}}",
            MergeWindows.name,
            Fuse.name,
            f"{PackWeights.name}{{{where}}}",
            PlanBuffers.name,
            f"{ChoosePlans.name}{{{where} threads={target.threads}}}",
            *[TimeKernels.name] * target.is_profiled,
            ApplyPlans.name,
        ],
        "target": [f"{LowerToCpu.name}{{{where}}}", *TO_LLVM],
    }[stage]


def run_to(module: ir.Operation, stage: str, target: Target) -> None:
    """Take a module in normal form from "input" to a stage."""
    wanted = STAGES[: STAGES.index(stage) + 1]
    checks_finite = traits.CHECKS_FINITE in module.attributes
    if target.is_profiled:
        module.attributes[traits.PROFILED] = ir.UnitAttr.get()
    run_pipeline(module, [name for each in wanted for name in passes(each, target, checks_finite)])


def _port(type_: ir.Type) -> Port:
    described = describe(type_)
    shape = [-1 if n is None else n for n in described.shape]
    return Port(DTYPES[described.element].name, None if described.kind == "scalar" else shape)


def build(module: ir.Operation, symbol: str, target: Target) -> Executable:
    """Compile one function of a module in normal form. The module is used up."""
    signature = walk.functions(module)[symbol].attributes["function_type"].value
    arguments, results = (
        [_port(t) for t in types] for types in (signature.inputs, signature.results)
    )
    run_to(module, "target", target)
    places = map(ir.Location.from_attr, module.attributes[CHECKS][symbol])
    checks = [Check(place.name_str, span_of(place)) for place in places]
    return Executable(codegen.emit(module, target.hardware), symbol, arguments, results, checks)
