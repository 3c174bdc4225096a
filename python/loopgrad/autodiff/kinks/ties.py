"""Giving ties one side in a formula whose kinks cancel.

In `maximum(x, 0) + log1p(exp(-abs(x)))`, the derivatives that `maximum` and `abs` have at 0 belong
to neither side, and do not add up to those of softplus. A copy of such a formula gets selections
that all take the same side. Any other use of the same `abs` keeps the original.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterator, Set

from mlir import ir

from loopgrad.autodiff.kinks import elements, formulas, roots
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.formulas import KINKS, Formula, Smoothing, Term
from loopgrad.ir import affine, generic, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, is_tensor, shape_of

_FARTHEST = 10  # The most ops between a kink and the place where it cancels.
_MOST_TERMS = 60
_EQUAL = 0  # The predicate `eq`.
_LINEAR = "arith.addf", "arith.subf", "arith.negf", "arith.extf", "arith.truncf"


def _is_repeatable(branch: ir.Operation) -> bool:
    harmless = "scf.if", "scf.yield", "linalg.yield", "cf.assert"
    code = (op for block in walk.blocks(branch) for op in walk.nested(block))
    return all(op.name in harmless or traits.is_pure(op) for op in code)


def _is_modelled(op: ir.Operation) -> bool:
    """Of integer ops, formulas have only logic, and the test for a `return` or a `break`."""
    if op.name == "arith.cmpi":
        return op.attributes["predicate"].value == _EQUAL and walk.constant(op.operands[1]) == 0
    return info(op.result).is_float or element_of(op.result) == "i1"


class _Reader:
    """Reads the formula for one element of a value, breadth first and up to a size."""

    def __init__(self, summed: Set[ir.Value]) -> None:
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
        op = walk.definer(element.value, "tensor.extract")
        if op is None or elements.generic_of(op.result) is not None:
            return elements.earlier(element)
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
            made = Term(constant=walk.constant(value), is_boolean=element_of(value) == "i1")
            self._terms[element, is_linear] = made
            self._pending.append((made, element, is_linear))
        self._terms[element, is_linear].through += through
        return self._terms[element, is_linear]

    def _sum(self, term: Term, op: ir.Operation, point: affine.Access) -> None:
        last = walk.ops(walk.body(op))[-2]
        if last.name != "arith.addf":
            return
        accesses = affine.from_attribute(op.attributes["indexing_maps"]) or ()
        sizes = {
            expr.plain: size or (value, axis)
            for value, access in zip(walk.operands(op), accesses, strict=True)
            for axis, (expr, size) in enumerate(zip(access, shape_of(value), strict=True))
        }
        key = tuple(sizes[d] for d in generic.reduced_dimensions(op))
        inner = (*point, *(self._symbol((key, k)) for k in range(len(key))))
        total = walk.arguments(walk.body(op))[-1]
        summand = self._term(elements.at(last.operands[last.operands[0] == total], inner), False)
        start = self._term(Element(op.operands[-1], point), False)
        term.name, term.operands = "arith.addf", [start, Term("sum", [summand], key=key)]

    def _expand(self, term: Term, element: Element, is_linear: bool) -> None:
        (value, point), op = element, walk.definer(element.value)
        if op is None:
            return
        name = elements.predicate(op) if op.name == "arith.cmpf" else op.name
        if name == "linalg.generic" and is_linear:
            self._sum(term, op, point)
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
        root = self._term(Element(value, point), True)
        while self._pending and len(self._terms) < _MOST_TERMS:
            self._expand(*self._pending.popleft())
        return root


class _Survey:
    """Finds the values where kinks may cancel: those that get one by two ways."""

    def __init__(self, entry: ir.Block, active: Set[ir.Value]) -> None:
        self._active = active
        self._kinks: dict[ir.Value, int] = {}
        """How many ops each value is from the nearest kink, if that is near."""
        self._decided: set[ir.Value] = set()
        """The values that a comparison decides."""
        self.summed: set[ir.Value] = set()
        """The values that are computed from a sum of kinks."""
        self.candidates = list(dict.fromkeys(self._visit(entry)))

    def _follow(self, given: list[ir.Value], result: ir.Value, steps: int) -> bool:
        """Hand on what is known of an op's operands. Returns whether kinks may cancel in it."""
        distances = [self._kinks[x] + steps for x in given if x in self._kinks]
        if distances and min(distances) <= _FARTHEST:
            self._kinks[result] = min(distances)
        for each in self._decided, self.summed:
            if not each.isdisjoint(given):
                each.add(result)
        return bool(distances) and sum(x in self._kinks or x in self._decided for x in given) > 1

    def _scalar(self, op: ir.Operation) -> bool:
        name, given = op.name, walk.operands(op)
        meets = self._follow(given, op.result, 1)
        if name in KINKS and op.result in self._active:
            self._kinks[op.result] = 0
        elif name == "arith.cmpf":
            self._decided.add(op.result)
        return meets or (name in (*roots.EVEN, "math.powf") and given[0] in self._kinks)

    def _generic(self, op: ir.Operation) -> bool:
        block = walk.body(op)
        *code, end = walk.ops(block)
        for operand, argument in zip(walk.operands(op), walk.arguments(block), strict=True):
            self._follow([operand], argument, 0)
        meetings = [self._scalar(inner) for inner in code]
        self._follow([end.operands[0]], op.result, 0)
        if generic.reduced_dimensions(op) and op.result in self._kinks:
            self.summed.add(op.result)
        return any(meetings)

    def _visit(self, block: ir.Block) -> Iterator[ir.Value]:
        for op in walk.ops(block):
            name, meeting = op.name, []
            if name == "linalg.generic":
                meeting = [op.result] if self._generic(op) else []
            elif traits.is_arithmetic(name) and len(op.results) == 1:
                meeting = [op.result] if self._scalar(op) else []
            elif name in ("tensor.extract", "tensor.extract_slice", "tensor.cast"):
                self._follow([op.operands[0]], op.result, 0)
            else:
                for inner in walk.blocks(op):
                    yield from self._visit(inner)
            if name == "scf.if":
                ends = list(map(walk.terminator, walk.blocks(op)))
                meeting = [
                    result
                    for k, result in enumerate(walk.results(op))
                    if self._follow([op.operands[0], *(x.operands[k] for x in ends)], result, 1)
                ]
            yield from (value for value in meeting if value in self._active)


