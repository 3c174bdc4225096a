"""Which extents a trace takes as run-time values, and which lists it takes as arrays.

An extent becomes *symbolic* once two compiles have seen it differ. Extents that were equal in every
compile share a symbol, so those that were equal only by chance part at their first difference.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from loopgrad.staging.dynamic import UNDECLARED, BrokenDeclaration, Declaration

SHORT = 16
"""Where a shorter extent is gone through many times, code that knows it is much faster."""
LONGEST = 2**31 - 1  # So that the product of two extents needs no check for overflow.
_LEAST = 2  # An extent of 1 broadcasts, and one of 0 makes reductions fail.
_COORDINATES = 4  # `dynamic=True` guesses that an axis this short holds x, y and z, or the like.
_MAX_CALLS = 16


class Axis(NamedTuple):
    """An axis of the array at a path. An integer that gives an extent has a rank of 0."""

    path: str
    number: int = 0
    rank: int = 0


class Symbol(NamedTuple):
    key: Hashable
    """The same for extents that are assumed to be equal."""
    axis: Axis
    least: int
    name: str | None = None
    """The user's name, which promises that they are."""


class Symbolic(enum.IntEnum):
    """Which of the extents that change may be symbolic."""

    NONE = 0
    LONG_AXES = 1
    ALL = 2


class Generality(NamedTuple):
    symbolic: Symbolic = Symbolic.ALL
    stacks_lists: bool = True

    def covers(self, other: Generality) -> bool:
        return self.symbolic >= other.symbolic and self.stacks_lists >= other.stacks_lists


GENERAL, FIXED = Generality(), Generality(Symbolic.NONE, stacks_lists=False)


class Observed(NamedTuple):
    """The extents of one compiled call."""

    extents: dict[Axis, int]
    is_fixed: bool


@dataclass
class ExtentHistory:
    """What one function has been told, and has learned, about its extents."""

    declaration: Declaration = UNDECLARED
    calls: list[Observed] = field(default_factory=list)
    refused: set[Axis] = field(default_factory=set)
    unstacked: set[str] = field(default_factory=set)
    """The paths of the lists whose items stay separate values, and so do those of lists in them."""
    repeats: bool = False
    """Whether a loop repeats work whose size is known only at run time."""
    branches: bool = False
    """Whether code for long extents is spared some branches, if it leaves out the short ones."""

    def record(self, call: Observed) -> None:
        self.calls = [*self.calls[:1], *self.calls[1:][2 - _MAX_CALLS :], call]


