"""The report in a few lines."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from loopgrad.tuning.results import show_seconds

_Data = Mapping[str, Any]

VERDICTS = {
    "holds": "The limits that were checked hold.",
    "fails": "A limit does not hold.",
    "undecided": "No limit has failed, but simulated time cannot show that the speed is reached.",
}
DISAGREES = "The native side's results are not those of the captured graphs."


def relative(distance: _Data) -> float:
    figures = distance["l2"], distance["peak"]
    return math.inf if None in figures else float(max(figures))


def error(value: float | None) -> str:
    return "infinite" if value in (None, math.inf) else f"{value:.1e}" if value else "0"


def factor(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def speed(data: _Data) -> str:
    ours, native = show_seconds(data["seconds"]), show_seconds(data["native_seconds"])
    if data["is_simulated"]:
        return (
            f"{ours} simulated, which is not compared with "
            f"the {native} measured for {data['native_side']}"
        )
    return (
        f"{ours} against {native} for {data['native_side']}: "
        f"{data['ratio']:.0%} of native speed, and {data['least']:.0%} is asked"
    )


def estimate(data: _Data) -> str:
    rounds = f"ceil({len(data['operators_left'])} operators left / {data['people']} people)"
    return (
        f"{data['serial_days']:g} serial days + {rounds} "
        f"x {data['days_each']:g} days each = {data['days']:g} days"
    )


def _errors(check: _Data) -> str:
    ours, own = check["ours"], check["framework"]
    return (
        f"L2 {error(ours['l2'])}, largest {error(ours['peak'])}, "
        f"absolute {error(ours['absolute'])}"
        f"{', and mismatches' * bool(ours['mismatches'])} "
        f"(the framework's own: {error(own['l2'])}, "
        f"{error(own['peak'])}, {error(own['absolute'])}); the limit is {check['limit']:g}"
    )


def _rows(report: _Data) -> Iterator[tuple[str, str]]:
    yield from (("note", note) for note in report["notes"])
    if stock := report.get("stock"):
        supported, count = stock["supported"], sum(x["count"] for x in stock["operators"])
        yield (
            "stock",
            f"{count} operators of {supported['operators']} kinds; "
            f"{supported['share']:.0%} of the kinds are supported",
        )
        if source := stock["source"]:
            yield (
                "",
                f"{len(source['findings'])} ties to CUDA in {source['files']} files; "
                f"{len(source['unread'])} not parsed",
            )
    if coverage := report.get("coverage"):
        yield "coverage", f"{coverage['by_count']:.1%} by count, {coverage['by_time']:.1%} by time"
        yield from (
            ("", f"falls back: {x['operator']} ({x['reason']})")
            for x in coverage["operators"]
            if x["route"] == "fallback"
        )
    if precision := report.get("precision"):
        yield "precision", _errors(precision["model"])
        if not precision["model"]["agrees_with_native"]:
            yield "", DISAGREES
        yield (
            "",
            f"{len(precision['operators'])} operators and "
            f"{len(precision['regions'])} fused regions were checked",
        )
        for fault in precision["faults"]:
            yield (
                "",
                f"wrong, and sent to the framework: {fault['operator']} "
                f"in {fault['module'] or 'the model'}: {_errors(fault)}",
            )
    if "speed" in report:
        yield "speed", speed(report["speed"])
    if plan := report.get("plan"):
        passed = sum(each["passed"] is True for each in plan["milestones"])
        yield "plan", f"{passed} of 4 milestones are passed; {estimate(plan['estimate'])}"


def text(report: _Data) -> str:
    lines = [f"{name:<11}{line}" for name, line in _rows(report)]
    printable = ("".join(x if x.isprintable() else "?" for x in line) for line in lines)
    return "\n".join([*printable, VERDICTS[report["verdict"]]])
