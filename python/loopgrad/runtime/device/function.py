"""A program that is loaded on its device, and the passing of its arguments and results."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, NoReturn

import numpy as np

from loopgrad.dtypes import from_numpy, is_float
from loopgrad.errors import Error
from loopgrad.runtime.device import numbers, open_for
from loopgrad.runtime.device.arrays import DeviceArray
from loopgrad.runtime.device.call import Call, Failed
from loopgrad.runtime.device.program import HEADER_BYTES, WORD, Program
from loopgrad.runtime.device.use import DeviceUse
from loopgrad.runtime.foreign import Link, transcript
from loopgrad.runtime.passing import passing
from loopgrad.runtime.ports import Port

_FIRST_TAPE_BYTES, _SLOWER_GROWTH_BYTES = 64 << 10, 1 << 20
_ALIGNMENT = 16
"""What compiled code assumes of an argument's address."""


def _release_later(pending_releases: Any, areas: dict[str, int]) -> None:
    pending_releases.extend(areas.values())


class Function:
    """A device's counterpart of `_native.Function`. Results follow arguments onto the device."""

    def __init__(
        self,
        program: Program,
        symbol: str,
        arguments: Sequence[Port],
        results: Sequence[Port],
        explain: Callable[[int, Sequence[int], str | None], NoReturn],
        memory_limit: int,
        links: Mapping[int, Link],
    ) -> None:
        self.links = links
        self._program, self._explain, self.memory_limit = program, explain, memory_limit
        self._arguments, self._results = (
            [(x.element.numpy, x.shape) for x in ports] for ports in (arguments, results)
        )
        self._ports, self._writes = arguments, any(port.update for port in arguments)
        self.device = device = open_for(program.hardware)
        with device.lock, device.current():
            loaded = device.load(program)
        self.launchers = {name: (loaded[name], x.threads) for name, x in program.tasks.items()}
        scope = dict(numbers.SCOPE)
        exec(compile(program.host, "<loopgrad host program>", "exec"), scope)
        entry, has_output = scope[f"run_{symbol}"], any(x.site.is_output for x in links.values())
        self._entry = transcript.attempt(entry) if has_output else entry
        self._is_running = False
        self._areas: dict[str, int] = {}
        weakref.finalize(self, _release_later, device.pool.pending_releases, self._areas)
        self._status_is_clear = False
        self._step_bytes: Counter[int] = Counter()
        for group, size in program.tapes:
            self._step_bytes[group] += size
        self._entries = {k: max(1, _FIRST_TAPE_BYTES // n) for k, n in self._step_bytes.items()}

    def area(self, name: str) -> int:
        """The address of memory that all calls share."""
        if name not in self._areas:
            constants = np.frombuffer(self._program.constants, np.uint8)
            is_constant = name == "constants"
            size = constants.size if is_constant else self._program.areas[name]
            self._areas[name] = self.device.pool.allocate(size)
            if is_constant:
                self.device.upload(self._areas[name], constants)
        return self._areas[name]

    def tape_bytes(self, number: int) -> int:
        group, size = self._program.tapes[number]
        return self._entries[group] * size

    def _grow(self, group: int) -> None:
        is_small = self._entries[group] * self._step_bytes[group] < _SLOWER_GROWTH_BYTES
        self._entries[group] *= 4 if is_small else 2

    def _clear(self, name: str, size: int) -> None:
        self.device.upload(self.area(name), np.zeros(size, np.uint8))

    def _aligned(self, call: Call, array: DeviceArray) -> int:
        """The address of the array, or of a copy if it is a view that starts at an odd place."""
        if not array.size or not array._address % _ALIGNMENT:
            return array._address
        address = call.allocate(array.nbytes)
        self.device.copy(array._address, address, array.nbytes)
        return address

    def _place(self, call: Call, values: Sequence[Any]) -> list[Any]:
        given: list[Any] = []
        for value, (dtype, shape) in zip(values, self._arguments, strict=True):
            if shape is None:
                number = float(value) if is_float(dtype) else int(value)
                given.append(from_numpy(dtype).to_signless(number))
                continue
            if len(shape) != value.ndim or any(
                0 <= n != found for n, found in zip(shape, value.shape, strict=True)
            ):
                raise ValueError("an array does not have the shape that the code was compiled for")
            if isinstance(value, DeviceArray) and value._device is self.device:
                given.append(self._aligned(call, value))
            else:
                array = np.ascontiguousarray(value, dtype)
                given.append(call.allocate(array.nbytes))
                self.device.upload(given[-1], array)
            given += [found for n, found in zip(shape, value.shape, strict=True) if n < 0]
        return given

    def _collect(self, call: Call, found: Sequence[Any], stays: bool) -> list[Any]:
        source, outputs = iter(found), list[Any]()
        for dtype, shape in self._results:
            first = next(source)
            if shape is None:
                outputs.append(
                    bool(first) if dtype.kind == "b" else from_numpy(dtype).from_signless(first)
                )
                continue
            extents = tuple(next(source) if n < 0 else n for n in shape)
            if stays:
                call.disown(first)
                outputs.append(DeviceArray._owning(self.device, first, extents, dtype))
            else:
                outputs.append(self.device.download(first, extents, dtype))
        return outputs

    def _attempt(self, call: Call, values: Sequence[Any], start: Callable[[], None]) -> list[Any]:
        if not self._status_is_clear:
            self._clear("cells", HEADER_BYTES)
        self._clear("counters", self._program.areas["counters"])
        self._status_is_clear = False
        start()
        with np.errstate(all="ignore"):
            found = self._entry(call, *self._place(call, values))
        self._status_is_clear = True
        if call.exceeded:
            raise Failed(call.exceeded[0].check, call.exceeded[1:])
        return self._collect(call, found, any(isinstance(x, DeviceArray) for x in values))

    def _run(
        self, values: Sequence[Any], start: Callable[[], None] = lambda: None
    ) -> tuple[list[Any], Call]:
        """A negative check means that a group of tapes is full. They grow, and it runs again."""
        if self._is_running:  # All calls share the scalar slots and the small arrays.
            raise Error("on an accelerator, a callback cannot call the code that is running it")
        while True:
            call, self._is_running = Call(self), True
            try:
                return self._attempt(call, values, start), call
            except Failed as failed:
                check, notes, message = failed.check, failed.notes, failed.message
            finally:
                self._is_running = False
                call.close()
            if check >= 0:
                self._explain(check, notes, message)
            self._grow(-1 - check)

    def call(self, values: list[Any]) -> list[Any]:
        # A written DeviceArray is stored back whole, so calls must not interleave.
        with self.device.lock, self.device.current():
            if not self._writes:
                return self._run(values)[0]
            return passing(lambda given: self._run(given)[0], self._ports)(values)

    def observe(self, values: list[Any]) -> tuple[list[Any], list[int], list[Any]]:
        outputs, _, counters, budgets, _ = self.watch(values)
        return outputs, counters, budgets

    def watch(self, values: list[Any]) -> tuple[list[Any], int, list[int], list[Any], DeviceUse]:
        """The results, and then what `profile.Observation` holds."""
        device, start = self.device, 0

        def restart() -> None:
            nonlocal start
            device.start_recording()
            start = device.clock()

        with device.lock, device.current():
            if not device.is_simulated:  # The driver may compile a task at its first launch.
                self._run(values)
            try:
                outputs, call = self._run(values, restart)
                spent = device.clock() - start
            finally:
                use = device.stop_recording()
            count = self._program.areas["counters"] // WORD
            counts = device.download(self.area("counters"), [count], np.int64).tolist()
        call.counts.update(dict(enumerate(counts)))
        counters = [call.counts[k] for k in range(1 + max(call.counts, default=-1))]
        budgets = [
            (check, each.peak, each.least, [*map(astuple, each.usage)])
            for check, each in call.budgets.items()
        ]
        return outputs, spent, counters, budgets, use
