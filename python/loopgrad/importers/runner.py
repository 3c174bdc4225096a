"""Running a graph: each operator by a replacement, by generated code, or by the framework."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopgrad.driver import recompiles
from loopgrad.errors import CompileError, FallbackWarning
from loopgrad.importers import routing
from loopgrad.importers.framework import Framework, Refusal
from loopgrad.importers.graph import Graph, Node, Ref, needs, refs_in, substitute
from loopgrad.importers.region import Region, label_for
from loopgrad.importers.settings import Settings
from loopgrad.staging.assumptions import Assumption, Failure

GENERATED, REPLACED, FALLBACK, RANDOM = "generated", "replaced", "fallback", "random"
EXCLUDED = "it is excluded"

_HINT = "register a replacement with `lg.replace_operator`, or allow fallback"


class Route(NamedTuple):
    kind: str
    reason: str = ""
    function: Callable[..., Any] | None = None


class Step(NamedTuple):
    """A region, or one node that takes another route."""

    members: Sequence[Node]
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    route: Route
    run: Callable[[Sequence[Any]], list[Any]]


class Call(NamedTuple):
    runner: Runner
    inputs: Sequence[Any]


Handler = Callable[["Runner", Sequence[Any]], list[Any]]
_handlers: list[Handler] = []


@contextlib.contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    """Let a function stand in for every call of a graph."""
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.remove(handler)


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    calls: list[Call] = []

    def record(runner: Runner, inputs: Sequence[Any]) -> list[Any]:
        calls.append(Call(runner, inputs))
        return runner.run(inputs)

    with intercepting(record):
        yield calls


def run_nodes(framework: Framework, nodes: Sequence[Node], values: dict[Ref, Any]) -> None:
    """Add what the framework computes for the nodes to `values`."""
    for node in nodes:
        found = framework.run(node, substitute(node.args, values.__getitem__))
        values.update(zip(node.outputs, found, strict=True))


@dataclass
class _Memory:
    """What a runner shares with those that stand in for its regions."""

    handed_back: Collection[Node]
    refused: dict[Node, str] = field(default_factory=dict)
    regions: dict[tuple[object, ...], Region] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)


Observer = Callable[[Step, list[Any]], None]
"""Is given each step and its inputs, once it has run."""


class Runner:
    """Regions are compiled as they first run, so an operator's route can change until then."""

    def __init__(
        self,
        framework: Framework,
        graph: Graph,
        settings: Settings,
        handed_back: Collection[Node] = (),
        *,
        memory: _Memory | None = None,
        cut: Node | None = None,
    ) -> None:
        self.framework, self.graph, self.settings = framework, graph, settings
        self._memory, self._cut = memory or _Memory(set(handed_back)), cut
        self._routes: dict[Node, Route] = {}
        self._plan()

    def route(self, node: Node) -> Route:
        settings, memory = self.settings, self._memory
        is_excluded = any(routing.names(each, node.operator) for each in settings.exclude)
        if is_excluded or node in memory.handed_back:
            return Route(FALLBACK, EXCLUDED)
        if function := routing.replacement_for(node.operator, settings.target):
            return Route(REPLACED, function=function)
        if node.is_random:
            return Route(RANDOM)
        reason = memory.refused.get(node) or self.framework.objection(node)
        for inner in () if reason else node.inner_nodes():
            if (found := self.route(inner)).kind != GENERATED:
                why = found.reason or f"it is {found.kind}"
                return Route(FALLBACK, f"its body has {inner.operator}, and {why}")
        return Route(FALLBACK, reason) if reason else Route(GENERATED)

    def _groups(self, routes: dict[Node, Route]) -> Iterator[list[Node]]:
        """A node that needs nothing from the open region goes before it, and leaves it open."""
        members: list[Node] = []
        made: set[Ref] = set()
        for node, route in routes.items():
            is_generated, reads = route.kind == GENERATED, not made.isdisjoint(node.inputs)
            if node.is_free and is_generated:
                made.update(node.outputs if reads else ())
                continue
            if members and (node is self._cut or (not is_generated and (reads or node.has_effect))):
                yield members
                members, made = [], set()
            if is_generated:
                members.append(node)
                made.update(node.outputs)
            else:
                yield [node]
        if members:
            yield members

    def _alone(self, graph: Graph, node: Node, route: Route) -> Step:
        views = graph.free_nodes_for(node.inputs)
        inputs = needs([*views, node])

        def run(given: Sequence[Any]) -> list[Any]:
            values = dict(zip(inputs, given, strict=True))
            run_nodes(self.framework, views, values)
            args = substitute(node.args, values.__getitem__)
            if route.function is None:
                return self.framework.run(node, args)
            return self.framework.call(route.function, node, args)

        return Step([node], inputs, node.outputs, route, run)

    def _together(self, graph: Graph, members: list[Node], wanted: set[Ref]) -> Step:
        outputs = [ref for node in members for ref in node.outputs if ref in wanted]
        regions, key = self._memory.regions, (*graph.with_free_nodes(members), *outputs)
        if key not in regions:
            regions[key] = Region(self.framework, graph, members, outputs, self.settings)
        return Step(members, regions[key].inputs, outputs, Route(GENERATED), regions[key])

    @property
    def _state(self) -> tuple[int, int]:
        return routing.revision, len(self._memory.refused)

    def _plan(self) -> None:
        state, routes = self._state, {node: self.route(node) for node in self.graph.nodes}
        for node, route in routes.items():
            if route.kind == FALLBACK and "*" not in self.settings.exclude:
                self._report(node, route)
        materialized = frozenset(node for node, route in routes.items() if route.kind != GENERATED)
        graph = dataclasses.replace(self.graph, materialized=materialized)
        closing = graph.free_nodes_for(refs_in(graph.outputs))
        wanted, steps = {*needs(closing), *refs_in(graph.outputs)}, []
        for members in reversed(list(self._groups(routes))):
            if members[0] in materialized:
                step = self._alone(graph, members[0], routes[members[0]])
            else:
                step = self._together(graph, members, wanted)
            steps.append((step, [x for x in (*step.inputs, *step.outputs) if x not in wanted]))
            wanted.update(step.inputs)
        self._log_new_routes(routes)
        self._routes = routes
        self._stand_ins: dict[Node, Runner] = {}
        self._schedule, self._planned_for = (steps[::-1], closing), state

    def _log_new_routes(self, routes: dict[Node, Route]) -> None:
        """An operator that starts or stops being generated code changes the regions around it."""
        failures = {}
        for node, old in self._routes.items():
            if (old.kind == GENERATED) != (routes[node].kind == GENERATED):
                detail = f"{node.operator} changed route from {old.kind} to {routes[node].kind}"
                failures[detail] = Failure(Assumption.ROUTES, detail, node.span)
        if failures:
            recompiles.log(label_for(self.graph.nodes), [*failures.values()])

    def _report(self, node: Node, route: Route) -> None:
        if not self.settings.fallback and route.reason != EXCLUDED:
            raise Refusal(node, route.reason, _HINT)
        if node.operator not in self._memory.reported:
            self._memory.reported.add(node.operator)
            place = f" ({node.span.file}:{node.span.line})" if node.span else ""
            message = f"{node.operator}{place} runs in {self.framework.name}: {route.reason}"
            warnings.warn(message, FallbackWarning, stacklevel=2)

    def _stand_in(self, region: Region, error: CompileError) -> Runner:
        """For a region that was refused. If no node is to blame yet, its halves are tried."""
        members, refused, cut = region.members, self._memory.refused, None
        if isinstance(error, Refusal):
            node = next(x for x in region.nodes if error.node in (x, *x.inner_nodes()))
            refused[node] = error.reason if node is error.node else error.message
        elif len(members) == 1:
            refused[members[0]] = error.message
        else:
            cut = members[len(members) // 2]
        detail = f"it was refused as a whole, so it is split up: {error.message}"
        part = Graph(region.inputs, region.nodes, region.outputs, region.constants)
        try:
            runner = Runner(self.framework, part, self.settings, memory=self._memory, cut=cut)
        except Refusal as refusal:
            del refused[refusal.node]  # Other inputs may yet be fine.
            raise refusal from error.__cause__
        recompiles.log(region.label, [Failure(Assumption.ROUTES, detail)])
        return runner

    def _take(self, step: Step, given: list[Any], observe: Observer | None) -> list[Any]:
        if stand_in := self._stand_ins.get(step.members[0]):
            return stand_in.run(given, observe)
        try:
            found = step.run(given)
        except CompileError as error:
            if not isinstance(step.run, Region):
                raise
            self._stand_ins[step.members[0]] = self._stand_in(step.run, error)
        else:
            for counts in routing.counting:
                getattr(counts, step.route.kind).update(node.operator for node in step.members)
            if observe:
                observe(step, given)
            return found
        return self._take(step, given, observe)

    def run(self, inputs: Sequence[Any], observe: Observer | None = None) -> list[Any]:
        if self._planned_for != self._state:
            self._plan()
        values = {**self.graph.constants, **dict(zip(self.graph.inputs, inputs, strict=True))}
        steps, closing = self._schedule
        for step, spent in steps:
            given = [values[ref] for ref in step.inputs]
            values.update(zip(step.outputs, self._take(step, given, observe), strict=True))
            for ref in spent:
                del values[ref]
        run_nodes(self.framework, closing, values)
        found: list[Any] = substitute(self.graph.outputs, values.__getitem__)
        return found

    def __call__(self, *inputs: Any) -> list[Any]:
        return _handlers[-1](self, inputs) if _handlers else self.run(inputs)
