"""An OpenCL device, through pyopencl.

OpenCL 1.2 has no pointers between buffers. So all memory is one buffer, which grows, and an address
is an offset into it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import Error
from loopgrad.runtime.device.base import Device, Launcher, require_fit
from loopgrad.runtime.device.pool import ALIGNMENT, Arena
from loopgrad.runtime.device.program import Program

_FIRST_BYTES = 16 << 20
_MAX_QUEUED = 256
_POCL = "Portable Computing Language"
_INSTALL = 'install loopgrad with its extra "opencl", which brings pyopencl and PoCL'


def _can_compile(device: Any) -> bool:
    """PoCL 3.0 calls a processor that its LLVM does not know "generic", and then builds nothing."""
    return not (device.platform.name == _POCL and device.version.endswith("-generic"))


def _choose(cl: Any) -> Any:
    """The device that PYOPENCL_CTX names, or else a GPU, or else any."""
    if os.environ.get("PYOPENCL_CTX"):
        found = cl.choose_devices(interactive=False)[:1]
    else:
        found = [each for platform in cl.get_platforms() for each in platform.get_devices()]
    chosen = max(found, key=lambda x: (_can_compile(x), bool(x.type & cl.device_type.GPU)))
    if not _can_compile(chosen):
        raise Error(
            "this PoCL is too old for this processor: install a later one, such as the package "
            "pocl-opencl-icd of Debian or Ubuntu"
        )
    return chosen


class OpenCl(Device):
    def __init__(self, cl: Any, chosen: Any) -> None:
        super().__init__(Arena(_FIRST_BYTES, self._grow))
        self._cl, self._chosen, self.name = cl, chosen, chosen.name.strip()
        self.context = cl.Context([chosen])
        self.queue = cl.CommandQueue(self.context)
        self._heap = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, _FIRST_BYTES)
        self._queued = 0
        self._marker: Any = None

    def facts(self) -> dict[str, Any]:
        chosen = self._chosen
        is_cpu = chosen.type & self._cl.device_type.CPU
        vector_bytes = min(64, max(16, 4 * chosen.native_vector_width_float))
        return {
            "name": self.name,
            "cores": chosen.max_compute_units,
            "max_threads": chosen.max_work_group_size,
            "shared_bytes": chosen.local_mem_size,
            "has_f64": bool(chosen.double_fp_config),
            "plain_barriers": chosen.platform.name == _POCL,
            "cpu_vector_bytes": vector_bytes if is_cpu else 0,
        }

    @property
    def memory_bytes(self) -> int:
        return int(self._chosen.max_mem_alloc_size) // ALIGNMENT * ALIGNMENT

    def _grow(self, least: int) -> int:
        cl, old = self._cl, self._heap
        for size in (min(max(2 * old.size, least), self.memory_bytes), least):
            if least <= size <= self.memory_bytes:
                try:
                    larger = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
                    cl.enqueue_copy(self.queue, larger, old, byte_count=old.size).wait()
                except cl.MemoryError:
                    continue
                self._heap = larger
                break
        return int(self._heap.size)

    def _write(self, address: int, data: NDArray[np.uint8]) -> None:
        self._cl.enqueue_copy(self.queue, self._heap, data, dst_offset=address)

    def _read(self, address: int, data: NDArray[np.uint8]) -> None:
        self._cl.enqueue_copy(self.queue, data, self._heap, src_offset=address)

    def copy(self, source: int, target: int, size: int) -> None:
        heap = self._heap
        self._cl.enqueue_copy(
            self.queue, heap, heap, byte_count=size, src_offset=source, dst_offset=target
        )

    def finish(self) -> None:
        self.queue.finish()

    def _launcher(self, kernel: Any, words: int, threads: int) -> Launcher:
        kernel.set_scalar_arg_dtypes([None, *[np.int64] * words])

        def launch(tiles: int, given: Sequence[int]) -> int:
            event = kernel(self.queue, (tiles * threads,), (threads,), self._heap, *given)
            # A driver would queue a long loop's launches without end, and keep them all.
            self._queued += 1
            if self._queued % _MAX_QUEUED == 0:
                earlier, self._marker = self._marker, event
                if earlier is not None:
                    earlier.wait()
            return tiles

        return launch

    def load(self, program: Program) -> dict[str, Launcher]:
        cl = self._cl
        require_fit(self, program, needs_f64="double" in program.code)
        if not program.tasks:
            return {}
        is_exact = self._chosen.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if is_exact else ["-w"]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                built = cl.Program(self.context, program.code).build(options)
        except cl.Error as error:
            raise Error(f"the OpenCL driver could not build the program: {error}") from None
        return {
            name: self._launcher(cl.Kernel(built, name), task.words, task.threads)
            for name, task in program.tasks.items()
        }


def open_device(description: Mapping[str, Any]) -> Device:
    try:
        import pyopencl as cl
    except ImportError:
        raise Error(f"the opencl target needs pyopencl: {_INSTALL}") from None
    try:
        return OpenCl(cl, _choose(cl))
    except (cl.Error, RuntimeError, ValueError) as error:
        raise Error(
            f"there is no OpenCL device ({error}): install your GPU's driver, or {_INSTALL}"
        ) from None
