"""The phase `coverage`: where each operator runs, its transfers, and changes of meaning."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from loopgrad.importers.graph import Ref
from loopgrad.importers.runner import FALLBACK, GENERATED, RANDOM, REPLACED, Step
from loopgrad.porting.report.records import (
    GRAPH_BREAKS,
    ChangeOfMeaning,
    Coverage,
    OperatorRoute,
    Transfer,
)
from loopgrad.porting.runs import Runs

_MEANINGS = {
    r"aten\.(sort|topk)\.": "Equal elements keep their order, which PyTorch leaves open.",
    r"aten\.empty": "Memory that PyTorch leaves as it is holds zeros.",
    r"aten\.(index_put|scatter)\.|Scatter": "Of several writes to one place, the last one wins.",
    r"aten\.(m..imum|am..|clamp)\.|(Reduce)?M(ax|in)$": "Of 0.0 and -0.0 it may give either.",
}
_ROUTE_MEANINGS = {
    REPLACED: "It means what the registered replacement computes.",
    RANDOM: "Its numbers come from the framework's generator, which differs between devices.",
}
_ATOMIC = r"aten\.(index_put|scatter_add|scatter_reduce|embedding_dense_backward)\.|Scatter"


def _changes_of_meaning(runs: Runs, routes: list[OperatorRoute]) -> Iterator[ChangeOfMeaning]:
    patterns = dict(_MEANINGS)
    if runs.hardware.has_device and not runs.is_simulated:
        patterns[_ATOMIC] = "A GPU adds in any order, so the last bits vary from run to run."
    for row in routes:
        if row.route == GENERATED:
            for pattern, text in patterns.items():
                if re.match(pattern, row.operator):
                    yield ChangeOfMeaning(row.operator, text)
        elif row.route in _ROUTE_MEANINGS:
            yield ChangeOfMeaning(row.operator, _ROUTE_MEANINGS[row.route])
    inputs = runs.model.arrays(value for call in runs.calls for value in call.inputs)
    if any(each.dtype.name in ("float16", "bfloat16") for each in (*inputs, *runs.model.weights())):
        yield ChangeOfMeaning("", "16-bit floats are computed with, and summed, in float32.")


def _transfers(runs: Runs) -> list[Transfer]:
    """The tensors that pass between generated code and an operator that takes another route."""
    producers: dict[Ref, Step] = {}
    moved: dict[str, list[int]] = defaultdict(list)

    def note(step: Step, given: list[Any]) -> None:
        for ref, value in zip(step.inputs, given, strict=True):
            ends = [x for x in (producers.get(ref, step), step) if x.route.kind != GENERATED]
            if len(ends) == 1 and (array := runs.model.array(value)) is not None:
                moved[ends[0].members[0].operator].append(array.nbytes)
        producers.update(dict.fromkeys(step.outputs, step))

    runs.ported(observe=note)
    return [Transfer(name, len(sizes), sum(sizes)) for name, sizes in moved.items()]


def _routes(runs: Runs) -> list[OperatorRoute]:
    """A row for each operator, route and reason, the slowest in the framework first."""
    counts: Counter[tuple[str, str, str]] = Counter()
    seconds: dict[tuple[str, str, str], float] = defaultdict(float)
    native_seconds = runs.native_seconds
    for node, route in runs.routes().items():
        key = node.operator, route.kind, route.reason
        counts[key] += runs.counts[node]
        seconds[key] += native_seconds[node]
    breaks = runs.model.graph_breaks
    for reason, count in breaks.items():
        key = GRAPH_BREAKS, FALLBACK, reason
        counts[key] = count
        seconds[key] = native_seconds[None] * count / sum(breaks.values())
    total = sum(seconds.values()) or 1
    places = {GENERATED: runs.settings.target, REPLACED: "the replacement"}
    return [
        OperatorRoute(
            operator=name,
            route=kind,
            runs_on=places.get(kind, runs.model.framework.name),
            reason=reason,
            count=counts[name, kind, reason],
            share=spent / total,
        )
        for (name, kind, reason), spent in sorted(seconds.items(), key=lambda pair: -pair[1])
    ]


def measure(runs: Runs) -> Coverage:
    # This comes first, since a run on the target can still change an operator's route.
    transfers = _transfers(runs) if runs.can_run else None
    routes = _routes(runs)
    fallback = [row for row in routes if row.route == FALLBACK]
    return Coverage(
        has_run=runs.can_run,
        by_count=1 - sum(row.count for row in fallback) / max(1, sum(row.count for row in routes)),
        by_time=1 - sum(row.share for row in fallback),
        fallback=list(dict.fromkeys(row.operator for row in fallback)),
        graph_breaks=sum(runs.model.graph_breaks.values()),
        operators=routes,
        transfers=transfers,
        transfers_copy=runs.hardware.has_device,
        changes_of_meaning=list(_changes_of_meaning(runs, routes)),
    )
