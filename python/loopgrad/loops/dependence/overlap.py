"""Whether two accesses touch one element, and how many iterations apart."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import walk
from loopgrad.loops.dependence import solver
from loopgrad.loops.dependence.accesses import Access
from loopgrad.loops.dependence.forms import Forms, depth_of, is_integer
from loopgrad.loops.dependence.polynomials import (
    Fact,
    Polynomial,
    at_least,
    below,
    equal,
    renamed,
    within,
)

Distance = tuple[int | None, int | None]
"""The least and the greatest difference of two indices. None stands for no known bound."""

_FARTHEST = 8


class Pair:
    """Two accesses to the same element, each in any iteration of one run of a loop."""

    def __init__(self, forms: Forms, first: Access, second: Access, loop: ir.Operation) -> None:
        self._forms, self._loop, self._depth = forms, loop, depth_of(loop)
        self._accesses = first, second

    def _rename(self, x: int) -> int:
        return ~x if self._forms.atoms[x].depth >= self._depth else x

    def second(self, form: Polynomial) -> Polynomial:
        """A form's value at the second access. As it stands, it is the value at the first."""
        return form.rename(self._rename)

    def gap(self, loop: ir.Operation) -> Polynomial:
        """By how much the index of a loop around both accesses is greater at the second."""
        index = self._forms.of(walk.body(loop).arguments[0])
        return self.second(index) - index

    def _situation(self, access: Access, more: Sequence[Fact] = ()) -> list[Fact]:
        forms = self._forms
        bounds = [
            within(form, 0, forms.extent(access.version, axis))
            for axis, form in enumerate(access.subscripts)
        ]
        return forms.closure([*bounds, *more, *forms.context(access.op)])

    def is_possible(self, *facts: Fact) -> bool:
        """Whether there is such a pair for which the facts hold too."""
        first, second = self._accesses
        same = map(equal, first.subscripts, map(self.second, second.subscripts))
        theirs = [renamed(fact, self._rename) for fact in self._situation(second)]
        ours = self._situation(first)
        # Interleaving them keeps the facts that are nearest to the subscripts in front.
        mixed = sorted([*enumerate(ours), *enumerate(theirs)], key=lambda each: each[0])
        return solver.is_possible([*same, *facts, *(fact for _, fact in mixed)])

    def _has_own_row(self) -> bool:
        """The usual case, which needs no solver: a shared subscript that moves with the index."""
        index = self._forms.of(walk.body(self._loop).arguments[0]).variables[0]
        for one, other in zip(*(x.subscripts for x in self._accesses), strict=True):
            slope, rest = one.divide(index)
            if one == other and slope.number and self._forms.depth(rest) < self._depth:
                return True
        return False

    def is_carried(self) -> bool:
        """Whether the second access may be in a later iteration than the first."""
        if self._has_own_row():
            return False
        forms, facts = self._forms, [at_least(self.gap(self._loop), 1)]
        for carried in filter(is_integer, walk.arguments(walk.body(self._loop))[1:]):
            if (step := forms.step(carried)) is not None and forms.never_falls(carried):
                count = forms.of(carried)
                facts += [at_least(self.second(count), count + step)]
        return self.is_possible(*facts)


def distances(
    forms: Forms, first: Access, second: Access, nest: Sequence[ir.Operation]
) -> list[Distance] | None:
    """For each loop of a nest, outermost first, the second access's index less the first's.

    None if the two never touch the same element.
    """
    pair = Pair(forms, first, second, nest[0])
    if not pair.is_possible():
        return None

    def least(gap: Polynomial) -> int | None:
        if pair.is_possible(below(gap, -_FARTHEST)):
            return None
        low, high = -_FARTHEST, _FARTHEST
        while low < high:
            middle = (low + high + 1) // 2
            is_less = pair.is_possible(below(gap, middle))
            low, high = (low, middle - 1) if is_less else (middle, high)
        return low

    bounds = [(least(gap), least(-gap)) for gap in map(pair.gap, nest)]
    return [(low, None if high is None else -high) for low, high in bounds]
