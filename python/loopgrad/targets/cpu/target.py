"""What the compiler knows of a CPU."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from loopgrad.choices.chip import Chip
from loopgrad.errors import Error
from loopgrad.ir import _compiler
from loopgrad.runtime import _native, bundles
from loopgrad.support import cores
from loopgrad.targets import registry
from loopgrad.targets.cpu import host
from loopgrad.targets.cpu.machine import CpuMachine
from loopgrad.targets.fields import between, one_of, required
from loopgrad.targets.interface import ArtifactCode, Backend, KernelTimer, PlanSpace, Rates, Target

if TYPE_CHECKING:
    from loopgrad.runtime.executable import Exceptions, Executable, Function
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape

# The features that generated code and its calling convention cannot do without, or with.
_BASELINES = {"x86_64": {"64bit", "64bit-mode", "sse2"}, "aarch64": {"fp-armv8", "neon"}}
_UNUSABLE = {"16bit-mode", "32bit-mode", "soft-float"}
# Prefixes of the features that LLVM uses without being asked. Virtual machines hide many others.
_GENERATED = (
    *"sse ssse avx fma f16c xop bmi tbm lzcnt popcnt movbe gfni egpr ndd push2pop2 ccmp".split(),
    *"sve sme dotprod fullfp16 i8mm lse".split(),
)
_MOST_CORES = 16  # A process on a larger machine seldom has more to itself.


@functools.cache
def _features(architecture: str, cpu: str, changes: str) -> frozenset[str]:
    return frozenset(_compiler.enabled_features(architecture, cpu, changes))


@dataclass(frozen=True)
class Cpu(Target):
    family: str = one_of("cpu")
    name: str = required()
    architecture: str = one_of("x86_64", "aarch64")
    llvm_cpu: str = required()
    """LLVM's name for the processor or the instruction level."""
    requires: tuple[str, ...] = required()
    """The features, by LLVM's names, that a machine needs to run the code."""
    vector_bytes: int = one_of(16, 32, 64)
    vector_registers: int = between(8, 64)
    fma: bool = required()
    l1_bytes: int = between(2**10, 2**24)
    l2_bytes: int = between(2**14, 2**30)
    """The data caches of one core."""
    llvm_features: str = ""
    """Changes to the processor's features, as in "+fma,-avx512f"."""
    l3_bytes: int = between(2**14, 2**40, default=32 << 20)
    """The last cache, which the cores share."""

    descriptions = Path(__file__).with_name("descriptions")
    short_names = (registry.HOST,)

    @property
    def has_fast_masked_stores(self) -> bool:
        """AVX-512's cost about as much as plain ones. Narrower ones are slow, or missing."""
        return self.vector_bytes == 64

    @classmethod
    @functools.cache
    def from_short_name(cls, name: str) -> Self:
        """The widest description that runs here, with this machine's processor and caches."""
        described = (registry.resolve_as(cls, each) for each in registry.files_of(cls))
        if not (usable := [each for each in described if each.runs_here()]):
            raise Error(
                "this CPU is not supported: loopgrad needs x86-64 with SSE4.2, or 64-bit Arm"
            )
        _, cpu, features = _compiler.host_machine()
        best = max(usable, key=lambda each: each.vector_bytes)
        sizes = host.cache_sizes()
        return dataclasses.replace(
            best,
            llvm_cpu=cpu,
            llvm_features=features,
            l1_bytes=sizes.get(1, best.l1_bytes),
            l2_bytes=sizes.get(2, best.l2_bytes),
            l3_bytes=sizes.get(3, best.l3_bytes),
        )

    def validate(self) -> None:
        """LLVM ends the process if it is asked for code for a processor that it cannot serve."""
        wanted = ",".join(f"+{name}" for name in self.requires)
        try:
            _features(self.architecture, self.llvm_cpu, wanted)
            missing = _BASELINES[self.architecture] - self.features
        except RuntimeError as error:
            raise ValueError(f"{error} on {self.architecture}") from None
        if missing:
            raise ValueError(f"'llvm_cpu' and 'llvm_features' must provide {min(missing)}")
        if unusable := _UNUSABLE & self.features:
            raise ValueError(f"'llvm_features' must not enable {min(unusable)}")

    @property
    def features(self) -> frozenset[str]:
        """Every feature that LLVM may use in code for this machine."""
        return _features(self.architecture, self.llvm_cpu, self.llvm_features)

    @property
    def cache_bytes(self) -> int:
        return self.l2_bytes

    @property
    def simd_bytes(self) -> int:
        return self.vector_bytes

    def chip_for_choices(self) -> Chip:
        """The rates are those of two vector units at 3 GHz."""
        count = min(os.cpu_count() or 1, _MOST_CORES)
        caches = self.l1_bytes, self.l2_bytes, self.l3_bytes
        gflops = self.vector_bytes * (3 if self.fma else 1.5)
        return Chip(count, self.vector_bytes, *caches, int(gflops), memory_gbs=32 + 4 * count)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.llvm_cpu,
            "level": self.name,
            "vector_bytes": self.vector_bytes,
            "l1_bytes": self.l1_bytes,
            "l2_bytes": self.l2_bytes,
            "features": sorted(x[1:] for x in self.llvm_features.split(",") if x.startswith("+")),
        }

    @classmethod
    def backend_type(cls) -> type[Backend[Any]]:
        from loopgrad.targets.cpu.backend import CpuBackend

        return CpuBackend

    def default_threads(self) -> int:
        return cores.thread_count()

    def default_plan(self, shape: KernelShape, threads: int) -> Plan:
        from loopgrad.targets.cpu.plans.defaults import default_plan

        return default_plan(shape, self, threads)

    def runs_here(self) -> bool:
        if self.architecture != host.architecture():
            return False
        # `requires` may be incomplete, and an instruction that the CPU lacks would end the process.
        lacking = self.features & host.features("-")
        is_complete = not any(name.startswith(_GENERATED) for name in lacking)
        return is_complete and host.features().issuperset(self.requires)

    def memory_bytes(self) -> int:
        return _native.machine_bytes()

    def load(
        self, executable: Executable, threads: int, exceptions: Exceptions, memory_limit: int
    ) -> Function:
        library = _compiler.Library(bundles.split(executable.code), executable.symbol)
        return executable.bind(library.address, library, threads, exceptions, memory_limit)

    def artifact_code(self, code: bytes) -> ArtifactCode:
        from loopgrad.runtime import libraries  # It is slow to import.

        needs = {
            "architecture": self.architecture,
            "system": sys.platform if self.runs_here() else "linux",
            "features": libraries.checkable(self.features),
        }
        if (library := libraries.linked(code, self.architecture)) is None:
            return ArtifactCode("code.o", code, needs)
        return ArtifactCode("code.so", library, needs)

    def machine(self, threads: int) -> CpuMachine:
        vectors = self.vector_bytes, self.vector_registers, int(self.fma)
        caches = self.l1_bytes, self.l2_bytes
        return CpuMachine(self.architecture, self.llvm_cpu, *vectors, *caches, threads)

    @classmethod
    def parse_machine(cls, key: str) -> CpuMachine:
        return CpuMachine.parse(key)

    def plan_space(self, shape: KernelShape, threads: int, rates: Rates) -> PlanSpace:
        from loopgrad.targets.cpu.plans.space import PrunedSpace

        return PrunedSpace(shape, self, threads, rates)

    def rates(self, threads: int, time_kernel: KernelTimer) -> Rates:
        from loopgrad.targets.common import probes

        return probes.measure(time_kernel, threads, self.cache_bytes * threads)

    @classmethod
    def model_file_features(cls) -> tuple[str, ...]:
        from loopgrad.targets.cpu.plans.features import feature_names

        return feature_names()
