"""Turning each cycle of calls into one loop with a stack, which any transformation can handle.

The loop is a state machine. An iteration runs the code from a function's start, from the return of
a call, or from where paths meet, up to the next such point.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from loopgrad.autodiff.convergence import unrolled
from loopgrad.autodiff.expander import EXPANSIONS, IS_PLAIN_LOOP, Expander, LowerComposites
from loopgrad.autodiff.recursion.graph import (
    Branch,
    Call,
    Graph,
    Jump,
    Move,
    Node,
    Return,
    own_calls,
)
from loopgrad.autodiff.recursion.stack import Stack
from loopgrad.autodiff.recursion.variables import Place, Variables
from loopgrad.dtypes import INDEX
from loopgrad.ir import control, functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import recursion
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import describe, scalar_type
from loopgrad.transforms.simplify import simplify

_Values = dict[ir.Value, ir.Value]
_Carried = dict[Hashable, ir.Value]
_DONE = -1


class _Control(enum.Enum):
    STATE = "the number of the state to run"
    DEPTH = "how deep the running call is, counting tail calls"
    TOP = "how many frames the stack holds"


STATE, DEPTH, TOP = _Control


class _Machine:
    """Builds the loop. It carries the control values, the variables and the stack's columns."""

    def __init__(self, b: Builder, graph: Graph, first: ir.Operation) -> None:
        self._b, self._graph, self._name = b, graph, recursion.callee_name(first)
        self._limit = first.attributes["limit"].value
        self._variables = variables = Variables(b, graph, self._name)
        self._invariants: _Values = {}
        self._numbers = {node: k for k, node in enumerate(graph.states)}
        self._arriving = {node: self._on_arrival(node) for node in graph.states}
        self._saved = {node: variables.places(variables.saved(node)) for node in graph.resumed}
        saved = [place for places in self._saved.values() for place in places.values()]
        frame: dict[Hashable, ir.Type] = dict.fromkeys((STATE, DEPTH), scalar_type(INDEX))
        self._stack = Stack(b, frame | {place: place.type for place in saved})
        self._places = dict.fromkeys(
            [
                *(place for places in self._arriving.values() for place in places.values()),
                *(place for name in graph.bodies for place in variables.returned(name)),
            ]
        )
        if any(describe(x.type).kind not in ("scalar", "tensor") for x in (*self._places, *saved)):
            raise InvalidIR(first, "only scalars and tensors can be kept across a recursive call")

    def _on_arrival(self, node: Node) -> dict[ir.Value, Place]:
        variables, call = self._variables, self._graph.resumed.get(node)
        if call is None:
            return variables.places(variables.live[node])
        places = variables.returned(recursion.callee_name(call))
        return dict(zip(walk.results(call), places, strict=True))

    def build(self, arguments: Sequence[ir.Value]) -> list[ir.Value]:
        b, ix = self._b, self._b.index
        self._invariants = {x: arguments[k] for x, k in self._variables.invariants.items()}
        carried: _Carried = {place: tensor.blank(b, place.type) for place in self._places}
        carried |= {DEPTH: ix.value(1), TOP: ix.value(1)}
        self._enter(carried, self._name, arguments)
        columns = self._stack.new() if self._saved else {}
        if columns:
            self._stack.write(columns, ix.value(0), STATE, ix.value(_DONE))
        inits = [*carried.values(), *columns.values()]

        def split(values: Sequence[ir.Value]) -> tuple[_Carried, _Carried]:
            return dict(zip(carried, values, strict=False)), dict(
                zip(columns, values[len(carried) :], strict=True)
            )

        step, again = b.block(walk.types(inits)), b.block(walk.types(inits))
        with b.at(step):
            now, stack = split(walk.arguments(step))
            stack = stack and self._stack.with_room(stack, now[TOP])
            passed = self._dispatch(self._graph.states, now, stack)
            b.op("scf.condition", [b.compare("ne", split(passed)[0][STATE], _DONE), *passed])
        control.close(b, again, walk.arguments(again))
        final, _ = split(walk.results(control.while_op(b, inits, step, again)))
        return [final[place] for place in self._variables.returned(self._name)]

    def _dispatch(
        self, states: Sequence[Node], carried: _Carried, stack: _Carried
    ) -> list[ir.Value]:
        if len(states) == 1:
            return self._start(states[0], dict(carried), stack)
        low, high = states[: len(states) // 2], states[len(states) // 2 :]
        arms = (functools.partial(self._dispatch, half, carried, stack) for half in (low, high))
        is_low = self._b.compare("lt", carried[STATE], self._numbers[high[0]])
        return control.branch(self._b, is_low, *arms)

    def _start(self, node: Node, carried: _Carried, stack: _Carried) -> list[ir.Value]:
        values = dict(self._invariants)
        for value, place in self._arriving[node].items():
            # If the old content stayed live, each update of it would be a copy.
            values[value], carried[place] = carried[place], tensor.blank(self._b, place.type)
        if node in self._saved:
            top = carried[TOP] = self._b.arith("subi", carried[TOP], 1)
            carried[DEPTH] = self._stack.read(stack, top, DEPTH)
            values |= {x: self._stack.read(stack, top, at) for x, at in self._saved[node].items()}
        return self._run(node, values, carried, stack)

    def _clone(self, op: ir.Operation, values: _Values) -> list[ir.Value]:
        return walk.results(self._b.clone(op, {x: self._get(x, values) for x in walk.reads(op)}))

    def _get(self, value: ir.Value, values: _Values) -> ir.Value:
        if (known := self._b.known(value)) is not None:
            return self._b.constant(known, value.type)
        recipe = self._variables.recipes.get(value)
        return values[value] if recipe is None else self._clone(recipe, values)[0]

    def _run(
        self, node: Node, values: _Values, carried: _Carried, stack: _Carried
    ) -> list[ir.Value]:
        """Emit a node and what follows it in this iteration. Returns the loop's next values."""
        b, values, carried, stack = self._b, dict(values), dict(carried), dict(stack)
        for step in self._variables.steps[node]:
            if isinstance(step, Move):
                moved = [self._get(source, values) for source in step.sources]
                values.update(zip(step.targets, moved, strict=True))
            else:
                values.update(zip(walk.results(step), self._clone(step, values), strict=True))
        match node.exit:
            case Jump(target):
                return self._go_to(target, values, carried, stack)
            case Branch(condition, then, otherwise):
                arms = (
                    functools.partial(self._go_to, arm, values, carried, stack)
                    for arm in (then, otherwise)
                )
                return control.branch(b, self._get(condition, values), *arms)
            case Call() as call:
                self._call(call, values, carried, stack)
            case Return(name, results):
                found = (self._get(result, values) for result in results)
                carried.update(zip(self._variables.returned(name), found, strict=True))
                carried[STATE] = b.index.value(_DONE)
                if stack:
                    carried[STATE] = self._stack.read(
                        stack, b.arith("subi", carried[TOP], 1), STATE
                    )
        return [*carried.values(), *stack.values()]

    def _go_to(
        self, node: Node, values: _Values, carried: _Carried, stack: _Carried
    ) -> list[ir.Value]:
        if node not in self._numbers:
            return self._run(node, values, carried, stack)
        self._arrive(carried := dict(carried), node, values)
        return [*carried.values(), *stack.values()]

    def _arrive(self, carried: _Carried, node: Node, values: _Values) -> None:
        carried.update((place, values[x]) for x, place in self._arriving[node].items())
        carried[STATE] = self._b.index.value(self._numbers[node])

    def _enter(self, carried: _Carried, name: str, arguments: Sequence[ir.Value]) -> None:
        self._arrive(carried, self._graph.entries[name], self._variables.passed(name, arguments))

    def _call(self, call: Call, values: _Values, carried: _Carried, stack: _Carried) -> None:
        b, (op, resume) = self._b, call
        b.location, frames = op.location, op.attributes["frames"].value
        has_room = b.compare("le", carried[DEPTH], self._limit - frames)
        b.check(has_room, RecursionError, "maximum recursion depth exceeded")
        if resume:
            frame: _Carried = {STATE: b.index.value(self._numbers[resume]), DEPTH: carried[DEPTH]}
            frame |= {place: values[x] for x, place in self._saved[resume].items()}
            for key, value in frame.items():
                self._stack.write(stack, carried[TOP], key, value)
            carried[TOP] = b.arith("addi", carried[TOP], 1)
        carried[DEPTH] = b.arith("addi", carried[DEPTH], frames)
        name = recursion.callee_name(op)
        passed = self._variables.passed(name, walk.operands(op))
        found = {x: self._get(operand, values) for x, operand in passed.items()}
        self._arrive(carried, self._graph.entries[name], found)


def _as_while(b: Builder, op: ir.Operation) -> list[ir.Value]:
    lower, upper, step, *inits = walk.operands(op)
    test, body = (b.block(walk.types([lower, *inits])) for _ in range(2))
    with b.at(test):
        b.op("scf.condition", [b.compare("lt", test.arguments[0], upper), *walk.arguments(test)])
    with b.at(body):
        passed = b.splice(walk.body(op), walk.arguments(body))
        b.op("scf.yield", [b.arith("addi", body.arguments[0], step), *passed])
    return walk.results(control.while_op(b, [lower, *inits], test, body))[1:]


def _prepared(function: ir.Operation, names: Sequence[str]) -> ir.Operation:
    """A simplified copy, in which no counted loop holds a call of these functions."""
    copy = Expander.copy(function, function)
    simplify(copy)
    around = (outer for op in own_calls(walk.body(copy), names) for outer in walk.enclosing(op))
    loops = dict.fromkeys(op for op in around if op.name == "scf.for")
    with Builder(walk.body(copy), copy.location) as b:
        for loop in loops:
            with b.before(loop):
                b.replace(loop, _as_while(b, loop))
    return copy


def _cycle(op: ir.Operation) -> list[ir.Operation]:
    """An op's callee, and the functions that it calls and is called by."""

    @functools.cache
    def named_by(function: ir.Operation) -> list[ir.Operation]:
        calls = functions.calls(function)
        return [functions.callee(each, name) for each in calls for name in walk.symbols(each)]

    members = recursion.cycle_of(functions.callee(op), named_by)
    for each in (each for function in members for each in functions.calls(function)):
        if each.name != recursion.RECURSE:
            if any(functions.callee(each, name) in members for name in walk.symbols(each)):
                raise InvalidIR(each, f"a recursion cannot pass through '{each.name}'")
    return members or [functions.callee(op)]


@contextmanager
def _graph(op: ir.Operation) -> Iterator[Graph]:
    members = {each.attributes["sym_name"].value: each for each in _cycle(op)}
    copies = {name: _prepared(function, list(members)) for name, function in members.items()}
    yield Graph({name: walk.body(copy) for name, copy in copies.items()})
    for copy in copies.values():
        copy.erase()


def _expand(_: Expander, op: ir.Operation) -> ir.Operation:
    types = walk.types(walk.operands(op))
    with _graph(op) as graph:
        return functions.define(
            op, "recursion", types, lambda b, xs: _Machine(b, graph, op).build(xs)
        )


def _may_iterate(caller: ir.Operation, op: ir.Operation) -> bool:
    """Whether it is a call from outside a cycle that may be a solver.

    That compares floats, and has only tail calls or else one call that a tolerance stops.
    """
    members = _cycle(op)
    if caller in members or not any(walk.find(walk.body(x), "arith.cmpf") for x in members):
        return False
    with _graph(op) as graph:
        if not graph.resumed:
            return True
    calls = [each for x in members for each in walk.find(walk.body(x), recursion.RECURSE)]
    return len(calls) == 1 and unrolled.mark_recursion(calls[0])


EXPANSIONS[recursion.RECURSE] = _expand
IS_PLAIN_LOOP[recursion.RECURSE] = _may_iterate


class ExpandRecursion(LowerComposites):
    """Turn each cycle of `diff.recurse` ops into an `scf.while` with a stack of tensors.

    A frame holds only what is needed after its call. Arguments that every call passes on unchanged
    stay outside the loop, and a tail call takes no frame. `--differentiate` does this too.
    """

    name = "expand-recursion"
    ops = ()
