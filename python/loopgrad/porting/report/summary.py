"""The report in a few lines of text, and the phrases that the page shares with it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from loopgrad.importers.runner import FALLBACK
from loopgrad.porting.distances import Comparison
from loopgrad.porting.report.records import (
    Coverage,
    Estimate,
    Inventory,
    Precision,
    Report,
    Speed,
    Verdict,
)
from loopgrad.tuning.results import show_seconds

VERDICTS = {
    Verdict.HOLDS: "The limits that were checked hold.",
    Verdict.FAILS: "A limit does not hold.",
    Verdict.UNDECIDED: (
        "No limit has failed, but simulated time cannot show that the speed is reached."
    ),
}
DISAGREES = "The native side's results are not those of the captured graphs."


def show_error(value: float) -> str:
    if value == math.inf:
        return "infinite"
    return f"{value:.1e}" if value else "0"


def show_speed(speed: Speed) -> str:
    ours, native = show_seconds(speed.seconds), show_seconds(speed.native_seconds)
    if speed.is_simulated:
        return (
            f"{ours} simulated, which is not compared with "
            f"the {native} measured for {speed.native_side}"
        )
    return (
        f"{ours} against {native} for {speed.native_side}: "
        f"{speed.ratio:.0%} of native speed, and {speed.least:.0%} is asked"
    )


def show_estimate(estimate: Estimate) -> str:
    rounds = f"ceil({len(estimate.operators_left)} operators left / {estimate.people} people)"
    return (
        f"{estimate.serial_days:g} serial days + {rounds} "
        f"x {estimate.days_each:g} days each = {estimate.days:g} days"
    )


def _show_check(check: Comparison) -> str:
    ours, theirs = check.ours, check.framework
    mismatches = ", and mismatches" if ours.mismatches else ""
    return (
        f"L2 {show_error(ours.l2)}, largest {show_error(ours.peak)}, "
        f"absolute {show_error(ours.absolute)}{mismatches} "
        f"(the framework's own: {show_error(theirs.l2)}, {show_error(theirs.peak)}, "
        f"{show_error(theirs.absolute)}); the limit is {check.limit:g}"
    )


def _inventory_lines(inventory: Inventory) -> Iterator[str]:
    supported, count = inventory.supported, sum(each.count for each in inventory.operators)
    yield (
        f"{count} operators of {supported.operators} kinds; "
        f"{supported.share:.0%} of the kinds are supported"
    )
    if source := inventory.source:
        yield (
            f"{len(source.findings)} CUDA dependencies in {source.files} files; "
            f"{len(source.unread)} not parsed"
        )


def _coverage_lines(coverage: Coverage) -> Iterator[str]:
    yield f"{coverage.by_count:.1%} by count, {coverage.by_time:.1%} by time"
    for row in coverage.operators:
        if row.route == FALLBACK:
            yield f"falls back: {row.operator} ({row.reason})"


def _precision_lines(precision: Precision) -> Iterator[str]:
    yield _show_check(precision.model)
    if not precision.model.agrees_with_native:
        yield DISAGREES
    yield (
        f"{len(precision.operators)} operators and "
        f"{len(precision.regions)} fused regions were checked"
    )
    for fault in precision.faults:
        yield (
            f"wrong, and sent to the framework: {fault.operator} "
            f"in {fault.module or 'the model'}: {_show_check(fault)}"
        )


def _sections(report: Report) -> Iterator[tuple[str, list[str]]]:
    """Each section's label and lines."""
    for note in report.notes:
        yield "note", [note]
    if report.stock:
        yield "stock", list(_inventory_lines(report.stock))
    if report.coverage:
        yield "coverage", list(_coverage_lines(report.coverage))
    if report.precision:
        yield "precision", list(_precision_lines(report.precision))
    if report.speed:
        yield "speed", [show_speed(report.speed)]
    if plan := report.plan:
        passed = f"{sum(x.passed is True for x in plan.milestones)} of {len(plan.milestones)}"
        yield "plan", [f"{passed} milestones are passed; {show_estimate(plan.estimate)}"]


def text(report: Report) -> str:
    lines = [
        f"{'' if k else label:<11}{line}"
        for label, section in _sections(report)
        for k, line in enumerate(section)
    ]
    # Names come from the model, and must not send control codes to the terminal.
    printable = ("".join(x if x.isprintable() else "?" for x in line) for line in lines)
    return "\n".join([*printable, VERDICTS[report.verdict]])
