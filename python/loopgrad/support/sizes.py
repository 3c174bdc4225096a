"""Amounts of memory, as users write and read them."""

from __future__ import annotations

import math
import operator
import re
from typing import TypeAlias

Memory: TypeAlias = int | float | str | None

_PREFIXES = "KMGT"
_AMOUNT = re.compile(rf"(\d+\.?\d*|\.\d+)\s*(?:([{_PREFIXES}])(I?)B|B|BYTES?|)", re.ASCII)
_LARGEST = 2**60


def budget_bytes(memory: Memory, name: str = "memory") -> int | None:
    """The bytes that a budget stands for. KiB and its like count by 1024, and KB by 1000."""
    if memory is None:
        return None
    problem = f'{name} must be a number of bytes or a string such as "64MiB", not {memory!r}'
    if isinstance(memory, str):
        found = _AMOUNT.fullmatch(memory.strip().upper())
        if found is None:
            raise ValueError(problem)
        from fractions import Fraction  # It is slow to import.

        number, prefix, is_binary = found.groups()
        power = _PREFIXES.index(prefix) + 1 if prefix else 0
        count = int(Fraction(number) * (1024 if is_binary else 1000) ** power)
    elif isinstance(memory, float):
        count = -1 if math.isnan(memory) or memory < 0 else int(min(memory, _LARGEST))
    elif isinstance(memory, bool) or not hasattr(memory, "__index__"):
        raise TypeError(problem)
    else:
        count = operator.index(memory)
    if count < 0:
        raise ValueError(problem)
    return min(count, _LARGEST)


def show_bytes(count: float) -> str:
    power = min(len(_PREFIXES), max(0, int(count).bit_length() - 1) // 10)
    return f"{count / 1024**power:.1f} {_PREFIXES[power - 1]}iB" if power else f"{count:.0f} B"
