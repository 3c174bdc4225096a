"""The value of one cell of a nest, as a graph of terms with no control flow and no memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX, DType
from loopgrad.ir.builder import Number
from loopgrad.ir.index import wrapped
from loopgrad.ir.types import element_of


class NotAWavefront(Exception):
    """The nest stays as it is. The message says why, if the nest is like a wavefront at all."""


@dataclass(eq=False)
class Term:
    """A scalar. Equal terms are one object.

    | `name` | `operands` | `data` |
    |---|---|---|
    | `number` | | The number |
    | `given` | | A scalar from outside the nest |
    | `counter` | | For a reduction's counter, the term for its extent |
    | `linear` | Indices | Their factors, and a constant |
    | `ring` | The row | An offset and a size. It is `(row + offset) % size`. |
    | `compare` | Two numbers | The predicate |
    | `guard` | A mask, and a float that is replaced by 1 outside it | |
    | `state` | | A number. It stands for a value that each lane carries. |
    | `load` | The subscripts | A tensor from outside, or a table that the nest carries |
    | `neighbour` | | A `Neighbour` |
    | `reduction` | The term, then the counters | The kind |
    | An op's name | Its operands | Its attributes |
    """

    name: str
    element: DType
    operands: tuple[Term, ...]
    data: Any
    number: int
    """A term is numbered after its operands."""
    location: ir.Location | None = None
    counters: frozenset[Term] = field(default_factory=frozenset)
    """The counters that it varies with."""

    def __hash__(self) -> int:
        return self.number


class Variable(NamedTuple):
    """What has a value in every cell: a carried scalar, or one plane of a carried tensor."""

    argument: ir.Value
    plane: int = 0


@dataclass(frozen=True)
class Neighbour:
    """The value that a variable had some rows up and some columns to the left."""

    variable: Variable
    up: int
    left: int

    def delay(self, skew: int) -> int:
        """How many diagonals ago it was computed, if each row is `skew` cells behind the last."""
        return self.left + skew * self.up


def under(roots: Iterable[Term], is_leaf: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """The roots and what they are computed from, each after its operands."""
    found = set(roots)
    pending = list(found)
    while pending:
        if not is_leaf(term := pending.pop()):
            pending += (new := set(term.operands) - found)
            found |= new
    return sorted(found, key=lambda term: term.number)


def neighbours(roots: Iterable[Term]) -> list[Neighbour]:
    return [term.data for term in under(roots) if term.name == "neighbour"]


def parts(index: Term) -> tuple[dict[Term, int], int]:
    """Some terms with their factors, and a constant, whose sum an index is."""
    if index.name == "linear":
        return dict(zip(index.operands, index.data[0], strict=True)), index.data[1]
    return ({}, index.data) if index.name == "number" else ({index: 1}, 0)


def difference(x: Term, y: Term) -> int | None:
    """`x - y`, if that is a constant. Two places in a ring give zero only if they are equal."""
    if x.name == y.name == "ring" and x.data[1] == y.data[1]:
        return int(x.data[0] - y.data[0])
    (one, first), (other, second) = parts(x), parts(y)
    return first - second if one == other else None


class Terms:
    """Makes the terms of one nest."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}
        self.row, self.column = self.counter(None), self.counter(None)
        self.cell = frozenset((self.row, self.column))
        self.true, self.false = self.number(True, BOOL), self.number(False, BOOL)

    def make(
        self,
        name: str,
        element: DType,
        operands: Iterable[Term] = (),
        data: Hashable = None,
        location: ir.Location | None = None,
    ) -> Term:
        given = tuple(operands)
        key = name, element, given, repr(data) if name == "number" else data
        if key not in self._made:
            counters = frozenset().union(*(x.counters for x in given))
            if name == "reduction":
                counters -= set(given[1:])
            elif name in ("neighbour", "state"):
                counters = self.cell
            self._made[key] = Term(name, element, given, data, len(self._made), location, counters)
        return self._made[key]

    def number(self, number: Number, element: DType = INDEX) -> Term:
        return self.make("number", element, data=bool(number) if element == BOOL else number)

    def counter(self, extent: Term | None) -> Term:
        made = Term("counter", INDEX, (), extent, len(self._made))
        made.counters = frozenset([made])
        return self._made.setdefault(made, made)

    def neighbour(self, variable: Variable, up: int, left: int) -> Term:
        return self.make(
            "neighbour", element_of(variable.argument), data=Neighbour(variable, up, left)
        )

    def ring(self, offset: int, size: int) -> Term:
        return self.make("ring", INDEX, [self.row], (offset % size, size))

    def state(self, element: DType) -> Term:
        return self.make("state", element, data=len(self._made))

    def sum(self, *weighted: tuple[int, Term], plus: int = 0) -> Term:
        factors: dict[Term, int] = {}
        for weight, index in weighted:
            atoms, constant = parts(index)
            plus += weight * constant
            for atom, factor in atoms.items():
                factors[atom] = wrapped(factors.get(atom, 0) + weight * factor)
        kept = sorted((x for x, factor in factors.items() if factor), key=lambda x: x.number)
        if not kept:
            return self.number(wrapped(plus))
        if not plus and [factors[x] for x in kept] == [1]:
            return kept[0]
        return self.make("linear", INDEX, kept, (tuple(factors[x] for x in kept), wrapped(plus)))

    def shifted(self, index: Term, by: int) -> Term:
        return self.sum((1, index), plus=by)

    def compare(self, predicate: str, x: Term, y: Term) -> Term:
        return self.make("compare", BOOL, (x, y), predicate)

    def within(self, index: Term, start: Term, end: Term) -> Term:
        return self.both(self.compare("ge", index, start), self.compare("lt", index, end))

    def select(self, condition: Term, chosen: Term, otherwise: Term) -> Term:
        if condition is self.true or chosen is otherwise:
            return chosen
        if condition is self.false:
            return otherwise
        return self.make("arith.select", chosen.element, (condition, chosen, otherwise), ())

    def both(self, x: Term, y: Term) -> Term:
        if self.true in (x, y) or x is y:
            return y if x is self.true else x
        return self.make("arith.andi", BOOL, (x, y), ())

    def either(self, x: Term, y: Term) -> Term:
        return self.make("arith.ori", BOOL, (x, y), ())

    def negate(self, x: Term) -> Term:
        return self.make("arith.xori", BOOL, (x, self.true), ())

    def replaced(self, term: Term, new: dict[Term, Term]) -> Term:
        """A term with some of those under it replaced."""
        new = dict(new)
        for each in under([term], new.__contains__):
            operands = tuple(new.get(x, x) for x in each.operands)
            if each in new or operands == each.operands:
                continue
            if each.name == "linear":
                new[each] = self.sum(*zip(each.data[0], operands, strict=True), plus=each.data[1])
            else:
                new[each] = self.make(each.name, each.element, operands, each.data, each.location)
        return new.get(term, term)
