"""Which functions are differentiated, by what, and how often."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.activity import Flow, Graph, data_graph
from loopgrad.ir import functions, traits, walk
from loopgrad.ir.types import info

_RULES = ("rule", "pullback")
"""The attributes that name a function that gives a first derivative."""


class Scope(NamedTuple):
    """What all the derivative ops around a function ask of it."""

    order: int = 0
    wrt: frozenset[int] = frozenset()
    of: frozenset[int] = frozenset()
    needs_probe: bool = False
    """False if only a `diff.jvp` differentiates it, whose own tangents can then be watched."""
    is_mapped: bool = False

    def __or__(self, other: Scope) -> Scope:
        return Scope(
            max(self.order, other.order),
            self.wrt | other.wrt,
            self.of | other.of,
            self.needs_probe or other.needs_probe,
            self.is_mapped or other.is_mapped,
        )


class Activity:
    """Activity analysis for a scope. It describes the function as that was when first asked."""

    def __init__(self, function: ir.Operation, scope: Scope) -> None:
        self._entry = entry = walk.body(function)
        self.graph = Flow(entry) if scope.order else Graph()
        self.outputs = [walk.terminator(entry).operands[k] for k in scope.of]
        self.varied = self.graph.after(entry.arguments[k] for k in scope.wrt)
        self.useful = self.graph.before(self.outputs)
        self.active = self.varied & self.useful

    @functools.cached_property
    def data(self) -> Graph:
        return data_graph(self._entry, conditions=False)


def _floats(values: Sequence[ir.Value]) -> frozenset[int]:
    return frozenset(k for k, value in enumerate(values) if info(value).is_differentiable)


def _whole(function: ir.Operation, order: int) -> Scope:
    entry = walk.body(function)
    outputs = walk.operands(walk.terminator(entry))
    return Scope(order, _floats(walk.arguments(entry)), _floats(outputs)) if order > 0 else Scope()


def _inner_scope(op: ir.Operation, attribute: str, outer: Scope, activity: Activity) -> Scope:
    """The scope of the function that an attribute of an op names."""
    wrt = frozenset(k for k, x in enumerate(walk.operands(op)) if x in activity.varied)
    of = frozenset(k for k, y in enumerate(walk.results(op)) if y in activity.useful)
    order = outer.order if wrt and of else 0
    whole = _whole(functions.callee(op, attribute), 1)
    passed = Scope(order, wrt & whole.wrt, of & whole.of) if order else Scope()
    if op.name in traits.DIFFERENTIATING:
        own = op.attributes["order"].value if op.name == "diff.taylor" else 1
        results = [0] if op.name == "diff.grad" else walk.integers(op, "of")
        return passed | Scope(order + own, frozenset(walk.integers(op, "wrt")), frozenset(results))
    calling = traits.of(op.name).calling
    if calling is traits.Calling.DIRECT:
        return passed
    if calling in (traits.Calling.ITERATED, traits.Calling.RECURSIVE):
        return _whole(functions.callee(op, attribute), order)
    # A function that has a custom rule is never differentiated, and neither is a custom solver.
    return _whole(functions.callee(op, attribute), order - 1 if attribute in _RULES else 0)


def _callees(function: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    return ((op, attribute) for op in functions.calls(function) for attribute in walk.symbols(op))


def find(roots: Sequence[ir.Operation]) -> dict[ir.Operation, Scope]:
    """The scope of each function under the roots. A function comes after those that it runs."""
    ordered: list[ir.Operation] = []
    seen: set[ir.Operation] = set()

    def visit(function: ir.Operation) -> None:
        if function not in seen:
            seen.add(function)
            for op, attribute in _callees(function):
                visit(functions.callee(op, attribute))
            ordered.append(function)

    for root in roots:
        visit(root)
    scopes = dict.fromkeys(ordered, Scope())
    for function in reversed(ordered):
        if callees := list(_callees(function)):
            scope = scopes[function]
            activity = Activity(function, scope)
            for op, attribute in callees:
                inner = _inner_scope(op, attribute, scope, activity)
                is_mapped = scope.is_mapped or op.name == "diff.map"
                # Under a map, tangents that differ would split up a loop that the batch shares.
                is_plain = op.name == "diff.jvp" and inner.order == 1 and not is_mapped
                inner = inner._replace(needs_probe=not is_plain, is_mapped=is_mapped)
                scopes[functions.callee(op, attribute)] |= inner
    return scopes
