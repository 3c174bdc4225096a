"""Proving that a function is linear, before its derivative at zero is taken for its transpose."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from mlir import ir

from loopgrad.autodiff.careful.nesting import is_careful
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.expander import EXPANSIONS, Expander, lower
from loopgrad.dtypes import F64
from loopgrad.ir import control, functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import linear_solves
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, integers_attr, shape_of
from loopgrad.ops import elementwise, reduce

_Edges = dict[ir.Value, list[ir.Value]]


def _is_additive(op: ir.Operation) -> bool:
    """Whether an op is linear in all its floating-point operands at once, if its regions are."""
    name = op.name
    return traits.is_linear(name) or name in (*control.STRUCTURED, "linalg.generic", "tensor.empty")


def _dependences(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The pairs of values such that the first decides the second, in any way."""
    if op.name in control.STRUCTURED:
        for carry in control.carries(op):
            sources = [*control.controls(op), *(each.operands[k] for each, k in carry.sources)]
            yield from ((x, y) for x in sources for y in carry.targets)
    elif op.name == "linalg.generic":
        block = walk.body(op)
        yield from zip(walk.operands(op), walk.arguments(block), strict=True)
        yield walk.terminator(block).operands[0], op.result
    elif op.name == linear_solves.NAME:  # Its size only steers the rounding.
        solve = linear_solves.parse(op)
        yield from ((x, y) for x in (*solve.right, *solve.params) for y in walk.results(op))
    elif op.name != "tensor.dim":
        yield from ((x, y) for x in walk.operands(op) for y in walk.results(op))


def _spread(
    edges: _Edges,
    starts: Iterable[ir.Value],
    enters: Callable[[ir.Value, set[ir.Value]], bool] = lambda *_: True,
) -> set[ir.Value]:
    """The values reachable from `starts`. `enters(value, found)` says whether to add a value."""
    found = set(pending := list(starts))
    while pending:
        for value in edges[pending.pop()]:
            if value not in found and enters(value, found):
                found.add(value)
                pending.append(value)
    return found


class _Analysis:
    def __init__(self, function: ir.Operation, wrt: Iterable[int]) -> None:
        self.entry = walk.body(function)
        self.code = list(walk.nested(self.entry))
        self.outputs = walk.operands(walk.terminator(self.entry))
        self._later: _Edges = defaultdict(list)
        self._earlier: _Edges = defaultdict(list)
        for x, y in (pair for op in self.code for pair in _dependences(op)):
            self._later[x].append(y)
            self._earlier[y].append(x)
        self._inputs = [self.entry.arguments[k] for k in wrt]
        self.moving = _spread(self._later, self._inputs)

    def _is_linear(self, op: ir.Operation, between: set[ir.Value]) -> bool:
        if op.name == linear_solves.NAME:
            solve = linear_solves.parse(op)
            aux = walk.results(op)[len(solve.right) :]
            return self.moving.isdisjoint(solve.params) and between.isdisjoint(aux)
        if op.name == "arith.mulf":
            return not self.moving.issuperset(walk.operands(op))
        return op.operands[1] not in self.moving if op.name == "arith.divf" else _is_additive(op)

    def first_nonlinear(self) -> ir.Operation | None:
        between = self.moving & _spread(self._earlier, self.outputs)
        found = (op for op in self.code if not between.isdisjoint(walk.results(op)))
        return next((op for op in found if not self._is_linear(op, between)), None)

    def with_offsets(self) -> list[ir.Value]:
        """The results that may not be zero when the inputs are."""

        def is_source(op: ir.Operation) -> bool:
            if op.name == "arith.constant":
                return walk.constant(op.result) != 0
            return not (
                _is_additive(op) or op.name in ("arith.mulf", "arith.divf", linear_solves.NAME)
            )

        def enters(value: ir.Value, found: set[ir.Value]) -> bool:
            if (product := walk.definer(value, "arith.mulf")) is not None:
                return found.issuperset(walk.operands(product))
            if (solve := walk.definer(value, linear_solves.NAME)) is not None:
                return not found.isdisjoint(linear_solves.parse(solve).right)
            quotient = walk.definer(value, "arith.divf")
            return (
                info(value).is_differentiable if quotient is None else quotient.operands[0] in found
            )

        starts = [x for x in walk.arguments(self.entry) if x not in self._inputs]
        starts += [x for op in self.code if is_source(op) for x in walk.results(op)]
        found = _spread(self._later, (x for x in starts if info(x).is_differentiable), enters)
        return [value for value in self.outputs if value in found]


