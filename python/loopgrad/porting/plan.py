"""Phase 5: milestones, risks and an estimate."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from loopgrad.porting.inventory import GRAPH_BREAKS

_Report = Mapping[str, Any]


class Staffing(NamedTuple):
    serial_days: float
    people: int
    days_each: float


def _milestones(report: _Report) -> Iterator[tuple[str, bool | None, str]]:
    """Each one's name, whether it is passed or None if that is not known, and why."""
    stock, coverage, precision, speed = map(report.get, ("stock", "coverage", "precision", "speed"))
    assert stock and coverage
    unread = len(stock["source"]["unread"]) if stock["source"] else 0
    kinds = f"{stock['supported']['operators']} kinds of operator are listed"
    yield (
        "Stock is taken",
        not unread,
        kinds + f"; {unread} source files could not be parsed" * bool(unread),
    )
    has_run = coverage["has_run"] or None
    yield (
        "The model runs",
        has_run,
        "It has run on the target" if has_run else "This machine lacks the target",
    )
    left = len(coverage["fallback"])
    found = (
        "was not checked" if not precision else "holds" if precision["holds"] else "does not hold"
    )
    moved = False if left else precision and precision["holds"]
    yield (
        "Operators are moved, and precise",
        moved,
        f"Kinds that fall back: {left}. Precision {found}",
    )
    if not speed or speed["ratio"] is None:
        yield "Speed is reached", None, "Its time is simulated" if speed else "It was not measured"
    else:
        yield (
            "Speed is reached",
            speed["holds"],
            f"{speed['ratio']:.0%} of native; {speed['least']:.0%} is asked",
        )


def _risks(report: _Report) -> Iterator[tuple[str, int, int, str]]:
    """What may go wrong, its likelihood and its impact from 1 to 5, and what to do."""
    stock, coverage, precision, speed = map(report.get, ("stock", "coverage", "precision", "speed"))
    assert stock and coverage
    for name in coverage["fallback"]:
        share = sum(
            x["share"]
            for x in coverage["operators"]
            if x["operator"] == name and x["route"] == "fallback"
        )
        impact = min(
            5, 1 + coverage["transfers_copy"] + sum(share > step for step in (0.01, 0.05, 0.2, 0.5))
        )
        action = (
            "Rewrite the code that breaks the graph"
            if name == GRAPH_BREAKS
            else "Register a replacement"
        )
        yield f"{name}: {share:.0%} of the native time stays in the framework", 5, impact, action
    if not precision:
        yield "Precision has not been checked", 2, 5, "Run the phase `precision` on the target"
    else:
        for fault in precision["faults"]:
            yield (
                f"{fault['operator']} gives wrong numbers",
                5,
                5,
                "Fix it with its reproducer, or exclude it",
            )
        model = precision["model"]
        if not model["holds"]:
            yield (
                "The model's results are outside the limit",
                5,
                5,
                "Look at the framework's own error first",
            )
        elif max(model["ours"]["l2"], model["ours"]["peak"]) > model["limit"] / 2:
            yield "The model's error is near the limit", 3, 3, "Validate it on more inputs"
    if not speed or speed["ratio"] is None:
        yield (
            "Speed has not been measured on the chip",
            3,
            4,
            "Run the phase `speed` on real hardware",
        )
    elif not speed["holds"]:
        yield (
            f"It runs at {speed['ratio']:.0%} of native speed",
            5,
            4,
            "Work down the list of next steps",
        )
    if source := stock["source"]:
        for kind, count in Counter(each["kind"] for each in source["findings"]).items():
            impact = (
                4 if kind in ("CUDA source", "CUDA-only package") else 3 if kind == "NCCL" else 2
            )
            yield (
                f"{kind}: {count} in the source",
                4,
                impact,
                "Apply the replacements that the stock lists",
            )
        if source["unread"]:
            yield "Some source files could not be parsed", 2, 2, "Read them for uses of CUDA"
    if coverage["changes_of_meaning"]:
        yield (
            "Some operators differ in what the framework leaves open",
            1,
            3,
            "Read the changes of meaning",
        )


def make(report: _Report, staffing: Staffing) -> dict[str, Any]:
    risks = [
        {
            "risk": risk,
            "likelihood": likelihood,
            "impact": impact,
            "score": likelihood * impact,
            "action": action,
        }
        for risk, likelihood, impact, action in _risks(report)
    ]
    slow = (report.get("speed") or {}) if not (report.get("speed") or {}).get("holds") else {}
    lagging = (
        x["operator"]
        for x in slow.get("operators", ())
        if x["ratio"] is not None and x["ratio"] < slow["least"]
    )
    left = list(dict.fromkeys([*report["coverage"]["fallback"], *lagging]))
    days = staffing.serial_days + math.ceil(len(left) / staffing.people) * staffing.days_each
    return {
        "milestones": [
            {"milestone": x, "passed": y, "detail": z} for x, y, z in _milestones(report)
        ],
        "risks": sorted(risks, key=lambda each: -each["score"]),
        "estimate": staffing._asdict() | {"operators_left": left, "days": days},
    }
