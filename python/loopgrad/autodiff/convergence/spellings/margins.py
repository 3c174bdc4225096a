"""Giving an exit test such as `new > old - tol` or `cosine > 1 - tol` a test of the difference too.

No value of such a program stands for the residual. The added test allows twice the margin, which
covers rounding. So it is met whenever the user's is, and changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits
from loopgrad.autodiff.convergence.dataflow import Carried
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import span_of
from loopgrad.ir.types import is_tensor

_WIDEST = 1e-4


class _Margin(NamedTuple):
    """That `excess - base` is at most `width`, if a comparison has the outcome `is_met_if`."""

    excess: ir.Value | float
    base: ir.Value | float
    width: ir.Value | float
    is_met_if: bool


def _shifted(value: ir.Value) -> tuple[ir.Value | float, ir.Value | float, bool] | None:
    """What a value is moved from, by how much, and whether that is upwards."""
    if (known := walk.constant(value)) is not None:
        return (1.0, abs(known - 1), known > 1) if 0 < abs(known - 1) <= _WIDEST else None
    op = walk.definer(value)
    if op is None or op.name not in ("arith.addf", "arith.subf"):
        return None
    origin, width = walk.operands(op)
    if not 0 <= (known := walk.constant(width) or 0) <= _WIDEST:
        return None
    return origin, known or width, op.name == "arith.addf"


def _margin(test: ir.Operation) -> _Margin | None:
    sides = exits.sides_of(test, True)
    if sides is None or sides[2] or is_tensor(sides[0]):
        return None
    lower, higher, _ = sides
    for moved, other in (lower, higher), (higher, lower):
        if (found := _shifted(moved)) is not None:
            origin, width, is_upwards = found
            is_met_if = is_upwards == (moved == higher)
            if walk.constant(other) == 0:  # It is `q - tol < 0`.
                return None if is_upwards else _Margin(origin, 0.0, width, is_met_if)
            excess, base = (other, origin) if is_upwards else (origin, other)
            return _Margin(excess, base, width, is_met_if)
    return None


def _is_tolerance(margin: _Margin, carried: Sequence[Carried]) -> bool:
    """A margin of unknown width must lie between one value and the next, or beside 1."""
    pair = {x for x in margin[:2] if isinstance(x, ir.Value)}
    for each in carried:
        ops = filter(None, map(walk.definer, pair.intersection(dataflow.updates(each))))
        if any(each.current in walk.operands(op) for op in ops):  # A total, such as the time.
            return False
    if isinstance(margin.width, float):
        return True
    is_at_one = any(walk.constant(x) == 1 for x in pair)
    return is_at_one or any(pair <= {x.current, *dataflow.updates(x)} for x in carried)


def _tests(function: ir.Operation) -> list[ir.Operation]:
    """Such tests, and their copies in front of their loops."""
    entry, sources = walk.body(function), set()
    for loop in walk.find(entry, "scf.while"):
        carried = dataflow.carried_values(loop)
        condition = walk.terminator(walk.body(loop)).operands[0]
        for test, stops_if in exits.deciding(condition, {x.current: x.next for x in carried}):
            if (margin := _margin(test)) and margin.is_met_if == stops_if:
                if _is_tolerance(margin, carried):
                    sources.add(span_of(test.location))
    every = walk.find(entry, "arith.cmpf") if sources else []
    return [op for op in every if span_of(op.location) in sources]


def has_margins(function: ir.Operation) -> bool:
    return bool(_tests(function))


def add_tests(function: ir.Operation) -> None:
    found = [(op, margin) for op in _tests(function) if (margin := _margin(op))]
    with Builder(walk.body(function), function.location) as b:
        for test, margin in found:
            users = walk.uses(test.result)
            with b.after(test.result):
                b.location = test.location
                excess, base, width = (
                    b.like(x, test.operands[0]) if isinstance(x, float) else x for x in margin[:3]
                )
                if isinstance(margin.width, float):
                    tol = b.like(2 * margin.width, width)
                else:
                    tol = b.arith("mulf", b.value("math.absf", [width]), 2)
                gap = excess if margin.base == 0 else b.arith("subf", excess, base)
                fails = b.compare("gt", gap, tol)
                if margin.is_met_if:
                    both = b.both(test.result, b.negate(fails))
                else:
                    both = b.either(test.result, fails)
            for user, k in users:
                user.operands[k] = both
