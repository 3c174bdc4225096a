"""Where in a tensor the cells of a nest are, and how far from a cell another element is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Terms, difference, parts

Subscripts = tuple[Term, ...]

NO_FIXED_DISTANCE = "it reads an element at no fixed distance from the one it writes"


class Axis(NamedTuple):
    """An axis whose subscript is `sign * counter + offset`."""

    number: int
    sign: int
    offset: Term


@dataclass(frozen=True)
class Placement:
    """The element of each cell. A rolling row has no axis for the rows."""

    subscripts: Subscripts
    rows: Axis | None
    columns: Axis

    @property
    def others(self) -> list[int]:
        """The axes that choose a plane, as the first of `u[k, i, j]` or of `d[i % 2, j]` does."""
        moving = [axis.number for axis in (self.rows, self.columns) if axis]
        return [number for number in range(len(self.subscripts)) if number not in moving]

    def in_column(self, t: Terms, column: Term) -> Subscripts:
        return tuple(t.replaced(x, {t.column: column}) for x in self.subscripts)

    def distance(self, t: Terms, where: Subscripts, column: Term) -> tuple[int, int] | None:
        """How far up and left of a column an element is. None if below, or in another plane."""
        gaps = list(map(difference, self.in_column(t, column), where))
        up, left = (
            0 if axis is None else None if (gap := gaps[axis.number]) is None else axis.sign * gap
            for axis in (self.rows, self.columns)
        )
        if any(gaps[number] for number in self.others) or (up is not None and up < 0):
            return None
        if up is None or left is None or None in gaps:
            raise NotAWavefront(NO_FIXED_DISTANCE)
        return up, left


def placement(t: Terms, subscripts: Subscripts) -> Placement | None:
    """None unless one axis steps with the columns, at most one with the rows, and no others."""
    axes: dict[Term, Axis] = {}
    for number, index in enumerate(subscripts):
        moving = {x: f for x, f in parts(index)[0].items() if x.counters and index.name != "ring"}
        for counter, sign in moving.items():
            if len(moving) > 1 or counter not in t.cell or counter in axes or abs(sign) != 1:
                return None
            axes[counter] = Axis(number, sign, t.sum((1, index), (-sign, counter)))
    if t.column not in axes or (t.row in axes and any(x.name == "ring" for x in subscripts)):
        return None
    return Placement(subscripts, axes.get(t.row), axes[t.column])
