"""The runs of a model that the phases share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from loopgrad.errors import Error
from loopgrad.importers import runner
from loopgrad.importers.graph import Graph, Node, Ref, needs, refs_in, substitute
from loopgrad.importers.region import Region
from loopgrad.importers.runner import Call, Observer, Runner, Step
from loopgrad.importers.settings import Settings
from loopgrad.porting.models.base import Model
from loopgrad.targets import registry

_TIMED_RUNS = 3


class Visit(NamedTuple):
    """Consecutive nodes, and the values that they read."""

    graph: Graph
    nodes: Sequence[Node]
    values: dict[Ref, Any]


def last_reads(graph: Graph) -> dict[Node, list[Ref]]:
    """The values that nothing needs after each node. A view keeps its base alive."""
    seen, found = set(needs(graph.free_nodes_for(refs_in(graph.outputs)))), {}
    seen.update(refs_in(graph.outputs))
    for node in reversed(graph.nodes):
        read = (*node.inputs, *needs(graph.with_free_nodes([node])), *node.outputs)
        found[node] = [ref for ref in dict.fromkeys(read) if ref not in seen]
        seen.update(read)
    return found


def evaluate(
    graph: Graph, inputs: Sequence[Any], run: Callable[[Node, list[Any]], list[Any]]
) -> list[Any]:
    values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    dead_after = last_reads(graph)
    for node in graph.nodes:
        values.update(
            zip(node.outputs, run(node, substitute(node.args, values.__getitem__)), strict=True)
        )
        for ref in dead_after[node]:
            del values[ref]
    found: list[Any] = substitute(graph.outputs, values.__getitem__)
    return found


def part_of(graph: Graph, members: Sequence[Node]) -> Graph:
    """The subgraph of some nodes. Its outputs are those of their results that others read."""
    nodes, inside = graph.with_free_nodes(members), set(members)
    later = {
        *refs_in(graph.outputs),
        *(x for node in graph.nodes if node not in inside for x in node.inputs),
    }
    constants = {ref: graph.constants[ref] for ref in needs(nodes) if ref in graph.constants}
    outputs = [ref for node in members for ref in node.outputs if ref in later]
    return Graph([ref for ref in needs(nodes) if ref not in constants], nodes, outputs, constants)


def without_spans(part: Graph) -> Graph:
    """Drop source locations, so that equal parts share an entry of the compile cache."""
    return dataclasses.replace(part, nodes=[dataclasses.replace(x, span=None) for x in part.nodes])


class Runs:
    """Runs a model in its framework and on the target, and caches what the phases share."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.hardware = registry.resolve(settings.target)
        self.is_simulated = self.hardware.is_simulated
        self.can_run = self.hardware.runs_here()
        self._runners: dict[tuple[object, ...], Runner] = {}

    @functools.cached_property
    def calls(self) -> list[Call]:
        """The calls of the model's graphs in one run by the framework."""
        self.model.reset()
        self.model.native()
        self.model.reset()
        with runner.recording() as calls:
            self.model.captured()
        if not calls:
            why = "".join(f": {reason}" for reason in list(self.model.graph_breaks)[:1])
            raise Error(f"PyTorch has captured no operator of {self.model.name}{why}")
        return calls

    @functools.cached_property
    def counts(self) -> Counter[Node]:
        return Counter(node for call in self.calls for node in call.runner.graph.nodes)

    @functools.cached_property
    def native_seconds(self) -> dict[Node | None, float]:
        """Each node's time over all its calls. The key None has the time between the graphs."""
        model = self.model
        samples: dict[Node | None, list[float]] = {node: [] for node in (*self.counts, None)}

        def timed(node: Node, args: list[Any]) -> list[Any]:
            start = time.perf_counter()
            found = model.framework.run(node, args)
            model.wait()
            samples[node][-1] += time.perf_counter() - start
            return found

        def handle(own: Runner, inputs: Sequence[Any]) -> list[Any]:
            start = time.perf_counter()
            found = evaluate(own.graph, inputs, timed)
            samples[None][-1] -= time.perf_counter() - start
            return found

        for _ in range(_TIMED_RUNS):
            for each in samples.values():
                each.append(0)
            model.reset()
            with self.intercepting(handle):
                start = time.perf_counter()
                model.captured()
            samples[None][-1] += time.perf_counter() - start
        if not model.graph_breaks:
            del samples[None]
        return {node: statistics.median(each) for node, each in samples.items()}

    def through(self, handler: runner.Handler) -> list[Any]:
        """Run the model, with a function in place of each graph."""
        self.model.reset()
        with self.intercepting(handler):
            return self.model.captured()

    def intercepting(self, handler: runner.Handler) -> contextlib.AbstractContextManager[None]:
        known = {call.runner for call in self.calls}

        def checked(own: Runner, inputs: Sequence[Any]) -> list[Any]:
            if own not in known:
                raise Error(f"{self.model.name} keeps state, and runs other operators each time")
            return handler(own, inputs)

        return runner.intercepting(checked)

    def runner_for(self, graph: Graph, handed_back: Collection[Node] = ()) -> Runner:
        if handed_back:
            return Runner(self.model.framework, graph, self.settings, handed_back)
        if (key := (graph, self.settings)) not in self._runners:
            self._runners[key] = Runner(self.model.framework, graph, self.settings)
        return self._runners[key]

    def ported(
        self, handed_back: Collection[Node] = (), observe: Observer | None = None
    ) -> list[Any]:
        """Run the model on the target, but the nodes `handed_back` in the framework."""
        return self.through(
            lambda own, xs: self.runner_for(own.graph, handed_back).run(xs, observe)
        )

    def exclude(self, operator: str) -> None:
        self.settings = dataclasses.replace(
            self.settings, exclude=(*self.settings.exclude, operator)
        )

    def routes(self) -> dict[Node, runner.Route]:
        """Each node's route as known so far. A run on the target can still refuse an operator."""
        runners = dict.fromkeys(self.runner_for(call.runner.graph) for call in self.calls)
        return {node: each.route(node) for each in runners for node in each.graph.nodes}

    def regions(self) -> list[tuple[Region, list[Any]]]:
        """The generated code that runs, with the arguments of each call."""
        found = []

        def note(step: Step, given: list[Any]) -> None:
            if isinstance(step.run, Region):
                found.append((step.run, given))

        self.ported(observe=note)
        return found

    def visits(self, starts_group: Callable[[Node], bool]) -> Iterator[Visit]:
        """Walk each graph once, in groups of nodes. Only what is still needed is kept in memory.

        The framework has computed the values, those of the group's own nodes included.
        """
        for graph, inputs in {call.runner.graph: call.inputs for call in self.calls}.items():
            values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
            dead_after, groups = last_reads(graph), list[list[Node]]()
            for node in graph.nodes:
                if not groups or (not node.is_free and starts_group(node)):
                    groups.append([])
                groups[-1].append(node)
            for group in groups:
                runner.run_nodes(self.model.framework, group, values)
                yield Visit(graph, [node for node in group if not node.is_free], values)
                for ref in (ref for node in group for ref in dead_after[node]):
                    del values[ref]
