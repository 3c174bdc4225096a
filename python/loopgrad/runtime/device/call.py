"""One call of a program on a device. The host program's services are this class's methods."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from loopgrad.runtime.device import foreign
from loopgrad.runtime.device.budget import Budget, Settings
from loopgrad.runtime.device.program import HEADER_BYTES, WORD, check_of
from loopgrad.runtime.foreign import MUTE

if TYPE_CHECKING:
    from loopgrad.runtime.device.function import Function


class Failed(Exception):
    """A check has failed."""

    def __init__(self, check: int, notes: Sequence[int], message: str | None = None) -> None:
        self.check, self.notes, self.message = check, notes, message


class Call:
    def __init__(self, function: Function) -> None:
        self._function, self._device = function, function.device
        self._pool = function.device.pool
        self._owned: set[int] = set()
        self._held = self._muted = 0
        self._tapes: dict[int, tuple[int, int]] = {}
        self.budgets: dict[int, Budget] = {}
        self.counts: Counter[int] = Counter()
        self.exceeded: tuple[Settings, int] | None = None
        """The first budget that was too small, and the least that would do."""

    def close(self) -> None:
        while self._owned:
            self._pool.release(self._owned.pop())

    def disown(self, address: int) -> None:
        self._owned.remove(address)

    # Memory.

    def allocate(self, *factors: int) -> int:
        """The size is the product of the factors, which may overflow 64 bits."""
        size, before = math.prod(factors), self._pool.held
        address = self._pool.allocate(size if size >= 0 else 1 << 62)
        self._owned.add(address)
        self._held += self._pool.held - before
        if 0 < self._function.memory_limit < self._held:
            raise MemoryError("the call's arrays and tapes have outgrown their share of memory")
        return address

    def release(self, address: int) -> None:
        self._owned.remove(address)
        self._held -= self._pool.release(address)

    def cells(self) -> int:
        """The address of the scalar slots. Stored host programs call it by this name."""
        return self._function.area("cells")

    def stack(self) -> int:
        return self._function.area("stack")

    def counters(self) -> int:
        return self._function.area("counters")

    def constants(self) -> int:
        return self._function.area("constants")

    def tape(self, number: int) -> tuple[int, int]:
        """Where a tape starts and ends. If it fills up, the call is made again with more room."""
        if number not in self._tapes:
            size = self._function.tape_bytes(number)
            start = self.allocate(size)
            self._tapes[number] = start, start + size
        return self._tapes[number]

    # Tasks and their results.

    def launch(self, task: str, tiles: int, words: Sequence[int]) -> None:
        if tiles > 0:
            start, threads = self._function.launchers[task]
            self._device.traffic.launches[start(tiles, words), threads] += 1

    def fetch(self, *offsets: int) -> int | list[int]:
        """Read the scalar slots at some offsets, and the status word, in one transfer."""
        size = max([HEADER_BYTES, *(offset + WORD for offset in offsets)])
        words = self._device.download(self.cells(), [size // WORD], np.int64).tolist()
        if words[0]:
            raise Failed(check_of(words[0]), words[1 : HEADER_BYTES // WORD])
        found: list[int] = [words[offset // WORD] for offset in offsets]
        return found[0] if len(found) == 1 else found

    def fail(self, check: int, *notes: int) -> NoReturn:
        self.fetch()  # A check on the device may have failed first.
        raise Failed(check, notes)

    def foreign(self, check: int, *frame: Any) -> Any:
        link = self._function.links[check]
        if link.site.target == MUTE:
            self._muted += frame[0]
        if link.site.target == MUTE or (link.site.is_output and self._muted):
            return None
        self.fetch()  # After a failed check, the arrays hold no results.
        try:
            found = foreign.call(self._device, link, frame)
        except foreign.NativeFailure as failure:
            raise Failed(check, (), str(failure)) from None
        return found[0] if len(found) == 1 else found

    def clock(self) -> int:
        return self._device.clock()

    def count(self, counter: int, amount: int) -> None:
        self.counts[counter] += amount

    # Budgets. Each is identified by the number of its check.

    def budget(self, *numbers: int) -> int:
        settings = Settings._make([*numbers[:6], numbers[6:]])
        if settings.check not in self.budgets:
            self.budgets[settings.check] = Budget(self, settings)
        self.budgets[settings.check].open()
        return settings.check

    def exceed(self, settings: Settings, least: int) -> None:
        first, known = self.exceeded or (settings, 0)
        self.exceeded = first, max(known, least if settings.memory == first.memory else 0)
        if settings.is_alone:
            self.fail(first.check, self.exceeded[1])

    def enter(self, budget: int, *numbers: int) -> bool:
        return self.budgets[budget].enter(*numbers)

    def report(self, budget: int, *numbers: int) -> bool:
        return self.budgets[budget].report(*numbers)

    def rewind(self, budget: int, loop: int) -> bool:
        return self.budgets[budget].rewind(loop)

    def task(self, budget: int) -> tuple[bool, int, int, bool]:
        return self.budgets[budget].task

    def save(self, budget: int, size: int) -> int:
        return self.budgets[budget].checkpoints.save(size)

    def save_integer(self, budget: int, number: int) -> None:
        self.budgets[budget].checkpoints.save_integer(number)

    def restore(self, budget: int) -> int:
        """The next address or integer that was saved."""
        return self.budgets[budget].checkpoints.restore()
