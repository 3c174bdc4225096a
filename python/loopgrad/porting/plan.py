"""The phase `plan`: milestones, risks and an estimate."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from loopgrad.importers.runner import FALLBACK
from loopgrad.porting.report.records import (
    GRAPH_BREAKS,
    Coverage,
    Estimate,
    Inventory,
    Milestone,
    PortingPlan,
    Precision,
    Risk,
    SourceScan,
    Speed,
)

_SHARE_STEPS = 0.01, 0.05, 0.2, 0.5
"""A fallback's impact grows by 1 for each of these that its share of the time exceeds."""
_DEPENDENCY_IMPACTS = {"CUDA source": 4, "CUDA-only package": 4, "NCCL": 3}


class Staffing(NamedTuple):
    serial_days: float
    people: int
    days_each: float


class Evidence(NamedTuple):
    """What the other phases found."""

    inventory: Inventory
    coverage: Coverage
    precision: Precision | None
    speed: Speed | None


def _inventory_milestone(inventory: Inventory) -> Milestone:
    detail = f"{inventory.supported.operators} kinds of operator are listed"
    if unread := len(inventory.source.unread) if inventory.source else 0:
        detail += f"; {unread} source files could not be parsed"
    return Milestone("Stock is taken", not unread, detail)


def _run_milestone(coverage: Coverage) -> Milestone:
    if coverage.has_run:
        return Milestone("The model runs", True, "It has run on the target")
    return Milestone("The model runs", None, "This machine lacks the target")


def _precision_milestone(coverage: Coverage, precision: Precision | None) -> Milestone:
    holds = precision.holds if precision else None
    outcome = {True: "holds", False: "does not hold", None: "was not checked"}[holds]
    return Milestone(
        "Operators are moved, and precise",
        False if coverage.fallback else holds,
        f"Kinds that fall back: {len(coverage.fallback)}. Precision {outcome}",
    )


def _speed_milestone(speed: Speed | None) -> Milestone:
    name = "Speed is reached"
    if speed is None:
        return Milestone(name, None, "It was not measured")
    if speed.ratio is None:
        return Milestone(name, None, "Its time is simulated")
    return Milestone(name, speed.holds, f"{speed.ratio:.0%} of native; {speed.least:.0%} is asked")


def _fallback_risks(coverage: Coverage) -> Iterator[Risk]:
    for name in coverage.fallback:
        share = sum(
            x.share for x in coverage.operators if (x.operator, x.route) == (name, FALLBACK)
        )
        impact = (2 if coverage.transfers_copy else 1) + sum(share > x for x in _SHARE_STEPS)
        action = "Register a replacement"
        if name == GRAPH_BREAKS:
            action = "Rewrite the code that breaks the graph"
        risk = f"{name}: {share:.0%} of the native time stays in the framework"
        yield Risk.of(risk, 5, min(5, impact), action)


def _precision_risks(precision: Precision | None) -> Iterator[Risk]:
    if precision is None:
        action = "Run the phase `precision` on the target"
        yield Risk.of("Precision has not been checked", 2, 5, action)
        return
    for fault in precision.faults:
        action = "Fix it with its reproducer, or exclude it"
        yield Risk.of(f"{fault.operator} gives wrong numbers", 5, 5, action)
    if not precision.model.holds:
        action = "Look at the framework's own error first"
        yield Risk.of("The model's results are outside the limit", 5, 5, action)
    elif precision.model.ours.relative > precision.model.limit / 2:
        yield Risk.of("The model's error is near the limit", 3, 3, "Validate it on more inputs")


def _speed_risks(speed: Speed | None) -> Iterator[Risk]:
    if speed is None or speed.ratio is None:
        action = "Run the phase `speed` on real hardware"
        yield Risk.of("Speed has not been measured on the chip", 3, 4, action)
    elif not speed.holds:
        action = "Work down the list of next steps"
        yield Risk.of(f"It runs at {speed.ratio:.0%} of native speed", 5, 4, action)


def _source_risks(source: SourceScan) -> Iterator[Risk]:
    for kind, count in Counter(each.kind for each in source.findings).items():
        action = "Apply the replacements that the stock lists"
        yield Risk.of(f"{kind}: {count} in the source", 4, _DEPENDENCY_IMPACTS.get(kind, 2), action)
    if source.unread:
        yield Risk.of("Some source files could not be parsed", 2, 2, "Read them for uses of CUDA")


def _risks(evidence: Evidence) -> Iterator[Risk]:
    yield from _fallback_risks(evidence.coverage)
    yield from _precision_risks(evidence.precision)
    yield from _speed_risks(evidence.speed)
    if evidence.inventory.source:
        yield from _source_risks(evidence.inventory.source)
    if evidence.coverage.changes_of_meaning:
        risk = "Some operators differ in what the framework leaves open"
        yield Risk.of(risk, 1, 3, "Read the changes of meaning")


def _estimate(coverage: Coverage, speed: Speed | None, staffing: Staffing) -> Estimate:
    """Work is left on each operator that falls back, or that is slow in a model that is slow."""
    left = list(coverage.fallback)
    if speed and not speed.holds:
        slow = (
            x.operator for x in speed.operators if x.ratio is not None and x.ratio < speed.least
        )
        left = list(dict.fromkeys([*left, *slow]))
    days = staffing.serial_days + math.ceil(len(left) / staffing.people) * staffing.days_each
    return Estimate(*staffing, left, days)


def make(evidence: Evidence, staffing: Staffing) -> PortingPlan:
    inventory, coverage, precision, speed = evidence
    return PortingPlan(
        milestones=[
            _inventory_milestone(inventory),
            _run_milestone(coverage),
            _precision_milestone(coverage, precision),
            _speed_milestone(speed),
        ],
        risks=sorted(_risks(evidence), key=lambda each: -each.score),
        estimate=_estimate(coverage, speed, staffing),
    )
