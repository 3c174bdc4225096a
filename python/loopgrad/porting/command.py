"""Running the phases that were asked for, and judging what they found."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopgrad.driver import compiler
from loopgrad.errors import Error, FallbackWarning
from loopgrad.porting import baselines, coverage, inventory, locks, plan, speed
from loopgrad.porting.precision import Precision
from loopgrad.porting.runs import Runs

HOLDS, FAILS, UNDECIDED = "holds", "fails", "undecided"
_FORMAT, _VERSION = "loopgrad port report", 1


@dataclass(frozen=True)
class Request:
    phases: Collection[str]
    source: Path | None
    limits: Mapping[str, float]
    least_speed: float
    allows_fallback: bool
    tune: float | None
    baseline: baselines.Baseline | None
    staffing: plan.Staffing
    say: Callable[[str], None] | None
    """Shows progress."""


@contextlib.contextmanager
def _inferring(runs: Runs) -> Iterator[None]:
    """Without warnings of fallback, which the report has."""
    with (
        runs.model.inferring(),
        warnings.catch_warnings(action="ignore", category=FallbackWarning),
    ):
        yield


def record(runs: Runs) -> bytes:
    model, operators = runs.model, inventory.seconds_by_operator(runs)
    seconds, weights = speed.interleaved([speed.native_side(runs)])[0], model.fingerprint()
    device = inventory.environment(model)["cpu"] if model.device == "cpu" else model.device
    inputs = [each.copy() for each in model.arrays(model.inputs)]
    arrays = inputs, model.arrays(model.native())
    return baselines.to_bytes(
        baselines.Baseline(weights, device, inventory.versions(model), seconds, operators, *arrays)
    )


def _adopt(runs: Runs, baseline: baselines.Baseline) -> None:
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


def _verdict(report: Mapping[str, Any], allows_fallback: bool) -> str:
    results = [report[name]["holds"] for name in ("precision", "speed") if name in report]
    results += [not report["coverage"]["fallback"]] if not allows_fallback else []
    return FAILS if False in results else UNDECIDED if None in results else HOLDS


def run(
    runs: Runs, request: Request
) -> tuple[dict[str, Any], dict[str, bytes], dict[str, Any] | None]:
    """The report, the further files, and the lock if precision was validated."""
    phases, say = set(request.phases), request.say or (lambda _: None)
    phases |= (
        {"stock", "coverage"}
        if "plan" in phases
        else set()
        if request.allows_fallback
        else {"coverage"}
    )
    if phases & {"precision", "speed"}:
        compiler.runnable(runs.settings.target)
    if request.baseline:
        _adopt(runs, request.baseline)
    found: dict[str, Any] = {}
    files, tuning, lock = {}, None, None
    with _inferring(runs):
        if "stock" in phases:
            say("taking stock")
            found["stock"] = inventory.take(runs, request.source)
        if "speed" in phases and request.tune:  # Precision is checked on the plans that will run.
            say("tuning")
            tuning = speed.tune(runs, request.tune, request.say is not None)
        if "precision" in phases:
            say("checking precision")
            checker = Precision(runs, request.limits, request.baseline)
            found["precision"], files = checker.run(), checker.files
        if "coverage" in phases:
            say("following each operator")
            found["coverage"] = coverage.measure(runs)
        if "speed" in phases:
            say("measuring speed")
            found["speed"] = speed.measure(runs, request.least_speed, request.baseline, tuning)
        if "plan" in phases:
            found["plan"] = plan.make(found, request.staffing)
        if "precision" in phases and found["precision"]["holds"]:
            lock = locks.state_of(runs)
    heading = {
        "format": _FORMAT,
        "version": _VERSION,
        "model": runs.model.name,
        "target": runs.settings.target,
        "verdict": _verdict(found, request.allows_fallback),
        "exclude": list(runs.settings.exclude),
        "notes": runs.model.notes,
    }
    order = ("stock", "coverage", "precision", "speed", "plan")
    return heading | {name: found[name] for name in order if name in found}, files, lock


def check_lock(runs: Runs, locked: dict[str, Any]) -> list[dict[str, Any]]:
    compiler.runnable(runs.settings.target)
    with _inferring(runs):
        return list(locks.drift(locked, locks.state_of(runs)))


def to_json(data: Mapping[str, Any]) -> bytes:
    return json.dumps(data, indent=1, allow_nan=False).encode() + b"\n"
