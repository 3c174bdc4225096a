"""Which values a recursion must keep, and in which places."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.recursion.graph import (
    Branch,
    Call,
    Graph,
    Move,
    Node,
    Return,
    Step,
    successors,
)
from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import recursion

Live = dict[ir.Value, None]


class Place(NamedTuple):
    """A variable of the loop, or a column of the stack."""

    web: int
    number: int
    type: ir.Type


def _invariants(graph: Graph, first: str) -> dict[ir.Value, int]:
    """The arguments that always hold what the first call passed, each with its position there."""
    held: dict[ir.Value, int | None] = {
        x: k for k, x in enumerate(walk.arguments(graph.bodies[first]))
    }
    arguments = {x for block in graph.bodies.values() for x in walk.arguments(block)}
    passed = [
        pair
        for op in graph.calls
        for pair in zip(
            walk.operands(op), walk.arguments(graph.bodies[recursion.callee_name(op)]), strict=True
        )
    ]
    before = None
    while held != before:
        before = dict(held)
        for source, target in passed:
            if source in held or source not in arguments:
                found = held.get(source)
                held[target] = found if held.get(target, found) == found else None
    return {x: k for x, k in held.items() if k is not None}


class Variables:
    def __init__(self, b: Builder, graph: Graph, first: str) -> None:
        self._graph = graph
        self.invariants = _invariants(graph, first)
        self.recipes: dict[ir.Value, ir.Operation] = {}
        """The values that are rematerialized at each use, which is cheaper than keeping them."""
        for op in (op for block in graph.bodies.values() for op in walk.nested(block)):
            if self._is_remade(b, op):
                self.recipes[op.result] = op
        self._numbers: dict[Hashable, int] = {}
        self._parents: dict[int, int] = {}
        self._build_webs()
        self.live: dict[Node, Live] = {node: {} for node in graph.nodes}
        """The live values on entry to each node."""
        self.steps: dict[Node, list[Step]] = {}
        """The steps of each node that are not dead."""
        while any([self._update(node) for node in reversed(graph.nodes)]):
            pass

    def _is_remade(self, b: Builder, op: ir.Operation) -> bool:
        if op.name in tensor.VIEWS:
            return not self._varies(op.operands[0])
        is_fill = op.name == "linalg.generic" and tensor.filler(b, op.result) is not None
        return is_fill or op.name in ("arith.constant", "tensor.empty")

    def _varies(self, value: ir.Value) -> bool:
        return value not in self.invariants and value not in self.recipes

    # Liveness.

    def _needs(self, values: Iterable[ir.Value]) -> Live:
        def ingredients(value: ir.Value) -> list[ir.Value]:
            return walk.reads(self.recipes[value]) if value in self.recipes else []

        return dict.fromkeys(filter(self._varies, recursion.closure(values, ingredients)))

    def passed(self, name: str, values: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
        """The value for each argument of a function that it needs."""
        pairs = zip(walk.arguments(self._graph.bodies[name]), values, strict=True)
        return {x: value for x, value in pairs if x in self.live[self._graph.entries[name]]}

    def saved(self, resume: Node) -> list[ir.Value]:
        """The values that are live across the call before a node."""
        results = set(walk.results(self._graph.resumed[resume]))
        return [value for value in self.live[resume] if value not in results]

    def _at_exit(self, node: Node) -> Live:
        match node.exit:
            case Return(_, values):
                return self._needs(values)
            case Call(op, resume):
                passed = self.passed(recursion.callee_name(op), walk.operands(op))
                return self._needs([*passed.values(), *(self.saved(resume) if resume else ())])
        tested = [node.exit.condition] if isinstance(node.exit, Branch) else []
        return self._needs([*tested, *(x for each in successors(node) for x in self.live[each])])

    def _update(self, node: Node) -> bool:
        """Compute a node's live values from its successors'. Returns whether they grew."""
        live, steps = self._at_exit(node), []
        for step in reversed(node.steps):
            if isinstance(step, Move):
                pairs = {x: y for x, y in zip(*step, strict=True) if x in live}
                made, read = list(pairs), list(pairs.values())
                step = Move(made, read)
            else:
                made, read = walk.results(step), walk.reads(step)
                if traits.is_dead_if_unused(step) and live.keys().isdisjoint(made):
                    continue
            for value in made:
                live.pop(value, None)
            live |= self._needs(read)
            steps.append(step)
        self.steps[node] = steps[::-1]
        grew = len(live) > len(self.live[node])
        self.live[node] |= live
        return grew

    # Places.

    def _web(self, name: Hashable) -> int:
        """The group of a value, or of a function's name with the number of a result."""
        number = self._numbers.setdefault(name, len(self._numbers))
        while number in self._parents:
            number = self._parents[number]
        return number

    def _connect(self, names: Iterable[Hashable], values: Iterable[ir.Value]) -> None:
        for name, value in zip(names, values, strict=True):
            if self._varies(value) and (one := self._web(name)) != (other := self._web(value)):
                self._parents[max(one, other)] = min(one, other)

    def _build_webs(self) -> None:
        """Group the values that are copies or updates of each other.

        Only those share places. An array that is passed along thus stays where it is, and a
        derivative never takes a constant for something that varies.
        """
        graph = self._graph
        for name, block in graph.bodies.items():
            returned = walk.operands(walk.terminator(block))
            self._connect(((name, k) for k in range(len(returned))), returned)
            for op in walk.nested(block):
                if op.name in control.STRUCTURED:
                    for carry in control.carries(op):
                        linked = [*carry.targets, *(x.operands[k] for x, k in carry.sources)]
                        self._connect([linked[0]] * len(linked), linked)
                elif op.name.startswith("tensor.insert"):
                    self._connect([op.result], [op.operands[1]])
        for op in graph.calls:
            name = recursion.callee_name(op)
            self._connect(walk.arguments(graph.bodies[name]), walk.operands(op))
            self._connect(((name, k) for k in range(len(op.results))), walk.results(op))

    def _places(self, names: Iterable[Hashable], types: Iterable[ir.Type]) -> list[Place]:
        taken: Counter[int] = Counter()
        found = []
        for web, type_ in zip(map(self._web, names), types, strict=True):
            found.append(Place(web, taken[web], type_))
            taken[web] += 1
        return found

    def places(self, values: Iterable[ir.Value]) -> dict[ir.Value, Place]:
        """Where some values are, when they are all that is kept."""
        listed = list(values)
        return dict(zip(listed, self._places(listed, walk.types(listed)), strict=True))

    def returned(self, name: str) -> list[Place]:
        """Where a function leaves its results."""
        types = walk.types(walk.operands(walk.terminator(self._graph.bodies[name])))
        return self._places(((name, k) for k in range(len(types))), types)
