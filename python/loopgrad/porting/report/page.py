"""The report as one web page, which loads nothing and runs no script.

The templates escape every value, so no name from a model or its source can become markup.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeVar

import jinja2

from loopgrad.porting.distances import Comparison
from loopgrad.porting.report import summary
from loopgrad.porting.report.records import OperatorCheck, Report
from loopgrad.support.sizes import show_bytes
from loopgrad.tuning.results import show_seconds

_Check = TypeVar("_Check", bound=Comparison)

_DECADES = 10  # The chart of errors runs from 1e-10 to 1.


def _worst_first(checks: Iterable[_Check]) -> list[_Check]:
    return sorted(checks, key=lambda check: (check.holds, -check.ours.relative))


def _worst_of_each_operator(checks: Iterable[OperatorCheck]) -> list[OperatorCheck]:
    worst = {check.operator: check for check in reversed(_worst_first(checks))}
    return _worst_first(worst.values())


def _log_scale(error: float) -> float:
    """Where an error lies in the chart: 0 is its left end, and 1 its right."""
    return 1 + math.log10(error) / _DECADES if error else 0


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        bytes=show_bytes,
        error=summary.show_error,
        estimate=summary.show_estimate,
        factor=lambda value: None if value is None else f"{value:.2f}x",
        log_scale=_log_scale,
        percent=lambda share, digits=0: f"{share:.{digits}%}",
        seconds=show_seconds,
        speed=summary.show_speed,
        worst_first=_worst_first,
        worst_of_each_operator=_worst_of_each_operator,
    )
    return environment


def render(report: Report) -> bytes:
    template = _environment().get_template("page.html.jinja")
    page = template.render(
        report=report, verdict=summary.VERDICTS[report.verdict], disagreement=summary.DISAGREES
    )
    return page.encode(errors="replace")  # A file's name can hold half of a surrogate pair.
