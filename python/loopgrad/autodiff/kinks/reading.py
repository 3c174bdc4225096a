"""Reading the formula for one element of a value from the ops that compute it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff.kinks import elements, formulas
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.formulas import KINKS, Term
from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, generic, traits, walk
from loopgrad.ir.diff.foreign import is_output
from loopgrad.ir.types import element_of, info, is_tensor, shape_of

_MOST_TERMS = 60
_EQUAL = 0  # The predicate `eq`.
_LINEAR = "arith.addf", "arith.subf", "arith.negf", "arith.extf", "arith.truncf"


def _is_repeatable(branch: ir.Operation) -> bool:
    harmless = "scf.if", "scf.yield", "linalg.yield", *traits.CHECKS
    code = (op for block in walk.blocks(branch) for op in walk.nested(block))
    return all(op.name in harmless or traits.is_effect_free(op) or is_output(op) for op in code)


def _is_modelled(op: ir.Operation) -> bool:
    """Of integer ops, formulas have only logic, and the test for a `return` or a `break`."""
    if op.name == "arith.cmpi":
        return op.attributes["predicate"].value == _EQUAL and walk.constant(op.operands[1]) == 0
    return info(op.result).is_float or element_of(op.result) == BOOL


def step_name(op: ir.Operation) -> str | None:
    """Which of `formulas.STEPS` a scalar op completes."""
    if op.name != "arith.select":
        return None
    found = elements.step(Element(op.result, elements.own_point(op)))
    return None if found is None else found[0]


def find_steps(entry: ir.Block) -> list[ir.Operation]:
    return [*filter(step_name, walk.find(entry, "arith.select"))]


def step_operand(op: ir.Operation) -> ir.Value:
    return op.operands[0].owner.operands[0]


def _is_extremum_of_two(op: ir.Operation) -> bool:
    """Whether a generic is a `max` or a `min` along one axis of length 2, with no `initial`."""
    reduced, combiner = generic.reduced_dimensions(op), walk.ops(walk.body(op))[-2:][0]
    if len(reduced) != 1 or combiner.name not in KINKS or _extents(op).get(reduced[0]) != 2:
        return False
    start = elements.constant(Element(op.operands[-1], affine.identity(reduced[0])))
    return start == (-math.inf if combiner.name in formulas.MAXIMA else math.inf)


def _extents(op: ir.Operation) -> dict[int | None, object]:
    """For each dimension of a generic: a number, or a tensor and an axis that have its extent."""
    accesses = affine.from_attribute(op.attributes["indexing_maps"]) or ()
    return {
        expr.plain: size or (value, axis)
        for value, access in zip(walk.operands(op), accesses, strict=True)
        for axis, (expr, size) in enumerate(zip(access, shape_of(value), strict=True))
    }


def _reduced_term(op: ir.Operation) -> ir.Value:
    """What the body of a reduction combines with the total."""
    last, total = walk.ops(walk.body(op))[-2], walk.arguments(walk.body(op))[-1]
    return last.operands[last.operands[0] == total]


class Reader:
    """Reads the formula for one element of a value, breadth first and up to a size."""

    def __init__(self, summed: Set[ir.Value], finished: Set[ir.Value]) -> None:
        self._finished = finished
        """The values that are smooth already, and are taken as unknowns."""
        self._summed = summed
        """The sums to look into. They can be only added up and scaled."""
        self._terms: dict[tuple[Element, bool], Term] = {}
        self._pending: deque[tuple[Term, Element, bool]] = deque()
        self._symbols: dict[object, int] = {}

    def _symbol(self, key: object) -> affine.Expr:
        """An index that is no dimension of the value."""
        known = walk.constant(key) if isinstance(key, ir.Value) else None
        if known is not None:
            return affine.Expr((), int(known))
        return affine.dim(self._symbols.setdefault(key, -1 - len(self._symbols)))

    def _earlier(self, element: Element) -> Element | None:
        if element.value in self._finished:
            return None
        op = walk.definer(element.value, "tensor.extract")
        if op is None or elements.generic_of(op.result) is not None:
            return elements.earlier(element) or elements.before_insertion(element)
        source, *indices = walk.operands(op)
        return Element(source, tuple(map(self._symbol, indices)))

    def _term(self, element: Element, is_linear: bool) -> Term:
        through = []
        while (before := self._earlier(element)) is not None:
            through.append(element.value.owner.operation)
            element = before
        is_linear = is_linear and element.value in self._summed
        if (element, is_linear) not in self._terms:
            value = element.value
            made = Term(constant=walk.constant(value), is_boolean=element_of(value) == BOOL)
            made.element = element
            self._terms[element, is_linear] = made
            self._pending.append((made, element, is_linear))
        self._terms[element, is_linear].through += through
        return self._terms[element, is_linear]

    def _sum(self, term: Term, op: ir.Operation, point: affine.Access) -> None:
        last = walk.ops(walk.body(op))[-2]
        if last.name != "arith.addf":
            return
        key = tuple(_extents(op)[d] for d in generic.reduced_dimensions(op))
        inner = (*point, *(self._symbol((key, k)) for k in range(len(key))))
        summand = self._term(elements.at(_reduced_term(op), inner), False)
        start = self._term(Element(op.operands[-1], point), False)
        term.name, term.operands = "arith.addf", [start, Term("sum", [summand], key=key)]

    def _expand(self, term: Term, element: Element, is_linear: bool) -> None:
        (value, point), op = element, walk.definer(element.value)
        if op is None or value in self._finished:
            return
        name = elements.predicate(op) if op.name == "arith.cmpf" else op.name
        if name == "linalg.generic" and _is_extremum_of_two(op):
            pair = (elements.at(_reduced_term(op), (*point, affine.Expr((), k))) for k in range(2))
            term.name = walk.ops(walk.body(op))[-2].name
            term.operands = [self._term(x, False) for x in pair]
        elif name == "linalg.generic" and is_linear:
            self._sum(term, op, point)
        elif step := step_name(op):
            term.name = step
            term.operands = [self._term(elements.at(step_operand(op), point), False)]
        elif name == "scf.if" and _is_repeatable(op):
            ends = (walk.terminator(block) for block in walk.blocks(op))
            sides = [Element(end.operands[value.result_number], point) for end in ends]
            given = [Element(op.operands[0]), *sides]
            term.name, term.operands = "arith.select", [self._term(x, False) for x in given]
        elif name == "nan" or (name == "eq" and walk.constant(op.operands[1]) == math.inf):
            term.constant = False  # Only finite numbers have derivatives.
        elif name in (*formulas.ANALYTIC, *KINKS, *formulas.ORDERINGS) and _is_modelled(op):
            given = [elements.at(x, point) for x in walk.operands(op)]
            sums = [x.value in self._summed for x in given]
            is_scaled = name in ("arith.mulf", "arith.divf") and sums.count(True) == 1
            is_scaled = is_scaled and (name == "arith.mulf" or sums[0])
            is_linear = is_linear and (name in _LINEAR or is_scaled)
            term.name, term.operands = name, [self._term(x, is_linear) for x in given]
        term.op = op

    def read(self, value: ir.Value) -> Term:
        point = affine.without_units(shape_of(value)) if is_tensor(value) else ()
        return self._read([Element(value, point)])[0]

    def _read(self, starts: Sequence[Element]) -> list[Term]:
        found = [self._term(element, True) for element in starts]
        while self._pending and len(self._terms) < _MOST_TERMS:
            self._expand(*self._pending.popleft())
        return found

    @classmethod
    def read_together(cls, starts: Sequence[Element]) -> list[Term]:
        """Several formulas over the same unknowns. A sum that is a whole formula is looked into."""
        reader = cls(summed := set(), frozenset())
        for element in starts:
            while (before := reader._earlier(element)) is not None:
                element = before
            summed.add(element.value)
        return reader._read(starts)
