"""Which values have derivatives that matter: those between the chosen inputs and outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from mlir import ir

from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.rules import RULES
from loopgrad.ir import control, traits, walk
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info

_Graph = dict[ir.Value, list[ir.Value]]
_Edges = Callable[[ir.Operation], Iterable[tuple[ir.Value, ir.Value]]]
_FINAL = ("diff.invoke", "diff.save", "diff.restore")


def flows(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The pairs of values such that a change in the first moves the second."""
    name = op.name
    if name in control.STRUCTURED:
        for lane in control.lanes(op):
            yield from ((s.operands[k], t) for s, k in lane.sources for t in lane.targets)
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
    else:
        yield from ((x, y) for y in walk.results(op) for x in walk.operands(op))


def _reached(graph: _Graph, starts: Iterable[ir.Value]) -> set[ir.Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        for value in graph.get(pending.pop(), ()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found


class Flow:
    """Which floating-point values under a block a change in which others can move.

    `edges` gives the pairs of values that an op connects, to follow only some kinds of change.
    """

    def __init__(self, block: ir.Block, edges: _Edges = flows) -> None:
        self._later: _Graph = defaultdict(list)
        self._earlier: _Graph = defaultdict(list)
        self.code = list(walk.nested(block))
        for x, y in (pair for op in self.code for pair in edges(op)):
            self.connect(x, y)

    def connect(self, x: ir.Value, y: ir.Value) -> None:
        source, target = info(x), info(y)
        if source.is_float and target.is_float:
            # Pushes and pops must stay paired, so a tape is active all along or not at all.
            for one, other in [(x, y), (y, x)][: 1 + (source.kind == target.kind == "tape")]:
                self._later[one].append(other)
                self._earlier[other].append(one)

    def after(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """These values, and those that they can move."""
        return _reached(self._later, values)

    def before(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """These values, and those that can move them."""
        return _reached(self._earlier, values)


def active_values(
    block: ir.Block, inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]
) -> set[ir.Value]:
    """The floating-point values that depend on an input, and that an output depends on."""
    flow = Flow(block)
    active = flow.after(inputs) & flow.before(outputs)
    for op in flow.code:
        if op.name in _FINAL:
            raise InvalidIR(op, "a replay has no derivative; differentiate the request for it")
        is_unknown = op.name not in RULES and (
            traits.is_arithmetic(op.name) or op.name == "sched.kernel"
        )
        if is_unknown and not active.isdisjoint(walk.results(op)):
            raise InvalidIR(op, f"'{op.name}' has no derivative rule")
    return active
