"""Numbers that pass through every cell: a sum, an extremum, or the best cell so far.

Each row accumulates in its own lane, in order. The lanes are then combined in the order of the
rows, so the first or the last of equal extrema wins just as it does in the loop.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import generic
from loopgrad.ir.builder import Builder, Number
from loopgrad.loops.wavefronts.reading import Reader
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Terms, Variable, under

Conditions = tuple[tuple[Term, bool], ...]
"""Terms, each with the value that it must have."""

_FLOAT_ORDERS = {2: "gt", 3: "ge", 4: "lt", 5: "le"}
_INTEGER_ORDERS = {2: "lt", 3: "le", 4: "gt", 5: "ge"}
_REFUSAL = "a number passes through every cell, and is no sum or extremum"


@dataclass
class Choice:
    """States that a cell replaces together, always or if it beats the best so far."""

    states: list[Term]
    is_touched: Term
    """The state that says whether any cell of a row has replaced them."""
    best: Term | None = None
    order: str = ""
    """The predicate by which a cell's value is compared with the best."""
    wins_if: bool = True
    """The outcome of that comparison for which the cell wins."""
    has_nan: Term | None = None
    """In `best = max(x, best)` a NaN wins, and so does the cell after it. This records a NaN."""


@dataclass
class Accumulators:
    updates: dict[Term, Term] = field(default_factory=dict)
    """For each state, its value after a cell."""
    starts: dict[Term, Number] = field(default_factory=dict)
    """What a state is at the start of a row, if not what it was before the strip."""
    totals: dict[Term, str] = field(default_factory=dict)
    """The states that are only ever combined with other values, and by which kind of op."""
    choices: list[Choice] = field(default_factory=list)

    def flag(self, t: Terms, is_raised: Term) -> Term:
        """A new state that says whether a condition has held in a row."""
        state = t.state(BOOL)
        self.updates[state], self.starts[state] = t.either(state, is_raised), False
        return state

    def add_choice(
        self, t: Terms, conditions: Conditions, members: dict[Term, Term], tainted: set[Term]
    ) -> None:
        is_taken = t.true
        for condition, outcome in conditions:
            is_taken = t.both(is_taken, condition if outcome else t.negate(condition))
        choice = Choice(list(members), self.flag(t, is_taken))
        for test, outcome in (pair for pair in conditions if pair[0] in tainted):
            orders = {
                own: order for own, new in members.items() if (order := _order(test, new, own))
            }
            if len(orders) != 1 or choice.best is not None:
                raise NotAWavefront(_REFUSAL)
            ((best, choice.order),) = orders.items()
            choice.best, choice.wins_if = best, outcome
            if best.element.is_float and not outcome:
                is_nan = t.compare("nan", members[best], members[best])
                choice.has_nan, self.starts[best] = self.flag(t, t.both(is_taken, is_nan)), math.nan
        self.choices.append(choice)

    def combine(
        self, b: Builder, before: dict[Term, ir.Value], row: dict[Term, ir.Value]
    ) -> dict[Term, ir.Value]:
        """The accumulators after a row, from those before it and the row's own states."""
        found = {x: generic.combine(b, kind, before[x], row[x]) for x, kind in self.totals.items()}
        for choice in self.choices:
            wins = row[choice.is_touched]
            if choice.best is not None:
                beats = b.compare(choice.order, row[choice.best], before[choice.best])
                beats = beats if choice.wins_if else b.negate(beats)
                wins = b.both(
                    wins, b.either(beats, row[choice.has_nan]) if choice.has_nan else beats
                )
            found.update({x: b.select(wins, row[x], before[x]) for x in choice.states})
        return found


def _kinds(term: Term, own: Term, tainted: set[Term]) -> set[str | None]:
    """The kinds of op by which a term is made from `own`. None stands for any other use."""
    if term is own:
        return set()
    inside = [x for x in term.operands if x in tainted]
    if term.name == "arith.select" and inside == list(term.operands[1:]):
        return _kinds(inside[0], own, tainted) | _kinds(inside[1], own, tainted)
    if term.name == "guard" and inside == [term.operands[1]]:
        return _kinds(inside[0], own, tainted)
    if len(inside) != 1:
        return {None}
    kind = generic.KINDS.get(term.name)
    if term.name in ("arith.subf", "arith.subi") and inside[0] is term.operands[0]:
        kind = "add"
    elif term.name == "linear" and term.data[0][term.operands.index(inside[0])] == 1:
        kind = "add"
    return {None if kind == "mul" else kind} | _kinds(inside[0], own, tainted)


def _replacement(term: Term, own: Term) -> tuple[Conditions, Term]:
    """When a term is not `own`, and what it is then."""
    found: list[tuple[Term, bool]] = []
    while term.name == "arith.select" and own in term.operands[1:]:
        condition, chosen, otherwise = term.operands
        found += _conjuncts(condition, otherwise is own)
        term = chosen if otherwise is own else otherwise
    return tuple(found), term


def _conjuncts(condition: Term, outcome: bool) -> list[tuple[Term, bool]]:
    if outcome and condition.name == "arith.andi":
        return [pair for x in condition.operands for pair in _conjuncts(x, True)]
    if outcome and condition.name == "arith.select" and condition.operands[2].data is False:
        return [pair for x in condition.operands[:2] for pair in _conjuncts(x, True)]
    return [(condition, outcome)]


def _order(test: Term, new: Term, own: Term) -> str | None:
    """The predicate, if a test is of the form `new < own`."""
    if test.name == "compare":
        order: str | None = test.data if test.data in _INTEGER_ORDERS.values() else None
    elif test.name in ("arith.cmpf", "arith.cmpi"):
        orders = _FLOAT_ORDERS if test.name == "arith.cmpf" else _INTEGER_ORDERS
        order = orders.get(dict(test.data)["predicate"].value)
    else:
        return None
    if order is not None and test.operands == (own, new):
        return {"g": "l", "l": "g"}[order[0]] + order[1]
    return order if test.operands == (new, own) else None


def recognize(reader: Reader, others: list[Term]) -> Accumulators:
    """The accumulators of a nest. The `others` are its further terms, which must use none."""
    t = reader.t
    updates = {
        own: t.select(reader.is_active, reader.written(Variable(argument)), own)
        for argument, own in reader.accumulators.items()
    }
    found, tainted = Accumulators(dict(updates)), set(updates)
    for term in under([*updates.values(), *others]):
        if not tainted.isdisjoint(term.operands):
            tainted.add(term)
    if not tainted.isdisjoint(others):
        raise NotAWavefront("a cell depends on a number that passes through every cell")
    groups: dict[Conditions, dict[Term, Term]] = {}
    for own, update in updates.items():
        conditions, new = _replacement(update, own)
        if new not in tainted:
            groups.setdefault(conditions, {})[own] = new
        elif len(kinds := _kinds(update, own, tainted)) == 1 and (kind := kinds.pop()):
            found.totals[own], found.starts[own] = kind, generic.neutral(kind, own.element)
        else:
            raise NotAWavefront(_REFUSAL)
    for conditions, members in groups.items():
        found.add_choice(t, conditions, members, tainted)
    return found
