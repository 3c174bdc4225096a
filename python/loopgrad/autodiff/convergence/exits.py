"""Finding the comparisons that end a loop once some quantity is small."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, disguises
from loopgrad.dtypes import BOOL
from loopgrad.ir import control, generic, walk
from loopgrad.ir.types import element_of, info, is_tensor

_LOOSEST = 0.05
"""A constant threshold above this is a level, not a tolerance."""

# arith's predicates, ordered and unordered.
_LESS, _GREATER, _EQUAL, _UNEQUAL = (4, 5, 11, 12), (2, 3, 9, 10), (1, 8), (6, 13)
_EQ, _NE, _GT = 0, 1, 4
_SIGNED = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge

_Exits = Callable[[float], bool]
"""Whether the loop ends if some integer or boolean has a given value."""


class Comparison(NamedTuple):
    """`quantity <= threshold` or `quantity == threshold`, for all elements, as a reason to stop."""

    flag: ir.Operation
    """Gives its outcome as one boolean."""
    stops_if: bool
    """The outcome that means that it holds."""
    quantity: ir.Value
    threshold: ir.Value
    is_equality: bool
    is_sufficient: bool
    """Whether the loop ends when it holds, whatever the other conditions say."""
    rate: float = 0
    """Unless 0, the test is on a logarithm, and the tolerance is `exp(rate * threshold)`."""
    resolution: float = 0
    """The least tolerance, since the test rounds to multiples of this."""


def mask_of(flag: ir.Operation) -> ir.Value | None:
    """The array of booleans, if the flag is its `all` or its `any`, or compares its count."""
    if (reduction := reduction_of(flag)) is None:
        return None
    mask = reduction.operands[0]
    widening = dataflow.formula(mask)
    if widening is not None and widening.name == "arith.extui":
        mask = dataflow.inputs_of(widening)[0]
    return mask if element_of(mask) == BOOL else None


def reduction_of(op: ir.Operation) -> ir.Operation | None:
    """The reduction of one array to a scalar that an op reads."""
    source = walk.definer(op.operands[0]) if len(op.operands) else None
    if source is None:
        return None
    if op.name in ("arith.cmpi", "arith.index_cast"):
        return reduction_of(source)
    is_whole = op.name == "tensor.extract" and len(op.operands) == 1
    if not is_whole or source.name != "linalg.generic" or not generic.reduced_dimensions(source):
        return None
    return source if len(source.operands) == len(walk.body(source).operations) == 2 else None


def constant(value: ir.Value) -> float | None:
    known = walk.constant(value)
    return bool(known) if known is not None and element_of(value) == BOOL else known


def _likelihood(value: ir.Value, exits: _Exits) -> int:
    """1 if a value always ends the loop, -1 if it never does, and else 0."""
    known = [constant(each) for each in dataflow.alternatives(value)]
    outcomes = {0 if each is None else 1 if exits(each) else -1 for each in known}
    return outcomes.pop() if len(outcomes) == 1 else 0


def _tests_finiteness(value: ir.Value) -> bool:
    op = walk.definer(value, "arith.cmpf")
    return op is not None and walk.constant(op.operands[1]) == math.inf


def _compared(value: ir.Value) -> ir.Value:
    """An operand of a comparison as it is known outside a generic, which may have widened it."""
    widening = walk.definer(value, "arith.extf")
    is_in_generic = widening is not None and dataflow.owner_of(value).name == "linalg.generic"
    return dataflow.outside_generic(widening.operands[0] if widening and is_in_generic else value)


def _is_quotient(value: ir.Value, depth: int = 10) -> bool:
    """Whether it may be a norm of `error / (atol + rtol * abs(x))`, with its tolerance inside."""
    op = dataflow.formula(value)
    if op is None or depth == 0 or op.name in ("arith.addf", "arith.subf", *control.STRUCTURED):
        return False
    if op.name == "arith.divf" and (walk.constant(op.operands[1]) or 0) <= _LOOSEST:
        return True
    return any(_is_quotient(x, depth - 1) for x in dataflow.inputs_of(op) if info(x).is_float)


def sides_of(op: ir.Operation, stops_if: bool) -> tuple[ir.Value, ir.Value, bool] | None:
    """The side of an `arith.cmpf` that ends up lower, the other, and whether they must be equal."""
    predicate, (left, right) = op.attributes["predicate"].value, map(_compared, walk.operands(op))
    if any(dataflow.owner_of(x).name == "linalg.generic" for x in (left, right)):
        return None
    if predicate in (_EQUAL if stops_if else _UNEQUAL):
        return (left, right, True) if walk.constant(left) is None else (right, left, True)
    if predicate not in (*_LESS, *_GREATER):
        return None
    return (left, right, False) if (predicate in _LESS) == stops_if else (right, left, False)


def oriented(op: ir.Operation, stops_if: bool) -> tuple[ir.Value, ir.Value, bool] | None:
    """The quantity and the threshold of an `arith.cmpf`, and whether it asks for equality."""
    if (sides := sides_of(op, stops_if)) is None or sides[2]:
        return sides
    quantity, threshold, _ = sides
    known, scale = walk.constant(threshold) or 0, max(dataflow.scaling(quantity)[1], 1)
    is_small = 0 <= known <= _LOOSEST * scale or (known == 1 and _is_quotient(quantity))
    return (quantity, threshold, False) if is_small and walk.constant(quantity) is None else None


def _of_logarithm(op: ir.Operation, stops_if: bool, alone: bool) -> Comparison | None:
    """A test such as `log10(q) < -8`, or `-log10(q) > digits`."""
    if (sides := sides_of(op, stops_if)) is None or sides[2]:
        return None
    for sign, (side, threshold) in (1, sides[:2]), (-1, sides[1::-1]):
        if (found := disguises.logarithm(side)) is not None and sign * found[1] > 0:
            quantity, rate = found
            known = walk.constant(threshold)
            if known is None or rate * known <= math.log(_LOOSEST):
                if dataflow.owner_of(quantity).name != "linalg.generic":
                    return Comparison(op, stops_if, quantity, threshold, False, alone, rate)
    return None


def _unrounded(found: Comparison) -> Comparison:
    sides, resolution = [found.quantity, found.threshold], 0.0
    for number, side in enumerate(sides):
        exact, unit = disguises.rounded(side) or (side, math.inf)
        if unit <= _LOOSEST and dataflow.owner_of(exact).name != "linalg.generic":
            sides[number], resolution = exact, unit
    return found._replace(quantity=sides[0], threshold=sides[1], resolution=resolution)


class _Search:
    """Walks back from a condition, through the logic and the exit codes that it is made of."""

    def __init__(self, following: dict[ir.Value, ir.Value]) -> None:
        self._following = following
        self._seen: set[ir.Value] = set()
        self.met: list[tuple[ir.Operation, bool]] = []
        """Every comparison of floats on the way, with the outcome that leads to the exit."""

    def boolean(self, value: ir.Value, stops_if: bool, alone: bool) -> Iterator[Comparison]:
        return self._visit(value, lambda x: x == stops_if, alone)

    def _visit(self, value: ir.Value, exits: _Exits, alone: bool) -> Iterator[Comparison]:
        if value in self._seen:
            return
        self._seen.add(value)
        if value in self._following:
            yield from self._visit(self._following[value], exits, alone)
        elif (parts := dataflow.choice(value)) is not None:
            condition, *sides = parts
            first, second = (_likelihood(side, exits) for side in sides)
            if first != second:
                yield from self.boolean(condition, first > second, alone and 1 in (first, second))
            yield from self._visit(sides[0], exits, alone and second == 1)
            yield from self._visit(sides[1], exits, alone and first == 1)
        elif element_of(value) == BOOL and (op := dataflow.formula(value)) is not None:
            if exits(True) != exits(False):
                yield from self._logic(op, exits(True), alone)

    def _logic(self, op: ir.Operation, stops_if: bool, alone: bool) -> Iterator[Comparison]:
        operands = dataflow.inputs_of(op)
        if op.name == "arith.cmpf":
            self.met.append((op, stops_if))
            if (found := _of_logarithm(op, stops_if, alone)) is not None:
                yield found
            elif (sides := oriented(op, stops_if)) is not None:
                yield _unrounded(Comparison(op, stops_if, *sides, alone))
        elif op.name in ("arith.andi", "arith.ori"):
            is_either = stops_if == (op.name == "arith.ori") or any(
                map(_tests_finiteness, operands)
            )
            for operand in operands:
                yield from self.boolean(operand, stops_if, alone and is_either)
        elif op.name == "arith.xori" and (known := constant(operands[1])) is not None:
            yield from self.boolean(operands[0], stops_if != known, alone)
        elif op.name == "arith.cmpi" and (code := constant(operands[1])) is not None:
            predicate = op.attributes["predicate"].value
            if (mask := mask_of(op)) is not None:
                if code == 0 and predicate in ((_EQ,) if stops_if else (_NE, _GT)):
                    yield from self._of_all_elements(op, stops_if, mask, False, alone)
            elif predicate < len(_SIGNED):  # An exit code, or a count of calm steps.
                compare = _SIGNED[predicate]
                yield from self._visit(operands[0], lambda x: compare(x, code) == stops_if, alone)
        elif op.name == "tensor.extract" and (mask := mask_of(op)) is not None:
            combiner = walk.ops(walk.body(walk.definer(operands[0])))[0]
            if combiner.name == ("arith.andi" if stops_if else "arith.ori"):
                yield from self._of_all_elements(op, stops_if, mask, stops_if, alone)

    def _of_all_elements(
        self, flag: ir.Operation, stops_if: bool, mask: ir.Value, is_met: bool, alone: bool
    ) -> Iterator[Comparison]:
        for each in self.boolean(mask, is_met, alone):
            if is_tensor(each.quantity):
                yield each._replace(flag=flag, stops_if=stops_if, is_sufficient=alone)


def tolerances(condition: ir.Value, stops_if: bool) -> list[Comparison]:
    """The inequalities that bring a boolean, or each element of a mask, to be `stops_if`."""
    return [each for each in _Search({}).boolean(condition, stops_if, True) if not each.is_equality]


def deciding(
    goes_on: ir.Value, following: dict[ir.Value, ir.Value]
) -> list[tuple[ir.Operation, bool]]:
    """The comparisons of floats that end a loop, tolerances or not, and the outcomes that do."""
    search = _Search(following)
    list(search.boolean(goes_on, False, True))
    return search.met


def comparisons(
    condition: ir.Value, stops_if: bool, following: dict[ir.Value, ir.Value]
) -> list[Comparison]:
    """The comparisons that bring a condition to be `stops_if`.

    `following` has the next value of each loop-carried one, since a flag may be read a step later.
    """
    found = [
        each
        for each in _Search(following).boolean(condition, stops_if, True)
        if each.flag.parent.operation.name != "linalg.generic"
    ]
    # One flag may stand for several, as that of `allclose` does for a tolerance and an equality.
    chosen: dict[ir.Operation, Comparison] = {}
    for each in found:
        if each.flag not in chosen or chosen[each.flag].is_equality:
            chosen[each.flag] = each
    return list(chosen.values())
