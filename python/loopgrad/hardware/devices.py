"""What the compiler knows of a GPU or an NPU.

A tuning store's key lists these fields in order. So a new one comes last, and has a default.
"""

from __future__ import annotations

from dataclasses import dataclass

from loopgrad.hardware.fields import between, one_of, required

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Gpu:
    family: str = one_of("gpu")
    name: str = required()
    api: str = one_of("opencl", "cuda")
    cores: int = between(1, 1 << 16)
    """Multiprocessors, or compute units."""
    max_threads: int = between(32, 1024, 32)
    shared_bytes: int = between(16 * _KIB, 48 * _KIB)
    """Of one block."""
    tensor_cores: bool = False
    has_f64: bool = True
    chip: str = ""
    """For CUDA, the oldest architecture that the code must run on, as in "sm_80"."""
    plain_barriers: bool = False
    """Whether the driver gets barriers in branches wrong, as PoCL does."""
    cpu_vector_bytes: int = one_of(0, 16, 32, 64, default=0)
    """If the device is a CPU, which runs a block's threads in turn: the width of its vectors."""

    def __post_init__(self) -> None:
        if self.api == "cuda" and self.chip not in CHIPS:
            raise ValueError(f"'chip' must be one of {', '.join(CHIPS)}, not {self.chip!r}")
        if self.tensor_cores and self.chip == "sm_75":
            raise ValueError("'tensor_cores' needs sm_80 or later")

    @property
    def l2_bytes(self) -> int:
        """The bytes of tape that are worth a trip to the host."""
        return 4 * _MIB


CHIPS = "sm_75", "sm_80", "sm_86", "sm_89", "sm_90"


@dataclass(frozen=True)
class Npu:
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

    has_f64 = False

    @property
    def capacities(self) -> dict[str, int]:
        return {space: getattr(self, f"{space}_bytes") for space in ALIGNMENTS}

    @property
    def l2_bytes(self) -> int:
        return 4 * _MIB


ALIGNMENTS = {"ub": 32, "l1": 32, "l0a": 512, "l0b": 512, "l0c": 512}
"""The scratchpads of an NPU's core, and what their addresses are multiples of."""

Accelerator = Gpu | Npu
