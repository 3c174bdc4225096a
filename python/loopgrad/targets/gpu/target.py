"""What the compiler knows of a GPU."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from loopgrad.choices.chip import Chip
from loopgrad.errors import Error
from loopgrad.runtime.device import open_for
from loopgrad.targets import registry
from loopgrad.targets.device.target import Accelerator
from loopgrad.targets.fields import between, one_of, required
from loopgrad.targets.interface import Backend, KernelTimer, Rates

if TYPE_CHECKING:
    from loopgrad.schedule.knobs import Knobs
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape

_KIB = 1 << 10
CHIPS = "sm_75", "sm_80", "sm_86", "sm_89", "sm_90"
_MOST_PROBED_CORES = 8


@dataclass(frozen=True)
class Gpu(Accelerator):
    family: str = one_of("gpu")
    name: str = required()
    api: str = one_of("opencl", "cuda")
    cores: int = between(1, 1 << 16)
    """Multiprocessors, or compute units."""
    max_threads: int = between(32, 1024, 32)
    shared_bytes: int = between(16 * _KIB, 48 * _KIB)
    """The shared memory of one block."""
    tensor_cores: bool = False
    has_f64: bool = True
    chip: str = ""
    """For CUDA, the oldest architecture that the code must run on, as in "sm_80"."""
    plain_barriers: bool = False
    """Whether the driver gets barriers in branches wrong, as PoCL does."""
    cpu_vector_bytes: int = one_of(0, 16, 32, 64, default=0)
    """If the device is a CPU, which runs a block's threads in turn: the width of its vectors."""

    descriptions = Path(__file__).with_name("descriptions")
    short_names = "opencl", "cuda"

    def __post_init__(self) -> None:
        if self.api == "cuda" and self.chip not in CHIPS:
            raise ValueError(f"'chip' must be one of {', '.join(CHIPS)}, not {self.chip!r}")
        if self.tensor_cores and self.chip == "sm_75":
            raise ValueError("'tensor_cores' needs sm_80 or later")

    @classmethod
    @functools.cache
    def from_short_name(cls, name: str) -> Self:
        """This machine's GPU. Without one, a common kind, for which code can still be made."""
        usual = registry.resolve_as(cls, "sm_80" if name == "cuda" else "opencl-generic")
        try:
            found = open_for({"family": "gpu", "api": name}).facts()
        except Error:
            return usual
        if name == "cuda":
            known = [chip for chip in CHIPS if int(chip[3:]) <= found["capability"]] or CHIPS[:1]
            usual = dataclasses.replace(usual, chip=known[-1], tensor_cores=known[-1] != CHIPS[0])
        return dataclasses.replace(
            usual,
            name=found["name"],
            cores=found["cores"],
            max_threads=min(usual.max_threads, found["max_threads"]),
            shared_bytes=min(usual.shared_bytes, found["shared_bytes"]),
            has_f64=found["has_f64"],
            plain_barriers=found.get("plain_barriers", False),
            cpu_vector_bytes=found.get("cpu_vector_bytes", 0),
        )

    @property
    def has_f64_arrays(self) -> bool:
        return self.has_f64

    @property
    def tiles_to_fill(self) -> int:
        return 4 * self.cores

    def for_source(self, language: str) -> Self:
        from loopgrad.targets.gpu.lowering.source import LANGUAGES

        if language not in LANGUAGES:
            known = ", ".join(LANGUAGES)
            raise ValueError(f"the language must be one of {known}, not {language!r}")
        if language == "hip" and self.tensor_cores:
            return dataclasses.replace(self, tensor_cores=False)
        return self

    @classmethod
    def backend_type(cls) -> type[Backend[Any]]:
        from loopgrad.targets.gpu.backend import GpuBackend

        return GpuBackend

    def default_plan(self, shape: KernelShape, threads: int) -> Plan:
        from loopgrad.targets.gpu.plans import defaults

        return defaults.default_plan(shape, self)

    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        from loopgrad.targets.gpu.plans import meaning

        return meaning.problem(plan, shape, self)

    def knobs(self, shape: KernelShape) -> Knobs:
        from loopgrad.targets.gpu.plans import space

        return space.knobs(shape, self)

    def plan_features(self, plan: Plan, shape: KernelShape) -> dict[str, float]:
        from loopgrad.targets.gpu.plans import features

        return features.of(plan, shape, self)

    def chip_for_choices(self) -> Chip:
        """The rates are typical of a multiprocessor, unless the device is a CPU."""
        if self.cpu_vector_bytes:
            return Chip(self.cores, self.cpu_vector_bytes, launch_ns=10_000, is_device=1)
        caches = self.shared_bytes, self.shared_bytes, self.cores * 256 * _KIB
        return Chip(self.cores, 128, *caches, 256, 64, 16 * self.cores, 10_000, is_device=1)

    def rates(self, threads: int, time_kernel: KernelTimer) -> Rates:
        from loopgrad.targets.common import probes

        return probes.measure(time_kernel, min(self.cores, _MOST_PROBED_CORES), self.cache_bytes)
