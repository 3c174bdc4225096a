"""An NVIDIA GPU, through the driver's API in cuda-bindings. All work is on the default stream."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import Error
from loopgrad.runtime.device import dlpack
from loopgrad.runtime.device.base import Device, Launcher, require_fit
from loopgrad.runtime.device.program import WORD, Program

_ATTRIBUTES = {
    "cores": "MULTIPROCESSOR_COUNT",
    "max_threads": "MAX_THREADS_PER_BLOCK",
    "shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK",
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
}
_OUT_OF_MEMORY = 2


def _checked(returned: Sequence[Any]) -> Any:
    """What a driver function gives besides its status."""
    status, *values = returned
    if int(status):
        kind = MemoryError if int(status) == _OUT_OF_MEMORY else Error
        raise kind(f"the CUDA driver reports {status.name}")
    return values[0] if values else None


class _Module:
    """Loaded code. It is unloaded at the next load after nothing uses it."""

    def __init__(self, handle: Any, unused: list[Any]) -> None:
        self.handle = handle
        weakref.finalize(self, unused.append, handle)


class Cuda(Device):
    dlpack = dlpack.CUDA, 0

    def __init__(self, driver: Any) -> None:
        super().__init__(self)
        self._driver = driver
        _checked(driver.cuInit(0))
        self._handle = _checked(driver.cuDeviceGet(0))
        # PyTorch and others use the primary context too, so arrays can pass between us.
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(self._handle))
        name = _checked(driver.cuDeviceGetName(256, self._handle))
        self.name = name.partition(b"\0")[0].decode()
        self._unused: list[Any] = []
        self._held: list[object] = []

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = _checked(self._driver.cuCtxGetCurrent())
        _checked(self._driver.cuCtxSetCurrent(self._context))
        try:
            if count := len(self._held):
                _checked(self._driver.cuCtxSynchronize())
                del self._held[:count]
            yield
        finally:
            _checked(self._driver.cuCtxSetCurrent(previous))

    def hold_until_idle(self, array: object) -> None:
        self._held.append(array)

    def facts(self) -> dict[str, Any]:
        def ask(name: str) -> int:
            attribute = getattr(self._driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(self._driver.cuDeviceGetAttribute(attribute, self._handle)))

        found = {key: ask(name) for key, name in _ATTRIBUTES.items()}
        capability = 10 * found.pop("major") + found.pop("minor")
        return {"name": self.name, "has_f64": True, "capability": capability, **found}

    @property
    def memory_bytes(self) -> int:
        return int(_checked(self._driver.cuDeviceTotalMem(self._handle)))

    def obtain(self, size: int, may_grow: bool) -> int | None:
        try:
            return int(_checked(self._driver.cuMemAlloc(size)))
        except MemoryError:
            return None

    def give_back(self, address: int, size: int) -> None:
        self.finish()
        _checked(self._driver.cuMemFree(address))

    def _write(self, address: int, data: NDArray[np.uint8]) -> None:
        _checked(self._driver.cuMemcpyHtoD(address, data.ctypes.data, data.size))

    def _read(self, address: int, data: NDArray[np.uint8]) -> None:
        _checked(self._driver.cuMemcpyDtoH(data.ctypes.data, address, data.size))

    def copy(self, source: int, target: int, size: int) -> None:
        _checked(self._driver.cuMemcpyDtoD(target, source, size))

    def finish(self) -> None:
        _checked(self._driver.cuStreamSynchronize(0))

    def _launcher(self, module: _Module, name: str, words: int, threads: int) -> Launcher:
        kernel = _checked(self._driver.cuModuleGetFunction(module.handle, name.encode()))
        # The first parameter is the base of all addresses. CUDA's are absolute, so it is 0.
        values = (ctypes.c_int64 * (1 + words))()
        first = ctypes.addressof(values)
        places = (ctypes.c_void_p * len(values))(*range(first, first + WORD * len(values), WORD))
        start = self._driver.cuLaunchKernel

        def launch(tiles: int, given: Sequence[int], _: _Module = module) -> int:
            values[1:] = [*given]
            _checked(start(kernel, tiles, 1, 1, threads, 1, 1, 0, 0, ctypes.addressof(places), 0))
            return tiles

        return launch

    def load(self, program: Program) -> dict[str, Launcher]:
        require_fit(self, program)
        chip, capability = program.hardware["chip"], self.facts()["capability"]
        if int(chip[3:]) > capability:
            raise Error(f"this code needs {chip} or later, and the {self.name} is sm_{capability}")
        while self._unused:
            self.finish()
            _checked(self._driver.cuModuleUnload(self._unused.pop()))
        if not program.tasks:
            return {}
        text = np.frombuffer(program.code.encode() + b"\0", np.uint8)
        module = _Module(_checked(self._driver.cuModuleLoadData(text.ctypes.data)), self._unused)
        return {
            name: self._launcher(module, name, task.words, task.threads)
            for name, task in program.tasks.items()
        }


def open_device(description: Mapping[str, Any]) -> Device:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise Error(
            'the cuda target needs cuda-bindings: install that, or loopgrad with its extra "cuda"'
        ) from None
    try:
        return Cuda(driver)
    # Each release of the bindings raises its own type of exception for a missing driver.
    except Exception as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise Error(
            f"there is no CUDA device ({reason}): this needs an NVIDIA GPU; install its driver"
        ) from None
