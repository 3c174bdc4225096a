"""Phase 2: where each operator runs, what that costs in transfers, and what changes meaning."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from loopgrad.importers.graph import Ref
from loopgrad.importers.runner import FALLBACK, GENERATED, RANDOM, REPLACED, Step
from loopgrad.porting.inventory import GRAPH_BREAKS
from loopgrad.porting.runs import Runs

_MEANINGS = {
    r"aten\.(sort|topk)\.": "Equal elements keep their order, which PyTorch leaves open.",
    r"aten\.empty": "Memory that PyTorch leaves as it is holds zeros.",
    r"aten\.(index_put|scatter)\.|Scatter": "Of several writes to one place, the last one wins.",
    r"aten\.(m..imum|am..|clamp)\.|(Reduce)?M(ax|in)$": "Of 0.0 and -0.0 it may give either.",
}
_ATOMIC = r"aten\.(index_put|scatter_add|scatter_reduce|embedding_dense_backward)\.|Scatter"


def _meanings(runs: Runs, rows: list[dict[str, Any]]) -> list[dict[str, str]]:
    found, model = [], runs.model
    patterns = dict(_MEANINGS)
    if runs.hardware.has_device and not runs.is_simulated:
        patterns[_ATOMIC] = "A GPU adds in any order, so the last bits vary from run to run."
    for row in rows:
        changes = [text for pattern, text in patterns.items() if re.match(pattern, row["operator"])]
        by_route = {
            GENERATED: changes,
            REPLACED: ["It means what the registered replacement computes."],
            RANDOM: [
                "Its numbers come from the framework's generator, which differs between devices."
            ],
        }
        found += [
            {"operator": row["operator"], "change": text} for text in by_route.get(row["route"], ())
        ]
    given = model.arrays(value for call in runs.calls for value in call.inputs)
    if any(each.dtype.name in ("float16", "bfloat16") for each in (*given, *model.weights())):
        found.append(
            {"operator": "", "change": "16-bit floats are computed with, and summed, in float32."}
        )
    return found


def _transfers(runs: Runs) -> list[dict[str, Any]]:
    """The tensors that pass between generated code and an operator that takes another route."""
    makers: dict[Ref, Step] = {}
    moved: dict[str, list[int]] = defaultdict(list)

    def note(step: Step, given: list[Any]) -> None:
        for ref, value in zip(step.inputs, given, strict=True):
            ends = [x for x in (makers.get(ref, step), step) if x.route.kind != GENERATED]
            if len(ends) == 1 and (array := runs.model.array(value)) is not None:
                moved[ends[0].members[0].operator].append(array.nbytes)
        makers.update(dict.fromkeys(step.outputs, step))

    runs.ported(observe=note)
    return [
        {"operator": name, "tensors": len(sizes), "bytes": sum(sizes)}
        for name, sizes in moved.items()
    ]


def measure(runs: Runs) -> dict[str, Any]:
    transfers = _transfers(runs) if runs.can_run else None
    seconds, rows = runs.native_seconds, dict[tuple[str, str, str], list[float]]()
    for node, route in runs.routes().items():
        row = rows.setdefault((node.operator, route.kind, route.reason), [0, 0])
        row[:] = row[0] + runs.counts[node], row[1] + seconds[node]
    breaks = runs.model.graph_breaks
    for reason, count in breaks.items():
        rows[GRAPH_BREAKS, FALLBACK, reason] = [count, seconds[None] * count / sum(breaks.values())]
    count_in_all, time_in_all = (sum(row[k] for row in rows.values()) or 1 for k in (0, 1))
    places = {GENERATED: runs.settings.target, REPLACED: "the replacement"}
    listed: list[dict[str, Any]] = [
        {"operator": name, "route": kind, "runs_on": places.get(kind, runs.model.framework.name)}
        | {"reason": reason, "count": count, "share": spent / time_in_all}
        for (name, kind, reason), (count, spent) in sorted(
            rows.items(), key=lambda pair: -pair[1][1]
        )
    ]
    left = [row for row in listed if row["route"] == FALLBACK]
    return {
        "has_run": runs.can_run,
        "by_count": 1 - sum(row["count"] for row in left) / count_in_all,
        "by_time": 1 - sum(row["share"] for row in left),
        "fallback": list(dict.fromkeys(row["operator"] for row in left)),
        "graph_breaks": sum(breaks.values()),
        "operators": listed,
        "transfers": transfers,
        "transfers_copy": runs.hardware.has_device,
        "changes_of_meaning": _meanings(runs, listed),
    }
