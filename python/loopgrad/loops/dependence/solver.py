"""Deciding that some facts have no solution in the integers.

Equalities are substituted, and inequalities go through Fourier-Motzkin elimination, rounded to
integers at each step. Facts with several cases are split only while a solution remains possible.
The work is bounded, and when it runs out the answer is that there may be a solution.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from loopgrad.loops.dependence.polynomials import (
    Constraint,
    Fact,
    Monomial,
    Polynomial,
    all_of,
    any_of,
    at_least,
    below,
    equal,
    variable,
)

_MOST_SPLITS = 150
_MOST_ROWS = 200

_Row = frozenset[tuple[Monomial, int]]
"""The terms of an inequality, without its constant. A product counts as one more variable."""


def _add_row(rows: dict[_Row, int], terms: dict[Monomial, int], offset: int) -> bool:
    """Keep the tightest of parallel inequalities. Returns False for one that cannot hold."""
    divisor = math.gcd(*terms.values())
    if not divisor:
        return offset >= 0
    row = frozenset((key, n // divisor) for key, n in terms.items() if n)
    rows[row] = min(offset // divisor, rows.get(row, offset // divisor))
    return True


def _contradict(inequalities: Iterable[Polynomial]) -> bool:
    rows: dict[_Row, int] = {}
    for form in inequalities:
        if not _add_row(rows, {key: n for key, n in form.terms.items() if key}, form.offset):
            return True
    while 1 < len(rows) <= _MOST_ROWS:
        signs: dict[Monomial, list[int]] = {}
        for row in rows:
            for key, n in row:
                counts = signs.setdefault(key, [0, 0, 0])
                counts[n > 0] += 1
                counts[2] |= abs(n) > 1
        # Eliminating a variable whose factors are all units loses nothing, so those go first.
        chosen = min(signs, key=lambda key: (signs[key][2], signs[key][0] * signs[key][1], key))
        lower: list[tuple[int, dict[Monomial, int], int]] = []
        upper, old, rows = lower.copy(), rows, {}
        for row, offset in old.items():
            terms = dict(row)
            if factor := terms.pop(chosen, 0):
                (lower if factor > 0 else upper).append((abs(factor), terms, offset))
            else:
                rows[row] = offset
        for m, low, low_offset in lower:
            for n, high, high_offset in upper:
                terms = {key: n * low.get(key, 0) + m * high.get(key, 0) for key in low | high}
                if not _add_row(rows, terms, n * low_offset + m * high_offset):
                    return True
    return False


def _pivot(form: Polynomial, others: Sequence[Polynomial]) -> int | None:
    """A variable to solve an equality for. Products are substituted only to join two equalities."""
    in_products = {x for key in form.terms if len(key) > 1 for x in key}
    for key, n in form.terms.items():
        if len(key) == 1 and abs(n) == 1 and key[0] not in in_products:
            if not in_products or any(key in other.terms for other in others):
                return key[0]
    return None


def _substituted(
    constraints: Sequence[Constraint],
) -> tuple[list[Polynomial], list[Polynomial]] | None:
    """The equalities that cannot be solved, and the inequalities. None if an equality is false."""
    pending = [form for form, is_equality in constraints if is_equality]
    inequalities = [form for form, is_equality in constraints if not is_equality]
    unsolved: list[Polynomial] = []
    while pending:
        form = pending.pop(min(range(len(pending)), key=lambda k: pending[k].degree))
        divisor = math.gcd(*(n for key, n in form.terms.items() if key))
        if form.offset % divisor if divisor else form.offset:
            return None
        if not divisor:
            continue
        form = Polynomial((key, n // divisor) for key, n in form.terms.items())
        if (x := _pivot(form, [*pending, *unsolved])) is None:
            unsolved.append(form)
            continue
        value = variable(x) - form * form.terms[(x,)]
        pending, unsolved = [each.substitute(x, value) for each in (*pending, *unsolved)], []
        inequalities = [each.substitute(x, value) for each in inequalities]
    return unsolved, inequalities


def _products(inequalities: list[Polynomial]) -> list[Polynomial]:
    """Bounds on the products that occur: inequalities, times variables that are not negative."""
    products = {key for form in inequalities for key in form.terms if len(key) > 1}
    factors = [
        variable(x)
        for x in sorted({x for key in products for x in key})
        if _contradict([*inequalities, -variable(x) - 1])
    ]
    useful = [Counter(key) for key in products]
    found: dict[Polynomial, None] = {}
    last = [*inequalities, *factors]
    for _ in range(max(map(len, products), default=1) - 1):
        last = [
            product
            for product in dict.fromkeys(form * x for form in last for x in factors)
            if all(any(Counter(key) <= whole for whole in useful) for key in product.terms)
        ]
        found.update(dict.fromkeys(last))
    return list(found)


def _delinearized(form: Polynomial) -> Fact:
    """The cases of `stride * rows + rest == 0`: both parts vanish, or `rest` spans a stride."""
    (x, _), *_ = Counter(x for key in form.terms if len(key) > 1 for x in key).most_common()
    (rows, rest), stride = form.divide(x), variable(x)
    return any_of(
        all_of(equal(rows, 0), equal(rest, 0)),
        all_of(at_least(stride, 0), at_least(rows, 1), at_least(-rest, stride)),
        all_of(at_least(stride, 0), below(rows, 0), at_least(rest, stride)),
        below(stride, 0),
    )


class _Search:
    def __init__(self) -> None:
        self._splits = _MOST_SPLITS

    def is_possible(
        self, known: list[Constraint], choices: Sequence[Fact], split: frozenset[Polynomial]
    ) -> bool:
        self._splits -= 1
        if self._splits < 0:
            return True
        if (reduced := _substituted(known)) is None:
            return False
        equalities, inequalities = reduced
        inequalities += [*equalities, *(-form for form in equalities)]
        if _contradict(inequalities):
            return False
        if (more := _products(inequalities)) and _contradict([*inequalities, *more]):
            return False
        if not choices:
            form = next((x for x in equalities if x.degree > 1 and x not in split), None)
            if form is None:
                return True
            choices, split = [_delinearized(form)], split | {form}
        return any(self.is_possible([*known, *case], choices[1:], split) for case in choices[0])


def is_possible(facts: Iterable[Fact]) -> bool:
    """False only if the facts certainly cannot all hold. Earlier facts are split first."""
    return _is_possible(tuple(dict.fromkeys(facts)))


@functools.lru_cache(maxsize=256)
def _is_possible(distinct: tuple[Fact, ...]) -> bool:
    """Several passes ask about each loop, and about half of their questions are the same."""
    known = [each for fact in distinct if len(fact) == 1 for each in fact[0]]
    return _Search().is_possible(known, [x for x in distinct if len(x) != 1], frozenset())
