"""Activity analysis: the values that depend on the chosen inputs, and affect the chosen outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import TypeAlias

from mlir import ir

from loopgrad.autodiff import dispatch
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.rules import RULES
from loopgrad.ir import control, traits, walk
from loopgrad.ir.diff import foreign
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info

_Graph = dict[ir.Value, list[ir.Value]]
_Pair = tuple[ir.Value, ir.Value]
_Edges = Callable[[ir.Operation], Iterable[_Pair]]
_Code: TypeAlias = ir.Block | Sequence[ir.Operation]
"""A block, or a list of ops that includes the nested ones."""


def flows(op: ir.Operation) -> Iterator[_Pair]:
    """The pairs of values such that the second depends differentiably on the first."""
    name = op.name
    if name in control.STRUCTURED:
        for carry in control.carries(op):
            yield from ((s.operands[k], t) for s, k in carry.sources for t in carry.targets)
    elif name == "linalg.generic":
        block = walk.body(op)
        yield from zip(walk.operands(op), walk.arguments(block), strict=True)
        yield walk.terminator(block).operands[0], op.result
    elif name in RULES:
        for operand, rule in zip(walk.operands(op), RULES[name], strict=True):
            if rule is not None:
                yield operand, op.result
    elif name in COMPOSITES:
        yield from COMPOSITES[name].flows(op)
    elif traits.of(name).derivative is not traits.Derivative.ZERO:
        yield from ((x, y) for y in walk.results(op) for x in walk.reads(op))


class Graph:
    """A dependence relation between values."""

    def __init__(self, pairs: Iterable[_Pair] = ()) -> None:
        self._later: _Graph = defaultdict(list)
        self._earlier: _Graph = defaultdict(list)
        for x, y in pairs:
            self.connect(x, y)

    def connect(self, x: ir.Value, y: ir.Value) -> None:
        self._later[x].append(y)
        self._earlier[y].append(x)

    def after(
        self, values: Iterable[ir.Value], stops: Set[ir.Value] = frozenset()
    ) -> set[ir.Value]:
        """These values and those that depend on them, other than through one of `stops`."""
        return _reached(self._later, values, stops)

    def before(
        self, values: Iterable[ir.Value], stops: Set[ir.Value] = frozenset()
    ) -> set[ir.Value]:
        """These values and those that they depend on, other than through one of `stops`."""
        return _reached(self._earlier, values, stops)


def _reached(graph: _Graph, starts: Iterable[ir.Value], stops: Set[ir.Value]) -> set[ir.Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        source = pending.pop()
        for value in () if stops and source in stops else graph.get(source, ()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found


def _listed(code: _Code) -> Sequence[ir.Operation]:
    return list(walk.nested(code)) if isinstance(code, ir.Block) else code


class Flow(Graph):
    """Where tangents flow. For the body of a loop, that is within one iteration.

    `edges` gives the pairs of values that an op connects, to follow only some kinds of change.
    """

    def __init__(self, code: _Code, edges: _Edges = flows) -> None:
        self.code = _listed(code)
        super().__init__(pair for op in self.code for pair in edges(op))

    def connect(self, x: ir.Value, y: ir.Value) -> None:
        source, target = info(x), info(y)
        if source.is_differentiable and target.is_differentiable:
            super().connect(x, y)
            # Pushes and pops must stay paired, so a tape is active all along or not at all.
            if source.kind == target.kind == "tape":
                super().connect(y, x)


def data_graph(code: _Code, *, conditions: bool) -> Graph:
    """Where values of any type flow. With `conditions`, also through comparisons and branches."""

    def pairs(op: ir.Operation) -> Iterator[_Pair]:
        if op.name in control.STRUCTURED:
            yield from flows(op)
            if conditions:
                yield from ((x, y) for x in control.controls(op) for y in walk.results(op))
        elif op.name == "linalg.generic":
            yield from flows(op)
        elif op.name != "tensor.dim" and (conditions or not op.name.startswith("arith.cmp")):
            yield from ((x, y) for x in walk.operands(op) for y in walk.results(op))

    return Graph(pair for op in _listed(code) for pair in pairs(op))


def _require_rule(op: ir.Operation, varied: set[ir.Value], active: set[ir.Value]) -> None:
    """Raise if an op has no rule, and a derivative could pass through it."""
    name = op.name
    if dispatch.is_covered(name):
        return
    if traits.of(name).derivative is traits.Derivative.FORBIDDEN:
        raise InvalidIR(
            op, "a replay has no derivative; differentiate the op that it was expanded from"
        )
    # What an op with effects is given may come back through memory, as another op's result.
    has_memory = not (traits.is_dead_if_unused(op) or foreign.is_output(op))
    escapes = has_memory and not varied.isdisjoint(walk.reads(op))
    if escapes or not active.isdisjoint(walk.results(op)):
        raise dispatch.missing(op)


def active_values(
    block: ir.Block, inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]
) -> set[ir.Value]:
    """The floating-point values that depend on an input, and that an output depends on.

    It is an error if an op on the way has no derivative rule.
    """
    flow = Flow(block)
    varied = flow.after(inputs)
    active = varied & flow.before(outputs)
    for op in flow.code:
        _require_rule(op, varied, active)
    return active
