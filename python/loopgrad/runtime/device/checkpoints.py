"""The saved states of a budget's loops. Integers stay on the host, for its control flow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from loopgrad.runtime.device.program import WORD

if TYPE_CHECKING:
    from loopgrad.runtime.device.call import Call

ENTRY_BYTES = 32
"""The overhead that a budget counts for each checkpoint, as on a CPU."""


@dataclass
class Checkpoint:
    loop: int
    step: int
    """-1 for the loop's fixed inputs."""
    taped: int
    """The bytes that the earlier steps would push."""
    size: int = 0
    values: list[int] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)


class Checkpoints:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.list: list[Checkpoint] = []
        self.bytes = 0
        self._dropped: list[int] = []
        self._restoring: Iterator[int] = iter(())
        self._fixed_left = 0

    def begin(self, loop: int, step: int, taped: int) -> None:
        self.list.append(Checkpoint(loop, step, taped))
        self.bytes += ENTRY_BYTES

    def begin_fixed(self, loop: int, size: int) -> None:
        """Begin the checkpoint of a loop's fixed inputs, which gets the next `size` saved bytes.

        The checkpoint of the loop's first state must begin before anything is saved.
        """
        self.begin(loop, -1, 0)
        self._fixed_left = size

    def _growing(self, size: int) -> Checkpoint:
        target = self.list[-2 if self._fixed_left > 0 else -1]
        self._fixed_left -= size
        target.size += size
        self.bytes += size
        return target

    def save(self, size: int) -> int:
        target, address = self._growing(size), self._call.allocate(size)
        target.values.append(address)
        target.blocks.append(address)
        return address

    def save_integer(self, number: int) -> None:
        self._growing(WORD).values.append(number)

    def start_restoring(self, fixed: Checkpoint, state: Checkpoint) -> None:
        self._restoring = iter([*fixed.values, *state.values])

    def restore(self) -> int:
        return next(self._restoring)

    def _forget(self, each: Checkpoint) -> None:
        self.bytes -= each.size + ENTRY_BYTES
        self._dropped += each.blocks

    def drop(self) -> None:
        """Forget the last checkpoint. It can still be restored, until `release_dropped`."""
        self._forget(self.list.pop())

    def release_dropped(self) -> None:
        while self._dropped:
            self._call.release(self._dropped.pop())

    def thin(self, loop: int, stride: int) -> None:
        """Keep a loop's first state, and each `stride`th after it."""
        start = 1 + max(k for k, x in enumerate(self.list) if x.loop == loop and x.step < 0)
        states, self.list[start:] = self.list[start:], []
        for k, each in enumerate(states):
            if each.loop == loop and k % stride:
                self._forget(each)
            else:
                self.list.append(each)
