"""How a pass describes a choice. All kinds of choice share this vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

Knobs = tuple[int, ...]
Sizes = tuple[int | None, ...]


class Traffic(NamedTuple):
    """Loads and stores that cycle through one set of data."""

    bytes: float
    """All that is loaded and stored, by all tasks together."""
    working_set: float
    """The bytes that are touched between two uses of an element. That decides the cache."""
    is_private: bool = False
    """Whether each task has a working set of that size, as with a tile. If not, they divide it."""


class Work(NamedTuple):
    """One phase of a candidate, such as its forward sweep. Counts are totals over the phase."""

    flops: float = 0
    """Element-wise and reducing operations."""
    product_flops: float = 0
    """Those of matrix products and convolutions, at two for each term."""
    functions: float = 0
    """Evaluations of costly functions, such as `exp`."""
    traffic: Sequence[Traffic] = ()
    launches: float = 0
    """How often a kernel, or a loop of tasks, starts from serial code."""
    tasks: float = 1 << 20
    """How many tasks a launch has. The default is for ordinary kernels, which split as needed."""
    calls: float = 0
    """How often a kernel starts inside a task."""
    rows: float = 0
    """How often an innermost loop starts, if those are short enough for that to matter."""
    itemsize: int = 4


class Candidate(NamedTuple):
    knobs: Knobs
    """What the pass needs to apply it. The untransformed program, and only that, has none."""
    words: str
    """What it does, for the user, as in "run 8 steps at a time on tiles of 64 rows"."""
    work: Sequence[Work]
    """For one run of the place. What all candidates do alike is best counted too."""
    held: float = 0
    """The most bytes that it keeps at once."""
    needs_tuning: bool = False
    """Whether the model alone may not choose it, as when it takes long to compile."""
