"""Finding absolute values and square roots, and the places where they are squared."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from typing import NamedTuple, TypeAlias

from mlir import ir

from loopgrad.autodiff.activity import Flow, flows
from loopgrad.autodiff.kinks import elements
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.ir import control, generic, traits, walk
from loopgrad.ir.types import is_tensor

SCALING = {
    "arith.mulf": (0, 1),
    **dict.fromkeys(("arith.divf", "arith.negf", "arith.extf", "arith.truncf"), (0,)),
}
"""For each op, the operands that are factors of its result."""
EVEN = "math.cos", "math.cosh"
SIGNING = "math.absf", "math.copysign"
"""The ops that change only the sign of their first operand."""
_PASSED_ON = {
    **SCALING,
    **dict.fromkeys(traits.EXTREMA, (0, 1)),
    **dict.fromkeys(SIGNING, (0,)),
    "arith.select": (1, 2),
}
_ULP = 2e-7  # Allows for an exponent such as 1 / 3 in float32.
_DEEPEST = 5  # How many ops back a factor is looked for.


class Product(NamedTuple):
    """An op of `SCALING`, with the products that its operands are in turn."""

    op: ir.Operation
    parts: list[Factor]


Factor: TypeAlias = "Product | Element"


def leaves(factor: Factor, *, divisors: bool) -> Iterator[Element]:
    if isinstance(factor, Element):
        yield factor
        return
    for number, part in enumerate(factor.parts):
        if divisors or number in SCALING[factor.op.name]:
            yield from leaves(part, divisors=divisors)


def _is_readable(element: Element, user: ir.Operation) -> bool:
    return elements.generic_of(element.value) is None or walk.block_of(element.value) == user.block


def _factor(element: Element, user: ir.Operation, depth: int) -> Factor:
    """An element as a product of others that the op `user` can read."""
    value, point = elements.origin(element)
    op = walk.definer(value)
    if depth and op is not None and op.name in SCALING and not is_tensor(value):
        parts = [
            _factor(elements.at(x, point), user, depth - 1 if k in SCALING[op.name] else 0)
            for k, x in enumerate(walk.operands(op))
        ]
        found = Product(op, parts)
        if all(_is_readable(leaf, user) for leaf in leaves(found, divisors=True)):
            return found
    while (before := elements.earlier(element)) is not None and _is_readable(before, user):
        element = before
    return element


def _guarded(select: Element, name: str) -> list[Element]:
    """The operands of the op `name` in `where(q == 0, 0, name(q, ...))`, or none.

    That is how `ops.scalar.safe_root` writes a root. The root's operand may have the same guard,
    and `q > 0` will do for a sum of squares.
    """
    if not (parts := elements.operands(select, "arith.select")):
        return []
    condition, *sides = parts
    compared = elements.operands(condition, "arith.cmpf")
    if not compared or elements.constant(compared[1]) != 0:
        return []
    test, q = elements.predicate(elements.origin(condition).value.owner.operation), compared[0]
    if test not in ("eq", "ne") and not (test in ("le", "gt") and elements.is_sum_of_squares(q)):
        return []
    nonzero = int(test in ("eq", "le"))
    inner = elements.operands(sides[nonzero], name)
    if not inner or elements.constant(sides[1 - nonzero]) != 0:
        return []
    guard = elements.operands(inner[0], "arith.select")
    if guard and elements.origin(guard[0]) == elements.origin(condition):
        inner = [guard[1 + nonzero], *inner[1:]]
    return [q, *inner[1:]] if elements.origin(inner[0]) == elements.origin(q) else []


def _radicand(op: ir.Operation) -> Element | None:
    """What an op's result is the square root of, if that may be zero."""
    point = elements.own_point(op)
    if op.name == "arith.select":
        found = _guarded(Element(op.result, point), "math.sqrt")
        return found[0] if found and _is_readable(found[0], op) else None
    q, *exponent = (elements.at(x, point) for x in walk.operands(op))
    is_shifted = any((elements.constant(x) or 0) > 0 for x in elements.operands(q, "arith.addf"))
    return None if is_shifted or (exponent and elements.constant(exponent[0]) != 0.5) else q