class ExtentPolicy:
    """The decisions of one attempt to compile a call."""

    def __init__(
        self, history: ExtentHistory, generality: Generality, *, is_exported: bool = False
    ) -> None:
        """Exported code cannot be compiled again, so it assumes nothing that was not declared."""
        self.history, self.generality, self.is_exported = history, generality, is_exported
        self.extents: dict[Axis, int] = {}
        self.symbolic: dict[Axis, Symbolic] = {}
        """Each symbolic extent, with the least generality at which it is so."""
        self.short: dict[Axis, str] = {}
        """The extents that changed but stay fixed for speed, each as the log shows it."""
        self.stacked: set[str] = set()
        self._inner_pasts: set[Hashable] | None = None

    def restart(self) -> None:
        self.extents, self.symbolic, self.short, self.stacked = {}, {}, {}, set()

    @property
    def used(self) -> Generality:
        return Generality(max(self.symbolic.values(), default=Symbolic.NONE), bool(self.stacked))

    def _past(self, axis: Axis) -> tuple[int | None, ...]:
        return tuple(call.extents.get(axis) for call in self.history.calls)

    def note(self, axis: Axis, extent: int) -> None:
        """Remember an extent that is fixed in this compile, so that a later one sees it change."""
        self.extents[axis] = extent

    def has_changed(self, axis: Axis, extent: int) -> bool:
        return any(call.extents.get(axis, extent) != extent for call in self.history.calls)

    def _is_repeated(self, axis: Axis) -> bool:
        """Whether it, or one that has always equalled it, is likely gone through many times."""
        if self._inner_pasts is None:
            every = {x for call in self.history.calls for x in call.extents if x.number}
            self._inner_pasts = set(map(self._past, every))
        is_inner = axis.number > 0 or self._past(axis) in self._inner_pasts
        return is_inner or self.history.repeats or not axis.rank

    def symbol(
        self, axis: Axis, extent: int, place: object, *, may_name: bool = True
    ) -> Symbol | None:
        """The symbol for an extent, or None if it is fixed. `place` is for messages."""
        self.extents[axis], declaration = extent, self.history.declaration
        if declaration is UNDECLARED and not self.history.calls:
            return None  # This spares a first call, which may have hundreds of arrays.
        axes = () if declaration is UNDECLARED else declaration.axes_at(axis.path)
        has_changed = self.has_changed(axis, extent)
        if not (has_changed or axes != ()) or not declaration.is_allowed:
            return None
        names = {k % max(1, axis.rank): name for k, name in axes or () if _has_axis(axis, k)}
        if axis.path.endswith("]") and axis.path.count("[") == 1:  # It is a whole argument.
            if missing := [k for k, _ in axes or () if not _has_axis(axis, k)]:
                raise BrokenDeclaration(f"`dynamic` has the axis {missing[0]}, which {place} lacks")
        is_declared = axes is None or axis.number in names
        name = names.get(axis.number) if may_name else None
        is_long = axis.rank and (extent > _COORDINATES if is_declared else extent >= SHORT)
        needs = Symbolic.LONG_AXES if is_long or axis.number in names else Symbolic.ALL
        if self.generality.symbolic < needs or axis in self.history.refused:
            return None
        if self.is_exported:
            found = Symbol(name or axis, axis, 0, name) if is_declared else None
        elif not (is_declared or has_changed) or not _LEAST <= extent <= LONGEST:
            found = None
        else:
            least = SHORT if self.history.branches and extent >= SHORT else _LEAST
            found = Symbol(name or (self._past(axis), extent), axis, least, name)
            if declaration.covers_all and not has_changed:
                found = None if extent <= _COORDINATES and self._is_repeated(axis) else found
            elif not is_declared and self._is_repeated(axis):
                found = found._replace(least=SHORT) if extent >= SHORT else None
                if found is None and axis.rank:
                    self.short[axis] = f"axis {axis.number} of {place}"
        if found:
            self.symbolic[axis] = needs
        return found

    def refuse(self, axes: set[Axis]) -> None:
        """Keep these extents fixed from now on. Those that `dynamic=True` guessed get a chance."""
        history = self.history
        if history.declaration.covers_all:
            history.declaration = UNDECLARED
            axes = {axis for axis in axes if self.has_changed(axis, self.extents[axis])}
        history.refused |= axes

    def may_stack(self, path: str) -> bool:
        unstacked = self.history.unstacked
        is_refused = any(path == each or path.startswith(f"{each}[") for each in unstacked)
        return self.generality.stacks_lists and not is_refused

    def fixed_calls(self, axes: list[Axis]) -> set[tuple[int, ...]]:
        """The values of these extents that already have code of their own, which is faster."""
        calls = [
            x.extents for x in self.history.calls if x.is_fixed and x.extents.keys() >= {*axes}
        ]
        others = {axis: n for axis, n in self.extents.items() if axis not in self.symbolic}
        alike = (x for x in calls if all(x.get(axis) == n for axis, n in others.items()))
        found = {tuple(extents[axis] for axis in axes) for extents in alike}
        return found - {tuple(self.extents[axis] for axis in axes)}


def _has_axis(axis: Axis, number: int) -> bool:
    """Whether the value has this axis. An integer counts as its own axis 0."""
    return -axis.rank <= number < max(1, axis.rank)
