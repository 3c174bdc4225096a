"""A device's memory. Freed blocks are kept, so a loop in its steady state asks for nothing."""

from __future__ import annotations

import bisect
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Protocol

from loopgrad.support.sizes import show_bytes

ALIGNMENT = 256
_CLASSES_PER_DOUBLING = 8


class Source(Protocol):
    def obtain(self, size: int, may_grow: bool) -> int | None:
        """The address of a new block, or None if there is no room."""

    def give_back(self, address: int, size: int) -> None: ...


class Arena:
    """Hands out parts of one range of addresses, the lowest that fits first."""

    def __init__(self, size: int, grow: Callable[[int], int] | None = None) -> None:
        """`grow(n)` tries to make the range at least `n` bytes long, and returns its size."""
        self._size, self._grow = size, grow
        self._gaps = [(ALIGNMENT, size)]  # Nothing has the address 0.

    def obtain(self, size: int, may_grow: bool) -> int | None:
        for k, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                if end - start > size:
                    self._gaps[k] = start + size, end
                else:
                    del self._gaps[k]
                return start
        if not (may_grow and self._grow):
            return None
        tail = next((start for start, end in self._gaps[-1:] if end == self._size), self._size)
        old, self._size = self._size, self._grow(tail + size)
        if self._size > old:
            self.give_back(old, self._size - old)
        return self.obtain(size, False)

    def give_back(self, address: int, size: int) -> None:
        gaps, start, end = self._gaps, address, address + size
        k = bisect.bisect(gaps, (start, end))
        if k < len(gaps) and gaps[k][0] == end:
            end = gaps.pop(k)[1]
        if k and gaps[k - 1][1] == start:
            k -= 1
            start = gaps.pop(k)[0]
        gaps.insert(k, (start, end))


def _rounded(size: int) -> int:
    unit = max(ALIGNMENT, (1 << size.bit_length()) // (2 * _CLASSES_PER_DOUBLING))
    return -(-max(size, 1) // unit) * unit


class Pool:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._sizes: dict[int, int] = {}
        self._spare: dict[int, list[int]] = defaultdict(list)
        self.pending_releases: deque[int] = deque()
        """Blocks to release. The garbage collector may add to it at any time."""
        self.held = self.peak = 0
        self.requests = 0
        """How many blocks have come from the source."""

    def allocate(self, wanted: int) -> int:
        while self.pending_releases:
            self.release(self.pending_releases.popleft())
        size = _rounded(wanted)
        spare = self._spare[size]
        address = spare.pop() if spare else self._fresh(size)
        self._sizes[address] = size
        self.held += size
        self.peak = max(self.peak, self.held)
        return address

    def _fresh(self, size: int) -> int:
        self.requests += 1
        if size < 1 << 62:
            if (address := self._source.obtain(size, False)) is None:
                self._trim()
                address = self._source.obtain(size, True)
            if address is not None:
                return address
        raise MemoryError(
            f"the device has no room for {show_bytes(size)} more, "
            f"beside the {show_bytes(self.held)} in use"
        )

    def release(self, address: int) -> int:
        """Returns its size. Work that is already queued may still use it."""
        size = self._sizes.pop(address)
        self._spare[size].append(address)
        self.held -= size
        return size

    def _trim(self) -> None:
        for size, addresses in self._spare.items():
            while addresses:
                self._source.give_back(addresses.pop(), size)