def _passes(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The pairs of values such that the second is the first, or a multiple of it."""
    name = op.name
    if name == "linalg.generic" and generic.reduced_dimensions(op):
        yield from zip(walk.operands(op)[:-1], walk.arguments(walk.body(op)), strict=False)
    elif name in _PASSED_ON:
        yield from ((op.operands[k], op.result) for k in _PASSED_ON[name])
    elif name in ("arith.addf", "arith.subf") and 0 in map(walk.constant, walk.operands(op)):
        yield from ((x, op.result) for x in walk.operands(op))
    elif name in (*control.STRUCTURED, "linalg.generic") or name.startswith("tensor."):
        yield from flows(op)


def _shifts(differences: Iterable[ir.Operation], rooted: Set[ir.Value]) -> dict[ir.Value, int]:
    found = {}
    for op in differences:
        given = [elements.at(x, elements.own_point(op)) for x in walk.operands(op)]
        is_root = [x in rooted for x in walk.operands(op)]
        if is_root.count(True) == 1 and elements.constant(given[is_root.index(False)]) is None:
            found[op.result] = is_root.index(True)
    return found


def _undone_root(op: ir.Operation) -> tuple[Element, int] | None:
    """The `q` and the whole number `a * b` in `(q ** a) ** b`, for `a` between 0 and 1."""
    base, outer = (elements.at(x, elements.own_point(op)) for x in walk.operands(op))
    inner = elements.operands(base, "math.powf") or _guarded(base, "math.powf")
    if not inner or not _is_readable(inner[0], op):
        return None
    fraction = elements.constant(inner[1]) or 0
    total = fraction * (elements.constant(outer) or 0)
    if not (0 < fraction < 1 and fraction != 0.5 and 0.5 < total < math.inf):
        return None
    return (inner[0], round(total)) if math.isclose(total, round(total), rel_tol=_ULP) else None


def _higher_root(op: ir.Operation) -> tuple[int, Element] | None:
    """The degree and the radicand, if an op's result is a root of a whole degree above 2."""
    result = Element(op.result, elements.own_point(op))
    given = elements.operands(result, "math.powf") or _guarded(result, "math.powf")
    if not given or not 0 < (exponent := elements.constant(given[1]) or 0) < 0.5:
        return None
    degree = round(1 / exponent)
    return (degree, given[0]) if math.isclose(degree * exponent, 1, rel_tol=_ULP) else None


def higher_roots(entry: ir.Block, active: Set[ir.Value]) -> dict[ir.Value, tuple[int, Element]]:
    ops = (op for op in walk.find(entry, "math.powf", "arith.select") if op.result in active)
    return {op.result: found for op in ops if (found := _higher_root(op))}


def has_roots(entry: ir.Block, *, guarded: bool = True) -> bool:
    """A quick test for a root that may be zero. Without `guarded`, its slope must be infinite."""
    return any(
        (_radicand(op) is not None or _higher_root(op) is not None)
        and (guarded or any(user.name != "arith.select" for user, _ in walk.uses(op.result)))
        for op in walk.find(entry, "math.sqrt", "math.powf")
    )


class Roots:
    """The roots in a function, where they go, and the ops that square them.

    `received` are the roots that checkpoints give, and `returned` those that a caller squares.
    """

    def __init__(
        self,
        entry: ir.Block,
        active: Set[ir.Value],
        received: Collection[ir.Value] = (),
        returned: Collection[ir.Value] = (),
    ) -> None:
        def find(*names: str) -> list[ir.Operation]:
            return [op for op in walk.find(entry, *names) if op.result in active]

        found = (
            (op.result, _radicand(op)) for op in find("math.sqrt", "math.powf", "arith.select")
        )
        self.radicands = {root: q for root, q in found if q is not None}
        self.squares: dict[ir.Value, Factor] = {}
        """For a product, its factors. For a power or an even function, its argument."""
        self.needed: set[ir.Value] = set()
        """The values by which a root gets to a square."""
        self.exponents: dict[ir.Value, int] = {}
        """For a power that undoes a higher root: what is left for the radicand, in `squares`."""
        for op in find("math.powf"):
            if undone := _undone_root(op):
                self.squares[op.result], self.exponents[op.result] = undone
        self.rooted: set[ir.Value] = set()
        """The values that may be a root, or a multiple of one."""
        self.rounded: set[ir.Value] = set()
        """The roots whose square differs from its replacement by rounding, unlike that of `abs`."""
        starts = [*self.radicands, *received, *(op.result for op in find(*SIGNING))]
        if not starts:
            return
        flow = Flow(entry, lambda op: (x for x in _passes(op) if x[1] not in self.radicands))
        self._angles = flow.after([*self.radicands, *received])
        self.shifts = _shifts(find("arith.subf"), flow.after(starts))
        """For a difference between a root and a run-time value, which operand is the root."""
        for difference, number in self.shifts.items():
            flow.connect(difference.owner.operands[number], difference)
        self.rooted = flow.after(starts)
        self.rounded = flow.after(self._angles)
        squared = list(returned)
        for op in find("arith.mulf", "math.powf", *EVEN):
            if op.result not in self.exponents and (factor := self._squared_by(op)) is not None:
                self.squares[op.result] = factor
                squared += [leaf.value for leaf in leaves(factor, divisors=False)]
        self.needed = self.rooted & flow.before(squared)

    def unclamped(self, op: ir.Operation) -> int | None:
        """The operand that an op always gives, if it is `maximum(root, 0)`."""
        given = [elements.at(x, elements.own_point(op)) for x in walk.operands(op)]
        for number, (one, other) in enumerate((given, given[::-1])):
            is_root = elements.origin(one).value in self.radicands or elements.operands(
                one, "math.absf"
            )
            if op.name.startswith("arith.max") and is_root and elements.constant(other) == 0:
                return number
        return None

    def _squared_by(self, op: ir.Operation) -> Factor | None:
        point, given = elements.own_point(op), walk.operands(op)
        if op.name == "arith.mulf":
            if not self.rooted.issuperset(given):
                return None
            product = _factor(Element(op.result, point), op, _DEEPEST)
            counts = Counter(x for x in leaves(product, divisors=False) if x.value in self.rooted)
            return product if max(counts.values(), default=0) > 1 else None
        if given[0] not in (self._angles if op.name in EVEN else self.rooted):
            return None
        exponent = elements.constant(elements.at(given[1], point)) if given[1:] else None
        is_even = exponent is None or (exponent > 0 and exponent % 2 == 0)
        return elements.at(given[0], point) if is_even else None
