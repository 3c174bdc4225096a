"""What the compiler knows of an NPU."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from loopgrad.choices.chip import Chip
from loopgrad.targets import registry
from loopgrad.targets.device.target import Accelerator
from loopgrad.targets.fields import between, one_of, required
from loopgrad.targets.interface import Backend, KernelTimer, Rates

if TYPE_CHECKING:
    from loopgrad.schedule.knobs import Knobs
    from loopgrad.schedule.plan import Plan
    from loopgrad.schedule.shape import KernelShape

_KIB, _MIB = 1 << 10, 1 << 20
ALIGNMENTS = {"ub": 32, "l1": 32, "l0a": 512, "l0b": 512, "l0c": 512}
"""The scratchpads of an NPU's core, and what their addresses are multiples of."""


@dataclass(frozen=True)
class Npu(Accelerator):
    family: str = one_of("npu")
    name: str = required()
    cube_cores: int = between(1, 1024)
    vector_cores: int = between(1, 1024)
    ub_bytes: int = between(32 * _KIB, 64 * _MIB, 32)
    l1_bytes: int = between(16 * _KIB, 64 * _MIB, 32)
    l0a_bytes: int = between(4 * _KIB, 64 * _MIB, 512)
    l0b_bytes: int = between(4 * _KIB, 64 * _MIB, 512)
    l0c_bytes: int = between(4 * _KIB, 64 * _MIB, 512)
    vector_bytes: int = between(32, 4096, 32)
    """What the vector unit works on in a cycle."""
    cube_f32_cycles: int = between(1, 1024)
    """For a 16 x 16 x 16 product in float32. It takes one cycle in 16 bits."""
    core_bandwidth: int = between(1, _MIB)
    total_bandwidth: int = between(1, 64 * _MIB)
    local_bandwidth: int = between(1, _MIB)
    """Bytes a cycle: to and from global memory for one core and for all, and out of L1."""
    global_latency: int = between(0, _MIB)
    local_latency: int = between(0, _MIB)
    memory_mib: int = between(1, _MIB, default=4096)
    clock_mhz: int = between(1, 100_000, default=1000)

    descriptions = Path(__file__).with_name("descriptions")
    short_names = ("npu",)
    is_simulated = True

    @classmethod
    def from_short_name(cls, name: str) -> Self:
        return registry.resolve_as(cls, "npu-910b")

    @property
    def capacities(self) -> dict[str, int]:
        return {space: getattr(self, f"{space}_bytes") for space in ALIGNMENTS}

    @property
    def has_f64_arrays(self) -> bool:
        return False

    @property
    def tiles_to_fill(self) -> int:
        return self.vector_cores

    def needs_own_task(self, plan: Plan) -> bool:
        """A product on the cube does, since all other kernels run on vector cores."""
        from loopgrad.targets.npu.plans import meaning

        return meaning.uses_cube(plan)

    @classmethod
    def backend_type(cls) -> type[Backend[Any]]:
        from loopgrad.targets.npu.backend import NpuBackend

        return NpuBackend

    def default_plan(self, shape: KernelShape, threads: int) -> Plan:
        from loopgrad.targets.npu.plans import defaults

        return defaults.default_plan(shape, self)

    def plan_problem(self, plan: Plan, shape: KernelShape) -> str | None:
        from loopgrad.targets.npu.plans import meaning

        return meaning.problem(plan, shape, self)

    def knobs(self, shape: KernelShape) -> Knobs:
        from loopgrad.targets.npu.plans import space

        return space.knobs(shape, self)

    def plan_features(self, plan: Plan, shape: KernelShape) -> dict[str, float]:
        from loopgrad.targets.npu.plans import features

        return features.of(plan, shape, self)

    def chip_for_choices(self) -> Chip:
        """It has no cache, so what leaves a core's scratchpad goes to memory."""
        per_cycle = self.vector_bytes, self.local_bandwidth, self.total_bandwidth
        rates = (max(1, n * self.clock_mhz // 1000) for n in per_cycle)
        caches = self.ub_bytes, self.ub_bytes, self.ub_bytes
        launch = max(1, 4000 * self.global_latency // self.clock_mhz)
        return Chip._make((self.vector_cores, self.vector_bytes, *caches, *rates, launch, 1))

    def rates(self, threads: int, time_kernel: KernelTimer) -> Rates:
        """From the description. The arithmetic is that of 16-bit products, which is the fastest."""
        from loopgrad.targets.npu.plans.meaning import SIDE

        hertz, most = self.clock_mhz * 1e6, self.vector_cores * self.core_bandwidth
        bandwidth = hertz * min(self.total_bandwidth, most)
        return Rates(hertz * self.cube_cores * 2 * SIDE**3, bandwidth, bandwidth)
