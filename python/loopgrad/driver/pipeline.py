"""The passes between each stage and the next. Importing this registers all of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from mlir import ir

from loopgrad.autodiff.differentiate import Differentiate
from loopgrad.autodiff.finite import CheckFinite
from loopgrad.driver import plans
from loopgrad.driver.plans import Plans
from loopgrad.fusion.batching import BatchProducts
from loopgrad.fusion.fuse import Fuse
from loopgrad.fusion.windows import MergeWindows
from loopgrad.hardware import detect
from loopgrad.hardware.description import Hardware
from loopgrad.hardware.machine import Machine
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
    plans: Plans = field(default_factory=Plans)

    @staticmethod
    def named(name: str) -> Target:
        return Target.of(detect.resolve(name), detect.thread_count(), name)

    @staticmethod
    def of(hardware: Hardware, threads: int, name: str | None = None) -> Target:
        stored = plans.stored(Machine.of(hardware, threads))
        return Target(name or detect.name_for(hardware), hardware, threads, plans=stored)

    @property
    def machine(self) -> Machine:
        return Machine.of(self.hardware, self.threads)

    @property
    def option(self) -> str:
        return f'target="{self.name}"'


def _differentiating(module: ir.Operation, target: Target) -> list[str]:
    if target.is_profiled:
        module.attributes[traits.PROFILED] = ir.UnitAttr.get()
    return [
        "symbol-dce",
        *[CheckFinite.name] * (traits.CHECKS_FINITE in module.attributes),
        f"{Differentiate.name}{{{target.option} memory={target.memory}}}",
    ]


def plan(module: ir.Operation, target: Target) -> list[str]:
    """Take a module in normal form to kernels with plans. Returns the extents that they have."""
    passes = [
        *_differentiating(module, target),
        *[CountResiduals.name] * target.is_profiled,
        BatchProducts.name,
        f"{Simplify.name}{{speculate=1}}",
        MergeWindows.name,
        Fuse.name,
        f"{PackWeights.name}{{{target.option}}}",
        PlanBuffers.name,
        f"{ChoosePlans.name}{{{target.option} threads={target.threads}}}",
    ]
    run_pipeline(module, passes)
    return target.plans.apply(module)  # This is --load-plans, but the tuner has plans of its own.


def _lowering(target: Target) -> list[str]:
    nests = [*[TimeKernels.name] * target.is_profiled, ApplyPlans.name]
    return [*nests, f"{LowerToCpu.name}{{{target.option}}}", *TO_LLVM]


def run_to(module: ir.Operation, stage: str, target: Target) -> None:
    """Take a module in normal form from "input" to a stage."""
    if stage == "differentiated":
        run_pipeline(module, _differentiating(module, target))
    elif stage != "input":
        plan(module, target)
        run_pipeline(module, [ApplyPlans.name] if stage == "scheduled" else _lowering(target))


def _port(type_: ir.Type) -> Port:
    described = describe(type_)
    shape = [-1 if n is None else n for n in described.shape]
    return Port(DTYPES[described.element].name, None if described.kind == "scalar" else shape)


def finish(module: ir.Operation, symbol: str, target: Target) -> Executable:
    """Compile one function of a module whose kernels have plans. The module is used up."""
    signature = walk.functions(module)[symbol].attributes["function_type"].value
    arguments, results = (
        [_port(t) for t in types] for types in (signature.inputs, signature.results)
    )
    run_pipeline(module, _lowering(target))
    places = map(ir.Location.from_attr, module.attributes[CHECKS][symbol])
    checks = [Check(place.name_str, span_of(place)) for place in places]
    return Executable(codegen.emit(module, target.hardware), symbol, arguments, results, checks)


def build(module: ir.Operation, symbol: str, target: Target) -> Executable:
    """Compile one function of a module in normal form. The module is used up."""
    kernels = tuple(plan(module, target))
    made = finish(module, symbol, target)
    return replace(made, kernels=kernels, plans=target.plans.digest(kernels))
