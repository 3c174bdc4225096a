"""The phase `precision`: each operator, each fused region and the model, against float64."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from loopgrad.importers.graph import Graph, Node, Ref, substitute
from loopgrad.importers.runner import GENERATED, REPLACED, Runner
from loopgrad.porting import distances, reproducers
from loopgrad.porting.baselines import Baseline
from loopgrad.porting.distances import Comparison
from loopgrad.porting.inventory import place_of
from loopgrad.porting.report.records import Fault, ModelCheck, OperatorCheck, Precision, RegionCheck
from loopgrad.porting.runs import Runs, Visit, evaluate, part_of, without_spans

_MOST_REPAIRS = 8
_UNINITIALIZED = re.compile(r"aten\.empty")


class PrecisionChecker:
    def __init__(self, runs: Runs, limits: Mapping[str, float], baseline: Baseline | None) -> None:
        self._runs = runs
        self._model = runs.model
        self._limits = limits
        self._baseline = baseline
        self._without_float64: set[str] = set()
        """The operators that the framework cannot run in float64."""
        self._operators: list[OperatorCheck] = []
        self._regions: list[RegionCheck] = []
        self._faults: list[Fault] = []
        self._coarsest = 0.0
        """The limit of the narrowest type that any checked node computes."""
        self.files: dict[str, bytes] = {}
        """The reproducers of the faults, by their paths in the report's folder."""

    def _run_in_float64(self, node: Node, args: list[Any]) -> list[Any]:
        model = self._model
        if not node.is_random:
            with contextlib.suppress(Exception):
                return model.run_widened(node, args)
            self._without_float64.add(node.operator)
        return model.framework.run(node, self._narrowed(node.args, args))

    def _narrowed(self, pattern: Any, value: Any) -> Any:
        if isinstance(pattern, list | tuple):
            return [*map(self._narrowed, pattern, value)]
        return self._model.narrowed(value, pattern.meta) if isinstance(pattern, Ref) else value

    def _compare(
        self, found: Iterable[Any], own: Iterable[Any], exact: Iterable[Any], least: float
    ) -> Comparison:
        ours, theirs, reference = map(self._model.arrays, (found, own, exact))
        return distances.compare(ours, theirs, reference, self._limits, least)

    def _check_part(
        self, visit: Visit, members: Sequence[Node], handed_back: Collection[Node] = ()
    ) -> Comparison:
        part = part_of(visit.graph, members)
        inputs, own = ([visit.values[ref] for ref in refs] for refs in (part.inputs, part.outputs))
        made = self._model.arrays(visit.values[ref] for node in members for ref in node.outputs)
        least = max((self._limits.get(x.dtype.name, 0) for x in made), default=0)
        self._coarsest = max(self._coarsest, least)
        runner = Runner(
            self._model.framework,
            part if handed_back else without_spans(part),
            self._runs.settings,
            handed_back,
        )
        return self._compare(
            runner.run(inputs), own, evaluate(part, inputs, self._run_in_float64), least
        )

    def _blame(self, visit: Visit, node: Node, found: Comparison, found_by: str) -> None:
        """Record a fault with its reproducer, and run the operator in the framework from now on."""
        runs = self._runs
        stem = re.sub(r"\W+", "_", f"{len(self._faults) + 1}_{node.operator}")[:80]
        route = runs.runner_for(visit.graph).route(node).kind
        args = substitute(node.args, visit.values.__getitem__)
        files = reproducers.write(runs, node, args, stem, found.limit, route == REPLACED)
        self.files |= files
        self._faults.append(
            Fault(
                **vars(found),
                operator=node.operator,
                module=node.module,
                source=place_of(node),
                route=route,
                found_by=found_by,
                reproducer=next(iter(files), None),
            )
        )
        runs.exclude(node.operator)

    def _is_checked(self, graph: Graph, node: Node) -> bool:
        kind = self._runs.runner_for(graph).route(node).kind
        return kind in (GENERATED, REPLACED) and not (
            node.is_free or _UNINITIALIZED.match(node.operator)
        )

    def _check_group(self, visit: Visit) -> None:
        """Check each node of a group alone, and then all of them fused."""
        for node in visit.nodes:
            if self._is_checked(visit.graph, node):
                found = self._check_part(visit, [node])
                self._operators.append(
                    OperatorCheck(**vars(found), operator=node.operator, module=node.module)
                )
                if found.is_our_fault:
                    self._blame(visit, node, found, "operator")
        members = visit.nodes
        if len(members) < 2 or not all(self._is_checked(visit.graph, node) for node in members):
            return
        found = self._check_part(visit, members)
        names = [node.operator for node in members]
        self._regions.append(RegionCheck(**vars(found), operators=names, module=members[0].module))
        if found.is_our_fault:
            culprit = _first_to_fail(members, lambda rest: self._check_part(visit, members, rest))
            self._blame(visit, culprit, found, "region")

    def _reference(self) -> list[Any]:
        """The model's results in float64. Between its graphs, code sees the usual types."""
        model, wide = self._model, dict[int, tuple[Any, Any, Any]]()

        def exact_form(value: Any) -> Any:
            """A value's float64 original, unless the code between the graphs has written to it."""
            _, exact, meta = wide.get(id(value), (None, None, None))
            rounded = None if meta is None else model.array(model.narrowed(exact, meta))
            return exact if _equal(rounded, model.array(value)) else value

        def handle(own: Runner, inputs: Sequence[Any]) -> list[Any]:
            found = evaluate(own.graph, [*map(exact_form, inputs)], self._run_in_float64)
            metas = [ref.meta if isinstance(ref, Ref) else None for ref in own.graph.outputs]
            narrowed = [*map(model.narrowed, found, metas)]
            wide.update((id(each[0]), each) for each in zip(narrowed, found, metas, strict=True))
            return narrowed

        return [*map(exact_form, self._runs.through(handle))]

    def _check_model(self) -> ModelCheck:
        runs, model = self._runs, self._model
        exact = [x.copy() for x in model.arrays(self._reference())]
        model.reset()
        own = (
            self._baseline.outputs
            if self._baseline
            else [x.copy() for x in model.arrays(model.native())]
        )

        def check(handed_back: Collection[Node] = ()) -> Comparison:
            return distances.compare(
                model.arrays(runs.ported(handed_back)), own, exact, self._limits, self._coarsest
            )

        found, in_framework = check(), check(runs.counts)
        for _ in range(_MOST_REPAIRS):
            if found.holds or not in_framework.holds:
                break
            suspects = [
                x
                for x, route in runs.routes().items()
                if route.kind in (GENERATED, REPLACED) and not x.is_free
            ]
            culprit = _first_to_fail(suspects, check)
            visit = next(each for each in runs.visits(lambda _: True) if culprit in each.nodes)
            self._blame(visit, culprit, found, "model")
            found = check()
        # The reference comes from the captured graphs, so it must also be near the native side.
        bound = max(found.limit, in_framework.ours.l2, in_framework.ours.peak)
        gap = distances.worst(map(distances.distance, model.arrays(runs.ported(runs.counts)), own))
        is_same = gap.error <= 2 * bound
        holds = found.holds and is_same
        return ModelCheck(found.ours, found.framework, found.limit, holds, is_same)

    def run(self) -> Precision:
        runs = self._runs
        runs.ported()  # A first run settles each operator's route.
        for visit in runs.visits(lambda node: not self._model.is_elementwise(node)):
            self._check_group(visit)
        whole = self._check_model()
        return Precision(
            limits=dict(self._limits),
            native_side="baseline" if self._baseline else self._model.framework.name,
            operators=self._operators,
            regions=self._regions,
            model=whole,
            faults=self._faults,
            without_float64=sorted(self._without_float64),
            holds=whole.holds and not self._faults,
        )


def _first_to_fail(nodes: Sequence[Node], check: Callable[[Collection[Node]], Comparison]) -> Node:
    """Bisect for the first node that fails the check when it and all before it are ported."""
    counts = range(1, len(nodes))
    return nodes[bisect.bisect_left(counts, True, key=lambda k: not check(nodes[k:]).holds)]


def _equal(first: NDArray[Any] | None, second: NDArray[Any] | None) -> bool:
    return first is not None and second is not None and first.tobytes() == second.tobytes()