def _check_zero(b: Builder, value: ir.Value) -> None:
    # Zero times an infinite coefficient is NaN, which passes.
    def is_off(x: ir.Value) -> ir.Value:
        return b.compare("gt", b.value("math.absf", [x]), 0)

    off = reduce.reduce(b, "or", elementwise.apply(b, is_off, value), range(len(shape_of(value))))
    problem = "this custom rule is not linear: given a derivative of zero, it does not return zero"
    b.check(b.negate(off), ValueError, problem)


def _skip_at_zero(function: ir.Operation, op: ir.Operation) -> None:
    """Mark a linear solve as a derivative's, so that a zero right side skips the user's solver."""
    if (solve := linear_solves.parse(op)).size is None and not solve.is_direct:
        with Builder(walk.body(function), function.location) as b, b.before(op):
            b.replace(op, solve._replace(size=b.constant(1, F64)).emit(b))


def _opened(expander: Expander, op: ir.Operation) -> ir.Operation:
    """The callee of a diff.linear, whose inputs reach no composites other than linear solves."""
    while True:
        function = expander.prepared_callee(op, budgets=False)
        moving = _Analysis(function, walk.integers(op, "wrt")).moving
        reached = [
            each
            for each in functions.calls(function)
            if each.name in COMPOSITES and not moving.isdisjoint(walk.operands(each))
        ]
        # The rule of a linear function calls that function, so transposing by rules would not end.
        others = [each for each in reached if each.name != linear_solves.NAME]
        if not others:
            for each in reached:
                _skip_at_zero(function, each)
            return function
        for each in others:
            lower(function, each)
        op.attributes["callee"] = functions.symbol(function)


def if_linear(
    near: ir.Operation, function: ir.Operation, wrt: Sequence[int]
) -> ir.Operation | None:
    """A copy of a function that is ready to transpose, or None if it may not be linear in `wrt`.

    A constant term is allowed, and the transpose leaves it out.
    """
    attributes = {"callee": functions.symbol(function), "wrt": integers_attr(wrt)}
    types = functions.result_types(function)
    holder = functions.define(
        near,
        "linear",
        walk.types(walk.body(function).arguments),
        lambda b, given: walk.results(b.op("diff.linear", given, types, attributes)),
    )
    opened = _opened(Expander(functions.module_of(near)), *functions.calls(holder))
    holder.erase()
    return opened if _Analysis(opened, wrt).first_nonlinear() is None else None


def is_strictly_linear(near: ir.Operation, function: ir.Operation, wrt: Sequence[int]) -> bool:
    """Whether a function is linear in `wrt`, with no constant term or custom rule on the way."""
    moving = _Analysis(function, wrt).moving
    for op in functions.calls(function):
        inner = (
            x for each in functions.reachable([functions.callee(op)]) for x in functions.calls(each)
        )
        is_ruled = any(
            x.name in COMPOSITES and not COMPOSITES[x.name].is_exact for x in (op, *inner)
        )
        if is_ruled and not moving.isdisjoint(walk.operands(op)):
            return False
    opened = if_linear(near, function, wrt)
    return opened is not None and not _Analysis(opened, wrt).with_offsets()


def _expand(expander: Expander, op: ir.Operation) -> ir.Operation:
    function = _opened(expander, op)
    analysis = _Analysis(function, walk.integers(op, "wrt"))
    # Careful code tests its derivatives for zeros. The plain compile has proved it linear.
    if not is_careful(op) and (culprit := analysis.first_nonlinear()) is not None:
        raise InvalidIR(
            culprit,
            "this custom rule is not linear in the derivatives that it is given, so it cannot be "
            "transposed",
            "only add them, and multiply them by other values; or use custom_vjp and reverse mode",
        )
    suspects = analysis.with_offsets()
    with Builder(analysis.entry, op.location) as b, b.before(walk.terminator(analysis.entry)):
        b.location = op.location
        for value in suspects:
            _check_zero(b, value)
    return function


EXPANSIONS["diff.linear"] = _expand
