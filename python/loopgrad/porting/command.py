"""Running the phases that were asked for, and judging what they found."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from loopgrad.driver import compiler
from loopgrad.errors import Error, FallbackWarning
from loopgrad.porting import baselines, coverage, inventory, locks, plan, speed
from loopgrad.porting.precision import PrecisionChecker
from loopgrad.porting.report.records import Report, Verdict
from loopgrad.porting.runs import Runs


@dataclass(frozen=True)
class Request:
    """The command line's options."""

    phases: Collection[str]
    source: Path | None
    limits: Mapping[str, float]
    least_speed: float
    allows_fallback: bool
    tune: float | None
    baseline: baselines.Baseline | None
    staffing: plan.Staffing
    say: Callable[[str], None] | None
    """Shows a line of progress."""


class Outcome(NamedTuple):
    report: Report
    reproducers: dict[str, bytes]
    """By their paths in the report's folder."""
    lock: dict[str, Any] | None
    """The lock file's content, if precision was checked and holds."""


@contextlib.contextmanager
def _inferring(runs: Runs) -> Iterator[None]:
    """Run in inference mode. Fallback warnings are silenced, since the report lists fallbacks."""
    with (
        runs.model.inferring(),
        warnings.catch_warnings(action="ignore", category=FallbackWarning),
    ):
        yield


def record(runs: Runs) -> bytes:
    """The file that --record writes and --baseline reads."""
    model, operators = runs.model, inventory.seconds_by_operator(runs)
    seconds, weights = speed.interleaved([speed.native_side(runs)])[0], model.fingerprint()
    device = inventory.environment(model).cpu if model.device == "cpu" else model.device
    inputs = [each.copy() for each in model.arrays(model.inputs)]
    arrays = inputs, model.arrays(model.native())
    return baselines.to_bytes(
        baselines.Baseline(weights, device, inventory.versions(model), seconds, operators, *arrays)
    )


def _adopt(runs: Runs, baseline: baselines.Baseline) -> None:
    """Give the model a baseline's inputs, and check that the baseline is of this model."""
    model = runs.model
    if baseline.weights != model.fingerprint():
        raise Error(f"the baseline was recorded with other weights than {model.name} has")
    if len(baseline.inputs) != len(model.inputs):
        raise Error(
            f"the baseline has {len(baseline.inputs)} inputs, and the model {len(model.inputs)}"
        )
    model.use_inputs(baseline.inputs)
    if [x.shape for x in baseline.outputs] != [x.shape for x in model.arrays(model.native())]:
        raise Error(f"the baseline's outputs do not have the shapes of those of {model.name}")


def _verdict(results: list[bool | None]) -> Verdict:
    if False in results:
        return Verdict.FAILS
    return Verdict.UNDECIDED if None in results else Verdict.HOLDS


def _needed_phases(request: Request) -> set[str]:
    phases = set(request.phases)
    if "plan" in phases:
        phases |= {"stock", "coverage"}
    if not request.allows_fallback:
        phases.add("coverage")
    return phases


def run(runs: Runs, request: Request) -> Outcome:
    phases, say = _needed_phases(request), request.say or (lambda _: None)
    if phases & {"precision", "speed"}:
        compiler.runnable(runs.settings.target)
    if request.baseline:
        _adopt(runs, request.baseline)
    stock = tuning = precision = covered = timed = planned = lock = None
    checker = PrecisionChecker(runs, request.limits, request.baseline)
    results: list[bool | None] = []
    with _inferring(runs):
        if "stock" in phases:
            say("taking stock")
            stock = inventory.take(runs, request.source)
        if "speed" in phases and request.tune:  # Precision is checked on the plans that will run.
            say("tuning")
            tuning = speed.tune(runs, request.tune, request.say is not None)
        if "precision" in phases:
            say("checking precision")
            precision = checker.run()
            results.append(precision.holds)
        if "coverage" in phases:
            say("following each operator")
            covered = coverage.measure(runs)
            results.append(request.allows_fallback or not covered.fallback)
        if "speed" in phases:
            say("measuring speed")
            timed = speed.measure(runs, request.least_speed, request.baseline, tuning)
            results.append(timed.holds)
        if "plan" in phases:
            assert stock and covered
            planned = plan.make(plan.Evidence(stock, covered, precision, timed), request.staffing)
        if precision and precision.holds:
            lock = locks.state_of(runs)
    report = Report(
        model=runs.model.name,
        target=runs.settings.target,
        verdict=_verdict(results),
        exclude=list(runs.settings.exclude),
        notes=runs.model.notes,
        stock=stock,
        coverage=covered,
        precision=precision,
        speed=timed,
        plan=planned,
    )
    return Outcome(report, checker.files, lock)


def check_lock(runs: Runs, locked: dict[str, Any]) -> list[locks.Drift]:
    compiler.runnable(runs.settings.target)
    with _inferring(runs):
        return list(locks.drift(locked, locks.state_of(runs)))


def to_json(data: Mapping[str, Any]) -> bytes:
    return json.dumps(data, indent=1, allow_nan=False).encode() + b"\n"
