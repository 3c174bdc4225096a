"""The report as typed records, one for each object of report.json.

A field's name is its key in that file, so fields can be added but not renamed or removed.
docs/porting.md describes the report for users.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from dataclasses import dataclass
from typing import Any

from loopgrad.porting.distances import Comparison

_FORMAT, _VERSION = "loopgrad port report", 1

GRAPH_BREAKS = "graph breaks"
"""The name under which the code between a model's graphs is listed among its operators."""


# The phase `stock`: the inventory.


@dataclass(frozen=True)
class Environment:
    system: str
    cpu: str
    threads: int
    native_device: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Finding:
    """A line of source that depends on CUDA."""

    file: str
    line: int
    code: str
    kind: str
    replacement: str


@dataclass(frozen=True)
class UnreadFile:
    file: str
    reason: str


@dataclass(frozen=True)
class ApiUsage:
    """The names under `torch` that the source uses."""

    used: int
    tied_to_cuda: list[str]
    share: float
    """The share of the names that need no change."""


@dataclass(frozen=True)
class SourceScan:
    files: int
    findings: list[Finding]
    unread: list[UnreadFile]
    apis: ApiUsage


@dataclass(frozen=True)
class OperatorUsage:
    operator: str
    count: int
    seconds: float
    """The time of all its calls in the framework."""
    share: float
    modules: list[str]
    """The modules that use it, the slowest first."""
    source: str
    """The file and line of its slowest use."""


@dataclass(frozen=True)
class Support:
    operators: int
    """The number of distinct operators."""
    share: float
    missing: list[str]


@dataclass(frozen=True)
class Inventory:
    environment: Environment
    source: SourceScan | None
    operators: list[OperatorUsage]
    supported: Support


# The phase `coverage`.


@dataclass(frozen=True)
class OperatorRoute:
    operator: str
    route: str
    runs_on: str
    reason: str
    count: int
    share: float
    """Its share of the time in the framework."""


@dataclass(frozen=True)
class Transfer:
    """The tensors that leave or enter generated code for one operator, in one call."""

    operator: str
    tensors: int
    bytes: int


@dataclass(frozen=True)
class ChangeOfMeaning:
    operator: str
    """Empty if the change concerns the whole model."""
    change: str


@dataclass(frozen=True)
class Coverage:
    has_run: bool
    """Whether the model ran on the target. If not, the target may refuse more operators."""
    by_count: float
    by_time: float
    fallback: list[str]
    graph_breaks: int
    operators: list[OperatorRoute]
    transfers: list[Transfer] | None
    transfers_copy: bool
    """Whether a transfer is a copy between the host and a device."""
    changes_of_meaning: list[ChangeOfMeaning]


# The phase `precision`.


@dataclass(frozen=True)
class OperatorCheck(Comparison):
    operator: str
    module: str


@dataclass(frozen=True)
class RegionCheck(Comparison):
    operators: list[str]
    module: str


@dataclass(frozen=True)
class ModelCheck(Comparison):
    agrees_with_native: bool
    """Whether the captured graphs give the native results. If not, `holds` is false too."""


@dataclass(frozen=True)
class Fault(OperatorCheck):
    """An operator that gives wrong numbers, with the check that it failed."""

    source: str
    route: str
    found_by: str
    """The check that found it: "operator", "region" or "model"."""
    reproducer: str | None


@dataclass(frozen=True)
class Precision:
    limits: dict[str, float]
    native_side: str
    operators: list[OperatorCheck]
    regions: list[RegionCheck]
    model: ModelCheck
    faults: list[Fault]
    without_float64: list[str]
    """The operators whose reference is narrower, since the framework has no float64 for them."""
    holds: bool


# The phase `speed`.


@dataclass(frozen=True)
class TuningEffort:
    seconds: float
    trials: int


@dataclass(frozen=True)
class OperatorSpeed:
    operator: str
    route: str
    native_seconds: float | None
    seconds: float
    ratio: float | None
    """Its speed over the native speed."""
    share: float
    """Its share of the time on the target."""
    amdahl_bound: float | None
    """The model's speed-up if this operator took no time."""
    gain_at_native_speed: float | None
    """The model's speed-up if this operator reached its native speed."""


@dataclass(frozen=True)
class NextStep:
    operator: str
    gain_at_native_speed: float | None
    amdahl_bound: float | None
    action: str


@dataclass(frozen=True)
class Speed:
    native_side: str
    native_seconds: float
    seconds: float
    is_simulated: bool
    ratio: float | None
    """The speed over the native speed. Simulated time has none."""
    least: float
    """The least acceptable ratio."""
    holds: bool | None
    tuning: TuningEffort | None
    operators: list[OperatorSpeed]
    next: list[NextStep]


# The phase `plan`.


@dataclass(frozen=True)
class Milestone:
    milestone: str
    passed: bool | None
    """None if it is not known."""
    detail: str


@dataclass(frozen=True)
class Risk:
    risk: str
    likelihood: int
    impact: int
    """Likelihood and impact are each from 1 to 5."""
    score: int
    action: str

    @staticmethod
    def of(risk: str, likelihood: int, impact: int, action: str) -> Risk:
        return Risk(risk, likelihood, impact, likelihood * impact, action)


@dataclass(frozen=True)
class Estimate:
    serial_days: float
    people: int
    days_each: float
    operators_left: list[str]
    days: float


@dataclass(frozen=True)
class PortingPlan:
    milestones: list[Milestone]
    risks: list[Risk]
    estimate: Estimate


# The whole report.


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    UNDECIDED = "undecided"


def _json_object(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity, so an infinite error is written as null."""
    return {name: None if value == math.inf else value for name, value in fields}


@dataclass(frozen=True)
class Report:
    """A phase that did not run is None."""

    model: str
    target: str
    verdict: Verdict
    exclude: list[str]
    notes: list[str]
    stock: Inventory | None = None
    coverage: Coverage | None = None
    precision: Precision | None = None
    speed: Speed | None = None
    plan: PortingPlan | None = None

    def to_json(self) -> dict[str, Any]:
        """The content of report.json, which has no key for a phase that did not run."""
        fields = dataclasses.asdict(self, dict_factory=_json_object)
        present = {name: value for name, value in fields.items() if value is not None}
        return {"format": _FORMAT, "version": _VERSION, **present}
