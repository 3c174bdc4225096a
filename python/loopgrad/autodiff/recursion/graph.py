"""The control flow of functions that call each other, cut at each call.

Loops and branches without such a call stay whole. Values act as variables here: a move gives the
arguments of a block, or the results of a loop or branch, their next values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.diff import recursion

_EQUALITY = {0: True, 1: False}
"""What the predicates "eq" and "ne" give for equal operands."""


class Move(NamedTuple):
    targets: Sequence[ir.Value]
    sources: Sequence[ir.Value]


Step: TypeAlias = ir.Operation | Move


@dataclass(eq=False)
class Node:
    """A basic block: code without branches, and its terminator."""

    steps: list[Step] = field(default_factory=list)
    exit: Jump | Branch | Call | Return = field(init=False)


class Jump(NamedTuple):
    target: Node


class Branch(NamedTuple):
    condition: ir.Value
    then: Node
    otherwise: Node


class Call(NamedTuple):
    op: ir.Operation
    resume: Node | None
    """None for a tail call."""


class Return(NamedTuple):
    function: str
    values: Sequence[ir.Value]


def _is_light(step: Step) -> bool:
    return isinstance(step, Move) or step.name == "arith.cmpi"


class _Facts:
    """What some moves and comparisons leave in each variable."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._held: dict[ir.Value, ir.Value | bool] = {}
        self.run(steps)

    def of(self, value: ir.Value) -> ir.Value | bool:
        return self._held.get(value, value)

    def number(self, value: ir.Value) -> float | None:
        found = self.of(value)
        return found if isinstance(found, bool) else walk.constant(found)

    def run(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Move):
                self._held.update(zip(step.targets, [*map(self.of, step.sources)], strict=True))
            elif step.name == "arith.cmpi":
                left, right = map(self.number, walk.operands(step))
                if_equal = _EQUALITY.get(step.attributes["predicate"].value)
                is_known = None not in (left, right, if_equal)
                self._held[step.result] = (left == right) == if_equal if is_known else step.result


def _shorten(node: Node) -> None:
    """Jump threading: follow branches whose outcome is known, as after an early `return`."""
    facts, seen = _Facts(node.steps), {node}
    while isinstance(node.exit, Jump) and (target := node.exit.target) not in seen:
        if isinstance(way := target.exit, Call) or not all(map(_is_light, target.steps)):
            return
        facts.run(target.steps)
        if isinstance(way, Branch):
            if (holds := facts.number(way.condition)) is None:
                return
            way = Jump(way.then if holds else way.otherwise)
        seen.add(target)
        node.steps, node.exit = node.steps + target.steps, way


def _only_returns(node: Node, values: Sequence[ir.Value]) -> bool:
    if not isinstance(node.exit, Return) or not all(map(_is_light, node.steps)):
        return False
    found = [*map(_Facts(node.steps).of, node.exit.values)]
    return not any(isinstance(each, bool) for each in found) and found == list(values)


class Graph:
    def __init__(self, bodies: Mapping[str, ir.Block]) -> None:
        """`bodies` has each function's block. No `scf.for` in them holds a call of one."""
        self.bodies = bodies
        self.calls = [op for block in bodies.values() for op in own_calls(block, bodies)]
        self._cut = {outer for op in self.calls for outer in walk.enclosing(op)} | {*self.calls}
        self.entries = {name: Node() for name in bodies}
        for name, block in bodies.items():
            last, values = self._add(self.entries[name], block)
            last.exit = Return(name, values)
        for node in self._reachable():
            _shorten(node)
        for node in self._reachable():
            if isinstance(way := node.exit, Call) and way.resume:
                if _only_returns(way.resume, walk.results(way.op)):
                    node.exit = Call(way.op, None)
        self.nodes = self._reachable()
        self.resumed = {
            way.resume: way.op
            for node in self.nodes
            if isinstance(way := node.exit, Call) and way.resume
        }
        """For each node that follows a call, that call."""
        ways_in = Counter(each for node in self.nodes for each in successors(node))
        joins = [node for node in self.nodes if ways_in[node] > 1]
        self.states = list(dict.fromkeys([*self.entries.values(), *self.resumed, *joins]))
        """The nodes that are not simply the continuation of one other."""

    def _reachable(self) -> list[Node]:
        return recursion.closure(self.entries.values(), successors)

    def _tests_path(self, op: ir.Operation) -> bool:
        """Whether an op branches on an earlier branch's result, such as the flag of a `return`."""
        test = walk.definer(op.operands[0], "arith.cmpi") if op.name == "scf.if" else None
        return test is not None and walk.definer(test.operands[0], "scf.if") in self._cut

    def _add(self, node: Node, block: ir.Block) -> tuple[Node, list[ir.Value]]:
        """Add a block's code to a node. Returns the node that it ends in, and what it yields."""
        *code, end = walk.ops(block)
        for op in code:
            if op not in self._cut and not self._tests_path(op):
                node.steps.append(op)
                continue
            self._cut.add(op)
            after = Node()
            if op.name == "scf.if":
                node.exit = Branch(op.operands[0], Node(), Node())
                for start, arm in zip(successors(node), walk.blocks(op), strict=True):
                    _jump(*self._add(start, arm), after, walk.results(op))
            elif op.name == "scf.while":
                self._add_loop(node, op, after)
            else:
                node.exit = Call(op, after)
            node = after
        return node, walk.operands(end)

    def _add_loop(self, node: Node, op: ir.Operation, after: Node) -> None:
        (test, body), head, again, done = walk.blocks(op), Node(), Node(), Node()
        _jump(node, walk.operands(op), head, walk.arguments(test))
        last, (condition, *passed) = self._add(head, test)
        last.exit = Branch(condition, again, done)
        again.steps.append(Move(walk.arguments(body), passed))
        _jump(*self._add(again, body), head, walk.arguments(test))
        _jump(done, passed, after, walk.results(op))


def _jump(node: Node, values: Sequence[ir.Value], target: Node, names: Sequence[ir.Value]) -> None:
    node.steps.append(Move(names, values))
    node.exit = Jump(target)


def own_calls(block: ir.Block, names: Iterable[str]) -> list[ir.Operation]:
    return [op for op in recursion.calls_in(block) if recursion.callee_name(op) in names]


def successors(node: Node) -> list[Node]:
    """The nodes of the same function that can come next."""
    return [part for part in node.exit if isinstance(part, Node)]
