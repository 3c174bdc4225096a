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
from loopgrad.porting import coverage, locks, plan, records, speed, stock
from loopgrad.porting.precision import Precision
from loopgrad.porting.study import Study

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
    baseline: records.Record | None
    staffing: plan.Staffing
    say: Callable[[str], None] | None
    """Shows progress."""


@contextlib.contextmanager
def _studying(study: Study) -> Iterator[None]:
    """Without warnings of fallback, which the report has."""
    with (
        study.subject.inferring(),
        warnings.catch_warnings(action="ignore", category=FallbackWarning),
    ):
        yield


def record(study: Study) -> bytes:
    subject, operators = study.subject, stock.seconds_by_operator(study)
    seconds, weights = speed.interleaved([speed.native_side(study)])[0], subject.fingerprint()
    device = stock.environment(subject)["cpu"] if subject.device == "cpu" else subject.device
    inputs = [each.copy() for each in subject.arrays(subject.inputs)]
    arrays = inputs, subject.arrays(subject.native())
    return records.to_bytes(
        records.Record(weights, device, stock.versions(subject), seconds, operators, *arrays)
    )


def _adopt(study: Study, baseline: records.Record) -> None:
    subject = study.subject
    if baseline.weights != subject.fingerprint():
        raise Error(f"the baseline was recorded with other weights than {subject.name} has")
    if len(baseline.inputs) != len(subject.inputs):
        raise Error(
            f"the baseline has {len(baseline.inputs)} inputs, and the model {len(subject.inputs)}"
        )
    subject.use_inputs(baseline.inputs)
    if [x.shape for x in baseline.outputs] != [x.shape for x in subject.arrays(subject.native())]:
        raise Error(f"the baseline's outputs do not have the shapes of those of {subject.name}")


def _verdict(report: Mapping[str, Any], allows_fallback: bool) -> str:
    results = [report[name]["holds"] for name in ("precision", "speed") if name in report]
    results += [not report["coverage"]["fallback"]] if not allows_fallback else []
    return FAILS if False in results else UNDECIDED if None in results else HOLDS


def run(
    study: Study, request: Request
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
        compiler.runnable(study.settings.target)
    if request.baseline:
        _adopt(study, request.baseline)
    found: dict[str, Any] = {}
    files, tuning, lock = {}, None, None
    with _studying(study):
        if "stock" in phases:
            say("taking stock")
            found["stock"] = stock.take(study, request.source)
        if "speed" in phases and request.tune:  # Precision is checked on the plans that will run.
            say("tuning")
            tuning = speed.tune(study, request.tune, request.say is not None)
        if "precision" in phases:
            say("checking precision")
            checker = Precision(study, request.limits, request.baseline)
            found["precision"], files = checker.run(), checker.files
        if "coverage" in phases:
            say("following each operator")
            found["coverage"] = coverage.measure(study)
        if "speed" in phases:
            say("measuring speed")
            found["speed"] = speed.measure(study, request.least_speed, request.baseline, tuning)
        if "plan" in phases:
            found["plan"] = plan.make(found, request.staffing)
        if "precision" in phases and found["precision"]["holds"]:
            lock = locks.state_of(study)
    heading = {
        "format": _FORMAT,
        "version": _VERSION,
        "model": study.subject.name,
        "target": study.settings.target,
        "verdict": _verdict(found, request.allows_fallback),
        "exclude": list(study.settings.exclude),
        "notes": study.subject.notes,
    }
    order = ("stock", "coverage", "precision", "speed", "plan")
    return heading | {name: found[name] for name in order if name in found}, files, lock


def check_lock(study: Study, locked: dict[str, Any]) -> list[dict[str, Any]]:
    compiler.runnable(study.settings.target)
    with _studying(study):
        return list(locks.drift(locked, locks.state_of(study)))


def to_json(data: Mapping[str, Any]) -> bytes:
    return json.dumps(data, indent=1, allow_nan=False).encode() + b"\n"
