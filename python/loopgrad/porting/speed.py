"""The phase `speed`: the whole model and its hot operators, against the native side."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loopgrad.api.models import tune_calls
from loopgrad.importers.region import Region
from loopgrad.importers.runner import (
    FALLBACK,
    GENERATED,
    Call,
    Runner,
    Step,
)
from loopgrad.porting.baselines import Baseline
from loopgrad.porting.inventory import seconds_by_operator
from loopgrad.porting.report.records import (
    GRAPH_BREAKS,
    NextStep,
    OperatorSpeed,
    Speed,
    TuningEffort,
)
from loopgrad.porting.runs import Runs, part_of, without_spans
from loopgrad.runtime.profile import Profile
from loopgrad.targets import registry
from loopgrad.tuning import headroom

_ROUNDS, _OPERATOR_ROUNDS = 9, 3
_ENOUGH_SECONDS = 10
_SETTLE_SECONDS = 0.02  # Each side's threads spin for a while after a call.
_HOT_SHARE, _MOST_HOT = 0.01, 10
_LEAST_SAVING = 0.05  # Tuning is advised if it is predicted to save this share of the time.


def interleaved(sides: Sequence[Callable[[], object]], rounds: int = _ROUNDS) -> list[float]:
    """The median seconds of each function. Every timed call follows a warm-up call."""
    samples, end = [list[float]() for _ in sides], time.monotonic() + _ENOUGH_SECONDS
    for k in range(rounds):
        for side, found in zip(sides, samples, strict=True):
            if len(sides) > 1:
                time.sleep(_SETTLE_SECONDS)
            side()
            start = time.perf_counter()
            side()
            found.append(time.perf_counter() - start)
        if k >= 2 and time.monotonic() > end:
            break
    return [*map(statistics.median, samples)]


def native_side(runs: Runs) -> Callable[[], object]:
    def run() -> None:
        runs.model.native()
        runs.model.wait()

    return run


def _profiles(regions: Sequence[tuple[Region, list[Any]]]) -> Iterator[Profile]:
    for region, given in regions:
        arguments = region.arguments(given)
        yield region.compiled_for(arguments).profile(*arguments)


def _simulated_seconds(regions: Sequence[tuple[Region, list[Any]]]) -> float:
    return sum(each.seconds for each in _profiles(regions))


class _Alone(NamedTuple):
    """One node as a graph of its own."""

    runner: Runner
    inputs: list[Any]

    def regions(self) -> list[tuple[Region, list[Any]]]:
        steps: list[tuple[Step, list[Any]]] = []
        self.runner.run(self.inputs, lambda *pair: steps.append(pair))
        return [(step.run, given) for step, given in steps if isinstance(step.run, Region)]

    def seconds(self, runs: Runs) -> float:
        if runs.is_simulated:
            return _simulated_seconds(self.regions())
        return interleaved([lambda: self.runner.run(self.inputs)], _OPERATOR_ROUNDS)[0]

    def gains_from_tuning(self, runs: Runs) -> bool:
        hardware, profiles = registry.resolve(runs.settings.target), [*_profiles(self.regions())]
        threads, saved = hardware.default_threads(), 0.0
        for kernel in (x for each in profiles for x in each.kernels if x.calls):
            work = kernel.flops / kernel.calls, kernel.bytes // kernel.calls
            saved += kernel.calls * headroom.saving(
                hardware, threads, kernel.seconds / kernel.calls, *work
            )
        return saved > _LEAST_SAVING * sum(each.seconds for each in profiles)


def _hot_operators(
    runs: Runs, baseline: Baseline | None
) -> tuple[list[OperatorSpeed], dict[str, _Alone]]:
    """Time each hot operator alone. It is then unfused, and pays for a call and layout changes.

    Also returns the node of each that takes the most time.
    """
    slowest_nodes: dict[str, tuple[float, _Alone]] = {}
    here, routes = seconds_by_operator(runs), runs.routes()
    slowest = [name for name, spent in here.items() if spent >= _HOT_SHARE * sum(here.values())]
    ported, kinds = dict.fromkeys(slowest[:_MOST_HOT], 0.0), defaultdict(set)
    for visit in runs.visits(lambda _: True):
        for node in (x for x in visit.nodes if x.operator in ported):
            part = without_spans(part_of(visit.graph, [node]))
            runner = Runner(runs.model.framework, part, runs.settings)
            alone = _Alone(runner, [visit.values[ref] for ref in part.inputs])
            spent = runs.counts[node] * alone.seconds(runs)
            ported[node.operator] += spent
            if spent >= slowest_nodes.get(node.operator, (0,))[0]:
                slowest_nodes[node.operator] = spent, alone
            kinds[node.operator].add(routes[node].kind)
    if GRAPH_BREAKS in ported and not runs.is_simulated:
        ported[GRAPH_BREAKS], kinds[GRAPH_BREAKS] = here[GRAPH_BREAKS], {FALLBACK}
    ported = {name: spent for name, spent in ported.items() if spent}
    rest = (
        0 if runs.is_simulated else sum(spent for name, spent in here.items() if name not in ported)
    )
    total, rows = sum(ported.values()) + rest, []
    for name, spent in sorted(ported.items(), key=lambda pair: -pair[1]):
        native = (baseline.operators if baseline else here).get(name)
        ratio = None if runs.is_simulated or native is None else native / spent
        share = spent / total
        gain = None if ratio is None else 1 / (1 - share * max(0, 1 - ratio))
        rows.append(
            OperatorSpeed(
                operator=name,
                route=FALLBACK if FALLBACK in kinds[name] else min(kinds[name]),
                native_seconds=native,
                seconds=spent,
                ratio=ratio,
                share=share,
                amdahl_bound=1 / (1 - share) if share < 1 else None,
                gain_at_native_speed=gain,
            )
        )
    return rows, {name: alone for name, (_, alone) in slowest_nodes.items()}


def _advice(row: OperatorSpeed, is_tunable: Callable[[str], bool]) -> str:
    if row.operator == GRAPH_BREAKS:
        return "Remove the graph breaks; `fullgraph=True` shows each."
    if row.route == FALLBACK:
        return "Register a replacement, or rewrite it with other operators."
    if row.route != GENERATED:
        return "Speed up its replacement, or try generated code."
    if is_tunable(row.operator):
        return "Tune it, with --tune."
    return "Register a vendor kernel as its replacement."


def _next_steps(rows: list[OperatorSpeed], is_tunable: Callable[[str], bool]) -> list[NextStep]:
    def priority(row: OperatorSpeed) -> tuple[float, bool, float]:
        return -(row.gain_at_native_speed or 1), row.route != FALLBACK, -row.share

    return [
        NextStep(row.operator, row.gain_at_native_speed, row.amdahl_bound, _advice(row, is_tunable))
        for row in sorted(rows, key=priority)
    ]


def tune(runs: Runs, seconds: float, progress: bool) -> TuningEffort:
    calls = [Call(runs.runner_for(call.runner.graph), call.inputs) for call in runs.calls]
    found = tune_calls(calls, seconds, None, progress) if runs.regions() else []
    return TuningEffort(sum(x.seconds for x in found), sum(x.trials for x in found))


def measure(
    runs: Runs, least: float, baseline: Baseline | None, tuning: TuningEffort | None
) -> Speed:
    def ported() -> None:
        with runs.intercepting(lambda own, inputs: runs.runner_for(own.graph).run(inputs)):
            runs.model.captured()

    if runs.is_simulated:
        native = baseline.seconds if baseline else interleaved([native_side(runs)])[0]
        ours = _simulated_seconds(runs.regions())
    elif baseline:
        native, ours = baseline.seconds, interleaved([ported])[0]
    else:
        native, ours = interleaved([native_side(runs), ported])
    ratio = None if runs.is_simulated else native / ours
    rows, nodes = _hot_operators(runs, baseline)
    holds = None if ratio is None else ratio >= least
    return Speed(
        native_side=f"baseline, on {baseline.device}" if baseline else runs.model.framework.name,
        native_seconds=native,
        seconds=ours,
        is_simulated=runs.is_simulated,
        ratio=ratio,
        least=least,
        holds=holds if least else True,
        tuning=tuning,
        operators=rows,
        next=_next_steps(rows, lambda name: tuning is None and nodes[name].gains_from_tuning(runs)),
    )
