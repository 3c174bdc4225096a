"""What decides choices besides the IR. Passes get it as text, in their option `choices`.

The text is entries `NAME: VALUE`, with semicolons between them.

| Name | Value |
|---|---|
| `chip` | The numbers of a `Chip` |
| A place's key | Knobs, as in `8,64`. They also serve places that differ only a little in size. |
| A kind, or `all` | Knobs, which every such place must offer, or `best` |
| `others` | `none`, which then holds wherever the model would decide |

The knobs `none` leave a place as it is, and `best` is the model's favourite among the others.
"""

from __future__ import annotations

import functools
import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from loopgrad.choices.candidates import Knobs, Sizes
from loopgrad.choices.chip import Chip

ALL, OTHERS, BEST, NONE = "all", "others", "best", "none"
UNTRANSFORMED = f"{ALL}: {NONE}"

_KIND = r"[a-z][a-z-]*"
KEY = re.compile(rf"{_KIND}\.[0-9a-f]+@(\d{{1,18}}|n)(x(\d{{1,18}}|n))*")
_KNOBS = re.compile(r"-?\d{1,18}(\s*,\s*-?\d{1,18})*")
_NEARBY = 2  # Sizes are nearby if each is within this factor of the other.


def key_of(kind: str, structure: object, sizes: Sizes) -> str:
    digest = hashlib.sha256(repr(structure).encode()).hexdigest()[:12]
    return f"{kind}.{digest}@{'x'.join('n' if n is None else str(n) for n in sizes or (1,))}"


def kind_of(key: str) -> str:
    return key.partition(".")[0]


def group_of(key: str) -> str:
    """What the keys of places share that differ only in their sizes."""
    return key.partition("@")[0]


def distance(ours: str, theirs: str) -> float:
    """How far apart two lists of sizes are, such as `64xn` and `80x9`. Infinite unless nearby.

    A run-time size is near every other. It is nearest to the largest, whose speed matters most.
    """
    first, second, total = ours.split("x"), theirs.split("x"), 0.0
    if len(first) != len(second):
        return math.inf
    for pair in zip(first, second, strict=True):
        known = [math.log2(max(1, int(n))) for n in pair if n != "n"]
        if len(known) == 1:
            total += 1 + 1 / (1 + known[0])
        elif known:
            gap = abs(known[0] - known[1])
            total += gap if gap <= math.log2(_NEARBY) + 1e-9 else math.inf
    return total


def parse_knobs(text: str) -> Knobs:
    """Raises ValueError."""
    if text.strip() == NONE:
        return ()
    if not _KNOBS.fullmatch(text.strip()):
        raise ValueError(f"{text.strip()!r} is neither `{NONE}` nor integers with commas between")
    return tuple(map(int, text.split(",")))


def parse_chip(text: str) -> Chip:
    """Raises ValueError."""
    numbers = parse_knobs(text)
    if len(numbers) != len(Chip._fields) or min(numbers[:-1]) < 1:
        raise ValueError(f"{text!r} does not describe a chip")
    return Chip._make(numbers)


def show_knobs(knobs: Knobs) -> str:
    return ",".join(map(str, knobs)) or NONE


@dataclass(frozen=True)
class Settings:
    chip: Chip = Chip()  # noqa: RUF009
    forced: Mapping[str, Knobs | None] = field(default_factory=dict)
    """By kind, or for `ALL`. None stands for `BEST`."""
    stored: Mapping[str, Knobs] = field(default_factory=dict)
    """By key."""

    @staticmethod
    @functools.lru_cache(maxsize=8)
    def parse(text: str) -> Settings:
        """Raises ValueError. Of two entries with one name, the later holds."""
        chip, forced, stored = Chip(), dict[str, Knobs | None](), {}
        for entry in filter(str.strip, text.split(";")):
            name, _, value = (part.strip() for part in entry.partition(":"))
            if name == "chip":
                chip = parse_chip(value)
            elif KEY.fullmatch(name):
                stored[name] = parse_knobs(value)
            elif re.fullmatch(_KIND, name) and value:
                forced[name] = None if value == BEST else parse_knobs(value)
            else:
                raise ValueError(f"{entry.strip()!r} is not an entry such as `{UNTRANSFORMED}`")
        return Settings(chip, forced, stored)

    def __str__(self) -> str:
        given = {**self.stored, **self.forced}
        entries = (f"{name}: {BEST if x is None else show_knobs(x)}" for name, x in given.items())
        return "; ".join([f"chip: {self.chip}", *entries])

    def near(self, key: str) -> list[Knobs]:
        """The stored knobs of this place and of those with nearby sizes, the nearest first."""
        group, _, sizes = key.partition("@")
        alike = (other for other in self.stored if group_of(other) == group)
        ranked = sorted((distance(sizes, other.partition("@")[2]), other) for other in alike)
        return [self.stored[other] for gap, other in ranked if gap < math.inf]
