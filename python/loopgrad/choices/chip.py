"""What a choice may depend on of the hardware."""

from __future__ import annotations

from typing import NamedTuple


class Chip(NamedTuple):
    """A chip of any family. The defaults are those of a small CPU with AVX2.

    A choice can change how a result is rounded, so the number of threads is not among these.
    """

    cores: int = 4
    """How many tasks can run at once."""
    vector_bytes: int = 32
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    """The caches of one core."""
    last_bytes: int = 32 << 20
    """The cache that all cores share."""
    gflops: int = 96
    """The peak of one core, in float32."""
    cache_gbs: int = 64
    """The gigabytes that one core's second-level cache gives it in a second."""
    memory_gbs: int = 48
    """The gigabytes that memory gives all cores together in a second."""
    launch_ns: int = 1500
    """The time to start a kernel on several cores, and to wait for its end."""
    is_device: int = 0
    """Whether it is an accelerator, on which every kernel takes `launch_ns`."""

    def __str__(self) -> str:
        return ",".join(map(str, self))
