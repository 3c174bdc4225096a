"""What a profile says of a call's use of its accelerator."""

from __future__ import annotations

from dataclasses import dataclass

from loopgrad.runtime.device.simulation import Simulation
from loopgrad.support.sizes import show_bytes


@dataclass(frozen=True, repr=False)
class DeviceUse:
    name: str
    launches: dict[tuple[int, int], int]
    """How many there were of each size: the blocks or cores, and the threads of each."""
    uploads: int
    downloads: int
    uploaded_bytes: int
    downloaded_bytes: int
    peak_bytes: int
    simulation: Simulation | None
    """For an NPU."""

    def __repr__(self) -> str:
        sizes = map(show_bytes, (self.uploaded_bytes, self.downloaded_bytes, self.peak_bytes))
        summary = (
            "{}: {:,} launches, {:,} uploads of {up}, {:,} downloads of {down}, at most {peak} held"
        )
        counts = sum(self.launches.values()), self.uploads, self.downloads
        line = summary.format(
            self.name, *counts, **dict(zip(("up", "down", "peak"), sizes, strict=True))
        )
        return f"{line}\n{self.simulation}" if self.simulation else line
