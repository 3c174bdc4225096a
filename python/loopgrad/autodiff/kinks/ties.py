"""Giving ties one side in a formula whose kinks cancel.

In `maximum(x, 0) + log1p(exp(-abs(x)))`, the derivatives that `maximum` and `abs` have at 0 belong
to neither side, and do not add up to those of softplus. A copy of such a formula gets selections
that all take the same side. Any other use of the same `abs` keeps the original.

`sign` and `heaviside` take a side too. That changes their value at a tie, so the copy is used only
where the whole formula still has the original's value.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff.activity import Flow
from loopgrad.autodiff.kinks import elements, formulas, roots
from loopgrad.autodiff.kinks.formulas import KINKS, Formula, Smoothing
from loopgrad.autodiff.kinks.reading import Reader, find_steps, step_name, step_operand
from loopgrad.ir import generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import output
from loopgrad.ir.types import shape_of
from loopgrad.ops.elementwise import alike

_FARTHEST = 10  # The most ops between a kink and the place where it cancels.


class _Candidates:
    """Finds the values where kinks may cancel: those that get one by two ways."""

    def __init__(self, entry: ir.Block, active: Set[ir.Value]) -> None:
        self._active, steps = active, find_steps(entry)
        moving = Flow(entry).after(active) if steps else set()
        self.steps = {op for op in steps if step_operand(op) in moving}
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
        if op in self.steps or (name in KINKS and op.result in self._active):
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
    if step := step_name(op):
        return _selection(b, step, [step_operand(op)], is_positive)
    if op.name != "linalg.generic":
        return _selection(b, op.name, walk.operands(op), is_positive)
    work, name = generic.parse(b, op).generic, walk.ops(walk.body(op))[-2].name
    halves = (generic.pin(b, replace(work, init=None), {work.rank: k}) for k in range(2))
    pair = [tensor.cast(b, generic.emit(b, half), shape_of(op.result)) for half in halves]
    return alike(b, lambda *given: _selection(b, name, given, is_positive), *pair)


def _selection(b: Builder, name: str, given: Sequence[ir.Value], is_positive: bool) -> ir.Value:
    x, *other = given
    above = b.compare("ge" if is_positive else "gt", x, other[0] if other else 0)
    if name in formulas.STEPS:
        return b.select(above, b.like(1, x), b.like(-1 if name == "sign" else 0, x))
    if not other:
        return b.select(above, x, b.arith("subf", 0, x))
    (y,) = other
    is_first = above
    if name in formulas.MINIMA:
        is_first = b.compare("lt" if is_positive else "le", x, y)
    unordered = y if name.endswith("numf") else x  # These two ignore a NaN.
    return b.select(b.either(is_first, b.compare("nan", unordered, unordered)), x, y)


def _side_never_left(op: ir.Operation) -> bool | None:
    """The sign of a kink's switch, if that cannot change, as in `maximum(x * x, 0)`."""
    given = [elements.at(x, elements.own_point(op)) for x in walk.operands(op)]
    varying = [k for k, x in enumerate(given) if elements.constant(x) != 0]
    is_fixed = len(varying) == 1 and elements.is_sum_of_squares(given[varying[0]])
    return varying == [0] if is_fixed else None


def _with_nested(op: ir.Operation) -> list[ir.Operation]:
    return [op, *(inner for block in walk.blocks(op) for inner in walk.nested(block))]


def _smooth_copy(b: Builder, value: ir.Value, smoothings: list[Smoothing]) -> ir.Value:
    """A copy of a value's code from its kinks on, in which they are one-sided."""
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
                made = b.clone(op, copies)
            pairs = zip(_with_nested(op), _with_nested(made), strict=True)
            kinks.extend((new, sides[old]) for old, new in pairs if old in sides)
            output.silence(b, made)

    copy(value)
    smooth = copies[value]
    for op, side in sorted(kinks, key=lambda kink: kink[0].name == "linalg.generic"):
        with b.before(op):  # The kinks in a reduction's body have been replaced by now.
            made = _one_sided(b, op, side)
            smooth = made if smooth == op.result else smooth
            b.replace(op, [made])
    return smooth


def _where_equal(b: Builder, smooth: ir.Value, original: ir.Value) -> ir.Value:
    with b.at(ir.InsertionPoint.after(smooth.owner)):
        return alike(b, lambda x, y: b.select(b.compare("eq", x, y), x, y), smooth, original)


class _Rewriter:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._finished: set[ir.Value] = set()
        self.copied: set[ir.Operation | None] = set()
        """The ops of the formulas that were rewritten."""

    def attempt(self, value: ir.Value, summed: Set[ir.Value], *, partly: bool = False) -> None:
        """Have the users of a value take a smooth copy of it, if there is one."""
        if not (uses := walk.uses(value)) or value in self._finished:
            return
        formula = Formula(Reader(summed, self._finished).read(value))
        if not (found := formula.smoothings(partly=partly)):
            return
        self.copied.update(op for x in found for term in x.terms for op in (term.op, *term.through))
        smooth = _smooth_copy(self._b, value, found)
        if any(each.has_steps for each in found):
            smooth = _where_equal(self._b, smooth, value)
            self._finished |= {value, smooth}
        for user, number in uses:
            user.operands[number] = smooth


def has_ties(entry: ir.Block) -> bool:
    return bool(walk.find(entry, *KINKS) or find_steps(entry))


def smooth_ties(function: ir.Operation, active: Set[ir.Value]) -> bool:
    """Rewrite the active formulas whose kinks cancel, and say whether there are any."""
    entry = walk.body(function)
    candidates = _Candidates(entry, active)
    kinks = [op for op in walk.find(entry, *KINKS) if op.result in active]
    fixed = [(op, side) for op in kinks if (side := _side_never_left(op)) is not None]
    has_abs = any(op.name == "math.absf" for op in kinks)
    with Builder(entry, function.location) as b:
        rewriter = _Rewriter(b)
        for value, summed in itertools.product(
            candidates.candidates, (frozenset(), candidates.summed)
        ):
            if not summed or value in summed:
                rewriter.attempt(value, summed)
        # These come last, since they may be a part of a formula that is smooth at every order.
        for value in candidates.candidates if candidates.steps or has_abs else ():
            if walk.definer(value) not in rewriter.copied:
                rewriter.attempt(value, frozenset(), partly=True)
        for op, side in fixed:
            with b.before(op):
                b.replace(op, [_one_sided(b, op, side)])
    return bool(rewriter.copied or fixed)
