"""One step of a repetition, whether that is a loop, unrolled code or a recursion."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, unrolled
from loopgrad.autodiff.convergence.dataflow import Decisions
from loopgrad.ir import control, walk
from loopgrad.ir.diff import recursion
from loopgrad.ir.passes import span_of
from loopgrad.ir.types import info

FEWEST = 8
"""A repetition with fewer steps than this is of no interest."""
_FEWEST_ALIKE = FEWEST - 3
"""Of the code between the copies of a test, the first and the last may have been simplified."""


class Variable(NamedTuple):
    """A float that one step hands to the next."""

    current: ir.Value
    following: dict[ir.Value, Decisions]
    """What it may be in the next step, with the decisions that lead to each."""

    @property
    def updates(self) -> list[ir.Value]:
        return [x for x in self.following if x != self.current]


class Step(NamedTuple):
    place: ir.Operation
    """A loop, a recursive function, or an op that only `FEWEST` unrolled steps reach."""
    code: list[ir.Operation]
    variables: list[Variable]

    @property
    def counters(self) -> list[ir.Value]:
        """The integers that it is given. Unrolled steps have constants for those."""
        if self.place.name not in (*control.LOOPS, "func.func"):
            return []
        return [x for x in walk.arguments(walk.body(self.place)) if not info(x).is_float]


def of_loop(loop: ir.Operation) -> Step:
    floats = (each for each in dataflow.carried_values(loop) if info(each.current).is_float)
    variables = [Variable(each.current, dataflow.alternatives(each.next)) for each in floats]
    return Step(loop, list(walk.nested(walk.body(loop))), variables)


def _by_source(code: Sequence[ir.Operation]) -> dict[Hashable, ir.Operation]:
    """Each op, by what it shares with its copies in other steps."""
    counts: Counter[Hashable] = Counter()
    found: dict[Hashable, ir.Operation] = {}
    for op in code:
        if op.name != "arith.constant":
            counts[source := (op.name, span_of(op.location))] += 1
            found[source, counts[source]] = op
    return found


def _handed_on(one: Sequence[ir.Operation], following: Sequence[ir.Operation]) -> list[Variable]:
    """Where a step's op reads an earlier value, its next copy reads what has become of that."""
    own, later = set(one), _by_source(following)
    pairs = {
        old: new
        for source, op in _by_source(one).items()
        for old, new in zip(walk.operands(op), walk.operands(later[source]), strict=False)
        if old != new and info(old).is_float and walk.definer(dataflow.holder(old)) not in own
    }
    return [Variable(old, dataflow.alternatives(new, set(pairs))) for old, new in pairs.items()]


def _unrolled(function: ir.Operation) -> Iterator[Step]:
    """A step from each run of like code that begins with the copies of a comparison."""
    entry = walk.body(function)
    if len(flags := walk.find(entry, "arith.cmpf")) < FEWEST:
        return
    if not (groups := [each for each in unrolled.copies(flags) if len(each) >= FEWEST]):
        return
    code = list(walk.nested(entry))
    numbers = {op: k for k, op in enumerate(code)}
    for group in groups:
        cuts = [walk.definer(dataflow.holder(flag.result)) for flag in group]
        parts = [code[numbers[x] : numbers[y]] for x, y in itertools.pairwise(cuts)]
        sources = [_by_source(part).keys() for part in parts]
        runs = itertools.groupby(range(len(parts)), sources.__getitem__)
        for run in (list(run) for _, run in runs):
            last = max(run[0] + FEWEST - 2, FEWEST - 1)
            if len(run) >= _FEWEST_ALIKE and last < len(cuts):
                one, following = parts[run[2]], parts[run[3]]
                yield Step(cuts[last], one, _handed_on(one, following))


def _decisions(op: ir.Operation) -> Decisions:
    """Those of the branches that lead to an op."""
    return frozenset(
        (outer.operands[0], inner.block == walk.body(outer))
        for inner, outer in itertools.pairwise([op, *walk.enclosing(op)])
        if outer.name == "scf.if"
    )


def _recursive(function: ir.Operation) -> Iterator[Step]:
    """A function that calls itself at most once on each path."""
    entry = walk.body(function)
    calls = recursion.self_calls(function)
    paths = list(map(_decisions, calls))
    if not calls or not all(
        any((condition, not side) in other for condition, side in one)
        for one, other in itertools.combinations(paths, 2)
    ):
        return
    variables, common = [], Decisions.intersection(*paths)
    for k, argument in enumerate(walk.arguments(entry)):
        following: dict[ir.Value, Decisions] = {}
        for op, path in zip(calls, paths, strict=True):
            for value, more in dataflow.alternatives(op.operands[k]).items():
                following[value] = following.get(value, Decisions()) | (path - common) | more
        if info(argument).is_float and set(following) != {argument}:
            variables.append(Variable(argument, following))
    yield Step(function, list(walk.nested(entry)), variables)


def comparing(function: ir.Operation) -> Iterator[Step]:
    """The steps in a function that compare floats."""
    if walk.find(entry := walk.body(function), "arith.cmpf"):
        loops = walk.find(entry, *control.LOOPS)
        yield from (of_loop(op) for op in loops if walk.find(walk.body(op), "arith.cmpf"))
        yield from _unrolled(function)
        yield from _recursive(function)