def _one_sided(b: Builder, op: ir.Operation, is_positive: bool) -> ir.Value:
    """A kink as a selection. `is_positive` is the sign that its switch has at a tie."""
    x, *other = walk.operands(op)
    above = b.compare("ge" if is_positive else "gt", x, other[0] if other else 0)
    if not other:
        return b.select(above, x, b.arith("subf", 0, x))
    (y,) = other
    is_first = above
    if op.name in formulas.MINIMA:
        is_first = b.compare("lt" if is_positive else "le", x, y)
    unordered = y if op.name.endswith("numf") else x  # These two ignore a NaN.
    return b.select(b.either(is_first, b.compare("nan", unordered, unordered)), x, y)


def _side_never_left(op: ir.Operation) -> bool | None:
    """The sign of a kink's switch, if that cannot change, as in `maximum(x * x, 0)`."""
    given = [elements.at(x, elements.own_point(op)) for x in walk.operands(op)]
    varying = [k for k, x in enumerate(given) if elements.constant(x) != 0]
    is_fixed = len(varying) == 1 and elements.is_sum_of_squares(given[varying[0]])
    return varying == [0] if is_fixed else None


def _with_nested(op: ir.Operation) -> list[ir.Operation]:
    return [op, *(inner for block in walk.blocks(op) for inner in walk.nested(block))]


def _rewrite(b: Builder, value: ir.Value, smoothings: list[Smoothing]) -> None:
    """Replace a value by a copy of the code from its kinks on, in which they are one-sided."""
    sides = {op: side for each in smoothings for op, side in each.sides.items()}
    terms = (term for each in smoothings for term in each.terms)
    held = {op: None for term in terms for op in (term.op, *term.through) if op is not None}
    outermost = [op for op in held if held.keys().isdisjoint(walk.enclosing(op))]
    reads = {op: walk.reads(op) for op in outermost}
    copies: dict[ir.Value, ir.Value] = {}
    kinks: list[tuple[ir.Operation, bool]] = []

    def copy(result: ir.Value) -> None:
        op = walk.definer(result)
        if op in reads and result not in copies:
            for each in reads[op]:
                copy(each)
            with b.at(ir.InsertionPoint.after(op)):
                pairs = zip(_with_nested(op), _with_nested(b.clone(op, copies)), strict=True)
            kinks.extend((new, sides[old]) for old, new in pairs if old in sides)

    copy(value)
    value.replace_all_uses_with(copies[value])
    for op, side in kinks:
        with b.before(op):
            b.replace(op, [_one_sided(b, op, side)])


def smooth_ties(function: ir.Operation, active: Set[ir.Value]) -> bool:
    """Rewrite the active formulas whose kinks cancel, and say whether there are any."""
    entry, changed = walk.body(function), False
    survey = _Survey(entry, active)
    kinks = [op for op in walk.find(entry, *KINKS) if op.result in active]
    fixed = [(op, side) for op in kinks if (side := _side_never_left(op)) is not None]
    with Builder(entry, function.location) as b:
        for value, summed in itertools.product(survey.candidates, (frozenset(), survey.summed)):
            if walk.uses(value) and (not summed or value in summed):
                if found := Formula(_Reader(summed).read(value)).smoothings():
                    _rewrite(b, value, found)
                    changed = True
        for op, side in fixed:
            with b.before(op):
                b.replace(op, [_one_sided(b, op, side)])
    return changed or bool(fixed)
