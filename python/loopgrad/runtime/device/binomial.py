"""The arithmetic of binomial checkpointing, as in lib/Runtime/Binomial.h."""

from __future__ import annotations

import math


def reach(slots: int, repetitions: int) -> int:
    return math.comb(slots + repetitions, slots) if repetitions >= 0 else 0


def _repetitions(segments: int, slots: int) -> int:
    if slots == 1:
        return segments - 1
    count, reached = 0, 1
    while reached < segments:
        count += 1
        reached = reached * (slots + count) // count
    return count


def advance(segments: int, slots: int) -> int:
    fewer = _repetitions(segments, slots) - 1
    return max(1, min(reach(slots, fewer), segments - reach(slots - 1, fewer)))


def cost(segments: int, slots: int) -> int:
    most = _repetitions(segments, slots)
    return most * segments - reach(slots + 1, most - 1)
